"""The fused ops that onnxruntime's optimisers, and so Optimum and Olive, leave in the files that they save."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, require_least_rank, require_rank
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.onnx.importers.attention import with_heads, without_heads
from ncc.compiler.frontends.onnx.importers.elementwise import named_activation
from ncc.compiler.frontends.onnx.importers.linear import gemm, scaled
from ncc.compiler.frontends.onnx.importers.windows import conv
from ncc.compiler.frontends.onnx.node import Node, Typed, importer
from ncc.compiler.frontends.recipes.activations import tanh_gelu
from ncc.compiler.frontends.recipes.gather import look_up
from ncc.compiler.frontends.recipes.shapes import counting, split_by, swapped
from ncc.compiler.graph import DType, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn

_EPSILON = 1e-12


def _plus(b: Builder, x: Value, term: Value | None) -> Value:
    return b.add(x, term) if term else x


@importer("com.microsoft.FusedConv")
def fused_conv(
    b: Builder, node: Node, x: Value, weights: Value, bias: Value | None = None, residual: Value | None = None
) -> Value:
    y = _plus(b, conv(b, node, x, weights, bias), residual)
    name, parameters = node.text("activation", ""), node.reals("activation_params", ())
    if name == "Clip":
        low, high = parameters
        return b.emit(ops.Clip(min(low, high), high), y)
    if not name:
        return y
    function, defaults = named_activation(name)
    if len(parameters) != len(defaults):
        raise NodeError(f"it has {len(parameters)} activation_params, and its activation takes {len(defaults)}")
    return function(b, y, *parameters)


@importer("com.microsoft.FusedGemm")
def fused_gemm(b: Builder, node: Node, x: Value, y: Value, bias: Value | None = None) -> Value:
    function, defaults = named_activation(node.text("activation"))
    parameters = [node.real(name) for name in ("activation_alpha", "activation_beta")[: len(defaults)]]
    return function(b, gemm(b, node, x, y, bias), *parameters)


@importer("com.microsoft.FusedMatMul")
def fused_matmul(b: Builder, node: Node, x: Value, y: Value) -> Value:
    def arranged(operand: Value, letter: str) -> Value:
        if node.flag(f"transBatch{letter}"):
            require_least_rank(operand, f"operand {letter}", 3)
            operand = b.transpose(operand, (*range(1, operand.rank - 1), 0, operand.rank - 1))
        return swapped(b, operand) if node.flag(f"trans{letter}") and operand.rank > 1 else operand

    return b.matmul(arranged(x, "A"), scaled(b, arranged(y, "B"), node.real("alpha", 1.0)))


@importer("com.microsoft.BiasGelu")
def bias_gelu(b: Builder, node: Node, x: Value, bias: Value) -> Value:
    return b.unary(UnaryFn.GELU, b.add(x, bias))


@importer("com.microsoft.FastGelu")
def fast_gelu(b: Builder, node: Node, x: Value, bias: Value | None = None) -> Value:
    return tanh_gelu(b, _plus(b, x, bias))


@importer("com.microsoft.QuickGelu")
def quick_gelu(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.Swish(node.real("alpha", 1.702)), x)


def _normalized(b: Builder, node: Node, x: Value, gamma: Value, beta: Value | None, center: bool = True) -> Value:
    op = ops.Standardize((x.rank - 1,), node.real("epsilon", _EPSILON), center)
    return _plus(b, b.mul(b.emit(op, x), gamma), beta)


@importer("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    b: Builder, node: Node, x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None
) -> list[Value | None]:
    """The two outputs between the result and the sum serve only training."""
    total = b.add(_plus(b, x, bias), skip)
    return [_normalized(b, node, total, gamma, beta), None, None, total]


@importer("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    b: Builder, node: Node, x: Value, skip: Value, gamma: Value, bias: Value | None = None
) -> list[Value | None]:
    total = b.add(_plus(b, x, bias), skip)
    return [_normalized(b, node, total, gamma, None, center=False), None, None, total]


@importer("com.microsoft.EmbedLayerNormalization", most_operands=9)
def embed_layer_norm(b: Builder, node: Node, *operands: Value | None) -> list[Value | Typed]:
    """The second output is the number of tokens that the mask keeps in each sequence."""
    ids, segment_ids, words, positions, segments, gamma, beta, mask, position_ids = (*operands, *[None] * 9)[:9]
    if not (ids and words and positions and gamma) or bool(segment_ids) != bool(segments):
        raise NodeError("an input that it needs is left out")
    require_rank(ids, "input_ids", 2)
    node.option("mask_index_type", (0, 1), 1)
    total = b.add(look_up(b, words, ids, 0), look_up(b, positions, position_ids or counting(b, ids.shape, 1), 0))
    total = b.add(total, look_up(b, segments, segment_ids, 0)) if segments and segment_ids else total
    kept = b.cast(b.binary(BinaryFn.EQUAL, mask, 1), DType.INT) if mask else b.constant(np.zeros(ids.shape, np.int64))
    lengths = b.reduce(ReduceFn.SUM, kept, [1], keep_dims=False)
    return [_normalized(b, node, total, gamma, beta), Typed(lengths, Element.INT32), total]


def _kept_keys(b: Builder, mask: Value, batch: int, queries: int, keys: int) -> Value:
    """Read a mask that holds either each sequence's length or a flag for each key."""
    if mask.shape == (batch,):
        return b.binary(BinaryFn.LESS, np.arange(keys), b.reshape(mask, (batch, 1, 1, 1)))
    if mask.shape not in ((batch, keys), (batch, queries, keys)):
        raise NodeError(f"its mask of shape {list(mask.shape)} holds neither lengths nor a flag for each key")
    return b.binary(BinaryFn.GREATER, b.reshape(mask, (batch, 1, -1, keys)), 0)


