"""Choosing by how much each picture's rows are folded into its channels."""

from __future__ import annotations

import math
from functools import lru_cache

from ncc.backends.myriad.cost.biases import BAND_BYTES, HOSTED_COPIES, LEAST_FOLDING_GAIN, LEAST_REGROUPING_SECONDS
from ncc.backends.myriad.cost.formula import YARDSTICK, SoftwareWork
from ncc.backends.myriad.cost.prices import banded_convolution
from ncc.backends.myriad.engine.limits import MAX_KERNEL
from ncc.backends.myriad.format import Code
from ncc.backends.myriad.lowering.layout_choice import choose_layouts, pictures_of
from ncc.backends.myriad.lowering.pixel_blocks import best_block
from ncc.backends.myriad.lowering.row_folding import (
    FACTORS,
    best_grouping,
    can_fold,
    folded_window,
    ignores_row_order,
    on_folded,
    regrouped_seconds,
    tail_before_reshape,
)
from ncc.compiler import ops
from ncc.compiler.graph import Graph, Op, Shape, Value
from ncc.passes.driver import PassOptions, Rewriter, rewrite, rule
from ncc.passes.prices import Prices

_MOST_FOLDED_WEIGHTS = 1 << 17  # more would never pay, and are not worth pricing
_LEAST_PIXELS = 256
_SLOW_UNARY = frozenset({"SIGMOID", "TANH", "EXP", "LOG", "ERF", "MISH", "GELU", "SOFTPLUS"})

_Times = dict[int, float]  # by factor, where 1 is the usual layout


def fold_rows(graph: Graph, options: PassOptions) -> Graph:
    factors = dict.fromkeys(filter(_gains_by_regrouping, graph.nodes), 1) | choose_factors(graph, options.prices)

    @rule(Op)
    def run_folded(b: Rewriter, op: Op, *operands: Value) -> Value | None:
        return on_folded(b, b.node, factors[b.found], best_grouping(b.found)) if b.found in factors else None

    return rewrite(graph, [run_folded, tail_before_reshape], options) if factors else graph


def _gains_by_regrouping(node: Value) -> bool:
    if (grouping := best_grouping(node) or 1) == 1:
        return False
    return regrouped_seconds(node, 1) - regrouped_seconds(node, grouping) > LEAST_REGROUPING_SECONDS


def choose_factors(graph: Graph, prices: Prices) -> dict[Value, int]:
    """Return the nodes that are to run folded, with their factors."""
    own = {node: times for node in graph.nodes if len(times := _own_times(node, graph, prices)) > 1}
    return choose_layouts(graph, own, 1, lambda x, factor: _copies_seconds(x.shape, factor))


@lru_cache(maxsize=1024)
def _copies_seconds(shape: Shape, factor: int) -> float:
    """Folding or unfolding takes a copy for each phase and band, which moves the picture row by row."""
    size_bytes = 2 * math.prod(shape)
    count = factor * math.ceil(2 * size_bytes / BAND_BYTES)
    each = SoftwareWork(Code.COPY, size_bytes / count, count > 2 * factor, shape[1] * shape[2] / count)
    return count * YARDSTICK.alone(each) * (1 - HOSTED_COPIES * (count > 2 * factor) / 2)


def _own_times(node: Value, graph: Graph, prices: Prices) -> _Times:
    if ignores_row_order(node):
        return dict.fromkeys((1, *FACTORS), 0)
    if node.rank != 4 or node.shape[2] * node.shape[3] < _LEAST_PIXELS or not can_fold(node):
        return {}
    height = math.gcd(node.shape[2], *(x.shape[2] for x in pictures_of(node)))
    factors = [factor for factor in FACTORS if not height % factor and height > factor]
    if not isinstance(node.op, ops.Conv):
        # A value for each channel has to be repeated by a stage.
        repeats = sum(x.data is None and x.shape[2] == 1 and x.shape[1] > 1 for x in node.inputs)
        return {1: 0} | dict.fromkeys(factors, repeats * YARDSTICK.alone(SoftwareWork(Code.TILE, 0)))

    x, weights, _ = node.inputs
    floor = _activation_seconds(node, graph)
    if grouping := best_grouping(node):
        return dict.fromkeys((1, *factors), max(floor, regrouped_seconds(node, grouping)))
    times = {}
    for factor in factors:
        if weights.size * factor * factor > _MOST_FOLDED_WEIGHTS:
            break
        if (rows := folded_window(node, factor).kernel) <= MAX_KERNEL:
            source, result = ((c * factor, h // factor, w) for _, c, h, w in (x.shape, node.shape))
            seconds = banded_convolution(source, result, (rows, weights.shape[3]), node.op.groups)
            times[factor] = max(floor, seconds) * LEAST_FOLDING_GAIN
    if not times:
        return {}
    plain = banded_convolution(x.shape[1:], node.shape[1:], weights.shape[2:], node.op.groups)
    return {1: max(floor, plain * best_block(prices, node)[1])} | times


def _activation_seconds(conv: Value, graph: Graph) -> float:
    """A convolution gains nothing by being faster than the function that takes its tiles on."""
    for reader in graph.readers[conv]:
        op = reader.op
        if isinstance(op, ops.Swish | ops.Elu) or (isinstance(op, ops.Unary) and op.fn.name in _SLOW_UNARY):
            return YARDSTICK.alone(SoftwareWork(Code.SWISH, conv.size), shaves=2)
    return 0
