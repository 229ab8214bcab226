"""Resizing. A table of taps becomes the device's own resize where a tested mode has it, or else another exact form."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, Shape, Value, with_item
from ncc.compiler.ops import ResizeMode, Taps
from ncc.passes import views
from ncc.passes.driver import Rewriter, rule
from ncc.passes.upsample import repeat_by_pad_add
from ncc.passes.windows import check_table

_TOLERANCE = 2e-4  # importers find positions in float32; this is below the rounding of a weight to fp16
_MOST_MATRIX_ELEMENTS = 1 << 21
_MOST_DECONVOLUTION_FACTOR = 16
_MOST_PLANES = 256
_LEAST_PLANE = 4096  # elements; a smaller one is not worth a stage of its own

_Form = Callable[[Rewriter, Value, Taps], Value]


@rule(ops.Resize)
def resize_by_pad_add(b: Rewriter, op: ops.Resize, x: Value) -> Value | None:
    tables = tuple(op.mode.taps(axis, x.shape[axis], new) for axis, new in enumerate(op.size, 2))
    return b.emit(ops.Interpolate(tables), x) if _by_pad_add(b, x, tables) else None


@rule(ops.Interpolate)
def lower_interpolate(b: Rewriter, op: ops.Interpolate, x: Value) -> Value:
    changing = [table for table in op.tables if not _is_identity(table, x.shape[table.axis])]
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
    order = sorted(tables, key=lambda table: _turn(table, x.shape[table.axis]))
    if all(_is_half_pixel_bilinear(table, x.shape[table.axis]) for table in tables):
        factors = height // x.shape[2], width // x.shape[3]
        between = with_item(x.shape, order[0].axis, len(order[0].indices))
        by_axes = sum(_best_form(b, shape, table)[0] for shape, table in zip((x.shape, between), order))
        if _deconvolution_seconds(b, x, factors) < by_axes:
            return _bilinear_by_deconvolution(b, x, factors)
    for table in order:
        x = _resize_axis(b, x, table)
    return x


def _turn(table: Taps, old: int) -> tuple[float, int]:
    """The axis that grows least goes first. The width has a start, since its elements are the dearest to move."""
    growth = len(table.indices) / old
    return growth * (2 if table.axis == 2 and growth > 1 else 1), -table.axis


def _by_pad_add(b: Rewriter, x: Value, tables: tuple[Taps, ...]) -> bool:
    return b.options.upsample_by_pad_add and all(_repeats(table, x.shape[table.axis]) for table in tables)


def _resize_axis(b: Rewriter, x: Value, table: Taps) -> Value:
    old, new = x.shape[table.axis], len(table.indices)
    if _repeats(table, old):
        return repeat_by_pad_add(b, x, table.axis, new // old)
    heaviest = np.take_along_axis(table.indices, table.weights.argmax(1)[:, None], 1)
    if _equal(table, Taps(table.axis, heaviest, np.ones((new, 1)))):
        return b.emit(ops.Gather(table.axis), x, b.constant(heaviest[:, 0]))
    return _best_form(b, x.shape, table)[1](b, x, table)


def _best_form(b: Rewriter, shape: Shape, table: Taps) -> tuple[float, _Form]:
    """Return the quickest way to blend the elements along one axis, with its time."""
    old, (new, taps) = shape[table.axis], table.indices.shape
    lines = math.prod(shape) // old
    forms: list[tuple[float, _Form]] = [(3 * taps * b.prices.software(lines * new), _by_gathers)]
    if old * new <= _MOST_MATRIX_ELEMENTS:
        seconds = b.prices.convolution(lines, old, new, 1) + b.prices.software(lines * (old + new))
        forms.append((seconds, _by_matrix))
        planes, width = shape[0] * shape[1], shape[3]
        if b.prices.convolves_in_place and table.axis == 2 and planes <= _MOST_PLANES and new * width >= _LEAST_PLANE:
            seconds = b.prices.convolution(width, old, new, 1) + b.prices.weights(old * new)
            forms.append((planes * seconds, _by_matrix_on_planes))
    return min(forms, key=lambda form: form[0])


def _matrix(x: Value, table: Taps) -> Array:
    matrix = np.zeros((len(table.indices), x.shape[table.axis]), np.float32)
    np.add.at(matrix, (np.arange(len(matrix))[:, None], table.indices), table.weights)
    return matrix


def _by_matrix(b: Rewriter, x: Value, table: Taps) -> Value:
    matrix = _matrix(x, table)
    return b.matmul(b.constant(matrix), x) if table.axis == 2 else b.matmul(x, b.constant(matrix.T))


def _by_matrix_on_planes(b: Rewriter, x: Value, table: Taps) -> Value:
    """The rows of one plane can be the channels of a convolution as they lie, so nothing is transposed."""
    batch, channels, height, width = x.shape
    matrix, planes = _matrix(x, table), b.reshape(x, (-1, height, 1, width))
    weights, bias = b.constant(matrix[:, :, None, None]), b.constant(np.zeros(len(matrix)))
    results = [b.emit(ops.Conv(), b.slice(planes, 0, at, at + 1), weights, bias) for at in range(batch * channels)]
    return b.reshape(b.concat(results, 0), (batch, channels, -1, width))


def _by_gathers(b: Rewriter, x: Value, table: Taps) -> Value:
    new = len(table.indices)
    weight_shape = (new, 1) if table.axis == 2 else (new,)
    terms = [
        b.mul(b.emit(ops.Gather(table.axis), x, b.constant(indices)), weights.reshape(weight_shape))
        for indices, weights in zip(table.indices.T, table.weights.T)
    ]
    return reduce(b.add, terms)


def _deconvolution_seconds(b: Rewriter, x: Value, factors: tuple[int, int]) -> float:
    """A depthwise convolution makes a channel for each place in a block, and its result is shuffled."""
    channels, block = x.shape[1], math.prod(factors)
    work = b.prices.convolution(x.size // channels, channels, channels * block, 9, channels)
    return work + (b.prices.software(x.size * block) + b.prices.channel_multiplier(x.size * block))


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
    check_table(size)
    return ResizeMode.NEAREST_FLOOR.taps(axis, size, size)


def _is_identity(table: Taps, old: int) -> bool:
    return len(table.indices) == old and _equal(table, _identity(table.axis, old))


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
