"""Reading and writing elements by index."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import known_integer, known_integers, require_rank, require_shape
from ncc.compiler.frontends.recipes import gather, tensorflow_ops
from ncc.compiler.frontends.recipes.scatter import assigned, scatter_rows
from ncc.compiler.frontends.recipes.variable_shapes import nonzero
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.frontends.tflite.registry import importer
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn

_MOST = float(np.finfo(np.float32).max)
# How each op combines its rows, and what an empty segment holds.
_SEGMENTS = {"SUM": ("add", 0.0), "PROD": ("mul", 1.0), "MAX": ("max", -_MOST), "MIN": ("min", _MOST)}


@importer("SLICE", selects=True)
def slice_by_size(b: Builder, node: Node, x: Value, begin: Value, size: Value) -> Value:
    return tensorflow_ops.slice_by_size(b, x, begin, size)


@importer("STRIDED_SLICE", selects=True)
def strided_slice(b: Builder, node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    stops = b.add(begin, end) if node.flag("offset") else end
    masks = [node.integer(f"{kind}_mask", 0) for kind in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
    steps = known_integers(b, strides, "strides", begin.size)
    # Unlike TensorFlow, the interpreter heeds the begin mask on an axis that it shrinks.
    if both := masks[0] & masks[4]:
        begin = b.mul(begin, [not both >> axis & 1 for axis in range(begin.size)])
    return tensorflow_ops.strided_slice(b, x, begin, stops, steps, masks)


@importer("GATHER", selects=True)
def gather_op(b: Builder, node: Node, data: Value, indices: Value) -> Value:
    batch = node.integer("batch_dims", 0)
    return gather.batched_gather(b, data, indices, node.integer("axis", 0), batch + indices.rank * (batch < 0))


@importer("EMBEDDING_LOOKUP")
def embedding_lookup(b: Builder, node: Node, indices: Value, table: Value) -> Value:
    return gather.batched_gather(b, table, indices, 0)


@importer("GATHER_ND", selects=True)
def gather_nd(b: Builder, node: Node, data: Value, indices: Value) -> Value:
    return gather.gather_rows(b, data, indices, from_end=False)


@importer("ONE_HOT")
def one_hot(b: Builder, node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    return b.select(gather.one_hot(b, indices, known_integer(b, depth, "depth"), node.integer("axis")), on, off)


@importer("WHERE")
def where(b: Builder, node: Node, condition: Value) -> Value:
    return nonzero(b, condition)


@importer("MATRIX_DIAG")
def matrix_diag(b: Builder, node: Node, diagonal: Value) -> Value:
    return tensorflow_ops.with_diagonal(b, diagonal)


@importer("MATRIX_SET_DIAG")
def matrix_set_diag(b: Builder, node: Node, x: Value, diagonal: Value) -> Value:
    require_shape(x, "input", (*diagonal.shape, diagonal.shape[-1]))
    return tensorflow_ops.with_diagonal(b, diagonal, x)


@importer("SCATTER_ND", may_wrap=True)
def scatter_nd(b: Builder, node: Node, indices: Value, updates: Value, shape: Value) -> Value:
    return tensorflow_ops.scatter_nd(b, indices, updates, shape)


@importer("SPARSE_TO_DENSE")
def sparse_to_dense(b: Builder, node: Node, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    node.accept("validate_indices")
    return tensorflow_ops.sparse_to_dense(b, indices, shape, values, default)


@importer("DYNAMIC_UPDATE_SLICE")
def update_slice(b: Builder, node: Node, x: Value, update: Value, start: Value) -> Value:
    """A start moves in as far as the update needs to fit."""
    require_rank(update, "update", x.rank)
    wanted = known_integers(b, start, "start", x.rank)
    starts = [max(min(at, dim - size), 0) for at, dim, size in zip(wanted, x.shape, update.shape)]
    return assigned(b, x, [range(at, at + size) for at, size in zip(starts, update.shape)], update)


@importer("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENTS), may_wrap=True)
def combine_segments(b: Builder, node: Node, x: Value, ids: Value, count: Value | None = None) -> Value:
    """A row with a negative id is left out."""
    reduction, empty = _SEGMENTS[node.op_type.rpartition("_")[2]]
    if abs(empty) == _MOST:
        ops.require_float(x)
    segments = known_integer(b, count, "count") if count else max(known_integers(b, ids, "list of ids")) + 1
    inner = x.shape[ids.rank :]
    table = b.broadcast(b.constant(empty, x.dtype), (segments + 1, *inner))
    rows = b.binary(BinaryFn.MAX, b.add(b.reshape(ids, (-1, 1)), 1), 0)
    return b.slice(scatter_rows(b, table, rows, b.reshape(x, (ids.size, *inner)), reduction, False), 0, 1, None)
