"""Shapes, and ops that move elements to places known at compile time."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import (
    check_table,
    distinct_axes,
    known_integer,
    known_integers,
    known_number,
)
from ncc.compiler.frontends.importing.plain import graph_type
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.openvino.weights import type_name
from ncc.compiler.frontends.recipes import blocks, shapes, tensorflow_ops, variable_shapes
from ncc.compiler.frontends.recipes.counts import known_sizes
from ncc.compiler.frontends.recipes.crops import cropped
from ncc.compiler.frontends.recipes.masked_rows import sizes_of
from ncc.compiler.frontends.recipes.scatter import scatter_flat
from ncc.compiler.graph import Value

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@importer("Identity")
def identity(b: Builder, node: Layer, x: Value) -> Value:
    return x


@importer("ShapeOf")
def shape_of(b: Builder, node: Layer, x: Value) -> Value:
    node.accept("output_type")
    return variable_shapes.shape_of(b, x)


@importer("Range")
def arange(b: Builder, node: Layer, start: Value, stop: Value, step: Value) -> Value:
    dtype = graph_type(type_name(node.text("output_type"))) if node.has("output_type") else start.dtype
    start, stop, step = (b.cast(operand, dtype) for operand in (start, stop, step))
    distance = b.mul(b.sub(stop, start), b.unary(ops.UnaryFn.SIGN, step)) if stop.data is not None else None
    is_empty = distance and known_number(b, distance, "range") < 0
    return b.zeros([0], dtype) if is_empty else tensorflow_ops.arange(b, start, stop, step)


@importer("Eye")
def eye(b: Builder, node: Layer, rows: Value, columns: Value, diagonal: Value, batch: Value | None = None) -> Value:
    size = known_integer(b, rows, "number of rows"), known_integer(b, columns, "number of columns")
    check_table(size[0] * size[1])
    ones = np.eye(*size, known_integer(b, diagonal, "diagonal"), bool)
    matrix = b.constant(ones, graph_type(type_name(node.text("output_type"))))
    return b.broadcast(matrix, (*known_integers(b, batch, "batch shape"), *size)) if batch else matrix


@importer("Reshape")
def reshape(b: Builder, node: Layer, x: Value, shape: Value) -> Value:
    dims = known_sizes(b, shape, "shape")
    if node.flag("special_zero", None):
        dims = [sizes_of(x)[axis] if dim == 0 else dim for axis, dim in enumerate(dims)]
    return variable_shapes.reshaped(b, x, dims)


@importer("Squeeze")
def squeeze(b: Builder, node: Layer, x: Value, axes: Value | None = None) -> Value:
    node.accept("allow_axis_skip")  # only matters for open shapes
    given = known_integers(b, axes, "axes") if axes else []
    return shapes.squeezed(b, x, [axis for axis in given if x.shape[axis] == 1] if given else None)


@importer("Unsqueeze")
def unsqueeze(b: Builder, node: Layer, x: Value, axes: Value) -> Value:
    return shapes.unsqueezed(b, x, known_integers(b, axes, "axes"))


@importer("Transpose")
def transpose(b: Builder, node: Layer, x: Value, order: Value) -> Value:
    return tensorflow_ops.transpose(b, x, order) if order.size else b.transpose(x, range(x.rank)[::-1])


@importer("Broadcast")
def broadcast(b: Builder, node: Layer, x: Value, shape: Value, axes: Value | None = None) -> Value:
    mode, dims = node.choice("mode", ("numpy", "bidirectional", "explicit"), "numpy"), known_sizes(b, shape, "shape")
    if mode == "explicit":
        if axes is None:
            raise NodeError("it lacks the list of the axes that its input's become")
        sizes = dict(zip(known_integers(b, axes, "axes", x.rank), x.shape))
        x = b.reshape(x, [sizes.get(axis, 1) for axis in range(len(dims))])
    return variable_shapes.broadcast_to(b, x, dims)


@importer("Tile")
def tile(b: Builder, node: Layer, x: Value, repeats: Value) -> Value:
    counts = known_sizes(b, repeats, "repeats")
    rank = max(x.rank, len(counts))
    return shapes.tiled(b, b.with_rank(x, rank), [*[1] * (rank - len(counts)), *counts])


@importer("Concat")
def concat(b: Builder, node: Layer, first: Value, *rest: Value) -> Value:
    return b.concat([first, *rest], node.integer("axis"))


@importer("Split")
def split(b: Builder, node: Layer, x: Value, axis: Value) -> list[Value]:
    return tensorflow_ops.split_evenly(b, x, axis, node.option("num_splits", [len(node.outputs)]))


@importer("VariadicSplit")
def variadic_split(b: Builder, node: Layer, x: Value, axis: Value, sizes: Value) -> list[Value]:
    return tensorflow_ops.split_sized(b, x, sizes, axis, len(node.outputs))


@importer("Slice")
def plain_slice(
    b: Builder, node: Layer, x: Value, start: Value, stop: Value, step: Value, axes: Value | None = None
) -> Value:
    chosen = distinct_axes(known_integers(b, axes, "axes") if axes else range(start.size), x.rank)
    steps = known_integers(b, step, "step", len(chosen))
    if crop := cropped(b, x, start, stop, chosen, steps):
        return crop
    starts, stops = known_sizes(b, start, "start", len(chosen)), known_sizes(b, stop, "stop", len(chosen))
    for each in zip(chosen, starts, stops, steps):
        x = variable_shapes.sliced(b, x, *each)
    return x


@importer("SliceScatter")
def slice_scatter(
    b: Builder, node: Layer, x: Value, updates: Value, start: Value, stop: Value, step: Value, axes: Value | None = None
) -> Value:
    check_table(x.size)
    positions = plain_slice(b, node, b.constant(np.arange(x.size).reshape(x.shape)), start, stop, step, axes)
    return scatter_flat(b, x, b.known(positions, "slice"), updates, "none")


@importer("StridedSlice")
def strided_slice(b: Builder, node: Layer, x: Value, begin: Value, end: Value, strides: Value | None = None) -> Value:
    steps = known_integers(b, strides, "strides", begin.size) if strides else [1] * begin.size
    masks = [
        sum(bool(bit) << place for place, bit in enumerate(node.integers(name, ())[: begin.size])) for name in _MASKS
    ]
    return tensorflow_ops.strided_slice(b, x, begin, end, steps, masks)


@importer("Reverse")
def reverse(b: Builder, node: Layer, x: Value, axes: Value) -> Value:
    if node.choice("mode", ("index", "mask")) == "mask":
        axes = b.constant(np.flatnonzero(b.known(axes, "mask")))
    return tensorflow_ops.reverse(b, x, axes)


@importer("Roll")
def roll(b: Builder, node: Layer, x: Value, shifts: Value, axes: Value) -> Value:
    distances = known_integers(b, b.broadcast(shifts, axes.shape), "shifts")
    for axis, distance in zip(known_integers(b, axes, "axes"), distances, strict=True):
        cut = -distance % x.shape[normalize_axis(axis, x.rank)]
        x = b.concat([b.slice(x, axis, cut, None), b.slice(x, axis, 0, cut)], axis)
    return x


@importer("Pad")
def pad(b: Builder, node: Layer, x: Value, before: Value, after: Value, fill: Value | None = None) -> Value:
    mode = ops.PadMode(node.choice("pad_mode", ("constant", "edge", "reflect", "symmetric")))
    widths = list(zip(known_integers(b, before, "pads", x.rank), known_integers(b, after, "pads", x.rank)))
    node.accept("pad_value")  # older files repeat the operand
    if mode is ops.PadMode.CONSTANT:
        return shapes.padded_with(b, x, widths, fill or b.constant(0))
    # What a negative pad cuts is still there to be mirrored.
    grown = shapes.padded(b, x, [(max(first, 0), max(last, 0)) for first, last in widths], mode)
    return shapes.padded(b, grown, [(min(first, 0), min(last, 0)) for first, last in widths])


@importer("DepthToSpace", "SpaceToDepth")
def move_blocks(b: Builder, node: Layer, x: Value) -> Value:
    move = blocks.depth_to_space if node.op_type == "DepthToSpace" else blocks.space_to_depth
    blocks_first = node.choice("mode", ("blocks_first", "depth_first")) == "blocks_first"
    return move(b, x, node.integer("block_size", 1), blocks_first)


@importer("SpaceToBatch", "BatchToSpace")
def move_batches(b: Builder, node: Layer, x: Value, block: Value, before: Value, after: Value) -> Value:
    """Unlike TensorFlow's, these list every axis."""
    entries = list(zip(*(known_integers(b, each, "list of sizes", x.rank) for each in (block, before, after))))
    while len(entries) > 2 and entries[-1] == (1, 0, 0):
        entries.pop()
    if entries[0] != (1, 0, 0):
        raise NodeError("its blocks and pads must leave the batch alone")
    move = blocks.space_to_batch if node.op_type == "SpaceToBatch" else blocks.batch_to_space
    return move(b, x, [size for size, _, _ in entries[1:]], [(first, last) for _, first, last in entries[1:]])


@importer("ShuffleChannels")
def shuffle_channels(b: Builder, node: Layer, x: Value) -> Value:
    return blocks.shuffle_channels(b, x, node.integer("group", 1), node.integer("axis", 1))


@importer("ReorgYolo")
def reorg_yolo(b: Builder, node: Layer, x: Value) -> Value:
    strides = node.integers("stride")
    if len(set(strides)) != 1:
        raise NodeError(f"its strides {list(strides)} must be one number")
    return blocks.darknet_reorg(b, x, strides[0])
