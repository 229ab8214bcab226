"""What lowering adds for Myriad 2: its older firmware's stages, in the forms that owners of that stick have run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby

from ncc.backends.myriad.format import FORMAT_5
from ncc.backends.myriad.format.chips import ProvenSizes
from ncc.backends.myriad.format.versions import Format
from ncc.backends.myriad.lowering import integer_stand_ins, pieces, ranks, stage_windows, stand_ins
from ncc.backends.myriad.lowering.channel_minor import make_channel_minor
from ncc.backends.myriad.lowering.shuffles import Shuffle
from ncc.compiler import ops
from ncc.compiler.graph import DType, Op, Value
from ncc.passes import functions
from ncc.passes.driver import Rewriter, rule
from ncc.passes.pipeline import Pass, sweep

_BROADCAST_RANK = 4
_STAND_INS = {FORMAT_5: (*stand_ins.RULES, *integer_stand_ins.RULES, functions.lower_function)}


def steps_for(blob_format: Format, proven: ProvenSizes) -> Sequence[tuple[str, Pass]]:
    """These follow all other steps, none of which knows a channel-minor op."""
    windows = (*stage_windows.FOR_SHAVES, *pieces.window_rules(proven))
    forms = (pieces.product_rule(proven), _compare_with_zero, _broadcast_at_rank_4, _transpose_without_unit_axes)
    return (
        ("older_stages", sweep(_spell_shuffle, *windows, *_STAND_INS[blob_format])),
        ("channel_minor", make_channel_minor),
        # The choice of layouts moves pads and transposes to other ranks again.
        ("owners_forms", sweep(*ranks.RULES, *forms)),
    )


@rule(Shuffle)
def _spell_shuffle(b: Rewriter, op: Shuffle, x: Value) -> Value:
    """As a transpose it can merge with the changes of layout around it."""
    return b.reshape(b.transpose(b.reshape(x, op.split), op.perm), op.shape)


@rule(ops.Cast)
def _compare_with_zero(b: Rewriter, op: ops.Cast, x: Value) -> Value | None:
    """Selection would make this broadcast at any rank."""
    return b.binary(ops.BinaryFn.NOT_EQUAL, b.cast(x, DType.FLOAT), 0) if op.to is DType.BOOL else None


@rule(ops.Binary, ops.Select)
def _broadcast_at_rank_4(b: Rewriter, op: Op, *operands: Value) -> Value | None:
    """Axes along which the same operands repeat become one. If too many are left, the operands are tiled instead."""
    shape = b.node.shape
    if len(shape) == _BROADCAST_RANK or all(x.shape == shape for x in operands):
        return None
    long_axes = (axis for axis, size in enumerate(shape) if size > 1)
    groups = [list(axes) for _, axes in groupby(long_axes, lambda axis: [x.shape[axis] > 1 for x in operands])]
    if len(groups) > _BROADCAST_RANK:
        return b.emit(op, *(b.broadcast(x, shape) for x in operands))
    if len(shape) < _BROADCAST_RANK:
        groups = [[axis] for axis in range(len(shape))]
    groups = [[]] * (_BROADCAST_RANK - len(groups)) + groups
    merged = (b.reshape(x, [math.prod(x.shape[axis] for axis in group) for group in groups]) for x in operands)
    return b.reshape(b.emit(op, *merged), shape)


@rule(ops.Transpose)
def _transpose_without_unit_axes(b: Rewriter, op: ops.Transpose, x: Value) -> Value | None:
    """Later firmware mended Permute for an innermost dim of 1. Rank 5 is tested, but seldom run."""
    if 1 not in (x.shape[-1], b.node.shape[-1]) and (x.rank <= 4 or 1 not in x.shape):
        return None
    kept = [axis for axis, size in enumerate(x.shape) if size > 1]
    perm = [kept.index(axis) for axis in op.perm if axis in kept]
    return b.reshape(b.transpose(b.reshape(x, [x.shape[axis] for axis in kept]), perm), b.node.shape)
