"""Reading and writing elements by index."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integer, known_integers
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.recipes import gather, scatter, tensorflow_ops, variable_shapes
from ncc.compiler.frontends.recipes.shapes import swapped, unsqueezed
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import ReduceFn, UnaryFn

_REDUCTIONS = {"none": "none", "sum": "add", "prod": "mul", "min": "min", "max": "max", "mean": "mean"}


def _whole(b: Builder, indices: Value) -> Value:
    return b.cast(indices, DType.INT) if indices.dtype is DType.UINT8 else indices


@importer("Gather")
def take(b: Builder, node: Layer, data: Value, indices: Value, axis: Value) -> Value:
    chosen, batch_dims = normalize_axis(known_integer(b, axis, "axis"), data.rank), node.integer("batch_dims", 0)
    if not batch_dims:
        return gather.look_up(b, data, _whole(b, indices), chosen)
    indices = gather.from_start(b, _whole(b, indices), data.shape[chosen])
    return gather.batched_gather(b, data, indices, chosen, batch_dims + indices.rank * (batch_dims < 0))


@importer("GatherElements")
def gather_elements(b: Builder, node: Layer, data: Value, indices: Value) -> Value:
    return gather.gather_elements(b, data, indices, node.integer("axis"))


@importer("GatherND")
def gather_nd(b: Builder, node: Layer, data: Value, indices: Value) -> Value:
    """Before opset 8, the result's batch axes are merged."""
    batch_dims = node.integer("batch_dims", 0)
    rows = gather.gather_rows(b, data, indices, batch_dims)
    if node.opset >= 8 or batch_dims < 2:
        return rows
    return b.reshape(rows, (math.prod(rows.shape[:batch_dims]), *rows.shape[batch_dims:]))


@importer("EmbeddingBagPackedSum", "EmbeddingBagPacked")
def embedding_bag(b: Builder, node: Layer, table: Value, indices: Value, weights: Value | None = None) -> Value:
    rows = gather.take(b, table, indices, 0)
    rows = b.mul(rows, unsqueezed(b, weights, range(2, rows.rank))) if weights else rows
    return b.reduce(ReduceFn(node.choice("reduction", ("sum", "mean"), "sum")), rows, [1], keep_dims=False)


@importer("ScatterUpdate")
def scatter_update(b: Builder, node: Layer, data: Value, indices: Value, updates: Value, axis: Value) -> Value:
    chosen = normalize_axis(known_integer(b, axis, "axis"), data.rank)
    order = (chosen, *(other for other in range(data.rank) if other != chosen))
    rows = b.transpose(b.reshape(updates, (*data.shape[:chosen], indices.size, *data.shape[chosen + 1 :])), order)
    written = scatter.scatter_rows(b, b.transpose(data, order), b.reshape(indices, (indices.size, 1)), rows)
    return b.transpose(written, np.argsort(order).tolist())


@importer("ScatterElementsUpdate")
def scatter_elements(b: Builder, node: Layer, data: Value, indices: Value, updates: Value, axis: Value) -> Value:
    reduction = _REDUCTIONS[node.choice("reduction", _REDUCTIONS, "none")]
    if not node.flag("use_init_val", True) and reduction != "none":
        raise NodeError("it leaves the old values out of its reduction")
    return scatter.scatter_elements(b, data, indices, updates, known_integer(b, axis, "axis"), reduction)


@importer("ScatterNDUpdate")
def scatter_nd(b: Builder, node: Layer, data: Value, indices: Value, updates: Value) -> Value:
    reduction = node.choice("reduction", [*_REDUCTIONS, "sub"], "none")
    if reduction == "sub":
        reduction, updates = "sum", b.unary(UnaryFn.NEG, updates)
    if indices.rank == 1 and indices.size == data.rank:  # one element, which may be given as a vector
        updates = b.reshape(updates, ())
    return scatter.scatter_rows(b, data, indices, updates, _REDUCTIONS[reduction])


@importer("OneHot")
def one_hot(b: Builder, node: Layer, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    from_end = node.choice("negative_indices_mode", ("ignore_negative", "normalize"), "ignore_negative") == "normalize"
    hot = gather.one_hot(b, indices, known_integer(b, depth, "depth"), node.integer("axis"), from_end)
    return b.select(hot, b.reshape(on, ()), b.reshape(off, ()))


@importer("ReverseSequence")
def reverse_sequence(b: Builder, node: Layer, x: Value, lengths: Value) -> Value:
    counts = known_integers(b, b.cast(lengths, DType.INT), "list of lengths")
    return gather.reversed_sequences(b, x, counts, node.integer("seq_axis", 1), node.integer("batch_axis", 0))


@importer("Bucketize")
def bucketize(b: Builder, node: Layer, x: Value, boundaries: Value) -> Value:
    node.accept("output_type")
    edges = b.known(boundaries, "list of boundaries").ravel()
    if not node.flag("with_right_bound", True):
        return tensorflow_ops.bucketize(b, x, edges.tolist())
    return b.sub(edges.size, tensorflow_ops.bucketize(b, b.unary(UnaryFn.NEG, x), (-edges).tolist()))


@importer("NonZero")
def non_zero(b: Builder, node: Layer, x: Value) -> Value:
    node.accept("output_type")
    return swapped(b, variable_shapes.nonzero(b, x))
