"""Reshaping, slicing, joining and padding."""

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
    require_least_rank,
)
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, importer
from ncc.compiler.frontends.onnx.operands import moved_list, moved_sizes
from ncc.compiler.frontends.recipes import blocks
from ncc.compiler.frontends.recipes.counts import known_sizes
from ncc.compiler.frontends.recipes.crops import cropped
from ncc.compiler.frontends.recipes.masked_rows import sizes_of
from ncc.compiler.frontends.recipes.shapes import (
    flattened,
    padded,
    padded_with,
    split_by,
    squeezed,
    subscript,
    tiled,
    unsqueezed,
)
from ncc.compiler.frontends.recipes.variable_shapes import broadcast_to, reshaped
from ncc.compiler.graph import Value
from ncc.compiler.numerics import ceil_div


@importer("Identity", narrow=Narrow.KEPT, takes_lists=True)
def identity(b: Builder, node: Node, x: Value) -> Typed | None:
    return node.operands[0]


@importer("Reshape", narrow=Narrow.KEPT)
def reshape(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    dims = known_sizes(b, shape, "shape")
    if not node.flag("allowzero"):
        dims = [dim or sizes_of(x)[axis] for axis, dim in enumerate(dims)]
    return reshaped(b, x, dims)


@importer("Flatten", narrow=Narrow.KEPT)
def flatten(b: Builder, node: Node, x: Value) -> Value:
    axis = node.integer("axis", 1)
    return flattened(b, x, axis if axis == x.rank else normalize_axis(axis, x.rank))


@importer("Squeeze", narrow=Narrow.KEPT)
def squeeze(b: Builder, node: Node, x: Value, axes: Value | None = None) -> Value:
    return squeezed(b, x, moved_list(b, node, "axes", axes, since=13) or None)


@importer("Unsqueeze", narrow=Narrow.KEPT)
def unsqueeze(b: Builder, node: Node, x: Value, axes: Value | None = None) -> Value:
    given = moved_list(b, node, "axes", axes, since=13)
    if given is None:
        raise NodeError("it has no axes")
    return unsqueezed(b, x, given)


@importer("Transpose", narrow=Narrow.KEPT)
def transpose(b: Builder, node: Node, x: Value) -> Value:
    return b.transpose(x, distinct_axes(node.integers("perm", range(x.rank)[::-1]), x.rank))


@importer("Expand", narrow=Narrow.KEPT)
def expand(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    return broadcast_to(b, x, known_sizes(b, shape, "shape"))


@importer("Tile", narrow=Narrow.KEPT)
def tile(b: Builder, node: Node, x: Value, repeats: Value) -> Value:
    return tiled(b, x, known_sizes(b, repeats, "repeats"))


@importer("Concat", narrow=Narrow.KEPT)
def concat(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    parts, axis = [first, *rest], node.integer("axis")
    if not any(part.size for part in parts):
        return b.emit(ops.Concat(normalize_axis(axis, first.rank)), *parts)
    return b.concat(parts, axis)


@importer("Split", narrow=Narrow.KEPT)
def split(b: Builder, node: Node, x: Value, sizes: Value | None = None) -> list[Value]:
    axis = normalize_axis(node.integer("axis", 0), x.rank)
    count, given = node.integer("num_outputs", node.output_count), moved_list(b, node, "split", sizes, since=13)
    if count != node.output_count or (given and len(given) != count):
        raise NodeError(f"it makes {len(given) if given else count} parts, and has {node.output_count} outputs")
    chunk = ceil_div(x.shape[axis], count)
    even = [chunk] * (count - 1) + [x.shape[axis] - chunk * (count - 1) if node.opset >= 18 else chunk]
    return split_by(b, x, axis, given or even)


@importer("Slice", narrow=Narrow.KEPT)
def strided_slice(
    b: Builder,
    node: Node,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    if starts and ends and starts.data is None and node.opset >= 10:
        along = distinct_axes(known_integers(b, axes, "axes") if axes else range(starts.size), x.rank)
        if crop := cropped(b, x, starts, ends, along, known_integers(b, steps, "steps") if steps else [1] * len(along)):
            return crop
    firsts, lasts = moved_sizes(b, node, "starts", starts, since=10), moved_sizes(b, node, "ends", ends, since=10)
    if firsts is None or lasts is None:
        raise NodeError("it needs both starts and ends")
    chosen = distinct_axes(moved_list(b, node, "axes", axes, since=10) or range(len(firsts)), x.rank)
    strides = known_integers(b, steps, "steps") if steps else [1] * len(firsts)
    items = [slice(None)] * x.rank
    for axis, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        # Unlike Python, ONNX clamps a start that lies before the axis to its first element.
        items[axis] = slice(max(first, -x.shape[axis]) if isinstance(first, int) else first, last, step)
    return subscript(b, x, items)


@importer("Pad", narrow=Narrow.KEPT)
def pad(
    b: Builder, node: Node, x: Value, pads: Value | None = None, fill: Value | None = None, axes: Value | None = None
) -> Value:
    mode = ops.PadMode(node.choice("mode", ("constant", "edge", "reflect", "wrap"), "constant"))
    amounts = moved_sizes(b, node, "pads", pads, since=11) or []
    chosen = distinct_axes(known_integers(b, axes, "axes") if axes else range(x.rank), x.rank)
    if len(amounts) != 2 * len(chosen):
        raise NodeError(f"it has {len(amounts)} pads for {len(chosen)} axes")
    pairs = dict(zip(chosen, zip(amounts, amounts[len(chosen) :])))
    widths = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    if fill is None or not fill.size or mode is not ops.PadMode.CONSTANT:
        return padded(b, x, widths, mode, node.real("value", 0.0) if node.opset < 11 else 0.0)
    return padded_with(b, x, widths, fill)


@importer("CenterCropPad", narrow=Narrow.KEPT)
def center_crop_pad(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    widths = [(0, 0)] * x.rank
    axes = distinct_axes(node.integers("axes", range(x.rank)), x.rank)
    for axis, size in zip(axes, known_integers(b, shape, "shape"), strict=True):
        change = size - x.shape[axis]
        widths[axis] = (int(change / 2), change - int(change / 2))
    return padded(b, x, widths)


@importer("DepthToSpace", "SpaceToDepth", narrow=Narrow.KEPT)
def shuffle(b: Builder, node: Node, x: Value) -> Value:
    move = blocks.depth_to_space if node.op_type == "DepthToSpace" else blocks.space_to_depth
    return move(b, x, node.integer("blocksize"), blocks_first=node.choice("mode", ("DCR", "CRD"), "DCR") == "DCR")


@importer("Trilu", narrow=Narrow.KEPT)
def trilu(b: Builder, node: Node, x: Value, k: Value | None = None) -> Value:
    require_least_rank(x, "input", 2)
    (rows, columns), diagonal = x.shape[-2:], known_integer(b, k, "k") if k else 0
    check_table(rows * columns)
    kept = (
        ~np.tri(rows, columns, diagonal - 1, bool)
        if node.flag("upper", True)
        else np.tri(rows, columns, diagonal, bool)
    )
    return b.select(b.constant(kept), x, 0)
