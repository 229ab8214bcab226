"""Trading space for depth or batch, and the dilated convolutions that TensorFlow spells that way."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import require_rank
from ncc.compiler.frontends.recipes.shapes import padded
from ncc.compiler.graph import Shape, Value

_MAX_CHAIN = 32  # ops between a SpaceToBatch and its BatchToSpace


def depth_to_space(b: Builder, x: Value, size: int, blocks_first: bool = True, channels_last: bool = False) -> Value:
    """With `blocks_first` the channels count (row, column, depth), and else (depth, row, column)."""
    batch, channels, height, width = _picture_dims(x, channels_last)
    if size < 1 or channels % size**2:
        raise NodeError(f"blocks of {size} do not suit an input with {channels} channels")
    if channels_last:
        assert blocks_first
        return _rows_swapped(b, x, (batch, height, width, size, -1), (batch, height * size, width * size, -1))
    if blocks_first:
        moved = b.transpose(b.reshape(x, (batch, size, size, -1, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        moved = b.transpose(b.reshape(x, (batch, -1, size, size, height, width)), (0, 1, 4, 2, 5, 3))
    return b.reshape(moved, (batch, -1, height * size, width * size))


def space_to_depth(b: Builder, x: Value, size: int, blocks_first: bool = True, channels_last: bool = False) -> Value:
    """The inverse of `depth_to_space`."""
    batch, channels, height, width = _picture_dims(x, channels_last)
    if size < 1 or height % size or width % size:
        raise NodeError(f"blocks of {size} do not suit a {height}x{width} input")
    rows, columns = height // size, width // size
    if channels_last:
        assert blocks_first
        return _rows_swapped(b, x, (batch, rows, size, columns, -1), (batch, rows, columns, -1))
    order = (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
    moved = b.transpose(b.reshape(x, (batch, channels, rows, size, columns, size)), order)
    return b.reshape(moved, (batch, -1, rows, columns))


def _picture_dims(x: Value, channels_last: bool) -> Shape:
    require_rank(x, "input", 4)
    return (x.shape[0], x.shape[3], *x.shape[1:3]) if channels_last else x.shape


def _rows_swapped(b: Builder, x: Value, split: Shape, joined: Shape) -> Value:
    return b.reshape(b.transpose(b.reshape(x, split), (0, 1, 3, 2, 4)), joined)


def darknet_reorg(b: Builder, x: Value, stride: int) -> Value:
    """YOLOv2's reorg is a `space_to_depth` of the same memory, taken as fewer and larger planes."""
    batch, channels, height, width = _picture_dims(x, False)
    if stride < 1 or channels % stride**2 or height % stride or width % stride:
        raise NodeError(f"a stride of {stride} does not suit an input of {list(x.shape)}")
    moved = space_to_depth(b, b.reshape(x, (batch, -1, height * stride, width * stride)), stride)
    return b.reshape(moved, (batch, -1, height // stride, width // stride))


def shuffle_channels(b: Builder, x: Value, groups: int, axis: int = 1) -> Value:
    """ShuffleNet's shuffle: the channels of the groups take turns."""
    axis = normalize_axis(axis, x.rank)
    if groups < 1 or x.shape[axis] % groups:
        raise NodeError(f"its {x.shape[axis]} channels do not divide into {groups} groups")
    split = b.reshape(x, (*x.shape[:axis], groups, -1, *x.shape[axis + 1 :]))
    return b.reshape(b.transpose(split, (*range(axis), axis + 1, axis, *range(axis + 2, split.rank))), x.shape)


def _block(x: Value, sizes: Sequence[int]) -> Shape:
    if not 0 < len(sizes) < x.rank or min(sizes) < 1:
        raise NodeError(f"blocks of {list(sizes)} do not suit a tensor of shape {list(x.shape)}")
    return tuple(sizes)


def _blocks_first(axes: int) -> Shape:
    """The order that takes [batch, outer, block, outer, block, ..., rest] to [*blocks, batch, *outers, rest]."""
    return (*range(2, 2 * axes + 1, 2), 0, *range(1, 2 * axes, 2), 2 * axes + 1)


def space_to_batch(b: Builder, x: Value, sizes: Sequence[int], pads: Sequence[tuple[int, int]]) -> Value:
    """The blocks lie along the axes that follow the batch."""
    block = _block(x, sizes)
    if any(min(pair) < 0 for pair in pads):
        raise NodeError(f"its paddings {list(pads)} are negative")
    rest = x.shape[len(block) + 1 :]
    x = padded(b, x, [(0, 0), *pads, *[(0, 0)] * len(rest)])
    if any(dim % size for dim, size in zip(x.shape[1:], block)):
        raise NodeError(f"blocks of {list(block)} do not divide its padded input, of shape {list(x.shape)}")
    outer = [dim // size for dim, size in zip(x.shape[1:], block)]
    split = b.reshape(x, (x.shape[0], *itertools.chain(*zip(outer, block)), math.prod(rest)))
    return b.reshape(b.transpose(split, _blocks_first(len(block))), (x.shape[0] * math.prod(block), *outer, *rest))


def batch_to_space(b: Builder, x: Value, sizes: Sequence[int], crops: Sequence[tuple[int, int]]) -> Value:
    """The inverse of `space_to_batch`. A convolution between the two becomes a dilated one."""
    block = _block(x, sizes)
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
    b: Builder, x: Value, block: Shape, crops: Sequence[tuple[int, int]]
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
