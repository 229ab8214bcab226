"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.importing.operands import along
from ncc.compiler.frontends.onnx.node import Narrow, Node, importer
from ncc.compiler.frontends.recipes import activations, predicates
from ncc.compiler.frontends.recipes.activations import hard_sigmoid, softsign, tanh_gelu, thresholded_relu
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, UnaryFn

_UNARY_NAMES = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Mish Neg Not Reciprocal Relu "
    "Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"
)
_UNARY = {name: UnaryFn[name.upper()] for name in _UNARY_NAMES.split()} | {"HardSwish": UnaryFn.HSWISH}
_ARITHMETIC = {"Add": BinaryFn.ADD, "Sub": BinaryFn.SUB, "Div": BinaryFn.DIV}
_PREDICATES = {
    "And": BinaryFn.AND,
    "Or": BinaryFn.OR,
    "Xor": BinaryFn.XOR,
    "Equal": BinaryFn.EQUAL,
    "Greater": BinaryFn.GREATER,
    "GreaterOrEqual": BinaryFn.GREATER_EQUAL,
    "Less": BinaryFn.LESS,
    "LessOrEqual": BinaryFn.LESS_EQUAL,
}
_BITWISE: dict[str, np.ufunc] = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


@importer(*_UNARY, narrow=Narrow.WRAPPED)
def unary(b: Builder, node: Node, x: Value) -> Value:
    return b.unary(_UNARY[node.op_type], x)


