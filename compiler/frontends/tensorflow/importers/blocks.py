"""Ops that trade space for depth or batch."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import known_integers, known_pairs
from ncc.compiler.frontends.recipes.blocks import batch_to_space, depth_to_space, space_to_batch, space_to_depth
from ncc.compiler.frontends.tensorflow.importers.layout import channel_axis
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value


@importer("DepthToSpace", "SpaceToDepth")
def shuffle(b: Builder, node: Node, x: Value) -> Value:
    move = depth_to_space if node.op == "DepthToSpace" else space_to_depth
    return move(b, x, node.integer("block_size"), channels_last=channel_axis(node) == -1)


@importer("SpaceToBatchND", "BatchToSpaceND")
def blocks(b: Builder, node: Node, x: Value, block_shape: Value, margins: Value) -> Value:
    return _moved(b, node, x, known_integers(b, block_shape, "block shape"), margins)


@importer("SpaceToBatch", "BatchToSpace")
def square_blocks(b: Builder, node: Node, x: Value, margins: Value) -> Value:
    return _moved(b, node, x, [node.integer("block_size")] * 2, margins)


def _moved(b: Builder, node: Node, x: Value, block: list[int], margins: Value) -> Value:
    if node.op.startswith("Space"):
        return space_to_batch(b, x, block, known_pairs(b, margins, "paddings", len(block)))
    return batch_to_space(b, x, block, known_pairs(b, margins, "crops", len(block)))
