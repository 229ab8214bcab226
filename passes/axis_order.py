"""Choosing the order of axes, so that as few elements as possible are transposed.

Most ops work in any order of axes. Those that touch form a region, which keeps one order throughout. Regions, and
the ops whose order is fixed, are joined by chains of reshapes and transposes. Each region in turn takes the order
that makes its chains cheapest, until none changes. The chains then collapse, most of them to nothing.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache

from ncc.compiler import ops
from ncc.compiler.graph import Graph, Op, Shape, Value
from ncc.compiler.ops.channels_last import TO_NHWC, ChannelsLast, EitherLayout
from ncc.compiler.records import NamedTuple
from ncc.passes import views
from ncc.passes.affine import Affine
from ncc.passes.driver import PassOptions, Rewriter, rewrite, rule
from ncc.passes.prices import Prices
from ncc.passes.views import View

Perm = tuple[int, ...]

_ELEMENTWISE = (ops.Activation, ops.Binary, ops.Select, ops.Cast, ops.PRelu, Affine)
_ON_ONE_AXIS = (ops.Concat, ops.Softmax, ops.TopK, ops.CumSum, ops.Gather)
_ANY_ORDER = (*_ELEMENTWISE, *_ON_ONE_AXIS, ops.Slice, ops.Pad, ops.Tile, ops.Reduce, ops.Standardize, ops.MatMul)

_MOST_ROUNDS = 4
_MOST_CANDIDATES = 4
# These settle ties: towards the ports and away from convolutions, which can then absorb their neighbours.
_PORT_FACTOR, _CONV_FACTOR, _RESHAPE_SECONDS = 0.98, 1.02, 1e-9


@dataclass(eq=False)
class _Region:
    """Ops that hold their tensors transposed by `perm`, or as they are while that is None."""

    perm: Perm | None = None
    has_matmul: bool = False
    has_picture: bool = False  # and so can only be channels-last
    sources: dict[Value, None] = field(default_factory=dict)  # of the chains that start or end here


class _Chain(NamedTuple):
    """The views between a value and a reader, which is in `region` or else has a fixed order."""

    steps: tuple[Op, ...]
    region: _Region | None
    factor: float


def choose_layouts(graph: Graph, options: PassOptions) -> Graph:
    if not any(isinstance(node.op, ops.Transpose) for node in graph.nodes):
        return graph
    problem = _Problem(graph, options.prices)
    problem.solve()

    @rule(*_ANY_ORDER, EitherLayout)
    def reorder(b: Rewriter, op: Op, *operands: Value) -> Value | None:
        region = problem.regions.get(b.found)
        if region is None or region.perm is None:
            return None
        perm = region.perm
        count = len(_ordered_operands(b.node))
        moved = [b.transpose(operand, perm) for operand in operands[:count]]
        if isinstance(op, ops.MatMul) and perm[-1] < perm[-2]:
            moved.reverse()
        return b.transpose(b.emit(_permuted(op, perm), *moved, *operands[count:]), views.inverse(perm))

    if all(region.perm is None for region in problem.regions.values()):
        return graph
    return rewrite(graph, (reorder, *views.RULES), options)


def _ordered_operands(node: Value) -> tuple[Value, ...]:
    """Return the operands whose axes follow the node's, or none if the node needs its own order."""
    if isinstance(node.op, ops.Gather):
        return node.inputs[:1] if node.inputs[1].rank == 1 else ()
    if isinstance(node.op, EitherLayout):
        return node.inputs[:1]
    return node.inputs if isinstance(node.op, _ANY_ORDER) else ()


def _permuted(op: Op, perm: Perm) -> Op:
    match op:
        case ops.Slice(ranges):
            return ops.Slice(tuple(ranges[axis] for axis in perm))
        case ops.Pad(widths):
            return replace(op, widths=tuple(widths[axis] for axis in perm))
        case EitherLayout(inner):
            return ChannelsLast(inner)
        case ops.Tile(repeats):
            return ops.Tile(tuple(repeats[axis] for axis in perm))
        case ops.Reduce() | ops.Standardize():
            return replace(op, axes=tuple(sorted(map(perm.index, op.axes))))
    return replace(op, axis=perm.index(op.axis)) if isinstance(op, _ON_ONE_AXIS) else op


def _find_regions(graph: Graph) -> dict[Value, _Region]:
    """Group the nodes that take any order, where one reads another or two read the same value."""
    leaders: dict[Value, Value] = {}

    def leader(value: Value) -> Value:
        while (parent := leaders.setdefault(value, value)) is not value:
            leaders[value] = leaders[parent]
            value = leaders[value]
        return value

    members = [node for node in graph.nodes if _ordered_operands(node)]
    for node in members:
        for operand in _ordered_operands(node):
            if operand.data is None:
                leaders[leader(node)] = leader(operand)
    by_leader: dict[Value, _Region] = {}
    regions = {node: by_leader.setdefault(leader(node), _Region()) for node in members}
    for node, region in regions.items():
        region.has_matmul |= isinstance(node.op, ops.MatMul)
        region.has_picture |= isinstance(node.op, EitherLayout)
    return regions


