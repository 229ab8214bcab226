"""Ops that make, read or take a size that may depend on the data. Each also serves tensors of a fixed size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.frontends.importing.operands import check_table, known_integer
from ncc.compiler.frontends.recipes.counts import Count, Size, computed, count_up_to, known_sizes, vector_of
from ncc.compiler.frontends.recipes.masked_rows import across_rows, masked, masking, sizes_of
from ncc.compiler.frontends.recipes.rows import LEAST_PLACES, Rows
from ncc.compiler.frontends.recipes.twins import first_twin
from ncc.compiler.graph import SHAPE_SUFFIX, DType, Graph, Port, Value, with_item
from ncc.compiler.ops import ReduceFn


def shape_of(b: Builder, x: Value, axes: slice = slice(None)) -> Value:
    return vector_of(b, sizes_of(x)[axes])


def size_of(b: Builder, x: Value) -> Value:
    return b.reshape(b.reduce(ReduceFn.PROD, vector_of(b, [1, *sizes_of(x)]), [0]), ())


def nonzero(b: Builder, x: Value) -> Value:
    """Return the coordinates of the elements that are not zero, one row for each."""
    check_table(x.rank * (x.size if x.data is None else int(np.count_nonzero(x.data))))
    if x.data is not None:
        return b.constant(np.argwhere(x.data))
    truth = b.cast(computed(b, x), DType.BOOL)
    inner = masking(truth)
    mask = first_twin(b, b.reshape(inner.elsewhere(b, False) if inner else truth, (-1,)))
    if mask not in b.notes:
        b.notes[mask] = Rows.marked(b, b.concat([mask, b.zeros([int(x.size < LEAST_PLACES)], DType.BOOL)], 0), x.size)
    rows: Rows = b.notes[mask]
    columns = [b.constant(np.resize(column, (rows.size, 1))) for column in np.indices(x.shape or (1,))]
    if inner:
        columns[inner.axis] = inner.rows.numbers(b, columns[inner.axis])
    return masked(b, b.slice(b.concat(columns, 1), 1, 0, x.rank), 0, rows)


def reshaped(b: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """Reshape, where one size may be -1."""
    inner = masking(x)
    open_axes = [axis for axis, size in enumerate(sizes) if isinstance(size, Count) or size == -1]
    dims = [size if isinstance(size, int) else -1 for size in sizes]
    if inner is None:
        return b.reshape(x, dims)
    if not open_axes:  # the model knows how many rows there will be
        return b.reshape(inner.packed(b, math.prod(dims) * inner.rows.size // x.size), dims)
    counted = [axis for axis, size in enumerate(sizes) if isinstance(size, Count) and inner.rows.number(size)]
    for axis in counted[:1]:
        dims[axis] = inner.rows.size
    result = b.reshape(x, dims)
    if (after := masking(result)) and after.axis not in (counted or open_axes):
        raise across_rows()
    return result


def broadcast_to(b: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """Broadcast both ways, as NumPy does two operands."""
    x = b.with_rank(computed(b, x), max(x.rank, len(sizes)))
    sizes = [*[1] * (x.rank - len(sizes)), *sizes]
    result = b.broadcast(x, [1 if isinstance(size, Count) else size for size in sizes])
    for axis, size in enumerate(sizes):
        inner = masking(result)
        if not isinstance(size, Count) or (inner and inner.axis == axis):
            continue
        if inner or result.shape[axis] != 1:
            raise across_rows()
        rows = Rows.of(b, size)
        result = masked(b, b.broadcast(result, with_item(result.shape, axis, rows.size)), axis, rows)
    return result


def filled_like(b: Builder, x: Value, value: float) -> Value:
    return broadcast_to(b, b.constant(value, x.dtype), sizes_of(x))


def counted_range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    """Return the integers from `start` up to a limit that is computed at run time."""
    first, stride = known_integer(b, start, "start"), known_integer(b, step, "step")
    (stop,) = known_sizes(b, limit, "limit", 1)
    assert isinstance(stop, Count)
    rows = Rows.of(b, replace(stop, table=-((first - stop.table) // stride)))
    numbers = rows.numbers(b, b.constant(np.arange(rows.size)))
    return masked(b, numbers if (first, stride) == (0, 1) else b.add(b.mul(numbers, stride), first), 0, rows)


def is_variable(x: Value, axis: int, *bounds: Size | None) -> bool:
    """Whether a slice or a pad of this axis depends on the data."""
    return any(isinstance(size, Count) for size in (sizes_of(x)[axis], *bounds))


def sliced(b: Builder, x: Value, axis: int, start: Size | None, stop: Size | None, step: int = 1) -> Value:
    """Return `x[start:stop:step]` along one axis, by Python's rules."""
    size = sizes_of(x)[axis]
    counts = [each for each in (size, start, stop) if isinstance(each, Count)]
    if not counts:
        assert not isinstance(start, Count) and not isinstance(stop, Count)
        return b.slice(x, axis, start, stop, step)
    if any(count.tally is not counts[0].tally for count in counts):
        if step != 1 or start not in (None, 0) or not isinstance(stop, Count) or stop.table.min() < 0:
            raise across_rows()
        return _first_of_both(b, x, axis, counts[0], stop)
    length = len(counts[0].table)
    cases = zip(*(each.table.tolist() if isinstance(each, Count) else [each] * length for each in (size, start, stop)))
    kept = [range(dim)[first:last:step] for dim, first, last in cases]
    lengths = replace(counts[0], table=np.array(list(map(len, kept))))
    starts = np.array([each.start for each in kept])
    if isinstance(size, Count) and step == 1 and np.array_equal(lengths.table, size.table):
        return x
    rows = Rows.first(b, lengths)
    longest = starts[lengths.table.argmax()]
    offset = replace(lengths, table=np.where(lengths.table > 0, starts, longest)).as_value(b)
    numbers = b.add(computed(b, offset), step * np.arange(rows.size))
    return b.emit(ops.Gather(axis), x, masked(b, numbers, 0, rows))


