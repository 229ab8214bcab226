"""Which places along an axis hold a row, where the number of rows depends on the data.

Such a tensor has as many places as it could have rows, and a mask marks those in use. The rows keep their order, but
need not be next to each other, so that filtering costs nothing until they have to be packed.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.recipes.counts import Count, count_up_to
from ncc.compiler.graph import Array, DType, Value
from ncc.compiler.ops import BinaryFn
from ncc.compiler.packing import count_marked, marked_first

LEAST_PLACES = 2  # an axis of size 1 cannot be told from one that broadcasts
_LONGEST_TRACE = 16


@dataclass(eq=False)
class Rows:
    """A row's *number* is what the model sees: how many rows come before it. Its *place* is where it lies."""

    mask: Value
    _count: Count
    is_packed: bool  # whether the rows fill the first places
    family: int = 0  # of the suppression that gave them
    _ranks: Value | None = None
    _orders: dict[int, Value] = field(default_factory=dict)

    @staticmethod
    def marked(b: Builder, mask: Value, most: int, is_packed: bool = False, family: int = 0) -> Rows:
        return Rows(mask, count_up_to(b, count_marked(b, mask), most), is_packed, family)

    @staticmethod
    def first(b: Builder, count: Count) -> Rows:
        """Return packed rows, as many as a size says."""
        count = replace(count, table=np.maximum(count.table, 0))
        key = count.tally, count.table.tobytes()
        if key not in b.notes:
            places = np.arange(max(count.table.max(), LEAST_PLACES))
            taken = b.binary(BinaryFn.GREATER_EQUAL, count.computed(b), places + 1)
            b.notes[key] = Rows(taken, count, is_packed=True)
        return b.notes[key]

    @staticmethod
    def of(b: Builder, count: Count) -> Rows:
        """Return rows for a new tensor. Those that the size was read from spare it a move when the two meet."""
        return count.rows if count.rows and count.rows.number(count) else Rows.first(b, count)

    @property
    def size(self) -> int:
        return self.mask.size

    @property
    def count(self) -> Count:
        return replace(self._count, rows=self)

    @property
    def most(self) -> int:
        return int(self._count.table.max())

    def number(self, count: Count) -> bool:
        """Whether there are always that many."""
        return count.tally is self._count.tally and np.array_equal(count.table, self._count.table)

    def numbers(self, b: Builder, places: Value) -> Value:
        """Return the numbers of the rows in these places."""
        if self.is_packed:
            return places
        if self._ranks is None:
            totals = b.emit(ops.CumSum(0), b.cast(b.slice(self.mask, 0, 0, -1), DType.INT))
            self._ranks = b.concat([b.constant([0]), totals], 0)
        return b.emit(ops.Gather(0), self._ranks, places)

    def traced_places(self, b: Builder, numbers: Value) -> Value | None:
        """Return the places that the numbers were looked up from, if they have only been moved about since."""
        if self._ranks is None:
            return None
        places, are_places = _traced(b, numbers, self._ranks, {}, _LONGEST_TRACE)
        return places if are_places.all() else None

    def places(self, b: Builder, numbers: Value) -> Value:
        """Return the places of rows. A number past the last row gets some valid place."""
        last = max(self.most - 1, 0)
        if numbers.data is not None:
            numbers = b.constant(numbers.data.clip(0, last))
            last = int(b.known(numbers, "indices").max(initial=0))
        else:
            numbers = b.binary(BinaryFn.MIN, numbers, last)
        if self.is_packed:
            return numbers
        if last not in self._orders:
            self._orders[last] = marked_first(b, self.mask, last + 1)
        return picked(b, self._orders[last], numbers, 0)


def picked(b: Builder, data: Value, indices: Value, axis: int) -> Value:
    """Gather, unless that takes every place in order."""
    if indices.data is not None and np.array_equal(indices.data.ravel(), np.arange(data.shape[axis])):
        return b.reshape(data, (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))
    return b.emit(ops.Gather(axis), data, indices)


def _traced(
    b: Builder, x: Value, ranks: Value, done: dict[Value, tuple[Value, Array]], depth: int
) -> tuple[Value, Array]:
    """Return `x` with a place for each number that was looked up in `ranks`, and which elements those are."""
    if x.op == ops.Gather(0) and x.inputs[0] is ranks:
        return x.inputs[1], np.ones(x.shape, bool)
    if not depth or not isinstance(x.op, ops.REARRANGEMENTS):
        return x, np.zeros(x.shape, bool)
    if x not in done:
        if isinstance(x.op, ops.Gather):
            data, flags = _traced(b, x.inputs[0], ranks, done, depth - 1)
            indices = x.inputs[1].data
            if indices is None:
                flags, indices = np.asarray(flags.all(x.op.axis, keepdims=True)), np.zeros(x.inputs[1].shape, int)
            done[x] = b.emit(x.op, data, x.inputs[1]), x.op.evaluate(flags, indices)
        else:
            operands = [_traced(b, operand, ranks, done, depth - 1) for operand in x.inputs]
            done[x] = b.emit(x.op, *(value for value, _ in operands)), x.op.evaluate(*(flags for _, flags in operands))
    return done[x]
