"""Ops that reshape, join, split and pad."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integer, known_integers
from ncc.compiler.frontends.recipes import tensorflow_ops
from ncc.compiler.frontends.recipes.counts import known_sizes
from ncc.compiler.frontends.recipes.gather import reversed_sequences
from ncc.compiler.frontends.recipes.shapes import split_by, squeezed, stack, tiled, unsqueezed, unstack
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value


@importer("Reshape")
def reshape(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    return tensorflow_ops.reshape(b, x, shape)


@importer("Squeeze")
def squeeze(b: Builder, node: Node, x: Value) -> Value:
    return squeezed(b, x, node.integers("squeeze_dims", ()) or None)


@importer("ExpandDims")
def expand_dims(b: Builder, node: Node, x: Value, axis: Value) -> Value:
    return unsqueezed(b, x, [known_integer(b, axis, "axis")])


@importer("Transpose", "ConjugateTranspose")
def transpose(b: Builder, node: Node, x: Value, perm: Value) -> Value:
    return tensorflow_ops.transpose(b, x, perm)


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
    return tensorflow_ops.split_evenly(b, x, dimension, node.integer("num_split"))


@importer("SplitV")
def split_v(b: Builder, node: Node, x: Value, size_splits: Value, dimension: Value) -> list[Value]:
    return tensorflow_ops.split_sized(b, x, size_splits, dimension, node.integer("num_split"))


@importer("Pad", "PadV2")
def pad(b: Builder, node: Node, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return tensorflow_ops.pad(b, x, paddings, value)


@importer("MirrorPad")
def mirror_pad(b: Builder, node: Node, x: Value, paddings: Value) -> Value:
    return tensorflow_ops.mirror_pad(b, x, paddings, ops.PadMode[node.choice("mode", ("REFLECT", "SYMMETRIC"))])


@importer("Tile")
def tile(b: Builder, node: Node, x: Value, multiples: Value) -> Value:
    return tiled(b, x, known_sizes(b, multiples, "multiples", x.rank))


@importer("BroadcastTo")
def broadcast_to(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    return tensorflow_ops.broadcast_to(b, x, shape)


@importer("ReverseV2")
def reverse(b: Builder, node: Node, x: Value, axes: Value) -> Value:
    return tensorflow_ops.reverse(b, x, axes)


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
