"""Two convolutions as one, where that is cheaper: in a row, summed or joined."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.passes.affine import Affine, centre_of, is_per_channel, terms
from ncc.passes.driver import Rewriter, rule
from ncc.passes.fp16 import fits
from ncc.passes.kernels import (
    are_alike_in_size,
    bias_as_channel,
    can_add_ones,
    dense_kernel,
    is_mixer,
    is_pointwise,
    ones_channel,
    parameters,
)
from ncc.passes.prices import price_of_conv

MOST_MERGED_WEIGHTS = 1 << 20  # beyond this the stage saved is nothing beside the layer, and the copy is slow


def _is_open(b: Rewriter, x: Value) -> bool:
    """Tell whether x is a convolution that is linear and that nothing else reads."""
    return isinstance(x.op, ops.Conv) and not x.op.activation and b.used_once(x)


@rule(ops.Conv)
def compose_convs(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Multiply out two convolutions with no activation between them, one of which is pointwise."""
    if not isinstance(x.op, ops.Conv) or not _is_open(b, x):
        return None
    inner, source = x.op, x.inputs[0]
    (first, first_bias), (second, second_bias) = parameters(x), parameters(b.node)
    if is_pointwise(b.node):
        window, kernel_shape, needs_ones = inner, first.shape[2:], False
    elif is_pointwise(x):
        window, kernel_shape, needs_ones = op, second.shape[2:], bool(first_bias.any()) and any(map(any, op.pads))
    else:
        return None
    if needs_ones and not can_add_ones(source):
        return None
    inputs, outputs, taps = source.shape[1] + needs_ones, len(second), math.prod(kernel_shape)
    size = inputs * outputs * taps
    together = b.prices.convolution(b.node.size // outputs, inputs, outputs, taps) + b.prices.weights(size)
    apart = sum(price_of_conv(b.prices, node) + b.prices.weights(node.inputs[1].size) for node in (x, b.node))
    if size > MOST_MERGED_WEIGHTS or together + needs_ones * b.prices.copy(source.size) >= apart:
        return None
    first, second = dense_kernel(first, inner.groups), dense_kernel(second, op.groups)
    if needs_ones:
        source = b.concat([source, ones_channel(b, source)], 1)
        first, first_bias = bias_as_channel(first, first_bias)
    kernel = (second.transpose(2, 3, 0, 1) @ first.transpose(2, 3, 0, 1)).transpose(2, 3, 0, 1)
    offsets = second.sum((2, 3)) @ first_bias + second_bias
    if not (fits(kernel) and fits(offsets)):
        return None
    return b.emit(replace(window, groups=1, activation=op.activation), source, b.constant(kernel), b.constant(offsets))


@rule(ops.Binary)
def merge_summed_convs(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """Branches that convolve one input and are added up, as in RepVGG, have one kernel: the sum of theirs."""
    if op.fn is not ops.BinaryFn.ADD or not _is_open(b, left) or not _is_open(b, right) or left.shape != right.shape:
        return None
    small, large = sorted((left, right), key=lambda conv: conv.inputs[1].size)
    assert isinstance(small.op, ops.Conv) and isinstance(large.op, ops.Conv)
    if small.inputs[0] is not large.inputs[0] or replace(small.op, pads=large.op.pads) != large.op:
        return None
    (inner, inner_bias), (outer, outer_bias) = parameters(small), parameters(large)
    top, left_edge = (wide[0] - narrow[0] for wide, narrow in zip(large.op.pads, small.op.pads))
    bottom, right_edge = top + inner.shape[2], left_edge + inner.shape[3]
    if large.op.dilations != (1, 1) or min(top, left_edge, outer.shape[2] - bottom, outer.shape[3] - right_edge) < 0:
        return None
    kernel = outer.copy()
    kernel[:, :, top:bottom, left_edge:right_edge] += inner
    b.credit(large)
    merged = replace(large.op, activation=op.activation)
    return b.emit(merged, large.inputs[0], b.constant(kernel), b.constant(inner_bias + outer_bias))


@rule(ops.Binary)
def add_input_by_kernel(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """A convolution adds its own input at the centre of each filter: as it is, normalised, or among added zeros."""
    if op.fn is not ops.BinaryFn.ADD or left.shape != right.shape:
        return None
    for conv, term in ((left, right), (right, left)):
        if not isinstance(conv.op, ops.Conv) or not _is_open(b, conv):
            continue
        source, first, scale, shift = conv.inputs[0], 0, np.ones(1), np.zeros(1)
        match term:
            case Value(ops.Pad([(0, 0), (before, _), (0, 0), (0, 0)], ops.PadMode.CONSTANT, 0), [inside]):
                term, first = (inside, before) if conv.op.groups == 1 else (term, 0)
            case Value(Affine(), [inside, *_]) if inside is source and all(map(is_per_channel, terms(term))):
                term, (scale, shift) = (inside if centre_of(term) is None else term), terms(term)
        (kernel, bias), ((top, _), (side, _)) = parameters(conv), conv.op.pads
        if term is not source or {conv.op.strides, conv.op.dilations} != {(1, 1)}:
            continue
        if are_alike_in_size([kernel, scale]):
            channels, kernel = np.arange(source.shape[1]), kernel.copy()
            kernel[first + channels, channels % kernel.shape[1], top, side] += scale.ravel()
            b.credit(conv)
            merged = replace(conv.op, activation=op.activation)
            return b.emit(merged, source, b.constant(kernel), b.constant(bias + shift.ravel()))
    return None


@rule(ops.Concat)
def merge_joined_convs(b: Rewriter, op: ops.Concat, *parts: Value) -> Value | None:
    """A pointwise convolution that is joined to a larger one of the same input can be the centre of its kernel."""
    if (
        op.axis != 1
        or len(parts) != 2
        or not all(isinstance(part.op, ops.Conv) for part in parts)
        or not b.used_once(*parts)
    ):
        return None
    small, large = sorted(parts, key=lambda conv: math.prod(conv.inputs[1].shape[2:]))
    assert isinstance(small.op, ops.Conv) and isinstance(large.op, ops.Conv)
    source, (_, inputs, *size) = large.inputs[0], large.inputs[1].shape
    if not is_mixer(small) or small.inputs[0] is not source or replace(small.op, pads=large.op.pads) != large.op:
        return None
    outputs, (top, _), (left, _) = b.node.shape[1], *large.op.pads
    together = b.prices.convolution(b.node.size // outputs, inputs, outputs, math.prod(size))
    if top >= size[0] or left >= size[1] or together >= sum(price_of_conv(b.prices, part) for part in parts):
        return None
    if not are_alike_in_size(parameters(part)[0] for part in parts):
        return None
    widths = ((0, 0), (0, 0), (top, size[0] - top - 1), (left, size[1] - left - 1))
    kernels, biases = zip(*map(parameters, parts))
    kernel = np.concatenate([np.pad(each, widths) if part is small else each for part, each in zip(parts, kernels)])
    b.credit(large)
    return b.emit(large.op, source, b.constant(kernel), b.constant(np.concatenate(biases)))


RULES = (compose_convs, merge_summed_convs, add_input_by_kernel, merge_joined_convs)
