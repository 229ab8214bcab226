"""Products and running sums along an axis, in a number of steps that grows with the logarithm of its size."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.graph import DType, Value
from ncc.passes.driver import Rewriter, rule


@rule(ops.Reduce)
def lower_product(b: Rewriter, op: ops.Reduce, x: Value) -> Value | None:
    """Multiply one half by the other until one element is left."""
    if op.fn is not ops.ReduceFn.PROD:
        return None
    if x.dtype is DType.BOOL:
        return b.reduce(ops.ReduceFn.MIN, x, op.axes)
    for axis in op.axes:
        while x.shape[axis] > 1:
            half = x.shape[axis] // 2
            product = b.mul(b.slice(x, axis, 0, half), b.slice(x, axis, half, 2 * half))
            x = b.concat([product, b.slice(x, axis, 2 * half, None)], axis)
    return x


@rule(ops.CumSum)
def lower_cumsum(b: Rewriter, op: ops.CumSum, x: Value) -> Value:
    """Add the tensor to itself shifted by 1, 2, 4 and so on, which also keeps rounding errors from piling up."""
    fn = ops.BinaryFn.OR if x.dtype is DType.BOOL else ops.BinaryFn.ADD
    distance = 1
    while distance < x.shape[op.axis]:
        sums = b.binary(fn, b.slice(x, op.axis, distance, None), b.slice(x, op.axis, 0, -distance))
        x = b.concat([b.slice(x, op.axis, 0, distance), sums], op.axis)
        distance *= 2
    return x


RULES = (lower_product, lower_cumsum)
