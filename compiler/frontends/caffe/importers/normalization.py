"""Normalisations."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.caffe.layer import Layer, importer
from ncc.compiler.frontends.importing.operands import along, require_least_rank
from ncc.compiler.frontends.recipes import normalization
from ncc.compiler.graph import Value
from ncc.compiler.ops import ReduceFn


@importer("BatchNorm")
def batch_norm(b: Builder, node: Layer, x: Value) -> Value:
    """The stored statistics are running sums, and the third blob is their weight."""
    require_least_rank(x, "input", 2)
    node.accept("moving_average_fraction")
    epsilon = node.real("eps", 1e-5)
    if not node.flag("use_global_stats", True):
        return normalization.standardized(b, x, [0, *range(2, x.rank)], epsilon)
    *sums, weight = node.weights(b, x.shape[1:2], x.shape[1:2], ())
    count = b.known(weight, "factor").item()
    mean, variance = (b.mul(total, 1 / count if count else 0) for total in sums)
    return normalization.batch_norm(b, x, None, None, mean, variance, epsilon)


@importer("BN")
def folded_batch_norm(b: Builder, node: Layer, x: Value) -> Value:
    """SegNet's, whose statistics are folded into its gain and bias. Other forks give this name other meanings."""
    node.member("bn_mode", ["INFERENCE"], "LEARN", first=1)
    gain, shift = (along(b, vector, 1, x.rank) for vector in node.weights(b, x.shape[1:2], x.shape[1:2]))
    return normalization.scale_and_shift(b, x, gain, shift)


@importer("LRN")
def lrn(b: Builder, node: Layer, x: Value) -> Value:
    op = ops.Lrn(node.integer("local_size", 5), node.real("alpha", 1.0), node.real("beta", 0.75), node.real("k", 1.0))
    if op.size % 2 == 0:
        raise NodeError(f"its local_size is {op.size}, and must be odd")
    if node.member("norm_region", ("ACROSS_CHANNELS", "WITHIN_CHANNEL"), "ACROSS_CHANNELS") == "ACROSS_CHANNELS":
        return b.emit(op, x)
    return normalization.spatial_lrn(b, x, ops.Lrn(op.size, op.alpha, op.beta, 1.0))  # Caffe leaves k out here


@importer("MVN")
def mvn(b: Builder, node: Layer, x: Value) -> Value:
    axes, epsilon = range(1 if node.flag("across_channels") else 2, x.rank), node.real("eps", 1e-9)
    if node.flag("normalize_variance", True):
        return normalization.mean_variance_norm(b, x, axes, epsilon)
    return b.sub(x, b.reduce(ReduceFn.MEAN, x, axes))


@importer("Normalize", blocks=("norm_param",))
def normalize(b: Builder, node: Layer, x: Value) -> Value:
    require_least_rank(x, "input", 2)
    axes = range(1, x.rank if node.flag("across_spatial", True) else 2)
    (gain,) = node.weights(b, (1 if node.flag("channel_shared", True) else x.shape[1],))
    return b.mul(normalization.l2_normalized(b, x, axes, node.real("eps", 1e-10)), along(b, gain, 1, x.rank))


@importer("GRN")
def grn(b: Builder, node: Layer, x: Value) -> Value:
    return normalization.l2_normalized(b, x, [1], node.real("bias", 1.0))
