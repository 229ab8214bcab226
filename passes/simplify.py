"""Dropping and merging ops that only move or convert elements."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import DType, Op, Value
from ncc.passes.driver import Rewriter, rule


@rule(ops.Slice, ops.Pad, ops.Tile, ops.Reduce, ops.Cast, ops.Resize)
def drop_identity(b: Rewriter, op: Op, x: Value) -> Value | None:
    if (x.shape, x.dtype) != (b.node.shape, b.node.dtype):
        return None
    reverses = isinstance(op, ops.Slice) and any(kept[0] for kept in op.ranges)
    return None if reverses else x


@rule(ops.Slice)
def merge_slices(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
    """Also gives a single index the step 1, which makes its slice a view."""
    ranges = op.ranges
    if isinstance(x.op, ops.Slice):
        ranges = tuple(_composed(outer, inner) for outer, inner in zip(x.op.ranges, ranges))
        x = x.inputs[0]
    elif all(len(kept) > 1 or kept.step == 1 for kept in ranges):
        return None
    return b.emit(ops.Slice(tuple(kept if len(kept) > 1 else range(kept[0], kept[0] + 1) for kept in ranges)), x)


def _composed(outer: range, inner: range) -> range:
    step = outer.step * inner.step
    return range(outer[inner[0]], outer[inner[-1]] + (1 if step > 0 else -1), step)


@rule(ops.Gather)
def gather_to_slice(b: Rewriter, op: ops.Gather, x: Value, indices: Value) -> Value | None:
    """Evenly spaced indices are a slice, which is a view if they are consecutive."""
    if indices.data is None:
        return None
    flat = indices.data.ravel()
    first, last = int(flat[0]), int(flat[-1])
    step = int(flat[1]) - first if flat.size > 1 else 1
    if not step or (np.diff(flat) != step).any():
        return None
    stop = last + 1 if step > 0 else last - 1 if last else None
    return b.reshape(b.slice(x, op.axis, first, stop, step), b.node.shape)


@rule(ops.Cast)
def merge_casts(b: Rewriter, op: ops.Cast, x: Value) -> Value | None:
    """A second cast can start from the source if the first loses nothing. Integers thus never pass through fp16."""
    if isinstance(x.op, ops.Cast):
        (source,) = x.inputs
        widened = source.dtype is DType.BOOL or (source.dtype is DType.UINT8 and x.dtype is not DType.BOOL)
        if widened or (source.dtype, x.dtype, op.to) == (DType.INT, DType.FLOAT, DType.INT):
            return b.cast(source, op.to)
    return None


@rule(ops.Pad)
def merge_pads(b: Rewriter, op: ops.Pad, x: Value) -> Value | None:
    inner = x.op
    if isinstance(inner, ops.Pad) and op.mode is inner.mode is ops.PadMode.CONSTANT and op.value == inner.value:
        return b.emit(replace(op, widths=add_pads(op.widths, inner.widths)), *x.inputs)
    return None


def add_pads(first: ops.Pads, second: ops.Pads) -> ops.Pads:
    return tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(first, second))


@rule(ops.Select)
def simplify_select(b: Rewriter, op: ops.Select, condition: Value, *branches: Value) -> Value | None:
    if condition.op == ops.Unary(ops.UnaryFn.NOT):
        return b.emit(op, *condition.inputs, *branches[::-1])
    data = condition.data
    if data is None or (data.any() and not data.all()):
        return None
    return b.broadcast(branches[not data.any()], b.node.shape)


@rule(ops.Binary, ops.Select)
def broadcast_for_free(b: Rewriter, op: Op, *operands: Value) -> Value | None:
    """Drop a Tile that only does what the op's own broadcasting would."""
    for position, operand in enumerate(operands):
        if isinstance(operand.op, ops.Tile):
            (source,) = operand.inputs
            others = (*operands[:position], source, *operands[position + 1 :])
            spreads = all(old in (1, new) for old, new in zip(source.shape, operand.shape))
            if spreads and ops.broadcast_shapes(*(other.shape for other in others)) == b.node.shape:
                return b.emit(op, *others)
    return None


RULES = (drop_identity, merge_slices, gather_to_slice, merge_casts, merge_pads, simplify_select, broadcast_for_free)
