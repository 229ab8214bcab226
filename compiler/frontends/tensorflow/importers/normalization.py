"""Batch and local response normalization."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import require_rank
from ncc.compiler.frontends.recipes import normalization
from ncc.compiler.frontends.recipes.normalization import channel_norm, summed_lrn
from ncc.compiler.frontends.tensorflow.importers.layout import channel_axis
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value


@importer("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(b: Builder, node: Node, x: Value, scale: Value, offset: Value, mean: Value, variance: Value) -> Value:
    """In training mode it uses the statistics of its input. Keras builds layer normalization that way."""
    require_rank(x, "input", 4, 5)
    axis, epsilon = channel_axis(node) % x.rank, node.real("epsilon", 1e-4)
    node.accept("exponential_avg_factor")  # affects only the running statistics
    if node.flag("is_training", True):
        return channel_norm(b, x, scale, offset, (other for other in range(x.rank) if other != axis), epsilon, axis)
    return normalization.batch_norm(b, x, scale, offset, mean, variance, epsilon, axis, by_reciprocal=True)


@importer("BatchNormWithGlobalNormalization")
def old_batch_norm(b: Builder, node: Node, x: Value, mean: Value, variance: Value, beta: Value, gamma: Value) -> Value:
    scale = gamma if node.flag("scale_after_normalization", None) else None
    return normalization.batch_norm(b, x, scale, beta, mean, variance, node.real("variance_epsilon"), -1)


@importer("LRN")
def lrn(b: Builder, node: Node, x: Value) -> Value:
    alpha, beta, bias = node.real("alpha", 1.0), node.real("beta", 0.5), node.real("bias", 1.0)
    return summed_lrn(b, x, node.integer("depth_radius", 5), alpha, beta, bias)
