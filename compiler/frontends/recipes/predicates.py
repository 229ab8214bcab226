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
from ncc.compiler.ops import BinaryFn, UnaryFn


def _largest(x: Value) -> float:
    """At run time these judge the fp16 value, which is infinite from 65,520 on."""
    return FP16_MAX if x.data is None else float(np.finfo(np.float32).max)


def is_nan(b: Builder, x: Value) -> Value:
    return b.unary(UnaryFn.NOT, b.binary(BinaryFn.EQUAL, x, x))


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
