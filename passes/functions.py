"""Float functions that the firmware lacks, from those that it has. Every step is rounded to fp16 on the device."""

from __future__ import annotations

import math
from collections.abc import Callable

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.passes.activations import activated
from ncc.passes.driver import Rewriter, rule

_HALF_PI = math.pi / 2
# 2π in parts short enough that their products with a few hundred turns are exact in fp16.
_TURN_PARTS = (6.0, 0.25, 0.03125, math.tau - 6.28125)


def _power(b: Builder, x: Value, scale: float = 1, bias: float = 0, exponent: float = 1) -> Value:
    return b.emit(ops.Power(scale, bias, exponent), x)


def _abs(b: Builder, x: Value) -> Value:
    return b.emit(ops.LeakyRelu(-1), x)


def _log(b: Builder, x: Value) -> Value:
    return b.unary(UnaryFn.LOG, x)


def _polynomial(b: Builder, x: Value, *coefficients: float) -> Value:
    """Horner's rule, with the constant term first."""
    total = _power(b, x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = _power(b, b.mul(total, x), bias=coefficient)
    return total


def _odd_polynomial(b: Builder, x: Value, *coefficients: float) -> Value:
    return b.mul(x, _polynomial(b, b.mul(x, x), *coefficients))


def _near_zero(b: Builder, x: Value, radius: float, near: Value, far: Value) -> Value:
    """Use a series where the closed form would lose the digits of a small x."""
    return b.select(b.binary(BinaryFn.LESS, _abs(b, x), radius), near, far)


def with_sign(b: Builder, x: Value, magnitude: Value) -> Value:
    return b.select(b.binary(BinaryFn.LESS, x, 0), _power(b, magnitude, -1), magnitude)


def _sign(b: Builder, x: Value) -> Value:
    return b.sub(*(b.cast(b.binary(fn, x, 0), DType.FLOAT) for fn in (BinaryFn.GREATER, BinaryFn.LESS)))


def _log1p(b: Builder, x: Value) -> Value:
    series = b.mul(x, _polynomial(b, x, 1, -1 / 2, 1 / 3, -1 / 4))
    return _near_zero(b, x, 0.25, series, _log(b, _power(b, x, bias=1)))


def _expm1(b: Builder, x: Value) -> Value:
    return b.mul(b.unary(UnaryFn.TANH, _power(b, x, 0.5)), _power(b, b.unary(UnaryFn.EXP, x), bias=1))


def _cosh(b: Builder, x: Value) -> Value:
    """Halving the argument keeps the exponential finite for as long as the result is."""
    root = b.unary(UnaryFn.EXP, _power(b, _abs(b, x), 0.5))
    return b.add(_power(b, root, math.sqrt(0.5), 0, 2), _power(b, root, math.sqrt(2), 0, -2))


def _sinh(b: Builder, x: Value) -> Value:
    return b.mul(b.unary(UnaryFn.TANH, x), _cosh(b, x))


def _asinh(b: Builder, x: Value) -> Value:
    size = _abs(b, x)
    large = b.emit(ops.Clip(1, math.inf), size)
    small = b.emit(ops.Clip(0, 1), size)
    root = _power(b, b.add(b.mul(small, small), _power(b, large, exponent=-2)), exponent=0.5)
    far = with_sign(b, x, b.add(_log(b, large), _log(b, b.add(small, root))))
    return _near_zero(b, x, 0.4, _odd_polynomial(b, x, 1, -1 / 6, 3 / 40), far)


def _acosh(b: Builder, x: Value) -> Value:
    square = b.mul(b.div(_power(b, x, bias=-1), x), b.div(_power(b, x, bias=1), x))
    return b.add(_log(b, x), _log1p(b, _power(b, square, exponent=0.5)))


def _atanh(b: Builder, x: Value) -> Value:
    far = _power(b, _log(b, b.div(_power(b, x, 1, 1), _power(b, x, -1, 1))), 0.5)
    return _near_zero(b, x, 0.3, _odd_polynomial(b, x, 1, 1 / 3, 1 / 5), far)


def _within_turn(b: Builder, x: Value) -> Value:
    """Take whole turns off an angle, which leaves it between about -π and π."""
    turns = b.unary(UnaryFn.ROUND, _power(b, x, 1 / math.tau))
    for part in _TURN_PARTS:
        x = b.sub(x, _power(b, turns, part))
    return x


def _small_sine(b: Builder, x: Value) -> Value:
    return _odd_polynomial(b, b.emit(ops.Clip(-_HALF_PI, _HALF_PI), x), 0.99990, -0.16597, 0.00760)


def _sin(b: Builder, x: Value) -> Value:
    angle = _within_turn(b, x)
    mirrored = b.binary(BinaryFn.MIN, angle, _power(b, angle, -1, math.pi))
    return _small_sine(b, b.binary(BinaryFn.MAX, mirrored, _power(b, angle, -1, -math.pi)))


def _cos(b: Builder, x: Value) -> Value:
    size = _abs(b, _within_turn(b, x))
    return _small_sine(b, b.binary(BinaryFn.MAX, _power(b, size, -1, _HALF_PI), _power(b, size, 1, -3 * _HALF_PI)))


def _tan(b: Builder, x: Value) -> Value:
    return b.div(_sin(b, x), _cos(b, x))


def _atan(b: Builder, x: Value) -> Value:
    """Beyond 1, `atan(x) = ±π/2 - atan(1/x)`."""
    size, clipped = _abs(b, x), b.emit(ops.Clip(-1, 1), x)
    ratio = b.div(clipped, b.emit(ops.Clip(1, math.inf), size))
    inner = _odd_polynomial(b, ratio, 0.99921, -0.32118, 0.14626, -0.03899)
    return b.select(b.binary(BinaryFn.GREATER, size, 1), b.sub(_power(b, clipped, _HALF_PI), inner), inner)


def _acos_of_size(b: Builder, x: Value) -> Value:
    """Abramowitz and Stegun 4.4.45."""
    size = _abs(b, x)
    return b.mul(_power(b, size, -1, 1, 0.5), _polynomial(b, size, 1.5707288, -0.2121144, 0.0742610, -0.0187293))


def _acos(b: Builder, x: Value) -> Value:
    angle = _acos_of_size(b, x)
    return b.select(b.binary(BinaryFn.LESS, x, 0), _power(b, angle, -1, math.pi), angle)


def _asin(b: Builder, x: Value) -> Value:
    far = with_sign(b, x, _power(b, _acos_of_size(b, x), -1, _HALF_PI))
    return _near_zero(b, x, 0.45, _odd_polynomial(b, x, 1, 1 / 6, 0.085), far)


_LOWERINGS: dict[UnaryFn, Callable[[Builder, Value], Value]] = {
    UnaryFn.ABS: _abs,
    UnaryFn.SIGN: _sign,
    UnaryFn.LOG1P: _log1p,
    UnaryFn.EXPM1: _expm1,
    UnaryFn.SIN: _sin,
    UnaryFn.COS: _cos,
    UnaryFn.TAN: _tan,
    UnaryFn.ASIN: _asin,
    UnaryFn.ACOS: _acos,
    UnaryFn.ATAN: _atan,
    UnaryFn.SINH: _sinh,
    UnaryFn.COSH: _cosh,
    UnaryFn.ASINH: _asinh,
    UnaryFn.ACOSH: _acosh,
    UnaryFn.ATANH: _atanh,
}


@rule(ops.Unary)
def lower_function(b: Rewriter, op: ops.Unary, x: Value) -> Value | None:
    return _LOWERINGS[op.fn](b, x) if op.fn in _LOWERINGS and x.dtype is DType.FLOAT else None


@rule(ops.Binary)
def lower_division(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """Both come from the remainder, because a quotient can round up to the next whole number."""
    if left.dtype is not DType.FLOAT:
        return None
    if op.fn is BinaryFn.FLOOR_DIV:
        result = b.unary(UnaryFn.ROUND, b.div(b.sub(left, b.binary(BinaryFn.FLOOR_MOD, left, right)), right))
    elif op.fn is BinaryFn.TRUNC_MOD:
        result = with_sign(b, left, b.binary(BinaryFn.FLOOR_MOD, _abs(b, left), _abs(b, right)))
    else:
        return None
    return activated(b, result, op.activation)


RULES = (lower_function, lower_division)
