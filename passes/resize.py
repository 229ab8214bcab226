"""Resizing. A table of taps becomes the device's own resize where a tested mode has it, or else another exact form."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, Value
from ncc.compiler.ops import ResizeMode, Taps
from ncc.passes import costs, views
from ncc.passes.driver import Rewriter, rule
from ncc.passes.upsample import repeat_by_pad_add

_TOLERANCE = 2e-4  # importers find positions in float32; this is below the rounding of a weight to fp16
_MOST_MATRIX_ELEMENTS = 1 << 21
_MOST_DECONVOLUTION_FACTOR = 16


@rule(ops.Resize)
def resize_by_pad_add(b: Rewriter, op: ops.Resize, x: Value) -> Value | None:
    tables = tuple(op.mode.taps(axis, x.shape[axis], new) for axis, new in enumerate(op.size, 2))
    return b.emit(ops.Interpolate(tables), x) if _by_pad_add(b, x, tables) else None


@rule(ops.Interpolate)
def lower_interpolate(b: Rewriter, op: ops.Interpolate, x: Value) -> Value:
    changing = [table for table in op.tables if not _equal(table, _identity(table.axis, x.shape[table.axis]))]
    tables = sorted(changing, key=lambda table: table.axis)
    while tables:
        x = _resize_picture(b, x, tables[-2:])
        del tables[-2:]
    return x


def _resize_picture(b: Rewriter, x: Value, tables: list[Taps]) -> Value:
    """Resize one or two axes, as the height and width of an NCHW picture."""
    if x.rank == 1:
        (table,) = tables
        return b.reshape(_resize_picture(b, b.with_rank(x, 2), [table._replace(axis=1)]), [-1])
    if len(tables) == 1:
        axis = tables[0].axis
        other = axis + 1 if axis + 1 < x.rank else axis - 1
        tables = sorted([*tables, _identity(other, x.shape[other])], key=lambda table: table.axis)
    axes = [table.axis for table in tables]
    perm = [axis for axis in range(x.rank) if axis not in axes] + axes
    moved = b.transpose(x, perm)
    picture = moved if x.rank == 4 else b.reshape(moved, (1, -1, *moved.shape[-2:]))
    resized = _resize_planes(b, picture, [table._replace(axis=axis) for axis, table in enumerate(tables, 2)])
    return b.transpose(b.reshape(resized, moved.shape[:-2] + resized.shape[2:]), views.inverse(perm))


def _resize_planes(b: Rewriter, x: Value, tables: list[Taps]) -> Value:
    height, width = (len(table.indices) for table in tables)
    if not _by_pad_add(b, x, tuple(tables)):
        for mode in ResizeMode:
            if all(_device_matches(mode, table, x.shape[table.axis]) for table in tables):
                return b.emit(ops.Resize(mode, (height, width)), x)
    if all(_is_half_pixel_bilinear(table, x.shape[table.axis]) for table in tables):
        return _bilinear_by_deconvolution(b, x, (height // x.shape[2], width // x.shape[3]))
    # The axis that grows least goes first. On a tie that is the width, whose elements are the dearest to move.
    for table in sorted(tables, key=lambda table: (len(table.indices) / x.shape[table.axis], -table.axis)):
        x = _resize_axis(b, x, table)
    return x


def _by_pad_add(b: Rewriter, x: Value, tables: tuple[Taps, ...]) -> bool:
    return b.options.upsample_by_pad_add and all(_repeats(table, x.shape[table.axis]) for table in tables)


def _resize_axis(b: Rewriter, x: Value, table: Taps) -> Value:
    old, (new, taps) = x.shape[table.axis], table.indices.shape
    if _repeats(table, old):
        return repeat_by_pad_add(b, x, table.axis, new // old)
    heaviest = np.take_along_axis(table.indices, table.weights.argmax(1)[:, None], 1)
    if _equal(table, Taps(table.axis, heaviest, np.ones((new, 1)))):
        return b.emit(ops.Gather(table.axis), x, b.constant(heaviest[:, 0]))
    lines = x.size // old
    by_matrix = costs.convolution(lines, old, new, 1, engine=b.options.has_engine) + costs.software(lines * (old + new))
    if old * new <= _MOST_MATRIX_ELEMENTS and by_matrix < 3 * taps * costs.software(lines * new):
        matrix = np.zeros((new, old), np.float32)
        np.add.at(matrix, (np.arange(new)[:, None], table.indices), table.weights)
        return b.matmul(b.constant(matrix), x) if table.axis == 2 else b.matmul(x, b.constant(matrix.T))
    weight_shape = (new, 1) if table.axis == 2 else (new,)
    terms = [
        b.mul(b.emit(ops.Gather(table.axis), x, b.constant(indices)), weights.reshape(weight_shape))
        for indices, weights in zip(table.indices.T, table.weights.T)
    ]
    return reduce(b.add, terms)


def _bilinear_by_deconvolution(b: Rewriter, x: Value, factors: tuple[int, int]) -> Value:
    """Spread each pixel over a tent, after repeating the edge pixels as clamping does."""
    tents = [1 - np.abs(np.arange(2 * f - f % 2) - (2 * f - f % 2 - 1) / 2) / f for f in factors]
    borders = [int(factor > 1) for factor in factors]
    padded = b.emit(ops.Pad(((0, 0), (0, 0), *((n, n) for n in borders)), ops.PadMode.EDGE), x)
    crops = tuple((n * f + f // 2, n * f + f // 2) for n, f in zip(borders, factors))
    channels = x.shape[1]
    weights = b.constant(np.tile(np.outer(*tents), (channels, 1, 1, 1)))
    op = ops.ConvTranspose(factors, crops, groups=channels)
    return b.emit(op, padded, weights, b.constant(np.zeros(channels)))


def _identity(axis: int, size: int) -> Taps:
    return ResizeMode.NEAREST_FLOOR.taps(axis, size, size)


def _equal(first: Taps, second: Taps) -> bool:
    """Tell whether two tables give the same weight to each source, however they order or repeat their taps."""
    if len(first.indices) != len(second.indices):
        return False
    indices: Array = np.hstack([first.indices, second.indices])
    pairs = indices + np.arange(len(indices))[:, None] * (indices.max() + 1)
    _, slots = np.unique(pairs.ravel(), return_inverse=True)
    return bool(np.abs(np.bincount(slots, np.hstack([first.weights, -second.weights]).ravel())).max() < _TOLERANCE)


def _repeats(table: Taps, old: int) -> bool:
    new = len(table.indices)
    return not new % old and _equal(table, ResizeMode.NEAREST_FLOOR.taps(table.axis, old, new))


def _is_half_pixel_bilinear(table: Taps, old: int) -> bool:
    new = len(table.indices)
    if new % old or new > old * _MOST_DECONVOLUTION_FACTOR:
        return False
    left, rest = np.divmod(np.clip((np.arange(new)[:, None] + 0.5) * old / new - 0.5, 0, old - 1), 1)
    indices = np.minimum(left.astype(int) + np.arange(2), old - 1)
    return _equal(table, Taps(table.axis, indices, np.hstack([1 - rest, rest])))


def _device_matches(mode: ResizeMode, table: Taps, old: int) -> bool:
    """The firmware finds positions in floating point, so a nearest one must not lie on the edge of a pixel."""
    new = len(table.indices)
    if not _equal(table, mode.taps(table.axis, old, new)):
        return False
    if mode is ResizeMode.LINEAR_ALIGN_CORNERS:
        return new > 1
    if mode is ResizeMode.LINEAR_ASYMMETRIC or math.log2(new / old).is_integer():
        return True
    half_steps = 2 * np.arange(new) + 1 if mode is ResizeMode.NEAREST_HALF_PIXEL else 2 * np.arange(1, new)
    past_edge = half_steps * old % (2 * new)
    margin = np.minimum(past_edge, 2 * new - past_edge) / (2 * new)
    return bool((margin > old * 2.0**-21).all())


RULES = (resize_by_pad_add, lower_interpolate)
