"""Ops that reshape, join, split and pad."""

from __future__ import annotations

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integer, known_integers, known_number, known_pairs
from ncc.compiler.frontends.recipes.gather import reversed_sequences
from ncc.compiler.frontends.recipes.shapes import padded, split_by, squeezed, stack, tiled, unsqueezed, unstack
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value


@importer("Reshape")
def reshape(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    dims = known_integers(b, shape, "shape")
    if not x.size and dims.count(-1) == 1:
        dims[dims.index(-1)] = 0
    return b.reshape(x, dims)


@importer("Squeeze")
def squeeze(b: Builder, node: Node, x: Value) -> Value:
    return squeezed(b, x, node.integers("squeeze_dims", ()) or None)


@importer("ExpandDims")
def expand_dims(b: Builder, node: Node, x: Value, axis: Value) -> Value:
    return unsqueezed(b, x, [known_integer(b, axis, "axis")])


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


@importer("Unpack")
def unpack(b: Builder, node: Node, x: Value) -> list[Value]:
    axis = normalize_axis(node.integer("axis", 0), x.rank)
    if node.integer("num") != x.shape[axis]:
        raise NodeError(f"it unpacks {node.integer('num')} tensors from an axis of size {x.shape[axis]}")
    return unstack(b, x, axis)


@importer("Split")
def split(b: Builder, node: Node, dimension: Value, x: Value) -> list[Value]:
    axis = normalize_axis(known_integer(b, dimension, "axis"), x.rank)
    return split_by(b, x, axis, _equal_sizes(x, axis, node.integer("num_split")))


@importer("SplitV")
def split_v(b: Builder, node: Node, x: Value, size_splits: Value, dimension: Value) -> list[Value]:
    axis = normalize_axis(known_integer(b, dimension, "axis"), x.rank)
    sizes = known_integers(b, size_splits, "list of sizes", node.integer("num_split"))
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return split_by(b, x, axis, sizes)


def _equal_sizes(x: Value, axis: int, count: int) -> list[int]:
    if not 1 <= count <= limits.MAX_NODES:
        raise NodeError(f"it makes {count:,} tensors; the number must lie between 1 and {limits.MAX_NODES:,}")
    return [x.shape[axis] // count] * count


def _widths(b: Builder, x: Value, paddings: Value) -> list[tuple[int, int]]:
    widths = known_pairs(b, paddings, "paddings", x.rank)
    if any(min(pair) < 0 for pair in widths):
        raise NodeError(f"its paddings {widths} are negative")
    return widths


@importer("Pad", "PadV2")
def pad(b: Builder, node: Node, x: Value, paddings: Value, value: Value | None = None) -> Value:
    filler = 0 if value is None else known_number(b, value, "padding value")
    return padded(b, x, _widths(b, x, paddings), value=filler)


@importer("MirrorPad")
def mirror_pad(b: Builder, node: Node, x: Value, paddings: Value) -> Value:
    mode = ops.PadMode[node.choice("mode", ("REFLECT", "SYMMETRIC"))]
    widths = _widths(b, x, paddings)
    if any(max(pair) > max(dim - (mode is ops.PadMode.REFLECT), 0) for pair, dim in zip(widths, x.shape)):
        raise NodeError(f"its paddings {widths} are too wide to mirror a tensor of shape {list(x.shape)}")
    return padded(b, x, widths, mode)


@importer("Tile")
def tile(b: Builder, node: Node, x: Value, multiples: Value) -> Value:
    return tiled(b, x, known_integers(b, multiples, "multiples", x.rank))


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
    ends = known_integers(b, lengths, "list of lengths")
    return reversed_sequences(b, x, ends, node.integer("seq_dim"), node.integer("batch_dim", 0))


@importer("Roll")
def roll(b: Builder, node: Node, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, listed in zip(known_integers(b, shifts, "shift"), known_integers(b, axes, "axis", shifts.size)):
        axis = normalize_axis(listed, x.rank)
        moved = shift % x.shape[axis]
        x = b.concat(split_by(b, x, axis, [x.shape[axis] - moved, moved])[::-1], axis)
    return x
