"""Norms and sums of exponentials whose intermediate results stay inside fp16."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import Value
from ncc.compiler.numerics import FP16_MIN_NORMAL
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn

FINITE = ops.Clip(-3.4e38, 3.4e38)  # for a maximum that is to be subtracted, since inf - inf is NaN
_LONGEST_SUM = 2**15  # of numbers up to 1, that stays well inside fp16


def peak(b: Builder, magnitudes: Value, axes: Sequence[int]) -> Value:
    """Return a divisor that brings magnitudes to at most 1, so that their powers stay inside fp16."""
    return b.emit(ops.Clip(FP16_MIN_NORMAL, math.inf), b.reduce(ReduceFn.MAX, magnitudes, axes))


def norm(b: Builder, x: Value, p: int, axes: Sequence[int], total: Callable[[Value], Value] | None = None) -> Value:
    """Return the p-norm over `axes`. `total` stands in for the sum over them."""
    if p < 1:
        raise NodeError(f"its p is {p}, and must be at least 1")
    total = total or (lambda powers: b.reduce(ReduceFn.SUM, powers, axes))
    magnitudes = b.unary(UnaryFn.ABS, x)
    if p == 1 or not x.size:
        return total(magnitudes)
    divisor = peak(b, magnitudes, axes) if x.data is None else b.constant(1.0)
    ratios = b.div(magnitudes, divisor)
    if p == 2:
        return b.mul(b.unary(UnaryFn.SQRT, total(b.mul(ratios, ratios))), divisor)
    return b.mul(b.binary(BinaryFn.POW, total(b.binary(BinaryFn.POW, ratios, p)), 1 / p), divisor)


def _shifted_log_sum_exp(b: Builder, shifted: Value, axes: Sequence[int]) -> Value:
    """The operand's maximum is 0."""
    powers, count = b.unary(UnaryFn.EXP, shifted), math.prod(shifted.shape[axis] for axis in axes)
    if count <= _LONGEST_SUM:
        return b.unary(UnaryFn.LOG, b.reduce(ReduceFn.SUM, powers, axes))
    shrink = _LONGEST_SUM / count
    return b.sub(b.unary(UnaryFn.LOG, b.reduce(ReduceFn.SUM, b.mul(powers, shrink), axes)), math.log(shrink))


def log_softmax(b: Builder, x: Value, axis: int) -> Value:
    """The logarithm of a softmax in fp16 would be infinite for every unlikely class."""
    shifted = b.sub(x, b.reduce(ReduceFn.MAX, x, [axis]))
    return b.sub(shifted, _shifted_log_sum_exp(b, shifted, [axis]))


def log_sum_exp(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    top = b.emit(FINITE, b.reduce(ReduceFn.MAX, x, axes))
    return b.add(_shifted_log_sum_exp(b, b.sub(x, top), axes), top)
