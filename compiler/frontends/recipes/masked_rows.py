"""Tensors with a variable number of rows, and what each op does with them.

Importers see a value of the bound's shape. Whatever they build on it comes here, and is built again on the plain
tensor, with the mask kept beside it. An op that would mix the unused places into its result is refused.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.builder import Builder, Proxy
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import along
from ncc.compiler.frontends.importing.refusals import CUT_OUTPUT
from ncc.compiler.frontends.recipes.counts import Count, Size, computed, count_up_to
from ncc.compiler.frontends.recipes.rows import Rows, picked
from ncc.compiler.graph import DType, Op, Shape, Value, with_item
from ncc.compiler.limits import MAX_SEPARATE_SUPPRESSIONS
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn
from ncc.compiler.ops.stacking import ELEMENTWISE
from ncc.compiler.packing import count_marked
from ncc.compiler.records import frozen

_ON_PICTURES = (ops.Conv, ops.ConvTranspose, ops.Pool, ops.Lrn)
_EXTREMES = {
    DType.FLOAT: (-FP16_MAX, FP16_MAX),
    DType.INT: (-(2**31), 2**31 - 1),
    DType.UINT8: (0, 255),
    DType.BOOL: (0, 1),
}


@frozen(eq=False)
class Masked(Proxy):
    """The tensor `dense`, of which only `rows` exist along `axis`. The other places hold anything."""

    dense: Value
    axis: int
    rows: Rows

    def bounds(self, *inputs: Value) -> Bounds:
        return self.dense.bounds

    def apply(self, b: Builder, op: Op, inputs: Sequence[Value]) -> Value:
        operands = [computed(b, x) for x in inputs]
        if isinstance(op, ops.Gather):
            return _gathered(b, op.axis, *operands)
        if isinstance(op, ops.Concat) and op.axis == self.axis:
            return _joined(b, operands, op.axis)
        if isinstance(op, (*ELEMENTWISE, ops.Concat)):
            return _side_by_side(b, op, operands, self.axis)
        if isinstance(op, ops.Reshape):
            return self._reshaped(b, op.shape)
        if isinstance(op, ops.Reduce) and self.axis in op.axes:
            return self._reduced(b, op)
        first, *others = operands
        if first.op is not self or any(map(masking, others)) or not _leaves_alone(op, operands, self.axis):
            raise across_rows()
        axis = op.perm.index(self.axis) if isinstance(op, ops.Transpose) else self.axis
        return masked(b, b.emit(op, self.dense, *others), axis, self.rows)

    def neutral(self, fn: ReduceFn) -> float:
        """Return the number that changes nothing in a reduction."""
        low, high = _EXTREMES[self.dense.dtype]
        return {ReduceFn.MAX: low, ReduceFn.MIN: high, ReduceFn.PROD: 1}.get(fn, 0)

    def elsewhere(self, b: Builder, filler: Value | float) -> Value:
        """Return the plain tensor, with `filler` in the unused places."""
        return b.select(along(b, self.rows.mask, self.axis, self.dense.rank), self.dense, filler)

    def onto(self, b: Builder, rows: Rows) -> Value:
        """Return the plain tensor with each row in the place that other rows give to its number."""
        if rows is self.rows:
            return self.dense
        if row := _only_row(b, self.dense, self.axis):
            return b.broadcast(row, with_item(row.shape, self.axis, rows.size))
        numbers = rows.numbers(b, b.constant(np.arange(rows.size)))
        return picked(b, self.dense, self.rows.places(b, numbers), self.axis)

    def packed(self, b: Builder, size: int) -> Value:
        """Return the first `size` rows, and anything after the last."""
        return picked(b, self.dense, self.rows.places(b, b.constant(np.arange(size))), self.axis)

    def padded(self, b: Builder, size: int, filler: Value | float = 0) -> Value:
        rows = Rows.first(b, self.rows.count) if not self.rows.is_packed else self.rows
        used = b.concat([b.slice(rows.mask, 0, 0, size), b.zeros([max(size - rows.size, 0)], DType.BOOL)], 0)
        return b.select(along(b, used, self.axis, self.dense.rank), self.packed(b, size), filler)

    def places(self, b: Builder, numbers: Value) -> Value:
        """Return the places of the rows that indices name, which have rows of their own if the indices do."""
        inner = masking(numbers)
        places = self.rows.traced_places(b, inner.dense if inner else numbers)
        places = places or self.rows.places(b, _usable(b, numbers, self.rows.size))
        return masked(b, places, inner.axis, inner.rows) if inner else places

    def _reshaped(self, b: Builder, shape: Shape) -> Value:
        """Each row may also become several, as when the tensor is flattened, or several may become one."""
        result, before = b.reshape(self.dense, shape), math.prod(self.dense.shape[: self.axis])
        axis = next(axis for axis in range(len(shape)) if math.prod(shape[: axis + 1]) > before)
        outer, rest = divmod(before, math.prod(shape[:axis]))
        if not rest and not shape[axis] % (outer * self.rows.size):
            return masked(b, result, axis, _repeated(b, self.rows, outer, shape[axis] // outer // self.rows.size))
        if rest or outer > 1:
            raise across_rows()
        count, (group, rest) = self.rows.count, divmod(self.rows.size, shape[axis])
        if rest:
            raise across_rows()
        rows = Rows.first(b, replace(count, table=count.table // group))
        return masked(b, b.reshape(self.packed(b, rows.size * group), with_item(shape, axis, rows.size)), axis, rows)

    def _reduced(self, b: Builder, op: ops.Reduce) -> Value:
        if op.fn is not ReduceFn.MEAN:
            return b.emit(op, self.elsewhere(b, self.neutral(op.fn)))
        if self.dense.dtype is not DType.FLOAT:
            raise across_rows()
        # Divided first, so that the sum stays as small as the rows are.
        shares = b.div(self.dense, b.cast(self.rows.count.computed(b), DType.FLOAT))
        total = b.reduce(ReduceFn.SUM, replace(self, dense=shares).elsewhere(b, 0), [self.axis])
        return b.reduce(ReduceFn.MEAN, total, op.axes)


def masked(b: Builder, dense: Value, axis: int, rows: Rows) -> Value:
    assert dense.shape[axis] == rows.size
    if not dense.size:
        return dense
    return Value(dense.shape, dense.dtype, Masked(dense, axis, rows), (dense, rows.mask), None, b.origins)


def masking(x: Value) -> Masked | None:
    return x.op if isinstance(x.op, Masked) else None


def plain(x: Value) -> Value:
    """Return the tensor of the bound's size, whether or not all its rows exist."""
    return x.op.dense if isinstance(x.op, Masked) else x


