"""Pooling that remembers where each maximum was, and the unpooling of SegNet and ENet that puts values back there.

A scatter at run-time indices compares every place with every index. But each of these can only point into its own
window, so the write is an upsampling times a mask. People build the indices in many ways, so that is proved.
"""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder
from ncc.compiler.evaluator import evaluate_from
from ncc.compiler.frontends.recipes.image_resizing import resize_images
from ncc.compiler.frontends.recipes.shapes import counting
from ncc.compiler.frontends.tensorflow.importers.pooling import pool
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Array, DType, Shape, Value, ancestors
from ncc.compiler.ops import BinaryFn

_MOVES = (ops.Reshape, ops.Transpose, ops.Slice, ops.Tile, ops.Concat)
_NO_WINDOW = -1
_MAX_SIDE = 4


@importer("MaxPoolWithArgmax")
def pool_with_indices(b: Builder, node: Node, x: Value) -> list[Value]:
    """The indices exist only where square windows tile the input."""
    maxima, with_batch = pool(b, node, x), node.flag("include_batch_in_index")
    batch, rows, columns, channels = maxima.shape
    side = node.integers("ksize")[1]
    tiled = (batch, rows * side, columns * side, channels)
    if x.shape != tiled or not node.integers("ksize") == node.integers("strides") == (1, side, side, 1):
        return [maxima]
    windows = b.transpose(b.reshape(x, (batch, rows, side, columns, side, channels)), (0, 1, 3, 5, 2, 4))
    places = b.reshape(b.emit(ops.TopK(4, 1, True, True), b.reshape(windows, (*maxima.shape, -1))), maxima.shape)
    row_pitch = x.shape[2] * channels
    index = b.add(b.mul(places, channels), b.mul(b.div(places, side), row_pitch - side * channels))
    for axis, pitch in enumerate((with_batch * x.size // batch, side * row_pitch, side * channels, 1)):
        if pitch and maxima.shape[axis] > 1:
            index = b.add(index, b.reshape(b.mul(counting(b, (maxima.shape[axis],)), pitch), (-1, *[1] * (3 - axis))))
    return [maxima, index]


def unpooled(b: Builder, indices: Value, updates: Value, shape: Shape) -> Value | None:
    """Return what ScatterNd does with these indices, or None if they are not those of unpooling."""
    places = _nearest_argmax(indices)
    side = math.isqrt(places.inputs[0].shape[-1]) if places else 0
    if not (places and updates.dtype is DType.FLOAT and _fills_windows(indices, places, side, updates.size, shape)):
        return None
    pooled = places.shape[:4]
    size = pooled[1] * side, pooled[2] * side
    spread, chosen = (
        resize_images(b, b.cast(b.reshape(x, pooled), DType.FLOAT), size, "nearest") for x in (updates, places)
    )
    own_places = np.tile(np.arange(side * side).reshape(side, side), pooled[1:3])[:, :, None]
    return b.reshape(b.mul(spread, b.cast(b.binary(BinaryFn.EQUAL, chosen, own_places), DType.FLOAT)), shape)


def _nearest_argmax(x: Value) -> Value | None:
    while x.op is not None and not isinstance(x.op, ops.TopK):
        x = next(operand for operand in x.inputs if operand.data is None)
    return x if x.op == ops.TopK(4, 1, True, True) and x.rank == 5 else None


def _fills_windows(indices: Value, places: Value, side: int, count: int, shape: Shape) -> bool:
    """Whether update `i` goes, for each place that window `i` can choose, to that place in the window."""
    batch, rows, columns, channels, _ = places.shape
    if not (side <= _MAX_SIDE and side * side == places.inputs[0].shape[-1] and count == places.size):
        return False
    if indices.size != count * len(shape) or not math.prod(shape) == count * side * side <= limits.MAX_FOLDED_ELEMENTS:
        return False
    before = set(ancestors([places]))
    steps = [x for x in ancestors([indices]) if x not in before and x.data is None]
    windows = _windows_read(steps, places)
    if windows is None or _clashes(windows.reshape(count, -1), np.arange(count)[:, None]):
        return False
    wanted = np.arange(math.prod(shape)).reshape(batch, rows, side, columns, side, channels)
    for place in range(side * side):
        (found,) = evaluate_from({places: np.full(places.shape, place, places.dtype.value)}, [indices])
        coordinates = np.unravel_index(wanted[:, :, place // side, :, place % side].ravel(), shape)
        if not np.array_equal(found.reshape(count, -1).T, coordinates):
            return False
    return True


def _windows_read(steps: list[Value], places: Value) -> Array | None:
    """Return the one window whose choice each element of the last step depends on. None if one depends on more."""
    read = {places: np.arange(places.size).reshape(places.shape)}
    for x in steps:
        if x.op is None or any(y.data is None and y not in read for y in x.inputs):
            return None
        operands = [read[y] if y.data is None else np.broadcast_to(_NO_WINDOW, y.shape) for y in x.inputs]
        if isinstance(x.op, _MOVES):
            read[x] = x.op.evaluate(*operands)
        elif isinstance(x.op, ops.Binary | ops.Cast):
            read[x] = np.maximum(operands[0], operands[-1])
            if any(_clashes(operand, read[x]) for operand in operands):
                return None
        else:
            return None
    return read[steps[-1]] if steps else None


def _clashes(windows: Array, expected: Array) -> bool:
    return bool(((windows != _NO_WINDOW) & (windows != expected)).any())
