"""Making only the pixels that are read, where nothing but 1x1 convolutions at stride 2 reads a picture.

That is how the first ResNets end each stage. The stride moves up to the last layer with a larger kernel.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ncc.backends.myriad.lowering.lowered import ELEMENTWISE_OPS, LONGEST_TAIL
from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import DType, Graph, Value
from ncc.passes.affine import Affine
from ncc.passes.driver import PassOptions
from ncc.passes.rebuilding import rebuild

_ONE, _TWO = (1, 1), (2, 2)


def hoist_strides(graph: Graph, options: PassOptions) -> Graph:
    if not any(reads_single_pixels(node, _TWO) for node in graph.nodes):
        return graph
    outputs = {port.value for port in graph.outputs}
    halved: set[Value] = set()

    def skips(reader: Value) -> bool:
        if reader in halved:
            return _is_elementwise(reader) or reads_single_pixels(reader, _ONE)
        return reads_single_pixels(reader, _TWO)

    for node in reversed(graph.nodes):
        if node not in outputs and all(map(skips, graph.readers[node])) and _follows_conv(node, graph):
            halved.add(node)

    def build(b: Builder, node: Value, new: Mapping[Value, Value]) -> Value | None:
        operands = [new[x] for x in node.inputs]
        if isinstance(node.op, ops.Conv) and (node in halved or node.inputs[0] in halved):
            return b.emit(replace(node.op, strides=_ONE if node.inputs[0] in halved else _TWO), *operands)
        if node.op is None or node not in halved:
            return None
        return b.emit(node.op, *(new[x] if x in halved else every_other(b, new[x]) for x in node.inputs))

    return rebuild(graph, build) if halved else graph


def reads_single_pixels(node: Value, strides: tuple[int, int]) -> bool:
    op = node.op
    is_conv = isinstance(op, ops.Conv) and op.strides == strides and not any(map(any, op.pads))
    return is_conv and node.inputs[1].shape[2:] == _ONE


def _is_elementwise(node: Value) -> bool:
    return isinstance(node.op, (*ELEMENTWISE_OPS, Affine)) and all(
        x.dtype is DType.FLOAT and x.shape[2:] in (node.shape[2:], _ONE) for x in node.inputs
    )


def _follows_conv(node: Value, graph: Graph, length: int = LONGEST_TAIL) -> bool:
    """Whether a convolution can take the stride, and so save more than the other operands cost to thin out."""
    if isinstance(node.op, ops.Conv):
        return node.op.strides == node.op.dilations == _ONE
    own = (x for x in node.inputs if x.shape == node.shape and graph.readers[x] == [node])
    return length > 0 and _is_elementwise(node) and any(_follows_conv(x, graph, length - 1) for x in own)


def every_other(b: Builder, x: Value) -> Value:
    """No view can skip columns, but the engine can."""
    if x.shape[2:] == _ONE:
        return x
    channels = x.shape[1]
    return b.emit(ops.Conv(_TWO, groups=channels), x, b.constant(np.ones((channels, 1, 1, 1))), b.zeros((channels,)))
