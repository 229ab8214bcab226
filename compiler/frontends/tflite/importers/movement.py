"""Ops that make constants, or move elements without changing them."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import (
    known_integer,
    known_integers,
    known_number,
    known_pairs,
)
from ncc.compiler.frontends.recipes import (
    blocks,
    gather,
    shapes,
    tensorflow_ops,
)
from ncc.compiler.frontends.recipes.counts import known_sizes
from ncc.compiler.frontends.recipes.variable_shapes import filled_like, shape_of
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.frontends.tflite.registry import importer
from ncc.compiler.graph import DType, Value


@importer("SHAPE")
def shape_op(b: Builder, node: Node, x: Value) -> Value:
    node.accept("out_type")
    return shape_of(b, x)


@importer("RANK")
def rank(b: Builder, node: Node, x: Value) -> Value:
    return b.constant(x.rank)


@importer("ZEROS_LIKE")
def zeros_like(b: Builder, node: Node, x: Value) -> Value:
    return filled_like(b, x, 0)


@importer("FILL")
def fill(b: Builder, node: Node, dims: Value, value: Value) -> Value:
    return tensorflow_ops.fill(b, dims, value)


@importer("RANGE")
def arange(b: Builder, node: Node, start: Value, limit: Value, delta: Value) -> Value:
    return tensorflow_ops.arange(b, start, limit, delta)


@importer("BROADCAST_ARGS")
def broadcast_args(b: Builder, node: Node, first: Value, second: Value) -> Value:
    return tensorflow_ops.broadcast_args(b, first, second)


@importer("RESHAPE", selects=True)
def reshape(b: Builder, node: Node, x: Value, shape: Value | None = None) -> Value:
    """The shape is an operand if that is a vector, and else an option, in which old files wrote a scalar as [0]."""
    listed = node.integers("new_shape", ())
    if shape is None or shape.rank != 1:
        shape = b.constant(() if listed == (0,) else listed, DType.INT)
    return tensorflow_ops.reshape(b, x, shape)


@importer("SQUEEZE", selects=True)
def squeeze(b: Builder, node: Node, x: Value) -> Value:
    return shapes.squeezed(b, x, node.integers("squeeze_dims", ()) or None)


@importer("EXPAND_DIMS", selects=True)
def expand_dims(b: Builder, node: Node, x: Value, axis: Value) -> Value:
    return shapes.unsqueezed(b, x, [known_integer(b, axis, "axis")])


@importer("TRANSPOSE", selects=True)
def transpose(b: Builder, node: Node, x: Value, perm: Value) -> Value:
    return tensorflow_ops.transpose(b, x, perm)


@importer("CONCATENATION", fused=True, selects=True)
def concatenate(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    return b.concat([first, *rest], node.integer("axis", 0))


@importer("PACK", selects=True)
def pack(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    node.option("values_count", (1 + len(rest),))
    return shapes.stack(b, [first, *rest], node.integer("axis"))


@importer("UNPACK", selects=True)
def unpack(b: Builder, node: Node, x: Value) -> list[Value]:
    axis = normalize_axis(node.integer("axis"), x.rank)
    node.option("num", (x.shape[axis],))
    return shapes.unstack(b, x, axis)


@importer("SPLIT", selects=True)
def split(b: Builder, node: Node, axis: Value, x: Value) -> list[Value]:
    return tensorflow_ops.split_evenly(b, x, axis, node.option("num_splits", (len(node.results),)))


@importer("SPLIT_V", selects=True)
def split_v(b: Builder, node: Node, x: Value, sizes: Value, axis: Value) -> list[Value]:
    return tensorflow_ops.split_sized(b, x, sizes, axis, node.integer("num_splits"))


@importer("PAD", "PADV2", selects=True)
def pad(b: Builder, node: Node, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return tensorflow_ops.pad(b, x, paddings, value)


@importer("MIRROR_PAD", selects=True)
def mirror_pad(b: Builder, node: Node, x: Value, paddings: Value) -> Value:
    mode = ops.PadMode.SYMMETRIC if node.option("mode", (0, 1), 0) else ops.PadMode.REFLECT
    return tensorflow_ops.mirror_pad(b, x, paddings, mode)


@importer("TILE", selects=True)
def tile(b: Builder, node: Node, x: Value, multiples: Value) -> Value:
    return shapes.tiled(b, x, known_sizes(b, multiples, "multiples", x.rank))


@importer("BROADCAST_TO", selects=True)
def broadcast_to(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    return tensorflow_ops.broadcast_to(b, x, shape)


@importer("REVERSE_V2", selects=True)
def reverse(b: Builder, node: Node, x: Value, axes: Value) -> Value:
    return tensorflow_ops.reverse(b, x, axes)


@importer("REVERSE_SEQUENCE", selects=True)
def reverse_sequence(b: Builder, node: Node, x: Value, lengths: Value) -> Value:
    ends = known_integers(b, lengths, "list of lengths")
    return gather.reversed_sequences(b, x, ends, node.integer("seq_dim"), node.integer("batch_dim"))


@importer("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", selects=True)
def shuffle(b: Builder, node: Node, x: Value) -> Value:
    recipe = blocks.depth_to_space if node.op_type == "DEPTH_TO_SPACE" else blocks.space_to_depth
    return recipe(b, x, node.integer("block_size"), channels_last=True)


@importer("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", selects=True)
def move_blocks(b: Builder, node: Node, x: Value, block: Value, margins: Value) -> Value:
    recipe = blocks.space_to_batch if node.op_type == "SPACE_TO_BATCH_ND" else blocks.batch_to_space
    return recipe(b, x, known_integers(b, block, "block shape"), known_pairs(b, margins, "margins", block.size))


@importer("DILATE")
def dilate(b: Builder, node: Node, x: Value, dilations: Value, value: Value) -> Value:
    """Put `dilation - 1` copies of a number between neighbours."""
    filler = known_number(b, value, "padding value")
    for axis, step in enumerate(known_integers(b, dilations, "dilations", x.rank)):
        if step < 1:
            raise NodeError(f"its dilation of {step} is not positive")
        gaps = [(0, step - 1) if other == axis + 1 else (0, 0) for other in range(x.rank + 1)]
        spread = shapes.padded(b, shapes.unsqueezed(b, x, [axis + 1]), gaps, value=filler)
        joined = b.reshape(spread, (*x.shape[:axis], -1, *x.shape[axis + 1 :]))
        x = b.slice(joined, axis, 0, (x.shape[axis] - 1) * step + 1)
    return x
