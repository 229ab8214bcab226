"""Norms, and sums of exponentials that do not overflow even float32. The passes keep their steps inside fp16."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn

FINITE = ops.Clip(-3.4e38, 3.4e38)  # for a maximum that is to be subtracted, since inf - inf is NaN


def norm(b: Builder, x: Value, p: int, axes: Sequence[int], total: Callable[[Value], Value] | None = None) -> Value:
    """Return the p-norm over `axes`. `total` stands in for the sum over them."""
    if p < 1:
        raise NodeError(f"its p is {p}, and must be at least 1")
    total = total or (lambda powers: b.reduce(ReduceFn.SUM, powers, axes))
    magnitudes = b.unary(UnaryFn.ABS, x)
    if p == 1 or not x.size:
        return total(magnitudes)
    if p == 2:
        return b.unary(UnaryFn.SQRT, total(b.mul(x, x)))
    return b.binary(BinaryFn.POW, total(b.binary(BinaryFn.POW, magnitudes, p)), 1 / p)


def _shifted_log_sum_exp(b: Builder, shifted: Value, axes: Sequence[int]) -> Value:
    """The operand's maximum is 0."""
    return b.unary(UnaryFn.LOG, b.reduce(ReduceFn.SUM, b.unary(UnaryFn.EXP, shifted), axes))


def log_softmax(b: Builder, x: Value, axis: int) -> Value:
    """The logarithm of a softmax in fp16 would be infinite for every unlikely class."""
    shifted = b.sub(x, b.reduce(ReduceFn.MAX, x, [axis]))
    return b.sub(shifted, _shifted_log_sum_exp(b, shifted, [axis]))


def log_sum_exp(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    top = b.emit(FINITE, b.reduce(ReduceFn.MAX, x, axes))
    return b.add(_shifted_log_sum_exp(b, b.sub(x, top), axes), top)
