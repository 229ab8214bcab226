"""Attention and rotary embeddings. The standard's bodies for them lean on infinities and NaN at run time."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, require_rank
from ncc.compiler.frontends.onnx.node import Node, importer
from ncc.compiler.frontends.recipes.attention import masked_softmax, score_bias
from ncc.compiler.frontends.recipes.gather import look_up
from ncc.compiler.frontends.recipes.shapes import swapped
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn, UnaryFn

_HEADS_FIRST = (0, 2, 1, 3)


def with_heads(b: Builder, node: Node, x: Value, attribute: str) -> Value:
    """Return [batch, heads, positions, features]."""
    require_rank(x, "query, key or value", 3, 4)
    if x.rank == 3:
        return b.transpose(b.reshape(x, (*x.shape[:2], node.integer(attribute), -1)), _HEADS_FIRST)
    if node.integer(attribute, x.shape[1]) != x.shape[1]:
        raise NodeError(f"its {attribute} does not match a tensor of shape {list(x.shape)}")
    return x


def without_heads(b: Builder, x: Value) -> Value:
    return b.reshape(b.transpose(x, _HEADS_FIRST), (x.shape[0], x.shape[2], -1))


def _visible(b: Builder, node: Node, queries: int, keys: int, past: int, lengths: Value | None) -> Value | None:
    """Return which keys each query may see by position alone, or None for all."""
    check_table(queries * keys)
    left, right = node.integer("left_window_size", -1), node.integer("right_window_size", -1)
    if min(left, right) < -1:
        raise NodeError("its window sizes must be at least -1")
    right = 0 if node.flag("is_causal") else right
    lengths = lengths and b.reshape(lengths, (-1, 1, 1, 1))
    ahead = b.sub(
        b.constant(np.arange(keys) - np.arange(queries)[:, None]), b.sub(lengths, queries) if lengths else past
    )
    tests = [b.binary(BinaryFn.LESS_EQUAL, ahead, right)] if right >= 0 else []
    tests += [b.binary(BinaryFn.GREATER_EQUAL, ahead, -left)] if left >= 0 else []
    tests += [b.binary(BinaryFn.LESS, np.arange(keys), lengths)] if lengths else []
    visible = None
    for test in tests:
        visible = b.binary(BinaryFn.AND, visible, test) if visible else test
    return visible


def _shared_matmul(b: Builder, x: Value, shared: Value) -> Value:
    """Multiply each head by the matrix of its group, without repeating the matrices."""
    if x.shape[1] % shared.shape[1]:
        raise NodeError(f"its {x.shape[1]} query heads do not divide among {shared.shape[1]} key and value heads")
    grouped = b.reshape(x, (x.shape[0], shared.shape[1], -1, x.shape[3]))
    return b.reshape(b.matmul(grouped, shared), (*x.shape[:3], shared.shape[3]))


@importer("Attention")
def attention(
    b: Builder,
    node: Node,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
) -> list[Value]:
    node.accept("softmax_precision")
    q = with_heads(b, node, query, "q_num_heads")
    k, v = (with_heads(b, node, x, "kv_num_heads") for x in (key, value))
    if past_key and past_value and not lengths:
        k, v = b.concat([past_key, k], 2), b.concat([past_value, v], 2)
    elif past_key or past_value:
        raise NodeError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    scale, cap = node.real("scale", q.shape[3] ** -0.5), node.real("softcap", 0.0)
    scores = _shared_matmul(b, b.mul(q, scale), swapped(b, k))
    capped = b.mul(b.unary(UnaryFn.TANH, b.div(scores, cap)), cap) if cap > 0 else scores
    visible = _visible(b, node, q.shape[2], k.shape[2], past_key.shape[2] if past_key else 0, lengths)
    bias = score_bias(b, mask, visible, k.shape[2])
    if bias and ops.broadcast_shapes(bias.shape, scores.shape) != scores.shape:
        raise NodeError(f"its mask of shape {list(bias.shape)} does not broadcast to {list(scores.shape)}")
    weights = masked_softmax(b, capped, bias) if bias else b.emit(ops.Softmax(3), capped)
    result = _shared_matmul(b, weights, v)
    if query.rank == 3:
        result = without_heads(b, result)
    steps = [scores, capped, b.add(capped, bias) if bias else capped, weights]
    return [result, k, v, steps[node.option("qk_matmul_output_mode", range(4), 0)]]


@importer("RotaryEmbedding")
def rotary_embedding(b: Builder, node: Node, x: Value, cos: Value, sin: Value, positions: Value | None = None) -> Value:
    require_rank(x, "input", 3, 4)
    heads = node.integer("num_heads", 0)
    split = b.reshape(x, (*x.shape[:2], heads, -1)) if x.rank == 3 else x
    width = node.integer("rotary_embedding_dim", 0) or split.shape[3]
    if positions:
        cos, sin = (look_up(b, table, positions, 0) for table in (cos, sin))
    if width % 2 or cos.shape != sin.shape or cos.rank != 3 or 2 * cos.shape[2] != width:
        raise NodeError(f"tables of shape {list(cos.shape)} and {list(sin.shape)} cannot rotate {width} features")
    batch, steps, half = cos.shape
    cos, sin = (b.reshape(t, (batch, steps, 1, half) if x.rank == 3 else (batch, 1, steps, half)) for t in (cos, sin))
    interleaved = node.flag("interleaved")
    real = b.slice(split, 3, 0, width, 2) if interleaved else b.slice(split, 3, 0, half)
    imaginary = b.slice(split, 3, 1, width, 2) if interleaved else b.slice(split, 3, half, width)
    parts = [b.sub(b.mul(real, cos), b.mul(imaginary, sin)), b.add(b.mul(real, sin), b.mul(imaginary, cos))]
    if interleaved:
        parts = [b.reshape(b.concat([b.reshape(part, (-1, 1)) for part in parts], 1), (*split.shape[:3], width))]
    return b.reshape(b.concat([*parts, b.slice(split, 3, width, None)], 3), x.shape)
