"""Ops that treat each element alone. Operands of one op have equal rank, and broadcast along dimensions of size 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce
from itertools import zip_longest

import numpy as np

from ncc.compiler.bounds import Bounds
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import Array, DType, Op, Shape, Value


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = []
    for dims in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        sizes = set(dims) - {1}
        if len(sizes) > 1:
            raise NodeError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(sizes.pop() if sizes else 1)
    return tuple(result[::-1])


def common_dtype(*values: Value) -> DType:
    if any(value.dtype is not values[0].dtype for value in values):
        raise NodeError(f"its operands have different types: {', '.join(value.dtype.value for value in values)}")
    return values[0].dtype


def require_float(*values: Value) -> DType:
    for value in values:
        if value.dtype is not DType.FLOAT:
            raise NodeError(f"it needs floating-point operands, and got {value.dtype.value}")
    return DType.FLOAT


def _broadcast(*values: Value) -> Shape:
    assert len({value.rank for value in values}) == 1, "Builder.binary and Builder.select align ranks"
    return broadcast_shapes(*(value.shape for value in values))


def _sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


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


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class LeakyRelu(Activation):
    slope: float

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        return np.where(x < 0, x * self.slope, x)


@dataclass(frozen=True)
class Elu(Activation):
    alpha: float = 1.0

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        return np.where(x < 0, self.alpha * np.expm1(x), x)


@dataclass(frozen=True)
class Swish(Activation):
    beta: float = 1.0

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        return x * _sigmoid(self.beta * x)

    def image(self, x: Bounds) -> Bounds:
        return x.through(self.evaluate, _SWISH_LOWEST_AT / self.beta if self.beta else 0)


@dataclass(frozen=True)
class Clip(Activation):
    """`min(max(x, low), high)`. A bound may be infinite."""

    low: float
    high: float

    def evaluate(self, *inputs: Array) -> Array:
        return np.minimum(np.maximum(inputs[0], self.low), self.high)

    def image(self, x: Bounds) -> Bounds:
        low, high = (Bounds(end, end, math.isinf(end) or float(end).is_integer()) for end in (self.low, self.high))
        return x.maximum(low).minimum(high)


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class PRelu(Op):
    """Operands: x, and the slope below zero."""

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return _broadcast(*inputs), require_float(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        x, slope = inputs
        return np.where(x < 0, x * slope, x)

    def bounds(self, *inputs: Value) -> Bounds:
        x, slope = (operand.bounds for operand in inputs)
        return Bounds.hull([x.maximum(Bounds(0, 0)), x.minimum(Bounds(0, 0)) * slope])


@dataclass(frozen=True)
class ScaleShift(Op):
    """`x * scale + shift`. Operands: NCHW x, and two constants of shape [1, C, 1, 1]."""

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        x, scale, shift = inputs
        assert x.rank == 4 and scale.shape == shift.shape == (1, x.shape[1], 1, 1)
        return x.shape, require_float(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        x, scale, shift = inputs
        return x * scale + shift

    def bounds(self, *inputs: Value) -> Bounds:
        x, scale, shift = inputs
        return x.bounds * scale.bounds + shift.bounds


class BinaryFn(Enum):
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # on integers, towards zero
    MAX = auto()
    MIN = auto()
    POW = auto()
    SQUARED_DIFF = auto()
    FLOOR_DIV = auto()
    FLOOR_MOD = auto()  # takes the divisor's sign
    TRUNC_MOD = auto()  # takes the dividend's sign
    EQUAL = auto()
    NOT_EQUAL = auto()
    GREATER = auto()
    GREATER_EQUAL = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    AND = auto()
    OR = auto()
    XOR = auto()


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Array:
    """NumPy refuses negative powers of integers."""
    return np.power(a, b) if a.dtype.kind == "f" or np.all(b >= 0) else np.float_power(a, b)


_BINARY: dict[BinaryFn, Callable[[Array, Array], Array]] = {
    BinaryFn.ADD: np.add,
    BinaryFn.SUB: np.subtract,
    BinaryFn.MUL: np.multiply,
    BinaryFn.DIV: _divide,
    BinaryFn.MAX: np.maximum,
    BinaryFn.MIN: np.minimum,
    BinaryFn.POW: _power,
    BinaryFn.SQUARED_DIFF: lambda a, b: np.square(a - b),
    BinaryFn.FLOOR_DIV: np.floor_divide,
    BinaryFn.FLOOR_MOD: np.mod,
    BinaryFn.TRUNC_MOD: np.fmod,
    BinaryFn.EQUAL: np.equal,
    BinaryFn.NOT_EQUAL: np.not_equal,
    BinaryFn.GREATER: np.greater,
    BinaryFn.GREATER_EQUAL: np.greater_equal,
    BinaryFn.LESS: np.less,
    BinaryFn.LESS_EQUAL: np.less_equal,
    BinaryFn.AND: np.logical_and,
    BinaryFn.OR: np.logical_or,
    BinaryFn.XOR: np.logical_xor,
}
LOGICAL = frozenset({BinaryFn.AND, BinaryFn.OR, BinaryFn.XOR})
COMPARISONS = frozenset(
    {BinaryFn.EQUAL, BinaryFn.NOT_EQUAL, BinaryFn.GREATER, BinaryFn.GREATER_EQUAL, BinaryFn.LESS, BinaryFn.LESS_EQUAL}
)


def _binary_bounds(fn: BinaryFn, left: Value, right: Value) -> Bounds:
    a, b = left.bounds, right.bounds
    match fn:
        case BinaryFn.ADD:
            return a + b
        case BinaryFn.SUB:
            return a - b
        case BinaryFn.MUL:
            return a.squared() if left is right else a * b
        case BinaryFn.DIV if left.dtype is DType.FLOAT:
            return a / b
        case BinaryFn.DIV | BinaryFn.FLOOR_DIV:
            quotient = a / b  # rounded outwards, since 49 * (1 / 49) falls short of 1
            return Bounds(float(np.floor(quotient.low)), float(np.ceil(quotient.high)), whole=True)
        case BinaryFn.MAX:
            return a.maximum(b)
        case BinaryFn.MIN:
            return a.minimum(b)
        case BinaryFn.POW if b.low == b.high and left.dtype is DType.FLOAT:
            return Power(exponent=b.low).image(a)
        case BinaryFn.POW if a.low >= 0:
            return Bounds(0, math.inf)
        case BinaryFn.SQUARED_DIFF:
            return (a - b).squared()
        case BinaryFn.FLOOR_MOD | BinaryFn.TRUNC_MOD:
            signs, whole = b if fn is BinaryFn.FLOOR_MOD else a, a.whole and b.whole
            most = max(b.peak - whole, 0)
            return Bounds(-most if signs.low < 0 else 0, most if signs.high > 0 else 0, whole)
    return Bounds()


@dataclass(frozen=True)
class Binary(Op):
    """`fn(a, b)`, then `activation`, which only fusion sets."""

    fn: BinaryFn
    activation: Activation | None = None

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        dtype = common_dtype(*inputs)
        if self.fn not in COMPARISONS and (self.fn in LOGICAL) != (dtype is DType.BOOL):
            raise NodeError(f"{self.fn.name.lower()} cannot take {dtype.value} operands")
        return _broadcast(*inputs), DType.BOOL if self.fn in COMPARISONS else dtype

    def evaluate(self, *inputs: Array) -> Array:
        result = _BINARY[self.fn](*inputs)
        return self.activation.evaluate(result) if self.activation else result

    def bounds(self, *inputs: Value) -> Bounds:
        result = _binary_bounds(self.fn, *inputs)
        return self.activation.image(result) if self.activation else result


@dataclass(frozen=True)
class AddN(Op):
    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return _broadcast(*inputs), common_dtype(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        return reduce(np.add, inputs)

    def bounds(self, *inputs: Value) -> Bounds:
        return sum((x.bounds for x in inputs[1:]), inputs[0].bounds)


@dataclass(frozen=True)
class Select(Op):
    """Operands: a boolean condition, the value where it holds, and the value elsewhere."""

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        if inputs[0].dtype is not DType.BOOL:
            raise NodeError(f"its condition is {inputs[0].dtype.value}, and must be boolean")
        return _broadcast(*inputs), common_dtype(*inputs[1:])

    def evaluate(self, *inputs: Array) -> Array:
        condition, a, b = inputs
        return np.where(condition, a, b)

    def bounds(self, *inputs: Value) -> Bounds:
        condition, a, b = inputs
        lesser_first = {BinaryFn.LESS: (a, b), BinaryFn.GREATER: (b, a)}
        if isinstance(condition.op, Binary) and condition.inputs == lesser_first.get(condition.op.fn):
            return a.bounds.minimum(b.bounds)
        return Bounds.hull([a.bounds, b.bounds])


@dataclass(frozen=True)
class Cast(Op):
    """Floats become integers by rounding towards zero; anything but zero is true."""

    to: DType

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return inputs[0].shape, self.to

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].astype(self.to.value)

    def bounds(self, *inputs: Value) -> Bounds:
        if self.to is DType.BOOL:
            return Bounds()
        return inputs[0].bounds if self.to is DType.FLOAT else inputs[0].bounds.through(np.trunc)
