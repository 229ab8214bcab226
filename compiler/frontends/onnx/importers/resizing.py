"""Resize and Upsample, each mode as a table of taps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.node import Narrow, Node, check_table, importer
from ncc.compiler.frontends.onnx.operands import along, distinct_axes, integers
from ncc.compiler.graph import Array, DType, Value

_CROP = "tf_crop_and_resize"
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    _CROP,
)
_TIE = 1e-6  # this near to halfway counts as halfway, as in onnxruntime
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - _TIE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    number: int
    old: int
    new: int
    scale: float
    start: float = 0.0
    end: float = 1.0


class _Method(NamedTuple):
    mode: str
    transform: str = "asymmetric"
    rounding: str | None = None  # before opset 11, down when enlarging and up when shrinking
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    outside_value: float = 0.0


def _cubic_weight(distance: Array, a: float) -> Array:
    d = np.abs(distance)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))


def _positions(axis: _Axis, transform: str, real: type[np.floating]) -> Array:
    """Return where in the input each output element lies, computed in the precision `real`."""
    index, scale, last = np.arange(axis.new, dtype=real), real(axis.scale), real(axis.old - 1)
    if transform == "asymmetric":
        return index / scale
    if transform == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale
    if transform == "align_corners":
        return index * last / max(axis.new - 1, 1)
    if transform == _CROP:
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


def _taps(axis: _Axis, method: _Method) -> ops.Taps:
    if method.mode == "nearest":
        # Which element a position near a boundary picks depends on the precision, and runtimes use float32.
        rounding = _ROUNDINGS[method.rounding or ("ceil" if axis.scale < 1 else "floor")]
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
            _cubic_weight(distances, method.cubic_a) if method.mode == "cubic" else np.maximum(1 - abs(distances), 0)
        )
        if method.exclude_outside:
            weights = weights * ((indices >= 0) & (indices < axis.old))
        totals = weights.sum(1, keepdims=True)
        weights = weights / np.where(totals, totals, 1)
    return ops.Taps(axis.number, np.clip(indices, 0, axis.old - 1).astype(np.int64), weights)


def _resized(b: Builder, node: Node, x: Value, axes: Sequence[_Axis], method: _Method) -> Value:
    if method.mode != "nearest" and node.element(0).is_integer:
        raise NodeError(f"it interpolates {node.element(0).label} data", fix="cast the data to float first")
    if not all(axis.new > 0 and axis.scale > 0 and math.isfinite(axis.start + axis.end) for axis in axes):
        raise NodeError(f"it would resize to {[axis.new for axis in axes]}")
    axes = sorted(axis for axis in axes if axis != _Axis(axis.number, axis.old, axis.old, 1.0))
    if (longest := max((max(axis.old, axis.new) for axis in axes), default=0)) > limits.MAX_RESIZED_SIZE:
        raise NodeError(f"it resizes an axis of {longest:,} elements; the limit is {limits.MAX_RESIZED_SIZE:,}")
    tables = tuple(_taps(axis, method) for axis in axes)
    if x.dtype is DType.FLOAT:
        x = b.emit(ops.Interpolate(tables), x) if tables else x
    else:
        for table in tables:
            x = b.emit(ops.Gather(table.axis), x, b.constant(table.indices[:, 0]))
    for axis in axes if method.transform == _CROP else ():
        positions = _positions(axis, _CROP, np.float32)
        if (outside := (positions < 0) | (positions > axis.old - 1)).any():
            x = b.select(along(b, b.constant(outside), axis.number, x.rank), method.outside_value, x)
    return x


def _by_scales(x: Value, chosen: Sequence[int], scales: Sequence[float]) -> list[_Axis]:
    if len(scales) != len(chosen):
        raise NodeError(f"it has {len(scales)} scales for {len(chosen)} axes")
    sizes = [int(np.float32(x.shape[axis]) * np.float32(scale)) for axis, scale in zip(chosen, scales)]
    return [_Axis(axis, x.shape[axis], size, scale) for axis, size, scale in zip(chosen, sizes, scales)]


def _by_sizes(x: Value, chosen: Sequence[int], sizes: Sequence[int], policy: str) -> list[_Axis]:
    if len(sizes) != len(chosen):
        raise NodeError(f"it has {len(sizes)} sizes for {len(chosen)} axes")
    axes = [_Axis(axis, x.shape[axis], size, size / x.shape[axis]) for axis, size in zip(chosen, sizes)]
    if policy == "stretch":
        return axes
    scale = (min if policy == "not_larger" else max)(axis.scale for axis in axes)
    return [axis._replace(new=int(scale * axis.old + 0.5), scale=scale) for axis in axes]


@importer("Upsample", narrow=Narrow.KEPT)
def upsample(b: Builder, node: Node, x: Value, scales: Value | None = None) -> Value:
    factors = b.known(scales, "scales").ravel().tolist() if scales else node.reals("scales")
    mode = node.choice("mode", ("nearest", "linear", "bilinear"), "nearest").removeprefix("bi")
    return _resized(b, node, x, _by_scales(x, range(x.rank), factors), _Method(mode))


@importer("Resize", narrow=Narrow.KEPT)
def resize(
    b: Builder, node: Node, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value:
    if node.opset < 11 and scales is None and sizes is None:
        return upsample(b, node, x, roi)
    method = _Method(
        node.choice("mode", ("nearest", "linear", "cubic"), "nearest"),
        node.choice("coordinate_transformation_mode", _TRANSFORMS, "half_pixel"),
        node.choice("nearest_mode", _ROUNDINGS, "round_prefer_floor"),
        node.real("cubic_coeff_a", -0.75),
        node.flag("antialias"),
        node.flag("exclude_outside"),
        node.real("extrapolation_value", 0.0),
    )
    chosen = distinct_axes(node.integers("axes", range(x.rank)), x.rank)
    policy = node.choice("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"), "stretch")
    scales, sizes = (operand if operand and operand.size else None for operand in (scales, sizes))
    if scales and not sizes:
        axes = _by_scales(x, chosen, b.known(scales, "scales").ravel().tolist())
    elif sizes and not scales:
        axes = _by_sizes(x, chosen, integers(b, sizes, "sizes"), policy)
    else:
        raise NodeError("it needs either scales or sizes")
    if method.transform == _CROP and roi and roi.size:
        starts, ends = b.known(roi, "roi").reshape(2, len(axes)).tolist()
        axes = [axis._replace(start=start, end=end) for axis, start, end in zip(axes, starts, ends)]
    return _resized(b, node, x, axes, method)
