"""Swapping ops that commute, so that the slow one works on the smaller tensor or meets a convolution to fold into."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from itertools import compress

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import DType, Op, Value
from ncc.compiler.ops import BinaryFn, PoolFn, UnaryFn
from ncc.passes import views
from ncc.passes.activations import activated, is_fusable
from ncc.passes.affine import Affine, affine, is_per_channel, terms
from ncc.passes.driver import Rewriter, rule
from ncc.passes.kernels import is_mixer, parameters
from ncc.passes.prices import price_of_conv
from ncc.passes.upsample import NEAREST
from ncc.passes.views import View

_MOST_STACKED = 4
_RISING = (ops.RELU, ops.Unary(UnaryFn.SIGMOID), ops.Unary(UnaryFn.TANH))


@rule(Affine, ops.Activation, ops.PRelu)
def hoist_over_upsampling(b: Rewriter, op: Op, x: Value, *constants: Value) -> Value | None:
    """Any op on single elements commutes with a nearest resize, and an affine one with a bilinear resize too."""
    if not isinstance(x.op, ops.Resize) or not b.used_once(x) or x.inputs[0].size > x.size or x.shape != b.node.shape:
        return None
    if any(constant.shape[2:] != (1, 1) for constant in constants):
        return None
    return b.redo(x, b.emit(op, *x.inputs, *constants)) if isinstance(op, Affine) or x.op.mode in NEAREST else None


@rule(Affine, ops.Activation)
def hoist_over_concat(b: Rewriter, op: Op, x: Value, *constants: Value) -> Value | None:
    """Hand the op to each piece, if every piece is a convolution that can absorb it."""
    if x.op != ops.Concat(1) or not b.used_once(x, *x.inputs) or not (constants or is_fusable(op)):
        return None
    if not all(isinstance(piece.op, ops.Conv) and not piece.op.activation for piece in x.inputs):
        return None
    if not all(is_per_channel(b.known(constant, "constant")) for constant in constants):
        return None
    pieces, start = [], 0
    for piece in x.inputs:
        stop = start + piece.shape[1]
        pieces.append(b.emit(op, piece, *(b.slice(c, 1, start, stop) if c.size > 1 else c for c in constants)))
        start = stop
    return b.redo(x, *pieces)


@rule(Affine)
def scale_before_matmul(b: Rewriter, op: Affine, x: Value, *constants: Value) -> Value | None:
    """Attention's scale is cheaper on the queries than on the scores, which it then also keeps from overflowing."""
    scale, shift = terms(b.node)
    if not isinstance(x.op, ops.MatMul) or not b.used_once(x) or scale.size > 1 or shift.any():
        return None
    left, right = x.inputs
    if 2**-24 <= scale.item() < 2**-6:  # a mean of products, as in a Gram matrix: each side takes the root
        return b.redo(x, *(affine(b, operand, np.sqrt(scale)) for operand in x.inputs))
    if not 2**-6 <= abs(scale.item()) <= 1 or min(left.size, right.size) > x.size:
        return None
    if left.size <= right.size:
        return b.redo(x, affine(b, left, scale), right)
    return b.redo(x, left, affine(b, right, scale))