def sizes_of(x: Value) -> list[Size]:
    inner = masking(x)
    return [inner.rows.count if inner and axis == inner.axis else dim for axis, dim in enumerate(x.shape)]


def across_rows() -> NodeError:
    return NodeError(
        "it works across an axis whose size depends on the data, in a way that fixed sizes cannot follow",
        fix=CUT_OUTPUT,
    )


def common_rows(b: Builder, operands: Sequence[Value], axes: Sequence[int]) -> tuple[Rows | None, list[Value]]:
    """Return the rows of operands that have equally many along their axes, and the plain tensors, row by row alike."""
    found = [inner for x in operands if (inner := masking(x))]
    if not found:
        return None, list(operands)
    rows = min(found, key=lambda inner: (_only_row(b, inner.dense, inner.axis) is not None, inner.rows.size)).rows
    return rows, [on_rows(b, x, axis, rows) for x, axis in zip(operands, axes)]


def on_rows(b: Builder, x: Value, axis: int, rows: Rows) -> Value:
    """Return the plain tensor with its rows in the places of these, or the one row that stands for them all."""
    inner = masking(x)
    found = inner.onto(b, rows) if inner and inner.axis == axis else None if inner else _only_row(b, x, axis)
    if found is None:
        raise across_rows()
    return found


def _only_row(b: Builder, x: Value, axis: int) -> Value | None:
    """Return the row that is in every place, if they are known to be the same."""
    if x.shape[axis] == 1:
        return x
    if x.data is not None:
        first = x.data.take([0], axis)
        return b.constant(first) if (x.data == first).all() else None
    if isinstance(x.op, ops.Tile) and x.inputs[0].shape[axis] == 1:
        return b.emit(ops.Tile(with_item(x.op.repeats, axis, 1)), *x.inputs)
    return None


def _side_by_side(b: Builder, op: Op, operands: Sequence[Value], axis: int) -> Value:
    if len({x.rank for x in operands}) > 1:
        op.infer(*operands)  # which refuses them
    rows, aligned = common_rows(b, operands, [axis] * len(operands))
    assert rows is not None
    if isinstance(op, ops.Concat):
        aligned = [b.broadcast(x, with_item(x.shape, axis, rows.size)) for x in aligned]
    return masked(b, b.emit(op, *aligned), axis, rows)


