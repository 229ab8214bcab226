"""Slices and look-ups."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integer, known_integers, known_number
from ncc.compiler.frontends.recipes import tensorflow_ops
from ncc.compiler.frontends.recipes.gather import batched_gather, gather_rows, one_hot
from ncc.compiler.frontends.recipes.shapes import counting
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn


@importer("Slice")
def slice_by_size(b: Builder, node: Node, x: Value, begin: Value, size: Value) -> Value:
    return tensorflow_ops.slice_by_size(b, x, begin, size)


@importer("StridedSlice")
def strided_slice(b: Builder, node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    masks = [node.integer(f"{kind}_mask", 0) for kind in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
    return tensorflow_ops.strided_slice(b, x, begin, end, known_integers(b, strides, "strides"), masks)


@importer("Gather", "GatherV2", "ResourceGather")
def gather(b: Builder, node: Node, data: Value, indices: Value, dimension: Value | None = None) -> Value:
    node.accept("validate_indices")
    batch = node.integer("batch_dims", 0)
    batch += indices.rank if batch < 0 else 0
    axis = batch if dimension is None else known_integer(b, dimension, "axis")
    return batched_gather(b, data, indices, axis, batch)


@importer("GatherNd")
def gather_nd(b: Builder, node: Node, data: Value, indices: Value) -> Value:
    node.choice("bad_indices_policy", ("", "DEFAULT", "ERROR"), "")
    return gather_rows(b, data, indices, from_end=False)


@importer("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(b: Builder, node: Node, diagonal: Value, *options: Value) -> Value:
    """Only the main diagonal of a square matrix, which is what tf.eye needs."""
    node.accept("align")  # of several diagonals
    size = diagonal.shape[-1]
    if options:
        offset, rows, columns, filler = (known_number(b, option, "option") for option in options)
        if offset or filler or not {rows, columns} <= {-1, size}:
            raise NodeError("only the main diagonal of a square matrix of zeros can be set")
    return tensorflow_ops.with_diagonal(b, diagonal)


@importer("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    b: Builder, node: Node, x: Value, offset: Value | None = None, filler: Value | None = None
) -> Value:
    node.accept("align")
    if offset is not None and known_integer(b, offset, "offset"):
        raise NodeError("only the main diagonal can be read")
    *batch, rows, columns = x.shape
    return b.slice(b.reshape(x, (*batch, -1)), len(batch), 0, min(rows, columns) * (columns + 1), columns + 1)


@importer("MatrixBandPart")
def band_part(b: Builder, node: Node, x: Value, lower: Value, upper: Value) -> Value:
    rows, columns = x.shape[-2:]
    below, above = known_integer(b, lower, "lower count"), known_integer(b, upper, "upper count")
    offsets = b.sub(counting(b, (columns,)), b.reshape(counting(b, (rows,)), (rows, 1)))
    inside = b.binary(
        BinaryFn.AND,
        b.binary(BinaryFn.GREATER_EQUAL, offsets, -below if below >= 0 else -rows),
        b.binary(BinaryFn.LESS_EQUAL, offsets, above if above >= 0 else columns),
    )
    return b.select(inside, x, 0)


@importer("OneHot")
def one_hot_op(b: Builder, node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    return b.select(one_hot(b, indices, known_integer(b, depth, "depth"), node.integer("axis", -1)), on, off)
