"""Convolutions and pools."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.onnx.importers.movement import padded
from ncc.compiler.frontends.onnx.importers.scatter import scatter_flat
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, check_table, check_unrolling, importer
from ncc.compiler.frontends.onnx.operands import integers, require_rank
from ncc.compiler.frontends.safe_sums import norm
from ncc.compiler.graph import Array, DType, Shape, Value
from ncc.compiler.numerics import ceil_div

_LARGEST_STEP = 2**24
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class Window(NamedTuple):
    kernel: Shape
    strides: Shape
    pads: ops.Pads
    dilations: Shape

    @property
    def spans(self) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations))


def stated_window(node: Node, kernel: Shape) -> Window:
    """Return the window with the pads that the node lists."""
    count = len(kernel)
    strides, dilations = node.integers("strides", [1] * count), node.integers("dilations", [1] * count)
    pads = node.integers("pads", [0] * 2 * count)
    if not len(strides) == len(dilations) == count == len(pads) / 2 or min(*kernel, *strides, *dilations) < 1:
        raise NodeError(
            f"its strides {list(strides)}, dilations {list(dilations)} and pads {list(pads)} "
            f"do not suit a kernel of {list(kernel)}"
        )
    if min(pads) < 0:
        raise NodeError(f"its pads {list(pads)} are negative")
    if max(*kernel, *strides, *dilations, *pads) > _LARGEST_STEP:
        raise NodeError(f"its kernel, strides, dilations and pads must each be at most {_LARGEST_STEP:,}")
    return Window(kernel, strides, tuple(zip(pads, pads[count:])), dilations)


def weights_kernel(node: Node, weights: Value) -> Shape:
    require_rank(weights, "weight tensor", 3)
    kernel = weights.shape[2:]
    if (stated := node.integers("kernel_shape", kernel)) != kernel:
        raise NodeError(f"its kernel_shape is {list(stated)}, but its weights have the shape {list(weights.shape)}")
    return kernel


def _auto_pad(node: Node, window: Window) -> str:
    mode = node.choice("auto_pad", _AUTO_PADS) if node.text("auto_pad", "") else "NOTSET"
    if mode == "VALID" and any(map(any, window.pads)):
        raise NodeError("it has pads, although its auto_pad is VALID")
    return mode


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _sliding_window(node: Node, x: Value, kernel: Shape) -> Window:
    require_rank(x, "input", len(kernel) + 2, len(kernel) + 2)
    window = stated_window(node, kernel)
    if x.data is not None:  # folding pads the constant, and visits each element of the kernel
        check_unrolling(math.prod(kernel))
        reaches = zip(x.shape[2:], window.spans, window.pads)
        check_table(math.prod(x.shape[:2]) * math.prod(size + span + sum(pad) for size, span, pad in reaches))
    if not (auto_pad := _auto_pad(node, window)).startswith("SAME"):
        return window
    totals = (span - 1 - (size - 1) % stride for size, span, stride in zip(x.shape[2:], window.spans, window.strides))
    return window._replace(pads=tuple(_halves(max(total, 0), auto_pad) for total in totals))


@importer("Conv")
def conv(b: Builder, node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    window = _sliding_window(node, x, weights_kernel(node, weights))
    op = ops.Conv(window.strides, window.pads, window.dilations, node.integer("group", 1))
    return b.emit(op, x, weights, bias or b.zeros(weights.shape[:1]))


@importer("ConvTranspose")
def conv_transpose(b: Builder, node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    window, groups = stated_window(node, weights_kernel(node, weights)), node.integer("group", 1)
    auto_pad, sizes, crops = _auto_pad(node, window), x.shape[2:], window.pads
    extras = node.integers("output_padding", [0] * len(sizes))
    full = [
        (n - 1) * s + span + extra
        for n, s, span, extra in zip(sizes, window.strides, window.spans, extras, strict=True)
    ]
    if node.has("output_shape") or auto_pad.startswith("SAME"):
        scaled = [min(size * stride, whole) for size, stride, whole in zip(sizes, window.strides, full)]
        wanted = node.integers("output_shape", scaled)[-len(sizes) :]
        totals = [whole - size for whole, size in zip(full, wanted, strict=True)]
        crops = tuple(_halves(total, auto_pad) if total >= 0 else (0, total) for total in totals)
    crops = tuple((before, after - extra) for (before, after), extra in zip(crops, extras))
    op = ops.ConvTranspose(window.strides, crops, window.dilations, groups)
    return b.emit(op, x, weights, bias or b.zeros([weights.shape[1] * groups]))


def _pool_windows(node: Node, x: Value) -> tuple[Window, Window]:
    """Return the stated window, and the same with the end pads that make room for `ceil_mode`'s last position."""
    window = _sliding_window(node, x, node.integers("kernel_shape"))
    if not node.flag("ceil_mode"):
        return window, window
    pads = []
    for size, span, stride, (before, after) in zip(x.shape[2:], window.spans, window.strides, window.pads):
        last_start = ceil_div(size + before + after - span, stride) * stride
        starts_inside = last_start < size + before
        pads.append((before, last_start + span - size - before if starts_inside else after))
    return window, window._replace(pads=tuple(pads))


