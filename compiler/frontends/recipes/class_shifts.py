"""Finding the shift by which a model moves the boxes of each class apart, so that it is never added in fp16.

YOLO exports and torchvision add `label * constant` to every coordinate, and then suppress all classes at once. With a
constant of 4,096, fp16 would round the boxes of class 2 to 8 pixels, and overflow from class 16.
"""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.recipes.twins import first_twin
from ncc.compiler.graph import Array, DType, Op, Value, with_item
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn
from ncc.compiler.packing import EXACT_INTEGERS
from ncc.compiler.records import NamedTuple

_LONGEST_SEARCH = 12


class _Shift(NamedTuple):
    """`labels * scale`. The labels have size 1 along the axis of the coordinates, and the scale has one element."""

    labels: Value
    scale: Value


class _Sum(NamedTuple):
    """`rest` plus the shift, on the coordinates that are `moved`."""

    rest: Value
    shift: _Shift
    moved: Array


def without_shift(b: Builder, boxes: Value, centred: bool) -> list[Value]:
    """Return [N, 1, 4] boxes as they are, or else unmoved, with the [N] labels and the scale that move them."""
    found = _sum(b, boxes, 2, _LONGEST_SEARCH)
    if found is None or found.moved.tolist() != [True, True, not centred, not centred]:
        return [boxes]
    rest, (labels, scale) = found.rest, found.shift
    # Boxes that were shrunk to fit between the shifts get their size back, which changes no overlap.
    for _ in range(_LONGEST_SEARCH):
        source = rest.inputs[0] if isinstance(rest.op, ops.Reshape) else rest
        if (scaled := _scaled(b, source)) and scaled[1].data is not None and scaled[1].data.item() > 0:
            rest, scale = b.reshape(scaled[0], rest.shape), b.div(scale, scaled[1])
    if scale.data is not None:
        scale = b.constant(scale.data.clip(-FP16_MAX, FP16_MAX))
    return [rest, b.reshape(labels, (-1,)), scale]


def _sum(b: Builder, x: Value, axis: int, depth: int) -> _Sum | None:
    """Take `x` apart, whose coordinates lie along `axis`."""
    if not depth or x.op is None:
        return None
    if x.op in (ops.Binary(BinaryFn.ADD), ops.AddN()) and len(x.inputs) == 2:
        for rest, term in (x.inputs, x.inputs[::-1]):
            if rest.shape == x.shape and (shift := _shift(b, term, axis, depth)) and shift.labels.size > 1:
                labels = b.broadcast(shift.labels, with_item(x.shape, axis, 1))
                return _Sum(rest, shift._replace(labels=labels), np.ones(x.shape[axis], bool))
    if scaled := _scaled(b, x):
        if found := _sum(b, scaled[0], axis, depth - 1):
            shift = found.shift._replace(scale=b.mul(found.shift.scale, scaled[1]))
            return _Sum(b.mul(found.rest, scaled[1]), shift, found.moved)
        return None
    if x.op == ops.Concat(axis):
        return _joined(b, x, axis, depth)
    inner_axis = _axis_before(x, axis)
    found = None if inner_axis is None else _sum(b, x.inputs[0], inner_axis, depth - 1)
    if found is None:
        return None
    shift = found.shift._replace(labels=_moved(b, x, axis, found.shift.labels))
    return _Sum(b.emit(x.op, found.rest, *x.inputs[1:]), shift, found.moved[_columns(x, axis)])


def _joined(b: Builder, x: Value, axis: int, depth: int) -> _Sum | None:
    """Coordinates that were moved one or two at a time must all have the same shift."""
    sums = [_sum(b, part, axis, depth - 1) for part in x.inputs[:4]] + [None] * len(x.inputs[4:])
    shifts = {_Shift(*(first_twin(b, value) for value in each.shift)) for each in sums if each}
    if len(shifts) != 1:
        return None
    moved = [each.moved if each else np.zeros(part.shape[axis], bool) for each, part in zip(sums, x.inputs)]
    rest = b.concat([each.rest if each else part for each, part in zip(sums, x.inputs)], axis)
    return _Sum(rest, shifts.pop(), np.concatenate(moved))


