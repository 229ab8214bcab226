"""Float ops whose stages format 5.0 lacks, from those that it has. Every step is rounded to fp16 on the device."""

from __future__ import annotations

import math
from collections.abc import Callable

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, ResizeMode, UnaryFn
from ncc.passes.driver import Rewriter, rule
from ncc.passes.functions import with_sign
from ncc.passes.upsample import NEAREST

_MISH_IS_IDENTITY_FROM = 5.0  # in fp16; the square of its exponential is still finite
_STEP_AT_HALF = 2.0**-11  # from 0.5 to the next fp16 number


def _scaled(b: Builder, x: Value, scale: float, bias: float = 0) -> Value:
    return x if (scale, bias) == (1, 0) else b.emit(ops.Power(scale, bias), x)


def _hswish(b: Builder, x: Value) -> Value:
    return b.mul(x, b.emit(ops.Clip(0, 1), _scaled(b, x, 1 / 6, 0.5)))


def _gelu(b: Builder, x: Value) -> Value:
    return b.mul(x, _scaled(b, b.unary(UnaryFn.ERF, _scaled(b, x, math.sqrt(0.5))), 0.5, 0.5))


def _mish(b: Builder, x: Value) -> Value:
    """`tanh(softplus(x))` is `n / (n + 2)` for `n = eˣ(eˣ + 2)`, which keeps the digits of a small result."""
    power = b.unary(UnaryFn.EXP, b.emit(ops.Clip(-math.inf, _MISH_IS_IDENTITY_FROM), x))
    n = b.mul(power, _scaled(b, power, 1, 2))
    return b.mul(x, b.div(n, _scaled(b, n, 1, 2)))


def _softplus(b: Builder, x: Value) -> Value:
    small = b.unary(UnaryFn.EXP, _scaled(b, b.unary(UnaryFn.ABS, x), -1))
    return b.add(b.emit(ops.RELU, x), b.unary(UnaryFn.LOG1P, small))


def _ceiling(b: Builder, x: Value) -> Value:
    return _scaled(b, b.unary(UnaryFn.FLOOR, _scaled(b, x, -1)), -1)


def _up_from(b: Builder, x: Value, whole: Value, least_fraction: Value | float) -> Value:
    """Adding a half first would round; taking the whole part off does not."""
    return b.add(whole, b.cast(b.binary(BinaryFn.GREATER_EQUAL, b.sub(x, whole), least_fraction), DType.FLOAT))


def _round_to_even(b: Builder, x: Value) -> Value:
    whole = b.unary(UnaryFn.FLOOR, x)
    half = _scaled(b, whole, 0.5)
    half_if_odd = b.sub(half, b.unary(UnaryFn.FLOOR, half))
    return _up_from(b, x, whole, _scaled(b, half_if_odd, -2 * _STEP_AT_HALF, 0.5 + _STEP_AT_HALF))


def _round_away(b: Builder, x: Value) -> Value:
    size = b.unary(UnaryFn.ABS, x)
    return with_sign(b, x, _up_from(b, size, b.unary(UnaryFn.FLOOR, size), 0.5))


_FUNCTIONS: dict[UnaryFn, Callable[[Builder, Value], Value]] = {
    UnaryFn.HSWISH: _hswish,
    UnaryFn.GELU: _gelu,
    UnaryFn.MISH: _mish,
    UnaryFn.SOFTPLUS: _softplus,
    UnaryFn.CEIL: _ceiling,
    UnaryFn.ROUND: _round_to_even,
    UnaryFn.ROUND_AWAY: _round_away,
}


@rule(ops.Unary)
def replace_function(b: Rewriter, op: ops.Unary, x: Value) -> Value | None:
    return _FUNCTIONS[op.fn](b, x) if op.fn in _FUNCTIONS else None


@rule(ops.Swish)
def replace_swish(b: Rewriter, op: ops.Swish, x: Value) -> Value:
    return b.mul(x, b.unary(UnaryFn.SIGMOID, _scaled(b, x, op.beta)))


@rule(ops.Resize)
def replace_nearest(b: Rewriter, op: ops.Resize, x: Value) -> Value | None:
    """Resample has one mode and one factor. The two modes agree where that factor is whole."""
    if op.mode not in NEAREST:
        return None
    factor = op.size[0] // x.shape[2]
    if op.size == (factor * x.shape[2], factor * x.shape[3]):
        half_pixel = ResizeMode.NEAREST_HALF_PIXEL
        return None if op.mode is half_pixel else b.emit(ops.Resize(half_pixel, op.size), x)
    for axis, size in enumerate(op.size, 2):
        if size != x.shape[axis]:
            x = b.emit(ops.Gather(axis), x, b.constant(op.mode.taps(axis, x.shape[axis], size).indices[:, 0]))
    return x


RULES = (replace_function, replace_swish, replace_nearest)
