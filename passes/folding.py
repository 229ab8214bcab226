"""Folding batch norm, bias, scale, zero padding and channel order into convolutions, in float32."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, Op, Value
from ncc.passes import views
from ncc.passes.affine import Affine, affine, centre_of, is_per_channel, terms
from ncc.passes.driver import Rewriter, rule
from ncc.passes.evening import passes_channel_factors
from ncc.passes.fp16 import fits
from ncc.passes.kernels import dense_kernel, parameters
from ncc.passes.prices import price_of_conv
from ncc.passes.simplify import add_pads

_MODEST_GAIN = 64  # by which sound weights or activations can grow and stay inside fp16


@rule(Affine)
def fold_affine_after_conv(b: Rewriter, op: Affine, x: Value, *constants: Value) -> Value | None:
    scale, shift = terms(b.node)
    if not isinstance(x.op, ops.Conv) or x.op.activation or not b.used_once(x) or not is_per_channel(scale):
        return None
    scaled = bool((scale != 1).any())
    if not scaled and not is_per_channel(shift):
        return None
    source, weights, _ = x.inputs
    kernel, offsets = parameters(x)
    origins = b.origins
    b.credit(x)
    if scaled:
        weights, offsets = b.constant(kernel * scale.reshape(-1, 1, 1, 1)), offsets * scale.ravel()
    if is_per_channel(shift):
        return b.emit(x.op, source, weights, b.constant(offsets + shift.ravel()))
    result = b.emit(x.op, source, weights, b.constant(offsets))
    b.origins = origins
    return affine(b, result, shift=shift)


@rule(ops.Conv)
def fold_affine_before_conv(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """A shift stays outside a padded convolution: the border would be shifted with it."""
    source, chain = views.trace(b, x)
    if not isinstance(source.op, Affine) or not b.used_once(source) or centre_of(source) is not None:
        return None
    scale, shift = (views.carry(data, chain, backwards=False) for data in terms(source))
    if scale is None or shift is None or not is_per_channel(scale) or not is_per_channel(shift):
        return None
    if shift.any() and any(map(any, op.pads)):
        return None
    kernel, offsets = parameters(b.node)
    if shift.any():
        offsets = offsets + (kernel.sum((2, 3)) * _by_filter(b.node, shift)).sum(1)
    if (scale != 1).any():
        kernel = kernel * _by_filter(b.node, scale)[:, :, None, None]
    if not fits(offsets) or (np.abs(scale).max() > _MODEST_GAIN and not fits(kernel)):
        return None
    return b.emit(op, views.replay(b, chain, source.inputs[0]), b.constant(kernel), b.constant(offsets))


def _by_filter(conv: Value, data: Array) -> Array:
    """Give each filter the values of its own group's channels, as [K or 1, C / groups]."""
    assert isinstance(conv.op, ops.Conv)
    groups, (outputs, inputs, *_) = conv.op.groups, conv.inputs[1].shape
    by_group = np.resize(data, (groups, inputs))
    return by_group if groups == 1 else by_group.repeat(outputs // groups, 0)


@rule(ops.Conv)
def scale_after_relu(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """In a pre-activation block, a positive scale can pass the ReLU and fold. The shift and ReLU are then one stage."""
    source, chain = x, list[Value]()
    while passes_channel_factors(source.op) and b.used_once(source) and len(chain) < views.LONGEST_CHAIN:
        chain.insert(0, source)
        source = source.inputs[0]
    if not chain or not isinstance(source.op, Affine):
        return None
    scale, shift = terms(source)
    if not b.used_once(source) or not is_per_channel(scale) or (scale == 1).all():
        return None
    if scale.min() < 1 / _MODEST_GAIN or scale.max() > _MODEST_GAIN or not fits(shift / scale):
        return None
    unscaled = views.replay(b, chain, affine(b, source.inputs[0], shift=shift / scale))
    return b.emit(op, unscaled, b.constant(parameters(b.node)[0] * _by_filter(b.node, scale)[:, :, None, None]), bias)


@rule(ops.Conv)
def fold_pad_into_conv(b: Rewriter, op: ops.Conv, x: Value, *weights: Value) -> Value | None:
    match x:
        case Value(ops.Pad([(0, 0), (0, 0), *spatial], ops.PadMode.CONSTANT, 0), [source]):
            return b.emit(replace(op, pads=add_pads(op.pads, tuple(spatial))), source, *weights)
    return None


@rule(ops.Conv)
def fold_order_before_conv(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Reorder the weights instead of the input channels, such as red and blue."""
    reordering = channel_order(b, x) if op.groups == 1 and b.used_once(x) else None
    if reordering is None:
        return None
    source, order = reordering
    return b.emit(op, source, b.constant(parameters(b.node)[0][:, np.argsort(order)]), bias)


@rule(ops.Reshape, ops.Slice)
def fold_order_after_conv(b: Rewriter, op: Op, x: Value) -> Value | None:
    """Reorder the filters instead of shuffling their results, even if that joins their groups into one."""
    reordering = channel_order(b, b.node)
    if reordering is None:
        return None
    conv, order = reordering
    if not isinstance(conv.op, ops.Conv) or not b.used_once(conv):
        return None
    source = conv.inputs[0]
    kernel, offsets = parameters(conv)
    taps = math.prod(kernel.shape[2:])
    dense = b.prices.convolution(conv.size // len(kernel), source.shape[1], len(kernel), taps)
    if dense > price_of_conv(b.prices, conv) + b.prices.software(conv.size):
        return None
    b.credit(conv)
    weights, bias = b.constant(dense_kernel(kernel, conv.op.groups)[order]), b.constant(offsets[order])
    return b.emit(replace(conv.op, groups=1), source, weights, bias)


def channel_order(b: Rewriter, x: Value) -> tuple[Value, Array] | None:
    """If x is another picture with its channels reversed or shuffled, return that one, and where each comes from."""
    if x.rank != 4 or not isinstance(x.op, ops.Slice | ops.Reshape):
        return None
    batch, channels, height, width = x.shape
    if isinstance(x.op, ops.Slice):
        reverses = x.op.ranges == (range(batch), range(channels)[::-1], range(height), range(width))
        return (x.inputs[0], np.arange(channels)[::-1]) if reverses and x.inputs[0].shape == x.shape else None
    source, chain = views.trace(b, x.inputs[0])
    view = views.View.of(x.shape).then(*(node.op for node in chain), x.op) if source.shape == x.shape else None
    axes = view.axes() if view else None
    straight = views.View.of(x.shape).axes()
    if not axes or not straight or axes == straight or (axes[0], axes[2:]) != (straight[0], straight[2:]):
        return None
    offsets = reduce(np.add.outer, (np.arange(count) * stride for count, stride in axes[1]))
    return source, offsets.ravel() // (height * width)


@rule(ops.Conv)
def fold_focus_into_conv(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """A concat of a picture's strided slices, as YOLO's Focus layer makes, is a larger kernel and stride."""
    if x.op != ops.Concat(1) or op.groups > 1 or op.dilations != (1, 1) or not b.used_once(x):
        return None
    slices = [part.op for part in x.inputs if isinstance(part.op, ops.Slice) and part.inputs == x.inputs[0].inputs]
    if len(slices) != len(x.inputs):
        return None
    (source,) = x.inputs[0].inputs
    batch, channels, height, width = source.shape
    step = slices[0].ranges[2].step
    if step < 2 or len(slices) < step * step or (height, width) != (x.shape[2] * step, x.shape[3] * step):
        return None
    old = b.known(weights, "weights")
    kernel = np.zeros((len(old), channels, old.shape[2] * step, old.shape[3] * step), np.float32)
    for index, part in enumerate(slices):
        top, left = part.ranges[2].start, part.ranges[3].start
        if part.ranges != (range(batch), range(channels), range(top, height, step), range(left, width, step)):
            return None
        kernel[:, :, top::step, left::step] += old[:, index * channels : (index + 1) * channels]
    pads = tuple((before * step, after * step) for before, after in op.pads)
    wider = replace(op, strides=tuple(stride * step for stride in op.strides), pads=pads)
    return b.emit(wider, source, b.constant(kernel), bias)


RULES = (
    fold_affine_after_conv,
    fold_pad_into_conv,
    fold_focus_into_conv,
    fold_order_before_conv,
    fold_order_after_conv,
    fold_affine_before_conv,
    scale_after_relu,
)
