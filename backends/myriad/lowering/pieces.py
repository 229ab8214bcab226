"""Layers that are larger than a chip is known to run, in pieces that are not. The pieces are windows of one result."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TypeVar

from ncc.backends.myriad.format import Code
from ncc.backends.myriad.format.chips import ProvenSizes
from ncc.backends.myriad.format.container import SIZE_LIMIT_BYTES
from ncc.backends.myriad.lowering.channel_minor import channel_minor_kernel
from ncc.compiler import ops
from ncc.compiler.graph import Value, with_item
from ncc.compiler.numerics import FP16_MAX, ceil_div
from ncc.compiler.ops import BinaryFn, PoolFn
from ncc.passes.driver import Rewriter, Rule, rule

_MOST_COLUMN_ELEMENTS = 2**23  # in the temporary buffer of one Im2ColConvolution
_MOST_BANDS = 256  # that the temporary buffer alone may cause
_NO_PADS = ((0, 0), (0, 0))
_Window = TypeVar("_Window", ops.Conv, ops.Pool)


def window_rules(sizes: ProvenSizes) -> tuple[Rule, ...]:
    """These take convolutions and pools that are already in a form that one stage can run."""

    def long_side(b: Rewriter, x: Value) -> int | None:
        return next((side for side in (0, 1) if max(x.shape[2 + side], b.node.shape[2 + side]) > sizes.length), None)

    @rule(ops.Conv)
    def split_convolution(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
        if _is_hopeless(b.node):
            return None
        if op.groups == 1 and weights.shape[0] > sizes.product_side:
            shares = _spans(weights.shape[0], sizes.product_side)
            return b.concat([b.emit(op, x, b.slice(weights, 0, *span), b.slice(bias, 0, *span)) for span in shares], 1)
        side = long_side(b, x)
        if side is None:
            rows = _rows_for_columns(op, weights, b.node)
            return _by_spans(b, op, 0, rows, x, weights, bias) if rows < b.node.shape[2] else None
        reach = _reach(op, side, weights)
        if reach > sizes.length // 2:
            return _convolution_by_taps(b, op, side, x, weights, bias)
        return _by_spans(b, op, side, (sizes.length - reach) // op.strides[side] + 1, x, weights, bias)

    @rule(ops.Pool)
    def split_pool(b: Rewriter, op: ops.Pool, x: Value) -> Value | None:
        side = long_side(b, x)
        if side is None or _is_hopeless(b.node):
            return None
        if op.kernel[side] > sizes.length // 2:
            return _pool_by_taps(b, op, side, x)
        return _by_spans(b, op, side, (sizes.length - op.kernel[side]) // op.strides[side] + 1, x)

    return split_convolution, split_pool


def product_rule(sizes: ProvenSizes) -> Rule:
    @rule(ops.MatMul)
    def split_product(b: Rewriter, op: ops.MatMul, left: Value, right: Value) -> Value | None:
        shape, rows = b.node.shape, b.node.rank - 2
        if _is_hopeless(b.node):
            return None
        if max(shape[rows:]) > sizes.product_side:
            axis, most = rows + (shape[-1] > sizes.product_side), sizes.product_side
        elif b.node.size > sizes.product_elements:
            axis = next(axis for axis, size in enumerate(shape) if size > 1)
            most = max(sizes.product_elements // math.prod(shape[axis + 1 :]), 1)
        else:
            return None

        def share(x: Value, summed_axis: int, span: tuple[int, int]) -> Value:
            return x if axis == summed_axis or x.shape[axis] == 1 else b.slice(x, axis, *span)

        spans = _spans(shape[axis], most)
        return b.concat([b.emit(op, share(left, rows + 1, span), share(right, rows, span)) for span in spans], axis)

    return split_product


def _is_hopeless(node: Value) -> bool:
    """No blob holds such a tensor. Left whole, it gets its report quickly."""
    return any(2 * value.size >= SIZE_LIMIT_BYTES for value in (node, *node.inputs))


def _spans(count: int, most: int) -> list[tuple[int, int]]:
    """Cut a range into the fewest pieces of at most this length, as evenly as can be."""
    pieces = ceil_div(count, most)
    return [(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]


def _reach(op: ops.Conv | ops.Pool, side: int, *weights: Value) -> int:
    taps = op.kernel[side] if isinstance(op, ops.Pool) else weights[0].shape[2 + side]
    return (taps - 1) * op.dilations[side] + 1


def _rows_for_columns(op: ops.Conv, weights: Value, result: Value) -> int:
    """Return how many rows a stage may make, if it first spreads every window out in a temporary buffer."""
    _, _, height, width = result.shape
    if channel_minor_kernel(op, weights.shape)[0] is not Code.IM2COL_CONV:
        return height
    rows = _MOST_COLUMN_ELEMENTS // (math.prod(weights.shape[1:]) * width)
    return max(rows, 1) if rows * _MOST_BANDS >= height or height <= _MOST_BANDS else height


def _padded(b: Rewriter, op: _Window, x: Value, value: float = 0) -> tuple[_Window, Value]:
    """Move an op's padding into its operand."""
    if not any(map(any, op.pads)):
        return op, x
    return replace(op, pads=_NO_PADS), b.emit(ops.Pad((*_NO_PADS, *op.pads), value=value), x)