def _shift(b: Builder, x: Value, axis: int, depth: int) -> _Shift | None:
    """Take a term apart, if it is the same for all coordinates."""
    if x.data is not None:
        return _constant_shift(b, x.data, axis)
    labels, scale = _factors(b, x, depth)
    if isinstance(labels.op, ops.Tile) and labels.inputs[0].shape[axis] == 1:
        labels = _moved(b, labels, axis, labels.inputs[0])
    return _Shift(labels, scale) if labels.shape[axis] == 1 else None


def _factors(b: Builder, x: Value, depth: int) -> _Shift:
    """Take the scale out of a tensor, through ops that only move its elements."""
    if depth and (scaled := _scaled(b, x)):
        labels, scale = _factors(b, scaled[0], depth - 1)
        return _Shift(labels, b.mul(scale, scaled[1]))
    if depth and x.op == ops.Cast(DType.FLOAT):
        return _factors(b, x.inputs[0], depth - 1)
    if depth and isinstance(x.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Gather | ops.Tile):
        labels, scale = _factors(b, x.inputs[0], depth - 1)
        return _Shift(b.emit(x.op, labels, *x.inputs[1:]), scale)
    return _Shift(b.cast(x, DType.FLOAT), b.constant([1.0]))


def _constant_shift(b: Builder, data: Array, axis: int) -> _Shift | None:
    first = data.take([0], axis)
    step = np.abs(first[first != 0]).min(initial=np.inf)
    labels = np.rint(first / step)
    if not (data == first).all() or np.abs(labels).max() > EXACT_INTEGERS or not np.allclose(labels * step, first):
        return None
    return _Shift(b.constant(labels, DType.FLOAT), b.constant([step], DType.FLOAT))


def _scaled(b: Builder, x: Value) -> tuple[Value, Value] | None:
    """Return the tensor and the one number of which `x` is the product."""
    if x.op == ops.Binary(BinaryFn.MUL):
        for tensor, factor in (x.inputs, x.inputs[::-1]):
            if factor.size == 1 < tensor.size:
                return tensor, b.cast(b.reshape(factor, (1,)), DType.FLOAT)
    if x.op == ops.Binary(BinaryFn.DIV) and x.dtype is DType.FLOAT and x.inputs[1].size == 1:
        return x.inputs[0], b.div(1, b.reshape(x.inputs[1], (1,)))
    return None


def _axis_before(x: Value, axis: int) -> int | None:
    """Return where the coordinates lay before an op that moves whole boxes, or picks known coordinates."""
    source = x.inputs[0]
    match x.op:
        case ops.Slice():
            return axis
        case ops.Transpose(perm):
            return perm[axis]
        case ops.Reshape():
            sides = ((math.prod(source.shape[:other]), dim) for other, dim in enumerate(source.shape))
            wanted = math.prod(x.shape[:axis]), x.shape[axis]
            return next((other for other, side in enumerate(sides) if side == wanted), None)
        case ops.Gather(taken):
            indices = x.inputs[1]
            if taken <= axis < taken + indices.rank:
                return axis if indices.rank == 1 and indices.data is not None else None
            return axis if axis < taken else axis - indices.rank + 1
    return None


def _columns(x: Value, axis: int) -> Array | slice:
    if isinstance(x.op, ops.Slice):
        return np.array(x.op.ranges[axis])
    return np.asarray(x.inputs[1].data) if _picks_columns(x, axis) else slice(None)


def _picks_columns(x: Value, axis: int) -> bool:
    return x.op == ops.Gather(axis) and x.inputs[1].rank == 1


def _moved(b: Builder, x: Value, axis: int, labels: Value) -> Value:
    """Move the labels as the op of `x` moves the boxes."""
    op: Op | None = x.op
    match op:
        case ops.Reshape(shape):
            op = ops.Reshape(with_item(shape, axis, 1))
        case ops.Slice(ranges):
            op = ops.Slice(with_item(ranges, axis, range(1)))
        case ops.Tile(repeats):
            op = ops.Tile(with_item(repeats, axis, 1))
    assert op is not None
    return labels if _picks_columns(x, axis) else b.emit(op, labels, *x.inputs[1:])
