"""Resizing channels-last pictures by TensorFlow's rules, which TFLite and Keras share.

Positions are computed in float32, as TensorFlow's kernels do, since rounding decides the pixel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, require_rank
from ncc.compiler.frontends.recipes.resizing import cubic_weight
from ncc.compiler.frontends.recipes.shapes import to_channels_first, to_channels_last
from ncc.compiler.graph import Array, DType, Value
from ncc.compiler.records import NamedTuple

_Table = tuple[Array, Array]  # indices and weights, a row for each output
_F = np.float32
_BICUBIC_STEPS = 1024  # TensorFlow looks its weights up in a table


class _Grid(NamedTuple):
    """Where a resize puts its samples."""

    align_corners: bool
    half_pixel: bool

    def scale(self, old: int, new: int) -> np.float32:
        return _F(old - 1) / _F(new - 1) if self.align_corners and new > 1 else _F(old) / _F(new)

    def positions(self, old: int, new: int) -> Array:
        """Return the input coordinate of each output, as a column."""
        steps, scale = _column(new), self.scale(old, new)
        return (steps + _F(0.5)) * scale - _F(0.5) if self.half_pixel else steps * scale


def _column(count: int) -> Array:
    return np.arange(count, dtype=_F)[:, None]


def _nearest(grid: _Grid, old: int, new: int) -> _Table:
    positions = (_column(new) + _F(0.5 * grid.half_pixel)) * grid.scale(old, new)
    return np.floor(positions.astype(np.float64) + 0.5 * grid.align_corners), np.ones((new, 1))


def _bilinear(grid: _Grid, old: int, new: int) -> _Table:
    positions = grid.positions(old, new)
    left = np.floor(positions)
    return left + np.arange(2), np.hstack([1 - (positions - left), positions - left])


def _bicubic(grid: _Grid, old: int, new: int) -> _Table:
    positions = grid.positions(old, new)
    left = np.floor(positions)
    offsets = np.arange(-1, 3)
    distances = np.abs(np.rint((positions - left) * _BICUBIC_STEPS) / _BICUBIC_STEPS - offsets)
    indices = left + offsets
    if not grid.half_pixel:
        return indices, cubic_weight(distances, -0.75)
    weights = cubic_weight(distances, -0.5) * ((indices >= 0) & (indices < old))
    return indices, weights / weights.sum(1, keepdims=True)


def _area(grid: _Grid, old: int, new: int) -> _Table:
    scale = grid.scale(old, new)
    if not scale:
        raise NodeError("an axis of size 1 has no area to average between aligned corners")
    low, high = _column(new) * scale, (_column(new) + 1) * scale
    indices = np.floor(low) + np.arange(int((np.ceil(high) - np.floor(low)).max()))
    return indices, np.maximum(np.minimum(indices + 1, high) - np.maximum(indices, low), 0) / scale


def _mitchell(x: Array) -> Array:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, near, far) * (x < 2)


def _lanczos(radius: int) -> Callable[[Array], Array]:
    return lambda x: np.sinc(x) * np.sinc(x / radius) * (x <= radius)


# ScaleAndTranslate's kernels: the radius, and the weight at a distance.
FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "lanczos3": (3, _lanczos(3)),
    "lanczos1": (1, _lanczos(1)),
    "lanczos5": (5, _lanczos(5)),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: (x < 0.5) + 0.5 * (x == 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, lambda x: cubic_weight(x, -0.5)),
    "mitchellcubic": (2, _mitchell),
}

_METHODS = {"nearest": _nearest, "bilinear": _bilinear, "bicubic": _bicubic, "area": _area}


def resize_images(
    b: Builder, x: Value, size: Sequence[int], method: str, align_corners: bool = False, half_pixel: bool = False
) -> Value:
    """`method` is "nearest", which keeps the data's type, "bilinear", "bicubic" or "area"."""
    if align_corners and half_pixel:
        raise NodeError("it sets both align_corners and half_pixel_centers, which TensorFlow does not allow")
    grid = _Grid(align_corners, half_pixel)
    tables = {axis: _METHODS[method](grid, old, new) for axis, old, new in _axes(x, size) if old != new}
    if method != "nearest" or x.dtype is DType.FLOAT:
        return _interpolate(b, x, tables)
    if x.dtype is not DType.INT:
        return b.cast(_interpolate(b, x, tables), x.dtype) if tables else x
    for axis, (indices, _) in tables.items():  # fp16 could not hold every integer
        x = b.emit(ops.Gather(axis), x, b.constant(np.minimum(indices[:, 0], x.shape[axis] - 1), DType.INT))
    return x