@importer("AveragePool")
def average_pool(b: Builder, node: Node, x: Value) -> Value:
    stated, window = _pool_windows(node, x)
    with_pads = node.flag("count_include_pad")
    if with_pads and window != stated and max(window.dilations) > 1:
        raise NodeError(
            "ONNX's conformance tests and onnxruntime divide differently where a dilated window overhangs the input",
            fix="replace ceil_mode with explicit pads",
        )
    if not with_pads or not any(map(any, stated.pads)):
        return b.emit(ops.Pool(ops.PoolFn.MEAN, *window), x)
    if window == stated:
        return b.emit(ops.Pool(ops.PoolFn.MEAN_WITH_PADS, *window), x)
    # The stated pads count, and those that ceil_mode adds do not.
    added = tuple((0, after - stated_after) for (_, after), (_, stated_after) in zip(window.pads, stated.pads))
    op = ops.Pool(ops.PoolFn.MEAN, *window._replace(pads=added))
    return b.emit(op, padded(b, x, [(0, 0), (0, 0), *stated.pads]))


@importer("LpPool")
def lp_pool(b: Builder, node: Node, x: Value) -> Value:
    (_, window), p = _pool_windows(node, x), node.integer("p", 2)
    op = ops.Pool(ops.PoolFn.MEAN_WITH_PADS, *window)
    return b.mul(
        norm(b, x, p, range(2, x.rank), lambda powers: b.emit(op, powers)), math.prod(window.kernel) ** (1 / p)
    )


