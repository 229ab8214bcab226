"""Float inputs that become indices. fp16 has no odd number above 2,048, and the firmware converts FP32 only to fp16.

Such an input has to arrive as integers, so the host does the rounding that the model would.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np

from ncc.compiler import ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.errors import NodeError, UnsupportedError, printable, quoted
from ncc.compiler.graph import DType, Graph, Op, Port, Value, ancestors
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.compiler.packing import EXACT_INTEGERS
from ncc.passes.driver import refusal
from ncc.passes.precision.following import is_move, unmoved
from ncc.passes.precision.positions import adds_places

Rounding = Literal["truncate", "floor", "ceil", "nearest", "refuse"]  # what the host does with a fraction

_TO_INTEGER = ops.Cast(DType.INT)
_ROUNDINGS: dict[Op | None, Rounding] = {
    _TO_INTEGER: "truncate",
    ops.Unary(UnaryFn.FLOOR): "floor",
    ops.Unary(UnaryFn.CEIL): "ceil",
    ops.Unary(UnaryFn.ROUND): "nearest",
    ops.Unary(UnaryFn.ROUND_AWAY): "refuse",
}
_DIVISIONS = (BinaryFn.DIV, BinaryFn.FLOOR_DIV)
_REMAINDERS = (BinaryFn.FLOOR_MOD, BinaryFn.TRUNC_MOD)
_ARITHMETIC = (BinaryFn.ADD, BinaryFn.SUB, BinaryFn.MUL, BinaryFn.MAX, BinaryFn.MIN, *_DIVISIONS, *_REMAINDERS)
_SMOOTH = 0.005  # of a table's peak: the most that it may change over the rows that fp16 cannot tell apart
_FEWEST_IDS = 4  # an input that spans less is a share of the table


def integer_inputs(graph: Graph, ports: Collection[Port]) -> dict[Port, Rounding]:
    """Return those of the float `ports` that are to arrive as integers. Refuse one that has to, and cannot."""
    needs = _needs(graph)
    if not needs and not any(node.op == _TO_INTEGER for node in graph.nodes):
        return {}
    found: dict[Port, Rounding] = {}
    for port in ports:
        uses = _Uses(graph, port.value)
        looked_up = [node for node in uses.ends if node in needs]
        is_large = any(x in needs and needs[x].peak > EXACT_INTEGERS + 1 for x in uses.fractional - uses.placed)
        loses_nothing = uses.rounding == "truncate" or (uses.rounding == "floor" and uses.is_hashed)
        if is_large and not _only_smooth_tables(graph, uses.ends):
            if uses.other or (needs[port.value].peak < _FEWEST_IDS and not uses.meets_others):
                raise _refused(port, (looked_up or uses.ends)[0])
            found[port] = uses.rounding
        elif loses_nothing and not uses.other and (looked_up or not uses.is_compared):
            found[port] = uses.rounding
    return found


class _Uses:
    """What becomes of an input until the `ends` round or compare it. `other` tells whether its fractions go further."""

    def __init__(self, graph: Graph, source: Value) -> None:
        self.fractional, self.ends = {source}, list[Value]()
        self.placed = set[Value]()  # offsets from constant positions, which `positions` keeps apart
        self.is_compared = self.is_hashed = self.meets_others = self.other = False
        self._roundings = set[Rounding]()
        self._computed = set[Value]()  # would differ if the input were rounded first
        quotients = {_quotient(node) for node in graph.nodes}
        for node in graph.nodes:
            if not self.fractional.isdisjoint(node.inputs) and node not in quotients:
                self._visit(node, not self._computed.isdisjoint(node.inputs))
        self.other |= any(port.value in self.fractional for port in graph.outputs)

    @property
    def rounding(self) -> Rounding:
        """A comparison with a whole number is taken for the mask of ids that are cast."""
        only, *rest = self._roundings or {"refuse"}
        return "refuse" if rest or (self.is_compared and only != "truncate") else only

    def _visit(self, node: Value, is_computed: bool) -> None:
        if node.op in _ROUNDINGS or node.op == ops.Binary(BinaryFn.FLOOR_DIV):
            self.ends.append(node)
            is_floor = node.op == _TO_INTEGER and _wraps(unmoved(node.inputs[0]))
            self._roundings.add("refuse" if is_computed else "floor" if is_floor else _ROUNDINGS.get(node.op, "refuse"))
        elif node.dtype is DType.BOOL:
            self.ends.append(node)
            self.is_compared = True
            if is_computed or not all(map(_is_whole_constant, node.inputs[1:])):
                self._roundings.add("refuse")
        elif not _is_arithmetic(node):
            self.other = True
        else:
            self.meets_others |= any(x.data is None and x not in self.fractional for x in node.inputs)
            self.fractional.add(node)
            if adds_places(node) or not self.placed.isdisjoint(node.inputs):
                self.placed.add(node)
            if not is_computed and _wraps(node):
                self.is_hashed = True
                self._roundings.add("floor")
            elif node.op == ops.Binary(BinaryFn.TRUNC_MOD) and _is_whole_constant(node.inputs[1]) and not is_computed:
                self._roundings.add("truncate")
            elif is_computed or not _commutes_with_rounding(node):
                self._computed.add(node)


def _is_whole_constant(x: Value) -> bool:
    return x.data is not None and x.bounds.whole


def _quotient(node: Value) -> Value | None:
    """Return `x / n`, if the node is `x - floor(x / n) * n` for a whole number, as PyTorch spells a remainder."""
    match node:
        case Value(ops.Binary(BinaryFn.SUB), [x, Value(ops.Binary(BinaryFn.MUL), [rounded, n])]):
            match rounded:
                case Value(ops.Unary(UnaryFn.FLOOR), [Value(ops.Binary(BinaryFn.DIV), [same, divisor]) as quotient]):
                    is_one_number = _is_whole_constant(n) and 0 < n.bounds.low == n.bounds.high
                    return quotient if same is x and is_one_number and n.bounds == divisor.bounds else None
    return None


def _wraps(node: Value) -> bool:
    """Tell whether the node is a remainder that is never negative."""
    if node.op == ops.Binary(BinaryFn.FLOOR_MOD):
        return _is_whole_constant(node.inputs[1]) and node.inputs[1].bounds.low > 0
    return _quotient(node) is not None


def _is_arithmetic(node: Value) -> bool:
    """Tell whether `whole_numbers` can compute the node in integers."""
    match node.op:
        case ops.Binary(BinaryFn.DIV):
            return node.inputs[1].data is not None
        case ops.Binary(fn):
            return fn in _ARITHMETIC
        case ops.Unary(fn):
            return fn in (UnaryFn.RELU, UnaryFn.ABS, UnaryFn.NEG) or node.op in _ROUNDINGS
        case ops.Power(exponent=exponent):
            return exponent == 1
    return isinstance(node.op, ops.Movement | ops.Clip | ops.Select | ops.Cast)


def _commutes_with_rounding(node: Value) -> bool:
    match node.op:
        case ops.Clip() as clip:
            return clip.image(Bounds(whole=True)).whole
        case ops.Binary(BinaryFn.MAX | BinaryFn.MIN):
            return any(map(_is_whole_constant, node.inputs))
    return node.op == ops.RELU or isinstance(node.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Gather | ops.Tile)


def _look_ups(graph: Graph) -> Iterator[tuple[Value, Value, Bounds]]:
    """Yield each gather and each one-hot code, with its index and the values that this may take."""
    for node in graph.nodes:
        if isinstance(node.op, ops.Gather) and node.inputs[1].data is None:
            yield node, node.inputs[1], Bounds(0, node.inputs[0].shape[node.op.axis] - 1)
        elif node.op == ops.Binary(BinaryFn.EQUAL):
            for index, every in (node.inputs, node.inputs[::-1]):
                if every.data is not None and every.size > EXACT_INTEGERS and every.bounds.whole:
                    yield node, index, every.bounds


def _needs(graph: Graph) -> dict[Value, Bounds]:
    """Return the range of each value from which an index is computed, if that index is to reach its whole table."""
    needs: dict[Value, Bounds] = {}

    def add(x: Value, reach: Bounds) -> None:
        if x.data is None and x.dtype is not DType.BOOL:
            needs[x] = Bounds.hull([reach, needs.get(x, reach)])

    for _, index, reach in _look_ups(graph):
        add(index, reach)
    for node in reversed(graph.nodes if needs else ()):
        if node in needs and (_is_arithmetic(node) or (isinstance(node.op, ops.Reduce) and node.dtype is DType.INT)):
            own = needs[node].maximum(Bounds.of(node.bounds.low)).minimum(Bounds.of(node.bounds.high))
            for place, x in enumerate(node.inputs[:1] if isinstance(node.op, ops.Gather) else node.inputs):
                add(x, _operand_reach(node, place, own))
    return needs


def _operand_reach(node: Value, place: int, reach: Bounds) -> Bounds:
    if not isinstance(node.op, ops.Binary):
        return reach
    fn, other = node.op.fn, node.inputs[1 - place]
    if other.data is None:
        is_minor = fn is BinaryFn.ADD and _stride(other) > _stride(node.inputs[place])
        return Bounds(0, min(reach.peak, _stride(other))) if is_minor else reach
    if fn is BinaryFn.MUL:
        strides = np.unique(np.abs(other.data[other.data != 0]))  # of several axes, where there are several
        return Bounds(0, float((np.append(strides[1:], reach.peak) / strides).max(initial=0)))
    if fn in _DIVISIONS and reach.peak > EXACT_INTEGERS:  # else the operand is a measure, which is put in a few bins
        return reach * other.bounds
    if fn is BinaryFn.SUB and place:
        return other.bounds - reach
    if fn in (BinaryFn.ADD, BinaryFn.SUB):
        starts = np.unique(other.data) * (1 if fn is BinaryFn.ADD else -1)
        if starts.size == 1:
            return reach - Bounds.of(starts)
        return Bounds(0, float(np.diff(starts, append=max(reach.high, starts[-1])).max()))  # a field's share, or a step
    return reach


def _stride(x: Value) -> float:
    """Return the step of a flat index's major part, such as the width in `row * width`."""

    def terms(node: Value) -> tuple[Value, ...]:
        if node.op == ops.Binary(BinaryFn.ADD):
            return node.inputs
        return node.inputs[:1] if is_move(node) or isinstance(node.op, ops.Cast) else ()

    def factor(term: Value) -> float:
        factors = term.inputs if term.op == ops.Binary(BinaryFn.MUL) else ()
        return next((each.bounds.peak for each in factors if each.data is not None), 1)

    return min((factor(term) for term in ancestors([x], terms) if term.data is None and not terms(term)), default=1)


