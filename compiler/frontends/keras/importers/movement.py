"""Layers that reshape, join or pass on their inputs."""

from __future__ import annotations

from functools import reduce

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.frontends.importing.operands import (
    require_rank,
)
from ncc.compiler.frontends.keras.importers.windows import is_channels_first
from ncc.compiler.frontends.keras.node import Node, importer, in_ranks
from ncc.compiler.frontends.recipes import (
    normalization,
    shapes,
)
from ncc.compiler.frontends.recipes.shapes import to_channels_last
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn

_MERGES = {
    "Add": BinaryFn.ADD,
    "Average": BinaryFn.ADD,
    "Subtract": BinaryFn.SUB,
    "Multiply": BinaryFn.MUL,
    "Maximum": BinaryFn.MAX,
    "Minimum": BinaryFn.MIN,
}
_AUGMENTATIONS = (
    "Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip GaussianBlur Grayscale Height Hue "
    "Invert Perspective Posterization Rotation Saturation Sharpness Shear Translation Width Zoom"
)
_ONLY_IN_TRAINING = (
    *("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "ActivityRegularization", "Identity"),
    *in_ranks("SpatialDropout{}"),
    *(f"Random{name}" for name in _AUGMENTATIONS.split()),
)


@importer(*_ONLY_IN_TRAINING, any_type=True)
def unchanged(b: Builder, node: Node, x: Value) -> Value:
    node.accept(*(key for key in node.attributes if key != "training"))
    return x


@importer("Functional", "Sequential", any_type=True)
def pass_on(b: Builder, node: Node, *results: Value) -> list[Value]:
    return list(results)


@importer("TimeDistributed", any_type=True)
def fold_steps(b: Builder, node: Node, x: Value, sequence: Value | None = None) -> Value:
    """Before the inner layer the steps join the batch. After it, they are taken out again as `sequence` has them."""
    if sequence is None:
        return b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
    return b.reshape(x, (*sequence.shape[:2], *x.shape[1:]))


@importer("Flatten", any_type=True)
def flatten(b: Builder, node: Node, x: Value) -> Value:
    return shapes.flattened(b, to_channels_last(b, x) if is_channels_first(node) and x.rank > 1 else x, 1)


@importer("Reshape", any_type=True)
def reshape(b: Builder, node: Node, x: Value) -> Value:
    return b.reshape(x, (x.shape[0], *node.integers("target_shape")))


@importer("Permute", any_type=True)
def permute(b: Builder, node: Node, x: Value) -> Value:
    return b.transpose(x, (0, *node.integers("dims")))


@importer("RepeatVector", any_type=True)
def repeat_vector(b: Builder, node: Node, x: Value) -> Value:
    require_rank(x, "input", 2)
    return shapes.tiled(b, shapes.unsqueezed(b, x, [1]), (1, node.integer("n"), 1))


@importer("Concatenate", any_type=True)
def concatenate(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    return b.concat([first, *rest], node.integer("axis"))


@importer(*_MERGES)
def merge(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    """An operand of lower rank gains axes after its batch, not before it."""
    rank = max(x.rank for x in (first, *rest))
    parts = (b.reshape(x, x.shape[:1] + (1,) * (rank - x.rank) + x.shape[1:]) for x in (first, *rest))
    total = reduce(lambda x, y: b.binary(_MERGES[node.op_type], x, y), parts)
    return b.mul(total, 1 / (1 + len(rest))) if node.op_type == "Average" else total


@importer("Dot")
def dot(b: Builder, node: Node, x: Value, y: Value) -> Value:
    """The result has the batch, then the other axes of `x`, then those of `y`."""
    sides, kept = [], []
    for side, listed in zip((x, y), node.sizes("axes", 2)):
        axis = normalize_axis(listed, side.rank)
        others = [other for other in range(1, side.rank) if other != axis]
        data = normalization.unit_length(b, side, 2, [axis]) if node.flag("normalize") else side
        sides.append(b.reshape(b.transpose(data, (0, *others, axis)), (side.shape[0], -1, side.shape[axis])))
        kept += [side.shape[other] for other in others]
    return b.reshape(b.matmul(sides[0], shapes.swapped(b, sides[1])), (x.shape[0], *(kept or [1])))
