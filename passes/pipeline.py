"""The passes in order: folding and fusion that suit any device. The backend lowers what they leave."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ncc.compiler.graph import Graph
from ncc.passes import (
    activations,
    add_n,
    affine,
    axis_order,
    class_loops,
    commuting,
    concat,
    convolution,
    dense,
    evening,
    folding,
    fp16,
    merging,
    normalization,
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
from ncc.passes.precision import (
    phases,
    positions,
    running_sums,
    variance,
    weighted_variance,
    whole_numbers,
    wide_numbers,
)

Pass = Callable[[Graph, PassOptions], Graph]
Observer = Callable[[str, Graph], None]

TIDY = (*views.RULES, *simplify.RULES, *concat.RULES)
_ARITHMETIC = (*affine.GATHERING, *activations.SIMPLIFYING)
_REDUCTIONS = (pooling.global_pool_to_reduce, reductions.sum_to_mean)
_RECOGNITION = (
    weighted_variance.centre_weighted_moments,
    *recognition.RULES,
    *normalization.RECOGNIZING,
    pooling.merge_reductions,
)
_WINDOWS = (*convolution.RULES, dense.matmul_to_conv, pooling.fold_pad_into_pool, pooling.lower_pool)
_FOLDING = (*folding.RULES, *commuting.BEFORE_FOLDING, pooling.fold_pad_into_pool, dense.dense_on_map)
_DECODERS = (upsample.upsample_inside_conv, convolution.lower_conv_transpose)


def sweep(*rules: Rule) -> Pass:
    return lambda graph, options: rewrite(graph, rules, options)


_PASSES: Sequence[tuple[str, Pass]] = (
    # First, while the steps of every class are still the same ops.
    ("class_loops", class_loops.merge_class_loops),
    # While masks are still as the user wrote them: merged arithmetic cannot be told from a true overflow.
    ("masks", fp16.saturate_masks),
    ("add_n", sweep(add_n.lower_add_n)),
    # Before reshapes are merged, which would hide the picture that is upsampled.
    ("find_upsampling", sweep(upsample.recognize_upsampling)),
    ("simplify", sweep(splits.rearrange_slices, *TIDY, *_ARITHMETIC, *_REDUCTIONS)),
    ("split_shifts", splits.shift_before_split),
    ("running_sums", running_sums.sum_over_windows),
    # After running sums have become pools, and before a normalisation is recognised by its variance.
    ("variance", variance.subtract_means_first),
    ("recognize", sweep(*_RECOGNITION, *_ARITHMETIC)),
    ("positions", positions.keep_positions_apart),
    ("whole_numbers", whole_numbers.keep_whole_numbers),
    # After recognition, which gives the usual normalisations and activations stages that are safe as they are.
    ("wide_numbers", wide_numbers.keep_in_range),
    ("phases", phases.take_off_turns),
    ("resize", sweep(*resize.RULES)),
    ("windows", sweep(*_WINDOWS)),
    # Most transposes cancel here, which leaves less for the search that follows.
    ("hoist", sweep(*TIDY, *_ARITHMETIC, affine.hoist_over_views)),
    ("layout", axis_order.choose_layouts),
    ("normalize", sweep(normalization.lower_standardize)),
    ("fold", sweep(*TIDY, *_ARITHMETIC, *_FOLDING, affine.hoist_into_conv)),
    # Last of the folds, because they may split a convolution in two, into which nothing more would fold.
    ("decoders", sweep(*_DECODERS, affine.hoist_into_conv)),
    # Before layers are merged, which would put channels of very different sizes in one.
    ("even", evening.even_channels),
    ("fuse", sweep(activations.fuse_activation, *merging.RULES)),
)


def optimize(graph: Graph, options: PassOptions, observe: Observer | None = None) -> Graph:
    """Run every pass. `observe` is given each one's name and result."""
    with np.errstate(all="ignore"):  # a fold that overflows is refused by name, once the graph is lowered
        for name, run in _PASSES:
            graph = run(graph, options)
            if observe:
                observe(name, graph)
    return graph
