"""Weighted sums other than blurs and reductions, as the taps that each of their elements sees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.evaluator import evaluate_from
from ncc.compiler.graph import Array, DType, Op, Value, ancestors
from ncc.compiler.ops import BinaryFn
from ncc.compiler.records import frozen
from ncc.passes.affine import Affine, scalar
from ncc.passes.precision.following import is_move, stacked
from ncc.passes.windows import windows

_MOST_NODES = 512  # in a sum of copies
_MOST_COPIES = 128
_MOST_RUNNING_TAPS = 2**18  # beyond which a running mean is left to `levels`
_ADD = ops.Binary(BinaryFn.ADD)

Taps = Callable[[Builder, Value], Value]
_Copy = tuple[Taps, float]  # how to make it of the source, and its weight


@frozen(eq=False)
class Mix(Op):
    """`node`, as the sum along the first axis of `weights * taps(source)`. It is never part of a graph."""

    node: Value
    source: Value
    taps: Taps
    weights: Array

    def evaluate(self, *inputs: Array) -> Array:
        return evaluate_from({self.source: inputs[0]}, [self.node])[0]


def as_mix(node: Value) -> Value | None:
    """Return the node as a `Mix`, if it is a weighted sum of one tensor."""
    match node.op, node.inputs:
        case ops.Conv() as op, [x, weights, bias] if _are_shares(weights) and scalar(bias) == 0:
            return _step(node, x, *_convolution(op, node.rank, weights))
        case ops.MatMul(), [x, matrix] if _is_one_matrix(matrix):
            return _along(node, x, _table(node.rank - 1, matrix, transposed=True))
        case ops.MatMul(), [matrix, x] if _is_one_matrix(matrix):
            return _along(node, x, _table(node.rank - 2, matrix, transposed=False))
        case ops.CumSum(axis), [x] if x.dtype is DType.FLOAT and x.size * x.shape[axis] <= _MOST_RUNNING_TAPS:
            earlier_ones = np.tri(x.shape[axis])
            return _along(node, x, ops.Taps(axis, np.indices(earlier_ones.shape)[1], earlier_ones))
        case ops.Interpolate([*earlier, last]), [x]:
            x = Builder().emit(ops.Interpolate(tuple(earlier)), x) if earlier else x
            return _along(Builder().emit(ops.Interpolate((last,)), x), x, last)
    return _sum_of_copies(node) if node.op == _ADD or isinstance(node.op, ops.Concat) else None


def _step(node: Value, source: Value, taps: Taps, weights: Array) -> Value:
    return Value(node.shape, DType.FLOAT, Mix(node, source, taps, weights), (source,))


def _are_shares(weights: Value) -> bool:
    return weights.data is not None and weights.bounds.low >= 0 and weights.bounds.high > 0


def _is_one_matrix(x: Value) -> bool:
    return _are_shares(x) and x.size == x.shape[-2] * x.shape[-1]


def _table(axis: int, matrix: Value, transposed: bool) -> ops.Taps:
    assert matrix.data is not None
    rows = matrix.data.reshape(matrix.shape[-2:])
    rows = rows.T if transposed else rows
    indices = np.argsort(rows == 0, axis=1, kind="stable")[:, : np.count_nonzero(rows, axis=1).max()]
    return ops.Taps(axis, indices, np.take_along_axis(rows, indices, 1))


def _along(node: Value, source: Value, table: ops.Taps) -> Value:
    axis = table.axis

    def taps(b: Builder, x: Value) -> Value:
        seen = b.emit(ops.Gather(axis), x, b.constant(table.indices.T))
        return b.transpose(seen, (axis, *range(axis), *range(axis + 1, seen.rank)))

    shape = [dim if index == axis else 1 for index, dim in enumerate(node.shape)]
    return _step(node, source, taps, table.weights.T.reshape(-1, *shape))


def _convolution(op: ops.Conv, rank: int, weights: Value) -> tuple[Taps, Array]:
    """Each output channel sees a window of every channel in its group."""
    assert weights.data is not None
    outputs, per_group, *kernel = weights.shape

    def taps(b: Builder, x: Value) -> Value:
        seen = stacked(b, x, windows(op, x, kernel))
        length, batch, _, *plane = seen.shape
        grouped = b.transpose(b.reshape(seen, (length, batch, op.groups, per_group, -1)), (3, 0, 1, 2, 4))
        rows = b.reshape(grouped, (per_group * length * batch, op.groups, 1, -1))
        repeated = b.broadcast(rows, (*rows.shape[:2], outputs // op.groups, rows.shape[3]))
        return b.reshape(repeated, (-1, batch, outputs, *plane))

    return taps, weights.data.reshape(outputs, -1).T.reshape(-1, 1, outputs, *[1] * (rank - 2))


def is_fixed_move(node: Value) -> bool:
    """Tell whether each element of the node is a zero or an element of its first operand, known when compiling."""
    is_plain = is_move(node) or (isinstance(node.op, ops.Pad) and not node.op.value)
    return is_plain and all(x.data is not None for x in node.inputs[1:])


def _linear_operands(node: Value) -> Sequence[Value]:
    if node.op == _ADD or isinstance(node.op, ops.Concat):
        return node.inputs
    if isinstance(node.op, Affine):
        return node.inputs[:1] if (scalar(node.inputs[1]) or 0) > 0 and scalar(node.inputs[2]) == 0 else ()
    return node.inputs[:1] if is_fixed_move(node) else ()


def _sum_of_copies(node: Value) -> Value | None:
    """The source is the nearest tensor through which all paths lead."""
    visits = count()
    nodes = ancestors([node], lambda x: _linear_operands(x) if next(visits) < _MOST_NODES else ())
    if len(nodes) > _MOST_NODES:
        return None
    pending, inside = {node}, list[Value]()
    for x in reversed(nodes):
        if pending == {x} and x is not node:
            copies = _copies(x, inside[::-1])
            return _step(node, x, *_stack(node, copies)) if copies and x.data is None else None
        if not _linear_operands(x):
            break
        pending = pending - {x} | set(_linear_operands(x))
        inside.append(x)
    return None


def _copies(source: Value, nodes: Sequence[Value]) -> list[_Copy]:
    def redo(node: Value, parts: Sequence[_Copy], b: Builder, x: Value) -> Value:
        assert node.op is not None
        operands = [b.broadcast(make(b, x), old.shape) for (make, _), old in zip(parts, node.inputs)]
        return b.emit(node.op, *operands, *node.inputs[len(parts) :])

    found: dict[Value, list[_Copy]] = {source: [(lambda _, x: x, 1.0)]}
    for node in nodes:
        each = [found[x] for x in _linear_operands(node)]
        if node.op == _ADD:
            found[node] = each[0] + each[1]
        elif isinstance(node.op, Affine):
            found[node] = [(make, weight * node.inputs[1].bounds.low) for make, weight in each[0]]
        elif all([weight for _, weight in other] == [weight for _, weight in each[0]] for other in each):
            found[node] = [(partial(redo, node, parts), parts[0][1]) for parts in zip(*each)]
        if not 0 < len(found.get(node, ())) <= _MOST_COPIES:
            return []
    return found[nodes[-1]]


def _stack(node: Value, copies: Sequence[_Copy]) -> tuple[Taps, Array]:
    def taps(b: Builder, x: Value) -> Value:
        return b.concat([b.broadcast(make(b, x), (1, *node.shape)) for make, _ in copies], 0)

    return taps, np.reshape([weight for _, weight in copies], (-1, *[1] * node.rank))
