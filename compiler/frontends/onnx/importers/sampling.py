"""Reading a picture at positions that are computed at run time."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integers
from ncc.compiler.frontends.onnx.importers.windows import stated_window, weights_kernel
from ncc.compiler.frontends.onnx.node import Node, importer
from ncc.compiler.frontends.recipes import sampling
from ncc.compiler.graph import Value
from ncc.compiler.ops import ReduceFn


@importer("GridSample")
def grid_sample(b: Builder, node: Node, x: Value, grid: Value) -> Value:
    mode = node.choice("mode", ("nearest", "linear", "cubic", "bilinear", "bicubic"), "linear").removeprefix("bi")
    outside = node.choice("padding_mode", ("zeros", "border", "reflection"), "zeros")
    return sampling.grid_sample(b, x, grid, mode, outside, node.flag("align_corners"))


@importer("AffineGrid")
def affine_grid(b: Builder, node: Node, theta: Value, size: Value) -> Value:
    batch, _, *extent = known_integers(b, size, "size")
    return sampling.affine_grid(b, theta, batch, extent, node.flag("align_corners"))


@importer("DeformConv")
def deform_conv(
    b: Builder,
    node: Node,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
) -> Value:
    window, sets = stated_window(node, weights_kernel(node, weights)), node.integer("offset_group", 1)
    return sampling.deformable_convolve(b, x, weights, offsets, bias, mask, window, node.integer("group", 1), sets)


@importer("RoiAlign")
def roi_align(b: Builder, node: Node, x: Value, rois: Value, pictures: Value) -> Value:
    bins, ratio = (node.integer("output_height", 1), node.integer("output_width", 1)), node.integer("sampling_ratio", 0)
    if ratio < 1:
        raise NodeError(
            "its number of samples depends on each region's size", fix="export it with a sampling_ratio of 2"
        )
    usual = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    centred = node.choice("coordinate_transformation_mode", ("half_pixel", "output_half_pixel"), usual) == "half_pixel"
    fn = ReduceFn.MAX if node.choice("mode", ("avg", "max"), "avg") == "max" else ReduceFn.MEAN
    return sampling.roi_align(b, x, b.mul(rois, node.real("spatial_scale", 1.0)), pictures, bins, ratio, centred, fn)
