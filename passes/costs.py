"""Rough seconds for single ops, enough to choose between two forms of one layer before it has tiles or memory."""

from __future__ import annotations

import math

from ncc.compiler import ops
from ncc.compiler.graph import Value

STAGE_SECONDS = 20e-6
_ELEMENT_SECONDS = 1 / 0.6e9  # on two SHAVEs
_DDR_ELEMENT_SECONDS = 2 / 2.5e9
_SHAVE_MAC_SECONDS = 1 / (2.6e9 * 7)
_CYCLE_SECONDS = 1 / 500e6

# The engine's narrowest, usual and widest shapes: input channels at once, output channels at once, idle cycles.
_ENGINE_SHAPES = ((1, 256, 0), (8, 32, 19), (16, 16, 31))
_SLICE_CHANNELS = 32  # small groups run together as one dense slice


def software(elements: int) -> float:
    return STAGE_SECONDS + elements * _ELEMENT_SECONDS


def copy(elements: int) -> float:
    return STAGE_SECONDS + 2 * elements * _DDR_ELEMENT_SECONDS


def weights(elements: int) -> float:
    return elements * _DDR_ELEMENT_SECONDS


def conv_node(node: Value, *, engine: bool = True) -> float:
    assert isinstance(node.op, ops.Conv)
    x, kernel, _ = node.inputs
    outputs, taps = node.shape[1], math.prod(kernel.shape[2:])
    return convolution(node.size // outputs, x.shape[1], outputs, taps, node.op.groups, engine=engine)


def convolution(pixels: int, inputs: int, outputs: int, taps: int, groups: int = 1, *, engine: bool = True) -> float:
    """Time a convolution with `taps` kernel positions that makes `pixels` positions of `outputs` channels."""
    if not engine:
        return STAGE_SECONDS + pixels * inputs * outputs * taps / groups * _SHAVE_MAC_SECONDS
    slices = min(groups, -(-max(inputs, outputs) // _SLICE_CHANNELS))
    inputs, outputs = -(-inputs // slices), -(-outputs // slices)
    shapes = _ENGINE_SHAPES[inputs * taps > 256 :]
    cycles = min(-(-outputs // width) * (-(-inputs // lanes) * taps + idle) for lanes, width, idle in shapes)
    return slices * (STAGE_SECONDS + pixels * cycles * _CYCLE_SECONDS)
