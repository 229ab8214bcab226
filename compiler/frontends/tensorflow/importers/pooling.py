"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import known_integers
from ncc.compiler.frontends.recipes.pooling import average_pool, max_pool
from ncc.compiler.frontends.tensorflow.importers.layout import Layout
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value
from ncc.compiler.ops import ReduceFn


@importer("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(b: Builder, node: Node, x: Value) -> Value:
    return _pool(b, node, x, node.integers("ksize"), node.integers("strides"))


@importer("MaxPoolV2")
def pool_v2(b: Builder, node: Node, x: Value, ksize: Value, strides: Value) -> Value:
    return _pool(b, node, x, known_integers(b, ksize, "ksize"), known_integers(b, strides, "strides"))


def _pool(b: Builder, node: Node, x: Value, ksize: Sequence[int], steps: Sequence[int]) -> Value:
    layout = Layout(b, node)
    data = layout.enter(x)
    recipe = max_pool if node.op.startswith("Max") else average_pool
    window = layout.ordered(ksize, "ksize")
    if recipe is max_pool and window[1] > 1 and math.prod(window) == window[1] and tuple(ksize) == tuple(steps):
        node.accept("padding", "explicit_paddings")  # the windows must tile the channels, so nothing is padded
        groups = b.reshape(data, (data.shape[0], -1, window[1], *data.shape[2:]))
        return layout.leave(b.reduce(ReduceFn.MAX, groups, [2], keep_dims=False))
    kernel, strides = layout.spatial(ksize, "ksize"), layout.spatial(steps, "strides")
    if node.text("padding") == "SAME":  # from this size on, every window holds the whole axis
        kernel = tuple(min(k, 2 * size - 1) for k, size in zip(kernel, data.shape[2:]))
    return layout.leave(recipe(b, data, layout.window(data.shape[2:], kernel, strides)))
