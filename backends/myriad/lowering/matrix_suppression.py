"""Non-maximum suppression from ordinary stages, on the best K candidates.

A matrix says which candidate would suppress which. Each round keeps those that no candidate kept in the round before
suppresses, and once a round changes nothing, the result is that of going through the boxes one by one.
"""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import DType, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn, RowField, RowOrder, UnaryFn
from ncc.compiler.records import NamedTuple

_LEAST_SIDE = 2.0**-14  # fp16's smallest normal number
_FARTHEST = 2.0**15  # that one box is moved from another, so that the sum stays finite


class Found(NamedTuple):
    """The fields of the rows, and where a shortcut is taken the parts of the report: see `NMS_REPORT`."""

    fields: dict[RowField, Value]
    left_out: tuple[Value, Value] | None = None
    unsettled: Value | None = None


class Effort(NamedTuple):
    candidates: int
    rounds: int
    has_all_candidates: bool
    has_all_rounds: bool

    @staticmethod
    def of(op: ops.Suppress, scores: Value) -> Effort:
        """A row of boxes that each overlap only the next is the worst case, and needs every round."""
        candidates = op.reach.candidates_among(scores.size)
        exact = min(min(candidates, scores.shape[0]) - 1, 2 * min(op.class_limit, op.limit) - 2)
        rounds = op.reach.rounds_among(scores.size, exact)
        return Effort(candidates, rounds, candidates == scores.size, rounds == exact)


def half_below(number: float) -> float:
    """Return the largest fp16 number up to this one. An fp16 score exceeds the one just when it exceeds the other."""
    nearest = np.float16(np.clip(number, -FP16_MAX, FP16_MAX))
    return float(nearest if float(nearest) <= number else np.nextafter(nearest, np.float16(-FP16_MAX)))


def left_out(b: Builder, happened: Value, taken: int, score: Value) -> tuple[Value, Value]:
    return b.select(happened, b.constant(float(taken)), 0), b.select(happened, score, -FP16_MAX)


def by_matrix(b: Builder, op: ops.Suppress, boxes: Value, scores: Value, *shift: Value) -> Found:
    effort, (_, classes) = Effort.of(op, scores), scores.shape
    count = effort.candidates
    # One more than are used, which tells whether any was left out.
    ranked, places, labels = _candidates(b, scores, min(count + 1, scores.size))
    passes = b.binary(BinaryFn.GREATER, ranked, half_below(op.threshold))
    places, labels, live = (b.slice(each, 0, 0, count) for each in (places, labels, b.cast(passes, DType.FLOAT)))
    chosen = b.add(b.mul(places, classes), labels) if boxes.shape[1] > 1 else places
    corners = b.emit(ops.Gather(0), b.reshape(boxes, (-1, 4)), chosen)
    apart = _distances(b, b.emit(ops.Gather(0), shift[0], places), shift[1]) if shift else None

    earlier = b.constant(np.triu(np.ones((1, 1, count, count), np.float32), 1))
    names = b.cast(labels, DType.FLOAT)
    rivals = (
        b.select(b.binary(BinaryFn.EQUAL, _column(b, names), _row(b, names)), earlier, 0) if classes > 1 else earlier
    )
    suppresses = b.select(_overlaps(b, corners, apart, op.overlap), rivals, 0)
    keep = live = _row(b, live)
    for _ in range(effort.rounds):
        keep = _round(b, live, keep, suppresses)
    unsettled = None
    if not effort.has_all_rounds:
        changes = b.binary(BinaryFn.NOT_EQUAL, _round(b, live, keep, suppresses), keep)
        unsettled = b.mul(b.cast(b.reduce(ReduceFn.MAX, b.reshape(changes, (-1,)), [0]), DType.FLOAT), effort.rounds)

    better = b.matmul(keep, rivals)  # how many of its class are kept before each
    if op.order is RowOrder.GRID:
        fields = _grid(b, op, classes, keep, better, names, places)
    else:
        if classes > 1 and op.class_limit < min(count, op.limit, scores.shape[0]):
            keep = b.select(b.binary(BinaryFn.LESS, better, op.class_limit), keep, 0)
        fields = _listed(
            b, op, keep, names if classes > 1 else None, earlier, {RowField.LABEL: labels, RowField.BOX: places}
        )
    if effort.has_all_candidates:
        return Found(fields, None, unsettled)
    is_lost = b.slice(passes, 0, -1, None)
    if not op.is_cut and op.order is not RowOrder.GRID:  # a full list has no room for what was left out
        is_lost = b.select(b.slice(fields[RowField.USED], 0, op.limit - 1, op.limit), False, is_lost)
    return Found(fields, left_out(b, is_lost, count, b.slice(ranked, 0, -1, None)), unsettled)


def _row(b: Builder, x: Value) -> Value:
    """The matrices have rank 4, at which broadcasting has the most device tests."""
    return b.reshape(x, (1, -1, 1, x.shape[-1]))


def _column(b: Builder, x: Value) -> Value:
    return b.reshape(x, (1, -1, x.shape[-1], 1))


