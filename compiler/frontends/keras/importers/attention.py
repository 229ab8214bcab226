"""Attention layers."""

from __future__ import annotations

import math

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import (
    distinct_axes,
    require_least_rank,
)
from ncc.compiler.frontends.keras.importers.dense import affine
from ncc.compiler.frontends.keras.layers import found
from ncc.compiler.frontends.keras.node import Node, importer, masking
from ncc.compiler.frontends.recipes import (
    normalization,
    shapes,
)
from ncc.compiler.graph import DType, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn


def _attend(b: Builder, node: Node, scores: Value, allowed: Value | None = None) -> Value:
    """Return the share that each query gives each key."""
    masks = [b.cast(allowed, DType.BOOL)] if allowed else []
    if node.flag("use_causal_mask") or node.flag("causal"):
        queries, keys = (shapes.counting(b, scores.shape, axis) for axis in (scores.rank - 2, scores.rank - 1))
        masks.append(b.binary(BinaryFn.LESS_EQUAL, keys, queries))
    for mask in masks:
        scores = b.select(mask, scores, -FP16_MAX / 2)
    return b.emit(ops.Softmax(scores.rank - 1), scores)


@importer("MultiHeadAttention", names=("value", "key"))
def multi_head(b: Builder, node: Node, query: Value) -> list[Value]:
    """It attends over all the axes between the batch and the features."""
    require_least_rank(query, "query", 3)
    node.accept("value_dim", "output_shape", "query_shape", "key_shape", "value_shape", "flash_attention")
    node.accept("return_attention_scores")
    node.option("use_gate", (False,), False)
    inner = list(range(1, query.rank - 1))
    if distinct_axes(node.integers("attention_axes", inner), query.rank) != inner:
        raise NodeError("it attends over only some of its input's axes", fix="export the model as a SavedModel")
    heads, depth, value = node.integer("num_heads"), node.integer("key_dim"), node.tensor(b, "value")

    def project(x: Value, part: str) -> Value:
        kernel, bias = node.weight(b, f"{part}_kernel"), node.optional_weight(b, f"{part}_bias")
        rows = b.reshape(x, (x.shape[0], -1, x.shape[-1]))
        return affine(b, rows, b.reshape(kernel, (x.shape[-1], -1)), bias and b.reshape(bias, (-1,)))

    def by_heads(x: Value, part: str) -> Value:
        rows = project(x, part)
        return b.transpose(b.reshape(rows, (*rows.shape[:2], heads, -1)), (0, 2, 1, 3))

    keys = by_heads(node.tensor(b, "key") if node.has("key") else value, "key")
    scores = b.matmul(b.mul(by_heads(query, "query"), 1 / math.sqrt(depth)), shapes.swapped(b, keys))
    if query.rank > 3 and (node.has("attention_mask") or node.flag("use_causal_mask")):
        raise masking()
    allowed = shapes.unsqueezed(b, node.tensor(b, "attention_mask"), [-3]) if node.has("attention_mask") else None
    shares = _attend(b, node, scores, allowed)
    mixed = b.transpose(b.matmul(shares, by_heads(value, "value")), (0, 2, 1, 3))
    result = project(b.reshape(mixed, (*mixed.shape[:2], -1)), "output")
    return [
        b.reshape(result, query.shape[:-1] + node.weight(b, "output_kernel").shape[2:]),
        b.reshape(shares, (*shares.shape[:2], *query.shape[1:-1], *value.shape[1:-1])),
    ]


@importer("Attention", "AdditiveAttention")
def attention(b: Builder, node: Node, query: Value, value: Value, key: Value | None = None) -> list[Value]:
    node.accept("use_scale", "return_attention_scores")
    node.choice("score_mode", ("dot",), "dot")
    if node.has("mask") and not found(node.stored("mask"), Value):  # Keras 3 writes a None for each operand
        node.accept("mask")
    key, scale = key or value, node.optional_weight(b, "scale")
    if node.op_type == "Attention":
        scores = normalization.scale_and_shift(b, b.matmul(query, shapes.swapped(b, key)), scale, None)
    else:
        pairs = b.unary(UnaryFn.TANH, b.add(shapes.unsqueezed(b, query, [-2]), shapes.unsqueezed(b, key, [-3])))
        scores = b.reduce(ReduceFn.SUM, normalization.scale_and_shift(b, pairs, scale, None), [-1], keep_dims=False)
    shares = _attend(b, node, scores)
    return [b.matmul(shares, value), shares]
