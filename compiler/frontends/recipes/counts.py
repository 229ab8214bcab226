"""Following a number of rows through shape arithmetic.

A count has a bound, so a small tensor that is computed from it can be worked out for every count that there could be.
That table tells what is constant after all, what equals the count, and how large a size can get.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.builder import Builder, Proxy
from ncc.compiler.frontends.importing.operands import known_integer, known_integers
from ncc.compiler.graph import Array, DType, Op, Value
from ncc.compiler.ops.stacking import stacked
from ncc.compiler.records import frozen

_MOST_FOLLOWED = 2 * limits.MAX_TENSOR_RANK  # elements, as in the pads of a tensor


@frozen(eq=False)
class Count(Proxy):
    """A tensor that is `table[n]` when the run-time integer `tally` is `n`. `rows` are those whose size it began as."""

    tally: Value
    table: Array
    rows: Any = None

    def bounds(self, *inputs: Value) -> Bounds:
        return Bounds.of(self.table)

    def changed(self, change: Callable[[Array], Array]) -> int | Count:
        """Return a size that is computed from this one."""
        return self.with_table(change(self.table))

    def with_table(self, table: Array) -> int | Count:
        return int(table[0]) if (table == table[0]).all() else replace(self, table=table)

    def as_value(self, b: Builder) -> Value:
        if (self.table == self.table[:1]).all():
            return b.constant(self.table[0])
        return Value(self.table.shape[1:], DType.of(self.table.dtype), self, (self.tally,), None, b.origins)

    def computed(self, b: Builder) -> Value:
        """Return the tensor as the blob computes it."""
        if self not in b.notes:
            shape = self.table.shape[1:]
            if self.table.dtype.kind == "i" and np.array_equal(self.table.ravel(), np.arange(len(self.table))):
                b.notes[self] = b.reshape(self.tally, shape)
            else:
                b.notes[self] = b.emit(ops.Gather(0), b.constant(self.table), b.reshape(self.tally, ()))
        return b.notes[self]

    def apply(self, b: Builder, op: Op, inputs: Sequence[Value]) -> Value:
        tallies = {x.op.tally if isinstance(x.op, Count) else None for x in inputs if x.data is None}
        whole = stacked(op, len(self.table))
        if whole and tallies == {self.tally} and (not isinstance(op, ops.Gather) or inputs[1].data is not None):
            shape, dtype = op.infer(*inputs)
            if np.prod(shape) <= _MOST_FOLLOWED and max(x.size for x in inputs) <= _MOST_FOLLOWED:
                with np.errstate(all="ignore"):
                    table = whole.evaluate(*self._tables(op, inputs)).astype(dtype.numpy)
                return replace(self, table=table).as_value(b)
        return b.emit(op, *(computed(b, x) for x in inputs))

    def _tables(self, op: Op, inputs: Sequence[Value]) -> list[Array]:
        tables = [
            x.op.table if isinstance(x.op, Count) else np.broadcast_to(np.asarray(x.data), (len(self.table), *x.shape))
            for x in inputs
        ]
        return [tables[0], tables[1][0]] if isinstance(op, ops.Gather) else tables


Size = int | Count


def computed(b: Builder, x: Value) -> Value:
    return x.op.computed(b) if isinstance(x.op, Count) else x


def count_up_to(b: Builder, tally: Value, most: int) -> Count:
    """Start to follow a run-time integer that lies between 0 and `most`."""
    return Count(b.reshape(tally, (1,)), np.arange(most + 1))


def vector_of(b: Builder, sizes: Sequence[Size]) -> Value:
    """Return sizes, of which all that are counted have one tally, as a vector."""
    count = next((size for size in sizes if isinstance(size, Count)), None)
    if count is None:
        return b.constant(np.array(sizes), DType.INT)
    columns = np.broadcast_arrays(*(size.table if isinstance(size, Count) else size for size in sizes))
    return replace(count, table=np.stack(columns, 1)).as_value(b)


def known_sizes(b: Builder, x: Value, role: str, count: int | None = None) -> list[Size]:
    """Return the elements of an integer operand. One that is not a constant must be a count, or have a bound."""
    if x.dtype is DType.INT and x.data is None and count in (None, x.size) and x.size <= _MOST_FOLLOWED:
        if isinstance(x.op, Count):
            return [x.op.with_table(column) for column in x.op.table.reshape(-1, x.size).T]
        elements = _elements(b, x)
        if not isinstance(x.op, Proxy) and all(
            element.bounds.within(0, limits.MAX_FOLDED_ELEMENTS) for element in elements if element.data is None
        ):
            return [
                count_up_to(b, element, int(element.bounds.high)) if element.data is None else element.data.item()
                for element in elements
            ]
    return list(known_integers(b, x, role, count))


def known_size(b: Builder, x: Value, role: str) -> Size:
    return known_integer(b, x, role) if x.data is not None else known_sizes(b, x, role, 1)[0]


def _elements(b: Builder, x: Value) -> list[Value]:
    """Take a list of sizes apart again, so that those that are constants show."""
    if x.size > 1 and (isinstance(x.op, ops.Reshape) or x.op == ops.Concat(0)):
        return [element for part in x.inputs for element in _elements(b, part)]
    return [b.slice(b.reshape(x, (-1,)), 0, index, index + 1) for index in range(x.size)]