def _first_of_both(b: Builder, x: Value, axis: int, size: Count, stop: Count) -> Value:
    most = int(min(size.table.max(), stop.table.max()))
    places = np.arange(max(most, LEAST_PLACES))
    least = b.binary(ops.BinaryFn.MIN, size.computed(b), stop.computed(b))
    rows = Rows.marked(b, b.binary(ops.BinaryFn.GREATER_EQUAL, least, places + 1), most, is_packed=True)
    return b.emit(ops.Gather(axis), x, masked(b, b.constant(places), 0, rows))


def extended(b: Builder, x: Value, axis: int, before: Size, after: Size, value: float) -> Value:
    """Pad one axis with a number, where a negative width cuts."""
    size = sizes_of(x)[axis]
    if isinstance(before, Count) or before < 0:
        raise across_rows()
    if isinstance(after, int):
        x = sliced(b, x, axis, None, after) if after < 0 else x
    elif after.table.min() < 0:
        if not isinstance(size, Count) or size.tally is not after.tally:
            raise across_rows()
        x = sliced(b, x, axis, None, size.with_table(np.maximum(size.table + np.minimum(after.table, 0), 0)))
    after = max(after, 0) if isinstance(after, int) else after.changed(lambda table: np.maximum(table, 0))
    filler = b.constant(value, x.dtype)
    sides = [broadcast_to(b, filler, [*x.shape[:axis], width, *x.shape[axis + 1 :]]) for width in (before, after)]
    if masking(x) and not is_variable(x, axis):
        raise across_rows()
    return b.concat([sides[0], x, sides[1]], axis)


