"""Reading a picture at positions that are computed at run time: a gather of the neighbours, then their weighted sum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, require_least_rank, require_rank
from ncc.compiler.frontends.recipes.convolution import convolve
from ncc.compiler.frontends.recipes.gather import flat_index, from_start
from ncc.compiler.frontends.recipes.masked_rows import across_rows, common_rows, masked, masking
from ncc.compiler.frontends.recipes.shapes import split_by
from ncc.compiler.frontends.recipes.windows import Window
from ncc.compiler.graph import DType, Shape, Value, ancestors
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.compiler.records import NamedTuple

_KEEPING_APART = (ops.Binary, ops.Clip, ops.Concat, ops.Gather, ops.Reshape, ops.Slice, ops.Tile, ops.Transpose)
_MOST_AXES = 3  # a constant with no more numbers than this moves all points alike, and is no grid
_LONGEST_AXIS = 1024  # beyond it, fp16 has no positions between two pixels

# For each neighbour, its weight as a polynomial in the position's fraction, highest power first.
_KERNELS = {
    "nearest": np.array([[1.0]]),
    "linear": np.array([[-1.0, 1.0], [1.0, 0.0]]),
    "cubic": np.array([[-0.75, 1.5, -0.75, 0], [1.25, -2.25, 0, 1], [-1.25, 1.5, 0.75, 0], [0.75, -0.75, 0, 0]]),
}


class Neighbours(NamedTuple):
    """Along one axis. Both are floats of shape [neighbours, points], and the indices lie inside the picture."""

    indices: Value
    weights: Value


def neighbours(
    b: Builder, position: Value, size: int, mode: str, outside: str, base: Value | None = None
) -> Neighbours:
    """`base` holds whole numbers to add to the positions, kept apart so that they cost the fraction no precision."""
    if size > _LONGEST_AXIS and base is None and not _has_fixed_part(position):
        raise NodeError(
            f"it samples an axis of {size} elements, and fp16 has positions between pixels only up to {_LONGEST_AXIS}",
            fix="sample a smaller picture, or give the positions as offsets that the model adds to a constant grid",
        )
    position, kernel = b.reshape(position, (1, -1)), _KERNELS[mode]
    whole = b.unary(UnaryFn.ROUND if mode == "nearest" else UnaryFn.FLOOR, position)
    fraction, weights = b.sub(position, whole), b.constant(kernel[:, :1])
    for column in kernel.T[1:]:
        weights = b.add(b.mul(weights, fraction), column[:, None])
    whole = b.add(whole, b.reshape(base, (1, -1))) if base else whole
    indices = b.add(whole, np.arange(len(kernel))[:, None] - (len(kernel) - 1) // 2)
    if outside in ("reflect", "symmetric"):
        repeat = outside == "symmetric"
        period = max(2 * (size - 1 + repeat), 1)
        turned = b.binary(BinaryFn.FLOOR_MOD, indices, period)
        indices = b.binary(BinaryFn.MIN, turned, b.sub(period - repeat, turned))
    inside = b.emit(ops.Clip(0, size - 1), indices)
    if outside == "zeros":
        weights = b.mul(weights, b.cast(b.binary(BinaryFn.EQUAL, inside, indices), DType.FLOAT))
    return Neighbours(inside, weights)


def _has_fixed_part(position: Value) -> bool:
    """A constant grid is kept apart from what is added to it at run time, so that the sum is never rounded."""

    def operands(x: Value) -> Sequence[Value]:
        return x.inputs if isinstance(x.op, _KEEPING_APART) else ()

    sums = (x for x in ancestors([position], operands) if x.op in (ops.Binary(BinaryFn.ADD), ops.Binary(BinaryFn.SUB)))
    addends = (x.data for total in sums for x in total.inputs if x.data is not None)
    return position.data is not None or any(np.unique(data).size > _MOST_AXES for data in addends)


def sample(b: Builder, x: Value, pictures: Value, axes: Sequence[Neighbours], fn: ReduceFn = ReduceFn.SUM) -> Value:
    """Return [channels, points] from [pictures, channels, *size], given each point's picture and neighbours."""

    def on_own_axis(table: Value, axis: int) -> Value:
        return b.reshape(table, (table.shape[0], *[1] * (len(axes) - 1 - axis), table.shape[1]))

    coordinates = [on_own_axis(b.cast(near.indices, DType.INT), axis) for axis, near in enumerate(axes)]
    flat = flat_index(b, [b.reshape(pictures, [-1]), *coordinates], (x.shape[0], *x.shape[2:]))
    weights = reduce(b.mul, [on_own_axis(near.weights, axis) for axis, near in enumerate(axes)])
    table = b.reshape(b.transpose(x, (1, 0, *range(2, x.rank))), (x.shape[1], -1))
    picked = b.emit(ops.Gather(1), table, b.reshape(flat, (-1, flat.shape[-1])))
    return b.reduce(fn, b.mul(picked, b.reshape(weights, (picked.shape[1], -1))), [1], keep_dims=False)