@importer("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, node: Node, x: Value) -> Value:
    return b.reduce(ops.ReduceFn.MAX if node.op_type == "GlobalMaxPool" else ops.ReduceFn.MEAN, x, range(2, x.rank))


@importer("GlobalLpPool")
def global_lp_pool(b: Builder, node: Node, x: Value) -> Value:
    return norm(b, x, node.integer("p", 2), range(2, x.rank))


class _Winners(NamedTuple):
    """What MaxPool notes with its indices: for each maximum, its place in the window, counted in row-major order."""

    places: Value
    window: Window
    source: Shape


@importer("MaxPool", narrow=Narrow.KEPT)
def max_pool(b: Builder, node: Node, x: Value) -> list[Value | Typed]:
    (_, window), column_major = _pool_windows(node, x), node.flag("storage_order")
    pooled = b.emit(ops.Pool(ops.PoolFn.MAX, *window), x)
    if not node.wants(1):
        return [pooled]
    spatial, count = x.shape[2:], math.prod(window.kernel)
    check_unrolling(count)
    check_table(pooled.size)
    grown = padded(b, x, [(0, 0), (0, 0), *window.pads], value=-math.inf)
    taps = np.array(list(np.ndindex(window.kernel))) * window.dilations
    seen = []
    for tap in taps.tolist():
        ranges = (range(t, t + (n - 1) * s + 1, s) for t, n, s in zip(tap, pooled.shape[2:], window.strides))
        seen.append(b.reshape(b.emit(ops.Slice((*map(range, x.shape[:2]), *ranges)), grown), (1, -1)))
    places = b.reshape(b.emit(ops.TopK(0, 1, largest=True, indices=True), b.concat(seen, 0)), pooled.shape)

    steps = [math.prod(spatial[:axis] if column_major else spatial[axis + 1 :]) for axis in range(len(spatial))]
    n, c, *cells = np.indices(pooled.shape, sparse=True)
    corners = (n * x.shape[1] + c) * math.prod(spatial)
    for cell, stride, (before, _), step in zip(cells, window.strides, window.pads, steps):
        corners = corners + (cell * stride - before) * step
    indices = b.add(b.emit(ops.Gather(0), b.constant(taps @ steps), places), corners)
    if not column_major:
        node.scope.notes[indices] = _Winners(places, window, x.shape)
    return [pooled, Typed(indices, Element.INT64)]


@importer("MaxUnpool")
def max_unpool(b: Builder, node: Node, x: Value, indices: Value, output_shape: Value | None = None) -> Value:
    window = stated_window(node, node.integers("kernel_shape"))
    steps = zip(x.shape[2:], window.strides, window.kernel, window.pads, strict=True)
    usual = (*x.shape[:2], *((size - 1) * stride + span - sum(pad) for size, stride, span, pad in steps))
    shape = tuple(integers(b, output_shape, "output_shape")) if output_shape else usual
    if indices.shape != x.shape:
        raise NodeError(f"its indices have the shape {list(indices.shape)}, and its input {list(x.shape)}")
    winners = node.scope.notes.get(indices)
    if not isinstance(winners, _Winners):
        return scatter_flat(b, b.zeros(shape), b.known(indices, "index tensor"), x, "none")
    kernel, strides, pads, _ = winners.window
    if winners.source != shape or not kernel == strides == winners.window.spans:
        raise NodeError(
            "its run-time indices must come from a MaxPool whose windows tile a tensor of its output's shape"
        )
    # Each cell becomes a window, on axes of its own, that holds its value at the winner's place.
    cells = (*x.shape[:2], *itertools.chain(*((size, 1) for size in x.shape[2:])))
    numbers = np.arange(math.prod(kernel)).reshape([dim for size in kernel for dim in (1, size)])
    chosen = b.binary(ops.BinaryFn.EQUAL, b.cast(b.reshape(winners.places, cells), DType.FLOAT), numbers)
    tiled = [size * span for size, span in zip(x.shape[2:], kernel)]
    spread = b.reshape(b.select(chosen, b.reshape(x, cells), 0), (*x.shape[:2], *tiled))
    fitted = [(-before, want - have + before) for (before, _), want, have in zip(pads, shape[2:], tiled)]
    return padded(b, spread, [(0, 0), (0, 0), *fitted])


@importer("Col2Im")
def col2im(b: Builder, node: Node, x: Value, image_shape: Value, block_shape: Value) -> Value:
    """Each element of a block is a channel, which a transposed convolution with a one-hot kernel puts in place."""
    require_rank(x, "input", 3, 3)
    image, window = (
        integers(b, image_shape, "image_shape"),
        stated_window(node, tuple(integers(b, block_shape, "block_shape"))),
    )
    counts, area = ops.window_counts((1, 1, *image), *window), math.prod(window.kernel)
    channels = x.shape[1] // area
    check_table(x.shape[1] * area)
    one_hot: Array = np.tile(np.eye(area, dtype=np.float32), (channels, 1)).reshape(-1, 1, *window.kernel)
    full = [(count - 1) * stride + span for count, stride, span in zip(counts, window.strides, window.spans)]
    crops = tuple((before, whole - size - before) for (before, _), whole, size in zip(window.pads, full, image))
    op = ops.ConvTranspose(window.strides, crops, window.dilations, channels)
    return b.emit(op, b.reshape(x, (*x.shape[:2], *counts)), b.constant(one_hot), b.zeros([channels]))
