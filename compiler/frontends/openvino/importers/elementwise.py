"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import along, known_number
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.recipes import activations, predicates
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, UnaryFn

_UNARY_NAMES = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp HSwish Log Mish ReLU Sigmoid Sign Sin Sinh SoftPlus Sqrt "
    "Tan Tanh"
)
_UNARY = {name: UnaryFn[name.upper()] for name in _UNARY_NAMES.split()} | {"LogicalNot": UnaryFn.NOT}
_ARITHMETIC = {
    "Add": BinaryFn.ADD,
    "Subtract": BinaryFn.SUB,
    "Multiply": BinaryFn.MUL,
    "Power": BinaryFn.POW,
    "SquaredDifference": BinaryFn.SQUARED_DIFF,
}
_WITHIN_TYPE = {
    "Maximum": BinaryFn.MAX,
    "Minimum": BinaryFn.MIN,
    "Mod": BinaryFn.TRUNC_MOD,
    "FloorMod": BinaryFn.FLOOR_MOD,
    "Equal": BinaryFn.EQUAL,
    "NotEqual": BinaryFn.NOT_EQUAL,
    "Greater": BinaryFn.GREATER,
    "GreaterEqual": BinaryFn.GREATER_EQUAL,
    "Less": BinaryFn.LESS,
    "LessEqual": BinaryFn.LESS_EQUAL,
    "LogicalAnd": BinaryFn.AND,
    "LogicalOr": BinaryFn.OR,
    "LogicalXor": BinaryFn.XOR,
}
_BITWISE: dict[str, tuple[BinaryFn, np.ufunc]] = {
    "BitwiseAnd": (BinaryFn.AND, np.bitwise_and),
    "BitwiseOr": (BinaryFn.OR, np.bitwise_or),
    "BitwiseXor": (BinaryFn.XOR, np.bitwise_xor),
}


def check_broadcasting(node: Layer) -> None:
    node.choice("auto_broadcast", ("numpy", "none", "explicit"), "numpy")


@importer(*_UNARY)
def unary(b: Builder, node: Layer, x: Value) -> Value:
    return b.unary(_UNARY[node.op_type], x)


@importer("Negative", may_wrap=True)
def negative(b: Builder, node: Layer, x: Value) -> Value:
    return b.unary(UnaryFn.NEG, x)


@importer("Floor", "Ceiling", "Round")
def rounding(b: Builder, node: Layer, x: Value) -> Value:
    fn = UnaryFn.FLOOR if node.op_type == "Floor" else UnaryFn.CEIL
    if node.op_type == "Round":
        modes = {"half_to_even": UnaryFn.ROUND, "half_away_from_zero": UnaryFn.ROUND_AWAY}
        fn = modes[node.choice("mode", modes, "half_to_even")]
    return b.unary(fn, x) if x.dtype is DType.FLOAT else x


@importer(*_WITHIN_TYPE)
@importer(*_ARITHMETIC, may_wrap=True)
def binary(b: Builder, node: Layer, x: Value, y: Value) -> Value:
    check_broadcasting(node)
    return b.binary(_ARITHMETIC.get(node.op_type) or _WITHIN_TYPE[node.op_type], x, y)


@importer("Divide")
def divide(b: Builder, node: Layer, x: Value, y: Value) -> Value:
    check_broadcasting(node)
    floors = node.flag("m_pythondiv", True) and x.dtype is not DType.FLOAT
    return b.binary(BinaryFn.FLOOR_DIV if floors else BinaryFn.DIV, x, y)


@importer(*_BITWISE)
def bitwise(b: Builder, node: Layer, x: Value, y: Value) -> Value:
    check_broadcasting(node)
    logical, on_integers = _BITWISE[node.op_type]
    return b.binary(logical, x, y) if x.dtype is DType.BOOL else predicates.on_bits(b, on_integers, x, y)


@importer("BitwiseNot", may_wrap=True)
def bitwise_not(b: Builder, node: Layer, x: Value) -> Value:
    return b.unary(UnaryFn.NOT, x) if x.dtype is DType.BOOL else b.sub(-1, b.cast(x, DType.INT))


@importer("Select")
def select(b: Builder, node: Layer, condition: Value, x: Value, y: Value) -> Value:
    check_broadcasting(node)
    return activations.chosen(b, condition, x, y)


@importer("IsNaN")
def is_nan(b: Builder, node: Layer, x: Value) -> Value:
    return predicates.is_nan(b, x)


@importer("IsInf")
def is_inf(b: Builder, node: Layer, x: Value) -> Value:
    return predicates.is_infinite(b, x, node.flag("detect_positive", True), node.flag("detect_negative", True))


@importer("IsFinite")
def is_finite(b: Builder, node: Layer, x: Value) -> Value:
    return predicates.is_finite(b, x)


@importer("Clamp")
def clamp(b: Builder, node: Layer, x: Value) -> Value:
    low, high = node.real("min"), node.real("max")
    if x.dtype is DType.FLOAT:
        return b.emit(ops.Clip(low, high), x)
    low, high = math.ceil(max(low, -(2**31))), math.floor(min(high, 2**31 - 1))
    whole = b.binary(BinaryFn.MIN, b.binary(BinaryFn.MAX, b.cast(x, DType.INT), low), high)
    return b.cast(whole, x.dtype)


@importer("PReLU")
def prelu(b: Builder, node: Layer, x: Value, slope: Value) -> Value:
    if slope.size == 1:
        slope = b.reshape(slope, ())
    elif slope.rank == 1 < x.rank and slope.size == x.shape[1]:  # against NumPy's rule
        slope = along(b, slope, 1, x.rank)
    return activations.prelu(b, x, slope)


@importer("Elu")
def elu(b: Builder, node: Layer, x: Value) -> Value:
    return b.emit(ops.Elu(node.real("alpha")), x)


@importer("Selu")
def selu(b: Builder, node: Layer, x: Value, alpha: Value, gain: Value) -> Value:
    return activations.selu(b, x, known_number(b, alpha, "alpha"), known_number(b, gain, "lambda"))


@importer("Swish")
def swish(b: Builder, node: Layer, x: Value, beta: Value | None = None) -> Value:
    return b.emit(ops.Swish(known_number(b, beta, "beta") if beta else 1.0), x)


@importer("Gelu")
def gelu(b: Builder, node: Layer, x: Value) -> Value:
    is_exact = node.choice("approximation_mode", ("erf", "tanh"), "erf") == "erf"
    return b.unary(UnaryFn.GELU, x) if is_exact else activations.tanh_gelu(b, x)


@importer("HardSigmoid")
def hard_sigmoid(b: Builder, node: Layer, x: Value, alpha: Value, beta: Value) -> Value:
    return activations.hard_sigmoid(b, x, known_number(b, alpha, "alpha"), known_number(b, beta, "beta"))


@importer("HSigmoid")
def hsigmoid(b: Builder, node: Layer, x: Value) -> Value:
    return activations.hard_sigmoid(b, x, 1 / 6, 0.5)


@importer("SoftSign")
def softsign(b: Builder, node: Layer, x: Value) -> Value:
    return activations.softsign(b, x)
