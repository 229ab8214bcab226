"""Ops on quantised tensors, the standard's and those that onnxruntime's quantiser writes.

Each is the float op between dequantising its operands and quantising its result. Operands come in threes: the
integers, their scale and their zero point. The result's scale and zero point follow.
"""

from __future__ import annotations

from collections.abc import Callable

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.onnx.importers.elementwise import leaky_relu
from ncc.compiler.frontends.onnx.importers.linear import gemm
from ncc.compiler.frontends.onnx.importers.quantization import integer_result, real_bias, real_operand
from ncc.compiler.frontends.onnx.importers.reduction import along_one_axis
from ncc.compiler.frontends.onnx.importers.windows import average_pool, conv, global_pool
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, importer
from ncc.compiler.graph import Value

_UNARY: dict[str, Callable[[Builder, Node, Value], Value]] = {
    "com.microsoft.QLinearAveragePool": average_pool,
    "com.microsoft.QLinearGlobalAveragePool": global_pool,
    "com.microsoft.QLinearLeakyRelu": leaky_relu,
    "com.microsoft.QLinearSigmoid": lambda b, node, x: b.unary(ops.UnaryFn.SIGMOID, x),
    "com.microsoft.QLinearSoftmax": lambda b, node, x: along_one_axis(
        b, "Softmax", x, node.integer("axis", -1), node.integer("opset")
    ),
}
_BINARY = {"com.microsoft.QLinearAdd": ops.BinaryFn.ADD, "com.microsoft.QLinearMul": ops.BinaryFn.MUL}


@importer("QLinearConv", narrow=Narrow.KEPT, most_operands=9)
def quantized_conv(b: Builder, node: Node, *operands: Value | None) -> Typed:
    x, weights = real_operand(b, node, 0), real_operand(b, node, 3, axis=0)
    return integer_result(b, node, conv(b, node, x, weights, real_bias(b, node, 8)), 6)


@importer("QLinearMatMul", narrow=Narrow.KEPT, most_operands=8)
def quantized_matmul(b: Builder, node: Node, *operands: Value | None) -> Typed:
    product = b.matmul(real_operand(b, node, 0, axis=-2), real_operand(b, node, 3, axis=-1))
    return integer_result(b, node, product, 6, axis=-2)


@importer("com.microsoft.QGemm", narrow=Narrow.KEPT, most_operands=9)
def quantized_gemm(b: Builder, node: Node, *operands: Value | None) -> Typed:
    """The bias comes before the result's scale, and without that scale the result is a float."""
    x, weights = real_operand(b, node, 0), real_operand(b, node, 3, axis=0 if node.integer("transB", 0) else 1)
    bias = real_bias(b, node, 6)
    result = gemm(b, node, x, weights, bias and b.mul(bias, node.real("alpha", 1.0)))
    return integer_result(b, node, result, 7) if len(operands) > 7 else Typed(result, node.element(1))


@importer(*_UNARY, narrow=Narrow.KEPT, most_operands=5)
def quantized_unary(b: Builder, node: Node, *operands: Value | None) -> Typed:
    node.option("channels_last", [0], 0)
    return integer_result(b, node, _UNARY[node.op_type](b, node, real_operand(b, node, 0)), 3)


@importer(*_BINARY, narrow=Narrow.KEPT, most_operands=8)
def quantized_binary(b: Builder, node: Node, *operands: Value | None) -> Typed:
    result = b.binary(_BINARY[node.op_type], real_operand(b, node, 0), real_operand(b, node, 3))
    return integer_result(b, node, result, 6)


@importer("com.microsoft.QLinearConcat", narrow=Narrow.KEPT)
def quantized_concat(b: Builder, node: Node, scale: Value, zero: Value, first: Value, *rest: Value) -> Typed:
    parts = [real_operand(b, node, start) for start in range(2, len(node.operands), 3)]
    return integer_result(b, node, b.concat(parts, node.integer("axis")), 0)