@importer(*_ARITHMETIC, narrow=Narrow.WRAPPED)
def arithmetic(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return b.binary(_ARITHMETIC[node.op_type], x, y)


@importer("Mul")
def mul(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return b.mul(x, y)


@importer(*_PREDICATES, narrow=Narrow.KEPT)
def predicate(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return b.binary(_PREDICATES[node.op_type], x, y)


@importer("Mod", narrow=Narrow.KEPT)
def mod(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return b.binary(BinaryFn.TRUNC_MOD if node.flag("fmod") else BinaryFn.FLOOR_MOD, x, y)


@importer("Pow")
def power(b: Builder, node: Node, x: Value, y: Value) -> Value:
    if x.dtype is DType.INT and y.dtype is DType.FLOAT and (b.known(y, "floating-point exponent") % 1).any():
        return b.constant(b.known(x, "integer base") ** b.known(y, "exponent"), DType.INT)
    return b.binary(BinaryFn.POW, x, b.cast(y, x.dtype))


@importer("Max", "Min", narrow=Narrow.KEPT)
def extreme(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    return reduce(lambda x, y: b.binary(BinaryFn[node.op_type.upper()], x, y), rest, first)


@importer("Sum", "Mean")
def total(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    if not rest:
        return first
    rank = max(x.rank for x in (first, *rest))
    result = b.emit(ops.AddN(), *(b.with_rank(x, rank) for x in (first, *rest)))
    return result if node.op_type == "Sum" else b.div(result, 1 + len(rest))


@importer("Where", narrow=Narrow.KEPT)
def where(b: Builder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    return b.select(condition, x, y)


@importer(*_BITWISE, "BitShift")
def bitwise(b: Builder, node: Node, x: Value, y: Value) -> Value:
    shifts: dict[str, np.ufunc] = {"LEFT": np.left_shift, "RIGHT": np.right_shift}
    fn = _BITWISE.get(node.op_type) or shifts[node.choice("direction", shifts)]
    return predicates.on_bits(b, fn, x, y)


@importer("BitwiseNot", narrow=Narrow.WRAPPED)
def bitwise_not(b: Builder, node: Node, x: Value) -> Value:
    return b.sub(-1, x)


@importer("IsNaN")
def is_nan(b: Builder, node: Node, x: Value) -> Value:
    return predicates.is_nan(b, x)


@importer("IsInf")
def is_inf(b: Builder, node: Node, x: Value) -> Value:
    return predicates.is_infinite(b, x, node.flag("detect_positive", True), node.flag("detect_negative", True))


@importer("Clip", narrow=Narrow.KEPT)
def clip(b: Builder, node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if node.opset < 11 and low is None and high is None:
        return b.emit(ops.Clip(node.real("min", -math.inf), node.real("max", math.inf)), x)
    if any(bound and bound.size != 1 for bound in (low, high)):
        raise NodeError("each of its bounds must be one number")
    if x.dtype is DType.FLOAT and all(bound is None or bound.data is not None for bound in (low, high)):
        bottom = float(b.known(low, "min").item()) if low else -math.inf
        top = float(b.known(high, "max").item()) if high else math.inf
        return b.emit(ops.Clip(min(bottom, top), top), x) if low or high else x
    x = b.binary(BinaryFn.MAX, x, b.reshape(low, ())) if low else x
    return b.binary(BinaryFn.MIN, x, b.reshape(high, ())) if high else x


@importer("LeakyRelu")
def leaky_relu(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.LeakyRelu(node.real("alpha", 0.01)), x)


@importer("PRelu")
def prelu(b: Builder, node: Node, x: Value, slope: Value) -> Value:
    # Converters from Caffe kept the slope per channel, as it was before opset 7.
    if slope.rank == 1 and x.rank > 2 and slope.size == x.shape[1] and slope.size not in (1, x.shape[-1]):
        slope = along(b, slope, 1, x.rank)
    return activations.prelu(b, x, slope)


@importer("Elu")
def elu(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.Elu(node.real("alpha", 1.0)), x)


@importer("Selu")
def selu(b: Builder, node: Node, x: Value) -> Value:
    return activations.selu(b, x, node.real("alpha", 1.6732632), node.real("gamma", 1.050701))


@importer("Celu")
def celu(b: Builder, node: Node, x: Value) -> Value:
    alpha = node.real("alpha", 1.0)
    if alpha <= 0:
        raise NodeError(f"its alpha is {alpha}, and must be positive")
    return b.mul(b.emit(ops.Elu(), b.div(x, alpha)), alpha)


@importer("Swish")
def swish(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.Swish(node.real("alpha", 1.0)), x)


@importer("Gelu", "com.microsoft.Gelu")
def gelu(b: Builder, node: Node, x: Value) -> Value:
    is_exact = node.choice("approximate", ("none", "tanh"), "none") == "none"
    return b.unary(UnaryFn.GELU, x) if is_exact else tanh_gelu(b, x)


# Each activation, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda b, x: b.unary(UnaryFn.RELU, x), ()),
    "tanh": (lambda b, x: b.unary(UnaryFn.TANH, x), ()),
    "sigmoid": (lambda b, x: b.unary(UnaryFn.SIGMOID, x), ()),
    "softplus": (lambda b, x: b.unary(UnaryFn.SOFTPLUS, x), ()),
    "softsign": (softsign, ()),
    "affine": (lambda b, x, alpha, beta: b.add(b.mul(x, alpha), beta), (1.0, 0.0)),
    "scaledtanh": (lambda b, x, alpha, beta: b.mul(b.unary(UnaryFn.TANH, b.mul(x, beta)), alpha), (1.0, 1.0)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (lambda b, x, alpha: b.emit(ops.LeakyRelu(alpha), x), (0.01,)),
    "elu": (lambda b, x, alpha: b.emit(ops.Elu(alpha), x), (1.0,)),
    "thresholdedrelu": (thresholded_relu, (1.0,)),
}


def named_activation(name: str) -> tuple[Callable[..., Value], tuple[float, ...]]:
    """Look up an activation that another op names in an attribute."""
    if name.lower() not in _ACTIVATIONS:
        raise NodeError(f"its activation '{printable(name)}' is not known")
    return _ACTIVATIONS[name.lower()]


@importer("HardSigmoid")
def hard_sigmoid_op(b: Builder, node: Node, x: Value) -> Value:
    return hard_sigmoid(b, x, node.real("alpha", 0.2), node.real("beta", 0.5))


@importer("Softsign")
def softsign_op(b: Builder, node: Node, x: Value) -> Value:
    return softsign(b, x)


@importer("ThresholdedRelu")
def thresholded_relu_op(b: Builder, node: Node, x: Value) -> Value:
    return thresholded_relu(b, x, node.real("alpha", 1.0))


@importer("Dropout")
def dropout(b: Builder, node: Node, x: Value, ratio: Value | None = None, training: Value | None = None) -> list[Value]:
    node.accept("ratio", "seed")
    if training and b.known(training, "training_mode").any() and (ratio is None or b.known(ratio, "ratio").any()):
        raise NodeError("it is in training mode", fix="export the model for inference, with model.eval() in PyTorch")
    return [x, b.broadcast(b.constant(True), x.shape)] if node.wants(1) else [x]
