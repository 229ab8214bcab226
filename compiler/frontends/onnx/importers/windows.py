"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integers, require_least_rank, require_rank, require_shape
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, importer
from ncc.compiler.frontends.recipes import pooling
from ncc.compiler.frontends.recipes.convolution import blocks_to_image, convolve, convolve_transposed
from ncc.compiler.frontends.recipes.safe_sums import norm
from ncc.compiler.frontends.recipes.scatter import scatter_flat
from ncc.compiler.frontends.recipes.windows import Window, halves
from ncc.compiler.graph import Shape, Value

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def stated_window(node: Node, kernel: Shape) -> Window:
    """Return the window with the pads that the node lists."""
    count = len(kernel)
    strides, dilations = node.integers("strides", [1] * count), node.integers("dilations", [1] * count)
    pads = node.integers("pads", [0] * 2 * count)
    if len(pads) != 2 * count:
        raise NodeError(f"its pads {list(pads)} do not suit a kernel of {list(kernel)}")
    return Window.of(kernel, strides, list(zip(pads, pads[count:])), dilations)


def weights_kernel(node: Node, weights: Value) -> Shape:
    require_least_rank(weights, "weight tensor", 3)
    kernel = weights.shape[2:]
    if (stated := node.integers("kernel_shape", kernel)) != kernel:
        raise NodeError(f"its kernel_shape is {list(stated)}, but its weights have the shape {list(weights.shape)}")
    return kernel


def _auto_pad(node: Node, window: Window) -> str:
    mode = node.choice("auto_pad", _AUTO_PADS) if node.text("auto_pad", "") else "NOTSET"
    if mode == "VALID" and window.is_padded:
        raise NodeError("it has pads, although its auto_pad is VALID")
    return mode


def _sliding_window(node: Node, x: Value, kernel: Shape) -> Window:
    require_rank(x, "input", len(kernel) + 2)
    window = stated_window(node, kernel)
    auto_pad = _auto_pad(node, window)
    return window.same(x.shape[2:], auto_pad == "SAME_LOWER") if auto_pad.startswith("SAME") else window


@importer("Conv")
def conv(b: Builder, node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    window = _sliding_window(node, x, weights_kernel(node, weights))
    return convolve(b, x, weights, bias, window, node.integer("group", 1))


@importer("ConvTranspose")
def conv_transpose(b: Builder, node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    window, sizes = stated_window(node, weights_kernel(node, weights)), x.shape[2:]
    auto_pad, extras = _auto_pad(node, window), node.integers("output_padding", [0] * len(sizes))
    full = [whole + extra for whole, extra in zip(window.covered(sizes), extras, strict=True)]
    wanted: Sequence[int] = [whole - sum(pad) for whole, pad in zip(full, window.pads)]
    if node.has("output_shape") or auto_pad.startswith("SAME"):
        scaled = [min(size * stride, whole) for size, stride, whole in zip(sizes, window.strides, full)]
        wanted = node.integers("output_shape", scaled)[-len(sizes) :]
        totals = [max(whole - size, 0) for whole, size in zip(full, wanted, strict=True)]
        window = window._replace(pads=tuple(halves(total, auto_pad != "SAME_UPPER") for total in totals))
    return convolve_transposed(b, x, weights, bias, window, node.integer("group", 1), wanted)


@importer("AveragePool")
def average_pool(b: Builder, node: Node, x: Value) -> Value:
    window = _sliding_window(node, x, node.integers("kernel_shape"))
    round_up, count_pads = node.flag("ceil_mode"), node.flag("count_include_pad")
    if count_pads and round_up and window.rounded_up(x.shape[2:]) != window and max(window.dilations) > 1:
        raise NodeError(
            "ONNX's conformance tests and onnxruntime divide differently where a dilated window overhangs the input",
            fix="replace ceil_mode with explicit pads",
        )
    return pooling.average_pool(b, x, window, round_up, count_pads)


def _pool_window(node: Node, x: Value) -> Window:
    window = _sliding_window(node, x, node.integers("kernel_shape"))
    return window.rounded_up(x.shape[2:]) if node.flag("ceil_mode") else window


@importer("LpPool")
def lp_pool(b: Builder, node: Node, x: Value) -> Value:
    return pooling.norm_pool(b, x, _pool_window(node, x), node.integer("p", 2))


@importer("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, node: Node, x: Value) -> Value:
    return b.reduce(ops.ReduceFn.MAX if node.op_type == "GlobalMaxPool" else ops.ReduceFn.MEAN, x, range(2, x.rank))


@importer("GlobalLpPool")
def global_lp_pool(b: Builder, node: Node, x: Value) -> Value:
    return norm(b, x, node.integer("p", 2), range(2, x.rank))


@importer("MaxPool", narrow=Narrow.KEPT)
def max_pool(b: Builder, node: Node, x: Value) -> list[Value | Typed]:
    window, column_major = _pool_window(node, x), node.flag("storage_order")
    pooled = pooling.max_pool(b, x, window)
    if not node.wants(1):
        return [pooled]
    winners = pooling.find_winners(b, x, window)
    indices = pooling.winner_indices(b, winners, column_major)
    if not column_major:
        node.scope.notes[indices] = winners
    return [pooled, Typed(indices, Element.INT64)]


@importer("MaxUnpool")
def max_unpool(b: Builder, node: Node, x: Value, indices: Value, output_shape: Value | None = None) -> Value:
    window = stated_window(node, node.integers("kernel_shape"))
    usual = (*x.shape[:2], *(whole - sum(pad) for whole, pad in zip(window.covered(x.shape[2:]), window.pads)))
    shape = tuple(known_integers(b, output_shape, "output_shape")) if output_shape else usual
    require_shape(indices, "index tensor", x.shape)
    if isinstance(winners := node.scope.notes.get(indices), pooling.Winners):
        return pooling.unpool(b, x, winners, shape)
    return scatter_flat(b, b.zeros(shape), b.known(indices, "index tensor"), x, "none")


@importer("Col2Im")
def col2im(b: Builder, node: Node, x: Value, image_shape: Value, block_shape: Value) -> Value:
    window = stated_window(node, tuple(known_integers(b, block_shape, "block_shape")))
    return blocks_to_image(b, x, known_integers(b, image_shape, "image_shape"), window)