def _only_smooth_tables(graph: Graph, ends: Collection[Value]) -> bool:
    """In a curve that is sampled finely, a neighbouring row is as good as the right one."""

    def is_smooth(node: Value) -> bool:
        table = node.inputs[0].data
        if not isinstance(node.op, ops.Gather) or table is None or table.dtype.kind != "f":
            return False
        rows = math.ceil(table.shape[node.op.axis] / EXACT_INTEGERS)
        return bool(rows * np.abs(np.diff(table, axis=node.op.axis)).max(initial=0) <= _SMOOTH * np.abs(table).max())

    def sources(x: Value) -> tuple[Value, ...]:
        return x.inputs if _is_arithmetic(x) else ()

    return all(is_smooth(node) for node, index, _ in _look_ups(graph) if {node, *ancestors([index], sources)} & {*ends})


def _refused(port: Port, rounding: Value) -> UnsupportedError:
    whole, small = (f"--input-type {shlex.quote(printable(f'{port.name}={kind}'))}" for kind in ("u16", "fp16"))
    error = NodeError(
        f"it makes indices above {EXACT_INTEGERS:,} of input {quoted(port.name)}, whose fractions the model needs too, "
        "and fp16 has no odd number of that size",
        fix=f"give the indices an integer input of their own. Or use {whole} if the input holds only whole numbers "
        f"up to 65,535, or {small} if the indices stay small or may be off by a few",
    )
    return UnsupportedError([refusal(rounding, error)])
