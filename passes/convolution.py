"""Every convolution as a two-dimensional one with constant weights, or else as a matrix product."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Value
from ncc.compiler.numerics import ceil_div
from ncc.passes.activations import activated
from ncc.passes.driver import Rewriter, rule
from ncc.passes.windows import pad_axes, spread, unfold, windows

_FEW_CHANNELS = 32  # below this, more taps cost the engine less than a stage that crops


@rule(ops.Conv)
def lower_computed_weights(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """The device reads weights only from the blob."""
    if weights.data is not None and bias.data is not None:
        return None
    outputs = weights.shape[0]
    if weights.data is not None:
        result = b.emit(replace(op, activation=None), x, weights, b.constant(np.zeros(outputs)))
    else:
        for window in windows(op, x, weights.shape[2:]):
            op, x, weights = unfold(b, op, x, weights, window)
        columns = b.reshape(x, (x.shape[0], op.groups, weights.shape[1], -1))
        result = b.reshape(b.matmul(b.reshape(weights, (op.groups, -1, weights.shape[1])), columns), b.node.shape)
    result = b.add(result, b.reshape(bias, (outputs, *[1] * (x.rank - 2))))
    return activated(b, result, op.activation)


@rule(ops.Conv)
def conv_to_two_dimensions(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """One dimension gets a height of 1. The outermost of three or more is unfolded, and joins the batch."""
    if x.rank == 4:
        return None
    if x.rank == 3:
        flat = replace(op, strides=op.strides * 2, pads=((0, 0), *op.pads), dilations=(1, *op.dilations))
        lines = (b.reshape(value, (*value.shape[:2], 1, -1)) for value in (x, weights))
        return b.reshape(b.emit(flat, *lines, bias), b.node.shape)
    op, x, weights = unfold(b, op, x, weights, windows(op, x, weights.shape[2:])[0])
    swap = (0, 2, 1, *range(3, x.rank))
    planes = b.reshape(b.transpose(x, swap), (-1, x.shape[1], *x.shape[3:]))
    flat = replace(op, strides=op.strides[1:], pads=op.pads[1:], dilations=op.dilations[1:])
    result = b.emit(flat, planes, b.reshape(weights, weights.shape[:2] + weights.shape[3:]), bias)
    return b.transpose(b.reshape(result, (x.shape[0], -1, *result.shape[1:])), swap)


@rule(ops.ConvTranspose)
def lower_conv_transpose(b: Rewriter, op: ops.ConvTranspose, x: Value, weights: Value, bias: Value) -> Value:
    """Sub-pixel convolution: a set of output channels for each position within a stride, and then a shuffle."""
    pads, surplus, crops = [], {}, {}
    few_channels = weights.shape[0] // op.groups <= _FEW_CHANNELS
    for axis, stride, (start, _), dilation in zip(range(2, x.rank), op.strides, op.crops, op.dilations):
        weights = spread(b, weights, axis, dilation)
        kernel, wanted = weights.shape[axis], b.node.shape[axis]
        # Zeros in front of the kernel move the first wanted output to the start of a block.
        lead = -start % stride
        if not few_channels and lead > -kernel % stride:
            lead = 0
        weights = pad_axes(b, weights, {axis: (lead, -(kernel + lead) % stride)})
        first, skipped = divmod(start + lead, stride)
        blocks = ceil_div(skipped + wanted, stride)
        before, after = weights.shape[axis] // stride - 1 - first, first + blocks - x.shape[axis]
        pads.append((max(before, 0), max(after, 0)))
        surplus[axis] = (min(before, 0), min(after, 0))
        crops[axis] = (-skipped, skipped + wanted - blocks * stride)
    ones = (1,) * len(pads)
    biases = b.reshape(b.broadcast(b.reshape(bias, (-1, 1)), (bias.size, math.prod(op.strides))), [-1])
    phases = b.emit(ops.Conv(ones, tuple(pads), ones, op.groups), x, _phase_kernels(b, op, weights), biases)
    return pad_axes(b, shuffle(b, pad_axes(b, phases, surplus), op.strides), crops)


def _phase_kernels(b: Builder, op: ops.ConvTranspose, weights: Value) -> Value:
    """Turn [C, K / groups, *kernel] into [K * phases, C / groups, *(kernel / strides)], flipped."""
    taps = [size // stride for size, stride in zip(weights.shape[2:], op.strides)]
    split = b.reshape(weights, (op.groups, -1, weights.shape[1], *(n for pair in zip(taps, op.strides) for n in pair)))
    for axis in range(3, split.rank, 2):
        split = b.slice(split, axis, None, None, -1)
    moved = b.transpose(split, (0, 2, *range(4, split.rank, 2), 1, *range(3, split.rank, 2)))
    return b.reshape(moved, (-1, split.shape[1], *taps))


def shuffle(b: Builder, x: Value, factors: tuple[int, ...]) -> Value:
    """Spread the minor part of the channels over blocks of pixels."""
    count = len(factors)
    split = b.reshape(x, (x.shape[0], -1, *factors, *x.shape[2:]))
    mixed = b.transpose(split, (0, 1, *(axis for first in range(2, 2 + count) for axis in (first + count, first))))
    return b.reshape(mixed, (*split.shape[:2], *(size * factor for size, factor in zip(x.shape[2:], factors))))


RULES = (lower_computed_weights, conv_to_two_dimensions, lower_conv_transpose)
