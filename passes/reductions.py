"""Products and running sums along an axis, in a logarithmic number of steps, and means that are spelt as sums."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import DType, Value
from ncc.passes import views
from ncc.passes.affine import Affine, affine, terms
from ncc.passes.driver import Rewriter, rule

_MOST_MEAN_GAIN = 64  # beyond this, the mean could be too small for fp16 where the result is not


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


@rule(Affine)
def sum_to_mean(b: Rewriter, op: Affine, x: Value, *constants: Value) -> Value | None:
    """A sum that is divided by about its count may overflow where the mean does not."""
    total, (scale, shift) = views.unshaped(x), terms(b.node)
    if not isinstance(total.op, ops.Reduce) or total.op.fn is not ops.ReduceFn.SUM:
        return None
    count = total.inputs[0].size // total.size
    gain = np.where(np.isclose(scale * count, 1, 1e-6, 0), 1, scale * count)
    if np.abs(scale).max() >= 1 or np.abs(gain).max() > _MOST_MEAN_GAIN:
        return None
    b.credit(total)
    return affine(b, b.reshape(b.reduce(ops.ReduceFn.MEAN, total.inputs[0], total.op.axes), x.shape), gain, shift)


RULES = (lower_product, lower_cumsum)
