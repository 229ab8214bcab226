"""Convolutions. TensorFlow's filters are [*kernel, inputs, outputs]."""

from __future__ import annotations

import math

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tensorflow.importers.layout import (
    Layout,
)
from ncc.compiler.frontends.tensorflow.importers.movement import padded
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import (
    importer,
    known_integers,
    require_rank,
)
from ncc.compiler.graph import Value


@importer("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convolve(b: Builder, node: Node, x: Value, filters: Value) -> Value:
    layout = Layout(b, node)
    data = layout.enter(x)
    weights, groups = _weights(b, node, filters, layout.rank, data.shape[1])
    strides, dilations = layout.strides(), layout.dilations()
    pads = layout.pads(data.shape[2:], weights.shape[2:], strides, dilations)
    bias = b.zeros(weights.shape[:1])
    return layout.leave(b.emit(ops.Conv(strides, pads, dilations, groups), data, weights, bias))


@importer("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def convolve_transposed(b: Builder, node: Node, sizes: Value, filters: Value, x: Value) -> Value:
    """The gradient of a convolution whose input has the shape `sizes`."""
    layout = Layout(b, node)
    data = layout.enter(x)
    require_rank(filters, "filter", layout.rank)
    listed = known_integers(b, sizes, "output shape")
    if len(listed) == layout.rank - 2:
        shape = (data.shape[0], filters.shape[-2], *listed)
    else:
        shape = layout.ordered(listed, "output shape")
    weights, groups = _weights(b, node, filters, layout.rank, shape[1])
    kernel, strides, dilations = weights.shape[2:], layout.strides(), layout.dilations()
    pads = layout.pads(shape[2:], kernel, strides, dilations)
    if (shape[0], *ops.window_counts(shape, kernel, strides, pads, dilations)) != (data.shape[0], *data.shape[2:]):
        raise NodeError(f"its output shape {listed} does not suit an input of {list(x.shape)}")
    full = ((n - 1) * s + (k - 1) * d + 1 for n, k, s, d in zip(data.shape[2:], kernel, strides, dilations))
    crops = tuple((before, whole - before - size) for (before, _), whole, size in zip(pads, full, shape[2:]))
    return layout.leave(
        b.emit(ops.ConvTranspose(strides, crops, dilations, groups), data, weights, b.zeros([shape[1]]))
    )


@importer("ExtractImagePatches")
def extract_patches(b: Builder, node: Node, x: Value) -> Value:
    layout = Layout(b, node)
    shape = layout.enter(x).shape
    kernel, rates = (layout.spatial(node.integers(key), key) for key in ("ksizes", "rates"))
    strides = layout.strides()
    pads = layout.pads(shape[2:], kernel, strides, rates)
    counts = ops.window_counts(shape, kernel, strides, pads, rates)
    if kernel == strides and rates == (1, 1) and x.shape[1:3] == (counts[0] * kernel[0], counts[1] * kernel[1]):
        tiles = b.reshape(x, (shape[0], counts[0], kernel[0], counts[1], -1))
        return b.reshape(b.transpose(tiles, (0, 1, 3, 2, 4)), (shape[0], *counts, -1))
    if math.prod(kernel) > limits.MAX_NODES:
        raise NodeError(f"its {list(kernel)} patches pass the limit of {limits.MAX_NODES:,} nodes")
    parts = [padded(b, x, ops.Pad(((0, 0), *pads, (0, 0))))]
    for axis, (k, rate, stride, count) in enumerate(zip(kernel, rates, strides, counts), 1):
        starts = range(0, k * rate, rate)
        parts = [b.slice(part, axis, at, at + (count - 1) * stride + 1, stride) for part in parts for at in starts]
    return b.concat(parts, 3)


def _weights(b: Builder, node: Node, filters: Value, rank: int, channels: int) -> tuple[Value, int]:
    """Return the weights as [outputs, inputs of one group, *kernel], and the number of groups."""
    require_rank(filters, "filter", rank)
    *kernel, depth, _ = filters.shape
    depthwise = "Depthwise" in node.op
    if not filters.size or channels % depth or channels < 1 or (depthwise and channels != depth):
        raise NodeError(f"its input has {channels} channels, but its filter {list(filters.shape)} takes {depth}")
    if depthwise:
        filters = b.reshape(filters, (*kernel, 1, -1))
    return b.transpose(filters, (rank - 1, rank - 2, *range(rank - 2))), channels // filters.shape[-2]