def picture_numbers(b: Builder, pictures: int, points_each: int) -> Value:
    check_table(pictures * points_each)
    return b.constant(np.repeat(np.arange(pictures), points_each) if pictures > 1 else [0])


def _channels_second(b: Builder, x: Value, shape: Shape) -> Value:
    """Turn [channels, points] into [shape[0], channels, *shape[1:]]."""
    return b.transpose(b.reshape(x, (x.shape[0], *shape)), (1, 0, *range(2, len(shape) + 1)))


def grid_sample(b: Builder, x: Value, grid: Value, mode: str, outside: str, corners: bool) -> Value:
    """PyTorch's sampler. `mode` is "nearest", "linear" or "cubic", and `outside` "zeros", "border" or "reflection"."""
    require_least_rank(x, "input", 3)
    if (grid.rank, grid.shape[0], grid.shape[-1]) != (x.rank, x.shape[0], x.rank - 2):
        raise NodeError(f"a grid of shape {list(grid.shape)} does not suit an input of {list(x.shape)}")
    if outside == "reflection":
        outside = "reflect" if corners else "symmetric"
    axes = []
    for size, unit in zip(x.shape[2:], split_by(b, grid, -1, [1] * (x.rank - 2))[::-1]):
        position = b.add(b.mul(unit, (size - corners) / 2), (size - 1) / 2)
        axes.append(neighbours(b, position, size, mode, outside))
    pictures = picture_numbers(b, x.shape[0], math.prod(grid.shape[1:-1]))
    return _channels_second(b, sample(b, x, pictures, axes), grid.shape[:-1])


def affine_grid(b: Builder, theta: Value, batch: int, extent: Sequence[int], corners: bool) -> Value:
    if theta.shape != (batch, len(extent), len(extent) + 1) or min(extent) < 1:
        raise NodeError(f"matrices of shape {list(theta.shape)} do not suit a batch of {batch} pictures of {extent}")
    check_table(math.prod(extent) * theta.shape[2])
    lines = [np.linspace(-1, 1, count) * (1 if corners else 1 - 1 / count) for count in extent]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(extent)]).reshape(theta.shape[2], -1)
    return b.reshape(b.transpose(b.matmul(theta, b.constant(points)), (0, 2, 1)), (batch, *extent, len(extent)))