class _Problem:
    def __init__(self, graph: Graph, prices: Prices) -> None:
        self._prices = prices
        self.regions = _find_regions(graph)
        self._chains: dict[Value, dict[_Chain, None]] = {}
        for node in graph.nodes:
            if not isinstance(node.op, views.VIEWS):
                ordered = len(_ordered_operands(node))
                for position, operand in enumerate(node.inputs):
                    region = self.regions[node] if position < ordered else None
                    self._connect(operand, region, _CONV_FACTOR if isinstance(node.op, ops.Conv) else 1)
        for port in graph.outputs:
            self._connect(port.value, None, _PORT_FACTOR)

    def _connect(self, value: Value, reader: _Region | None, factor: float) -> None:
        steps: tuple[Op, ...] = ()
        while isinstance(value.op, views.VIEWS) and len(steps) < views.LONGEST_CHAIN:
            steps, value = (value.op, *steps), value.inputs[0]
        writer = self.regions.get(value)
        if value.data is not None or (writer is reader and not steps):
            return
        factor *= _PORT_FACTOR if value.op is None else _CONV_FACTOR if isinstance(value.op, ops.Conv) else 1
        self._chains.setdefault(value, {})[_Chain(steps, reader, factor)] = None
        for region in (writer, reader):
            if region:
                region.sources[value] = None

    def solve(self) -> None:
        regions = list(dict.fromkeys(self.regions.values()))
        for round_number in range(_MOST_ROUNDS):
            # At first a tie moves a transpose on towards the outputs, where it may meet another.
            changed = [self._improve(region, sink_ties=not round_number) for region in regions]
            if not any(changed):
                break

    def _improve(self, region: _Region, *, sink_ties: bool) -> bool:
        candidates = self._candidates(region)
        if not candidates:
            return False
        before = best = region.perm
        least = self._cost(region)
        for perm, sinks in candidates:
            region.perm = perm
            cost = self._cost(region)
            if sinks and sink_ties if math.isclose(cost, least) else cost < least:
                best, least = perm, cost
        region.perm = best
        return best != before

    def _candidates(self, region: _Region) -> list[tuple[Perm | None, bool]]:
        """Return the orders that would straighten most chains, each with whether one of those leads into the region."""
        votes: Counter[Perm | None] = Counter()
        sinking = set()
        for source in region.sources:
            writer = self.regions.get(source)
            for chain in self._chains[source]:
                if chain.region is region and writer is not region:
                    perm = _reader_order(source.shape, _perm(writer), chain.steps)
                    sinking.add(perm)
                    votes[perm] += 1
                elif writer is region and chain.region is not region:
                    votes[_writer_order(source.shape, chain.steps, _perm(chain.region))] += 1
        allowed = [
            perm
            for perm, _ in votes.most_common()
            if perm != region.perm and not (perm and region.has_matmul and min(perm[-2:]) < len(perm) - 2)
            if perm in (None, TO_NHWC) or not region.has_picture
        ]
        return [(perm, perm in sinking) for perm in allowed[:_MOST_CANDIDATES]]

    def _cost(self, region: _Region) -> float:
        """Add up the seconds of the region's chains. Those that make the same view of one value share a stage."""
        total = 0.0
        for source in region.sources:
            writer = self.regions.get(source)
            written = _perm(writer)
            seconds = self._prices.transpose(source.size)
            distinct: dict[object, float] = {}
            for steps, reader, factor in self._chains[source]:
                view = _view(source.shape, written, steps, _perm(reader))
                if view is None:
                    distinct[steps] = seconds * 2
                elif not view.in_order:
                    distinct[view.runs] = seconds * factor
                elif view.shape != _stored(source.shape, written):
                    distinct[view] = _RESHAPE_SECONDS
            total += sum(distinct.values())
        return total


def _perm(region: _Region | None) -> Perm | None:
    return region.perm if region else None


def _stored(shape: Shape, perm: Perm | None) -> Shape:
    return tuple(shape[axis] for axis in perm) if perm else shape


@lru_cache(maxsize=4096)
def _view(shape: Shape, written: Perm | None, steps: tuple[Op, ...], read: Perm | None) -> View | None:
    """Return what a chain does between a writer and a reader that each keep their own order."""
    first = [ops.Transpose(views.inverse(written))] if written else []
    last = [ops.Transpose(read)] if read else []
    return View.of(_stored(shape, written)).then(*first, *steps, *last)


@lru_cache(maxsize=4096)
def _reader_order(shape: Shape, written: Perm | None, steps: tuple[Op, ...]) -> Perm | None:
    """Return the order in which the axes at the end of a chain lie in its source."""
    view = _view(shape, written, steps, None)
    axes = view.axes() if view else None
    if view is None or axes is None:
        return None
    order = sorted((axis for axis, runs in enumerate(axes) if runs), key=lambda axis: -axes[axis][0][1])
    return _unless_identity(views.arrangement(view.shape, order, _stored(shape, written)))


@lru_cache(maxsize=4096)
def _writer_order(shape: Shape, steps: tuple[Op, ...], read: Perm | None) -> Perm | None:
    """Return the order in which the reader of a chain meets the axes of its source."""
    view = _view(shape, None, steps, read)
    if view is None:
        return None
    strides = views.strides(shape)

    def position(axis: int) -> int:
        return next(i for i, (count, stride) in enumerate(view.runs) if stride <= strides[axis] < stride * count)

    order = sorted((axis for axis, dim in enumerate(shape) if dim > 1), key=position)
    return _unless_identity(views.arrangement(shape, order, view.shape))


def _unless_identity(perm: Perm) -> Perm | None:
    return None if perm == tuple(range(len(perm))) else perm
