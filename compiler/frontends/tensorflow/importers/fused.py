"""The fused ops that Grappler and optimize_for_inference write, taken apart again."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.tensorflow.importers.convolution import convolve
from ncc.compiler.frontends.tensorflow.importers.layout import (
    is_channels_first,
    per_channel,
)
from ncc.compiler.frontends.tensorflow.importers.movement import mirror_pad
from ncc.compiler.frontends.tensorflow.importers.normalization import batch_norm, normalize
from ncc.compiler.frontends.tensorflow.importers.reduction import matmul
from ncc.compiler.frontends.tensorflow.importers.resizing import Grid, bilinear, resize_images
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import (
    importer,
    require_rank,
)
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
    node.choice("filter_format", "HWIO")
    return _finish(b, node, convolve(b, node, x, filters), list(extra))


@importer("_FusedMatMul")
def fused_matmul(b: Builder, node: Node, x: Value, y: Value, *extra: Value) -> Value:
    return _finish(b, node, matmul(b, node, x, y), list(extra))


def _finish(b: Builder, node: Node, x: Value, extra: list[Value]) -> Value:
    steps, first = node.texts("fused_ops"), is_channels_first(node)
    epsilon, slope = node.number("epsilon", 1e-4), node.number("leakyrelu_alpha", 0.2)
    node.ignore("num_args", "num_host_args")
    if len(extra) != sum(_EXTRA_OPERANDS.get(step, 0) for step in steps):
        raise NodeError(f"its {len(extra)} extra operand(s) do not suit its fused ops")
    for step in steps:
        if step == "BiasAdd":
            x = b.add(x, per_channel(b, extra.pop(0), x, first, "bias"))
        elif step == "Add":
            x = b.add(x, extra.pop(0))
        elif step == "Prelu":
            x = b.emit(ops.PRelu(), x, _slope(b, extra.pop(0), x))
        elif step == "FusedBatchNorm":
            scale, offset, mean, variance = (per_channel(b, extra.pop(0), x, first, "statistic") for _ in range(4))
            x = normalize(b, x, scale, offset, mean, variance, epsilon)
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
    node.ignore("num_side_inputs")
    x = batch_norm(b, node, x, scale, offset, mean, variance)
    for side in sides:
        x = b.add(x, side)
    return b.emit(ops.RELU, x) if node.choice("activation_mode", "Identity", "Relu") == "Relu" else x


@importer("FusedPadConv2D")
def pad_and_convolve(b: Builder, node: Node, x: Value, paddings: Value, filters: Value) -> Value:
    return convolve(b, node, mirror_pad(b, node, x, paddings), filters)


@importer("FusedResizeAndPadConv2D")
def resize_pad_and_convolve(b: Builder, node: Node, x: Value, size: Value, paddings: Value, filters: Value) -> Value:
    resized = resize_images(b, x, size, bilinear, Grid(node.flag("resize_align_corners"), half_pixel=False))
    return pad_and_convolve(b, node, resized, paddings, filters)


def _slope(b: Builder, slope: Value, x: Value) -> Value:
    require_rank(slope, "slope", *range(x.rank + 1))
    return b.with_rank(slope, x.rank)
