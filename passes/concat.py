"""Concatenation on any axis. The backend makes each piece a window of the result, so fewer levels mean fewer copies."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.graph import Value, with_item
from ncc.passes.driver import Rewriter, rule

_MOST_PIECES = 256  # keeps the flattening of a long chain linear


@rule(ops.Concat)
def flatten_concat(b: Rewriter, op: ops.Concat, *parts: Value) -> Value | None:
    """Take in the pieces of inner concats that nothing else reads, drop empty pieces, and rejoin adjacent slices."""
    pieces: list[Value] = []
    for part in parts:
        nested = part.op == op and b.used_once(part) and len(part.inputs) < _MOST_PIECES
        for piece in part.inputs if nested else (part,):
            if pieces and (joined := _rejoined(b, pieces[-1], piece, op.axis)):
                pieces[-1] = joined
            elif piece.size:
                pieces.append(piece)
    return b.concat(pieces, op.axis) if tuple(pieces) != parts or len(parts) == 1 else None


def _rejoined(b: Rewriter, first: Value, second: Value, axis: int) -> Value | None:
    if not (isinstance(first.op, ops.Slice) and isinstance(second.op, ops.Slice) and first.inputs == second.inputs):
        return None
    ranges, next_ranges = list(first.op.ranges), list(second.op.ranges)
    head, tail = ranges.pop(axis), next_ranges.pop(axis)
    if ranges != next_ranges or not head.step == tail.step == 1 or head.stop != tail.start:
        return None
    ranges.insert(axis, range(head.start, tail.stop))
    return b.emit(ops.Slice(tuple(ranges)), *first.inputs)


@rule(ops.Slice)
def slice_one_piece(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
    """A slice that lies within one piece of a concat need not wait for the others."""
    if not isinstance(x.op, ops.Concat) or len(x.inputs) > _MOST_PIECES:
        return None
    axis, start = x.op.axis, 0
    kept = op.ranges[axis]
    for piece in x.inputs:
        if kept.step > 0 and start <= kept[0] and kept[-1] < start + piece.shape[axis]:
            inside = range(kept[0] - start, kept[-1] - start + 1, kept.step)
            return b.emit(ops.Slice(with_item(op.ranges, axis, inside)), piece)
        start += piece.shape[axis]
    return None


RULES = (flatten_concat, slice_one_piece)
