"""Normalisations."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import distinct_axes, known_integers
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.recipes import normalization
from ncc.compiler.frontends.recipes.safe_sums import norm
from ncc.compiler.frontends.recipes.shapes import per_channel
from ncc.compiler.graph import Value
from ncc.compiler.numerics import FP16_MIN_NORMAL
from ncc.compiler.ops import BinaryFn, ReduceFn


def _axes(b: Builder, axes: Value, x: Value) -> list[int]:
    return sorted(distinct_axes(known_integers(b, axes, "axes"), x.rank))


@importer("BatchNormInference")
def batch_norm(
    b: Builder, node: Layer, first: Value, second: Value, third: Value, mean: Value, variance: Value
) -> Value:
    """Some files of opset 1 have the data third, as OpenVINO held it in memory."""
    x, scale, offset = (first, second, third) if first.rank > 1 else (third, first, second)
    return normalization.batch_norm(b, x, scale, offset, mean, variance, node.real("epsilon"))


@importer("MVN")
def mvn(b: Builder, node: Layer, x: Value, axes: Value | None = None) -> Value:
    """Before opset 6, the axes are an attribute and the epsilon lies inside the root."""
    if axes:
        chosen, inside = _axes(b, axes, x), node.choice("eps_mode", ("inside_sqrt", "outside_sqrt")) == "inside_sqrt"
    else:
        usual = range(1 if node.flag("across_channels") else 2, x.rank)
        chosen, inside = list(node.integers("reduction_axes", ()) or usual), True
    epsilon = node.real("eps")
    if not node.flag("normalize_variance", None):
        return b.sub(x, b.reduce(ReduceFn.MEAN, x, chosen))
    return (normalization.standardized if inside else normalization.mean_variance_norm)(b, x, chosen, epsilon)


@importer("GroupNormalization")
def group_norm(b: Builder, node: Layer, x: Value, scale: Value, offset: Value) -> Value:
    groups = normalization.group_standardized(b, x, node.integer("num_groups"), node.real("epsilon"))
    scale, offset = per_channel(b, scale, x, role="scale"), per_channel(b, offset, x, role="bias")
    return normalization.scale_and_shift(b, b.reshape(groups, x.shape), scale, offset)


@importer("NormalizeL2")
def normalize_l2(b: Builder, node: Layer, x: Value, axes: Value) -> Value:
    chosen, epsilon = _axes(b, axes, x), node.real("eps")
    if node.choice("eps_mode", ("add", "max")) == "add":
        return normalization.l2_normalized(b, x, chosen, epsilon)
    if epsilon < FP16_MIN_NORMAL**2:  # a floor that no length in fp16 lies under
        return normalization.unit_length(b, x, 2, chosen)
    return b.div(x, b.binary(BinaryFn.MAX, norm(b, x, 2, chosen), epsilon**0.5))


@importer("GRN")
def grn(b: Builder, node: Layer, x: Value) -> Value:
    return normalization.l2_normalized(b, x, [1], node.real("bias"))


@importer("LRN")
def lrn(b: Builder, node: Layer, x: Value, axes: Value) -> Value:
    chosen, op = _axes(b, axes, x), ops.Lrn(node.integer("size"), *map(node.real, ("alpha", "beta", "bias")))
    if op.size % 2 == 0:
        raise NodeError(f"its size is {op.size}, and must be odd")
    if chosen == [1]:
        return b.emit(op, x)
    if chosen != list(range(2, x.rank)):
        raise NodeError(f"its axes are {chosen}, and must be the channels or all the spatial axes")
    return normalization.spatial_lrn(b, x, op)
