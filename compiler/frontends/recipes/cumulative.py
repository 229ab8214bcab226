"""Running sums and products along one axis."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.frontends.recipes.safe_sums import FINITE
from ncc.compiler.frontends.recipes.shapes import padded
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn


def cumulative(b: Builder, x: Value, fn: ReduceFn, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
    """`fn` is SUM or PROD. With `exclusive`, an element does not count towards its own result."""
    axis, step = normalize_axis(axis, x.rank), -1 if reverse else 1
    x = b.slice(x, axis, None, None, step)
    if fn is ReduceFn.SUM:
        x = b.emit(ops.CumSum(axis), x)
    else:
        for doubling in range((x.shape[axis] - 1).bit_length()):
            x = b.mul(x, _shifted(b, x, axis, 2**doubling, 1))
    if exclusive:
        x = _shifted(b, x, axis, 1, 0 if fn is ReduceFn.SUM else 1)
    return b.slice(x, axis, None, None, step)


def _shifted(b: Builder, x: Value, axis: int, distance: int, fill: float) -> Value:
    return padded(b, x, [(distance, -distance) if index == axis else (0, 0) for index in range(x.rank)], value=fill)


def cumulative_log_sum_exp(b: Builder, x: Value, axis: int) -> Value:
    """A doubling scan of log(exp(p) + exp(q)), which cannot underflow as one shift by the overall maximum would."""
    axis = normalize_axis(axis, x.rank)
    for doubling in range((x.shape[axis] - 1).bit_length()):
        early, late = b.slice(x, axis, None, -(2**doubling)), b.slice(x, axis, 2**doubling, None)
        high, low = b.binary(BinaryFn.MAX, early, late), b.binary(BinaryFn.MIN, early, late)
        joined = b.add(high, b.unary(UnaryFn.SOFTPLUS, b.sub(low, b.emit(FINITE, high))))
        x = b.concat([b.slice(x, axis, None, 2**doubling), joined], axis)
    return x
