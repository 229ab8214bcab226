"""Picking elements by index."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, check_table, importer
from ncc.compiler.frontends.onnx.operands import along, distinct_axes, integer, integers, require_rank
from ncc.compiler.graph import DType, Shape, Value
from ncc.compiler.ops import BinaryFn


def from_start(b: Builder, indices: Value, size: int) -> Value:
    """Resolve the indices that count from the end."""
    if indices.dtype is not DType.INT:
        raise NodeError(f"its indices are {indices.dtype.value}, and must be integers")
    if indices.data is not None:
        if indices.size and not -size <= indices.data.min() <= indices.data.max() < size:
            raise NodeError(f"an index lies outside an axis of size {size}")
        return b.constant(np.where(indices.data < 0, indices.data + size, indices.data))
    source = indices
    while isinstance(source.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Tile):
        source = source.inputs[0]
    if isinstance(source.op, ops.TopK) and source.op.indices:
        return indices
    # The minimum with 0 is negative only where the index is, and -1 at the least after the maximum.
    return b.sub(indices, b.mul(b.binary(BinaryFn.MAX, b.binary(BinaryFn.MIN, indices, 0), -1), size))


def counting(b: Builder, shape: Shape, axis: int) -> Value:
    """Return each position along one axis, shaped to broadcast."""
    check_table(shape[axis])
    return along(b, b.constant(np.arange(shape[axis])), axis, len(shape))


def flat_index(b: Builder, coordinates: Sequence[Value], sizes: Shape) -> Value:
    """Return the row-major position of coordinates in a tensor of `sizes`. The constant ones are summed first."""
    steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    terms = [x if step == 1 else b.mul(x, step) for x, step in zip(coordinates, steps, strict=True)]
    total, *rest = sorted(terms, key=lambda term: term.data is None) or [b.constant(0)]
    for term in rest:
        total = b.add(total, term)
    return total


def element_positions(b: Builder, data: Value, indices: Value, axis: int) -> Value:
    """Return the flat positions that GatherElements reads and ScatterElements writes."""
    others = [other for other in range(data.rank) if other != axis]
    if indices.rank != data.rank or any(indices.shape[other] > data.shape[other] for other in others):
        raise NodeError(f"indices of shape {list(indices.shape)} do not suit data of shape {list(data.shape)}")
    coordinates = [counting(b, indices.shape, other) for other in others]
    coordinates.insert(axis, from_start(b, indices, data.shape[axis]))
    return flat_index(b, coordinates, data.shape)


def row_positions(b: Builder, data: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, int]:
    """Return the rows that GatherND reads and ScatterND writes, and how many axes of the data they merge."""
    require_rank(indices, "index tensor", batch_dims + 1)
    outer, depth = indices.shape[:-1], batch_dims + indices.shape[-1]
    if batch_dims < 0 or depth > data.rank or outer[:batch_dims] != data.shape[:batch_dims]:
        raise NodeError(f"indices of shape {list(indices.shape)} do not suit data of shape {list(data.shape)}")
    coordinates = [counting(b, outer, axis) for axis in range(batch_dims)]
    for column, size in enumerate(data.shape[batch_dims:depth]):
        coordinates.append(from_start(b, b.reshape(b.slice(indices, -1, column, column + 1), outer), size))
    return b.broadcast(flat_index(b, coordinates, data.shape[:depth]), outer), depth


def take(b: Builder, data: Value, indices: Value, axis: int) -> Value:
    """Gather, as a slice where the indices are evenly spaced constants."""
    if indices.data is not None and indices.size and data.data is None:
        flat = indices.data.ravel()
        step = int(flat[1] - flat[0]) if flat.size > 1 else 1
        if step > 0 and (np.diff(flat) == step).all():
            part = b.slice(data, axis, int(flat[0]), int(flat[-1]) + 1, step)
            return b.reshape(part, (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))
    return b.emit(ops.Gather(axis), data, indices)


def look_up(b: Builder, data: Value, indices: Value, axis: int) -> Value:
    """Gather by indices as a model states them, which may count from the end."""
    return take(b, data, from_start(b, indices, data.shape[axis]), axis)


@importer("Gather", narrow=Narrow.KEPT)
def gather(b: Builder, node: Node, data: Value, indices: Value) -> Value:
    axis = normalize_axis(node.integer("axis", 0), data.rank)
    return look_up(b, data, indices, axis)


@importer("GatherElements", narrow=Narrow.KEPT)
def gather_elements(b: Builder, node: Node, data: Value, indices: Value) -> Value:
    positions = element_positions(b, data, indices, normalize_axis(node.integer("axis", 0), data.rank))
    return take(b, b.reshape(data, [data.size]), positions, 0)


@importer("GatherND", narrow=Narrow.KEPT)
def gather_nd(b: Builder, node: Node, data: Value, indices: Value) -> Value:
    rows, depth = row_positions(b, data, indices, node.integer("batch_dims", 0))
    return take(b, b.reshape(data, (math.prod(data.shape[:depth]), *data.shape[depth:])), rows, 0)


@importer("Compress", narrow=Narrow.KEPT)
def compress(b: Builder, node: Node, data: Value, condition: Value) -> Value:
    data = data if node.has("axis") else b.reshape(data, [data.size])
    axis = normalize_axis(node.integer("axis", 0), data.rank)
    chosen = b.constant(np.flatnonzero(b.known(condition, "condition")))
    return look_up(b, data, chosen, axis)


@importer("OneHot", narrow=Narrow.KEPT)
def one_hot(b: Builder, node: Node, indices: Value, depth: Value, values: Value) -> Typed:
    axis, classes = normalize_axis(node.integer("axis", -1), indices.rank + 1), integer(b, depth, "depth")
    if values.shape != (2,) or classes < 1:
        raise NodeError("it needs a positive depth and two values")
    whole = b.reshape(b.cast(indices, DType.INT), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    numbers = counting(b, (*indices.shape[:axis], classes, *indices.shape[axis:]), axis)
    hot = b.binary(BinaryFn.EQUAL, whole, numbers)
    if node.opset >= 11:
        hot = b.binary(BinaryFn.OR, hot, b.binary(BinaryFn.EQUAL, whole, b.sub(numbers, classes)))
    return Typed(b.select(hot, b.slice(values, 0, 1, 2), b.slice(values, 0, 0, 1)), node.element(2))


@importer("ReverseSequence", narrow=Narrow.KEPT)
def reverse_sequence(b: Builder, node: Node, x: Value, lengths: Value) -> Value:
    leading = distinct_axes([node.option("time_axis", (0, 1), 0), node.option("batch_axis", (0, 1), 1)], x.rank)
    order = (*leading, *range(2, x.rank))
    x = b.transpose(x, order)
    (steps, batch), ends = x.shape[:2], np.array(integers(b, lengths, "sequence_lens"))
    if ends.size != batch or not 0 <= ends.min() <= ends.max() <= steps:
        raise NodeError(f"its sequence_lens do not suit {batch} sequences of {steps} steps")
    check_table(steps * batch)
    time = np.arange(steps)[:, None]
    rows = b.constant(np.where(time < ends, ends - 1 - time, time) * batch + np.arange(batch))
    return b.transpose(take(b, b.reshape(x, (-1, *x.shape[2:])), rows, 0), order)
