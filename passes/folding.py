"""Folding batch norm, bias, scale, zero padding and channel order into convolutions, in float32."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, Value
from ncc.passes import views
from ncc.passes.affine import Affine, affine, terms
from ncc.passes.driver import Rewriter, rule
from ncc.passes.simplify import add_pads


def _is_per_channel(data: Array) -> bool:
    return data.size == data.shape[1]


def _arrays(b: Rewriter, weights: Value, bias: Value) -> tuple[Array, Array]:
    return b.known(weights, "weights"), b.known(bias, "bias")


@rule(Affine)
def fold_affine_after_conv(b: Rewriter, op: Affine, x: Value, *constants: Value) -> Value | None:
    scale, shift = terms(b.node)
    if not isinstance(x.op, ops.Conv) or x.op.activation or not b.used_once(x) or not _is_per_channel(scale):
        return None
    scaled = bool((scale != 1).any())
    if not scaled and not _is_per_channel(shift):
        return None
    source, weights, bias = x.inputs
    kernel, offsets = _arrays(b, weights, bias)
    origins = b.origins
    b.credit(x)
    if scaled:
        weights, offsets = b.constant(kernel * scale.reshape(-1, 1, 1, 1)), offsets * scale.ravel()
    if _is_per_channel(shift):
        return b.emit(x.op, source, weights, b.constant(offsets + shift.ravel()))
    result = b.emit(x.op, source, weights, b.constant(offsets))
    b.origins = origins
    return affine(b, result, shift=shift)


@rule(ops.Conv)
def fold_affine_before_conv(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """A shift stays outside a padded convolution: the border would be shifted with it."""
    source, chain = views.trace(b, x)
    if not isinstance(source.op, Affine) or not b.used_once(source):
        return None
    scale, shift = (views.carry(data, chain, backwards=False) for data in terms(source))
    if scale is None or shift is None or not _is_per_channel(scale) or not _is_per_channel(shift):
        return None
    if shift.any() and any(map(any, op.pads)):
        return None
    kernel, offsets = _arrays(b, weights, bias)

    def by_filter(data: Array) -> Array:
        """Give each filter the values of its own group's channels, as [K or 1, C / groups]."""
        by_group = np.resize(data, (op.groups, kernel.shape[1]))
        return by_group if op.groups == 1 else by_group.repeat(len(kernel) // op.groups, 0)

    if shift.any():
        bias = b.constant(offsets + (kernel.sum((2, 3)) * by_filter(shift)).sum(1))
    if (scale != 1).any():
        weights = b.constant(kernel * by_filter(scale)[:, :, None, None])
    return b.emit(op, views.replay(b, chain, source.inputs[0]), weights, bias)


@rule(ops.Conv)
def fold_pad_into_conv(b: Rewriter, op: ops.Conv, x: Value, *weights: Value) -> Value | None:
    match x:
        case Value(ops.Pad([(0, 0), (0, 0), *spatial], ops.PadMode.CONSTANT, 0), [source]):
            return b.emit(replace(op, pads=add_pads(op.pads, tuple(spatial))), source, *weights)
    return None


@rule(ops.Conv)
def fold_channel_order(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Reorder the weights instead of channels that are reversed, as red and blue are, or shuffled."""
    if op.groups > 1:
        return None
    source, chain = views.trace(b, x)
    if chain and source.shape == x.shape:
        order = views.carry(np.arange(x.shape[1]).reshape(1, -1, 1, 1), chain, backwards=False)
        view = views.View.of(x.shape).then(*(node.op for node in chain))
        plane = x.shape[2] * x.shape[3]
        keeps_pixels = view and (plane == 1 or (view.runs[-1][1] == 1 and not view.runs[-1][0] % plane))
        if order is None or not _is_per_channel(order) or order.size == 1 or not keeps_pixels or x.shape[0] > 1:
            return None
    elif isinstance(x.op, ops.Slice) and x.op.ranges == (
        range(x.shape[0]),
        range(x.shape[1])[::-1],
        *map(range, x.shape[2:]),
    ):
        source, order = x.inputs[0], np.arange(x.shape[1])[::-1]
        if source.shape != x.shape:
            return None
    else:
        return None
    return b.emit(op, source, b.constant(b.known(weights, "weights")[:, np.argsort(order.ravel())]), bias)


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


RULES = (fold_affine_after_conv, fold_pad_into_conv, fold_focus_into_conv, fold_channel_order, fold_affine_before_conv)