def best_first(b: Builder, x: Value, count: int) -> list[Value]:
    """Return the largest elements, and their positions."""
    row = b.reshape(x, (1, -1))
    return [b.reshape(b.emit(ops.TopK(1, count, True, indices), row), (-1,)) for indices in (False, True)]


def _candidates(b: Builder, scores: Value, count: int) -> tuple[Value, Value, Value]:
    """Return the best scores in order, with their boxes and labels."""
    (total, classes), shortlist = scores.shape, None
    if classes > 1 and total > count:  # the best scores all belong to the boxes whose best score is largest
        _, shortlist = best_first(b, b.reduce(ReduceFn.MAX, scores, [1]), count)
        scores = b.emit(ops.Gather(0), scores, shortlist)
    ranked, positions = best_first(b, scores, count)
    if classes == 1:
        return ranked, positions, b.zeros([count], DType.INT)
    # By tables, since the first stick cannot divide integers.
    places, labels = (b.emit(ops.Gather(0), b.constant(table.ravel()), positions) for table in np.indices(scores.shape))
    return ranked, b.emit(ops.Gather(0), shortlist, places) if shortlist else places, labels


def _distances(b: Builder, shifts: Value, scale: Value) -> Value:
    """Return how far each box is moved from each other one. Within a class that is exactly 0."""
    return b.emit(ops.Clip(-_FARTHEST, _FARTHEST), b.mul(b.sub(_column(b, shifts), _row(b, shifts)), scale))


def _overlaps(b: Builder, corners: Value, apart: Value | None, most: float) -> Value:
    """Return where the IoU of two boxes exceeds `most`. No area is formed, which could overflow or underflow."""
    lines = b.transpose(corners, (1, 0))
    low, high = (b.binary(fn, b.slice(lines, 0, 0, 2), b.slice(lines, 0, 2, 4)) for fn in (BinaryFn.MIN, BinaryFn.MAX))
    own_low, own_high = (b.add(_column(b, ends), apart) if apart else _column(b, ends) for ends in (low, high))
    start, stop = b.binary(BinaryFn.MAX, own_low, _row(b, low)), b.binary(BinaryFn.MIN, own_high, _row(b, high))
    sides = b.emit(ops.Clip(_LEAST_SIDE, FP16_MAX), b.sub(high, low))
    shares = b.div(b.unary(UnaryFn.RELU, b.sub(stop, start)), _column(b, sides))
    # With p and q the parts of two boxes that the other covers, their IoU is pq / (p + q - pq).
    p = b.mul(b.slice(shares, 1, 0, 1), b.slice(shares, 1, 1, 2))
    q = b.transpose(p, (0, 1, 3, 2))
    if not most:
        return b.binary(BinaryFn.GREATER, b.add(p, q), 0)
    return b.binary(BinaryFn.GREATER, b.mul(p, q), b.mul(b.add(p, q), most / (1 + most)))


def _round(b: Builder, live: Value, keep: Value, suppresses: Value) -> Value:
    return b.unary(UnaryFn.RELU, b.sub(live, b.matmul(keep, suppresses)))


def _listed(
    b: Builder, op: ops.Suppress, keep: Value, names: Value | None, earlier: Value, fields: dict[RowField, Value]
) -> dict[RowField, Value]:
    """Return the fields of the kept candidates, in order."""
    count = keep.size
    keys = b.mul(keep, count - np.arange(count))
    if op.order is RowOrder.CLASS and names:
        precedes = b.binary(BinaryFn.LESS, _column(b, names), b.add(_row(b, names), earlier))
        keys = b.mul(keep, b.sub(count, b.matmul(keep, b.cast(precedes, DType.FLOAT))))
    keys, order = best_first(b, keys, min(op.limit, count))
    listed = {field: b.emit(ops.Gather(0), values, order) for field, values in fields.items()}
    listed[RowField.USED] = b.binary(BinaryFn.GREATER, keys, 0)
    return {field: with_rows(b, values, op.rows) for field, values in listed.items()}


def with_rows(b: Builder, x: Value, rows: int) -> Value:
    return b.concat([x, b.zeros([rows - x.size], x.dtype)], 0)


def _grid(
    b: Builder, op: ops.Suppress, classes: int, keep: Value, better: Value, names: Value, places: Value
) -> dict[RowField, Value]:
    """Each kept candidate has one cell, by its class and its rank there. A product writes its number, from 1, there."""
    numbers = b.mul(keep, 1 + np.arange(keep.size))
    by_class = b.select(b.binary(BinaryFn.EQUAL, _row(b, names), np.arange(classes)[:, None]), numbers, 0)
    by_rank = b.cast(
        b.binary(BinaryFn.EQUAL, _column(b, b.reshape(better, (-1,))), np.arange(op.class_limit)), DType.FLOAT
    )
    cells = b.reshape(b.matmul(by_class, by_rank), (-1,))
    return {
        RowField.USED: b.binary(BinaryFn.GREATER, cells, 0),
        RowField.LABEL: b.constant(np.repeat(np.arange(classes), op.class_limit)),
        RowField.BOX: b.emit(ops.Gather(0), b.concat([b.constant([0]), places], 0), b.cast(cells, DType.INT)),
    }
