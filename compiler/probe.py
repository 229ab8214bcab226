"""Running a graph on a miniature of its input, which shows how large its values get at a small part of the cost.

A miniature has a value's rank, and stands for the value that it gives when stretched along its shorter axes. Pictures
keep their channels and a few pixels, whose edges wrap around. The weights are the real ones, so the correlations
between channels are too: without them, an estimate drifts by orders of magnitude over a deep network.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter

import numpy as np

from ncc.compiler import ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.graph import Array, DType, Shape, Value

_SIDE = 4
_ITEMS = 2  # of a batch
_PIXELS = _SIDE * _SIDE
_SMALL_ELEMENTS = 2**12
_MOST_ELEMENTS = 2**17  # of an op that has to run at its full size
_SHUT = 32  # a ReLU, gate or difference that passes less than one part in this may pass more of other inputs
_ELEMENTWISE = (ops.Activation, ops.Binary, ops.Select, ops.PRelu, ops.ScaleShift, ops.Cast)


def probe(nodes: Sequence[Value], inputs: Mapping[Value, Bounds]) -> Iterator[tuple[Value, Array]]:
    """Yield each input and node with its miniature, before any fused activation."""
    live: dict[Value, Array] = {}
    for seed, (value, bounds) in enumerate(inputs.items()):
        live[value] = extremes(_small(value.shape), bounds, seed).astype(value.dtype.numpy)
        yield value, live[value]
    for node in nodes:
        operands = [live[x] if x.data is None else x.data for x in node.inputs]
        result = np.asarray(_miniature(node, operands), node.dtype.numpy)
        activation = getattr(node.op, "activation", None)
        live[node] = _activated(activation, result) if activation else result
        yield node, result


def extremes(shape: Shape, bounds: Bounds, seed: int = 0) -> Array:
    """Scatter the two bounds, and a few values between, where a product such as `x * (1 - x)` peaks.

    More are high than low: a bright picture is the worst for a filter that averages.
    """
    counter = np.arange(1, math.prod(shape) + 1, dtype=np.float64) + 1000 * seed
    return np.interp(np.sin(counter * counter), (-0.6, -0.1), (bounds.low, bounds.high)).reshape(shape)


def _miniature(node: Value, operands: list[Array]) -> Array:
    op, x, source = node.op, operands[0], node.inputs[0]
    match op:
        case ops.Conv() if node.rank == 4 and node.inputs[1].data is not None:
            return _convolved(op, node, *operands)
        case ops.Transpose() | ops.Mvn():
            return op.evaluate(x)
        case ops.Reshape():
            return _reshaped(x, source.shape, node.shape)
        case ops.Pool(fn) if node.rank == 4:
            return _at_most(
                np.maximum(x, _rolled(x, 3)) if fn is ops.PoolFn.MAX else (x + _rolled(x, 3)) / 2, node.shape
            )
        case ops.Resize():
            return _at_most(_rolled(x, 3), node.shape)
        case ops.Tile():
            return x
        case ops.Slice(ranges):
            return _at_most(_sliced(x, source.shape, ranges), node.shape)
        case ops.Pad(widths) if node.rank > 1:
            return ops.Pad(tuple(pair if axis == 1 else (0, 0) for axis, pair in enumerate(widths))).evaluate(
                _whole_along(x, source, 1)
            )
        case ops.Concat(axis):
            return _joined(node, axis, operands)
        case ops.Reduce(fn, axes):
            share = math.prod(source.shape[axis] / x.shape[axis] for axis in axes)
            return op.evaluate(x) * (share if fn is ops.ReduceFn.SUM else 1)
        case ops.Softmax(axis):
            return op.evaluate(_whole_along(x, source, axis))
        case ops.Normalize():
            return op.evaluate(_whole_along(x, source, 3), operands[1])
        case ops.MatMul():
            return _product(node, *operands)
        case ops.Gather(axis):
            indices = _at_most(operands[1], _small(operands[1].shape)) % source.shape[axis]
            return x.take(indices * x.shape[axis] // source.shape[axis], axis)
    return _elementwise(node, operands) if isinstance(op, _ELEMENTWISE) else _at_full_size(node, operands)


def _convolved(op: ops.Conv, node: Value, x: Array, weights: Array, bias: Array) -> Array:
    """Strides and dilations are left out, so that no layer sees a smoother picture than the one before."""
    batch, outputs, height, width = node.shape
    items, columns = min(batch, _ITEMS), min(width, _PIXELS // min(height, _SIDE))
    rows = min(height, _PIXELS // columns)
    size = [min(have, max(made, _SIDE)) for have, made in zip(x.shape[2:], (rows, columns))]
    pixels = _fitted(x, (items, node.inputs[0].shape[1], *size)).reshape(items, op.groups, weights.shape[1], -1)
    patches = pixels.take(_patch_indices(*size, *weights.shape[2:], rows, columns), 3)
    filters, order = filter_rows(weights)
    patches = patches.transpose(0, 1, *(axis + 1 for axis in order), 5).reshape(items, op.groups, -1, rows * columns)
    sums = filters.reshape(op.groups, outputs // op.groups, -1) @ patches
    return sums.reshape(items, outputs, rows, columns) + bias[:, None, None]


def filter_rows(weights: Array) -> tuple[Array, list[int]]:
    """Return each filter as a row, and the order of its axes there: that in memory, which saves a copy."""
    order = sorted(range(1, weights.ndim), key=lambda axis: -weights.strides[axis])
    if abs(weights.strides[0]) < abs(weights.strides[order[0]]) and not weights.transpose(*order, 0).flags.c_contiguous:
        weights = weights.copy("K")  # a slice of filters that lie side by side, which `reshape` would transpose slowly
    return weights.transpose(0, *order).reshape(len(weights), -1), order


@lru_cache(maxsize=256)
def _patch_indices(height: int, width: int, *kernel_and_outputs: int) -> Array:
    tap_row, tap_column, row, column = np.indices(kernel_and_outputs, sparse=True)
    indices = (row + tap_row) % height * width + (column + tap_column) % width
    return indices.reshape(*indices.shape[:2], -1)


def _rolled(x: Array, axis: int, steps: int = 1) -> Array:
    """Move the pixels, so that a difference from their neighbours is not zero."""
    return x.take(np.arange(-steps, x.shape[axis] - steps), axis, mode="wrap")


def _sliced(x: Array, full: Shape, ranges: tuple[range, ...]) -> Array:
    for axis, (kept, dim) in enumerate(zip(ranges, full)):
        if x.shape[axis] == dim:
            x = x if kept == range(dim) else x.take(kept, axis)
        elif kept.start and x.shape[axis] > 1:
            x = _rolled(x, axis, 1 + kept.start % (x.shape[axis] - 1))
    return x


def _elementwise(node: Value, operands: list[Array]) -> Array:
    assert node.op is not None
    if isinstance(node.op, ops.Activation):
        return _activated(node.op, *operands)
    if len(operands) > 1:
        shape = _shared_shape(node, operands)
        operands = [_fitted(x, tuple(map(min, shape, of.shape))) for x, of in zip(operands, node.inputs)]
    op = replace(node.op, activation=None) if isinstance(node.op, ops.Binary) and node.op.activation else node.op
    result = op.evaluate(*operands)
    if not isinstance(op, ops.Binary) or node.dtype is not DType.FLOAT or any(x.data is not None for x in node.inputs):
        return result
    (least, _), (largest, signal) = sorted(((peak(x), x) for x in operands), key=itemgetter(0))
    is_gate = op.fn is ops.BinaryFn.MUL and least <= 1 <= largest
    may_be_shut = is_gate or op.fn in (ops.BinaryFn.ADD, ops.BinaryFn.SUB)
    return _opened(result, np.broadcast_to(signal, result.shape)) if may_be_shut else result


def _activated(op: ops.Activation, x: Array) -> Array:
    result = op.evaluate(x)
    return _opened(result, x) if op == ops.RELU else result


def _opened(passed: Array, offered: Array) -> Array:
    return np.abs(offered) / 2 if peak(passed) * _SHUT < peak(offered) else passed


def peak(x: Array) -> float:
    """Return the largest magnitude, where a NaN counts as infinite."""
    largest = float(np.abs(x).max())
    return math.inf if math.isnan(largest) else largest


def _shared_shape(node: Value, operands: list[Array]) -> list[int]:
    """Along each axis, the longest miniature. Where only constants have the axis, it is as short as for an input."""
    longest = [0] * node.rank
    for x, of in zip(operands, node.inputs):
        if of.data is None:
            longest = [max(most, have) if full > 1 else most for most, have, full in zip(longest, x.shape, of.shape)]
    return [most or short for most, short in zip(longest, _small(node.shape))]


def _joined(node: Value, axis: int, operands: list[Array]) -> Array:
    """Parts keep their shares of the channels. Along another axis, each only has to be there."""
    shape = _shared_shape(node, operands)
    parts = []
    for x, of in zip(operands, node.inputs):
        shape[axis] = of.shape[axis] if axis == 1 else min(x.shape[axis], _PIXELS)
        parts.append(_fitted(x, shape))
    return np.concatenate(parts, axis)


def _product(node: Value, left: Array, right: Array) -> Array:
    batch, inner = _small(node.shape)[:-2], node.inputs[0].shape[-1]
    rows, columns = (
        x.shape[axis] if of.data is not None else min(x.shape[axis], 4 * _PIXELS)
        for x, of, axis in zip((left, right), node.inputs, (-2, -1))
    )
    left = _fitted(left, (*map(min, batch, node.inputs[0].shape), rows, inner))
    return left @ _fitted(right, (*map(min, batch, node.inputs[1].shape), inner, columns))


def _reshaped(x: Array, old: Shape, new: Shape) -> Array:
    if x.shape == old:
        return _fitted(x.reshape(new), _small(new))
    if [dim for dim in old if dim > 1] == [dim for dim in new if dim > 1]:
        lengths = iter([have for have, dim in zip(x.shape, old) if dim > 1])
        return x.reshape([next(lengths) if dim > 1 else 1 for dim in new])
    return x.take(_reshape_indices(x.shape, old, new))


@lru_cache(maxsize=64)
def _reshape_indices(small: Shape, old: Shape, new: Shape) -> Array:
    places = np.ravel_multi_index(np.ix_(*map(_spread, new, _small(new))), new)
    indices = np.unravel_index(places.ravel(), old)
    sources = np.ravel_multi_index([index * have // dim for index, have, dim in zip(indices, small, old)], small)
    return sources.reshape(places.shape)


def _at_full_size(node: Value, operands: list[Array]) -> Array:
    """An op that is too large, or that reads positions, is taken to pass its first operand on in some order."""
    is_small = max(value.size for value in (node, *node.inputs)) <= _MOST_ELEMENTS
    if not is_small or not isinstance(node.op, ops.Movement | ops.TopK | ops.Lrn):
        return np.resize(operands[0], _small(node.shape))
    result = node.op.evaluate(*(_fitted(np.nan_to_num(x), of.shape) for x, of in zip(operands, node.inputs)))
    return _fitted(result, _small(node.shape))


@lru_cache(maxsize=1024)
def _small(shape: Shape) -> Shape:
    """Shorten a picture's rows and columns first, and then the longest axis, but never a picture's channels."""
    dims = list(shape)
    for axes in ([-2, -1] * (len(dims) >= 4), [axis for axis in range(len(dims)) if (axis, len(dims)) != (1, 4)]):
        while axes and math.prod(dims) > _SMALL_ELEMENTS and dims[longest := max(axes, key=dims.__getitem__)] > _SIDE:
            dims[longest] = max(dims[longest] // 2, _SIDE)
    return tuple(dims)


@lru_cache(maxsize=1024)
def _spread(have: int, want: int) -> Array:
    return np.linspace(0, have - 1, want).round().astype(np.intp)


def _fitted(x: Array, shape: Sequence[int]) -> Array:
    """Stretch or thin out each axis to the given length."""
    if x.shape == tuple(shape):
        return x
    for axis in sorted(range(x.ndim), key=lambda axis: shape[axis] / x.shape[axis]):
        if x.shape[axis] != shape[axis]:
            x = x.take(_spread(x.shape[axis], shape[axis]), axis)
    return x


def _at_most(x: Array, shape: Shape) -> Array:
    return _fitted(x, tuple(map(min, x.shape, shape)))


def _whole_along(x: Array, of: Value, axis: int) -> Array:
    return _fitted(x, (*x.shape[:axis], of.shape[axis], *x.shape[axis + 1 :]))