def _by_spans(b: Rewriter, op: _Window, side: int, most: int, x: Value, *constants: Value) -> Value:
    """Make the result along one side in spans of `most`, each from the pixels that its windows meet."""
    axis, reach = 2 + side, _reach(op, side, *constants)
    if max(op.pads[side]) >= reach:  # a span could meet padding alone
        op, x = _padded(b, op, x)
    pieces = []
    for first, stop in _spans(b.node.shape[axis], most):
        low, last = (position * op.strides[side] - op.pads[side][0] for position in (first, stop - 1))
        pads = list(op.pads)
        pads[side] = max(-low, 0), max(last + reach - x.shape[axis], 0)
        pieces.append(b.emit(replace(op, pads=tuple(pads)), b.slice(x, axis, max(low, 0), last + reach), *constants))
    return b.concat(pieces, axis)


def _met_by(b: Rewriter, op: ops.Conv | ops.Pool, side: int, x: Value, taps: tuple[int, int]) -> Value:
    """Return the part of an unpadded operand that a span of the kernel's taps meets."""
    first, last = (tap * op.dilations[side] for tap in (taps[0], taps[1] - 1))
    return b.slice(x, 2 + side, first, last + (b.node.shape[2 + side] - 1) * op.strides[side] + 1)


def _convolution_by_taps(b: Rewriter, op: ops.Conv, side: int, x: Value, weights: Value, bias: Value) -> Value:
    """A window that is too long itself is the sum of its halves."""
    count = weights.shape[2 + side]
    linear, x = _padded(b, replace(op, activation=None), x)
    halves = (
        b.emit(linear, _met_by(b, op, side, x, taps), b.slice(weights, 2 + side, *taps), added)
        for taps, added in zip(_spans(count, count - 1), (bias, b.zeros(bias.shape)))
    )
    return b.emit(ops.Binary(BinaryFn.ADD, op.activation), *halves)


def _pool_by_taps(b: Rewriter, op: ops.Pool, side: int, x: Value) -> Value:
    count = op.kernel[side]
    unpadded, padded = _padded(b, op, x, -FP16_MAX if op.fn is PoolFn.MAX else 0)
    halves = []
    for first, stop in _spans(count, count - 1):
        narrow = replace(unpadded, kernel=with_item(op.kernel, side, stop - first))
        half = b.emit(narrow, _met_by(b, op, side, padded, (first, stop)))
        halves.append(half if op.fn is PoolFn.MAX else b.emit(ops.Power((stop - first) / count), half))
    total = b.binary(BinaryFn.MAX if op.fn is PoolFn.MAX else BinaryFn.ADD, *halves)
    if op.fn is PoolFn.MEAN and padded is not x:
        return b.mul(total, math.prod(op.kernel) / op.real_elements(x.shape))
    return total
