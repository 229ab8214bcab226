"""Dense layers, embeddings and normalisations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.frontends.importing.operands import (
    distinct_axes,
    require_rank,
    require_shape,
)
from ncc.compiler.frontends.keras.importers.activations import activation
from ncc.compiler.frontends.keras.node import Node, importer, masking
from ncc.compiler.frontends.recipes import (
    gather,
    normalization,
    shapes,
)
from ncc.compiler.frontends.recipes.einsum import einsum
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, UnaryFn

_KERAS_EPSILON = 1e-7


def affine(b: Builder, x: Value, kernel: Value, bias: Value | None) -> Value:
    require_rank(kernel, "kernel", 2)
    product = b.matmul(x, kernel)
    return b.add(product, shapes.per_channel(b, bias, product, -1, "bias")) if bias else product


@importer("Dense")
def dense(b: Builder, node: Node, x: Value) -> Value:
    result = affine(b, x, node.weight(b, "kernel"), node.optional_weight(b, "bias"))
    node.option("units", result.shape[-1:])
    return activation(b, node)(result)


@importer("EinsumDense")
def einsum_dense(b: Builder, node: Node, x: Value) -> Value:
    """The bias has the size 1 along the axes that it lacks."""
    node.accept("output_shape", "bias_axes")
    product = einsum(b, node.text("equation"), [x, node.weight(b, "kernel")])
    return activation(b, node)(normalization.scale_and_shift(b, product, None, node.optional_weight(b, "bias")))


@importer("Embedding", any_type=True)
def embedding(b: Builder, node: Node, ids: Value) -> Value:
    if node.flag("mask_zero"):
        raise masking()
    node.accept("input_length", "sparse")
    table = node.weight(b, "embeddings")
    require_shape(table, "table", (node.integer("input_dim"), node.integer("output_dim")))
    return gather.batched_gather(b, table, b.cast(ids, DType.INT), 0)


def _axes(node: Node, x: Value, default: Sequence[int] | None = None) -> list[int]:
    return sorted(distinct_axes(node.integers("axis", default), x.rank))


def _spread(b: Builder, weight: Value, x: Value, axes: Sequence[int]) -> Value:
    """Shape a weight that has a number for each position along `axes`, so that it broadcasts."""
    return b.reshape(weight, [dim if axis in axes else 1 for axis, dim in enumerate(x.shape)])


def _gain_and_offset(b: Builder, node: Node, x: Value, axes: Sequence[int]) -> tuple[Value | None, Value | None]:
    node.accept("scale")
    gain, offset = (node.optional_weight(b, role) for role in ("gamma", "beta"))
    return gain and _spread(b, gain, x, axes), offset and _spread(b, offset, x, axes)


@importer("BatchNormalization")
def batch_norm(b: Builder, node: Node, x: Value) -> Value:
    node.accept("momentum", "synchronized", "renorm", "renorm_clipping", "renorm_momentum", "fused")
    axes = _axes(node, x)
    mean, variance = (_spread(b, node.weight(b, role), x, axes) for role in ("moving_mean", "moving_variance"))
    gain, offset = _gain_and_offset(b, node, x, axes)
    return normalization.batch_norm(b, x, gain, offset, mean, variance, node.real("epsilon"), None)


@importer("LayerNormalization", "RMSNormalization")
def layer_norm(b: Builder, node: Node, x: Value) -> Value:
    node.option("rms_scaling", (False,), False)  # its meaning has changed between releases
    axes = _axes(node, x)
    standard = normalization.standardized(b, x, axes, node.real("epsilon"), center=node.op_type.startswith("Layer"))
    return normalization.scale_and_shift(b, standard, *_gain_and_offset(b, node, x, axes))


@importer("GroupNormalization")
def group_norm(b: Builder, node: Node, x: Value) -> Value:
    axis, groups = normalize_axis(node.integer("axis"), x.rank), node.integer("groups")
    order = [0, axis, *(other for other in range(1, x.rank) if other != axis)]
    data = b.transpose(x, order)
    standard = normalization.group_standardized(
        b, data, x.shape[axis] if groups == -1 else groups, node.real("epsilon")
    )
    back = b.transpose(b.reshape(standard, data.shape), np.argsort(order).tolist())
    return normalization.scale_and_shift(b, back, *_gain_and_offset(b, node, x, [axis]))


@importer("UnitNormalization")
def unit_norm(b: Builder, node: Node, x: Value) -> Value:
    return normalization.unit_length(b, x, 2, _axes(node, x))


@importer("Normalization")
def normalize(b: Builder, node: Node, x: Value) -> Value:
    """Its statistics are options, which may broadcast, or else weights."""
    axes = _axes(node, x, ())

    def statistic(name: str) -> Value:
        stored = b.cast(node.tensor(b, name), DType.FLOAT) if node.has(name) else node.weight(b, name)
        return stored if stored.size == 1 and stored.rank <= x.rank else _spread(b, stored, x, axes)

    mean = statistic("mean")
    deviation = b.binary(BinaryFn.MAX, b.unary(UnaryFn.SQRT, statistic("variance")), _KERAS_EPSILON)
    if node.flag("invert"):
        return normalization.scale_and_shift(b, x, deviation, mean)
    return normalization.scale_and_shift(b, x, b.div(1.0, deviation), b.div(b.unary(UnaryFn.NEG, mean), deviation))


@importer("Rescaling")
def rescale(b: Builder, node: Node, x: Value) -> Value:
    node.accept("data_format")
    scale, offset = (b.cast(node.tensor(b, name), DType.FLOAT) for name in ("scale", "offset"))
    return normalization.scale_and_shift(b, x, scale, offset)
