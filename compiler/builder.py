"""Building graphs: every value is type-checked, and folded if its operands are constants."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ncc.compiler import limits, ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.errors import NodeError
from ncc.compiler.fold_work import fold_steps
from ncc.compiler.graph import Array, DType, Op, Origin, Shape, Value
from ncc.compiler.settings import setting_advice


class Proxy(Op):
    """Marks a value that exists only while a model is imported, and decides what an op on it becomes."""

    def apply(self, b: Builder, op: Op, inputs: Sequence[Value]) -> Value:
        """Return the result of `op`, among whose operands this one is the first that is a proxy."""
        raise NotImplementedError

    def check_as_output(self) -> None:
        """Raise `NodeError` if the value cannot leave the model."""


class Builder:
    """Makes values, and stamps each with `origins`, which the caller keeps up to date."""

    def __init__(self) -> None:
        self.origins: tuple[Origin, ...] = ()
        self.nms_reach = ops.NmsReach()
        self.notes: dict[Hashable, Any] = {}  # what recipes remember, so as to build it only once
        self._nodes = 0
        self._folded_elements = 0
        self._spare_steps = limits.MAX_FOLDING_STEPS

    def input(self, shape: Sequence[int], dtype: DType = DType.FLOAT, promised: Bounds | None = None) -> Value:
        return Value(_checked(tuple(map(int, shape))), dtype, origins=self.origins, promised=promised)

    def constant(self, data: ArrayLike, dtype: DType | None = None) -> Value:
        """Wrap an array, without a copy if it already has its dtype's host type."""
        array = np.asarray(data)
        stored = math.prod(compress(array.shape, array.strides))  # a broadcast axis has the stride 0
        self._spare_steps += limits.MAX_FOLDING_STEPS_PER_WEIGHT * stored
        return self._wrap(array, dtype or DType.of(array.dtype))

    def zeros(self, shape: Sequence[int], dtype: DType = DType.FLOAT) -> Value:
        """Return a constant of zeros, built so that the limits on folding apply."""
        dims = _checked(tuple(map(int, shape)))
        self._charge_fold(math.prod(dims), 1)
        self._charge_work(math.prod(dims))
        return self._wrap(np.zeros(dims, dtype.numpy), dtype)

    def _wrap(self, array: Array, dtype: DType) -> Value:
        if array.dtype != dtype.numpy:
            with np.errstate(all="ignore"):
                array = array.astype(dtype.numpy)
        return Value(array.shape, dtype, None, (), array, self.origins)

    def emit(self, op: Op, *inputs: Value) -> Value:
        arrays = []
        for operand in inputs:
            if operand.data is not None:
                arrays.append(operand.data)
            elif isinstance(operand.op, Proxy):
                return operand.op.apply(self, op, inputs)
        shape, dtype = op.infer(*inputs)
        _checked(shape)
        if 0 in shape:
            return self._wrap(np.zeros(shape, dtype.numpy), dtype)
        if len(arrays) == len(inputs):
            self._charge_fold(math.prod(shape), sum([array.size for array in arrays]))
            self._charge_work(fold_steps(op, arrays, shape))
            with np.errstate(all="ignore"):
                return self._wrap(np.asarray(op.evaluate(*arrays)), dtype)
        self._nodes += 1
        if self._nodes > limits.MAX_NODES:
            raise NodeError(f"the graph grows past the limit of {limits.MAX_NODES:,} nodes")
        return Value(shape, dtype, op, inputs, None, self.origins)

    def known(self, value: Value, role: str) -> Array:
        """Return the data of an operand that has to be known at compile time."""
        if value.data is None:
            raise NodeError(f"its {role} is computed at run time, and must be a constant", fix=setting_advice(value))
        return value.data

    def _charge_fold(self, result_elements: int, operand_elements: int) -> None:
        if result_elements <= operand_elements:
            return
        self._folded_elements += result_elements - operand_elements
        if result_elements > limits.MAX_FOLDED_ELEMENTS:
            raise NodeError(
                f"it computes a constant of {result_elements:,} elements; the limit is {limits.MAX_FOLDED_ELEMENTS:,}"
            )
        if self._folded_elements > limits.MAX_FOLDED_TOTAL_ELEMENTS:
            raise NodeError(
                f"computed constants pass the limit of {limits.MAX_FOLDED_TOTAL_ELEMENTS:,} elements in all"
            )

    def _charge_work(self, steps: int) -> None:
        if steps > self._spare_steps:
            raise NodeError(
                f"folding it passes the limit on the work of computing constants, {limits.MAX_FOLDING_STEPS:,} steps",
                fix="store its result in the model as a constant",
            )
        self._spare_steps -= steps

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """Reshape, where one dimension may be -1."""
        dims = list(map(int, shape))
        if dims.count(-1) == 1:
            rest = -math.prod(dims)
            if rest > 0 and x.size % rest == 0:
                dims[dims.index(-1)] = x.size // rest
        if isinstance(x.op, ops.Reshape):
            x = x.inputs[0]
        return x if tuple(dims) == x.shape else self.emit(ops.Reshape(tuple(dims)), x)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        axes = tuple(map(int, perm))
        return x if axes == tuple(range(x.rank)) else self.emit(ops.Transpose(axes), x)

    def slice(self, x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
        """Return `x[start:stop:step]` along one axis, by Python's rules."""
        ranges = [range(dim) for dim in x.shape]
        ranges[axis] = ranges[axis][start:stop:step]
        return x if ranges[axis] == range(x.shape[axis]) else self.emit(ops.Slice(tuple(ranges)), x)

    def slice_ranges(self, x: Value, ranges: Sequence[range]) -> Value:
        """Keep a range of indices along every axis. A range of one index loses its step."""
        plain = tuple(range(kept[0], kept[0] + 1) if len(kept) == 1 else kept for kept in ranges)
        return x if plain == tuple(map(range, x.shape)) else self.emit(ops.Slice(plain), x)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [part for part in parts if part.size] or parts[:1]
        return parts[0] if len(parts) == 1 else self.emit(ops.Concat(normalize_axis(axis, parts[0].rank)), *parts)

    def with_rank(self, x: Value, rank: int) -> Value:
        """Prefix dimensions of size 1, as broadcasting does."""
        if x.rank == rank and not isinstance(x.op, ops.Reshape):
            return x
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        full = ops.broadcast_shapes(x.shape, tuple(map(int, shape)))
        x = self.with_rank(x, len(full))
        repeats = tuple(want if have == 1 else 1 for have, want in zip(x.shape, full))
        return x if full == x.shape else self.emit(ops.Tile(repeats), x)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else self.emit(ops.Cast(dtype), x)

    def unary(self, fn: ops.UnaryFn, x: Value) -> Value:
        return self.emit(ops.Unary(fn), x)

    def binary(self, fn: ops.BinaryFn, a: Value | ArrayLike, b: Value | ArrayLike) -> Value:
        """Apply `fn` with NumPy's broadcasting. A plain number or array takes the other operand's dtype."""
        return self.emit(ops.Binary(fn), *self._aligned(a, b))

    def select(self, condition: Value, a: Value | ArrayLike, b: Value | ArrayLike) -> Value:
        operands = [condition, *self._aligned(a, b)]
        rank = max(operand.rank for operand in operands)
        return self.emit(ops.Select(), *(self.with_rank(operand, rank) for operand in operands))

    def add(self, a: Value | ArrayLike, b: Value | ArrayLike) -> Value:
        return self.binary(ops.BinaryFn.ADD, a, b)

    def sub(self, a: Value | ArrayLike, b: Value | ArrayLike) -> Value:
        return self.binary(ops.BinaryFn.SUB, a, b)

    def mul(self, a: Value | ArrayLike, b: Value | ArrayLike) -> Value:
        return self.binary(ops.BinaryFn.MUL, a, b)

    def div(self, a: Value | ArrayLike, b: Value | ArrayLike) -> Value:
        return self.binary(ops.BinaryFn.DIV, a, b)

    def reduce(self, fn: ops.ReduceFn, x: Value, axes: Sequence[int], keep_dims: bool = True) -> Value:
        chosen = tuple(sorted({normalize_axis(axis, x.rank) for axis in axes}))
        result = self.emit(ops.Reduce(fn, chosen), x) if any(x.shape[axis] != 1 for axis in chosen) else x
        return result if keep_dims else self.reshape(result, [d for i, d in enumerate(x.shape) if i not in chosen])

    def matmul(self, a: Value, b: Value) -> Value:
        """Multiply as `numpy.matmul` does, vectors included."""
        if not a.rank or not b.rank:
            raise NodeError("a matrix product cannot take a scalar")
        right = self.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
        rank = max(a.rank, right.rank)
        product = self.emit(ops.MatMul(), self.with_rank(a, rank), self.with_rank(right, rank))
        *batch, rows, columns = product.shape
        return self.reshape(product, batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))

    def _aligned(self, *operands: Value | ArrayLike) -> list[Value]:
        dtype = next((operand.dtype for operand in operands if isinstance(operand, Value)), None)
        values = [operand if isinstance(operand, Value) else self.constant(operand, dtype) for operand in operands]
        rank = max(value.rank for value in values)
        return [self.with_rank(value, rank) for value in values]


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise NodeError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return int(axis) % rank


def _checked(shape: Shape) -> Shape:
    if len(shape) > limits.MAX_TENSOR_RANK:
        raise NodeError(f"its result has rank {len(shape)}; the limit is {limits.MAX_TENSOR_RANK}")
    if shape and min(shape) < 0:
        raise NodeError(f"its result would have the shape {list(shape)}")
    if (math.prod(shape) or math.prod(filter(None, shape))) > limits.MAX_TENSOR_ELEMENTS:
        raise NodeError(f"its result {list(shape)} passes the limit of {limits.MAX_TENSOR_ELEMENTS:,} elements")
    return shape
