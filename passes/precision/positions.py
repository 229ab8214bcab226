"""Positions in a picture that are a constant plus a run-time offset, as in a warp by optical flow.

At pixel 640, fp16 has steps of half a pixel. So the constant stays apart, until the position is split into an index
and a fraction, which are then as exact as the offset.
"""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler import ops
from ncc.compiler.graph import DType, Graph, Op, Value, ancestors
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.compiler.records import NamedTuple
from ncc.passes.affine import ROUNDINGS, Affine
from ncc.passes.driver import PassOptions
from ncc.passes.precision.following import Rebuilder, is_move, moved

_FLOOR, _CEIL = ops.Unary(UnaryFn.FLOOR), ops.Unary(UnaryFn.CEIL)
_TO_INTEGER = ops.Cast(DType.INT)


class _Position(NamedTuple):
    """`base + offset`. Both are floats, whatever the type of the node, and the base is a constant."""

    base: Value
    offset: Value


def keep_positions_apart(graph: Graph, options: PassOptions) -> Graph:
    indices = [node.inputs[1] for node in graph.nodes if isinstance(node.op, ops.Gather) and node.inputs[1].op]
    grids = {node for node in ancestors(indices, _arithmetic_operands) if adds_places(node)}
    if not grids:
        return graph
    follower = _Follower(grids)
    return follower.b.rebuild(graph, follower.visit)


def _arithmetic_operands(node: Value) -> Sequence[Value]:
    passes = isinstance(node.op, Affine | ops.Binary | ops.Clip | ops.Cast | ops.Concat | ops.Select)
    return node.inputs if passes or is_move(node) or node.op in (*ROUNDINGS, ops.RELU) else ()


def adds_places(node: Value) -> bool:
    adds = isinstance(node.op, ops.Concat) or node.op in (ops.Binary(BinaryFn.ADD), ops.Binary(BinaryFn.SUB))
    addends = node.inputs[2:] if isinstance(node.op, Affine) else node.inputs if adds else ()
    return node.dtype is DType.FLOAT and any(x.data is not None and x.size > 1 for x in addends)


class _Follower:
    def __init__(self, grids: set[Value]) -> None:
        self.b = Rebuilder()
        self._grids = grids
        self._positions: dict[Value, _Position] = {}

    def visit(self, node: Value) -> Value | None:
        b = self.b
        if node not in self._grids and not any(x in self._positions for x in node.inputs):
            return None
        if isinstance(node.op, ops.Binary) and node.op.fn in ops.COMPARISONS and node.inputs[0].dtype is DType.FLOAT:
            base, offset = self._combined(BinaryFn.SUB, *node.inputs)
            return b.binary(node.op.fn, offset, b.sub(0, base))
        if (position := self._follow(node)) is None:
            return None
        self._positions[node] = position
        if node.op == _TO_INTEGER:
            return b.add(b.cast(position.offset, DType.INT), b.cast(position.base, DType.INT))
        return b.add(*position) if node.dtype is DType.FLOAT else None

    def _position(self, x: Value) -> _Position:
        if x in self._positions:
            return self._positions[x]
        itself, zero = self.b.cast(self.b.copy_of(x), DType.FLOAT), self.b.zeros((1,) * x.rank)
        return _Position(zero, itself) if x.data is None else _Position(itself, zero)

    def _follow(self, node: Value) -> _Position | None:
        b, (x, *others) = self.b, node.inputs
        if node.dtype is DType.INT and node.op != _TO_INTEGER and any(y.data is None for y in others):
            return None  # an index into several axes, which is exact and never becomes a float again
        base, offset = self._position(x)
        match node.op:
            case Affine():
                return _Position(b.add(b.mul(base, others[0]), others[1]), b.mul(offset, others[0]))
            case ops.Binary(BinaryFn.ADD | BinaryFn.SUB as fn):
                return self._combined(fn, x, *others)
            case ops.Binary(BinaryFn.MUL | BinaryFn.DIV as fn) if others[0].data is not None and x.dtype is DType.FLOAT:
                return _Position(b.binary(fn, base, others[0]), b.binary(fn, offset, others[0]))
            case ops.Binary(BinaryFn.MAX | BinaryFn.MIN as fn) if x.data is not None or others[0].data is not None:
                limit, limited = node.inputs if x.data is not None else node.inputs[::-1]
                return self._limited(self._position(limited), fn, b.cast(limit, DType.FLOAT))
            case ops.Clip(low, high):
                return self._limited(
                    self._limited(_Position(base, offset), BinaryFn.MAX, b.constant(float(low))),
                    BinaryFn.MIN,
                    b.constant(float(high)),
                )
            case ops.Unary(UnaryFn.RELU):
                return self._limited(_Position(base, offset), BinaryFn.MAX, b.constant(0.0))
            case ops.Cast(DType.FLOAT):
                return _Position(base, offset)
            case op if op and op in (_TO_INTEGER, _FLOOR, _CEIL, ops.Unary(UnaryFn.ROUND)):
                return _Position(base, offset) if x.bounds.whole else self._rounded(base, offset, op)
            case ops.Concat(axis):
                sides = zip(*map(self._position, node.inputs))
                return _Position(
                    *(b.concat([b.broadcast(p, y.shape) for p, y in zip(side, node.inputs)], axis) for side in sides)
                )
        is_fixed_move = is_move(node) and all(y.data is not None for y in others)
        return _Position(moved(b, node, base), moved(b, node, offset)) if is_fixed_move else None

    def _combined(self, fn: BinaryFn, left: Value, right: Value) -> _Position:
        first, second = self._position(left), self._position(right)
        offset = first.offset if right.data is not None else self.b.binary(fn, first.offset, second.offset)
        return _Position(self.b.binary(fn, first.base, second.base), offset)

    def _limited(self, position: _Position, fn: BinaryFn, limit: Value) -> _Position:
        """The base is limited first, so that the offset is small wherever the limit acts."""
        if limit.bounds.peak > FP16_MAX:
            return position
        b, base = self.b, self.b.binary(fn, position.base, limit)
        return _Position(base, b.binary(fn, b.add(position.offset, b.sub(position.base, base)), b.sub(limit, base)))

    def _rounded(self, base: Value, offset: Value, op: Op) -> _Position:
        """The base becomes an even number, which leaves ties as they were."""
        b = self.b
        even = b.mul(b.unary(UnaryFn.ROUND, b.mul(base, 0.5)), 2)
        rest = b.add(offset, b.sub(base, even))
        if op != _TO_INTEGER:
            return _Position(even, b.emit(op, rest))
        is_negative = b.binary(BinaryFn.LESS, rest, b.sub(0, even))
        return _Position(even, b.select(is_negative, b.emit(_CEIL, rest), b.emit(_FLOOR, rest)))
