"""TensorFlow's rules for the ops that TFLite and Keras take over. Shapes and axes come as constant operands."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import (
    known_integer,
    known_integers,
    known_number,
    known_pairs,
    require_least_rank,
)
from ncc.compiler.frontends.recipes import variable_shapes
from ncc.compiler.frontends.recipes.activations import chosen
from ncc.compiler.frontends.recipes.counts import Count, Size, known_sizes
from ncc.compiler.frontends.recipes.crops import cropped_by_masks, cropped_by_size
from ncc.compiler.frontends.recipes.masked_rows import masking
from ncc.compiler.frontends.recipes.scatter import scatter_rows
from ncc.compiler.frontends.recipes.shapes import (
    counting,
    masked_subscript,
    padded,
    split_by,
    squeezed,
    subscript,
    swapped,
    unsqueezed,
)
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, ReduceFn


def fill(b: Builder, dims: Value, value: Value) -> Value:
    return variable_shapes.broadcast_to(b, b.reshape(value, ()), known_sizes(b, dims, "shape"))


def arange(b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    if limit.data is None and limit.dtype is DType.INT:
        return variable_shapes.counted_range(b, start, limit, delta)
    first, stop, step = (known_number(b, operand, "bound") for operand in (start, limit, delta))
    if not step or (stop - first) * step < 0:
        raise NodeError(f"steps of {step} never lead from {first} to {stop}")
    if start.dtype is DType.FLOAT:
        steps = math.ceil((np.float32(stop) - np.float32(first)) / np.float32(step))
    else:
        steps = int(-((first - stop) // step))
    return b.add(b.mul(b.cast(counting(b, (steps,)), start.dtype), step), first)


def broadcast_args(b: Builder, first: Value, second: Value) -> Value:
    shapes = (tuple(known_integers(b, dims, "shape")) for dims in (first, second))
    return b.constant(ops.broadcast_shapes(*shapes), DType.INT)


def reshape(b: Builder, x: Value, shape: Value) -> Value:
    dims = known_sizes(b, shape, "shape")
    if not x.size and dims.count(-1) == 1:
        dims[dims.index(-1)] = 0
    return variable_shapes.reshaped(b, x, dims)


def transpose(b: Builder, x: Value, perm: Value) -> Value:
    return b.transpose(x, [normalize_axis(axis, x.rank) for axis in known_integers(b, perm, "permutation", x.rank)])


def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    if shape.data is None:
        return variable_shapes.broadcast_to(b, x, known_sizes(b, shape, "shape"))
    dims = tuple(known_integers(b, shape, "shape"))
    if ops.broadcast_shapes(x.shape, dims) != dims:
        raise NodeError(f"a tensor of shape {list(x.shape)} cannot be broadcast to {list(dims)}")
    return b.broadcast(x, dims)


def reverse(b: Builder, x: Value, axes: Value) -> Value:
    for axis in {normalize_axis(axis, x.rank) for axis in known_integers(b, axes, "axis")}:
        if x.shape[axis] > 1:
            x = b.slice(x, axis, None, None, -1)
    return x


def slice_by_size(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    if crop := cropped_by_size(b, x, begin, size):
        return crop
    starts = known_integers(b, begin, "begin", x.rank)
    if masking(x) or size.data is None:
        stops = (_stop(at, count) for at, count in zip(starts, known_sizes(b, size, "size", x.rank)))
        return subscript(b, x, list(map(slice, starts, stops)))
    sizes = known_integers(b, size, "size", x.rank)
    ranges = [range(at, dim if count == -1 else at + count) for at, count, dim in zip(starts, sizes, x.shape)]
    if not all(0 <= kept.start <= kept.stop <= dim for kept, dim in zip(ranges, x.shape)):
        raise NodeError(f"a slice of {sizes} at {starts} does not lie inside a tensor of shape {list(x.shape)}")
    return b.slice_ranges(x, ranges)


def strided_slice(b: Builder, x: Value, begin: Value, end: Value, steps: Sequence[int], masks: Sequence[int]) -> Value:
    """`masked_subscript` describes the masks."""
    if crop := cropped_by_masks(b, x, begin, end, steps, masks):
        return crop
    starts, stops = known_sizes(b, begin, "begin", len(steps)), known_sizes(b, end, "end", len(steps))
    return subscript(b, x, masked_subscript(starts, stops, steps, masks))


def _stop(start: int, size: Size) -> Size:
    """A size of -1 takes all the rest."""
    if isinstance(size, Count):
        return size.changed(lambda table: np.where(table == -1, limits.MAX_TENSOR_ELEMENTS, start + table))
    return limits.MAX_TENSOR_ELEMENTS if size == -1 else start + size


def split_evenly(b: Builder, x: Value, dimension: Value, count: int) -> list[Value]:
    if not 1 <= count <= limits.MAX_NODES:
        raise NodeError(f"it makes {count:,} tensors; the number must lie between 1 and {limits.MAX_NODES:,}")
    axis = normalize_axis(known_integer(b, dimension, "axis"), x.rank)
    return split_by(b, x, axis, [x.shape[axis] // count] * count)


def split_sized(b: Builder, x: Value, size_splits: Value, dimension: Value, count: int) -> list[Value]:
    """One of the sizes may be -1, for the rest."""
    axis = normalize_axis(known_integer(b, dimension, "axis"), x.rank)
    sizes = known_integers(b, size_splits, "list of sizes", count)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return split_by(b, x, axis, sizes)


def pad(b: Builder, x: Value, paddings: Value, value: Value | None = None) -> Value:
    filler = 0 if value is None else known_number(b, value, "padding value")
    if paddings.data is None:
        sizes = known_sizes(b, paddings, "paddings", 2 * x.rank)
        return padded(b, x, list(zip(sizes[::2], sizes[1::2])), value=filler)
    return padded(b, x, _widths(b, x, paddings), value=filler)


def mirror_pad(b: Builder, x: Value, paddings: Value, mode: ops.PadMode) -> Value:
    widths = _widths(b, x, paddings)
    if any(max(pair) > max(dim - (mode is ops.PadMode.REFLECT), 0) for pair, dim in zip(widths, x.shape)):
        raise NodeError(f"its paddings {widths} are too wide to mirror a tensor of shape {list(x.shape)}")
    return padded(b, x, widths, mode)


def _widths(b: Builder, x: Value, paddings: Value) -> list[tuple[int, int]]:
    widths = known_pairs(b, paddings, "paddings", x.rank)
    if any(min(pair) < 0 for pair in widths):
        raise NodeError(f"its paddings {widths} are negative")
    return widths


def select_rows(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """The older select, in which a vector picks whole rows."""
    if condition.rank == 1:
        condition = b.reshape(condition, condition.shape + (1,) * (x.rank - 1))
    return chosen(b, condition, x, y)


def with_diagonal(b: Builder, diagonal: Value, elsewhere: Value | float = 0) -> Value:
    """Return square matrices with this main diagonal."""
    size = diagonal.shape[-1]
    on_diagonal = b.binary(BinaryFn.EQUAL, counting(b, (size,)), b.reshape(counting(b, (size,)), (size, 1)))
    return b.select(on_diagonal, b.reshape(diagonal, (*diagonal.shape, 1)), elsewhere)


def bucketize(b: Builder, x: Value, boundaries: Sequence[float]) -> Value:
    """Count the boundaries that each element has reached."""
    column = b.reshape(x, (*x.shape, 1))
    reached = b.binary(BinaryFn.GREATER_EQUAL, column, boundaries if x.dtype is DType.FLOAT else np.ceil(boundaries))
    return b.reduce(ReduceFn.SUM, b.cast(reached, DType.INT), [-1], keep_dims=False)


def reduced(b: Builder, fn: ReduceFn, x: Value, axes: Sequence[int], keep_dims: bool) -> Value:
    if fn is ReduceFn.MEAN and x.dtype is not DType.FLOAT and not masking(x):
        total = b.reduce(ReduceFn.SUM, x, axes, keep_dims)
        return b.div(total, x.size // max(total.size, 1))
    return b.reduce(fn, x, axes, keep_dims)


def arg_extreme(b: Builder, x: Value, axis: int, largest: bool) -> Value:
    axis = normalize_axis(axis, x.rank)
    return squeezed(b, b.emit(ops.TopK(axis, 1, largest, indices=True), x), [axis])


def matrices(b: Builder, x: Value, transposed: bool) -> Value:
    """Return an operand of a matrix product."""
    require_least_rank(x, "operand", 2)
    if x.dtype is DType.UINT8:
        x = b.cast(x, DType.INT)
    return swapped(b, x) if transposed else x


def written(b: Builder, data: Value, indices: Value, updates: Value, reduction: str) -> Value:
    rows = unsqueezed(b, indices, [1]) if indices.rank == 1 and updates.rank == data.rank else indices
    return scatter_rows(b, data, rows, updates, reduction, from_end=False)


def scatter_nd(b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    """Updates to one place are summed."""
    is_flags = updates.dtype is DType.BOOL
    updates = b.cast(updates, DType.FLOAT) if is_flags else updates
    result = written(b, b.zeros(known_integers(b, shape, "shape"), updates.dtype), indices, updates, "add")
    return b.cast(result, DType.BOOL) if is_flags else result


def sparse_to_dense(b: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    dense = fill(b, shape, default)
    places = indices if indices.rank == 2 else b.reshape(indices, (-1, dense.rank))
    return written(b, dense, places, b.broadcast(values, places.shape[:1]), "none")


def cast(b: Builder, x: Value, source: np.dtype, target: np.dtype) -> Value:
    """The graph's integers are wide, so a cast to a narrow type has its wrap-around spelt out."""
    dtype = DType.of(target)
    if x.data is not None:
        return b.constant(x.data.astype(target), dtype)
    if target.kind in "iu" and x.dtype in (DType.INT, DType.UINT8) and target.name not in ("int32", "int64"):
        x = _wrap_into(b, x, source, target)
    return b.cast(x, dtype)