@rule(ops.Binary)
def factor_out_gate(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """`x + x * gate` is `x * (1 + gate)`, one pass over x where the gate is much smaller."""
    if op.fn is not BinaryFn.ADD or left.dtype is not DType.FLOAT:
        return None
    for x, product in ((left, right), (right, left)):
        if product.op == ops.Binary(BinaryFn.MUL) and x in product.inputs and b.used_once(product):
            gate = product.inputs[product.inputs[0] is x]
            if gate.size * 4 <= x.size:
                return b.emit(replace(op, fn=BinaryFn.MUL), x, affine(b, gate, shift=1))
    return None


@rule(ops.Conv)
def mix_before_smoothing(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Put a pointwise convolution before a mean pool that it narrows, or before a resize that adds pixels."""
    if not isinstance(x.op, ops.Pool | ops.Resize) or not is_mixer(b.node) or not b.used_once(x):
        return None
    (source,) = x.inputs
    if isinstance(x.op, ops.Resize):
        if source.size >= x.size or b.node.size > x.size:
            return None
        if x.op.mode in NEAREST:
            return b.redo(x, b.emit(op, source, weights, bias))
    elif x.op.fn is PoolFn.MAX or source.size > x.size:
        return None
    if b.node.size * (2 if op.activation else 1) >= x.size:
        return None
    linear = replace(op, activation=None)
    if isinstance(x.op, ops.Pool) and x.op.fn is PoolFn.MEAN_WITH_PADS and any(map(any, x.op.pads)):
        smooth = b.redo(x, b.emit(linear, source, weights, b.constant(np.zeros(bias.shape))))
        return activated(b, b.add(smooth, b.reshape(bias, (1, -1, 1, 1))), op.activation)
    return activated(b, b.redo(x, b.emit(linear, source, weights, bias)), op.activation)


@rule(ops.Pool)
def average_before_mixing(b: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    """A mean pool with a stride leaves a pointwise convolution fewer pixels, as between DenseNet's blocks."""
    if op.fn is PoolFn.MAX or any(map(any, op.pads)) or not is_mixer(x) or x.op != ops.Conv() or not b.used_once(x):
        return None
    source, weights, bias = x.inputs
    added = b.prices.copy(source.size) - b.prices.copy(x.size)
    if 2 * b.node.size > x.size or added > price_of_conv(b.prices, x) / 2:
        return None
    return b.redo(x, b.emit(op, source), weights, bias)


@rule(ops.Pool)
def maximum_before_rising(b: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    """A function that never falls commutes with a max pool. It then has fewer elements, and the pool may fuse."""
    if op.fn is not PoolFn.MAX or 2 * b.node.size > x.size or not b.used_once(x) or not _never_falls(x):
        return None
    return b.redo(x, *(b.emit(op, operand) if operand.shape == x.shape else operand for operand in x.inputs))


def _never_falls(node: Value) -> bool:
    match node:
        case Value(ops.Binary(BinaryFn.MUL, None), factors):
            gate, x = sorted(factors, key=lambda factor: factor.size)
            return x.shape == node.shape and gate.shape[2:] == (1, 1) and gate.bounds.low >= 0
        case Value(Affine() | ops.PRelu(), [x, slope, *_]) if x.shape == node.shape and slope.data is not None:
            return all(constant.shape[2:] == (1, 1) for constant in node.inputs[1:]) and bool(slope.data.min() >= 0)
        case Value(ops.Elu(slope) | ops.LeakyRelu(slope)):
            return slope >= 0
    return node.op in _RISING


@rule(ops.Conv)
def mix_broadcast_apart(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """A piece of a concat that is one pixel spread over the map, as in DeepLab's head, need be convolved only once."""
    if x.op != ops.Concat(1) or not is_mixer(b.node) or not b.used_once(x):
        return None
    spread = [isinstance(part.op, ops.Resize | ops.Tile) and _is_one_pixel(part) for part in x.inputs]
    if all(spread) or not any(spread):
        return None
    columns = np.repeat(spread, [part.shape[1] for part in x.inputs])
    outputs, pixels = b.node.shape[1], b.node.size // b.node.shape[1]
    rest = b.prices.convolution(pixels, int((~columns).sum()), outputs, 1)
    saved = price_of_conv(b.prices, b.node) - rest + b.prices.software(pixels * int(columns.sum()))
    if saved <= b.prices.convolution(1, int(columns.sum()), outputs, 1) + b.prices.software(b.node.size):
        return None
    kernel, offsets = parameters(b.node)
    pixel = b.concat([part.inputs[0] for part in compress(x.inputs, spread)], 1)
    picture = b.concat([part for part, is_spread in zip(x.inputs, spread) if not is_spread], 1)
    mixed = b.emit(ops.Conv(), picture, b.constant(kernel[:, ~columns]), b.zeros(offsets.shape))
    offset = b.emit(ops.Conv(), pixel, b.constant(kernel[:, columns]), bias)
    return b.emit(ops.Binary(BinaryFn.ADD, op.activation), mixed, offset)


def _is_one_pixel(spread: Value) -> bool:
    return spread.inputs[0].shape == (*spread.shape[:2], 1, 1)


@rule(ops.Conv)
def narrow_before_shuffle(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Move pixels after the pointwise convolution that reads them, if it has fewer channels out than in."""
    if not is_mixer(b.node) or b.node.size >= x.size:
        return None
    crop = x.op if isinstance(x.op, ops.Slice) and b.used_once(x) else None
    shuffled = x.inputs[0] if crop else x
    if crop and (crop.ranges[:2] != tuple(map(range, shuffled.shape[:2])) or shuffled.size > 2 * x.size):
        return None
    source, chain = views.trace(b, shuffled)
    view = _pixel_shuffle(source, chain, b.node.shape[1])
    if view is None or source.rank != 4 or shuffled.shape[2] * shuffled.shape[3] % source.shape[3]:
        return None
    narrowed = b.emit(op, b.reshape(source, (*x.shape[:2], -1, source.shape[3])), weights, bias)
    b.origins = shuffled.origins
    result = view.build(b, narrowed)
    return b.emit(ops.Slice((*map(range, result.shape[:2]), *crop.ranges[2:])), result) if crop else result


@rule(ops.Reduce)
def sum_few_pictures(b: Rewriter, op: ops.Reduce, x: Value) -> Value | None:
    """Split attention sums a short stack of pictures. As adds, that keeps their layout and can follow their layers."""
    if op != ops.Reduce(ops.ReduceFn.SUM, (1,)) or x.rank != 5 or x.shape[1] > _MOST_STACKED:
        return None
    if x.shape[0] > 1 or x.dtype is not DType.FLOAT or b.prices.software(x.size) < x.shape[1] * b.prices.stage:
        return None

    def picture(stack: Value, index: int) -> Value:
        _, count, channels, *size = stack.shape
        first = index % count * channels
        if stack.op == ops.Concat(1):
            return b.reshape(b.slice(stack, 1, index % count, index % count + 1), (1, channels, *size))
        return b.slice(b.reshape(stack, (1, -1, *size)), 1, first, first + channels)

    def term(index: int) -> Value:
        if x.op == ops.Binary(BinaryFn.MUL) and b.used_once(x):
            return b.redo(x, *(picture(factor, index) for factor in x.inputs))
        return picture(x, index)

    return b.reshape(reduce(b.add, map(term, range(x.shape[1]))), b.node.shape)


def _pixel_shuffle(source: Value, chain: list[Value], channels: int) -> View | None:
    """If a chain of views only moves pixels within their channel, return its view for another number of channels."""
    view = View.of(source.shape).then(*(node.op for node in chain))
    if view is None or view.in_order or len(view.shape) != 4:
        return None
    batch, old_channels, height, width = view.shape
    plane = height * width
    axes = View((batch * old_channels, plane), view.runs).axes()
    if axes is None or axes[0] != [(batch * old_channels, plane)]:
        return None
    return View.from_runs((batch, channels, height, width), [(batch * channels, plane), *axes[1]])


BEFORE_FOLDING = (hoist_over_upsampling, hoist_over_concat, scale_before_matmul, factor_out_gate)
AFTER_FUSION = (
    mix_before_smoothing,
    average_before_mixing,
    maximum_before_rising,
    mix_broadcast_apart,
    narrow_before_shuffle,
    sum_few_pictures,
)
