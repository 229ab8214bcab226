"""Folding rows into channels, so that a narrow layer pays the engine's toll once for several pixels.

Folded by R, a picture [C, H, W] is stored as [C * R, H / R, W], with row y of channel c in row y // R of channel
c * R + y % R. Convolutions, elementwise ops and joins of channels all run on it, so a chain of layers keeps one layout.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ncc.backends.myriad.cost.biases import BAND_BYTES, LEAST_FOLDING_GAIN
from ncc.backends.myriad.cost.prices import banded_convolution
from ncc.backends.myriad.lowering.lowered import ELEMENTWISE_OPS
from ncc.backends.myriad.lowering.tails import has_room_in_tail
from ncc.backends.myriad.program.views import aligned_pitch
from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, DType, Op, Shape, Value
from ncc.compiler.records import NamedTuple
from ncc.passes.affine import Affine
from ncc.passes.driver import Rewriter, rule
from ncc.passes.kernels import is_pointwise, parameters

FACTORS = (2, 3, 4)
ROW_SWAP = (0, 2, 1, 3)
_MOST_REGROUPED_OUTPUTS = 96  # more fill a descriptor of few lanes as they are


class FoldedWindow(NamedTuple):
    """A convolution's window along the folded rows."""

    kernel: int
    pads: tuple[int, int]


def is_picture(value: Value) -> bool:
    return value.rank == 4 and value.shape[0] == 1 and value.shape[2] > 1 and value.dtype is DType.FLOAT


def ignores_row_order(node: Value) -> bool:
    return isinstance(node.op, ops.Reduce) and node.op.axes == (2, 3) and is_picture(node.inputs[0])


def can_fold(node: Value) -> bool:
    """Whether the op runs on folded pictures, for any factor that divides their heights."""
    if not is_picture(node):
        return False
    match node.op:
        case ops.Conv(strides, _, dilations):
            return strides[0] == strides[1] and dilations == (1, 1) and is_picture(node.inputs[0])
        case ops.Concat(axis):
            return axis == 1
        case ops.Slice(ranges):
            (x,) = node.inputs
            return ranges[1].step == 1 and x.shape[0] == 1 and ranges[2] == range(x.shape[2]) and ranges[3].step == 1
    return isinstance(node.op, (*ELEMENTWISE_OPS, Affine)) and all(
        x.dtype is DType.FLOAT
        and (x.shape[:3] == node.shape[:3] or x.shape[2:] == (1, 1) or (x.data is not None and x.shape[2] == 1))
        for x in node.inputs
    )


