"""Resizing. Importers state any mode as a table of taps, and lowering recognises the tables that the device has."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from ncc.compiler.bounds import Bounds
from ncc.compiler.graph import Array, DType, Op, Shape, Value
from ncc.compiler.ops.operands import require_float
from ncc.compiler.ops.reduction import weighted_sums
from ncc.compiler.records import NamedTuple, frozen


class Taps(NamedTuple):
    """Along `axis`, output `i` is the sum over `t` of `weights[i, t] * x[indices[i, t]]`. Indices lie in range."""

    axis: int
    indices: Array
    weights: Array

    def apply(self, x: Array) -> Array:
        trailing = [1] * (x.ndim - self.axis - 1)
        total = np.float32(0)
        for indices, weights in zip(self.indices.T, self.weights.T.astype(np.float32)):
            total = total + np.take(x, indices, self.axis) * weights.reshape(-1, *trailing)
        return np.asarray(total)


@frozen(eq=False)
class Interpolate(Op):
    """Any separable resize: each table in turn, on distinct axes."""

    tables: tuple[Taps, ...]

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        sizes = {table.axis: len(table.indices) for table in self.tables}
        return tuple(sizes.get(axis, dim) for axis, dim in enumerate(x.shape)), require_float(x)

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        for table in self.tables:
            x = table.apply(x)
        return x

    def bounds(self, *inputs: Value) -> Bounds:
        found = inputs[0].bounds
        for table in self.tables:
            found = weighted_sums(found, table.weights, (1,))
        return found

    def __repr__(self) -> str:
        return f"Interpolate({', '.join(f'axis {t.axis} by {t.indices.shape[1]} taps' for t in self.tables)})"


class ResizeMode(Enum):
    """The modes that have device tests."""

    NEAREST_FLOOR = auto()
    NEAREST_HALF_PIXEL = auto()
    LINEAR_ASYMMETRIC = auto()
    LINEAR_ALIGN_CORNERS = auto()

    def taps(self, axis: int, old: int, new: int) -> Taps:
        """Return the mode's table, in exact arithmetic."""
        position = np.arange(new)[:, None]
        if self is ResizeMode.NEAREST_FLOOR:
            return Taps(axis, position * old // new, np.ones((new, 1)))
        if self is ResizeMode.NEAREST_HALF_PIXEL:
            return Taps(axis, (2 * position + 1) * old // (2 * new), np.ones((new, 1)))
        above, below = (old, new) if self is ResizeMode.LINEAR_ASYMMETRIC else (old - 1, max(new - 1, 1))
        left, rest = np.divmod(position * above, below)
        return Taps(axis, np.minimum(left + np.arange(2), old - 1), np.hstack([1 - rest / below, rest / below]))


@frozen
class Resize(Op):
    """A resize of NCHW data to `size` that the device does in one stage."""

    mode: ResizeMode
    size: tuple[int, int]

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        assert x.rank == 4
        return (*x.shape[:2], *self.size), require_float(x)

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        for axis, new in enumerate(self.size, 2):
            x = self.mode.taps(axis, x.shape[axis], new).apply(x)
        return x

    def bounds(self, *inputs: Value) -> Bounds:
        return inputs[0].bounds.fractional()
