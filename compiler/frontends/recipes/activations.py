"""Activations and other element-wise functions that are spelt in the graph's ops."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, UnaryFn


def tanh_gelu(b: Builder, x: Value) -> Value:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which has no cancellation. It is flat beyond 10, where the cube could overflow.
    bounded, gain = b.emit(ops.Clip(-10, 10), x), 2 * math.sqrt(2 / math.pi)
    inner = b.mul(bounded, b.add(b.mul(b.mul(bounded, bounded), 0.044715 * gain), gain))
    return b.mul(x, b.unary(UnaryFn.SIGMOID, inner))


def hard_sigmoid(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    return b.emit(ops.Clip(0.0, 1.0), b.add(b.mul(x, alpha), beta))


def softsign(b: Builder, x: Value) -> Value:
    return b.div(x, b.add(b.unary(UnaryFn.ABS, x), 1))


def thresholded_relu(b: Builder, x: Value, alpha: float) -> Value:
    return b.select(b.binary(BinaryFn.GREATER, x, alpha), x, 0)


def selu(b: Builder, x: Value, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return b.mul(b.emit(ops.Elu(alpha), x), gamma)


def prelu(b: Builder, x: Value, slope: Value) -> Value:
    """The slope broadcasts by NumPy's rule."""
    if ops.broadcast_shapes(x.shape, slope.shape) != x.shape:
        raise NodeError(f"its slope of shape {list(slope.shape)} does not broadcast to {list(x.shape)}")
    return b.emit(ops.PRelu(), x, b.with_rank(slope, x.rank))


def clamped(b: Builder, x: Value, low: Value, high: Value, *, is_range: bool = False) -> Value:
    """Return `min(max(x, low), high)`, as one op where the bounds are two constants."""
    if low.data is not None and high.data is not None and low.size == high.size == 1:
        return b.emit(ops.Clip(low.data.item(), high.data.item(), is_range), x)
    return b.binary(BinaryFn.MIN, b.binary(BinaryFn.MAX, x, low), high)


def chosen(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """Select, with no op where the condition is the same constant throughout."""
    known = condition.data
    if known is not None and condition.dtype is DType.BOOL and known.all() == known.any():
        return b.broadcast(x if known.all() else y, ops.broadcast_shapes(condition.shape, x.shape, y.shape))
    return b.select(condition, x, y)


def quotient_or_zero(b: Builder, x: Value, y: Value) -> Value:
    zero = b.binary(BinaryFn.EQUAL, y, 0)
    return chosen(b, zero, b.constant(0, x.dtype), b.div(x, chosen(b, zero, b.constant(1, y.dtype), y)))


def atan2(b: Builder, y: Value, x: Value) -> Value:
    """Reduces the angle to the first octant, so that no quotient can overflow."""
    rise, run = b.unary(UnaryFn.ABS, y), b.unary(UnaryFn.ABS, x)
    slope = quotient_or_zero(b, b.binary(BinaryFn.MIN, rise, run), b.binary(BinaryFn.MAX, rise, run))
    angle = b.unary(UnaryFn.ATAN, slope)
    angle = b.select(b.binary(BinaryFn.GREATER, rise, run), b.sub(np.pi / 2, angle), angle)
    angle = b.select(b.binary(BinaryFn.LESS, x, 0), b.sub(np.pi, angle), angle)
    return b.select(b.binary(BinaryFn.LESS, y, 0), b.unary(UnaryFn.NEG, angle), angle)
