"""Rewrites that give every op a rank, a number of axes and a type that its stage has device tests for."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise

from ncc.backends.myriad.format import MAX_RANK
from ncc.compiler import ops
from ncc.compiler.graph import DType, Op, Value
from ncc.passes.driver import Rewriter, rule

MOST_TESTED_RANK = 5


def _along(b: Rewriter, op: Op, axis: int, *operands: Value) -> Value:
    """Apply `op` to the operands seen as [1, outer, the axis, inner]."""
    outer, inner = operands[0].shape[:axis], operands[0].shape[axis + 1 :]
    result = b.emit(op, *(b.reshape(x, (1, math.prod(outer), -1, math.prod(inner))) for x in operands))
    return b.reshape(result, (*outer, -1, *inner))


@rule(ops.Concat, ops.Softmax)
def lower_rank(b: Rewriter, op: ops.Concat | ops.Softmax, *operands: Value) -> Value | None:
    return _along(b, replace(op, axis=2), op.axis, *operands) if operands[0].rank > MOST_TESTED_RANK else None


@rule(ops.TopK)
def top_k_at_even_rank(b: Rewriter, op: ops.TopK, x: Value) -> Value | None:
    """The device tests leave rank 3 out as faulty."""
    if x.rank in (2, 4):
        return None
    if x.rank < 4:
        return b.reshape(b.emit(replace(op, axis=op.axis + 1), b.with_rank(x, x.rank + 1)), b.node.shape)
    return _along(b, replace(op, axis=2), op.axis, x)


@rule(ops.Reduce)
def reduce_axis_by_axis(b: Rewriter, op: ops.Reduce, x: Value) -> Value | None:
    if x.rank <= MOST_TESTED_RANK:
        return None
    for axis in op.axes:
        x = _along(b, replace(op, axes=(2,)), axis, x)
    return x


@rule(ops.Slice)
def slice_axis_by_axis(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
    if x.rank <= MOST_TESTED_RANK:
        return None
    for axis, kept in enumerate(op.ranges):
        if kept != range(x.shape[axis]):
            outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
            x = _along(b, ops.Slice((range(1), range(outer), kept, range(inner))), axis, x)
    return x


@rule(ops.Tile)
def tile_axis_by_axis(b: Rewriter, op: ops.Tile, x: Value) -> Value | None:
    repeated = [(axis, count) for axis, count in enumerate(op.repeats) if count > 1]
    if len(repeated) == 1 and x.rank <= MOST_TESTED_RANK and x.dtype is not DType.INT:
        return None
    for axis, count in reversed(repeated):
        if x.dtype is DType.INT:  # Tile takes only FP16
            x = b.emit(ops.Gather(axis), x, b.emit(ops.Tile((count,)), b.constant(range(x.shape[axis]))))
        else:
            x = _along(b, ops.Tile((1, 1, count, 1)), axis, x)
    return x


@rule(ops.Pad)
def pad_one_picture(b: Rewriter, op: ops.Pad, x: Value) -> Value | None:
    """The stage pads C, H and W of one batch item."""
    unpadded = (0, 0)
    if not any(map(any, op.widths)):
        return x
    if x.rank == 4 and x.shape[0] == 1 and op.widths[0] == unpadded:
        return None
    if x.rank < 4 or not any(map(any, op.widths[:-2])):
        shape = (1, 1, 1, *x.shape)[-4:] if x.rank < 4 else (1, math.prod(x.shape[:-2]), *x.shape[-2:])
        widths = (unpadded, *(unpadded, unpadded, *op.widths)[-3:])
        return b.reshape(b.emit(replace(op, widths=widths), b.reshape(x, shape)), b.node.shape)
    for axis, pair in enumerate(op.widths):
        if pair != unpadded:
            x = _along(b, replace(op, widths=(unpadded, unpadded, pair, unpadded)), axis, x)
    return x


@rule(ops.Resize)
def resize_one_picture(b: Rewriter, op: ops.Resize, x: Value) -> Value | None:
    return b.reshape(b.emit(op, b.reshape(x, (1, -1, *x.shape[2:]))), b.node.shape) if x.shape[0] > 1 else None


@rule(ops.Transpose)
def transpose_fewer_axes(b: Rewriter, op: ops.Transpose, x: Value) -> Value | None:
    """Drop axes of size 1, then merge those that move together, then move one axis at a time."""
    if 2 <= x.rank <= MOST_TESTED_RANK:
        return None
    groups = [[axis] for axis in op.perm if x.shape[axis] > 1]
    if len(groups) > MOST_TESTED_RANK:
        kept = sorted(axis for (axis,) in groups)
        following = dict(pairwise(kept))
        for position in reversed(range(1, len(groups))):
            if following.get(groups[position - 1][-1]) == groups[position][0]:
                groups[position - 1] += groups.pop(position)
    order = sorted(groups)
    sizes = [math.prod(x.shape[axis] for axis in group) for group in order]
    if len(groups) <= MOST_TESTED_RANK:
        return b.reshape(b.transpose(b.reshape(x, sizes), [order.index(group) for group in groups]), b.node.shape)
    for position, group in enumerate(groups):
        found = order.index(group)
        if found > position:
            outer, passed, inner = sizes[:position], sizes[position:found], sizes[found + 1 :]
            x = b.transpose(b.reshape(x, [*map(math.prod, (outer, passed, [sizes[found]], inner))]), (0, 2, 1, 3))
            order.insert(position, order.pop(found))
            sizes.insert(position, sizes.pop(found))
    return b.reshape(x, b.node.shape)


@rule(ops.MatMul)
def flatten_matrix_batches(b: Rewriter, op: ops.MatMul, *operands: Value) -> Value | None:
    if b.node.rank <= 4:
        return None
    batch = b.node.shape[:-2]
    whole = (x if math.prod(x.shape[:-2]) == 1 else b.broadcast(x, batch + x.shape[-2:]) for x in operands)
    return b.reshape(b.emit(op, *(b.reshape(x, (-1, *x.shape[-2:])) for x in whole)), b.node.shape)


@rule(ops.Binary, ops.Select)
def flatten_broadcast(b: Rewriter, op: Op, *operands: Value) -> Value | None:
    shape = b.node.shape
    if len(shape) <= MAX_RANK:
        return None
    return b.reshape(b.emit(op, *(b.reshape(b.broadcast(x, shape), (-1,)) for x in operands)), shape)


@rule(ops.Binary)
def subtract_integers_by_adding(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """A sum with a coefficient of -1 is tested only on FP16."""
    return b.add(left, b.mul(right, -1)) if op.fn is ops.BinaryFn.SUB and left.dtype is DType.INT else None


RULES = (
    subtract_integers_by_adding,
    lower_rank,
    top_k_at_even_rank,
    reduce_axis_by_axis,
    slice_axis_by_axis,
    tile_axis_by_axis,
    pad_one_picture,
    resize_one_picture,
    transpose_fewer_axes,
    flatten_matrix_batches,
    flatten_broadcast,
)