def _attended(b: Builder, node: Node, parts: list[Value], mask: Value | None, score_bias: Value | None) -> Value:
    for part in parts:
        require_rank(part, "query, key or value", 3)
    q, k, v = (with_heads(b, node, part, "num_heads") for part in parts)
    (batch, _, queries, features), keys = q.shape, k.shape[2]
    scores = _plus(b, b.matmul(b.mul(q, node.real("scale", 0.0) or features**-0.5), swapped(b, k)), score_bias)
    hidden = max(node.real("mask_filter_value", -10000.0), -FP16_MAX / 2)  # leaves room to add a score
    visible = mask and _kept_keys(b, mask, batch, queries, keys)
    if node.flag("unidirectional"):
        if queries != keys:
            raise NodeError(f"it is unidirectional, but has {queries} queries for {keys} keys")
        check_table(queries * keys)
        earlier = b.constant(np.tri(queries, dtype=bool))
        visible = b.binary(BinaryFn.AND, visible, earlier) if visible else earlier
    scores = _plus(b, scores, visible and b.select(visible, 0.0, hidden))
    return without_heads(b, b.matmul(b.emit(ops.Softmax(3), scores), v))


@importer("com.microsoft.Attention")
def packed_attention(
    b: Builder,
    node: Node,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
) -> Value:
    if past:
        raise NodeError("it keeps a cache of past keys", fix="export the model without the cache")
    node.option("do_rotary", [0], 0)
    require_rank(weights, "weight matrix", 2)
    sizes = node.integers("qkv_hidden_sizes", [weights.shape[1] // 3] * 3)
    return _attended(b, node, split_by(b, _plus(b, b.matmul(x, weights), bias), 2, sizes), mask, score_bias)


@importer("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    b: Builder,
    node: Node,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
) -> Value:
    parts = [query, key, value]
    if bias:
        parts = [b.add(*pair) for pair in zip(parts, split_by(b, bias, 0, [part.shape[-1] for part in parts]))]
    return _attended(b, node, parts, mask, score_bias)
