"""Normalisation: recognised where it is spelt out, and lowered so that its squares stay inside fp16."""

from __future__ import annotations

import math
from functools import reduce

from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Value
from ncc.compiler.ops import BinaryFn, ReduceFn
from ncc.passes.affine import Affine, affine, terms
from ncc.passes.driver import Rewriter, rule
from ncc.passes.fp16 import FP16_MIN, FP16_MIN_NORMAL
from ncc.passes.windows import Window

_NEGLIGIBLE = 1e-10  # a floor this far below fp16's range does the same as an epsilon


@rule(ops.Binary)
def recognize_standardize(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """Match `d / sqrt(mean(d²) + epsilon)`: layer norm if d is `x - mean(x)`, else RMS or L2 normalisation."""
    if op.activation or left.dtype is not DType.FLOAT:
        return None
    if op.fn is BinaryFn.DIV:
        return _standardized(b, left, right, 0.5)
    if op.fn is BinaryFn.MUL:
        return _standardized(b, left, right, -0.5) or _standardized(b, right, left, -0.5)
    return None


@rule(ops.Binary)
def recognize_moments(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """Match TensorFlow's form of layer norm, `x * k + (beta - mean * k)` with `k = gamma / deviation`."""
    match b.node:
        case Value(ops.Binary(BinaryFn.ADD, None), [Value(ops.Binary(BinaryFn.MUL, None), [x, factor]), offset]):
            pass
        case _:
            return None
    (root, gamma), (product, beta) = _split(factor, BinaryFn.MUL), _split(offset, BinaryFn.SUB)
    match product:
        case Value(ops.Binary(BinaryFn.MUL, None), [mean, same]) if same is factor and product is not offset:
            deviations = b.sub(x, mean)
            if x.shape == b.node.shape and (result := _standardized(b, deviations, root, -0.5, must_center=True)):
                return affine(b, result, gamma, beta)
    return None


def _split(value: Value, fn: BinaryFn) -> tuple[Value, Array | float]:
    """Return y and c where `value` is `y * c` or `c - y`, as `fn` says. Otherwise y is the value itself."""
    if isinstance(value.op, Affine):
        scale, shift = terms(value)
        if not shift.any() if fn is BinaryFn.MUL else (scale == -1).all():
            return value.inputs[0], scale if fn is BinaryFn.MUL else shift
    if value.op == ops.Binary(fn):
        first, second = value.inputs
        if first.data is not None:
            return second, first.data
        if second.data is not None and fn is BinaryFn.MUL:
            return first, second.data
    return value, 1.0


def _standardized(b: Rewriter, d: Value, root: Value, exponent: float, *, must_center: bool = False) -> Value | None:
    floor = 0.0
    match root:
        case Value(ops.Clip(low, math.inf), [inner]) if exponent > 0 and 0 <= low <= math.sqrt(_NEGLIGIBLE):
            root, floor = inner, low * low
        case Value(ops.Power(1, 0, -1), [inner]) if exponent < 0:
            root, exponent = inner, -exponent
    if not isinstance(root.op, ops.Power) or root.op.exponent != exponent or root.op.scale <= 0 or root.op.bias < 0:
        return None
    (total,) = root.inputs
    match total:
        case Value(ops.Clip(low, math.inf), [inner]) if 0 <= low <= _NEGLIGIBLE:
            total, floor = inner, floor + low * root.op.scale
    match total:
        case Value(ops.Reduce(ReduceFn.MEAN | ReduceFn.SUM as fn, axes), [squares]) if _is_square(squares, d):
            weight = root.op.scale * (squares.size // total.size if fn is ReduceFn.SUM else 1)
        case _:
            return None
    centered = d.op == ops.Binary(BinaryFn.SUB) and _is_mean(d.inputs[1], d.inputs[0], axes)
    if must_center and not centered:
        return None
    op = ops.Standardize(axes, (root.op.bias + floor) / weight, centered)
    return affine(b, b.emit(op, d.inputs[0] if centered else d), weight**-0.5)


def _is_mean(value: Value, x: Value, axes: tuple[int, ...]) -> bool:
    return value.op == ops.Reduce(ReduceFn.MEAN, axes) and value.inputs == (x,)


def _is_square(squares: Value, d: Value) -> bool:
    match squares:
        case Value(ops.Binary(BinaryFn.SQUARED_DIFF, None), pair):
            return d.op == ops.Binary(BinaryFn.SUB) and d.inputs in (pair, pair[::-1])
        case Value(ops.Power(1, 0, 2) | ops.Binary(BinaryFn.MUL, None), factors):
            return all(x is d or (x.op is not None and (x.op, x.inputs) == (d.op, d.inputs)) for x in factors)
    return False


@rule(ops.Standardize)
def lower_standardize(b: Rewriter, op: ops.Standardize, x: Value) -> Value:
    """Divide by the largest magnitude first. The squares then neither overflow nor vanish, whatever the scale of x."""
    if op.center:
        x = b.sub(x, b.reduce(ReduceFn.MEAN, x, op.axes))
    root_epsilon = math.sqrt(max(op.epsilon, 0))
    largest = b.reduce(ReduceFn.MAX, b.emit(ops.LeakyRelu(-1), x), op.axes)
    peak = b.emit(ops.Clip(max(root_epsilon, FP16_MIN_NORMAL), math.inf), largest)
    unit = b.div(x, peak)
    # The mean square is at least 1 / count, which this gain keeps clear of the subnormal numbers.
    gain = min(max(math.sqrt(x.size / peak.size) / 64, 1), 64)
    variance = b.reduce(ReduceFn.MEAN, b.emit(ops.Power(gain, 0, 2), unit), op.axes)
    if root_epsilon:
        variance = b.add(variance, b.emit(ops.Power(1 / (root_epsilon * gain), 0, -2), peak))
    return b.mul(unit, b.emit(ops.Power(gain**-2, FP16_MIN / gain**2, -0.5), variance))


@rule(ops.Lrn)
def lower_lrn(b: Rewriter, op: ops.Lrn, x: Value) -> Value | None:
    """The stage is tested with 3 and 5 channels and a whole bias, and takes its parameters in fp16."""
    if op.size in (3, 5) and float(op.bias).is_integer() and op.bias <= 2048 and op.alpha >= FP16_MIN_NORMAL:
        if x.rank == 4:
            return None
        return b.reshape(b.emit(op, b.reshape(x, (*x.shape[:2], -1, x.shape[-1] if x.rank > 2 else 1))), x.shape)
    squares = b.emit(ops.Power(math.sqrt(abs(op.alpha) / op.size), 0, 2), x)
    window = Window(1, x.shape[1], op.size, 1, ((op.size - 1) // 2, op.size // 2), 1)
    total = reduce(b.add, window.taps(b, squares))
    return b.mul(x, b.emit(ops.Power(math.copysign(1, op.alpha), op.bias, -op.beta), total))


RECOGNIZING = (recognize_standardize, recognize_moments)