def filter_images(
    b: Builder, x: Value, size: Sequence[int], factors: Array, shifts: Array, name: str, antialias: bool
) -> Value:
    """Scale and translate with one of `FILTERS`."""
    radius, kernel = FILTERS[name]
    if not (np.isfinite([*factors, *shifts]).all() and factors.min() > 0):
        raise NodeError("its scale must be positive, and its translation finite")
    tables = {}
    for (axis, old, new), factor, shift in zip(_axes(x, size), factors, shifts):
        step = _F(1) / _F(factor)
        widening = max(step, _F(1)) if antialias else _F(1)
        centres = (_column(new) + _F(0.5)) * step - step * _F(shift)
        reach = _F(radius) * widening
        taps = int(min(2 * np.ceil(reach) + 1, old))
        check_table(new * taps)
        indices = np.clip(np.ceil(centres - reach - _F(0.5)), 0, old - 1) + np.arange(taps, dtype=_F)
        weights = kernel(np.abs((indices + _F(0.5) - centres) * (_F(1) / widening)))
        weights = weights * ((indices < old) & (centres >= 0) & (centres <= old))
        totals = weights.sum(1, keepdims=True)
        tables[axis] = indices, weights / np.where(totals == 0, np.inf, totals)
    return _interpolate(b, x, tables)


def _axes(x: Value, size: Sequence[int]) -> list[tuple[int, int, int]]:
    """Return each spatial axis with its old and new size."""
    require_rank(x, "input", 4)
    if not all(1 <= dim <= limits.MAX_RESIZED_SIZE for dim in (*x.shape[1:3], *size)):
        raise NodeError(
            f"it resizes {list(x.shape[1:3])} to {list(size)}; sizes must lie between 1 and {limits.MAX_RESIZED_SIZE:,}"
        )
    return list(zip((1, 2), x.shape[1:3], size, strict=True))


def _interpolate(b: Builder, x: Value, tables: dict[int, _Table]) -> Value:
    x = b.cast(x, DType.FLOAT)
    taps = tuple(
        ops.Taps(axis + 1, np.clip(indices, 0, x.shape[axis] - 1).astype(np.int64), weights.astype(_F))
        for axis, (indices, weights) in tables.items()
    )
    return to_channels_last(b, b.emit(ops.Interpolate(taps), to_channels_first(b, x))) if taps else x


def crop_images(
    b: Builder, x: Value, corners: Array, images: Sequence[int], size: Sequence[int], nearest: bool, outside: float
) -> Value:
    """Each constant box is a separable resize. `corners` are [boxes, (first, last), (row, column)], from 0 to 1."""
    axes = _axes(x, size)
    if not 0 <= min(images) <= max(images) < x.shape[0] or not np.isfinite(corners).all():
        raise NodeError("each of its boxes must be finite, and lie in an image of the batch")
    planes, crops = to_channels_first(b, b.cast(x, DType.FLOAT)), []
    for image, box in zip(images, corners):
        rows, columns = (_crop_taps(axis + 1, old, new, box[:, axis - 1], nearest) for axis, old, new in axes)
        crop = b.emit(ops.Interpolate((rows, columns)), b.slice(planes, 0, image, image + 1))
        beyond = np.outer(rows.weights.any(1), columns.weights.any(1)) == 0
        crops.append(b.add(crop, outside * beyond) if outside and beyond.any() else crop)
    return to_channels_last(b, b.concat(crops, 0))


def _crop_taps(axis: int, old: int, new: int, ends: Array, nearest: bool) -> ops.Taps:
    """Positions are computed in float32, as TensorFlow's kernel does. One outside the image has no weight."""
    (low, high), last = ends, _F(old - 1)
    if new > 1:
        positions = low * last + np.arange(new, dtype=_F)[:, None] * ((high - low) * last / _F(new - 1))
    else:
        positions = np.full((1, 1), _F(0.5) * (low + high) * last)
    inside, left = (positions >= 0) & (positions <= last), np.floor(positions)
    if nearest:
        indices, weights = left + (positions - left >= 0.5), np.ones((new, 1))
    else:
        indices, weights = left + np.arange(2), np.hstack([1 - (positions - left), positions - left])
    return ops.Taps(axis, np.clip(indices, 0, last).astype(np.int64), (weights * inside).astype(_F))