def _leaves_alone(op: Op, operands: Sequence[Value], axis: int) -> bool:
    """Whether the op treats each place along an axis of its first operand by itself."""
    match op:
        case ops.Slice(ranges):
            return ranges[axis] == range(operands[0].shape[axis])
        case ops.Tile(repeats):
            return repeats[axis] == 1
        case ops.Pad(widths):
            return not any(widths[axis])
        case ops.Softmax() | ops.TopK() | ops.CumSum():
            return op.axis != axis
        case ops.Reduce() | ops.Standardize():
            return axis not in op.axes
        case ops.Interpolate(tables):
            return all(table.axis != axis for table in tables)
        case ops.MatMul():
            right = operands[1]
            return axis == right.rank - 2 or (axis < right.rank - 2 and right.shape[axis] == 1)
    return isinstance(op, ops.Transpose) or (isinstance(op, _ON_PICTURES) and axis == 0)


def _repeated(b: Builder, rows: Rows, outer: int, inner: int) -> Rows:
    """Return the rows of a tensor [outer, rows, inner] that is flattened."""
    key = "repeated", rows, outer, inner
    if outer * inner > 1 and key not in b.notes:
        mask = b.reshape(b.broadcast(b.reshape(rows.mask, (-1, 1)), (outer, 1, inner)), (-1,))
        count = replace(rows.count, table=rows.count.table * outer * inner)
        b.notes[key] = Rows(mask, count, rows.is_packed and outer == 1)
    return b.notes.get(key, rows)


def _usable(b: Builder, indices: Value, size: int) -> Value:
    """Return plain indices that are valid in the unused places too."""
    inner = masking(indices)
    if inner is None:
        return indices
    if inner.dense.data is not None:
        return b.constant(inner.dense.data.clip(0, size - 1))
    if inner not in b.notes:
        b.notes[inner] = inner.elsewhere(b, 0)
    return b.notes[inner]


def _gathered(b: Builder, axis: int, data: Value, indices: Value) -> Value:
    table = masking(data)
    if table and table.axis == axis:
        indices, table = table.places(b, indices), None
        chosen = plain(indices)
    else:
        chosen = _usable(b, indices, data.shape[axis])
    inner, result = masking(indices), picked(b, plain(data), chosen, axis)
    if table and inner:
        raise across_rows()
    if table:
        return masked(b, result, table.axis + (indices.rank - 1) * (table.axis > axis), table.rows)
    return masked(b, result, axis + inner.axis, inner.rows) if inner else result


def _joined(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    inners = [masking(part) for part in parts]
    if any(inner and inner.axis != axis for inner in inners):
        raise across_rows()
    dense = b.concat([plain(part) for part in parts], axis)
    pieces = tuple(inner.rows if inner else part.shape[axis] for part, inner in zip(parts, inners))
    if pieces not in b.notes:
        b.notes[pieces] = _joined_rows(b, pieces)
    rows: Rows = b.notes[pieces]
    if rows.count.table.min() < rows.most:
        return masked(b, dense, axis, rows)
    # The sizes add up to a constant: this is padding, and the result has a fixed size again.
    if len(parts) == 2 and inners[0] and (filler := _only_row(b, plain(parts[1]), axis)):
        return inners[0].padded(b, rows.most, filler)
    return Masked(dense, axis, rows).packed(b, rows.most)


def _joined_rows(b: Builder, pieces: Sequence[Rows | int]) -> Rows:
    masks = [piece.mask if isinstance(piece, Rows) else b.constant(np.ones(piece, bool)) for piece in pieces]
    mask, fixed = b.concat(masks, 0), sum(piece for piece in pieces if isinstance(piece, int))
    variable = [piece for piece in pieces if isinstance(piece, Rows)]
    counts: list[Count] = [rows.count for rows in variable]
    if all(count.tally is counts[0].tally for count in counts):
        return Rows(mask, Count(counts[0].tally, np.sum([count.table for count in counts], 0) + fixed), is_packed=False)
    most = fixed + sum(rows.most for rows in variable)
    is_family = len({rows.family for rows in variable}) == 1 and variable[0].family
    if not is_family or fixed or not MAX_SEPARATE_SUPPRESSIONS < len(set(variable)) == len(variable):
        return Rows.marked(b, mask, most)
    # These suppressions will run as one, on one list of candidates, which bounds their rows together.
    most = b.nms_reach.candidates_among(most)
    return Rows(mask, count_up_to(b, b.binary(BinaryFn.MIN, count_marked(b, mask), most), most), is_packed=False)
