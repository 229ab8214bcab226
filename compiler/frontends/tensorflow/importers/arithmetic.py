"""Ops that treat each element alone."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.recipes import activations, predicates, tensorflow_ops
from ncc.compiler.frontends.recipes.activations import chosen, quotient_or_zero
from ncc.compiler.frontends.recipes.shapes import per_channel, split_by
from ncc.compiler.frontends.tensorflow.importers.layout import channel_axis
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.frontends.tensorflow.tensors import storage_type
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, UnaryFn

_UNARY = {
    **{name: UnaryFn[name.upper()] for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Exp", "Expm1", "Log", "Log1p")},
    **{
        name: UnaryFn[name.upper()] for name in ("Sqrt", "Rsqrt", "Reciprocal", "Erf", "Sign", "Floor", "Ceil", "Round")
    },
    **{name: UnaryFn[name.upper()] for name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan")},
    **{name: UnaryFn[name.upper()] for name in ("Sinh", "Cosh", "Asinh", "Acosh", "Atanh")},
    "Inv": UnaryFn.RECIPROCAL,
    "Rint": UnaryFn.ROUND,
    "LogicalNot": UnaryFn.NOT,
}
_WRAPPING = {
    "Add": BinaryFn.ADD,
    "AddV2": BinaryFn.ADD,
    "Sub": BinaryFn.SUB,
    "Mul": BinaryFn.MUL,
    "Pow": BinaryFn.POW,
    "SquaredDifference": BinaryFn.SQUARED_DIFF,
    "Div": BinaryFn.DIV,
    "RealDiv": BinaryFn.DIV,
    "FloorDiv": BinaryFn.FLOOR_DIV,
}
_BINARY = {
    **_WRAPPING,
    "Maximum": BinaryFn.MAX,
    "Minimum": BinaryFn.MIN,
    "FloorMod": BinaryFn.FLOOR_MOD,
    "Mod": BinaryFn.TRUNC_MOD,
    "TruncateMod": BinaryFn.TRUNC_MOD,
    "Equal": BinaryFn.EQUAL,
    "NotEqual": BinaryFn.NOT_EQUAL,
    "Greater": BinaryFn.GREATER,
    "GreaterEqual": BinaryFn.GREATER_EQUAL,
    "Less": BinaryFn.LESS,
    "LessEqual": BinaryFn.LESS_EQUAL,
    "LogicalAnd": BinaryFn.AND,
    "LogicalOr": BinaryFn.OR,
}


@importer(*_UNARY)
def unary(b: Builder, node: Node, x: Value) -> Value:
    return x if node.op == "Round" and x.dtype is DType.INT else b.unary(_UNARY[node.op], x)


@importer("Neg", "Abs", may_wrap=True)
def signed(b: Builder, node: Node, x: Value) -> Value:
    return b.unary(UnaryFn[node.op.upper()], x)


@importer("Square", may_wrap=True)
def square(b: Builder, node: Node, x: Value) -> Value:
    return b.mul(x, x)


@importer("Relu6")
def relu6(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.Clip(0.0, 6.0), x)


@importer("LeakyRelu")
def leaky_relu(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.LeakyRelu(node.real("alpha", 0.2)), x)


@importer("Elu")
def elu(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.Elu(), x)


@importer("Selu")
def selu(b: Builder, node: Node, x: Value) -> Value:
    return activations.selu(b, x)


@importer("Softsign")
def softsign(b: Builder, node: Node, x: Value) -> Value:
    return activations.softsign(b, x)


@importer("Erfc")
def erfc(b: Builder, node: Node, x: Value) -> Value:
    return b.sub(1, b.unary(UnaryFn.ERF, x))


@importer("IsNan", "IsInf", "IsFinite")
def classify(b: Builder, node: Node, x: Value) -> Value:
    tests: dict[str, Callable[[Builder, Value], Value]] = {
        "IsNan": predicates.is_nan,
        "IsInf": predicates.is_infinite,
        "IsFinite": predicates.is_finite,
    }
    return tests[node.op](b, x)


@importer("Atan2")
def atan2(b: Builder, node: Node, y: Value, x: Value) -> Value:
    return activations.atan2(b, y, x)


@importer("ClipByValue")
def clip_by_value(b: Builder, node: Node, x: Value, low: Value, high: Value) -> Value:
    if x.dtype is DType.FLOAT and not low.rank and not high.rank and low.data is not None and high.data is not None:
        return b.emit(ops.Clip(float(low.data), float(np.maximum(low.data, high.data))), x)
    return b.binary(BinaryFn.MAX, b.binary(BinaryFn.MIN, x, high), low)


@importer(*_WRAPPING, may_wrap=True)
@importer(*(_BINARY.keys() - _WRAPPING.keys()))
def binary(b: Builder, node: Node, x: Value, y: Value) -> Value:
    node.accept("incompatible_shape_error")
    return b.binary(_BINARY[node.op], x, y)


@importer("TruncateDiv", may_wrap=True)
def truncate_div(b: Builder, node: Node, x: Value, y: Value) -> Value:
    quotient = b.div(x, y)
    if x.dtype is not DType.FLOAT:
        return quotient
    return b.mul(b.unary(UnaryFn.SIGN, quotient), b.unary(UnaryFn.FLOOR, b.unary(UnaryFn.ABS, quotient)))


@importer("DivNoNan")
def div_no_nan(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return quotient_or_zero(b, x, y)


@importer("MulNoNan")
def mul_no_nan(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return chosen(b, b.binary(BinaryFn.EQUAL, y, 0), b.constant(0, x.dtype), b.mul(x, y))


@importer("Xlogy")
def x_log_y(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return b.mul(x, b.unary(UnaryFn.LOG, chosen(b, b.binary(BinaryFn.EQUAL, x, 0), b.constant(1.0), y)))


@importer("Bucketize")
def bucketize(b: Builder, node: Node, x: Value) -> Value:
    return tensorflow_ops.bucketize(b, x, node.reals("boundaries"))


@importer("AddN", "AccumulateNV2", may_wrap=True)
def add_n(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    node.accept("shape")
    if any(x.shape != first.shape for x in rest):
        raise NodeError(f"its operands have different shapes: {', '.join(str(list(x.shape)) for x in (first, *rest))}")
    return b.emit(ops.AddN(), first, *rest) if rest else first


@importer("BiasAdd", "BiasAddV1", may_wrap=True)
def bias_add(b: Builder, node: Node, x: Value, bias: Value) -> Value:
    return b.add(x, per_channel(b, bias, x, channel_axis(node), "bias"))


@importer("Select", "SelectV2")
def select(b: Builder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    return (tensorflow_ops.select_rows if node.op == "Select" else chosen)(b, condition, x, y)


@importer("Cast")
def cast(b: Builder, node: Node, x: Value) -> Value:
    node.accept("Truncate")  # moves a float by less than the rounding to fp16 does
    return tensorflow_ops.cast(b, x, storage_type(node.dtype("SrcT", "int64")), storage_type(node.dtype("DstT")))


@importer("Xdivy", "Xlog1py")
def unless_zero(b: Builder, node: Node, x: Value, y: Value) -> Value:
    result = b.div(x, y) if node.op == "Xdivy" else b.mul(x, b.unary(UnaryFn.LOG1P, y))
    return chosen(b, b.binary(BinaryFn.EQUAL, x, 0), b.constant(0.0), result)


@importer("Cross", may_wrap=True)
def cross(b: Builder, node: Node, x: Value, y: Value) -> Value:
    def turned(vectors: Value, places: int) -> Value:
        return b.concat(split_by(b, vectors, -1, [places, 3 - places])[::-1], -1)

    return b.sub(b.mul(turned(x, 1), turned(y, 2)), b.mul(turned(x, 2), turned(y, 1)))