def padded_to(b: Builder, x: Value, axis: int, size: int, value: float = 0) -> Value:
    """Return a tensor of a fixed size: the first rows of `x`, and a number after the last."""
    if inner := masking(x):
        assert inner.axis == axis
        return inner.padded(b, size, value)
    x = b.slice(x, axis, 0, size)
    return b.concat([x, b.broadcast(b.constant(value, x.dtype), with_item(x.shape, axis, size - x.shape[axis]))], axis)


def top_k(b: Builder, x: Value, axis: int, k: Size, largest: bool = True) -> list[Value]:
    """Return the `k` largest or smallest elements in order, and their indices."""
    axis, inner = normalize_axis(axis, x.rank), masking(x)
    if not is_variable(x, axis, k):
        assert isinstance(k, int)
        return [b.emit(ops.TopK(axis, k, largest, indices), x) for indices in (False, True)]
    if inner and inner.axis != axis:
        raise across_rows()
    rows = Rows.first(b, k) if isinstance(k, Count) else None
    size = rows.size if rows else k
    assert isinstance(size, int)
    keys = inner.elsewhere(b, inner.neutral(ReduceFn.MAX if largest else ReduceFn.MIN)) if inner else x
    values, places = (b.emit(ops.TopK(axis, min(size, x.shape[axis]), largest, each), keys) for each in (False, True))
    values, places = (padded_to(b, result, axis, size) for result in (values, places))
    results = [values, inner.rows.numbers(b, places) if inner else places]
    return [masked(b, result, axis, rows) for result in results] if rows else results


def either(b: Builder, condition: Value, first: Value, second: Value) -> Value:
    """Return `first` if the condition holds, and else `second`. They may differ in size along one axis."""
    holds = b.reshape(b.cast(computed(b, condition), DType.BOOL), ())
    branches = [computed(b, first), computed(b, second)]
    for side, kept in enumerate(branches):
        if not branches[1 - side].size and (inner := masking(kept)):  # as when suppression is skipped for want of boxes
            mask = b.select(holds, False, inner.rows.mask) if side else b.select(holds, inner.rows.mask, False)
            return masked(b, inner.dense, inner.axis, Rows.marked(b, mask, inner.rows.most, inner.rows.is_packed))
    pairs = list(zip(*map(sizes_of, branches), strict=True))
    axes = [axis for axis, (one, other) in enumerate(pairs) if isinstance(one, Count) or one != other]
    if not axes:
        return b.select(holds, *branches)
    if len(axes) > 1:
        raise across_rows()
    size = _either_size(b, condition, holds, pairs[axes[0]])
    if isinstance(size, int):
        return b.select(holds, *(padded_to(b, branch, axes[0], size) for branch in branches))
    rows = Rows.first(b, size)
    return masked(b, b.select(holds, *(padded_to(b, branch, axes[0], rows.size) for branch in branches)), axes[0], rows)


def _either_size(b: Builder, condition: Value, holds: Value, sizes: Sequence[Size]) -> Size:
    tables, count = [size.table if isinstance(size, Count) else size for size in sizes], condition.op
    if isinstance(count, Count) and all(size.tally is count.tally for size in sizes if isinstance(size, Count)):
        return count.with_table(np.where(count.table.ravel(), *tables))
    tallies = (size.computed(b) if isinstance(size, Count) else b.constant(size) for size in sizes)
    return count_up_to(b, b.select(holds, *tallies), int(max(map(np.max, tables))))


def with_real_shapes(graph: Graph) -> Graph:
    """Pack the rows of each output, with zeros after them, and add the port that says how many there are."""
    b, ports, shapes = Builder(), [], []
    for port in graph.outputs:
        b.origins = port.value.origins
        value = computed(b, port.value)
        if inner := masking(value):
            shapes.append(Port(port.name + SHAPE_SUFFIX, computed(b, shape_of(b, value))))
            value = inner.padded(b, max(inner.rows.most, 1))
        ports.append(replace(port, value=value))
    return Graph(graph.inputs, (*ports, *shapes))
