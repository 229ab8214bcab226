"""TensorFlow's warps and crops of channels-last pictures, at positions that may be computed at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, require_rank, require_shape
from ncc.compiler.frontends.recipes.activations import chosen
from ncc.compiler.frontends.recipes.gather import from_start
from ncc.compiler.frontends.recipes.masked_rows import common_rows, masked, masking
from ncc.compiler.frontends.recipes.sampling import Neighbours, neighbours, picture_numbers, sample
from ncc.compiler.frontends.recipes.shapes import padded, split_by, to_channels_first
from ncc.compiler.graph import DType, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn

_FURTHEST_CORNER = 8.0  # in sizes of the picture
_ONE = 2**12  # in fixed point
_LONGEST_CROPPED = 2**14  # axis, whose positions in fixed point fit 32 bits


def projected(
    b: Builder, x: Value, transforms: Value, size: Sequence[int], nearest: bool, fill_mode: str, fill: Value
) -> Value:
    """Each transform is the first 8 numbers of a matrix from output to input pixels. There may be one for all pictures.

    `fill_mode` is CONSTANT, NEAREST, REFLECT or WRAP.
    """
    require_rank(x, "input", 4)
    if transforms.shape not in ((1, 8), (x.shape[0], 8)) or min(size) < 1:
        raise NodeError(f"transforms of shape {list(transforms.shape)} cannot map {list(x.shape)} to {list(size)}")
    check_table(3 * math.prod(size))
    rows, columns = np.indices(size).reshape(2, -1)
    matrices = b.reshape(padded(b, transforms, [(0, 0), (0, 1)], value=1.0), (-1, 3, 3))
    mapped = b.matmul(matrices, b.constant(np.stack([columns, rows, np.ones_like(rows)]), DType.FLOAT))
    if mapped.data is None:  # pixels fit fp16, and rescaling them would only cost digits
        mapped = b.emit(ops.Clip(-FP16_MAX, FP16_MAX), mapped)
    across, down, depth = split_by(b, mapped, 1, [1] * 3)
    at_infinity, axes = b.binary(BinaryFn.EQUAL, depth, 0), []
    for along, length in zip((down, across), x.shape[1:3]):
        position = chosen(b, at_infinity, b.constant(-2.0), _folded(b, b.div(along, depth), length, fill_mode))
        position = b.broadcast(
            b.unary(UnaryFn.ROUND_AWAY, position) if nearest else position, (x.shape[0], 1, rows.size)
        )
        axes.append(neighbours(b, position, length, "nearest" if nearest else "linear", "zeros"))
    result = _sampled(b, x, picture_numbers(b, x.shape[0], rows.size), axes, fill, size)
    return b.cast(result, x.dtype)


def _folded(b: Builder, position: Value, size: int, fill_mode: str) -> Value:
    """Bring positions outside the picture back, as TensorFlow's kernel does."""
    if fill_mode == "CONSTANT":
        return position
    if fill_mode == "REFLECT":
        turned = b.binary(BinaryFn.FLOOR_MOD, position, 2 * size)
        position = b.select(b.binary(BinaryFn.LESS, turned, size), turned, b.sub(2 * size - 1, turned))
    elif fill_mode == "WRAP" and size > 1:
        turns = b.unary(UnaryFn.FLOOR, b.div(b.unary(UnaryFn.ABS, position), size - 1))
        after = b.select(b.binary(BinaryFn.GREATER, position, size - 1), b.sub(0, turns), 0)
        position = b.add(position, b.mul(b.select(b.binary(BinaryFn.LESS, position, 0), b.add(turns, 1), after), size))
    return b.emit(ops.Clip(0, size - 1), position)


