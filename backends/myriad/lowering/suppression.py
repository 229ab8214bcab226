"""Non-maximum suppression from stages: StaticShapeNMS in the form that shipped blobs have, or else the matrix form."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ncc.backends.myriad.format import Chip
from ncc.backends.myriad.format.side_ports import NMS_REPORT
from ncc.backends.myriad.lowering.matrix_suppression import Effort, Found, by_matrix, half_below, left_out, with_rows
from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, DType, Graph, Op, Origin, Port, Shape, Value
from ncc.compiler.ops import BinaryFn, ReduceFn, RowField, UnaryFn
from ncc.compiler.ops.detection import greedy_survivors
from ncc.passes.rebuilding import rebuild

_MOST_SHIPPED_BOXES = 13_150
_REACH = 64  # of the coordinates that the stage is given: it holds areas in fp16
_POWERS_OF_TWO = 2.0 ** np.arange(-8, 16)


@dataclass(frozen=True)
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
            done[job] = (_by_stage if _has_stage(node, chip) else by_matrix)(b, node.op, *(new[x] for x in node.inputs))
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
    """The first stick's firmware lacks it."""
    _, scores, *shift = node.inputs
    return chip.has_engine and not shift and scores.shape[1] == 1 and scores.size <= _MOST_SHIPPED_BOXES


def _by_stage(b: Builder, op: ops.Suppress, boxes: Value, scores: Value) -> Found:
    # If the limit is not the model's own, one row more tells whether any was left out.
    stage = StaticNms(op.overlap, half_below(op.threshold), min(op.limit + op.is_cut, scores.size))
    is_live = b.binary(BinaryFn.GREATER, scores, stage.threshold)
    operands = b.with_rank(_within_reach(b, b.reshape(boxes, (-1, 4)), is_live), 3), b.reshape(scores, (1, 1, -1))
    table, shape = b.emit(stage, *operands), b.emit(replace(stage, gives_shape=True), *operands)
    used = b.binary(BinaryFn.GREATER_EQUAL, b.slice(shape, 0, 0, 1), 1 + np.arange(stage.limit))
    places = b.select(used, b.reshape(b.slice(table, 1, 2, 3), (-1,)), 0)
    listed = {RowField.USED: used, RowField.LABEL: b.zeros(places.shape, DType.INT), RowField.BOX: places}
    fields = {field: with_rows(b, b.slice(values, 0, 0, op.limit), op.rows) for field, values in listed.items()}
    if stage.limit == op.limit:
        return Found(fields)
    score = b.emit(ops.Gather(0), b.reshape(scores, (-1,)), b.slice(places, 0, -1, None))
    return Found(fields, left_out(b, b.slice(used, 0, -1, None), op.limit, score))


def _within_reach(b: Builder, boxes: Value, is_live: Value) -> Value:
    """Scale the boxes that count by a power of two, which is exact, so that no area overflows and few underflow."""
    boxes = b.select(is_live, boxes, 0)
    peak = b.reduce(ReduceFn.MAX, b.unary(UnaryFn.ABS, b.reshape(boxes, (-1,))), [0])
    scales = b.select(
        b.binary(BinaryFn.LESS_EQUAL, peak, _POWERS_OF_TWO), b.constant(_REACH / _POWERS_OF_TWO), _REACH / 2**16
    )
    return b.mul(boxes, b.reduce(ReduceFn.MAX, scales, [0]))
