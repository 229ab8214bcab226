"""Slices and look-ups."""

from __future__ import annotations

import math

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tensorflow.importers.constants import counting
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import (
    importer,
    known_integer,
    known_integers,
    known_number,
)
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, ReduceFn


@importer("Slice")
def slice_by_size(b: Builder, node: Node, x: Value, begin: Value, size: Value) -> Value:
    starts, sizes = known_integers(b, begin, "begin", x.rank), known_integers(b, size, "size", x.rank)
    ranges = [range(at, dim if count == -1 else at + count) for at, count, dim in zip(starts, sizes, x.shape)]
    if not all(0 <= kept.start <= kept.stop <= dim for kept, dim in zip(ranges, x.shape)):
        raise NodeError(f"a slice of {sizes} at {starts} does not lie inside a tensor of shape {list(x.shape)}")
    return b.slice_ranges(x, ranges)


@importer("StridedSlice")
def strided_slice(b: Builder, node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    """Entry `i` of the operands and bit `i` of the masks describe item `i` of a Python subscript."""
    starts = known_integers(b, begin, "begin")
    stops, steps = known_integers(b, end, "end", len(starts)), known_integers(b, strides, "strides", len(starts))
    open_start, open_stop, ellipsis, new_axis, shrink = (
        {item for item in range(len(starts)) if node.integer(f"{kind}_mask", 0) >> item & 1}
        for kind in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    node.ignore("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    skipped = x.rank - (len(starts) - len(ellipsis | new_axis))
    if skipped < 0 or len(ellipsis) > 1:
        raise NodeError(f"its subscript does not suit a tensor of shape {list(x.shape)}")
    ranges, axis = [range(dim) for dim in x.shape], 0
    shape: list[int] = []
    for item, (start, stop, step) in enumerate(zip(starts, stops, steps)):
        if item in ellipsis:
            shape += x.shape[axis : axis + skipped]
            axis += skipped
        elif item in new_axis:
            shape.append(1)
        elif not step or (item in shrink and (step < 0 or not -x.shape[axis] <= start < x.shape[axis])):
            raise NodeError(f"its index {start} with stride {step} does not suit an axis of size {x.shape[axis]}")
        elif item in shrink:
            ranges[axis] = ranges[axis][start:][:1]
            axis += 1
        else:
            ranges[axis] = ranges[axis][
                None if item in open_start else start : None if item in open_stop else stop : step
            ]
            shape.append(len(ranges[axis]))
            axis += 1
    return b.reshape(b.slice_ranges(x, ranges), [*shape, *x.shape[axis:]])


@importer("Gather", "GatherV2", "ResourceGather")
def gather(b: Builder, node: Node, data: Value, indices: Value, dimension: Value | None = None) -> Value:
    node.ignore("validate_indices")
    batch = node.integer("batch_dims", 0)
    batch += indices.rank if batch < 0 else 0
    axis = normalize_axis(batch if dimension is None else known_integer(b, dimension, "axis"), data.rank)
    if indices.dtype is DType.UINT8:
        indices = b.cast(indices, DType.INT)
    if not 0 <= batch <= min(axis, indices.rank) or data.shape[:batch] != indices.shape[:batch]:
        raise NodeError(
            f"its batch_dims of {batch} does not suit the shapes {list(data.shape)} and {list(indices.shape)}"
        )
    if not batch:
        return b.emit(ops.Gather(axis), data, indices)
    count = math.prod(data.shape[:batch])
    if count > limits.MAX_NODES:
        raise NodeError(f"its {count:,} batches pass the limit of {limits.MAX_NODES:,} nodes")
    tables, rows = b.reshape(data, (count, *data.shape[batch:])), b.reshape(indices, (count, -1))
    parts = [
        b.emit(ops.Gather(axis - batch + 1), b.slice(tables, 0, i, i + 1), b.reshape(b.slice(rows, 0, i, i + 1), (-1,)))
        for i in range(count)
    ]
    return b.reshape(b.concat(parts, 0), (*data.shape[:axis], *indices.shape[batch:], *data.shape[axis + 1 :]))


@importer("GatherNd")
def gather_nd(b: Builder, node: Node, data: Value, indices: Value) -> Value:
    node.choice("bad_indices_policy", "", "DEFAULT", "ERROR")
    if not indices.rank or not 1 <= indices.shape[-1] <= data.rank:
        raise NodeError(f"indices of shape {list(indices.shape)} do not suit a tensor of shape {list(data.shape)}")
    outer, inner = data.shape[: indices.shape[-1]], data.shape[indices.shape[-1] :]
    if indices.data is not None and not ((indices.data >= 0) & (indices.data < outer)).all():
        raise NodeError(f"an index lies outside a tensor of shape {list(data.shape)}")
    if len(outer) > 1:
        pitches = [math.prod(outer[axis + 1 :]) for axis in range(len(outer))]
        indices = b.reduce(ReduceFn.SUM, b.mul(indices, pitches), [-1])
    return b.emit(ops.Gather(0), b.reshape(data, (math.prod(outer), *inner)), b.reshape(indices, indices.shape[:-1]))


@importer("OneHot")
def one_hot(b: Builder, node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    axis = normalize_axis(node.integer("axis", -1), indices.rank + 1)
    classes = counting(b, known_integer(b, depth, "depth"))
    column = b.reshape(b.cast(indices, DType.INT), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    row = b.reshape(classes, classes.shape + (1,) * (indices.rank - axis))
    return b.select(b.binary(BinaryFn.EQUAL, column, row), on, off)


@importer("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(b: Builder, node: Node, diagonal: Value, *options: Value) -> Value:
    """Only the main diagonal of a square matrix, which is what tf.eye needs."""
    node.ignore("align")  # of several diagonals
    size = diagonal.shape[-1]
    if options:
        offset, rows, columns, filler = (known_number(b, option, "option") for option in options)
        if offset or filler or not {rows, columns} <= {-1, size}:
            raise NodeError("only the main diagonal of a square matrix of zeros can be set")
    on_diagonal = b.binary(BinaryFn.EQUAL, counting(b, size), b.reshape(counting(b, size), (size, 1)))
    return b.select(on_diagonal, b.reshape(diagonal, (*diagonal.shape, 1)), 0)


@importer("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    b: Builder, node: Node, x: Value, offset: Value | None = None, filler: Value | None = None
) -> Value:
    node.ignore("align")
    if offset is not None and known_integer(b, offset, "offset"):
        raise NodeError("only the main diagonal can be read")
    *batch, rows, columns = x.shape
    return b.slice(b.reshape(x, (*batch, -1)), len(batch), 0, min(rows, columns) * (columns + 1), columns + 1)


@importer("MatrixBandPart")
def band_part(b: Builder, node: Node, x: Value, lower: Value, upper: Value) -> Value:
    rows, columns = x.shape[-2:]
    below, above = known_integer(b, lower, "lower count"), known_integer(b, upper, "upper count")
    offsets = b.sub(counting(b, columns), b.reshape(counting(b, rows), (rows, 1)))
    inside = b.binary(
        BinaryFn.AND,
        b.binary(BinaryFn.GREATER_EQUAL, offsets, -below if below >= 0 else -rows),
        b.binary(BinaryFn.LESS_EQUAL, offsets, above if above >= 0 else columns),
    )
    return b.select(inside, x, 0)
