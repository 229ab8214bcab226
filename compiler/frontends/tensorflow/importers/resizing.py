"""Resizing. Positions are computed in float32, as TensorFlow's kernels do, since rounding decides the pixel."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tensorflow.importers.layout import (
    to_channels_first,
    to_channels_last,
)
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import (
    importer,
    known_integers,
    require_rank,
)
from ncc.compiler.graph import Array, DType, Value

_Table = tuple[Array, Array]  # indices and weights, a row for each output
_F = np.float32
_BICUBIC_STEPS = 1024  # TensorFlow looks its weights up in a table


class Grid(NamedTuple):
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


def nearest(grid: Grid, old: int, new: int) -> _Table:
    positions = (_column(new) + _F(0.5 * grid.half_pixel)) * grid.scale(old, new)
    return np.floor(positions.astype(np.float64) + 0.5 * grid.align_corners), np.ones((new, 1))


def bilinear(grid: Grid, old: int, new: int) -> _Table:
    positions = grid.positions(old, new)
    left = np.floor(positions)
    return left + np.arange(2), np.hstack([1 - (positions - left), positions - left])


def bicubic(grid: Grid, old: int, new: int) -> _Table:
    positions = grid.positions(old, new)
    left = np.floor(positions)
    offsets = np.arange(-1, 3)
    distances = np.abs(np.rint((positions - left) * _BICUBIC_STEPS) / _BICUBIC_STEPS - offsets)
    indices = left + offsets
    if not grid.half_pixel:
        return indices, _cubic(distances, -0.75)
    weights = _cubic(distances, -0.5) * ((indices >= 0) & (indices < old))
    return indices, weights / weights.sum(1, keepdims=True)


def area(grid: Grid, old: int, new: int) -> _Table:
    scale = grid.scale(old, new)
    if not scale:
        raise NodeError("an axis of size 1 has no area to average between aligned corners")
    low, high = _column(new) * scale, (_column(new) + 1) * scale
    indices = np.floor(low) + np.arange(int((np.ceil(high) - np.floor(low)).max()))
    return indices, np.maximum(np.minimum(indices + 1, high) - np.maximum(indices, low), 0) / scale


def _cubic(x: Array, a: float) -> Array:
    return np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a) * (x < 2)


def _mitchell(x: Array) -> Array:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, near, far) * (x < 2)


def _lanczos(radius: int) -> Callable[[Array], Array]:
    return lambda x: np.sinc(x) * np.sinc(x / radius) * (x <= radius)


# ScaleAndTranslate's kernels: the radius, and the weight at a distance.
_KERNELS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "lanczos3": (3, _lanczos(3)),
    "lanczos1": (1, _lanczos(1)),
    "lanczos5": (5, _lanczos(5)),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: (x < 0.5) + 0.5 * (x == 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, lambda x: _cubic(x, -0.5)),
    "mitchellcubic": (2, _mitchell),
}
_METHODS = {"ResizeNearestNeighbor": nearest, "ResizeBilinear": bilinear, "ResizeBicubic": bicubic, "ResizeArea": area}


@importer(*_METHODS)
def resize(b: Builder, node: Node, x: Value, size: Value) -> Value:
    grid = Grid(node.flag("align_corners"), node.op != "ResizeArea" and node.flag("half_pixel_centers"))
    if all(grid):
        raise NodeError("it sets both align_corners and half_pixel_centers, which TensorFlow does not allow")
    return resize_images(b, x, size, _METHODS[node.op], grid)


def resize_images(b: Builder, x: Value, size: Value, method: Callable[[Grid, int, int], _Table], grid: Grid) -> Value:
    tables = {axis: method(grid, old, new) for axis, old, new in _axes(b, x, size) if old != new}
    if method is not nearest or x.dtype is DType.FLOAT:
        return _interpolate(b, x, tables)
    if x.dtype is not DType.INT:
        return b.cast(_interpolate(b, x, tables), x.dtype) if tables else x
    for axis, (indices, _) in tables.items():  # fp16 could not hold every integer
        x = b.emit(ops.Gather(axis), x, b.constant(np.minimum(indices[:, 0], x.shape[axis] - 1), DType.INT))
    return x


@importer("ScaleAndTranslate")
def scale_and_translate(b: Builder, node: Node, x: Value, size: Value, scale: Value, translation: Value) -> Value:
    """What tf.image.resize writes for antialiasing, and for its Lanczos, Gaussian and Mitchell kernels."""
    radius, kernel = _KERNELS[node.choice("kernel_type", *_KERNELS)]
    antialias = node.flag("antialias", True)
    factors, shifts = b.known(scale, "scale").reshape(2), b.known(translation, "translation").reshape(2)
    if not (np.isfinite([*factors, *shifts]).all() and factors.min() > 0):
        raise NodeError("its scale must be positive, and its translation finite")
    tables = {}
    for (axis, old, new), factor, shift in zip(_axes(b, x, size), factors, shifts):
        step = _F(1) / _F(factor)
        widening = max(step, _F(1)) if antialias else _F(1)
        centres = (_column(new) + _F(0.5)) * step - step * _F(shift)
        reach = _F(radius) * widening
        taps = int(min(2 * np.ceil(reach) + 1, old))
        if new * taps > limits.MAX_FOLDED_ELEMENTS:
            raise NodeError(f"its table of weights passes the limit of {limits.MAX_FOLDED_ELEMENTS:,} elements")
        indices = np.clip(np.ceil(centres - reach - _F(0.5)), 0, old - 1) + np.arange(taps, dtype=_F)
        weights = kernel(np.abs((indices + _F(0.5) - centres) * (_F(1) / widening)))
        weights = weights * ((indices < old) & (centres >= 0) & (centres <= old))
        totals = weights.sum(1, keepdims=True)
        tables[axis] = indices, weights / np.where(totals == 0, np.inf, totals)
    return _interpolate(b, x, tables)


def _axes(b: Builder, x: Value, size: Value) -> list[tuple[int, int, int]]:
    """Return each spatial axis with its old and new size."""
    require_rank(x, "input", 4)
    new = known_integers(b, size, "size", 2)
    if not all(1 <= dim <= limits.MAX_RESIZED_SIZE for dim in (*x.shape[1:3], *new)):
        raise NodeError(
            f"it resizes {list(x.shape[1:3])} to {new}; sizes must lie between 1 and {limits.MAX_RESIZED_SIZE:,}"
        )
    return list(zip((1, 2), x.shape[1:3], new))


def _interpolate(b: Builder, x: Value, tables: dict[int, _Table]) -> Value:
    x = b.cast(x, DType.FLOAT)
    taps = tuple(
        ops.Taps(axis + 1, np.clip(indices, 0, x.shape[axis] - 1).astype(np.int64), weights.astype(_F))
        for axis, (indices, weights) in tables.items()
    )
    return to_channels_last(b, b.emit(ops.Interpolate(taps), to_channels_first(b, x))) if taps else x
