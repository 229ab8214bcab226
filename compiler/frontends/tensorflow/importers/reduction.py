"""Reductions and matrix products."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integer, known_integers, require_rank
from ncc.compiler.frontends.recipes import tensorflow_ops
from ncc.compiler.frontends.recipes.counts import known_size
from ncc.compiler.frontends.recipes.cumulative import cumulative, cumulative_log_sum_exp
from ncc.compiler.frontends.recipes.einsum import einsum
from ncc.compiler.frontends.recipes.safe_sums import log_softmax, norm
from ncc.compiler.frontends.recipes.shapes import squeezed
from ncc.compiler.frontends.recipes.variable_shapes import top_k
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.frontends.tensorflow.tensors import storage_type
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import ReduceFn

_REDUCTIONS = {
    "Sum": ReduceFn.SUM,
    "Prod": ReduceFn.PROD,
    "Mean": ReduceFn.MEAN,
    "Max": ReduceFn.MAX,
    "Min": ReduceFn.MIN,
    "Any": ReduceFn.MAX,
    "All": ReduceFn.MIN,
}


@importer("Sum", "Prod", "Mean", may_wrap=True)
@importer("Max", "Min", "Any", "All")
def reduce(b: Builder, node: Node, x: Value, axes: Value) -> Value:
    return tensorflow_ops.reduced(b, _REDUCTIONS[node.op], x, known_integers(b, axes, "axis"), node.flag("keep_dims"))


@importer("EuclideanNorm")
def euclidean_norm(b: Builder, node: Node, x: Value, axes: Value) -> Value:
    chosen = known_integers(b, axes, "axis")
    length = norm(b, x, 2, chosen)
    return length if node.flag("keep_dims") else squeezed(b, length, chosen)


@importer("L2Loss")
def l2_loss(b: Builder, node: Node, x: Value) -> Value:
    return b.mul(b.reduce(ReduceFn.SUM, b.mul(x, x), range(x.rank), keep_dims=False), 0.5)


@importer("ArgMax", "ArgMin")
def arg_extreme(b: Builder, node: Node, x: Value, dimension: Value) -> Value:
    axis = normalize_axis(known_integer(b, dimension, "axis"), x.rank)
    if x.shape[axis] - 1 > np.iinfo(storage_type(node.dtype("output_type", "int64"))).max:
        raise NodeError(f"its output type cannot hold an index into {x.shape[axis]:,} elements")
    return tensorflow_ops.arg_extreme(b, x, axis, largest=node.op == "ArgMax")


@importer("TopK", "TopKV2")
def top_k_op(b: Builder, node: Node, x: Value, k: Value | None = None) -> list[Value]:
    node.accept("sorted")  # without it, any order is right
    count = node.integer("k") if k is None else known_size(b, k, "k")
    return top_k(b, x, -1, count)


@importer("Cumsum", "Cumprod", may_wrap=True)
def running_total(b: Builder, node: Node, x: Value, axis: Value) -> Value:
    fn = ReduceFn.SUM if node.op == "Cumsum" else ReduceFn.PROD
    return cumulative(b, x, fn, known_integer(b, axis, "axis"), node.flag("exclusive"), node.flag("reverse"))


@importer("Softmax")
def softmax(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.Softmax(normalize_axis(-1, x.rank)), x)


@importer("LogSoftmax")
def log_softmax_op(b: Builder, node: Node, x: Value) -> Value:
    return log_softmax(b, x, normalize_axis(-1, x.rank))


@importer("MatMul", may_wrap=True)
def matmul(b: Builder, node: Node, x: Value, y: Value) -> Value:
    require_rank(x, "first operand", 2)
    require_rank(y, "second operand", 2)
    return b.matmul(
        tensorflow_ops.matrices(b, x, node.flag("transpose_a")), tensorflow_ops.matrices(b, y, node.flag("transpose_b"))
    )


@importer("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", may_wrap=True)
def batch_matmul(b: Builder, node: Node, x: Value, y: Value) -> Value:
    if node.op == "BatchMatMulV3" and x.dtype is not DType.FLOAT and node.dtype("Tout") not in ("int32", "int64"):
        raise NodeError("its narrow integer result would wrap around on overflow, which the device does not do")
    return b.matmul(
        tensorflow_ops.matrices(b, x, node.flag("adj_x")), tensorflow_ops.matrices(b, y, node.flag("adj_y"))
    )


@importer("Einsum", may_wrap=True)
def contract(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    return einsum(b, node.text("equation"), [first, *rest])


@importer("CumulativeLogsumexp")
def running_log_sum_exp(b: Builder, node: Node, x: Value, dimension: Value) -> Value:
    if node.flag("exclusive"):
        raise NodeError("its first result is minus infinity, which the device cannot hold")
    axis, step = normalize_axis(known_integer(b, dimension, "axis"), x.rank), -1 if node.flag("reverse") else 1
    return b.slice(cumulative_log_sum_exp(b, b.slice(x, axis, None, None, step), axis), axis, None, None, step)
