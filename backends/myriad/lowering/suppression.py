"""Non-maximum suppression from stages: StaticShapeNMS in the form that shipped blobs have, or else the matrix form."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from ncc.backends.myriad.format import Chip
from ncc.backends.myriad.format.side_ports import NMS_REPORT
from ncc.backends.myriad.lowering.matrix_suppression import (
    Effort,
    Found,
    best_first,
    by_matrix,
    half_below,
    left_out,
    with_rows,
)
from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, DType, Graph, Op, Origin, Port, Shape, Value
from ncc.compiler.limits import MAX_SEPARATE_SUPPRESSIONS
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn, RowField, RowOrder, UnaryFn
from ncc.compiler.ops.detection import greedy_survivors
from ncc.compiler.packing import falling_keys
from ncc.compiler.records import NamedTuple, frozen
from ncc.passes.rebuilding import rebuild

_MOST_SHIPPED_BOXES = 13_150
_REACH = 64  # of the coordinates that the stage is given: it holds areas in fp16
_POWERS_OF_TWO = 2.0 ** np.arange(-8, 16)


@frozen
class StaticNms(Op):
    """The stage's rows of 0, 0 and box, of which those after the last are undefined, or else their real shape.

    Operands: corners [1, N, 4] and scores [1, 1, N].
    """

    overlap: float
    threshold: float
    limit: int
    gives_shape: bool = False

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return (2,) if self.gives_shape else (self.limit, 3), DType.INT

    def evaluate(self, *inputs: Array) -> Array:
        boxes = np.sort(inputs[0].reshape(-1, 2, 2), 1).reshape(-1, 4)
        kept = greedy_survivors(boxes, inputs[1].ravel(), self.threshold, self.overlap, self.limit)
        table = np.pad(kept[:, None], ((0, self.limit - kept.size), (2, 0)))
        return np.array([kept.size, 3]) if self.gives_shape else table


class Shortcut(NamedTuple):
    """A node whose result can differ from the model's: with more candidates than these, or longer chains of boxes."""

    origin: Origin
    candidates: int | None
    rounds: int | None


def shortcuts(graph: Graph, chip: Chip) -> tuple[Shortcut, ...]:
    """Return the shortcuts that lowering takes in an optimised graph."""
    found = []
    for node in graph.nodes:
        if isinstance(node.op, ops.Suppress):
            effort = Effort.of(node.op, node.inputs[1])
            bounds = (
                None if effort.has_all_candidates else effort.candidates,
                None if effort.has_all_rounds else effort.rounds,
            )
            if _has_stage(node, chip):
                bounds = node.op.limit if node.op.is_cut else None, None
            found += [Shortcut(node.origins[0], *bounds)] if any(bounds) else []
    return tuple(dict.fromkeys(found))


def lower_suppressions(graph: Graph, chip: Chip) -> Graph:
    """Build each suppression once for all its fields, and add the port that says when an input meets a shortcut."""
    if not any(isinstance(node.op, ops.Suppress) for node in graph.nodes):
        return graph
    done: dict[Hashable, Found] = {}

    def build(b: Builder, node: Value, new: Mapping[Value, Value]) -> Value | None:
        if not isinstance(node.op, ops.Suppress):
            return None
        job = replace(node.op, field=RowField.USED), node.inputs
        if job not in done:
            done[job] = (_by_stages if _has_stage(node, chip) else by_matrix)(
                b, node.op, *(new[x] for x in node.inputs)
            )
        return done[job].fields[node.op.field]

    graph = rebuild(graph, build)
    report = _report(list(done.values()))
    return Graph(graph.inputs, (*graph.outputs, Port(NMS_REPORT, report))) if report else graph


def _report(results: list[Found]) -> Value | None:
    columns = [[each.left_out[part] for each in results if each.left_out] for part in (0, 1)]
    columns.append([each.unsettled for each in results if each.unsettled])
    parts = [value for column in columns for value in column]
    if not parts:
        return None
    b = Builder()
    b.origins = parts[0].origins
    return b.concat([reduce(partial(b.binary, BinaryFn.MAX), column or [b.zeros([1])]) for column in columns], 0)