def _sampled(
    b: Builder, x: Value, pictures: Value, axes: Sequence[Neighbours], fill: Value, size: Sequence[int]
) -> Value:
    """Where weights are missing, `fill` makes up for them."""
    planes, fill = to_channels_first(b, b.cast(x, DType.FLOAT)), b.reshape(fill, ())
    result = sample(b, planes, pictures, axes)
    if fill.data is None or fill.data.any():
        rows, columns = (b.reduce(ReduceFn.SUM, near.weights, [0]) for near in axes)
        result = b.add(result, b.mul(b.sub(1, b.mul(rows, columns)), fill))
    return b.reshape(b.transpose(result, (1, 0)), (-1, *size, x.shape[3]))


def crop_at_run_time(
    b: Builder, x: Value, boxes: Value, pictures: Value, size: Sequence[int], nearest: bool, outside: float
) -> Value:
    """A box is (top, left, bottom, right), from 0 to 1."""
    require_rank(x, "input", 4)
    rows, (boxes, pictures) = common_rows(b, [boxes, pictures], [0, 0])
    if rows:
        boxes, pictures = b.select(b.reshape(rows.mask, (-1, 1)), boxes, 0), b.select(rows.mask, pictures, 0)
    require_shape(boxes, "list of boxes", (pictures.size, 4))
    if masking(x) or not all(1 <= dim <= _LONGEST_CROPPED for dim in (*x.shape[1:3], *size)):
        raise NodeError(f"it cannot crop a tensor of shape {list(x.shape)} to {list(size)}")
    points, axes = (pictures.size, *size), []
    check_table(math.prod(points))
    for axis, (old, new) in enumerate(zip(x.shape[1:3], size)):
        near = _crop_neighbours(b, b.slice(boxes, 1, axis, None, 2), old, new, nearest)
        own = (-1, pictures.size, 1, new) if axis else (-1, pictures.size, new, 1)
        axes.append(
            Neighbours(*(b.reshape(b.broadcast(b.reshape(part, own), points), (part.shape[0], -1)) for part in near))
        )
    numbers = b.broadcast(b.reshape(from_start(b, pictures, x.shape[0], from_end=False), (-1, 1, 1)), points)
    result = _sampled(b, x, numbers, axes, b.constant(float(outside)), size)
    return masked(b, result, 0, rows) if rows else result


def _crop_neighbours(b: Builder, ends: Value, old: int, new: int, nearest: bool) -> Neighbours:
    """Positions are worked out in fixed point, since fp16 has few digits left for the fraction."""
    first, last = split_by(b, _in_fixed_point(b, ends, old - 1), 1, [1, 1])
    steps, count = (np.arange(new), new - 1) if new > 1 else (np.ones(1), 2)
    extent = b.sub(last, first)
    rest = b.div(b.mul(b.binary(BinaryFn.TRUNC_MOD, extent, count), steps), count)
    position = b.add(first, b.add(b.mul(b.div(extent, count), steps), rest))
    inside = b.binary(BinaryFn.MIN, b.binary(BinaryFn.MAX, position, 0), (old - 1) * _ONE)
    whole = b.cast(b.div(b.add(inside, nearest * _ONE // 2), _ONE), DType.FLOAT)
    if nearest:
        near = neighbours(b, b.zeros(whole.shape), old, "nearest", "border", whole)
    else:
        fraction = b.div(b.cast(b.binary(BinaryFn.TRUNC_MOD, inside, _ONE), DType.FLOAT), _ONE)
        near = neighbours(b, fraction, old, "linear", "border", whole)
    counted = b.cast(b.binary(BinaryFn.EQUAL, inside, position), DType.FLOAT)
    return near._replace(weights=b.mul(near.weights, b.reshape(counted, (1, -1))))


def _in_fixed_point(b: Builder, shares: Value, size: int) -> Value:
    """Return `shares * size`. One conversion from fp16 would lose the last digits of a small share."""
    scaled = b.mul(b.emit(ops.Clip(-_FURTHEST_CORNER, _FURTHEST_CORNER), shares), _ONE)
    coarse = b.unary(UnaryFn.FLOOR, scaled)
    fine = b.mul(b.sub(scaled, coarse), _ONE)
    return b.add(b.mul(b.cast(coarse, DType.INT), size), b.div(b.mul(b.cast(fine, DType.INT), size), _ONE))
