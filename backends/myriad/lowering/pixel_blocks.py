"""Convolutions that make a block of pixels at each step, one set of output channels for each place in the block."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ncc.backends.myriad.engine.limits import MAX_KERNEL
from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.passes.convolution import shuffle
from ncc.passes.driver import Rewriter, rule
from ncc.passes.kernels import parameters
from ncc.passes.prices import Prices

_FACTORS = (2, 3, 4)
_MOST_OUTPUTS = 32  # more fill a descriptor as they are
_LEAST_GAIN = 1.25  # the shuffle also ends a chain of layers in on-chip memory, which the costs do not see


def best_block(prices: Prices, conv: Value) -> tuple[int, float]:
    """Return the side of the block that makes a convolution fastest, and the share of its time that is then left."""
    op, (x, weights, _) = conv.op, conv.inputs
    assert isinstance(op, ops.Conv)
    outputs, inputs, *kernel = weights.shape
    centred = tuple(((size - 1) // 2, size // 2) for size in kernel)
    is_even = not _is_padded(op) or (op.pads == centred and math.prod(kernel) % 2)
    if op.strides != (1, 1) or op.groups > 1 or not is_even or outputs > _MOST_OUTPUTS:
        return 1, 1

    def seconds(factor: int) -> float:
        block, taps = factor * factor, math.prod(_grown(op, kernel, factor))
        work = prices.convolution(conv.size // outputs // block, inputs, outputs * block, taps)
        moves = prices.transpose(conv.size) + 2 * prices.copy(conv.size) if factor > 1 else 0
        return (work + moves + prices.weights(x.size)) * (_LEAST_GAIN if factor > 1 else 1)

    height, width = conv.shape[2:]
    factors = [f for f in _FACTORS if not height % f and not width % f and max(_grown(op, kernel, f)) <= MAX_KERNEL]
    factor = min([1, *factors], key=seconds)
    return factor, seconds(factor) / seconds(1)


def _is_padded(op: ops.Conv) -> bool:
    return any(map(any, op.pads))


def _grown(op: ops.Conv, kernel: Sequence[int], factor: int) -> list[int]:
    """The engine pads evenly, so a padded kernel grows on both sides."""
    return [size + (factor - 1) * (1 + _is_padded(op)) for size in kernel]


@rule(ops.Conv)
def widen_narrow_conv(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """The engine takes as long over 3 output channels as over 16. A stride gives it more, and fewer positions."""
    factor, _ = best_block(b.prices, b.node)
    if factor == 1:
        return None
    outputs, inputs, *kernel = weights.shape
    old, offsets = parameters(b.node)
    lead = (factor - 1) * _is_padded(op)
    new = np.zeros((outputs, factor, factor, inputs, *_grown(op, kernel, factor)), np.float32)
    for row, column in np.ndindex(factor, factor):
        top, left = lead + row, lead + column
        new[:, row, column, :, top : top + kernel[0], left : left + kernel[1]] = old
    pads = tuple((before + lead, after + lead) for before, after in op.pads)
    filters, biases = b.constant(new.reshape(-1, *new.shape[3:])), b.constant(offsets.repeat(factor * factor))
    return shuffle(b, b.emit(replace(op, strides=(factor, factor), pads=pads), x, filters, biases), (factor, factor))
