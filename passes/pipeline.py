"""The passes in order: from any graph to one that holds only ops that the backend has stages for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ncc.compiler.graph import Graph
from ncc.passes import (
    activations,
    add_n,
    affine,
    commuting,
    concat,
    convolution,
    dense,
    engine,
    folding,
    fp16,
    functions,
    integers,
    layout,
    merging,
    normalization,
    padding,
    phases,
    pooling,
    recognition,
    reductions,
    resize,
    simplify,
    splits,
    upsample,
    views,
)
from ncc.passes.driver import PassOptions, Rule, rewrite

Pass = Callable[[Graph, PassOptions], Graph]

_TIDY = (*views.RULES, *simplify.RULES, *concat.RULES)
_ARITHMETIC = (*affine.GATHERING, *activations.SIMPLIFYING)
_REDUCTIONS = (pooling.global_pool_to_reduce, reductions.sum_to_mean)
_RECOGNITION = (*recognition.RULES, *normalization.RECOGNIZING, pooling.merge_reductions)
_WINDOWS = (*convolution.RULES, dense.matmul_to_conv, pooling.fold_pad_into_pool, pooling.lower_pool)
_FOLDING = (*folding.RULES, *commuting.BEFORE_FOLDING, pooling.fold_pad_into_pool, dense.dense_on_map)
_DECODERS = (upsample.upsample_inside_conv, convolution.lower_conv_transpose)
_ENGINE_RECASTS = (convolution.read_frames_in_place, phases.widen_narrow_conv, pooling.pool_rows_then_columns)
_LOWERING = (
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


def _sweep(*rules: Rule) -> Pass:
    return lambda graph, options: rewrite(graph, rules, options)


def _passes(options: PassOptions) -> Sequence[tuple[str, Pass]]:
    for_engine = (*engine.RULES, pooling.global_mean_on_engine) if options.has_engine else ()
    recasts = _ENGINE_RECASTS if options.has_engine else ()
    return (
        # While masks are still as the user wrote them: merged arithmetic cannot be told from a true overflow.
        ("masks", fp16.saturate_masks),
        ("add_n", _sweep(add_n.lower_add_n)),
        # Before reshapes are merged, which would hide the picture that is upsampled.
        ("find_upsampling", _sweep(upsample.recognize_upsampling)),
        ("simplify", _sweep(splits.rearrange_slices, *_TIDY, *_ARITHMETIC, *_REDUCTIONS)),
        ("split_shifts", splits.shift_before_split),
        ("recognize", _sweep(*_RECOGNITION, *_ARITHMETIC)),
        ("resize", _sweep(*resize.RULES)),
        ("windows", _sweep(*_WINDOWS)),
        # Most transposes cancel here, which leaves less for the search that follows.
        ("hoist", _sweep(*_TIDY, *_ARITHMETIC, affine.hoist_over_views)),
        ("layout", layout.choose_layouts),
        ("normalize", _sweep(normalization.lower_standardize)),
        ("fold", _sweep(*_TIDY, *_ARITHMETIC, *_FOLDING, affine.hoist_into_conv)),
        # Last of the folds, because they may split a convolution in two, into which nothing more would fold.
        ("decoders", _sweep(*_DECODERS, affine.hoist_into_conv)),
        ("fuse", _sweep(activations.fuse_activation, *merging.RULES)),
        # After folding, so that the padding is final, and after fusion, so that the activation stays inside.
        ("engine", _sweep(engine.drop_idle_taps, *for_engine, *_TIDY, *commuting.AFTER_FUSION)),
        ("siblings", merging.merge_siblings),
        # A scale that fed several convolutions may now feed just one.
        ("fold_again", _sweep(folding.fold_affine_before_conv)),
        # Last, because no fold or merge would know a layer in these forms.
        ("recast", _sweep(splits.activate_before_split, *recasts, *views.RULES)),
        ("lower", _sweep(*_TIDY, *_LOWERING, activations.fuse_activation)),
        ("constants", fp16.check_constants),
    )


def optimize(graph: Graph, options: PassOptions, observe: Callable[[str, Graph], None] | None = None) -> Graph:
    """Run every pass. `observe` is given each one's name and result."""
    with np.errstate(all="ignore"):  # a fold that overflows is refused at the end, by name
        for name, run in _passes(options):
            graph = run(graph, options)
            if observe:
                observe(name, graph)
    return graph
