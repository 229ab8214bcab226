"""Reductions, softmax and ranking."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.frontends.importing.operands import known_integer
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, importer
from ncc.compiler.frontends.onnx.operands import moved_list
from ncc.compiler.frontends.recipes.counts import known_size
from ncc.compiler.frontends.recipes.cumulative import cumulative, cumulative_log_sum_exp
from ncc.compiler.frontends.recipes.safe_sums import log_softmax, log_sum_exp, norm
from ncc.compiler.frontends.recipes.shapes import counting, flattened, squeezed
from ncc.compiler.frontends.recipes.variable_shapes import top_k
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn

_COMPOUND: dict[str, Callable[[Builder, Value, Sequence[int]], Value]] = {
    "ReduceL1": lambda b, x, axes: norm(b, x, 1, axes),
    "ReduceL2": lambda b, x, axes: norm(b, x, 2, axes),
    "ReduceLogSum": lambda b, x, axes: b.unary(UnaryFn.LOG, b.reduce(ReduceFn.SUM, x, axes)),
    "ReduceLogSumExp": log_sum_exp,
    "ReduceSumSquare": lambda b, x, axes: b.reduce(ReduceFn.SUM, b.mul(x, x), axes),
}


@importer("ReduceMax", "ReduceMin", narrow=Narrow.KEPT)
@importer("ReduceMean", "ReduceProd", "ReduceSum", *_COMPOUND)
def reduction(b: Builder, node: Node, x: Value, axes: Value | None = None) -> Value:
    given = moved_list(b, node, "axes", axes, since=13 if node.op_type == "ReduceSum" else 18)
    default = [] if node.flag("noop_with_empty_axes") else range(x.rank)
    chosen = sorted({normalize_axis(axis, x.rank) for axis in given or default})
    if node.op_type in _COMPOUND:
        result = _COMPOUND[node.op_type](b, x, chosen)
    else:
        result = b.reduce(ReduceFn(node.op_type.removeprefix("Reduce").lower()), x, chosen)
    return result if node.flag("keepdims", True) else squeezed(b, result, chosen)


def _hardmax(b: Builder, x: Value, axis: int) -> Value:
    positions = counting(b, x.shape, axis)
    winner = b.emit(ops.TopK(axis, 1, largest=True, indices=True), x)
    return b.cast(b.binary(BinaryFn.EQUAL, winner, positions), DType.FLOAT)


_ALONG_ONE_AXIS: dict[str, Callable[[Builder, Value, int], Value]] = {
    "Softmax": lambda b, x, axis: b.emit(ops.Softmax(axis), x),
    "LogSoftmax": log_softmax,
    "Hardmax": _hardmax,
}


@importer(*_ALONG_ONE_AXIS)
def softmax(b: Builder, node: Node, x: Value) -> Value:
    return along_one_axis(b, node.op_type, x, node.integer("axis", -1 if node.opset >= 13 else 1), node.opset)


def along_one_axis(b: Builder, op_type: str, x: Value, axis: int, opset: int) -> Value:
    """Before opset 13, the axis is merged with all those after it."""
    build, axis = _ALONG_ONE_AXIS[op_type], normalize_axis(axis, x.rank)
    if opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return build(b, x, axis)
    return b.reshape(build(b, flattened(b, x, axis), 1), x.shape)


@importer("ArgMax", "ArgMin", narrow=Narrow.KEPT)
def arg_extreme(b: Builder, node: Node, x: Value) -> Typed:
    axis = normalize_axis(node.integer("axis", 0), x.rank)
    op = ops.TopK(axis, 1, largest=node.op_type == "ArgMax", indices=True)
    if node.flag("select_last_index"):
        index = b.sub(x.shape[axis] - 1, b.emit(op, b.slice(x, axis, None, None, -1)))
    else:
        index = b.emit(op, x)
    return Typed(index if node.flag("keepdims", True) else squeezed(b, index, [axis]), Element.INT64)


@importer("TopK", narrow=Narrow.KEPT)
def top_k_op(b: Builder, node: Node, x: Value, k: Value | None = None) -> list[Value | Typed]:
    node.flag("sorted", True)  # a sorted result serves either way
    axis, largest = normalize_axis(node.integer("axis", -1), x.rank), node.flag("largest", True)
    count = known_size(b, k, "k") if k else node.integer("k")
    values, indices = top_k(b, x, axis, count, largest)
    return [values, Typed(indices, Element.INT64)]


@importer("CumSum", "CumProd")
def running_total(b: Builder, node: Node, x: Value, axis: Value) -> Value:
    fn = ReduceFn.SUM if node.op_type == "CumSum" else ReduceFn.PROD
    return cumulative(b, x, fn, known_integer(b, axis, "axis"), node.flag("exclusive"), node.flag("reverse"))


@importer("LogCumSumExp")
def log_cum_sum_exp(b: Builder, node: Node, x: Value) -> Value:
    return cumulative_log_sum_exp(b, x, node.integer("axis", -1))
