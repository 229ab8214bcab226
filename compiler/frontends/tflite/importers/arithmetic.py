"""Element-wise ops, changes of type and reductions."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import (
    known_integer,
    known_integers,
    require_shape,
)
from ncc.compiler.frontends.recipes import (
    activations,
    quantization,
    tensorflow_ops,
)
from ncc.compiler.frontends.recipes.counts import known_size
from ncc.compiler.frontends.recipes.cumulative import cumulative
from ncc.compiler.frontends.recipes.variable_shapes import top_k
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.frontends.tflite.registry import importer, real_values
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn

_UNARY = {
    **{name: UnaryFn[name] for name in ("TANH", "EXP", "LOG", "SQRT", "RSQRT", "SIN", "COS", "SIGN")},
    **{name: UnaryFn[name] for name in ("FLOOR", "CEIL", "ROUND")},
    "LOGISTIC": UnaryFn.SIGMOID,
    "HARD_SWISH": UnaryFn.HSWISH,
    "LOGICAL_NOT": UnaryFn.NOT,
}
_FUSED = ("ADD", "SUB", "MUL", "DIV")
_WRAPPING = {
    **{name: BinaryFn[name] for name in (*_FUSED, "POW", "FLOOR_DIV")},
    "SQUARED_DIFFERENCE": BinaryFn.SQUARED_DIFF,
}
_BINARY = {
    **_WRAPPING,
    **{fn.name: fn for fn in ops.COMPARISONS},
    "MAXIMUM": BinaryFn.MAX,
    "MINIMUM": BinaryFn.MIN,
    "FLOOR_MOD": BinaryFn.FLOOR_MOD,
    "LOGICAL_AND": BinaryFn.AND,
    "LOGICAL_OR": BinaryFn.OR,
}
_REDUCTIONS = {
    "SUM": ReduceFn.SUM,
    "MEAN": ReduceFn.MEAN,
    "REDUCE_PROD": ReduceFn.PROD,
    "REDUCE_MAX": ReduceFn.MAX,
    "REDUCE_MIN": ReduceFn.MIN,
    "REDUCE_ANY": ReduceFn.MAX,
    "REDUCE_ALL": ReduceFn.MIN,
}


@importer("RELU", limit=(0.0, math.inf))
@importer("RELU6", limit=(0.0, 6.0))
@importer("RELU_N1_TO_1", limit=(-1.0, 1.0))
@importer("RELU_0_TO_1", limit=(0.0, 1.0))
@importer("QUANTIZE", "DEQUANTIZE", "DENSIFY", selects=True)
def unchanged(b: Builder, node: Node, x: Value) -> Value:
    """Constants are made dense and real as they are read, and every result is held to its range."""
    return x


@importer(*_UNARY)
def unary(b: Builder, node: Node, x: Value) -> Value:
    return b.unary(_UNARY[node.op_type], x)


@importer("NEG", "ABS", may_wrap=True)
def signed(b: Builder, node: Node, x: Value) -> Value:
    return b.unary(UnaryFn[node.op_type], x)


@importer("SQUARE", may_wrap=True)
def square(b: Builder, node: Node, x: Value) -> Value:
    return b.mul(x, x)


@importer("LEAKY_RELU")
def leaky_relu(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.LeakyRelu(node.real("alpha")), x)


@importer("PRELU")
def prelu(b: Builder, node: Node, x: Value, slope: Value) -> Value:
    return activations.prelu(b, x, slope)


@importer("ELU")
def elu(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.Elu(), x)


@importer("GELU")
def gelu(b: Builder, node: Node, x: Value) -> Value:
    return activations.tanh_gelu(b, x) if node.flag("approximate") else b.unary(UnaryFn.GELU, x)


@importer(*_FUSED, fused=True, may_wrap=True)
@importer(*(_WRAPPING.keys() - _FUSED), may_wrap=True)
@importer(*(_BINARY.keys() - _WRAPPING.keys()))
def binary(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return b.binary(_BINARY[node.op_type], x, y)


@importer("ATAN2")
def atan2(b: Builder, node: Node, y: Value, x: Value) -> Value:
    return activations.atan2(b, y, x)


@importer("ADD_N", may_wrap=True)
def add_n(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    for x in rest:
        require_shape(x, "operand", first.shape)
    return b.emit(ops.AddN(), first, *rest) if rest else first


@importer("SELECT", "SELECT_V2", selects=True)
def select(b: Builder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    return (tensorflow_ops.select_rows if node.op_type == "SELECT" else activations.chosen)(b, condition, x, y)


@importer("BUCKETIZE")
def bucketize(b: Builder, node: Node, x: Value) -> Value:
    return tensorflow_ops.bucketize(b, x, node.reals("boundaries", ()))


@importer("CAST")
def cast(b: Builder, node: Node, x: Value) -> Value:
    """It works on a quantised tensor's codes, not on what they stand for."""
    node.accept("in_data_type", "out_data_type")  # the tensors' own types count
    source, target = node.operand(0), node.results[0]
    if source.grid:
        scale, zero = source.grid
        x = b.cast(b.unary(UnaryFn.ROUND, b.add(b.div(x, scale), zero)), DType.INT)
    return real_values(b, tensorflow_ops.cast(b, x, source.numpy_type, target.numpy_type), target)


@importer("FAKE_QUANT")
def fake_quant(b: Builder, node: Node, x: Value) -> Value:
    low, high = (np.array(node.real(end), np.float32) for end in ("min", "max"))
    return quantization.fake_quantized(
        b, x, low, high, node.option("num_bits", range(2, 17)), node.flag("narrow_range")
    )


@importer("SUM", "REDUCE_PROD", may_wrap=True)
@importer("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL", selects=True)
def reduce(b: Builder, node: Node, x: Value, axes: Value) -> Value:
    fn = _REDUCTIONS[node.op_type]
    return tensorflow_ops.reduced(b, fn, x, known_integers(b, axes, "axis"), node.flag("keep_dims"))


@importer("ARG_MAX", "ARG_MIN")
def arg_extreme(b: Builder, node: Node, x: Value, axis: Value) -> Value:
    node.accept("output_type")
    return tensorflow_ops.arg_extreme(b, x, known_integer(b, axis, "axis"), node.op_type == "ARG_MAX")


@importer("TOPK_V2", selects=True)
def top_k_op(b: Builder, node: Node, x: Value, k: Value) -> list[Value]:
    return top_k(b, x, -1, known_size(b, k, "k"))


@importer("CUMSUM", may_wrap=True)
def cumsum(b: Builder, node: Node, x: Value, axis: Value) -> Value:
    return cumulative(b, x, ReduceFn.SUM, known_integer(b, axis, "axis"), node.flag("exclusive"), node.flag("reverse"))
