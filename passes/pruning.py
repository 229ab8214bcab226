"""Dropping the channels that training has switched off, with the weights that read them."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, Graph, Value
from ncc.passes.driver import PassOptions, Rewriter, rewrite, rule
from ncc.passes.kernels import parameters

_LARGEST_INPUT = 2.0**20  # well beyond fp16, in which every input is held
_NOTHING = 2.0**-50  # of the layer's strongest channel


def drop_dead_channels(graph: Graph, options: PassOptions) -> Graph:
    """A dead channel is zero for every input. It goes if only dense convolutions read it, perhaps through pools."""
    outputs = {port.value for port in graph.outputs}

    def can_lose_channels(value: Value) -> bool:
        return value not in outputs and all(
            _is_dense(reader) or (isinstance(reader.op, ops.Pool) and can_lose_channels(reader))
            for reader in graph.readers[value]
        )

    kept: dict[Value, Array] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Pool) and node.inputs[0] in kept:
            kept[node] = kept[node.inputs[0]]
        elif _is_dense(node) and (alive := _alive(node)) is not None and can_lose_channels(node):
            kept[node] = alive

    @rule(ops.Conv, ops.Pool)
    def prune(b: Rewriter, op: ops.Conv | ops.Pool, x: Value, *constants: Value) -> Value | None:
        """A narrowed node stands for the old one behind zeros, which its readers then look through."""
        if b.found not in graph.readers or (b.found not in kept and b.found.inputs[0] not in kept):
            return None
        read, made = kept.get(b.found.inputs[0]), kept.get(b.found)
        if read is not None:
            x = x.inputs[0]
        if isinstance(op, ops.Conv):
            weights, bias = parameters(b.node)
            weights = weights if read is None else weights[:, read]
            constants = tuple(b.constant(each if made is None else each[made]) for each in (weights, bias))
        result = b.emit(op, x, *constants)
        dropped = b.node.shape[1] - result.shape[1]
        return b.emit(ops.Pad(((0, 0), (0, dropped), (0, 0), (0, 0))), result) if dropped else result

    return rewrite(graph, [prune], options) if kept else graph


def _is_dense(node: Value) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.groups == 1 and node.inputs[0].data is None


def _alive(conv: Value) -> Array | None:
    """Return the channels that can be other than zero, unless that is all or none of them."""
    assert isinstance(conv.op, ops.Conv)
    weights, bias = parameters(conv)
    activation = conv.op.activation
    is_rectified = activation == ops.RELU or (
        isinstance(activation, ops.Clip) and activation.low == 0 <= activation.high
    )
    if activation and not is_rectified:
        return None
    # One weight of each channel rules out nearly all of them, so a large layer is not read.
    samples = np.abs(weights[:, 0, 0, 0]) * _LARGEST_INPUT
    ceilings = (-bias if is_rectified else -np.abs(bias)) + _NOTHING * samples.max()
    suspects = np.flatnonzero(samples <= ceilings)
    reach = np.abs(weights[suspects]).sum((1, 2, 3)) * _LARGEST_INPUT
    dead = suspects[reach <= ceilings[suspects]]
    return np.delete(np.arange(len(bias)), dead) if 0 < len(dead) < len(bias) else None
