"""The steps of lowering in order. The graph that the last one leaves is the one that selection maps to layers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ncc.backends.myriad.cost.prices import ShavePrices, prices_for
from ncc.backends.myriad.format import Chip
from ncc.backends.myriad.lowering import (
    clips,
    decoders,
    engine_forms,
    engine_pools,
    fused_pools,
    pixel_blocks,
    ranks,
    residuals,
    shuffles,
    stage_windows,
    tails,
)
from ncc.backends.myriad.lowering.batches import unroll_batch
from ncc.backends.myriad.lowering.concats import nest_concats
from ncc.backends.myriad.lowering.fold_choice import fold_rows
from ncc.backends.myriad.lowering.lowered import Lowered
from ncc.backends.myriad.lowering.scaling import scale
from ncc.backends.myriad.lowering.size import can_be_tiled, check_batch
from ncc.backends.myriad.lowering.strides import hoist_strides
from ncc.backends.myriad.lowering.suppression import lower_suppressions
from ncc.backends.myriad.targets import TARGETS, Target
from ncc.compiler.graph import Graph
from ncc.compiler.ranges import Evidence
from ncc.passes import (
    activations,
    affine,
    commuting,
    folding,
    fp16,
    functions,
    integers,
    normalization,
    padding,
    pruning,
    reductions,
    siblings,
    splits,
    views,
)
from ncc.passes.driver import PassOptions
from ncc.passes.pipeline import TIDY, Observer, Pass, sweep

_ENGINE_RECASTS = (
    clips.read_frames_in_place,
    pixel_blocks.widen_narrow_conv,
    engine_pools.pool_rows_then_columns,
    engine_pools.global_mean_on_engine,
    shuffles.interleave_channels,
)
_FOR_NARROW_LAYERS = (
    (
        "tails",
        sweep(*tails.RULES, residuals.add_inside_conv, residuals.read_terms_apart, folding.fold_affine_after_conv),
    ),
    ("pools", sweep(*fused_pools.RULES)),
    ("rows", fold_rows),
)
_MISSING_OPS = (
    *fp16.RULES,
    *integers.RULES,
    *functions.RULES,
    *reductions.RULES,
    padding.lower_pad,
    normalization.fold_scale_into_normalize,
    normalization.lower_lrn,
    activations.lower_prelu,
    affine.lower_affine,
)


def _steps(target: Target, on_engine: bool, evidence: Evidence) -> Sequence[tuple[str, Pass]]:
    forms, recasts = (engine_forms.RULES, _ENGINE_RECASTS) if on_engine else ((), ())
    windows = stage_windows.FOR_ENGINE if on_engine else stage_windows.FOR_SHAVES
    return (
        # After folding, so that the padding is final, and after fusion, so that the activation stays inside.
        *([("mosaics", _run_on_mosaics)] if on_engine else ()),
        ("engine", sweep(engine_forms.drop_idle_taps, *forms, *TIDY, *commuting.AFTER_FUSION)),
        *([("strides", hoist_strides)] if on_engine else ()),
        ("pruning", pruning.drop_dead_channels),
        ("siblings", siblings.merge_siblings),
        # A scale that fed several convolutions may now feed just one.
        ("fold_again", sweep(folding.fold_affine_before_conv)),
        # After all folds and merges, none of which would know a layer in these forms.
        *(_FOR_NARROW_LAYERS if on_engine else ()),
        ("recast", sweep(splits.activate_before_split, *recasts, *views.RULES)),
        # After the rewrites that regroup arithmetic, since theirs is arranged to be exact in fp16.
        ("suppression", lambda graph, _: lower_suppressions(graph, target.chip)),
        ("decoding", sweep(*decoders.rules_for(target.chip))),
        ("lower", sweep(*TIDY, *_MISSING_OPS, activations.fuse_activation)),
        ("batches", lambda graph, _: unroll_batch(check_batch(graph), target) if on_engine else check_batch(graph)),
        # After the last tidying, which would flatten them again.
        ("concats", lambda graph, _: nest_concats(graph)),
        ("stages", sweep(*windows, *ranks.RULES, shuffles.find_shuffle, shuffles.find_row_shuffle)),
        # Last, since a layer that is cut into parts has other sums.
        ("scales", lambda graph, _: scale(graph, evidence, on_engine)),
        ("constants", fp16.check_constants),
        *_myriad2_steps(target.chip),
    )


def _run_on_mosaics(graph: Graph, options: PassOptions) -> Graph:
    if not any(map(engine_forms.is_dilated, graph.nodes)):
        return graph
    from ncc.backends.myriad.lowering.mosaics import run_on_mosaics

    return run_on_mosaics(graph, options)


def _myriad2_steps(chip: Chip) -> Sequence[tuple[str, Pass]]:
    if chip.proven is None:
        return ()
    from ncc.backends.myriad.lowering import myriad2

    return myriad2.steps_for(chip.format, chip.proven)


def uses_engine(graph: Graph, target: Target) -> bool:
    """Lowering depends on the target's share of its chip through this alone."""
    return target.chip.has_engine and can_be_tiled(graph, target)


def lower(graph: Graph, target: Target, observe: Observer | None = None, evidence: Evidence | None = None) -> Lowered:
    """Run every step on an optimised graph. `observe` is given each one's name and result."""
    on_engine, usual = uses_engine(graph, target), TARGETS[target.name]
    options = PassOptions(prices_for(usual) if on_engine else ShavePrices(usual))
    with np.errstate(all="ignore"):  # a fold that overflows is refused by name, in the step "constants"
        for name, run in _steps(usual, on_engine, evidence or Evidence()):
            graph = run(graph, options)
            if observe:
                observe(name, graph)
    return Lowered(graph, target, on_engine)
