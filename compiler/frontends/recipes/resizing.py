"""Resizing by ONNX's rules, which OpenVINO shares. Each mode becomes a table of taps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import along, check_table
from ncc.compiler.graph import Array, DType, Value
from ncc.compiler.records import NamedTuple

CROP = "tf_crop_and_resize"
TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    CROP,
)
_TIE = 1e-6  # this near to halfway counts as halfway, as in onnxruntime
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - _TIE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Axis(NamedTuple):
    number: int
    old: int
    new: int
    scale: float
    start: float = 0.0
    end: float = 1.0


class Method(NamedTuple):
    mode: str  # "nearest", "linear" or "cubic"
    transform: str = "asymmetric"
    rounding: str | None = None  # None rounds down when enlarging and up when shrinking
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    outside_value: float = 0.0


def cubic_weight(distance: Array, a: float) -> Array:
    d = np.abs(distance)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))


def _positions(axis: Axis, transform: str, real: type[np.floating]) -> Array:
    """Return where in the input each output element lies, computed in the precision `real`."""
    index, scale, last = np.arange(axis.new, dtype=real), real(axis.scale), real(axis.old - 1)
    if transform == "asymmetric":
        return index / scale
    if transform == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale
    if transform == "align_corners":
        return index * last / max(axis.new - 1, 1)
    if transform == CROP:
        start, end = real(axis.start), real(axis.end)
        return (
            start * last + index * (end - start) * last / (axis.new - 1)
            if axis.new > 1
            else index + (start + end) * last / 2
        )
    if transform == "pytorch_half_pixel" and axis.new == 1:
        return index
    offset = axis.old / 2 * (1 - axis.new / (scale * axis.old)) if transform == "half_pixel_symmetric" else 0
    return real(offset) + (index + 0.5) / scale - 0.5


def _taps(axis: Axis, method: Method) -> ops.Taps:
    if method.mode == "nearest":
        # Which element a position near a boundary picks depends on the precision, and runtimes use float32.
        rounding = ROUNDINGS[method.rounding or ("ceil" if axis.scale < 1 else "floor")]
        indices = rounding(_positions(axis, method.transform, np.float32).astype(np.float64))[:, None]
        weights = np.ones(indices.shape)
    else:
        positions = _positions(axis, method.transform, np.float64)[:, None]
        squeeze = min(axis.scale, 1) if method.antialias else 1
        reach = math.ceil((2 if method.mode == "cubic" else 1) / squeeze)
        check_table(2 * reach * axis.new)
        indices = np.floor(positions) + np.arange(1 - reach, reach + 1)
        distances = (indices - positions) * squeeze
        weights = (
            cubic_weight(distances, method.cubic_a) if method.mode == "cubic" else np.maximum(1 - abs(distances), 0)
        )
        if method.exclude_outside:
            weights = weights * ((indices >= 0) & (indices < axis.old))
        totals = weights.sum(1, keepdims=True)
        weights = weights / np.where(totals, totals, 1)
    return ops.Taps(axis.number, np.clip(indices, 0, axis.old - 1).astype(np.int64), weights)


def resized(b: Builder, x: Value, axes: Sequence[Axis], method: Method) -> Value:
    """Data that is not float can only take the mode "nearest"."""
    if not all(axis.new > 0 and axis.scale > 0 and math.isfinite(axis.start + axis.end) for axis in axes):
        raise NodeError(f"it would resize to {[axis.new for axis in axes]}")
    axes = sorted(axis for axis in axes if axis != Axis(axis.number, axis.old, axis.old, 1.0))
    if (longest := max((max(axis.old, axis.new) for axis in axes), default=0)) > limits.MAX_RESIZED_SIZE:
        raise NodeError(f"it resizes an axis of {longest:,} elements; the limit is {limits.MAX_RESIZED_SIZE:,}")
    tables = tuple(_taps(axis, method) for axis in axes)
    if x.dtype is DType.FLOAT:
        x = b.emit(ops.Interpolate(tables), x) if tables else x
    else:
        for table in tables:
            x = b.emit(ops.Gather(table.axis), x, b.constant(table.indices[:, 0]))
    for axis in axes if method.transform == CROP else ():
        positions = _positions(axis, CROP, np.float32)
        if (outside := (positions < 0) | (positions > axis.old - 1)).any():
            x = b.select(along(b, b.constant(outside), axis.number, x.rank), method.outside_value, x)
    return x


def by_scales(x: Value, chosen: Sequence[int], scales: Sequence[float]) -> list[Axis]:
    if len(scales) != len(chosen):
        raise NodeError(f"it has {len(scales)} scales for {len(chosen)} axes")
    sizes = [int(np.float32(x.shape[axis]) * np.float32(scale)) for axis, scale in zip(chosen, scales)]
    return [Axis(axis, x.shape[axis], size, scale) for axis, size, scale in zip(chosen, sizes, scales)]


def by_sizes(x: Value, chosen: Sequence[int], sizes: Sequence[int], policy: str = "stretch") -> list[Axis]:
    if len(sizes) != len(chosen):
        raise NodeError(f"it has {len(sizes)} sizes for {len(chosen)} axes")
    axes = [Axis(axis, x.shape[axis], size, size / x.shape[axis]) for axis, size in zip(chosen, sizes)]
    if policy == "stretch":
        return axes
    scale = (min if policy == "not_larger" else max)(axis.scale for axis in axes)
    return [axis._replace(new=int(scale * axis.old + 0.5), scale=scale) for axis in axes]
