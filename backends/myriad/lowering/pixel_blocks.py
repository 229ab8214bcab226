"""Convolutions that make a block of pixels at each step, one set of output channels for each place in the block."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ncc.backends.myriad.engine.limits import MAX_KERNEL
from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.passes.convolution import shuffle
from ncc.passes.driver import Rewriter, rule
from ncc.passes.kernels import parameters

_FACTORS = (2, 3, 4)
_LEAST_GAIN = 1.25  # the shuffle also ends a chain of layers in on-chip memory, which the costs do not see


@rule(ops.Conv)
def widen_narrow_conv(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """The engine takes as long over 3 output channels as over 16. A stride gives it more, and fewer positions."""
    outputs, inputs, *kernel = weights.shape
    is_padded = any(map(any, op.pads))
    centred = tuple(((size - 1) // 2, size // 2) for size in kernel)
    if op.strides != (1, 1) or op.groups > 1 or (is_padded and (op.pads != centred or math.prod(kernel) % 2 == 0)):
        return None

    def grown(factor: int) -> list[int]:
        """The engine pads evenly, so a padded kernel grows on both sides."""
        return [size + (factor - 1) * (1 + is_padded) for size in kernel]

    def seconds(factor: int) -> float:
        block, taps = factor * factor, math.prod(grown(factor))
        work = b.prices.convolution(b.node.size // outputs // block, inputs, outputs * block, taps)
        moves = 2 * b.prices.software(b.node.size) + 2 * b.prices.copy(b.node.size) if factor > 1 else 0
        return work + moves + b.prices.weights(inputs * outputs * block * taps) + b.prices.weights(x.size)

    height, width = b.node.shape[2:]
    factors = [f for f in _FACTORS if not height % f and not width % f and max(grown(f)) <= MAX_KERNEL]
    factor = min(factors, key=seconds, default=1)
    if seconds(factor) * _LEAST_GAIN >= seconds(1):
        return None
    old, offsets = parameters(b.node)
    lead = (factor - 1) * is_padded
    new = np.zeros((outputs, factor, factor, inputs, *grown(factor)), np.float32)
    for row, column in np.ndindex(factor, factor):
        top, left = lead + row, lead + column
        new[:, row, column, :, top : top + kernel[0], left : left + kernel[1]] = old
    pads = tuple((before + lead, after + lead) for before, after in op.pads)
    filters, biases = b.constant(new.reshape(-1, *new.shape[3:])), b.constant(offsets.repeat(factor * factor))
    return shuffle(b, b.emit(replace(op, strides=(factor, factor), pads=pads), x, filters, biases), (factor, factor))