def folded_window(conv: Value, factor: int) -> FoldedWindow:
    op, (x, weights, _) = conv.op, conv.inputs
    assert isinstance(op, ops.Conv)
    stride, (top, _), (rows, columns) = op.strides[0], op.pads[0], weights.shape[2:]
    before = -(-top // factor)
    kernel = before + (stride * (factor - 1) + rows - 1 - top) // factor + 1
    if any(map(any, op.pads)) and op.pads[1][0] == columns // 2 and top == rows // 2:
        # The engine can pad this layer, and does so by half the kernel.
        before = max(before, kernel - before - 1)
        kernel = max(kernel, 2 * before, kernel + before + (top // -factor))
    reached = (conv.shape[2] // factor - 1) * stride + kernel - before
    return FoldedWindow(kernel, (before, reached - x.shape[2] // factor))


def best_grouping(conv: Value) -> int | None:
    """Return the factor at which a pointwise layer runs fastest, if it is free to choose one whatever its layout.

    It does not care which pixels share a channel, so a reshape will do. No band passes one, so the layer must be
    small, or follow a reshape already.
    """
    if not isinstance(conv.op, ops.Conv) or not is_picture(conv) or not is_pointwise(conv):
        return None
    _, inputs, height, width = conv.inputs[0].shape
    outputs = conv.shape[1]
    x = conv.inputs[0]
    is_reshaped = isinstance(x.op, ops.Reshape) and not isinstance(x.inputs[0].op, ops.Transpose)
    if max(inputs, outputs) * height * aligned_pitch(width) > BAND_BYTES and not is_reshaped:
        return None
    return _fastest_grouping(x.shape, outputs, conv.op.groups)


@lru_cache(maxsize=1024)
def _fastest_grouping(x: Shape, outputs: int, groups: int) -> int:
    if groups == 1 and outputs > _MOST_REGROUPED_OUTPUTS:
        return 1
    factors = (factor for factor in (1, *FACTORS) if not x[2] % factor)
    return min(factors, key=partial(_pointwise_seconds, x, outputs, groups))


def regrouped_seconds(conv: Value, factor: int) -> float:
    assert isinstance(conv.op, ops.Conv)
    return _pointwise_seconds(conv.inputs[0].shape, conv.shape[1], conv.op.groups, factor)


def _pointwise_seconds(x: Shape, outputs: int, groups: int, factor: int) -> float:
    source, result = ((channels * factor, x[2] // factor, x[3]) for channels in (x[1], outputs))
    return banded_convolution(source, result, (1, 1), groups) * (LEAST_FOLDING_GAIN if factor > 1 else 1)


def fold(b: Builder, x: Value, factor: int) -> Value:
    if factor == 1:
        return x
    _, channels, height, width = x.shape
    shape = (1, channels * factor, height // factor, width)
    match x:
        case Value(ops.Reshape(), [Value(ops.Transpose(perm), [Value(ops.Reshape(split), [folded])])]):
            if (perm, split, folded.shape) == (ROW_SWAP, (channels, factor, height // factor, width), shape):
                return folded
    return b.reshape(b.transpose(b.reshape(x, (channels, -1, factor, width)), ROW_SWAP), shape)


def unfold(b: Builder, x: Value, factor: int) -> Value:
    if factor == 1:
        return x
    _, channels, height, width = x.shape
    moved = b.transpose(b.reshape(x, (-1, factor, height, width)), ROW_SWAP)
    return b.reshape(moved, (1, channels // factor, -1, width))


def on_folded(b: Builder, node: Value, factor: int, grouping: int | None) -> Value:
    """Build the node on folded operands, and return its result in the usual layout."""
    op = node.op
    assert op is not None
    if ignores_row_order(node):
        (x,) = node.inputs
        return b.emit(op, b.reshape(fold(b, x, factor), x.shape))
    if isinstance(op, ops.Conv) and grouping:
        return unfold(b, _regrouped_conv(b, node, op, factor, grouping), factor)
    if isinstance(op, ops.Conv):
        return unfold(b, _folded_conv(b, node, op, factor), factor)
    operands = [_folded_operand(b, x, node, factor) for x in node.inputs]
    return unfold(b, b.emit(_folded_op(op, factor), *operands), factor)


def _folded_op(op: Op, factor: int) -> Op:
    if not isinstance(op, ops.Slice):
        return op
    batch, channels, rows, columns = op.ranges
    return ops.Slice(
        (batch, range(channels.start * factor, channels.stop * factor), range(len(rows) // factor), columns)
    )


def _folded_operand(b: Builder, x: Value, node: Value, factor: int) -> Value:
    if x.shape[2] > 1:
        return fold(b, x, factor)
    if x.shape[1] == 1 and (node.shape[1] > 1 or not isinstance(node.op, ops.PRelu | ops.ScaleShift)):
        return x
    return b.reshape(b.emit(ops.Tile((1, 1, factor, 1)), x), (1, -1, 1, x.shape[3]))


def _folded_conv(b: Builder, conv: Value, op: ops.Conv, factor: int) -> Value:
    weights, bias = parameters(conv)
    window = folded_window(conv, factor)
    source = fold(b, conv.inputs[0], factor)
    before, after = window.pads
    kernel = _folded_kernel(weights, op.strides[0], before * factor - op.pads[0][0], window.kernel, factor)
    folded = replace(op, pads=((before, max(after, 0)), op.pads[1]))
    result = b.emit(folded, source, b.constant(kernel), b.constant(bias.repeat(factor)))
    return b.slice(result, 2, 0, conv.shape[2] // factor)


def _regrouped_conv(b: Builder, conv: Value, op: ops.Conv, factor: int, grouping: int) -> Value:
    weights, bias = parameters(conv)
    _, outputs, height, width = conv.shape
    source = b.reshape(fold(b, conv.inputs[0], factor), (1, -1, height // grouping, width))
    result = b.emit(
        op, source, b.constant(_folded_kernel(weights, 1, 0, 1, grouping)), b.constant(bias.repeat(grouping))
    )
    return b.reshape(result, (1, outputs * factor, -1, width))


def _folded_kernel(weights: Array, stride: int, lead: int, blocks: int, factor: int) -> Array:
    """Each of the `factor` output rows meets the taps `stride` rows further down, after `lead` rows of zeros."""
    outputs, inputs, rows, columns = weights.shape
    tall = np.zeros((outputs, factor, inputs, blocks * factor, columns), np.float32)
    for phase in range(factor):
        first = lead + phase * stride
        tall[:, phase, :, first : first + rows] = weights
    by_phase = tall.reshape(outputs * factor, inputs, blocks, factor, columns).swapaxes(2, 3)
    return by_phase.reshape(outputs * factor, inputs * factor, blocks, columns)


@rule(*ELEMENTWISE_OPS, Affine)
def tail_before_reshape(b: Rewriter, op: Op, *operands: Value) -> Value | None:
    """Keep elementwise ops next to a regrouped convolution, by regrouping their other operands too."""
    result = next((x for x in operands if x.shape == b.node.shape and _is_regrouped(b, x)), None)
    if result is None or b.node.dtype is not DType.FLOAT:
        return None
    if any(has_room_in_tail(b, x) for x in operands):  # it could otherwise go to and fro between two convolutions
        return None
    (source,) = result.inputs
    regrouped = []
    for x in operands:
        if x.shape == result.shape:
            regrouped.append(source if x is result else b.reshape(x, source.shape))
        elif x.data is not None and x.shape[2:] == (1, 1):
            rows = np.broadcast_to(x.data, (*result.shape[:3], 1)).reshape(*source.shape[:3], 1)
            if (rows != rows[:, :, :1]).any():
                return None
            regrouped.append(x if x.size == 1 and not isinstance(op, ops.PRelu) else b.constant(rows[:, :, :1]))
        else:
            return None
    return b.redo(result, b.emit(op, *regrouped))


def _is_regrouped(b: Rewriter, x: Value) -> bool:
    if not isinstance(x.op, ops.Reshape) or not is_picture(x) or not b.used_once(x):
        return False
    (source,) = x.inputs
    return source.rank == 4 and source.shape[::3] == x.shape[::3] and has_room_in_tail(b, source)
