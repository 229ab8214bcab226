"""Convolutions, pools, and the layers that change the size of a picture."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.attributes import one_of, wrong_type
from ncc.compiler.frontends.importing.operands import (
    require_rank,
)
from ncc.compiler.frontends.keras.importers.activations import activation
from ncc.compiler.frontends.keras.node import Node, importer, in_ranks
from ncc.compiler.frontends.recipes import (
    convolution,
    pooling,
    shapes,
)
from ncc.compiler.frontends.recipes.image_resizing import filter_images, resize_images
from ncc.compiler.frontends.recipes.shapes import to_channels_first, to_channels_last
from ncc.compiler.frontends.recipes.windows import Window
from ncc.compiler.graph import Shape, Value
from ncc.compiler.ops import ReduceFn

_METHODS = ("nearest", "bilinear", "bicubic", "area")
_FILTERS = ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")


def is_channels_first(node: Node) -> bool:
    return node.choice("data_format", ("channels_last", "channels_first"), "channels_last") == "channels_first"


def spatial_rank(node: Node) -> int:
    digit = re.search(r"(\d)D", node.op_type)
    return int(digit[1]) if digit else 2


def enter(b: Builder, node: Node, x: Value) -> Value:
    """Return the input with its channels first."""
    require_rank(x, "input", spatial_rank(node) + 2)
    return x if is_channels_first(node) else to_channels_first(b, x)


def leave(b: Builder, node: Node, x: Value) -> Value:
    return x if is_channels_first(node) else to_channels_last(b, x)


def window_of(node: Node, size: Shape, kernel_key: str = "kernel_size") -> Window:
    count = len(size)
    kernel = node.sizes(kernel_key, count)
    strides = node.sizes("strides", count) if node.has("strides") else kernel
    window = Window.of(kernel, strides, None, node.sizes("dilation_rate", count, 1))
    padding = node.choice("padding", ("valid", "same", "causal"))
    if padding == "causal":
        return window._replace(pads=tuple((span - 1, 0) for span in window.spans))
    return window.same(size) if padding == "same" else window


def _kernel(b: Builder, node: Node, window: Window, channels: int, depthwise: bool = False) -> tuple[Value, int]:
    weights, groups = convolution.filter_weights(b, node.weight(b, "kernel"), channels, depthwise)
    if weights.shape[2:] != window.kernel:
        raise NodeError(f"its kernel_size is {list(window.kernel)}, and its weights have {list(weights.shape[2:])}")
    return weights, groups


def _finished(b: Builder, node: Node, x: Value) -> Value:
    if node.has("filters"):
        node.option("filters", (x.shape[1],))
    return activation(b, node)(leave(b, node, x))


@importer(*in_ranks("Conv{}"), "DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D")
def convolve(b: Builder, node: Node, x: Value) -> Value:
    data, is_plain = enter(b, node, x), node.op_type.startswith("Conv")
    window, bias = window_of(node, data.shape[2:]), node.optional_weight(b, "bias")
    weights, groups = _kernel(b, node, window, data.shape[1], depthwise=not is_plain)
    node.option("groups", (groups if is_plain else 1,), 1)
    if not is_plain:
        node.option("depth_multiplier", (weights.shape[0] // groups,), 1)
    if pointwise := node.optional_weight(b, "pointwise_kernel"):
        data = convolution.convolve(b, data, weights, None, window, groups)
        weights, groups = convolution.filter_weights(b, pointwise, data.shape[1])
        window = Window.of(weights.shape[2:])
    return _finished(b, node, convolution.convolve(b, data, weights, bias, window, groups))


@importer(*in_ranks("Conv{}Transpose"))
def convolve_transposed(b: Builder, node: Node, x: Value) -> Value:
    data = enter(b, node, x)
    node.option("groups", (1,), 1)
    counts, is_same = data.shape[2:], node.choice("padding", ("valid", "same")) == "same"
    window = window_of(node, counts)
    if node.has("output_padding"):
        ends = zip(window.covered(counts), window.spans, node.sizes("output_padding", len(counts)))
        size = tuple(whole - span // 2 * 2 * is_same + more for whole, span, more in ends)
    else:
        steps = zip(counts, window.strides, window.spans)
        size = tuple(count * stride + max(span - stride, 0) * (not is_same) for count, stride, span in steps)
    weights, _ = _kernel(b, node, window, node.integer("filters"))
    bias = node.optional_weight(b, "bias")
    return _finished(b, node, convolution.convolve_transposed(b, data, weights, bias, window_of(node, size), size=size))


@importer(*in_ranks("MaxPooling{}", "AveragePooling{}"))
def pool(b: Builder, node: Node, x: Value) -> Value:
    data, recipe = enter(b, node, x), pooling.max_pool if "Max" in node.op_type else pooling.average_pool
    return leave(b, node, recipe(b, data, window_of(node, data.shape[2:], "pool_size")))


@importer(*in_ranks("GlobalMaxPooling{}", "GlobalAveragePooling{}"))
def global_pool(b: Builder, node: Node, x: Value) -> Value:
    fn = ReduceFn.MAX if "Max" in node.op_type else ReduceFn.MEAN
    return b.reduce(fn, x, _spatial_axes(node, x), node.flag("keepdims"))


def _spatial_axes(node: Node, x: Value) -> range:
    require_rank(x, "input", spatial_rank(node) + 2)
    return range(2, x.rank) if is_channels_first(node) else range(1, x.rank - 1)


@importer(*in_ranks("ZeroPadding{}", "Cropping{}"), any_type=True)
def change_margins(b: Builder, node: Node, x: Value) -> Value:
    key, sign = ("padding", 1) if node.op_type.startswith("Zero") else ("cropping", -1)
    axes, margins = _spatial_axes(node, x), np.array(node.stored(key))
    if margins.dtype.kind != "i" or margins.size != 2 * len(axes) or margins.min() < 0:
        raise wrong_type(key, f"{len(axes)} pairs of sizes")
    pairs = dict(zip(axes, (sign * margins).reshape(-1, 2).tolist()))
    return shapes.padded(b, x, [pairs.get(axis, (0, 0)) for axis in range(x.rank)])


def resized(b: Builder, x: Value, size: Sequence[int], method: str, antialias: bool = False) -> Value:
    """`tf.image.resize`, of channels-last pictures."""
    one_of("interpolation", method, (*_METHODS, *_FILTERS))
    require_rank(x, "input", 4)
    name = {"bilinear": "triangle", "bicubic": "keyscubic"}.get(method) if antialias else None
    if not name and method in _METHODS:
        return resize_images(b, x, size, method, half_pixel=method != "area")
    factors = np.array(size, np.float32) / np.array(x.shape[1:3], np.float32)
    return filter_images(b, x, size, factors, np.zeros(2), name or method, antialias)


def _as_picture(b: Builder, node: Node, x: Value, change: Callable[[Value], Value]) -> Value:
    require_rank(x, "input", 4)
    return to_channels_first(b, change(to_channels_last(b, x))) if is_channels_first(node) else change(x)


@importer(*in_ranks("UpSampling{}"))
def upsample(b: Builder, node: Node, x: Value) -> Value:
    axes = _spatial_axes(node, x)
    factors = node.sizes("size", len(axes))
    if len(axes) == 2:
        size = [x.shape[axis] * factor for axis, factor in zip(axes, factors)]
        return _as_picture(b, node, x, lambda picture: resized(b, picture, size, node.text("interpolation", "nearest")))
    for axis, factor in zip(axes, factors):
        copies = shapes.tiled(
            b, shapes.unsqueezed(b, x, [axis + 1]), [1] * (axis + 1) + [factor] + [1] * (x.rank - axis - 1)
        )
        x = b.reshape(copies, (*x.shape[:axis], -1, *x.shape[axis + 1 :]))
    return x


def _middle(b: Builder, x: Value, size: Sequence[int]) -> Value:
    for axis, kept in enumerate(size, 1):
        start = (x.shape[axis] - kept) // 2
        x = b.slice(x, axis, start, start + kept)
    return x


@importer("Resizing")
def resize(b: Builder, node: Node, x: Value) -> Value:
    height, width = node.integer("height"), node.integer("width")
    node.option("pad_to_aspect_ratio", (False,), False)
    node.accept("fill_mode", "fill_value")  # of that padding

    def change(picture: Value) -> Value:
        if node.flag("crop_to_aspect_ratio"):
            _, rows, columns, _ = picture.shape
            picture = _middle(b, picture, (min(columns * height // width, rows), min(rows * width // height, columns)))
        return resized(b, picture, (height, width), node.text("interpolation"), node.flag("antialias"))

    return _as_picture(b, node, x, change)


@importer("CenterCrop")
def centre_crop(b: Builder, node: Node, x: Value) -> Value:
    size = node.integer("height"), node.integer("width")
    if not all(0 < kept <= x.shape[axis] for kept, axis in zip(size, _spatial_axes(node, x))):
        raise NodeError(f"its input {list(x.shape)} is smaller than its result, so it would resize as well")
    return _as_picture(b, node, x, lambda picture: _middle(b, picture, size))
