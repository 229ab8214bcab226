"""Layers that combine the elements along axes."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.caffe.importers.elementwise import times
from ncc.compiler.frontends.caffe.layer import Layer, importer
from ncc.compiler.frontends.recipes.shapes import flattened, stack
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import ReduceFn, UnaryFn
from ncc.compiler.packing import EXACT_INTEGERS


@importer("Softmax")
def softmax(b: Builder, node: Layer, x: Value) -> Value:
    return b.emit(ops.Softmax(normalize_axis(node.integer("axis", 1), x.rank)), x)


@importer("Reduction")
def reduction(b: Builder, node: Layer, x: Value) -> Value:
    operation = node.member("operation", ("SUM", "ASUM", "SUMSQ", "MEAN"), "SUM", first=1)
    terms = b.unary(UnaryFn.ABS, x) if operation == "ASUM" else b.mul(x, x) if operation == "SUMSQ" else x
    axes = range(normalize_axis(node.integer("axis", 0), x.rank), x.rank)
    total = b.reduce(ReduceFn.MEAN if operation == "MEAN" else ReduceFn.SUM, terms, axes, keep_dims=False)
    return times(b, total, node.real("coeff", 1.0))


@importer("ArgMax")
def arg_max(b: Builder, node: Layer, x: Value) -> Value:
    """Without an axis, each item gives a row of indices, and perhaps a row of values below it."""
    count, with_values = node.integer("top_k", 1), node.flag("out_max_val")
    if node.has("axis"):
        return b.emit(ops.TopK(normalize_axis(node.integer("axis"), x.rank), count, True, not with_values), x)
    rows = flattened(b, x, 1)
    result = b.emit(ops.TopK(1, count, largest=True, indices=True), rows)
    if with_values:
        if rows.shape[1] > EXACT_INTEGERS:
            raise NodeError(f"it gives {rows.shape[1]:,} indices as floats, which fp16 cannot tell apart")
        result = stack(b, [b.cast(result, DType.FLOAT), b.emit(ops.TopK(1, count, True, indices=False), rows)], 1)
    return b.reshape(result, (x.shape[0], 1 + with_values, count, *[1] * (x.rank - 3)))
