"""The fused ops that Grappler and optimize_for_inference write, taken apart again."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.importing.operands import known_integers
from ncc.compiler.frontends.recipes import normalization
from ncc.compiler.frontends.recipes.activations import prelu
from ncc.compiler.frontends.recipes.image_resizing import resize_images
from ncc.compiler.frontends.recipes.shapes import per_channel
from ncc.compiler.frontends.tensorflow.importers.convolution import convolve
from ncc.compiler.frontends.tensorflow.importers.layout import channel_axis
from ncc.compiler.frontends.tensorflow.importers.movement import mirror_pad
from ncc.compiler.frontends.tensorflow.importers.normalization import batch_norm
from ncc.compiler.frontends.tensorflow.importers.reduction import matmul
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Op, Value
from ncc.compiler.ops import UnaryFn

_ACTIVATIONS: dict[str, Op] = {
    "Relu": ops.RELU,
    "Relu6": ops.Clip(0.0, 6.0),
    "Elu": ops.Elu(),
    "Sigmoid": ops.Unary(UnaryFn.SIGMOID),
    "Tanh": ops.Unary(UnaryFn.TANH),
    "GeluExact": ops.Unary(UnaryFn.GELU),
}
_EXTRA_OPERANDS = {"BiasAdd": 1, "Add": 1, "Prelu": 1, "FusedBatchNorm": 4}


@importer("_FusedConv2D", "_FusedConv3D", "_FusedDepthwiseConv2dNative", "FusedDepthwiseConv2dNative")
def fused_convolution(b: Builder, node: Node, x: Value, filters: Value, *extra: Value) -> Value:
    node.choice("filter_format", ("HWIO",), "HWIO")
    return _finish(b, node, convolve(b, node, x, filters), list(extra))


@importer("_FusedMatMul")
def fused_matmul(b: Builder, node: Node, x: Value, y: Value, *extra: Value) -> Value:
    return _finish(b, node, matmul(b, node, x, y), list(extra))


def _finish(b: Builder, node: Node, x: Value, extra: list[Value]) -> Value:
    steps, axis = node.texts("fused_ops", ()), channel_axis(node)
    epsilon, slope = node.real("epsilon", 1e-4), node.real("leakyrelu_alpha", 0.2)
    node.accept("num_args", "num_host_args")
    if len(extra) != sum(_EXTRA_OPERANDS.get(step, 0) for step in steps):
        raise NodeError(f"its {len(extra)} extra operand(s) do not suit its fused ops")
    for step in steps:
        if step == "BiasAdd":
            x = b.add(x, per_channel(b, extra.pop(0), x, axis, "bias"))
        elif step == "Add":
            x = b.add(x, extra.pop(0))
        elif step == "Prelu":
            x = prelu(b, x, extra.pop(0))
        elif step == "FusedBatchNorm":
            scale, offset, mean, variance = (extra.pop(0) for _ in range(4))
            x = normalization.batch_norm(b, x, scale, offset, mean, variance, epsilon, axis, by_reciprocal=True)
        elif step == "LeakyRelu":
            x = b.emit(ops.LeakyRelu(slope), x)
        elif step in _ACTIVATIONS:
            x = b.emit(_ACTIVATIONS[step], x)
        else:
            raise NodeError(f"its fused op '{printable(step)}' is not understood")
    return x


@importer("_FusedBatchNormEx")
def fused_batch_norm(
    b: Builder, node: Node, x: Value, scale: Value, offset: Value, mean: Value, variance: Value, *sides: Value
) -> Value:
    node.accept("num_side_inputs")
    x = batch_norm(b, node, x, scale, offset, mean, variance)
    for side in sides:
        x = b.add(x, side)
    return b.emit(ops.RELU, x) if node.choice("activation_mode", ("Identity", "Relu"), "Identity") == "Relu" else x


@importer("FusedPadConv2D")
def pad_and_convolve(b: Builder, node: Node, x: Value, paddings: Value, filters: Value) -> Value:
    return convolve(b, node, mirror_pad(b, node, x, paddings), filters)


@importer("FusedResizeAndPadConv2D")
def resize_pad_and_convolve(b: Builder, node: Node, x: Value, size: Value, paddings: Value, filters: Value) -> Value:
    resized = resize_images(b, x, known_integers(b, size, "size", 2), "bilinear", node.flag("resize_align_corners"))
    return pad_and_convolve(b, node, resized, paddings, filters)
