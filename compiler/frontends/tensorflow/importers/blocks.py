"""Ops that trade space for depth or batch, and the dilated convolutions that TensorFlow spells with them."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tensorflow.importers.layout import (
    is_channels_first,
    to_channels_first,
    to_channels_last,
)
from ncc.compiler.frontends.tensorflow.importers.movement import padded
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import (
    importer,
    known_integers,
    known_pairs,
    require_rank,
)
from ncc.compiler.graph import Shape, Value

_MAX_CHAIN = 32  # ops between a SpaceToBatch and its BatchToSpace


@importer("DepthToSpace", "SpaceToDepth")
def shuffle(b: Builder, node: Node, x: Value) -> Value:
    require_rank(x, "input", 4)
    size, first = node.integer("block_size"), is_channels_first(node)
    batch, height, width, depth = (x := to_channels_last(b, x) if first else x).shape
    if size < 1 or (depth % (size * size) if node.op == "DepthToSpace" else height % size or width % size):
        raise NodeError(f"blocks of {size} do not suit a {height}x{width} input with {depth} channels")
    if node.op == "DepthToSpace":
        split, joined = (batch, height, width, size, -1), (batch, height * size, width * size, -1)
    else:
        split, joined = (batch, height // size, size, width // size, -1), (batch, height // size, width // size, -1)
    result = b.reshape(b.transpose(b.reshape(x, split), (0, 1, 3, 2, 4)), joined)
    return to_channels_first(b, result) if first else result


@importer("SpaceToBatchND")
def space_to_batch_nd(b: Builder, node: Node, x: Value, block_shape: Value, paddings: Value) -> Value:
    return _space_to_batch(b, x, _block(x, known_integers(b, block_shape, "block shape")), paddings)


@importer("BatchToSpaceND")
def batch_to_space_nd(b: Builder, node: Node, x: Value, block_shape: Value, crops: Value) -> Value:
    return _batch_to_space(b, x, _block(x, known_integers(b, block_shape, "block shape")), crops)


@importer("SpaceToBatch", "BatchToSpace")
def square_blocks(b: Builder, node: Node, x: Value, margins: Value) -> Value:
    move = _space_to_batch if node.op == "SpaceToBatch" else _batch_to_space
    return move(b, x, _block(x, [node.integer("block_size")] * 2), margins)


def _block(x: Value, sizes: list[int]) -> Shape:
    if not 0 < len(sizes) < x.rank or min(sizes) < 1:
        raise NodeError(f"blocks of {sizes} do not suit a tensor of shape {list(x.shape)}")
    return tuple(sizes)


def _blocks_first(axes: int) -> Shape:
    """The order that takes [batch, outer, block, outer, block, ..., rest] to [*blocks, batch, *outers, rest]."""
    return (*range(2, 2 * axes + 1, 2), 0, *range(1, 2 * axes, 2), 2 * axes + 1)


def _space_to_batch(b: Builder, x: Value, block: Shape, paddings: Value) -> Value:
    rest = x.shape[len(block) + 1 :]
    x = padded(b, x, ops.Pad(((0, 0), *known_pairs(b, paddings, "paddings", len(block)), *[(0, 0)] * len(rest))))
    if any(dim % size for dim, size in zip(x.shape[1:], block)):
        raise NodeError(f"blocks of {list(block)} do not divide its padded input, of shape {list(x.shape)}")
    outer = [dim // size for dim, size in zip(x.shape[1:], block)]
    split = b.reshape(x, (x.shape[0], *itertools.chain(*zip(outer, block)), math.prod(rest)))
    return b.reshape(b.transpose(split, _blocks_first(len(block))), (x.shape[0] * math.prod(block), *outer, *rest))


def _batch_to_space(b: Builder, x: Value, block: Shape, crop_list: Value) -> Value:
    crops = known_pairs(b, crop_list, "crops", len(block))
    outer, rest = x.shape[1 : len(block) + 1], x.shape[len(block) + 1 :]
    full = [dim * size for dim, size in zip(outer, block)]
    batch, spare = divmod(x.shape[0], math.prod(block))
    if spare or any(min(pair) < 0 or sum(pair) > dim for pair, dim in zip(crops, full)):
        raise NodeError(f"blocks of {list(block)} with crops {crops} do not suit a tensor of shape {list(x.shape)}")
    origins = b.origins
    dilated = _as_dilated(b, x, block, crops)
    b.origins = origins
    if dilated:
        x, crops = dilated
    else:
        split = b.reshape(x, (*block, batch, *outer, math.prod(rest)))
        x = b.reshape(b.transpose(split, np.argsort(_blocks_first(len(block))).tolist()), (batch, *full, *rest))
    for axis, (before, after) in enumerate(crops, 1):
        x = b.slice(x, axis, before, x.shape[axis] - after)
    return x


def _as_dilated(
    b: Builder, x: Value, block: Shape, crops: list[tuple[int, int]]
) -> tuple[Value, list[tuple[int, int]]] | None:
    """Redo the ops between a SpaceToBatch and `x` on the whole image, with their one convolution dilated.

    Returns the result and the crops that remain, or None if the ops treat the blocks in any other way.
    """
    chain: list[Value] = []
    while not (x.op == ops.Transpose(_blocks_first(len(block))) and x.shape[: len(block)] == block):
        varying = [operand for operand in x.inputs if operand.data is None]
        if len(varying) != 1 or len(chain) > _MAX_CHAIN:
            return None
        chain.append(x)
        x = varying[0]
    if not chain or sum(isinstance(value.op, ops.Conv) for value in chain) != 1:
        return None

    batch, *outer, rest = x.shape[len(block) :]
    image = b.reshape(x.inputs[0], (batch, *(dim * size for dim, size in zip(outer, block)), rest))
    pads: ops.Pads = ((0, 0),) * len(block)
    match image:
        case Value(ops.Pad([(0, 0), *widths, (0, 0)], ops.PadMode.CONSTANT, 0), [source]):
            image, pads = source, tuple(widths)
    # The conv's own pads take the place of the SpaceToBatch's, less what would only be cropped again.
    inner = [(max(p - c, 0), max(q - d, 0)) for (p, q), (c, d) in zip(pads, crops)]
    remaining = [(max(c - p, 0), max(d - q, 0)) for (p, q), (c, d) in zip(pads, crops)]
    blocked = [axis if size > 1 or any(pads[axis] + crops[axis]) else None for axis, size in enumerate(block)]

    replay = _Replay(b, image, (batch * math.prod(block), *outer, rest), [None, *blocked, None])
    if not isinstance(chain[-1].op, ops.Reshape):  # the builder left out a reshape that changed nothing
        chain.append(Value(x.shape, x.dtype, ops.Reshape(x.shape), (x,), origins=x.origins))
    for value in reversed(chain):
        b.origins = value.origins
        if not replay.follow(value, block, inner):
            return None
    if replay.labels[1 : len(block) + 1] != blocked:
        return None
    return replay.image, remaining


class _Replay:
    """The whole image that stands for a batch of blocks of `shape`. `labels` give each axis's place in the block."""

    def __init__(self, b: Builder, image: Value, shape: Shape, labels: list[int | None]) -> None:
        self.b = b
        self.image = image
        self.shape = shape
        self.labels = labels
        self.convolved = False

    def follow(self, value: Value, block: Shape, pads: list[tuple[int, int]]) -> bool:
        """Apply the op of `value` to the image, if that has the same effect."""
        match value.op:
            case ops.Reshape(shape):
                done = self._reshape(shape)
            case ops.Transpose(perm) if perm[0] == 0:
                self.image, self.labels = self.b.transpose(self.image, perm), [self.labels[axis] for axis in perm]
                done = True
            case ops.Conv():
                done = self._convolve(value.op, value.inputs, block, pads)
            case ops.Activation() | ops.Binary() if self.convolved and self._is_uniform(value):
                operands = (self.image if operand.data is None else operand for operand in value.inputs)
                self.image, done = self.b.emit(value.op, *operands), True
            case _:
                done = False
        self.shape = value.shape
        return done

    def _reshape(self, shape: Shape) -> bool:
        """Follow a reshape that only adds or removes axes of size 1, as a 1-D convolution does."""
        if shape == self.shape:
            return True
        kept = [axis for axis, dim in enumerate(self.shape) if axis and (dim != 1 or self.labels[axis] is not None)]
        if shape[:1] != self.shape[:1] or [self.shape[axis] for axis in kept] != [dim for dim in shape[1:] if dim != 1]:
            return False
        sources = [0, *(None if dim == 1 else kept.pop(0) for dim in shape[1:])]
        self.image = self.b.reshape(self.image, [1 if axis is None else self.image.shape[axis] for axis in sources])
        self.labels = [None if axis is None else self.labels[axis] for axis in sources]
        return True

    def _convolve(self, conv: ops.Conv, inputs: tuple[Value, ...], block: Shape, pads: list[tuple[int, int]]) -> bool:
        if (
            self.labels[1] is not None
            or inputs[0].data is not None
            or max(conv.strides) > 1
            or any(map(any, conv.pads))
        ):
            return False
        spatial = self.labels[2:]
        dilated = replace(
            conv,
            pads=tuple((0, 0) if label is None else pads[label] for label in spatial),
            dilations=tuple(d if label is None else d * block[label] for d, label in zip(conv.dilations, spatial)),
        )
        self.image, self.convolved = self.b.emit(dilated, self.image, *inputs[1:]), True
        return True

    def _is_uniform(self, value: Value) -> bool:
        """Say whether the constant operands are the same for every block and position."""
        axes = [axis for axis, label in enumerate(self.labels) if not axis or label is not None]
        return all(x.shape[axis] == 1 for x in value.inputs if x.data is not None for axis in axes)
