"""Matrix products with a constant, as convolutions that take all their rows in one picture."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import DType, Value
from ncc.passes import views
from ncc.passes.driver import Rewriter, rule
from ncc.passes.views import View

_MOST_ROW_WIDTH = 256
_MOST_REORDERED_WEIGHTS = 1 << 24  # beyond this, a copy of the weights costs the compiler more than it is worth


@rule(ops.MatMul)
def matmul_to_conv(b: Rewriter, op: ops.MatMul, left: Value, right: Value) -> Value | None:
    """The summed axis becomes the channels. Outer axes along which the constant varies become groups."""
    last = left.rank - 1
    if left.dtype is not DType.FLOAT:
        return None
    if right.data is not None:
        x, matrices, channel_axis = left, right.data.swapaxes(-1, -2), last
    elif left.data is not None:
        x, matrices, channel_axis = right, left.data, last - 1
    else:
        return None
    group_axes = [axis for axis in range(last - 1) if matrices.shape[axis] > 1]
    if any(x.shape[axis] == 1 for axis in group_axes):
        return None
    row_axes = [axis for axis in range(x.rank) if axis != channel_axis and axis not in group_axes]
    perm = [*group_axes, channel_axis, *row_axes]
    groups = math.prod(matrices.shape[:-2])
    outputs, inputs = matrices.shape[-2:]
    picture = b.reshape(b.transpose(x, perm), (1, groups * inputs, *_picture([x.shape[axis] for axis in row_axes])))
    weights = b.constant(matrices.reshape(-1, inputs)[:, :, None, None])
    product = b.emit(ops.Conv(groups=groups), picture, weights, b.constant(np.zeros(groups * outputs, np.float32)))
    return b.transpose(b.reshape(product, [b.node.shape[axis] for axis in perm]), views.inverse(perm))


def _picture(row_dims: list[int]) -> tuple[int, int]:
    """Return a height and width for the rows. The engine pads each line to 8 elements, and reshapes must skip that."""
    if len(row_dims) == 3 and row_dims[0] == 1:
        return row_dims[1], row_dims[2]  # most likely a picture already, whose neighbours are convolutions
    rows = math.prod(row_dims)
    if rows <= _MOST_ROW_WIDTH or rows % 8:
        return 1, rows
    width = max(width for width in range(8, 65, 8) if not rows % width)
    return rows // width, width


@rule(ops.Conv)
def dense_on_map(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Reorder the weights of a dense layer instead of the map that it flattens, and cover a small map by the kernel."""
    if x.size != x.shape[1] or weights.size != weights.shape[0] * x.size or b.node.size != weights.shape[0]:
        return None
    source, chain = views.trace(b, x)
    view = View.of(source.shape).then(*(node.op for node in chain))
    if view is None or any(map(any, op.pads)):
        return None
    is_map = source.rank == 4 and source.shape[0] == 1 and 1 < max(source.shape[2:]) <= b.prices.covering_kernel
    if is_map and source.shape[1] >= max(source.shape[2:]):
        shape = source.shape
    elif not view.in_order and weights.size <= _MOST_REORDERED_WEIGHTS:
        shape = x.shape
    else:
        return None
    order = sorted(range(len(view.runs)), key=lambda run: -view.runs[run][1])
    split = b.known(weights, "weights").reshape(-1, *(count for count, _ in view.runs))
    kernel = split.transpose(0, *(run + 1 for run in order)).reshape(-1, *shape[1:])
    return b.emit(ops.Conv(activation=op.activation), b.reshape(source, shape), b.constant(kernel), bias)
