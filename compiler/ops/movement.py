"""Ops that move elements without changing them. They take any dtype."""

from __future__ import annotations

import math
from enum import Enum

import numpy as np

from ncc.compiler.bounds import Bounds
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import Array, DType, Op, Shape, Value
from ncc.compiler.ops.operands import common_dtype
from ncc.compiler.records import frozen


class Movement(Op):
    """An op whose result holds elements of its operands."""

    def bounds(self, *inputs: Value) -> Bounds:
        return inputs[0].bounds


@frozen
class Reshape(Movement):
    shape: Shape

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        if math.prod(self.shape) != x.size or min(self.shape, default=0) < 0:
            raise NodeError(f"a tensor of shape {list(x.shape)} cannot be reshaped to {list(self.shape)}")
        return self.shape, x.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.shape)


@frozen
class Transpose(Movement):
    perm: tuple[int, ...]

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        if sorted(self.perm) != list(range(x.rank)):
            raise NodeError(f"{list(self.perm)} is no order of the axes of a tensor of shape {list(x.shape)}")
        return tuple(x.shape[axis] for axis in self.perm), x.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.perm)


@frozen
class Slice(Movement):
    """The indices to keep along every axis. Steps may be negative."""

    ranges: tuple[range, ...]

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        inside = (not kept or (0 <= kept[0] < dim and 0 <= kept[-1] < dim) for kept, dim in zip(self.ranges, x.shape))
        if len(self.ranges) != x.rank or not all(inside):
            raise NodeError(f"its slice does not lie inside a tensor of shape {list(x.shape)}")
        return tuple(map(len, self.ranges)), x.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0][tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in self.ranges)]


@frozen
class Concat(Movement):
    axis: int

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        first, axis = inputs[0].shape, self.axis
        for part in inputs:
            if part.rank != len(first) or (part.shape[:axis], part.shape[axis + 1 :]) != (
                first[:axis],
                first[axis + 1 :],
            ):
                raise NodeError(f"the shapes {list(first)} and {list(part.shape)} cannot be joined along axis {axis}")
        return (*first[:axis], sum(part.shape[axis] for part in inputs), *first[axis + 1 :]), common_dtype(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def bounds(self, *inputs: Value) -> Bounds:
        return Bounds.hull(part.bounds for part in inputs)


class PadMode(Enum):
    """The modes of `numpy.pad`."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"
    WRAP = "wrap"


@frozen
class Pad(Movement):
    """`widths` holds (before, after) for every axis. A negative pad is a Slice."""

    widths: tuple[tuple[int, int], ...]
    mode: PadMode = PadMode.CONSTANT
    value: float = 0.0

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        if len(self.widths) != x.rank or any(min(pair) < 0 for pair in self.widths):
            raise NodeError(f"the pads {list(self.widths)} do not suit a tensor of shape {list(x.shape)}")
        if not x.size and self.mode is not PadMode.CONSTANT:
            raise NodeError("an empty tensor has no edge to repeat")
        return tuple(dim + sum(pair) for dim, pair in zip(x.shape, self.widths)), x.dtype

    def evaluate(self, *inputs: Array) -> Array:
        if not self.widths:
            return inputs[0]
        if self.mode is PadMode.CONSTANT:
            return np.pad(inputs[0], self.widths, constant_values=self.value)
        return np.pad(inputs[0], self.widths, self.mode.value)

    def bounds(self, *inputs: Value) -> Bounds:
        inside = inputs[0].bounds
        return Bounds.hull([inside, Bounds.of(self.value)]) if self.mode is PadMode.CONSTANT else inside


@frozen
class Tile(Movement):
    repeats: tuple[int, ...]

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        if len(self.repeats) != x.rank or min(self.repeats, default=0) < 0:
            raise NodeError(f"the repeats {list(self.repeats)} do not suit a tensor of shape {list(x.shape)}")
        return tuple(dim * count for dim, count in zip(x.shape, self.repeats)), x.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.tile(inputs[0], self.repeats)


@frozen
class Gather(Movement):
    """`numpy.take`. Operands: data, and integer indices in [0, size): importers resolve negative ones."""

    axis: int

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        data, indices = inputs
        size = data.shape[self.axis]
        if indices.dtype is not DType.INT:
            raise NodeError(f"its indices are {indices.dtype.value}, and must be integers")
        known = indices.data
        if indices.size and (not size or (known is not None and not 0 <= known.min() <= known.max() < size)):
            raise NodeError(f"an index lies outside an axis of size {size}")
        return (*data.shape[: self.axis], *indices.shape, *data.shape[self.axis + 1 :]), data.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.take(inputs[0], inputs[1], self.axis)


# Every element of their results is one of an operand's, which a Pad's filling is not.
REARRANGEMENTS = (Reshape, Transpose, Slice, Concat, Tile, Gather)
