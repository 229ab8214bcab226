"""Functions of one tensor that treat each element alone, and that a layer can end in."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import field
from enum import Enum, auto

import numpy as np

from ncc.compiler.bounds import Bounds
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import Array, DType, Op, Shape, Value
from ncc.compiler.ops.operands import require_float
from ncc.compiler.records import frozen


def _sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):  # far below zero the divisor is infinite, and the result rightly 0
        return 1 / (1 + np.exp(-x))


def _erf(x: Array) -> Array:
    """Abramowitz and Stegun 7.1.26, within 1.5e-7: NumPy has no erf."""
    wide = np.abs(x, dtype=np.float64)
    t = 1 / (1 + 0.3275911 * wide)
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.sign(x) * (1 - series * np.exp(-wide * wide))


class UnaryFn(Enum):
    RELU = auto()
    SIGMOID = auto()
    TANH = auto()
    EXP = auto()
    LOG = auto()
    ERF = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()  # ties to even
    ROUND_AWAY = auto()
    SOFTPLUS = auto()
    HSWISH = auto()
    MISH = auto()
    GELU = auto()
    NOT = auto()
    NEG = auto()
    ABS = auto()
    SIGN = auto()
    SQRT = auto()
    RSQRT = auto()
    RECIPROCAL = auto()
    LOG1P = auto()
    EXPM1 = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()


_UNARY: dict[UnaryFn, Callable[[Array], Array]] = {
    UnaryFn.RELU: lambda x: np.maximum(x, 0),
    UnaryFn.SIGMOID: _sigmoid,
    UnaryFn.TANH: np.tanh,
    UnaryFn.EXP: np.exp,
    UnaryFn.LOG: np.log,
    UnaryFn.ERF: _erf,
    UnaryFn.FLOOR: np.floor,
    UnaryFn.CEIL: np.ceil,
    UnaryFn.ROUND: np.rint,
    UnaryFn.ROUND_AWAY: lambda x: np.trunc(x.astype(np.float64) + np.copysign(0.5, x)),
    UnaryFn.SOFTPLUS: lambda x: np.logaddexp(0, x),
    UnaryFn.HSWISH: lambda x: x * np.clip(x + 3, 0, 6) / 6,
    UnaryFn.MISH: lambda x: x * np.tanh(np.logaddexp(0, x)),
    UnaryFn.GELU: lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    UnaryFn.NOT: np.logical_not,
    UnaryFn.NEG: np.negative,
    UnaryFn.ABS: np.abs,
    UnaryFn.SIGN: np.sign,
    UnaryFn.SQRT: np.sqrt,
    UnaryFn.RSQRT: lambda x: 1 / np.sqrt(x),
    UnaryFn.RECIPROCAL: np.reciprocal,
    UnaryFn.LOG1P: np.log1p,
    UnaryFn.EXPM1: np.expm1,
    UnaryFn.SIN: np.sin,
    UnaryFn.COS: np.cos,
    UnaryFn.TAN: np.tan,
    UnaryFn.ASIN: np.arcsin,
    UnaryFn.ACOS: np.arccos,
    UnaryFn.ATAN: np.arctan,
    UnaryFn.SINH: np.sinh,
    UnaryFn.COSH: np.cosh,
    UnaryFn.ASINH: np.arcsinh,
    UnaryFn.ACOSH: np.arccosh,
    UnaryFn.ATANH: np.arctanh,
}
_ON_INTEGERS = {UnaryFn.RELU, UnaryFn.NEG, UnaryFn.ABS, UnaryFn.SIGN}
_TO_WHOLE = {UnaryFn.FLOOR, UnaryFn.CEIL, UnaryFn.ROUND, UnaryFn.ROUND_AWAY, UnaryFn.SIGN}
_PERIODIC = {UnaryFn.SIN: Bounds(-1, 1), UnaryFn.COS: Bounds(-1, 1), UnaryFn.TAN: Bounds()}
_LOWEST_AT = {UnaryFn.HSWISH: -1.5, UnaryFn.MISH: -1.19243121, UnaryFn.GELU: -0.75179152}
_SWISH_LOWEST_AT = -1.27846454


class Activation(Op):
    """A function of one float tensor."""

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        return x.shape, require_float(x)

    def bounds(self, *inputs: Value) -> Bounds:
        return self.image(inputs[0].bounds)

    def image(self, x: Bounds) -> Bounds:
        """Return the bounds of the function's results on numbers within `x`."""
        return x.through(self.evaluate)


@frozen
class Unary(Activation):
    fn: UnaryFn

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        if self.fn is UnaryFn.NOT:
            if x.dtype is not DType.BOOL:
                raise NodeError(f"it needs a boolean operand, and got {x.dtype.value}")
            return x.shape, x.dtype
        return x.shape, x.dtype if self.fn in _ON_INTEGERS and x.dtype is DType.INT else require_float(x)

    def evaluate(self, *inputs: Array) -> Array:
        return _UNARY[self.fn](*inputs)

    def image(self, x: Bounds) -> Bounds:
        found = _PERIODIC.get(self.fn) or x.through(self.evaluate, _LOWEST_AT.get(self.fn, 0))
        return Bounds(found.low, found.high, self.fn in _TO_WHOLE or (x.whole and self.fn in _ON_INTEGERS))


@frozen
class LeakyRelu(Activation):
    slope: float

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        return np.where(x < 0, x * self.slope, x)


@frozen
class Elu(Activation):
    alpha: float = 1.0

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        return np.where(x < 0, self.alpha * np.expm1(x), x)


@frozen
class Swish(Activation):
    beta: float = 1.0

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        return x * _sigmoid(self.beta * x)

    def image(self, x: Bounds) -> Bounds:
        return x.through(self.evaluate, _SWISH_LOWEST_AT / self.beta if self.beta else 0)


@frozen
class Clip(Activation):
    """`min(max(x, low), high)`. A bound may be infinite."""

    low: float
    high: float
    is_range: bool = field(default=False, compare=False)  # it stands for the range of a quantised tensor's codes

    def evaluate(self, *inputs: Array) -> Array:
        return np.minimum(np.maximum(inputs[0], self.low), self.high)

    def image(self, x: Bounds) -> Bounds:
        low, high = (Bounds(end, end, math.isinf(end) or float(end).is_integer()) for end in (self.low, self.high))
        return x.maximum(low).minimum(high)


@frozen
class Power(Activation):
    """`(x * scale + bias) ** exponent`."""

    scale: float = 1.0
    bias: float = 0.0
    exponent: float = 1.0

    def evaluate(self, *inputs: Array) -> Array:
        return (inputs[0] * self.scale + self.bias) ** self.exponent

    def image(self, x: Bounds) -> Bounds:
        base = x * Bounds.of(self.scale) + Bounds.of(self.bias)
        if not float(self.exponent).is_integer():
            base = base.maximum(Bounds(0, 0))  # a negative base gives NaN
        found = base.through(lambda points: points**self.exponent)
        return Bounds(found.low, found.high, base.whole and self.exponent >= 0)


RELU = Unary(UnaryFn.RELU)
