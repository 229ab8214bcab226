"""Convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integers, require_rank
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.recipes import pooling, sampling
from ncc.compiler.frontends.recipes.convolution import blocks_to_image, convolve, convolve_transposed
from ncc.compiler.frontends.recipes.shapes import padded
from ncc.compiler.frontends.recipes.windows import Window, halves, taps
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn


def _auto_pad(node: Layer) -> str:
    return node.choice("auto_pad", ("explicit", "notset", "valid", "same_upper", "same_lower"), "explicit")


def _stated_window(node: Layer, kernel: Sequence[int], spacing: str = "dilations") -> Window:
    """Return the window with the pads that the layer lists, unless its `auto_pad` overrides them."""
    strides, dilations = (node.integers(name, ()) or None for name in ("strides", spacing))
    before, after = (node.integers(name, ()) or (0,) * len(kernel) for name in ("pads_begin", "pads_end"))
    pads = list(zip(before, after, strict=True)) if _auto_pad(node) in ("explicit", "notset") else None
    return Window.of(kernel, strides, pads, dilations)


def _window(node: Layer, x: Value, kernel: Sequence[int], spacing: str = "dilations") -> Window:
    window, auto_pad = _stated_window(node, kernel, spacing), _auto_pad(node)
    return window.same(x.shape[2:], auto_pad == "same_lower") if auto_pad.startswith("same") else window


def _ungrouped(b: Builder, node: Layer, weights: Value) -> tuple[Value, int]:
    if not node.op_type.startswith("Group"):
        return weights, 1
    groups, share, *rest = weights.shape
    return b.reshape(weights, (groups * share, *rest)), groups


@importer("Convolution", "GroupConvolution")
def convolution(b: Builder, node: Layer, x: Value, weights: Value) -> Value:
    node.accept("output_padding")  # OpenVINO 2020 wrote zeros, and nothing reads them
    weights, groups = _ungrouped(b, node, weights)
    return convolve(b, x, weights, None, _window(node, x, weights.shape[2:]), groups)


@importer("BinaryConvolution")
def binary_convolution(b: Builder, node: Layer, x: Value, weights: Value) -> Value:
    """A bit of 1 stands for 1 and a bit of 0 for -1, in the data as in the weights."""
    node.choice("mode", ("xnor-popcount",))
    node.accept("output_padding", "input", "output")  # which repeat the shapes
    window = _window(node, x, weights.shape[2:])
    signs = b.select(b.binary(BinaryFn.GREATER, x, 0), b.constant(1.0), -1)
    signs = padded(b, signs, [(0, 0), (0, 0), *window.pads], value=node.real("pad_value"))
    unpadded = Window.of(window.kernel, window.strides, None, window.dilations)
    return convolve(b, signs, b.sub(b.mul(b.cast(weights, DType.FLOAT), 2), 1), None, unpadded)


@importer("ConvolutionBackpropData", "GroupConvolutionBackpropData")
def transposed_convolution(b: Builder, node: Layer, x: Value, weights: Value, size: Value | None = None) -> Value:
    weights, groups = _ungrouped(b, node, weights)
    window, auto_pad = _stated_window(node, weights.shape[2:]), _auto_pad(node)
    extras = node.integers("output_padding", ()) or (0,) * len(window.kernel)
    full = [whole + extra for whole, extra in zip(window.covered(x.shape[2:]), extras, strict=True)]
    if size is None:
        wanted = [whole - sum(pad) for whole, pad in zip(full, window.pads)]
    else:
        wanted = known_integers(b, size, "output shape", len(full))
        if auto_pad.startswith("same"):  # whose two kinds mean the opposite here
            cuts = (halves(max(whole - dim, 0), auto_pad == "same_upper") for whole, dim in zip(full, wanted))
            window = window._replace(pads=tuple(cuts))
    return convolve_transposed(b, x, weights, None, window, groups, wanted)


@importer("DeformableConvolution")
def deformable_convolution(
    b: Builder, node: Layer, x: Value, offsets: Value, weights: Value, mask: Value | None = None
) -> Value:
    if not node.flag("bilinear_interpolation_pad"):
        raise NodeError("it moves samples at the border inwards, where every framework pads with zeros")
    groups, sets = node.integer("group", 1), node.integer("deformable_group", 1)
    window = _window(node, x, weights.shape[2:])
    return sampling.deformable_convolve(b, x, weights, offsets, None, mask, window, groups, sets)


def _pool_window(node: Layer, x: Value) -> tuple[Window, bool]:
    """Return the window, and whether sizes round up."""
    window = _window(node, x, node.integers("kernel"))
    window.check_input(x)
    rounding = node.choice("rounding_type", ("floor", "ceil", "ceil_torch"), "floor")
    if _auto_pad(node).startswith("same"):
        return window, False
    if rounding == "ceil":
        window.check_last_position(x.shape[2:])
    return window, rounding != "floor"


@importer("MaxPool")
def max_pool(b: Builder, node: Layer, x: Value) -> list[Value]:
    node.accept("index_element_type", "exclude-pad")
    (window, round_up), axis = _pool_window(node, x), normalize_axis(node.integer("axis", 0), x.rank)
    maxima = pooling.max_pool(b, x, window, round_up)
    if not node.wants(1):
        return [maxima]
    indices = pooling.winner_indices(
        b, pooling.find_winners(b, x, window.rounded_up(x.shape[2:]) if round_up else window)
    )
    return [maxima, b.binary(BinaryFn.FLOOR_MOD, indices, math.prod(x.shape[axis:])) if axis else indices]


@importer("AvgPool")
def average_pool(b: Builder, node: Layer, x: Value) -> Value:
    window, round_up = _pool_window(node, x)
    count_pads = not node.flag("exclude_pad" if node.has("exclude_pad") else "exclude-pad", None)
    if count_pads and round_up and window.is_padded:  # unlike in Caffe and ONNX, what rounding up adds counts too
        window, round_up = window.rounded_up(x.shape[2:]), False
    return pooling.average_pool(b, x, window, round_up, count_pads)


@importer("AdaptiveAvgPool", "AdaptiveMaxPool")
def adaptive_pool(b: Builder, node: Layer, x: Value, size: Value) -> Value:
    node.accept("index_element_type")
    fn = ops.PoolFn.MEAN if node.op_type == "AdaptiveAvgPool" else ops.PoolFn.MAX
    return pooling.adaptive_pool(b, x, known_integers(b, size, "output shape", x.rank - 2), fn)


@importer("ExtractImagePatches")
def image_patches(b: Builder, node: Layer, x: Value) -> Value:
    require_rank(x, "input", 4)
    return b.concat(taps(b, x, _window(node, x, node.integers("sizes"), "rates")), 1)


@importer("Col2Im")
def col2im(b: Builder, node: Layer, x: Value, image: Value, kernel: Value) -> Value:
    window = _stated_window(node, known_integers(b, kernel, "kernel size", 2))
    picture = blocks_to_image(b, b.with_rank(x, 3), known_integers(b, image, "output size", 2), window)
    return b.reshape(picture, picture.shape[3 - x.rank :])
