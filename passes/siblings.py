"""Like convolutions that stand side by side run as one, whose result they share out by channel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, Graph, Value
from ncc.compiler.records import NamedTuple
from ncc.passes.driver import PassOptions, Rewriter, rewrite, rule
from ncc.passes.kernels import are_alike_in_size, parameters
from ncc.passes.merging import MOST_MERGED_WEIGHTS
from ncc.passes.prices import Prices, price_of_conv

_MOST_MERGED_ELEMENTS = 1 << 18  # a larger result would crowd its readers out of on-chip memory


class _Family(NamedTuple):
    """The members read one input, or else each its own `channels` of it, in order."""

    members: list[Value]
    channels: range | None = None
    groups: int = 1


def merge_siblings(graph: Graph, options: PassOptions) -> Graph:
    """Merge layers of one input, and then those that read their shares, as in a detector's heads."""
    for families in (_of_one_input, _of_neighbouring_channels) if options.prices.convolves_in_place else ():
        graph = _merged(graph, families(graph), options)
    return graph


def _of_one_input(graph: Graph) -> Iterable[_Family]:
    alike: dict[object, list[Value]] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv) and node.op.groups == 1 and not _has_long_tail(node, graph):
            alike.setdefault((node.op, node.inputs[0], node.inputs[1].shape[2:]), []).append(node)
    return map(_Family, alike.values())


def _of_neighbouring_channels(graph: Graph) -> Iterator[_Family]:
    alike: dict[tuple[object, bool], list[tuple[range, Value]]] = {}
    for node in graph.nodes:
        match node:
            case Value(ops.Conv() as op, [Value(ops.Slice([batch, read, *picture]), [source]), weights, _]):
                is_depthwise = op.groups == len(read) == node.shape[1]
                if (is_depthwise or op.groups == 1) and read.step == 1 and not _has_long_tail(node, graph):
                    window = replace(op, groups=1), source, batch, *picture, weights.shape[2:]
                    alike.setdefault((window, is_depthwise), []).append((read, node))
    for (_, is_depthwise), readers in alike.items():
        runs: list[list[tuple[range, Value]]] = []
        for read, node in sorted(readers, key=lambda reader: reader[0].start):
            if not runs or runs[-1][-1][0].stop != read.start:
                runs.append([])
            runs[-1].append((read, node))
        for run in runs:
            channels = range(run[0][0].start, run[-1][0].stop)
            yield _Family([node for _, node in run], channels, len(channels) if is_depthwise else 1)


def _has_long_tail(conv: Value, graph: Graph) -> bool:
    """An activation runs beside its own convolution, but would have to wait for a shared one."""
    return conv.size > _MOST_MERGED_ELEMENTS // 16 and any(
        isinstance(reader.op, ops.Activation) for reader in graph.readers[conv]
    )


def _pays(family: _Family, prices: Prices) -> bool:
    members, channels, groups = family
    x, weights, _ = members[0].inputs
    inputs, taps = len(channels) if channels else x.shape[1], math.prod(weights.shape[2:])
    outputs, elements = sum(member.shape[1] for member in members), sum(member.size for member in members)
    if len(members) < 2 or elements > _MOST_MERGED_ELEMENTS or outputs * inputs * taps > MOST_MERGED_WEIGHTS * groups:
        return False
    if not are_alike_in_size(parameters(member)[0] for member in members):
        return False
    together = prices.convolution(elements // outputs, inputs, outputs, taps, groups)
    return together < sum(price_of_conv(prices, member) for member in members)


def _merged(graph: Graph, families: Iterable[_Family], options: PassOptions) -> Graph:
    shares = {
        member: (family, start)
        for family in families
        if _pays(family, options.prices)
        for member, start in zip(family.members, accumulate((each.shape[1] for each in family.members), initial=0))
    }
    merged: dict[Value, Value] = {}

    @rule(ops.Conv)
    def take_share(b: Rewriter, op: ops.Conv, x: Value, *own: Value) -> Value | None:
        if b.found not in shares:
            return None
        family, start = shares[b.found]
        if (first := family.members[0]) not in merged:
            origins = b.origins
            for member in reversed(family.members):
                b.credit(member)
            merged[first] = _as_one(b, op, x, family)
            b.origins = origins
        return b.slice(merged[first], 1, start, start + b.node.shape[1])

    return rewrite(graph, [take_share], options) if shares else graph


def _as_one(b: Rewriter, op: ops.Conv, x: Value, family: _Family) -> Value:
    """`op` and `x` are those of any member."""
    kernels, biases = zip(*map(parameters, family.members))
    if family.channels:
        assert isinstance(x.op, ops.Slice)
        batch, _, *picture = x.op.ranges
        x = b.emit(ops.Slice((batch, family.channels, *picture)), *x.inputs)
    kernel = _on_diagonal(kernels) if family.channels and family.groups == 1 else np.concatenate(kernels)
    return b.emit(replace(op, groups=family.groups), x, b.constant(kernel), b.constant(np.concatenate(biases)))


def _on_diagonal(kernels: tuple[Array, ...]) -> Array:
    starts = list(accumulate((kernel.shape[1] for kernel in kernels), initial=0))
    return np.concatenate(
        [
            np.pad(kernel, ((0, 0), (start, starts[-1] - stop), (0, 0), (0, 0)))
            for kernel, start, stop in zip(kernels, starts, starts[1:])
        ]
    )
