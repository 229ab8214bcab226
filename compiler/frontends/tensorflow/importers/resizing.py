"""Resizing."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import known_integers
from ncc.compiler.frontends.recipes.image_resizing import FILTERS, filter_images, resize_images
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value

_METHODS = {
    "ResizeNearestNeighbor": "nearest",
    "ResizeBilinear": "bilinear",
    "ResizeBicubic": "bicubic",
    "ResizeArea": "area",
}


@importer(*_METHODS)
def resize(b: Builder, node: Node, x: Value, size: Value) -> Value:
    corners, half_pixel = node.flag("align_corners"), node.op != "ResizeArea" and node.flag("half_pixel_centers")
    return resize_images(b, x, known_integers(b, size, "size", 2), _METHODS[node.op], corners, half_pixel)


@importer("ScaleAndTranslate")
def scale_and_translate(b: Builder, node: Node, x: Value, size: Value, scale: Value, translation: Value) -> Value:
    """What tf.image.resize writes for antialiasing, and for its Lanczos, Gaussian and Mitchell kernels."""
    name, antialias = node.choice("kernel_type", FILTERS, "lanczos3"), node.flag("antialias", True)
    factors, shifts = b.known(scale, "scale").reshape(2), b.known(translation, "translation").reshape(2)
    return filter_images(b, x, known_integers(b, size, "size", 2), factors, shifts, name, antialias)