def held_to_type(b: Builder, result: Value, dtype: np.dtype) -> Value:
    """Apply a narrow integer type's wrap-around to the result of arithmetic on constants, and else refuse it."""
    if result.data is not None:
        return b.constant(result.data.astype(dtype), result.dtype)
    if dtype.name not in ("int32", "int64"):
        raise NodeError(
            f"its {dtype.name} result would wrap around on overflow, which the device does not do",
            fix="cast the operands to float32 or int32 first",
        )
    return result


def _wrap_into(b: Builder, x: Value, source: np.dtype, target: np.dtype) -> Value:
    """Give an integer the wrap-around of a cast to a narrower type, unless it is known to fit."""
    span = np.iinfo(target)
    indices = x
    while isinstance(indices.op, ops.Reshape | ops.Transpose):
        indices = indices.inputs[0]
    if np.can_cast(source, target) or (
        isinstance(indices.op, ops.TopK)
        and indices.op.indices
        and indices.inputs[0].shape[indices.op.axis] - 1 <= span.max
    ):
        return x
    if target.itemsize > 1:
        raise NodeError(f"a cast from {source} to {target} can wrap around", fix="cast to int32 instead")
    x = b.cast(x, DType.INT)
    if not span.min:
        return b.binary(BinaryFn.FLOOR_MOD, x, 256)
    return b.sub(b.binary(BinaryFn.FLOOR_MOD, b.add(x, 128), 256), 128)
