"""Activations, and arithmetic between tensors."""

from __future__ import annotations

import math
from functools import partial, reduce

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.caffe.layer import Layer, importer
from ncc.compiler.frontends.importing.operands import along, require_least_rank
from ncc.compiler.frontends.recipes import activations
from ncc.compiler.frontends.recipes.normalization import scale_and_shift
from ncc.compiler.graph import DType, Shape, Value
from ncc.compiler.ops import BinaryFn, UnaryFn

_UNARY = {
    "AbsVal": UnaryFn.ABS,
    "BNLL": UnaryFn.SOFTPLUS,
    "Mish": UnaryFn.MISH,
    "Sigmoid": UnaryFn.SIGMOID,
    "TanH": UnaryFn.TANH,
}


def times(b: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else b.mul(x, factor)


def _affine(b: Builder, node: Layer, x: Value) -> Value:
    return scale_and_shift(b, x, b.constant(node.real("scale", 1.0)), b.constant(node.real("shift", 0.0)))


def _log_of_base(node: Layer) -> float:
    base = node.real("base", -1.0)
    return 1.0 if base == -1 else math.log(base)


@importer(*_UNARY)
def unary(b: Builder, node: Layer, x: Value) -> Value:
    return b.unary(_UNARY[node.op_type], x)


@importer("ReLU")
def relu(b: Builder, node: Layer, x: Value) -> Value:
    slope = node.real("negative_slope", 0.0)
    return b.emit(ops.LeakyRelu(slope) if slope else ops.RELU, x)


@importer("ReLU6", blocks=("relu_param",))
def relu6(b: Builder, node: Layer, x: Value) -> Value:
    top, slope = node.real("n", 6.0), node.real("negative_slope", 0.0)
    return b.emit(ops.Clip(-math.inf, top), b.emit(ops.LeakyRelu(slope), x)) if slope else b.emit(ops.Clip(0, top), x)


@importer("PReLU")
def prelu(b: Builder, node: Layer, x: Value) -> Value:
    require_least_rank(x, "input", 2)
    (slope,) = node.weights(b, (1 if node.flag("channel_shared") else x.shape[1],))
    return activations.prelu(b, x, along(b, slope, 1, x.rank))


@importer("ELU")
def elu(b: Builder, node: Layer, x: Value) -> Value:
    return b.emit(ops.Elu(node.real("alpha", 1.0)), x)


@importer("Swish")
def swish(b: Builder, node: Layer, x: Value) -> Value:
    return b.emit(ops.Swish(node.real("beta", 1.0)), x)


@importer("Clip")
def clip(b: Builder, node: Layer, x: Value) -> Value:
    return b.emit(ops.Clip(node.real("min"), node.real("max")), x)


@importer("Threshold")
def threshold(b: Builder, node: Layer, x: Value) -> Value:
    return b.cast(b.binary(BinaryFn.GREATER, x, node.real("threshold", 0.0)), DType.FLOAT)


@importer("Power")
def power(b: Builder, node: Layer, x: Value) -> Value:
    x, exponent = _affine(b, node, x), node.real("power", 1.0)
    return x if exponent == 1 else b.binary(BinaryFn.POW, x, exponent)


@importer("Exp")
def exp(b: Builder, node: Layer, x: Value) -> Value:
    return b.unary(UnaryFn.EXP, times(b, _affine(b, node, x), _log_of_base(node)))


@importer("Log")
def log(b: Builder, node: Layer, x: Value) -> Value:
    return times(b, b.unary(UnaryFn.LOG, _affine(b, node, x)), 1 / _log_of_base(node))


@importer("Dropout")
def dropout(b: Builder, node: Layer, x: Value) -> Value:
    """Faster R-CNN's fork may leave the scaling to the test."""
    ratio = node.real("dropout_ratio", 0.5)
    return x if node.flag("scale_train", True) else b.mul(x, 1 - ratio)


@importer("Eltwise")
def eltwise(b: Builder, node: Layer, first: Value, *rest: Value) -> Value:
    node.accept("stable_prod_grad")
    fns = {"PROD": BinaryFn.MUL, "SUM": BinaryFn.ADD, "MAX": BinaryFn.MAX}
    parts, fn = [first, *rest], fns[node.member("operation", list(fns), "SUM")]
    if any(part.rank != first.rank for part in rest):
        raise NodeError(f"its inputs have the shapes {', '.join(str(list(part.shape)) for part in parts)}")
    if fn is BinaryFn.ADD:
        factors = node.reals("coeff", [1] * len(parts))
        parts = [times(b, part, factor) for part, factor in zip(parts, factors, strict=True)]
    return reduce(partial(b.binary, fn), parts)


def _span(node: Layer, x: Value, other: Value | None) -> tuple[int, Shape]:
    """Return the axis at which a Scale's or a Bias's operand is aligned, and its shape."""
    count, axis = node.integer("num_axes", 1), node.integer("axis", 1)
    if not (other.rank if other else count):
        return 0, ()
    axis = normalize_axis(axis, x.rank)
    return axis, other.shape if other else x.shape[axis : None if count < 0 else axis + count]


def _aligned(b: Builder, operand: Value, axis: int, x: Value) -> Value:
    shape = (*operand.shape, *[1] * (x.rank - axis - operand.rank))
    if axis + operand.rank > x.rank or ops.broadcast_shapes(shape, x.shape) != x.shape:
        raise NodeError(f"an operand of shape {list(operand.shape)} does not suit axis {axis} of {list(x.shape)}")
    return b.reshape(operand, shape)


@importer("Scale")
def scale(b: Builder, node: Layer, x: Value, gain: Value | None = None) -> Value:
    axis, shape = _span(node, x, gain)
    stored = [shape] * (node.flag("bias_term") + (gain is None))
    operands = [*([gain] if gain else []), *(node.weights(b, *stored) if stored else [])]
    factor, *shift = (_aligned(b, operand, axis, x) for operand in operands)
    return scale_and_shift(b, x, factor, shift[0] if shift else None)


@importer("Bias")
def bias(b: Builder, node: Layer, x: Value, shift: Value | None = None) -> Value:
    axis, shape = _span(node, x, shift)
    return b.add(x, _aligned(b, shift or node.weights(b, shape)[0], axis, x))


@importer("Axpy")
def axpy(b: Builder, node: Layer, gain: Value, x: Value, y: Value) -> Value:
    """SENet's `a * x + y`."""
    return b.add(b.mul(x, _aligned(b, gain, 0, x)), y)
