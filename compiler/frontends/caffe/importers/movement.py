"""Layers that move elements without changing them."""

from __future__ import annotations

from itertools import pairwise

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.caffe.layer import Layer, importer
from ncc.compiler.frontends.importing.operands import distinct_axes, require_rank, require_shape
from ncc.compiler.frontends.recipes import blocks
from ncc.compiler.frontends.recipes.gather import take
from ncc.compiler.frontends.recipes.shapes import merged, split_by, tiled
from ncc.compiler.graph import DType, Value


def _axis(node: Layer, x: Value, old_name: str) -> int:
    return normalize_axis(node.integer(old_name if node.has(old_name) else "axis", 1), x.rank)


@importer("Split")
def split(b: Builder, node: Layer, x: Value) -> list[Value]:
    return [x] * len(node.outputs)


@importer("Concat")
def concat(b: Builder, node: Layer, first: Value, *rest: Value) -> Value:
    return b.concat([first, *rest], _axis(node, first, "concat_dim"))


@importer("Slice")
def cut_up(b: Builder, node: Layer, x: Value) -> list[Value]:
    axis, points, count = _axis(node, x, "slice_dim"), node.integers("slice_point", ()), len(node.outputs)
    if not points:
        return split_by(b, x, axis, [x.shape[axis] // count] * count)
    if len(points) != count - 1:
        raise NodeError(f"it has {len(points)} slice points for {count} tops")
    return split_by(b, x, axis, [stop - start for start, stop in pairwise([0, *points, x.shape[axis]])])


@importer("Flatten")
def flatten(b: Builder, node: Layer, x: Value) -> Value:
    return merged(b, x, node.integer("axis", 1), node.integer("end_axis", -1))


@importer("Reshape")
def reshape(b: Builder, node: Layer, x: Value) -> Value:
    """The shape replaces `num_axes` axes from `axis` on, and a 0 in it copies the input's size."""
    axis, count = node.integer("axis", 0), node.integer("num_axes", -1)
    start = normalize_axis(axis, x.rank + 1)
    dims = [dim or x.shape[place] for place, dim in enumerate(node.dims(), start)]
    return b.reshape(x, [*x.shape[:start], *dims, *(x.shape[start + count :] if count >= 0 else ())])


@importer("Permute")
def permute(b: Builder, node: Layer, x: Value) -> Value:
    first = distinct_axes(node.integers("order", ()), x.rank)
    return b.transpose(x, [*first, *(axis for axis in range(x.rank) if axis not in first)])


@importer("Crop")
def crop(b: Builder, node: Layer, x: Value, like: Value) -> Value:
    require_rank(like, "second bottom", x.rank)
    axes, offsets = range(normalize_axis(node.integer("axis", 2), x.rank), x.rank), node.integers("offset", [0])
    for axis, offset in zip(axes, offsets * len(axes) if len(offsets) == 1 else offsets, strict=True):
        if not 0 <= offset <= x.shape[axis] - like.shape[axis]:
            raise NodeError(f"a crop of {list(like.shape)} at {list(offsets)} does not lie inside {list(x.shape)}")
        x = b.slice(x, axis, offset, offset + like.shape[axis])
    return x


@importer("Tile")
def tile(b: Builder, node: Layer, x: Value) -> Value:
    chosen, count = normalize_axis(node.integer("axis", 1), x.rank), node.integer("tiles")
    return tiled(b, x, [count if axis == chosen else 1 for axis in range(x.rank)])


@importer("Reverse")
def reverse(b: Builder, node: Layer, x: Value) -> Value:
    return b.slice(x, normalize_axis(node.integer("axis", 0), x.rank), None, None, -1)


@importer("BatchReindex")
def batch_reindex(b: Builder, node: Layer, x: Value, indices: Value) -> Value:
    require_shape(indices, "list of indices", (indices.size,))
    return take(b, x, b.cast(indices, DType.INT), 0)


@importer("ShuffleChannel")
def shuffle_channel(b: Builder, node: Layer, x: Value) -> Value:
    return blocks.shuffle_channels(b, x, node.integer("group", 1))


@importer("Reorg", "ReorgYolo")
def reorg(b: Builder, node: Layer, x: Value) -> Value:
    node.choice("reverse", ["false"], "false")
    return blocks.darknet_reorg(b, x, node.integer("stride", 1))
