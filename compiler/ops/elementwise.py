"""Ops that treat each element alone. Operands of one op have equal rank, and broadcast along dimensions of size 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum, auto
from functools import reduce

import numpy as np

from ncc.compiler.bounds import Bounds
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import Array, DType, Op, Shape, Value
from ncc.compiler.ops.activations import Activation, Power
from ncc.compiler.ops.operands import broadcast_shapes, common_dtype, require_float
from ncc.compiler.records import frozen


def _broadcast(*values: Value) -> Shape:
    shapes = [value.shape for value in values]
    assert len(set(map(len, shapes))) == 1, "Builder.binary and Builder.select align ranks"
    return broadcast_shapes(*shapes)


@frozen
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


@frozen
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


@frozen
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


@frozen
class AddN(Op):
    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return _broadcast(*inputs), common_dtype(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        return reduce(np.add, inputs)

    def bounds(self, *inputs: Value) -> Bounds:
        return sum((x.bounds for x in inputs[1:]), inputs[0].bounds)


@frozen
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


@frozen
class Cast(Op):
    """Floats become integers by rounding towards zero; anything but zero is true."""

    to: DType

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return inputs[0].shape, self.to

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].astype(self.to.numpy)

    def bounds(self, *inputs: Value) -> Bounds:
        if self.to is DType.BOOL:
            return Bounds()
        return inputs[0].bounds if self.to is DType.FLOAT else inputs[0].bounds.through(np.trunc)