def _has_stage(node: Value, chip: Chip) -> bool:
    """The first stick's firmware lacks it. It takes one class at a time, so many classes are left to the matrix."""
    _, scores, *shift = node.inputs
    count, classes = scores.shape
    return chip.has_engine and not shift and classes <= MAX_SEPARATE_SUPPRESSIONS and count <= _MOST_SHIPPED_BOXES


def _by_stages(b: Builder, op: ops.Suppress, boxes: Value, scores: Value) -> Found:
    # If the limit is not the model's own, one row more tells whether any was left out.
    wanted, classes = op.limit + op.is_cut, scores.shape[1]
    overlap = abs(half_below(-op.overlap))  # rounded up, so that an IoU equal to the model's threshold still passes
    stage = StaticNms(overlap, half_below(op.threshold), min(wanted, op.class_limit))
    used, places = _each_class(b, stage, boxes, scores)
    labels = b.constant(np.repeat(np.arange(classes), stage.limit))
    fields = {RowField.USED: used, RowField.LABEL: labels, RowField.BOX: places}
    pairs = b.add(b.mul(places, classes), labels) if classes > 1 else places
    ranked, order = b.emit(ops.Gather(0), b.reshape(scores, (-1,)), pairs), b.constant(np.arange(used.size))
    if classes > 1 and (op.order is RowOrder.SCORE or used.size > op.limit):
        ranked, order = best_first(b, b.select(used, ranked, -FP16_MAX), min(wanted, used.size))
    lost = None
    if op.is_cut and order.size > op.limit:
        lost = left_out(
            b, b.emit(ops.Gather(0), used, b.slice(order, 0, -1, None)), op.limit, b.slice(ranked, 0, -1, None)
        )
    order = b.slice(order, 0, 0, op.limit)
    if classes > 1 and op.order is RowOrder.CLASS:
        keys = b.emit(ops.Gather(0), b.select(used, b.constant(falling_keys(used.size)), 0), order)
        order = b.emit(ops.Gather(0), order, best_first(b, keys, order.size)[1])
    return Found({field: with_rows(b, b.emit(ops.Gather(0), x, order), op.rows) for field, x in fields.items()}, lost)


def _each_class(b: Builder, stage: StaticNms, boxes: Value, scores: Value) -> tuple[Value, Value]:
    """Return which rows are in use and their boxes, with the rows of one class after those of the last."""
    classes, has_own_boxes = scores.shape[1], boxes.shape[1] > 1
    best = scores if has_own_boxes else b.reduce(ReduceFn.MAX, scores, [1])
    boxes = _within_reach(b, boxes, b.reshape(b.binary(BinaryFn.GREATER, best, stage.threshold), (*best.shape, 1)))
    boxes, scores = b.transpose(boxes, (1, 0, 2)), b.reshape(b.transpose(scores, (1, 0)), (classes, 1, -1))
    counts, places = [], []
    for label in range(classes):
        operands = (b.slice(x, 0, label, label + 1) if x.shape[0] > 1 else x for x in (boxes, scores))
        table = b.emit(stage, *operands)
        counts.append(b.slice(b.emit(replace(stage, gives_shape=True), *table.inputs), 0, 0, 1))
        places.append(b.slice(table, 1, 2, 3))
    used = b.binary(BinaryFn.GREATER_EQUAL, b.reshape(b.concat(counts, 0), (-1, 1)), 1 + np.arange(stage.limit))
    used = b.reshape(used, (-1,))
    return used, b.select(used, b.reshape(b.concat(places, 0), (-1,)), 0)


def _within_reach(b: Builder, boxes: Value, is_live: Value) -> Value:
    """Scale the boxes that count by a power of two, which is exact, so that no area overflows and few underflow."""
    boxes = b.select(is_live, boxes, 0)
    peak = b.reduce(ReduceFn.MAX, b.unary(UnaryFn.ABS, b.reshape(boxes, (-1,))), [0])
    scales = b.select(
        b.binary(BinaryFn.LESS_EQUAL, peak, _POWERS_OF_TWO), b.constant(_REACH / _POWERS_OF_TWO), _REACH / 2**16
    )
    return b.mul(boxes, b.reduce(ReduceFn.MAX, scales, [0]))
