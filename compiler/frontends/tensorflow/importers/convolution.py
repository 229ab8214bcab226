"""Convolutions. TensorFlow's filters are [*kernel, inputs, outputs]."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integers, require_rank
from ncc.compiler.frontends.recipes import convolution
from ncc.compiler.frontends.recipes.convolution import filter_weights
from ncc.compiler.frontends.recipes.windows import taps
from ncc.compiler.frontends.tensorflow.importers.layout import Layout
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value


@importer("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convolve(b: Builder, node: Node, x: Value, filters: Value) -> Value:
    layout = Layout(b, node)
    data = layout.enter(x)
    require_rank(filters, "filter", layout.rank)
    weights, groups = filter_weights(b, filters, data.shape[1], "Depthwise" in node.op)
    window = layout.window(data.shape[2:], weights.shape[2:], layout.strides(), layout.dilations())
    return layout.leave(convolution.convolve(b, data, weights, None, window, groups))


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
    weights, groups = filter_weights(b, filters, shape[1], "Depthwise" in node.op)
    window = layout.window(shape[2:], weights.shape[2:], layout.strides(), layout.dilations())
    if (shape[0], *ops.window_counts(shape, *window)) != (data.shape[0], *data.shape[2:]):
        raise NodeError(f"its output shape {listed} does not suit an input of {list(x.shape)}")
    return layout.leave(convolution.convolve_transposed(b, data, weights, None, window, groups, shape[2:]))


@importer("ExtractImagePatches")
def extract_patches(b: Builder, node: Node, x: Value) -> Value:
    layout = Layout(b, node)
    data = layout.enter(x)
    kernel, rates = (layout.spatial(node.integers(key), key) for key in ("ksizes", "rates"))
    window = layout.window(data.shape[2:], kernel, layout.strides(), rates)
    counts = ops.window_counts(data.shape, *window)
    if kernel == window.strides == window.spans and x.shape[1:3] == window.covered(counts):
        tiles = b.reshape(x, (x.shape[0], counts[0], kernel[0], counts[1], -1))
        return b.reshape(b.transpose(tiles, (0, 1, 3, 2, 4)), (x.shape[0], *counts, -1))
    return layout.leave(b.concat(taps(b, data, window), 1))
