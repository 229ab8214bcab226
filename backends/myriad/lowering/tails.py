"""Bringing elementwise ops next to the convolutions that make their operands, where they can take on its tiles."""

from __future__ import annotations

from itertools import accumulate

from ncc.backends.myriad.lowering.lowered import ELEMENTWISE_OPS, LONGEST_TAIL
from ncc.compiler import ops
from ncc.compiler.graph import Op, Value
from ncc.passes.affine import Affine
from ncc.passes.driver import Rewriter, rule
from ncc.passes.kernels import is_mixer

_LEAST_PIECE_ELEMENTS = 32 * 1024  # a stage for each piece costs more than a smaller one could hide
_MOST_SCALES = 6


@rule(*ELEMENTWISE_OPS, Affine)
def share_among_pieces(b: Rewriter, op: Op, *operands: Value) -> Value | None:
    """After a join of channels an op runs alone on the whole. On one branch it can run beside the next branch."""
    joined = next((x for x in operands if x.op == ops.Concat(1) and x.shape == b.node.shape and b.used_once(x)), None)
    if joined is None:
        return None
    if not all(piece.size >= _LEAST_PIECE_ELEMENTS for piece in joined.inputs):
        return None
    if not any(has_room_in_tail(b, piece) for piece in joined.inputs):
        return None
    pieces, first = [], 0
    for piece in joined.inputs:
        stop = first + piece.shape[1]
        shares = (piece if x is joined else x if x.shape[1] == 1 else b.slice(x, 1, first, stop) for x in operands)
        pieces.append(b.emit(op, *shares))
        first = stop
    return b.redo(joined, *pieces)


@rule(ops.Slice)
def join_shares_apart(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
    """A detector joins boxes and scores at each scale, then the scales, and splits the two again. Keep them apart."""
    if x.op != ops.Concat(2) or len(x.inputs) > _MOST_SCALES or x.size < _LEAST_PIECE_ELEMENTS:
        return None
    batch, channels, *rest = op.ranges
    if (batch, *rest) != tuple(map(range, (x.shape[0], *x.shape[2:]))):
        return None
    shares = [share for scale in x.inputs if (share := _share_of(scale, channels))]
    if len(shares) < len(x.inputs):
        return None
    shapes = ((scale.shape[0], len(channels), *scale.shape[2:]) for scale in x.inputs)
    return b.redo(x, *map(b.reshape, shares, shapes))


def _share_of(flattened: Value, channels: range) -> Value | None:
    """Return the piece of a flattened concat that has just these channels."""
    joined = flattened.inputs[0] if isinstance(flattened.op, ops.Reshape) else flattened
    if joined.op != ops.Concat(1) or joined.shape[:2] != flattened.shape[:2]:
        return None
    starts = accumulate((piece.shape[1] for piece in joined.inputs), initial=0)
    return next((x for x, start in zip(joined.inputs, starts) if range(start, start + x.shape[1]) == channels), None)


@rule(ops.Activation)
def activate_before_flattening(b: Rewriter, op: ops.Activation, x: Value) -> Value | None:
    """The sigmoid of a detector's scores then runs beside the layers of each scale."""
    if x.op != ops.Concat(2) or not b.used_once(x) or x.size < len(x.inputs) * _LEAST_PIECE_ELEMENTS:
        return None
    if not all(isinstance(scale.op, ops.Reshape) and b.used_once(scale) for scale in x.inputs):
        return None
    if not all(has_room_in_tail(b, scale.inputs[0]) for scale in x.inputs):
        return None
    return b.redo(x, *(b.redo(scale, b.emit(op, scale.inputs[0])) for scale in x.inputs))


def has_room_in_tail(b: Rewriter, x: Value, length: int = LONGEST_TAIL) -> bool:
    if not length or not b.used_once(x):
        return False
    if isinstance(x.op, (*ELEMENTWISE_OPS, Affine)):
        return any(has_room_in_tail(b, operand, length - 1) for operand in x.inputs)
    return isinstance(x.op, ops.Conv)


@rule(ops.Reduce)
def mean_before_widening(b: Rewriter, op: ops.Reduce, x: Value) -> Value | None:
    """A squeeze-and-excite block then has its gate before the convolution runs, and the product is its tail."""
    if op != ops.Reduce(ops.ReduceFn.MEAN, (2, 3)) or not is_mixer(x) or x.op != ops.Conv():
        return None
    source, weights, bias = x.inputs
    again = b.prices.convolution(1, source.shape[1], x.shape[1], 1)
    saved = b.prices.copy(x.size) - b.prices.copy(source.size // 2)
    return b.emit(ops.Conv(), b.emit(op, source), weights, bias) if source.size <= x.size and again < saved else None


RULES = (share_among_pieces, join_shares_apart, activate_before_flattening, mean_before_widening)
