"""ROIAlign and greedy CTC decoding from ordinary stages, where their own are missing or have no device test."""

from __future__ import annotations

import numpy as np

from ncc.backends.myriad.format import Chip
from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.compiler.packing import marked_first
from ncc.passes.driver import Rewriter, Rule, rule

_WIDEST_MAP = 199  # the vendor repacks a wider one first, in an order that is not described
_MOST_STEPS, _MOST_CLASSES = 80, 128


def rules_for(chip: Chip) -> tuple[Rule, ...]:
    """The first stick's firmware has neither stage."""

    @rule(ops.RoiAlign)
    def lower_roi_align(b: Rewriter, op: ops.RoiAlign, maps: Value, regions: Value, pictures: Value) -> Value | None:
        if chip.has_engine and maps.shape[3] <= _WIDEST_MAP:
            return None
        from ncc.compiler.frontends.recipes.sampling import sampled_regions

        return sampled_regions(b, maps, regions, pictures, op.bins, op.samples, False, ReduceFn.MEAN)

    @rule(ops.CtcDecode)
    def lower_ctc(b: Rewriter, op: ops.CtcDecode, scores: Value, lengths: Value) -> Value | None:
        batch, steps, classes = scores.shape
        if chip.has_engine and steps <= _MOST_STEPS and classes <= _MOST_CLASSES:
            return None
        best = b.reshape(b.emit(ops.TopK(2, 1, largest=True, indices=True), scores), (batch, steps))
        is_dropped = b.binary(BinaryFn.GREATER_EQUAL, np.arange(steps), b.reshape(lengths, (batch, 1)))
        others = [b.constant(op.blank)]
        if op.merge_repeats:
            others.append(b.concat([b.constant(np.full((batch, 1), -1)), b.slice(best, 1, 0, -1)], 1))
        for other in others:
            is_dropped = b.binary(BinaryFn.OR, is_dropped, b.binary(BinaryFn.EQUAL, best, other))
        order = b.add(marked_first(b, b.unary(UnaryFn.NOT, is_dropped), steps), steps * np.arange(batch)[:, None])
        return b.emit(ops.Gather(0), b.reshape(b.select(is_dropped, -1, best), (-1,)), order)

    return lower_roi_align, lower_ctc
