"""Normalisations."""

from __future__ import annotations

from collections.abc import Iterable

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.node import Node, importer
from ncc.compiler.frontends.onnx.operands import along, distinct_axes, require_rank
from ncc.compiler.frontends.safe_sums import norm, peak
from ncc.compiler.graph import Value
from ncc.compiler.numerics import FP16_MIN_NORMAL
from ncc.compiler.ops import ReduceFn, UnaryFn


def _per_channel(b: Builder, vector: Value, x: Value) -> Value:
    if vector.shape != x.shape[1:2]:
        raise NodeError(f"a parameter of shape {list(vector.shape)} does not suit an input of {list(x.shape)}")
    return along(b, vector, 1, x.rank)


def _standardize(b: Builder, node: Node, x: Value, axes: Iterable[int], center: bool = True) -> Value:
    node.accept("stash_type")
    return b.emit(ops.Standardize(tuple(axes), node.real("epsilon", 1e-5), center), x)


@importer("BatchNormalization")
def batch_norm(b: Builder, node: Node, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> Value:
    """In training mode it uses the statistics of its input. BiT and NFNet standardise their weights that way."""
    node.accept("momentum")
    is_training = node.flag("training_mode")
    # Before opset 14 only extra outputs mark training, and some converters list them in a model for inference.
    if is_training or (node.output_count > 1 and node.opset < 14 and x.data is not None):
        require_rank(x, "input", 2)
        normal = _standardize(b, node, x, (0, *range(2, x.rank)))
        return b.add(b.mul(normal, _per_channel(b, scale, x)), _per_channel(b, bias, x))
    if node.output_count > 1:
        raise NodeError("it is in training mode", fix="export the model for inference, with model.eval() in PyTorch")
    factor = b.div(scale, b.unary(UnaryFn.SQRT, b.add(variance, node.real("epsilon", 1e-5))))
    shift = b.sub(bias, b.mul(mean, factor))
    per_element = node.opset < 9 and not node.flag("spatial", True) and factor.rank > 1
    if x.rank > 1 and not per_element:
        factor, shift = _per_channel(b, factor, x), _per_channel(b, shift, x)
    return b.add(b.mul(x, factor), shift)


@importer("InstanceNormalization")
def instance_norm(b: Builder, node: Node, x: Value, scale: Value, bias: Value) -> Value:
    require_rank(x, "input", 3)
    normal = _standardize(b, node, x, range(2, x.rank))
    return b.add(b.mul(normal, _per_channel(b, scale, x)), _per_channel(b, bias, x))


@importer("GroupNormalization")
def group_norm(b: Builder, node: Node, x: Value, scale: Value, bias: Value) -> Value:
    require_rank(x, "input", 2)
    groups = node.integer("num_groups")
    if groups < 1 or x.shape[1] % groups:
        raise NodeError(f"its {x.shape[1]} channels do not divide into {groups} groups")
    normal = _standardize(b, node, b.reshape(x, (x.shape[0], groups, x.shape[1] // groups, -1)), (2, 3))
    if node.opset >= 21:
        normal = b.reshape(normal, x.shape)
    return b.reshape(b.add(b.mul(normal, _per_channel(b, scale, normal)), _per_channel(b, bias, normal)), x.shape)


@importer("LayerNormalization")
def layer_norm(b: Builder, node: Node, x: Value, scale: Value, bias: Value | None = None) -> list[Value]:
    axes = range(normalize_axis(node.integer("axis", -1), x.rank), x.rank)
    scaled = b.mul(_standardize(b, node, x, axes), scale)
    results = [b.add(scaled, bias) if bias else scaled]
    if node.wants(1) or node.wants(2):
        mean = b.reduce(ReduceFn.MEAN, x, axes)
        deviation = b.sub(x, mean)
        variance = b.reduce(ReduceFn.MEAN, b.mul(deviation, deviation), axes)
        results += [mean, b.unary(UnaryFn.RSQRT, b.add(variance, node.real("epsilon", 1e-5)))]
    return results


@importer("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(b: Builder, node: Node, x: Value, scale: Value) -> Value:
    axes = range(normalize_axis(node.integer("axis", -1), x.rank), x.rank)
    return b.mul(_standardize(b, node, x, axes, center=False), scale)


@importer("MeanVarianceNormalization")
def mean_variance_norm(b: Builder, node: Node, x: Value) -> Value:
    axes = sorted(distinct_axes(node.integers("axes", (0, 2, 3)) or range(x.rank), x.rank))
    epsilon = node.real("epsilon", 1e-9)
    if epsilon < FP16_MIN_NORMAL**2:  # too small for fp16 to tell on which side of the root it is added
        return b.emit(ops.Standardize(tuple(axes), epsilon**2), x)
    deviation = b.sub(x, b.reduce(ReduceFn.MEAN, x, axes))
    spread = norm(b, deviation, 2, axes, lambda squares: b.reduce(ReduceFn.MEAN, squares, axes))
    return b.div(deviation, b.add(spread, epsilon))


@importer("LpNormalization")
def lp_norm(b: Builder, node: Node, x: Value) -> Value:
    axes, p = [normalize_axis(node.integer("axis", -1), x.rank)], node.option("p", (1, 2), 2)
    ratios = b.div(x, peak(b, b.unary(UnaryFn.ABS, x), axes))
    total = b.reduce(ReduceFn.SUM, b.mul(ratios, ratios) if p == 2 else b.unary(UnaryFn.ABS, ratios), axes)
    length = b.unary(UnaryFn.SQRT, total) if p == 2 else total
    return b.div(ratios, b.binary(ops.BinaryFn.MAX, length, FP16_MIN_NORMAL))  # zeros stay zeros


@importer("LRN")
def lrn(b: Builder, node: Node, x: Value) -> Value:
    alpha, beta, bias = node.real("alpha", 1e-4), node.real("beta", 0.75), node.real("bias", 1.0)
    return b.emit(ops.Lrn(node.integer("size"), alpha, beta, bias), x)
