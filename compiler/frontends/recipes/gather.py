"""Picking elements by index. With `from_end`, a negative index counts from the end of its axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, check_unrolling, distinct_axes, require_least_rank
from ncc.compiler.frontends.recipes.counts import Count, Size, computed
from ncc.compiler.frontends.recipes.masked_rows import masked, masking, plain, sizes_of
from ncc.compiler.frontends.recipes.shapes import counting, unsqueezed
from ncc.compiler.frontends.recipes.variable_shapes import is_variable
from ncc.compiler.graph import DType, Shape, Value
from ncc.compiler.ops import BinaryFn


def from_start(b: Builder, indices: Value, size: Size, from_end: bool = True) -> Value:
    """Check the indices, and resolve those that count from the end."""
    indices = computed(b, indices)
    if indices.dtype is not DType.INT:
        raise NodeError(f"its indices are {indices.dtype.value}, and must be integers")
    if isinstance(size, Count):
        if not from_end or indices.bounds.low >= 0:
            return indices
        total = b.reshape(size.computed(b), ())
        return b.select(b.binary(BinaryFn.GREATER_EQUAL, indices, 0), indices, b.add(indices, total))
    if indices.data is not None:
        if indices.size and not -size * from_end <= indices.data.min() <= indices.data.max() < size:
            raise NodeError(f"an index lies outside an axis of size {size}")
        return b.constant(np.where(indices.data < 0, indices.data + size, indices.data))
    if not from_end or indices.bounds.low >= 0:
        return indices
    # The minimum with 0 is negative only where the index is, and -1 at the least after the maximum.
    return b.sub(indices, b.mul(b.binary(BinaryFn.MAX, b.binary(BinaryFn.MIN, indices, 0), -1), size))


def flat_index(b: Builder, coordinates: Sequence[Value], sizes: Shape) -> Value:
    """Return the row-major position of coordinates in a tensor of `sizes`. The constant ones are summed first."""
    steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    terms = [x if step == 1 else b.mul(x, step) for x, step in zip(coordinates, steps, strict=True)]
    total, *rest = sorted(terms, key=lambda term: term.data is None) or [b.constant(0)]
    for term in rest:
        total = b.add(total, term)
    return total


def _placed(b: Builder, data: Value, coordinates: Sequence[Value]) -> list[Value]:
    """Return the coordinates in the plain tensor, whose rows may not lie where their numbers say."""
    inner = masking(data)
    return [inner.places(b, x) if inner and axis == inner.axis else x for axis, x in enumerate(coordinates)]


def _own_positions(b: Builder, indices: Value, shape: Shape, axis: int) -> Value:
    """Return where each index itself lies along an axis."""
    positions, inner = counting(b, shape, axis), masking(indices)
    return masked(b, inner.rows.numbers(b, positions), axis, inner.rows) if inner and inner.axis == axis else positions


def element_positions(b: Builder, data: Value, indices: Value, axis: int) -> Value:
    """Return the flat positions that GatherElements reads and ScatterElements writes."""
    others = [other for other in range(data.rank) if other != axis]
    fixed = [other for other in others if not is_variable(data, other)]
    if indices.rank != data.rank or any(indices.shape[other] > data.shape[other] for other in fixed):
        raise NodeError(f"indices of shape {list(indices.shape)} do not suit data of shape {list(data.shape)}")
    coordinates = [_own_positions(b, indices, indices.shape, other) for other in others]
    coordinates.insert(axis, from_start(b, indices, sizes_of(data)[axis]))
    return flat_index(b, _placed(b, data, coordinates), data.shape)


def row_positions(
    b: Builder, data: Value, indices: Value, batch_dims: int = 0, from_end: bool = True
) -> tuple[Value, int]:
    """Return the rows that GatherND reads and ScatterND writes, and how many axes of the data they merge."""
    require_least_rank(indices, "index tensor", batch_dims + 1)
    outer, depth = indices.shape[:-1], batch_dims + indices.shape[-1]
    if batch_dims < 0 or depth > data.rank or outer[:batch_dims] != data.shape[:batch_dims]:
        raise NodeError(f"indices of shape {list(indices.shape)} do not suit data of shape {list(data.shape)}")
    coordinates = [_own_positions(b, indices, outer, axis) for axis in range(batch_dims)]
    for column, size in enumerate(sizes_of(data)[batch_dims:depth]):
        coordinates.append(from_start(b, b.reshape(b.slice(indices, -1, column, column + 1), outer), size, from_end))
    return b.broadcast(flat_index(b, _placed(b, data, coordinates), data.shape[:depth]), outer), depth


def take(b: Builder, data: Value, indices: Value, axis: int) -> Value:
    """Gather, as a slice where the indices are evenly spaced constants."""
    if indices.data is not None and indices.size and data.data is None and not is_variable(data, axis):
        flat = indices.data.ravel()
        step = int(flat[1] - flat[0]) if flat.size > 1 else 1
        if step > 0 and (np.diff(flat) == step).all():
            part = b.slice(data, axis, int(flat[0]), int(flat[-1]) + 1, step)
            return b.reshape(part, (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))
    return b.emit(ops.Gather(axis), data, indices)


def look_up(b: Builder, data: Value, indices: Value, axis: int) -> Value:
    """Gather by indices as a model states them, which may count from the end."""
    return take(b, data, from_start(b, indices, sizes_of(data)[axis]), axis)


def batched_gather(b: Builder, data: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    """Gather by indices that are not negative. Each item of the first `batch_dims` axes has indices of its own."""
    axis, batch = normalize_axis(axis, data.rank), batch_dims
    if indices.dtype is DType.UINT8:
        indices = b.cast(indices, DType.INT)
    if not 0 <= batch <= min(axis, indices.rank) or data.shape[:batch] != indices.shape[:batch]:
        raise NodeError(
            f"its batch_dims of {batch} does not suit the shapes {list(data.shape)} and {list(indices.shape)}"
        )
    if not batch:
        return b.emit(ops.Gather(axis), data, indices)
    count = math.prod(data.shape[:batch])
    check_unrolling(count)
    tables, rows = b.reshape(data, (count, *data.shape[batch:])), b.reshape(indices, (count, -1))
    parts = [
        b.emit(ops.Gather(axis - batch + 1), b.slice(tables, 0, i, i + 1), b.reshape(b.slice(rows, 0, i, i + 1), (-1,)))
        for i in range(count)
    ]
    return b.reshape(b.concat(parts, 0), (*data.shape[:axis], *indices.shape[batch:], *data.shape[axis + 1 :]))


def gather_elements(b: Builder, data: Value, indices: Value, axis: int) -> Value:
    """Return `numpy.take_along_axis`."""
    positions = element_positions(b, data, indices, normalize_axis(axis, data.rank))
    return take(b, b.reshape(plain(data), [data.size]), positions, 0)


def gather_rows(b: Builder, data: Value, indices: Value, batch_dims: int = 0, from_end: bool = True) -> Value:
    """GatherND: the last axis of `indices` holds coordinates in the leading axes of `data`."""
    rows, depth = row_positions(b, data, indices, batch_dims, from_end)
    if any(is_variable(data, axis) for axis in range(depth)):
        data = plain(data)
    return take(b, b.reshape(data, (math.prod(data.shape[:depth]), *data.shape[depth:])), rows, 0)


def one_hot(b: Builder, indices: Value, classes: int, axis: int = -1, from_end: bool = False) -> Value:
    """Return booleans, with a new axis of `classes` elements. An index outside it sets none."""
    axis = normalize_axis(axis, indices.rank + 1)
    if classes < 1:
        raise NodeError(f"its depth is {classes}, and must be positive")
    whole = unsqueezed(b, b.cast(indices, DType.INT), [axis])
    numbers = counting(b, (*indices.shape[:axis], classes, *indices.shape[axis:]), axis)
    hot = b.binary(BinaryFn.EQUAL, whole, numbers)
    return b.binary(BinaryFn.OR, hot, b.binary(BinaryFn.EQUAL, whole, b.sub(numbers, classes))) if from_end else hot


def reversed_sequences(b: Builder, x: Value, lengths: Sequence[int], time_axis: int, batch_axis: int) -> Value:
    """Reverse the first `lengths[i]` steps of item `i`."""
    leading = distinct_axes([time_axis, batch_axis], x.rank)
    order = (*leading, *(axis for axis in range(x.rank) if axis not in leading))
    x = b.transpose(x, order)
    (steps, batch), ends = x.shape[:2], np.array(lengths)
    if ends.size != batch or not 0 <= ends.min() <= ends.max() <= steps:
        raise NodeError(f"its lengths do not suit {batch} sequences of {steps} steps")
    check_table(steps * batch)
    time = np.arange(steps)[:, None]
    rows = b.constant(np.where(time < ends, ends - 1 - time, time) * batch + np.arange(batch))
    return b.transpose(take(b, b.reshape(x, (-1, *x.shape[2:])), rows, 0), np.argsort(order).tolist())
