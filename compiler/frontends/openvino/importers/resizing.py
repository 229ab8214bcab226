"""Resizing and sampling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import distinct_axes, known_integers
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.recipes import sampling
from ncc.compiler.frontends.recipes.resizing import ROUNDINGS, Axis, Method, by_sizes, resized
from ncc.compiler.frontends.recipes.shapes import padded
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import ReduceFn

_MODES = ("nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow")
_TRANSFORMS = ("half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn", "align_corners")
_SLACK = 1e-6  # added to a scale, so that 1/3 of 9 is 3


@importer("Interpolate")
def interpolate(
    b: Builder, node: Layer, x: Value, first: Value, second: Value | None = None, third: Value | None = None
) -> Value:
    """The operands are the sizes in opset 1; sizes, scales and axes from opset 4; one of the two and axes from 11."""
    before, after = ([*node.integers(name, ()), *[0] * x.rank][: x.rank] for name in ("pads_begin", "pads_end"))
    x = padded(b, x, list(zip(before, after)))
    if node.opset < 4:
        chosen = distinct_axes(node.integers("axes"), x.rank)
        axes, method = by_sizes(x, chosen, known_integers(b, first, "sizes")), _first_method(node)
    else:
        sizes, scales, listed = (first, second, third) if node.opset < 11 else (first, first, second)
        chosen = distinct_axes(known_integers(b, listed, "axes") if listed else range(x.rank), x.rank)
        if node.choice("shape_calculation_mode", ("sizes", "scales")) == "sizes":
            axes = by_sizes(x, chosen, known_integers(b, sizes, "sizes"))
        else:
            axes = _by_scales(b, x, chosen, scales)
        method = _method(node, axes)
        if method.antialias:  # Pillow knows only sizes
            axes = by_sizes(x, chosen, [axis.new for axis in axes])
    if x.dtype is not DType.FLOAT and method.mode != "nearest":
        raise NodeError("it blends integers", fix="convert the data to floats before it is resized")
    return resized(b, x, axes, method)


def _by_scales(b: Builder, x: Value, chosen: Sequence[int], scales: Value | None) -> list[Axis]:
    if scales is None:
        raise NodeError("it has no scales")
    factors = b.known(scales, "list of scales").ravel()
    sizes = (factors + np.float32(_SLACK)) * np.array([x.shape[axis] for axis in chosen], np.float32)
    return [Axis(*each) for each in zip(chosen, (x.shape[axis] for axis in chosen), map(int, sizes), factors.tolist())]


def _first_method(node: Layer) -> Method:
    mode = node.choice("mode", ("nearest", "linear", "cubic"))
    node.accept("antialias")  # OpenVINO never applies it in this version
    return Method(mode, "align_corners" if node.flag("align_corners", True) else "asymmetric")


def _method(node: Layer, axes: Sequence[Axis]) -> Method:
    mode = node.choice("mode", _MODES)
    transform = node.choice("coordinate_transformation_mode", _TRANSFORMS, "half_pixel")
    rounding = node.choice("nearest_mode", [*ROUNDINGS, "simple"], "round_prefer_floor")
    cubic_a, antialias = node.real("cube_coeff", -0.75), node.flag("antialias")
    if mode.endswith("pillow"):
        filter_name = mode.removeprefix("bi").removesuffix("_pillow")
        return Method(filter_name, "half_pixel", cubic_a=cubic_a, antialias=True, exclude_outside=True)
    if mode == "linear" and antialias and min(axis.scale for axis in axes) < 1:
        raise NodeError("OpenVINO's devices disagree on its antialias", fix="export it with the mode bilinear_pillow")
    return Method(mode.removesuffix("_onnx"), transform, None if rounding == "simple" else rounding, cubic_a)


@importer("GridSample")
def grid_sample(b: Builder, node: Layer, x: Value, grid: Value) -> Value:
    mode = node.choice("mode", ("nearest", "bilinear", "bicubic"), "bilinear").removeprefix("bi")
    outside = node.choice("padding_mode", ("zeros", "border", "reflection"), "zeros")
    return sampling.grid_sample(b, x, grid, mode, outside, node.flag("align_corners"))


@importer("ROIAlign")
def roi_align(b: Builder, node: Layer, x: Value, rois: Value, pictures: Value) -> Value:
    bins, ratio = (node.integer("pooled_h"), node.integer("pooled_w")), node.integer("sampling_ratio")
    aligned = node.choice("aligned_mode", ("asymmetric", "half_pixel_for_nn", "half_pixel"), "asymmetric")
    fn = ReduceFn.MAX if node.choice("mode", ("avg", "max")) == "max" else ReduceFn.MEAN
    rois = b.mul(b.add(rois, 0.5) if aligned == "half_pixel" else rois, node.real("spatial_scale"))
    return sampling.roi_align(b, x, rois, pictures, bins, ratio, aligned != "asymmetric", fn)
