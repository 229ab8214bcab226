"""Ops that reshape, join, split and pad."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import (
    importer,
    known_integer,
    known_integers,
    known_number,
    known_pairs,
)
from ncc.compiler.graph import Value


@importer("Reshape")
def reshape(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    dims = known_integers(b, shape, "shape")
    if not x.size and dims.count(-1) == 1:
        dims[dims.index(-1)] = 0
    return b.reshape(x, dims)


@importer("Squeeze")
def squeeze(b: Builder, node: Node, x: Value) -> Value:
    axes = {normalize_axis(axis, x.rank) for axis in node.integers("squeeze_dims", ())}
    if any(x.shape[axis] != 1 for axis in axes):
        raise NodeError(f"it removes the axes {sorted(axes)} of {list(x.shape)}, which are not all of size 1")
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if (axis not in axes if axes else dim != 1)])


@importer("ExpandDims")
def expand_dims(b: Builder, node: Node, x: Value, axis: Value) -> Value:
    return _expanded(b, x, known_integer(b, axis, "axis"))


def _expanded(b: Builder, x: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank + 1)
    return b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@importer("Transpose", "ConjugateTranspose")
def transpose(b: Builder, node: Node, x: Value, perm: Value) -> Value:
    return b.transpose(x, [normalize_axis(axis, x.rank) for axis in known_integers(b, perm, "permutation", x.rank)])


@importer("ConcatV2")
def concat(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    return b.concat([first, *rest[:-1]], known_integer(b, rest[-1], "axis"))


@importer("Concat")
def old_concat(b: Builder, node: Node, axis: Value, first: Value, *rest: Value) -> Value:
    return b.concat([first, *rest], known_integer(b, axis, "axis"))


@importer("Pack")
def pack(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    return stack(b, [first, *rest], node.integer("axis", 0))


def stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    rows = [_expanded(b, x, axis) for x in parts]
    return b.emit(ops.Concat(normalize_axis(axis, rows[0].rank)), *rows) if len(rows) > 1 else rows[0]


@importer("Unpack")
def unpack(b: Builder, node: Node, x: Value) -> list[Value]:
    axis = normalize_axis(node.integer("axis", 0), x.rank)
    if node.integer("num") != x.shape[axis]:
        raise NodeError(f"it unpacks {node.integer('num')} tensors from an axis of size {x.shape[axis]}")
    return unstack(b, x, axis)


def unstack(b: Builder, x: Value, axis: int) -> list[Value]:
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [b.reshape(part, shape) for part in _split(b, x, axis, _equal_sizes(x, axis, x.shape[axis]))]


@importer("Split")
def split(b: Builder, node: Node, dimension: Value, x: Value) -> list[Value]:
    axis = normalize_axis(known_integer(b, dimension, "axis"), x.rank)
    return _split(b, x, axis, _equal_sizes(x, axis, node.integer("num_split")))


@importer("SplitV")
def split_v(b: Builder, node: Node, x: Value, size_splits: Value, dimension: Value) -> list[Value]:
    axis = normalize_axis(known_integer(b, dimension, "axis"), x.rank)
    sizes = known_integers(b, size_splits, "list of sizes", node.integer("num_split"))
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return _split(b, x, axis, sizes)


def _equal_sizes(x: Value, axis: int, count: int) -> list[int]:
    if not 1 <= count <= limits.MAX_NODES:
        raise NodeError(f"it makes {count:,} tensors; the number must lie between 1 and {limits.MAX_NODES:,}")
    return [x.shape[axis] // count] * count


def _split(b: Builder, x: Value, axis: int, sizes: list[int]) -> list[Value]:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise NodeError(f"an axis of size {x.shape[axis]} cannot be split into {len(sizes)} parts of these sizes")
    return [b.slice(x, axis, stop - size, stop) for size, stop in zip(sizes, itertools.accumulate(sizes))]


@importer("Pad", "PadV2")
def pad(b: Builder, node: Node, x: Value, paddings: Value, value: Value | None = None) -> Value:
    filler = 0 if value is None else known_number(b, value, "padding value")
    return padded(b, x, ops.Pad(tuple(known_pairs(b, paddings, "paddings", x.rank)), value=filler))


@importer("MirrorPad")
def mirror_pad(b: Builder, node: Node, x: Value, paddings: Value) -> Value:
    mode = ops.PadMode[node.choice("mode", "REFLECT", "SYMMETRIC", required=True)]
    widths = tuple(known_pairs(b, paddings, "paddings", x.rank))
    if any(max(pair) > max(dim - (mode is ops.PadMode.REFLECT), 0) for pair, dim in zip(widths, x.shape)):
        raise NodeError(f"its paddings {list(widths)} are too wide to mirror a tensor of shape {list(x.shape)}")
    return padded(b, x, ops.Pad(widths, mode))


def padded(b: Builder, x: Value, op: ops.Pad) -> Value:
    return b.emit(op, x) if any(map(any, op.widths)) else x


@importer("Tile")
def tile(b: Builder, node: Node, x: Value, multiples: Value) -> Value:
    repeats = tuple(known_integers(b, multiples, "multiples", x.rank))
    return x if repeats == (1,) * x.rank else b.emit(ops.Tile(repeats), x)


@importer("BroadcastTo")
def broadcast_to(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    dims = tuple(known_integers(b, shape, "shape"))
    if ops.broadcast_shapes(x.shape, dims) != dims:
        raise NodeError(f"a tensor of shape {list(x.shape)} cannot be broadcast to {list(dims)}")
    return b.broadcast(x, dims)


@importer("ReverseV2")
def reverse(b: Builder, node: Node, x: Value, axes: Value) -> Value:
    for axis in {normalize_axis(axis, x.rank) for axis in known_integers(b, axes, "axis")}:
        if x.shape[axis] > 1:
            x = b.slice(x, axis, None, None, -1)
    return x


@importer("ReverseSequence")
def reverse_sequence(b: Builder, node: Node, x: Value, lengths: Value) -> Value:
    axis, batch = (normalize_axis(a, x.rank) for a in (node.integer("seq_dim"), node.integer("batch_dim", 0)))
    rows = []
    for row, length in enumerate(known_integers(b, lengths, "list of lengths", x.shape[batch])):
        if not 0 <= length <= x.shape[axis] or axis == batch:
            raise NodeError(f"a length of {length} does not suit a tensor of shape {list(x.shape)}")
        head, tail = _split(b, b.slice(x, batch, row, row + 1), axis, [length, x.shape[axis] - length])
        rows.append(b.concat([b.slice(head, axis, None, None, -1), tail], axis))
    return b.concat(rows, batch)


@importer("Roll")
def roll(b: Builder, node: Node, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, listed in zip(known_integers(b, shifts, "shift"), known_integers(b, axes, "axis", shifts.size)):
        axis = normalize_axis(listed, x.rank)
        moved = shift % x.shape[axis]
        x = b.concat(_split(b, x, axis, [x.shape[axis] - moved, moved])[::-1], axis)
    return x
