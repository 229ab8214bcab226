"""Normalisations."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import distinct_axes, require_least_rank
from ncc.compiler.frontends.onnx.node import Node, importer
from ncc.compiler.frontends.recipes import normalization
from ncc.compiler.frontends.recipes.normalization import (
    channel_norm,
    group_standardized,
    scale_and_shift,
    standardized,
    unit_length,
)
from ncc.compiler.frontends.recipes.shapes import per_channel
from ncc.compiler.graph import Value
from ncc.compiler.ops import ReduceFn, UnaryFn


def _epsilon(node: Node) -> float:
    node.accept("stash_type")
    return node.real("epsilon", 1e-5)


@importer("BatchNormalization")
def batch_norm(b: Builder, node: Node, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> Value:
    """In training mode it uses the statistics of its input. BiT and NFNet standardise their weights that way."""
    node.accept("momentum")
    is_training = node.flag("training_mode")
    # Before opset 14 only extra outputs mark training, and some converters list them in a model for inference.
    if is_training or (node.output_count > 1 and node.opset < 14 and x.data is not None):
        require_least_rank(x, "input", 2)
        return channel_norm(b, x, scale, bias, (0, *range(2, x.rank)), _epsilon(node))
    if node.output_count > 1:
        raise NodeError("it is in training mode", fix="export the model for inference, with model.eval() in PyTorch")
    per_element = node.opset < 9 and not node.flag("spatial", True) and scale.rank > 1
    axis = 1 if x.rank > 1 and not per_element else None
    return normalization.batch_norm(b, x, scale, bias, mean, variance, _epsilon(node), axis)


@importer("InstanceNormalization")
def instance_norm(b: Builder, node: Node, x: Value, scale: Value, bias: Value) -> Value:
    require_least_rank(x, "input", 3)
    return channel_norm(b, x, scale, bias, range(2, x.rank), _epsilon(node))


@importer("GroupNormalization")
def group_norm(b: Builder, node: Node, x: Value, scale: Value, bias: Value) -> Value:
    normal = group_standardized(b, x, node.integer("num_groups"), _epsilon(node))
    if node.opset >= 21:
        normal = b.reshape(normal, x.shape)
    return b.reshape(scale_and_shift(b, normal, per_channel(b, scale, normal), per_channel(b, bias, normal)), x.shape)


@importer("LayerNormalization")
def layer_norm(b: Builder, node: Node, x: Value, scale: Value, bias: Value | None = None) -> list[Value]:
    axes = range(normalize_axis(node.integer("axis", -1), x.rank), x.rank)
    results = [scale_and_shift(b, standardized(b, x, axes, _epsilon(node)), scale, bias)]
    if node.wants(1) or node.wants(2):
        mean = b.reduce(ReduceFn.MEAN, x, axes)
        deviation = b.sub(x, mean)
        variance = b.reduce(ReduceFn.MEAN, b.mul(deviation, deviation), axes)
        results += [mean, b.unary(UnaryFn.RSQRT, b.add(variance, _epsilon(node)))]
    return results


@importer("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(b: Builder, node: Node, x: Value, scale: Value) -> Value:
    axes = range(normalize_axis(node.integer("axis", -1), x.rank), x.rank)
    return b.mul(standardized(b, x, axes, _epsilon(node), center=False), scale)


@importer("MeanVarianceNormalization")
def mean_variance_norm(b: Builder, node: Node, x: Value) -> Value:
    if node.opset < 9:
        planes = range(1 if node.flag("across_channels") else 2, x.rank)
        if not node.flag("normalize_variance", True):
            return b.sub(x, b.reduce(ReduceFn.MEAN, x, planes))
        return normalization.mean_variance_norm(b, x, planes, 1e-9)
    axes = sorted(distinct_axes(node.integers("axes", (0, 2, 3)) or range(x.rank), x.rank))
    return normalization.mean_variance_norm(b, x, axes, node.real("epsilon", 1e-9))


@importer("LpNormalization")
def lp_norm(b: Builder, node: Node, x: Value) -> Value:
    return unit_length(b, x, node.option("p", (1, 2), 2), [node.integer("axis", -1)])


@importer("LRN")
def lrn(b: Builder, node: Node, x: Value) -> Value:
    alpha, beta, bias = node.real("alpha", 1e-4), node.real("beta", 0.75), node.real("bias", 1.0)
    return b.emit(ops.Lrn(node.integer("size"), alpha, beta, bias), x)
