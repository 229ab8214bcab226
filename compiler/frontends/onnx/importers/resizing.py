"""Resize and Upsample."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import distinct_axes, known_integers
from ncc.compiler.frontends.onnx.node import Narrow, Node, importer
from ncc.compiler.frontends.recipes.resizing import (
    CROP,
    ROUNDINGS,
    TRANSFORMS,
    Axis,
    Method,
    by_scales,
    by_sizes,
    resized,
)
from ncc.compiler.graph import Value


@importer("Upsample", narrow=Narrow.KEPT)
def upsample(b: Builder, node: Node, x: Value, scales: Value | None = None) -> Value:
    factors = b.known(scales, "scales").ravel().tolist() if scales else node.reals("scales")
    mode = node.choice("mode", ("nearest", "linear", "bilinear"), "nearest").removeprefix("bi")
    return _resized(b, node, x, by_scales(x, range(x.rank), factors), Method(mode))


@importer("Resize", narrow=Narrow.KEPT)
def resize(
    b: Builder, node: Node, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value:
    if node.opset < 11 and scales is None and sizes is None:
        return upsample(b, node, x, roi)
    method = Method(
        node.choice("mode", ("nearest", "linear", "cubic"), "nearest"),
        node.choice("coordinate_transformation_mode", TRANSFORMS, "half_pixel"),
        node.choice("nearest_mode", ROUNDINGS, "round_prefer_floor"),
        node.real("cubic_coeff_a", -0.75),
        node.flag("antialias"),
        node.flag("exclude_outside"),
        node.real("extrapolation_value", 0.0),
    )
    chosen = distinct_axes(node.integers("axes", range(x.rank)), x.rank)
    policy = node.choice("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"), "stretch")
    scales, sizes = (operand if operand and operand.size else None for operand in (scales, sizes))
    if scales and not sizes:
        axes = by_scales(x, chosen, b.known(scales, "scales").ravel().tolist())
    elif sizes and not scales:
        axes = by_sizes(x, chosen, known_integers(b, sizes, "sizes"), policy)
    else:
        raise NodeError("it needs either scales or sizes")
    if method.transform == CROP and roi and roi.size:
        starts, ends = b.known(roi, "roi").reshape(2, len(axes)).tolist()
        axes = [axis._replace(start=start, end=end) for axis, start, end in zip(axes, starts, ends)]
    return _resized(b, node, x, axes, method)


def _resized(b: Builder, node: Node, x: Value, axes: Sequence[Axis], method: Method) -> Value:
    if method.mode != "nearest" and node.element(0).is_integer:
        raise NodeError(f"it interpolates {node.element(0).label} data", fix="cast the data to float first")
    return resized(b, x, axes, method)
