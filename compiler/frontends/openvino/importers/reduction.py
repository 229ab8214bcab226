"""Reductions, sorting and matrix products."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.frontends.importing.operands import check_table, known_integer, known_integers
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.recipes import attention, tensorflow_ops, variable_shapes
from ncc.compiler.frontends.recipes.counts import known_sizes
from ncc.compiler.frontends.recipes.cumulative import cumulative
from ncc.compiler.frontends.recipes.einsum import einsum
from ncc.compiler.frontends.recipes.gather import gather_elements
from ncc.compiler.frontends.recipes.safe_sums import log_softmax, norm
from ncc.compiler.frontends.recipes.shapes import squeezed, swapped
from ncc.compiler.graph import Value
from ncc.compiler.ops import ReduceFn

_REDUCTIONS = {f"Reduce{fn.value.title()}": fn for fn in ReduceFn} | {
    "ReduceLogicalAnd": ReduceFn.MIN,
    "ReduceLogicalOr": ReduceFn.MAX,
}


@importer("ReduceSum", "ReduceProd", may_wrap=True)
@importer(*_REDUCTIONS)
def reduction(b: Builder, node: Layer, x: Value, axes: Value) -> Value:
    fn = _REDUCTIONS[node.op_type]
    return tensorflow_ops.reduced(b, fn, x, known_integers(b, axes, "axes"), node.flag("keep_dims"))


@importer("ReduceL1", "ReduceL2")
def reduce_norm(b: Builder, node: Layer, x: Value, axes: Value) -> Value:
    chosen = sorted({normalize_axis(axis, x.rank) for axis in known_integers(b, axes, "axes")})
    result = norm(b, x, int(node.op_type[-1]), chosen)
    return result if node.flag("keep_dims") else squeezed(b, result, chosen)


@importer("SoftMax", "LogSoftmax")
def softmax(b: Builder, node: Layer, x: Value) -> Value:
    axis = normalize_axis(node.integer("axis", 1), x.rank)
    return b.emit(ops.Softmax(axis), x) if node.op_type == "SoftMax" else log_softmax(b, x, axis)


@importer("CumSum", may_wrap=True)
def cum_sum(b: Builder, node: Layer, x: Value, axis: Value | None = None) -> Value:
    chosen = known_integer(b, axis, "axis") if axis else 0
    return cumulative(b, x, ReduceFn.SUM, chosen, node.flag("exclusive"), node.flag("reverse"))


@importer("TopK")
def top_k(b: Builder, node: Layer, x: Value, k: Value) -> list[Value]:
    node.accept("index_element_type", "stable")  # ties always go to the lower index
    axis, largest = normalize_axis(node.integer("axis"), x.rank), node.choice("mode", ("max", "min")) == "max"
    (count,) = known_sizes(b, k, "k", 1)
    count = min(count, x.shape[axis]) if isinstance(count, int) else count
    results = variable_shapes.top_k(b, x, axis, count, largest)
    if node.choice("sort", ("value", "index", "none")) != "index" or count == 1:
        return results
    order = b.emit(ops.TopK(axis, results[1].shape[axis], largest=False, indices=True), results[1])
    return [gather_elements(b, result, order, axis) for result in results]


@importer("MatMul", may_wrap=True)
def matmul(b: Builder, node: Layer, x: Value, y: Value) -> Value:
    flags = node.flag("transpose_a"), node.flag("transpose_b")
    return b.matmul(*(swapped(b, each) if flag and each.rank > 1 else each for each, flag in zip((x, y), flags)))


@importer("Einsum")
def contraction(b: Builder, node: Layer, first: Value, *rest: Value) -> Value:
    return einsum(b, node.text("equation"), [first, *rest])


@importer("ScaledDotProductAttention")
def scaled_dot_product_attention(
    b: Builder,
    node: Layer,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    scale: Value | None = None,
) -> Value:
    scores = b.matmul(b.mul(query, scale or 1 / math.sqrt(query.shape[-1])), swapped(b, key))
    if node.flag("causal"):  # which overrides the mask
        check_table(scores.shape[-2] * scores.shape[-1])
        mask = b.constant(np.tri(scores.shape[-2], scores.shape[-1], dtype=bool))
    bias = attention.score_bias(b, mask, None, scores.shape[-1]) if mask and mask.rank else None
    weights = attention.masked_softmax(b, scores, bias) if bias else b.emit(ops.Softmax(scores.rank - 1), scores)
    return b.matmul(weights, value)