def deformable_convolve(
    b: Builder,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None,
    mask: Value | None,
    window: Window,
    groups: int,
    sets: int,
) -> Value:
    """The channels form `sets` groups, each with offsets of its own."""
    counts, area, rank = ops.window_counts(x.shape, *window), math.prod(window.kernel), x.rank - 2
    if offsets.shape != (x.shape[0], sets * area * rank, *counts):
        raise NodeError(f"its offsets of shape {list(offsets.shape)} do not suit an output of size {list(counts)}")
    x = b.reshape(x, (x.shape[0] * sets, -1, *x.shape[2:]))
    pictures = picture_numbers(b, x.shape[0], area * math.prod(counts))
    shifts = split_by(b, b.reshape(offsets, (x.shape[0] * area, rank, -1)), 1, [1] * rank)
    _, *places = np.indices((x.shape[0], *window.kernel, *counts))
    axes = []
    for axis, shift in enumerate(shifts):
        base = places[axis] * window.dilations[axis] + places[rank + axis] * window.strides[axis] - window.pads[axis][0]
        axes.append(neighbours(b, shift, x.shape[2 + axis], "linear", "zeros", b.constant(base, DType.FLOAT)))
    columns = sample(b, x, pictures, axes)
    columns = b.mul(columns, b.reshape(mask, (1, columns.shape[1]))) if mask else columns
    columns = b.reshape(_channels_second(b, columns, (x.shape[0], -1)), (offsets.shape[0], -1, *counts))
    flat_weights = b.reshape(weights, (weights.shape[0], -1, *[1] * rank))
    return convolve(b, columns, flat_weights, bias, Window.of((1,) * rank), groups)


def roi_align(
    b: Builder, x: Value, rois: Value, pictures: Value, bins: Shape, ratio: int, centred: bool, fn: ReduceFn
) -> Value:
    """Each bin is the MEAN or the MAX of `ratio` squared samples. A region is (left, top, right, bottom) in pixels."""
    require_rank(x, "input", 4)
    rows, (rois, pictures) = common_rows(b, [rois, pictures], [0, 0])
    if masking(x):
        raise across_rows()
    if rows:
        pictures = b.select(rows.mask, pictures, 0)
        rois = b.select(b.reshape(rows.mask, (-1, 1)), rois, 0)
    pictures = from_start(b, b.reshape(pictures, (-1,)), x.shape[0])
    if centred or fn is ReduceFn.MAX:  # the stage shifts nothing, and its maximum is not that of the frameworks
        result = sampled_regions(b, x, rois, pictures, bins, ratio, centred, fn)
    else:
        result = b.emit(ops.RoiAlign(tuple(bins), ratio), x, b.reshape(rois, (pictures.size, 4)), pictures)
    return masked(b, result, 0, rows) if rows else result


def sampled_regions(
    b: Builder, x: Value, rois: Value, pictures: Value, bins: Shape, ratio: int, centred: bool, fn: ReduceFn
) -> Value:
    """The same from gathers."""
    points = (pictures.size, *bins, ratio, ratio)
    check_table(math.prod(points))
    boxes = b.reshape(rois, (pictures.size, 4, 1, 1, 1))
    left, top, right, bottom = split_by(b, boxes, 1, [1] * 4)
    _, *places = np.indices(points, sparse=True)
    axes = []
    for axis, (start, stop, size) in enumerate(zip((top, left), (bottom, right), x.shape[2:])):
        extent = b.sub(stop, start) if centred else b.binary(BinaryFn.MAX, b.sub(stop, start), 1)
        shares = (places[axis] + (places[2 + axis] + 0.5) / ratio) / bins[axis]
        position = b.broadcast(b.add(b.mul(extent, shares), b.sub(start, 0.5 * centred)), points)
        near = neighbours(b, b.emit(ops.Clip(0, size - 1), position), size, "linear", "border")
        counted = b.binary(BinaryFn.EQUAL, b.emit(ops.Clip(-1, size), position), position)
        axes.append(near._replace(weights=b.mul(near.weights, b.reshape(b.cast(counted, DType.FLOAT), (1, -1)))))
    numbers = b.broadcast(b.reshape(pictures, (-1, 1, 1, 1, 1)), points)
    samples = b.reshape(
        sample(b, x, numbers, axes, fn if fn is ReduceFn.MAX else ReduceFn.SUM), (x.shape[1], -1, ratio * ratio)
    )
    return _channels_second(b, b.reduce(fn, samples, [2]), points[:3])
