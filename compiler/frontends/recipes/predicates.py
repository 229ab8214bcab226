"""Tests for numbers that are not finite, and operations on bits."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table
from ncc.compiler.graph import DType, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn

_MASK_DEPTH = 6  # ops between a mask and its softmax


def _largest(x: Value) -> float:
    """At run time these judge the fp16 value, which is infinite from 65,520 on."""
    return FP16_MAX if x.data is None else float(np.finfo(np.float32).max)


def is_nan(b: Builder, x: Value) -> Value:
    """A softmax is NaN where a mask of minus infinity hides a whole row. In fp16 the mask saturates, so ask it."""
    found = b.unary(UnaryFn.NOT, b.binary(BinaryFn.EQUAL, x, x))
    if isinstance(x.op, ops.Softmax) and (hidden := _hidden(b, x.inputs[0], _MASK_DEPTH)):
        return b.binary(BinaryFn.OR, found, b.reduce(ReduceFn.MIN, hidden, [x.op.axis]))
    return found


def _hidden(b: Builder, x: Value, depth: int) -> Value | None:
    """Return where constants make a tensor minus infinity, or None if they do so nowhere."""
    if x.data is not None:
        return b.constant(np.isneginf(x.data)) if np.isneginf(x.data).any() else None
    is_sum = isinstance(x.op, ops.Binary) and x.op.fn is BinaryFn.ADD
    if not depth or not (is_sum or isinstance(x.op, ops.Select | ops.Reshape | ops.Tile)):
        return None
    first, *rest = parts = [_hidden(b, operand, depth - 1) for operand in x.inputs[-2:]]
    if not any(parts):
        return None
    if isinstance(x.op, ops.Reshape | ops.Tile) and first:
        return b.emit(x.op, b.broadcast(first, x.inputs[0].shape))
    first, second = (part or b.with_rank(b.constant(False), x.rank) for part in (first, *rest))
    return b.binary(BinaryFn.OR, first, second) if is_sum else b.select(x.inputs[0], first, second)


def is_finite(b: Builder, x: Value) -> Value:
    return b.binary(BinaryFn.LESS_EQUAL, b.unary(UnaryFn.ABS, x), _largest(x))


def is_infinite(b: Builder, x: Value, positive: bool = True, negative: bool = True) -> Value:
    if negative and not positive:
        return b.binary(BinaryFn.LESS, x, -_largest(x))
    if not positive:
        return b.zeros(x.shape, DType.BOOL)
    return b.binary(BinaryFn.GREATER, b.unary(UnaryFn.ABS, x) if negative else x, _largest(x))


def on_bits(b: Builder, fn: np.ufunc, x: Value, y: Value) -> Value:
    """No stage works on bits, so the operands must be constants."""
    if not x.dtype is y.dtype is DType.INT:
        raise NodeError("its operands must be integers")
    check_table(math.prod(ops.broadcast_shapes(x.shape, y.shape)))
    return b.constant(fn(b.known(x, "first operand"), b.known(y, "second operand")))
