"""Batch and local response normalization."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.tensorflow.importers.layout import (
    is_channels_first,
    per_channel,
    to_channels_first,
    to_channels_last,
)
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import (
    importer,
    require_rank,
)
from ncc.compiler.graph import Value
from ncc.compiler.ops import UnaryFn


@importer("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(b: Builder, node: Node, x: Value, scale: Value, offset: Value, mean: Value, variance: Value) -> Value:
    """In training mode it uses the statistics of its input. Keras builds layer normalization that way."""
    require_rank(x, "input", 4, 5)
    first, epsilon = is_channels_first(node), node.number("epsilon", 1e-4)
    node.ignore("exponential_avg_factor")  # affects only the running statistics
    scale, offset = per_channel(b, scale, x, first, "scale"), per_channel(b, offset, x, first, "offset")
    if node.flag("is_training", True):
        axes = tuple(axis for axis in range(x.rank) if axis != (1 if first else x.rank - 1))
        return _scale_and_shift(b, b.emit(ops.Standardize(axes, epsilon), x), scale, offset)
    mean, variance = per_channel(b, mean, x, first, "mean"), per_channel(b, variance, x, first, "variance")
    return normalize(b, x, scale, offset, mean, variance, epsilon)


@importer("BatchNormWithGlobalNormalization")
def old_batch_norm(b: Builder, node: Node, x: Value, mean: Value, variance: Value, beta: Value, gamma: Value) -> Value:
    if not node.flag("scale_after_normalization", None):
        gamma = b.broadcast(b.constant(1.0), mean.shape)
    vectors = (per_channel(b, vector, x, False, "statistic") for vector in (gamma, beta, mean, variance))
    gamma, beta, mean, variance = vectors
    return normalize(b, x, gamma, beta, mean, variance, node.number("variance_epsilon"))


def normalize(b: Builder, x: Value, scale: Value, offset: Value, mean: Value, variance: Value, epsilon: float) -> Value:
    factor = b.mul(scale, b.unary(UnaryFn.RSQRT, b.add(variance, epsilon)))
    return _scale_and_shift(b, x, factor, b.sub(offset, b.mul(mean, factor)))


def _scale_and_shift(b: Builder, x: Value, scale: Value, shift: Value) -> Value:
    if scale.data is None or (scale.data != 1).any():
        x = b.mul(x, scale)
    return b.add(x, shift) if shift.data is None or shift.data.any() else x


@importer("LRN")
def lrn(b: Builder, node: Node, x: Value) -> Value:
    """TensorFlow's alpha multiplies the window's sum, and the graph's its mean."""
    require_rank(x, "input", 4)
    size = 2 * min(node.integer("depth_radius", 5), x.shape[3]) + 1
    op = ops.Lrn(size, node.number("alpha", 1.0) * size, node.number("beta", 0.5), node.number("bias", 1.0))
    return to_channels_last(b, b.emit(op, to_channels_first(b, x)))
