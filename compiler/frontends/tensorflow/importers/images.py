"""The ops of tf.image that stay in front of a network, and grey-scale morphology."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integers, require_rank
from ncc.compiler.frontends.recipes.colours import from_hsv, to_hsv
from ncc.compiler.frontends.recipes.image_resizing import crop_images
from ncc.compiler.frontends.recipes.image_warping import crop_at_run_time, projected
from ncc.compiler.frontends.recipes.pooling import max_pool
from ncc.compiler.frontends.recipes.shapes import split_by
from ncc.compiler.frontends.tensorflow.importers.layout import Layout
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value
from ncc.compiler.ops import ReduceFn


@importer("AdjustContrastv2")
def adjust_contrast(b: Builder, node: Node, x: Value, factor: Value) -> Value:
    mean = b.reduce(ReduceFn.MEAN, x, [-3, -2])
    return b.add(b.mul(b.sub(x, mean), factor), mean)


@importer("CropAndResize")
def crop_and_resize(b: Builder, node: Node, x: Value, boxes: Value, box_images: Value, size: Value) -> Value:
    nearest = node.choice("method", ("bilinear", "nearest"), "bilinear") == "nearest"
    sizes, outside = known_integers(b, size, "size", 2), node.real("extrapolation_value", 0)
    if boxes.data is None or box_images.data is None:
        return crop_at_run_time(b, x, boxes, box_images, sizes, nearest, outside)
    corners = boxes.data.reshape(-1, 2, 2)
    return crop_images(
        b, x, corners, known_integers(b, box_images, "list of images", len(corners)), sizes, nearest, outside
    )


@importer("ImageProjectiveTransform", "ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def project(
    b: Builder, node: Node, x: Value, transforms: Value, size: Value | None = None, fill: Value | None = None
) -> Value:
    nearest = node.choice("interpolation", ("NEAREST", "BILINEAR")) == "NEAREST"
    fill_mode = node.choice("fill_mode", ("CONSTANT", "NEAREST", "REFLECT", "WRAP"), "CONSTANT")
    sizes = known_integers(b, size, "output shape", 2) if size else x.shape[1:3]
    return projected(b, x, transforms, sizes, nearest, fill_mode, fill or b.constant(0.0))


@importer("Dilation2D")
def dilation(b: Builder, node: Node, x: Value, element: Value) -> Value:
    """A flat structuring element, the usual kind, makes it a max pool and an offset. Erosion is built from it."""
    layout = Layout(b, node)
    data, heights = layout.enter(x), b.known(element, "filter")
    require_rank(element, "filter", 3)
    if (heights != heights[0, 0]).any():
        raise NodeError("its filter is not flat", fix="use a filter with one value for each channel")
    kernel, strides, rates = element.shape[:2], layout.strides(), layout.spatial(node.integers("rates"), "rates")
    return b.add(layout.leave(max_pool(b, data, layout.window(data.shape[2:], kernel, strides, rates))), heights[0, 0])


@importer("RGBToHSV")
def rgb_to_hsv(b: Builder, node: Node, x: Value) -> Value:
    return b.concat(to_hsv(b, x), -1)


@importer("HSVToRGB")
def hsv_to_rgb(b: Builder, node: Node, x: Value) -> Value:
    return from_hsv(b, *split_by(b, x, -1, [1] * 3))


@importer("AdjustHue", "AdjustSaturation")
def adjust_colours(b: Builder, node: Node, x: Value, amount: Value) -> Value:
    hue, saturation, value = to_hsv(b, x)
    if node.op == "AdjustHue":
        return from_hsv(b, b.add(hue, amount), saturation, value)
    return from_hsv(b, hue, b.emit(ops.Clip(0, 1), b.mul(saturation, amount)), value)
