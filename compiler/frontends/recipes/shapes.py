"""Reshaping, joining, splitting and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from types import EllipsisType

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import along, check_table, check_unrolling, distinct_axes
from ncc.compiler.frontends.recipes.counts import Count, Size
from ncc.compiler.frontends.recipes.masked_rows import across_rows, sizes_of
from ncc.compiler.frontends.recipes.variable_shapes import broadcast_to, extended, is_variable, padded_to, sliced
from ncc.compiler.graph import Shape, Value

_Item = int | slice | EllipsisType | None


def per_channel(b: Builder, vector: Value, x: Value, axis: int = 1, role: str = "parameter") -> Value:
    """Shape a vector with one number for each channel of `x`, so that it broadcasts along them."""
    if not -x.rank <= axis < x.rank or vector.shape != (x.shape[axis],):
        raise NodeError(f"its {role} of shape {list(vector.shape)} does not suit an input of {list(x.shape)}")
    return along(b, vector, axis % x.rank, x.rank)


def counting(b: Builder, shape: Shape, axis: int = 0) -> Value:
    """Return each position along one axis, shaped to broadcast."""
    check_table(shape[axis])
    return along(b, b.constant(np.arange(shape[axis])), axis, len(shape))


def to_channels_first(b: Builder, x: Value) -> Value:
    return _transpose(b, x, (0, x.rank - 1, *range(1, x.rank - 1)))


def to_channels_last(b: Builder, x: Value) -> Value:
    return _transpose(b, x, (0, *range(2, x.rank), 1))


def _transpose(b: Builder, x: Value, perm: Shape) -> Value:
    if isinstance(x.op, ops.Transpose) and [x.op.perm[axis] for axis in perm] == sorted(perm):
        return x.inputs[0]
    return b.transpose(x, perm)


def swapped(b: Builder, x: Value) -> Value:
    """Exchange the last two axes."""
    return b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def flattened(b: Builder, x: Value, axis: int) -> Value:
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def merged(b: Builder, x: Value, first: int, last: int) -> Value:
    """Make one axis of those from `first` to `last`, as Caffe's Flatten does."""
    start, stop = normalize_axis(first, x.rank), normalize_axis(last, x.rank) + 1
    if start >= stop:
        raise NodeError(f"its last axis, {last}, lies before its first, {first}")
    return b.reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def unsqueezed(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Insert axes of size 1, at these places of the result."""
    dims = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.rank + len(axes))):
        dims.insert(axis, 1)
    return b.reshape(x, dims)


def squeezed(b: Builder, x: Value, axes: Sequence[int] | None = None) -> Value:
    """Remove these axes of size 1, or all of them."""
    ones = {axis for axis, dim in enumerate(x.shape) if dim == 1}
    dropped = ones if axes is None else {normalize_axis(axis, x.rank) for axis in axes}
    if x.size and not dropped <= ones:
        raise NodeError(f"it removes the axes {sorted(dropped)} of {list(x.shape)}, which are not all of size 1")
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in dropped])


def tiled(b: Builder, x: Value, repeats: Sequence[Size]) -> Value:
    """A count can repeat only an axis of size 1."""
    fixed = tuple(1 if isinstance(times, Count) else times for times in repeats)
    x = x if fixed == (1,) * x.rank else b.emit(ops.Tile(fixed), x)
    if any(isinstance(times, Count) and size != 1 for times, size in zip(repeats, sizes_of(x))):
        raise across_rows()
    return broadcast_to(b, x, [times if isinstance(times, Count) else 1 for times in repeats])


def stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    if not parts:
        raise NodeError("it has no tensors to join, so its result has no shape")
    rows = [unsqueezed(b, part, [axis]) for part in parts]
    return b.emit(ops.Concat(normalize_axis(axis, rows[0].rank)), *rows) if len(rows) > 1 else rows[0]


def unstack(b: Builder, x: Value, axis: int) -> list[Value]:
    axis = normalize_axis(axis, x.rank)
    check_unrolling(x.shape[axis])
    return [b.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in split_by(b, x, axis, [1] * x.shape[axis])]


def split_by(b: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise NodeError(f"parts of {list(sizes)} do not make up an axis of size {x.shape[axis]}")
    return [b.slice(x, axis, stop - size, stop) for size, stop in zip(sizes, accumulate(sizes))]


def padded(
    b: Builder,
    x: Value,
    widths: Sequence[tuple[Size, Size]],
    mode: ops.PadMode = ops.PadMode.CONSTANT,
    value: float = 0.0,
) -> Value:
    """Pad, where a negative width cuts."""
    fixed = [(0, 0)] * len(widths)
    for axis, (before, after) in enumerate(widths):
        if isinstance(before, Count) or isinstance(after, Count) or ((before or after) and is_variable(x, axis)):
            if mode is not ops.PadMode.CONSTANT:
                raise across_rows()
            x = extended(b, x, axis, before, after, value)
            continue
        fixed[axis] = before, after
        if x.shape[axis] + min(before, 0) + min(after, 0) < 0:
            raise NodeError(f"its pads cut more than the {x.shape[axis]} elements of axis {axis}")
        x = b.slice(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
    grown = tuple((max(before, 0), max(after, 0)) for before, after in fixed)
    return b.emit(ops.Pad(grown, mode, value), x) if any(map(any, grown)) else x


def padded_with(b: Builder, x: Value, widths: Sequence[tuple[Size, Size]], fill: Value) -> Value:
    """Pad with one number, which may be computed at run time."""
    if fill.data is not None:
        return padded(b, x, widths, value=fill.data.item())
    inside = padded(b, broadcast_to(b, b.constant(True), sizes_of(x)), widths)
    return b.select(inside, padded(b, x, widths), b.reshape(fill, ()))


def subscript(b: Builder, x: Value, items: Sequence[_Item]) -> Value:
    """Return `x[items]` by NumPy's rules, which is what a strided slice with masks means."""
    skipped = x.rank - sum(isinstance(item, int | slice) for item in items)
    if skipped < 0 or items.count(...) > 1:
        raise NodeError(f"its subscript does not suit a tensor of shape {list(x.shape)}")
    ranges: list[range] = []
    shape: list[int] = []
    for given in items if ... in items else [*items, ...]:
        x, item = _variable_part(b, x, len(ranges), given)
        dims = x.shape[len(ranges) :]
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            ranges.append(range(dims[0])[item])
            shape.append(len(ranges[-1]))
        elif not isinstance(item, int):
            ranges += map(range, dims[:skipped])
            shape += dims[:skipped]
        elif -dims[0] <= item < dims[0]:
            ranges.append(range(dims[0])[item:][:1])
        else:
            raise NodeError(f"its index {item} does not suit an axis of size {dims[0]}")
    return b.reshape(b.slice_ranges(x, ranges), shape)


def _variable_part(b: Builder, x: Value, axis: int, item: _Item) -> tuple[Value, _Item]:
    """Apply an item of a subscript if it depends on the data. Return the result, and what is left to apply."""
    if isinstance(item, slice) and is_variable(x, axis, item.start, item.stop):
        return sliced(b, x, axis, item.start, item.stop, item.step or 1), slice(None)
    if isinstance(item, int) and is_variable(x, axis):
        return padded_to(b, sliced(b, x, axis, item, item + 1 or None), axis, 1), 0
    return x, item


def masked_subscript(
    starts: Sequence[Size], stops: Sequence[Size], steps: Sequence[int], masks: Sequence[int]
) -> list[_Item]:
    """Return the items of a strided slice. Its bit masks are: begin, end, ellipsis, new axis and shrink."""
    items: list[_Item] = []
    for bit, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        open_start, open_stop, ellipsis, new_axis, shrink = (mask >> bit & 1 for mask in masks)
        if ellipsis or new_axis:
            items.append(... if ellipsis else None)
        elif not step or (shrink and step < 0):
            raise NodeError(f"its index {start} cannot have the stride {step}")
        elif not shrink:
            items.append(slice(None if open_start else start, None if open_stop else stop, step))
        elif isinstance(start, Count):
            raise across_rows()
        else:
            items.append(start)
    return items
