"""Normalisation: recognised where it is spelt out, and lowered to stages that hold no squares in fp16."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Value
from ncc.compiler.numerics import FP16_MIN_NORMAL
from ncc.compiler.ops import BinaryFn, ReduceFn
from ncc.passes import views
from ncc.passes.affine import Affine, affine, terms
from ncc.passes.driver import Rewriter, rule
from ncc.passes.fp16 import FP16_MIN, fits
from ncc.passes.windows import Window

_NEGLIGIBLE = 1e-10  # a floor this far below fp16's range does the same as an epsilon
_LEAST_EPSILON = FP16_MIN**2 / 1024  # keeps 0 from being divided by 0, and changes no other result
_MVN_EPSILON = 1e-10  # the least that has a device test


@rule(ops.Binary)
def recognize_standardize(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """Match `d / sqrt(mean(d²) + epsilon)`: layer norm if d is `x - mean(x)`, else RMS or L2 normalisation."""
    if op.activation or left.dtype is not DType.FLOAT:
        return None
    if op.fn is BinaryFn.DIV:
        return _standardized(b, left, right, 0.5)
    for d, factor in ((left, right), (right, left)) if op.fn is BinaryFn.MUL else ():
        root, gamma = _split(factor, BinaryFn.MUL)
        if d.shape == b.node.shape and (result := _standardized(b, d, root, -0.5)):
            return affine(b, result, gamma)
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
    floor, shape, root = 0.0, root.shape, views.unshaped(root)
    match root:
        case Value(ops.Clip(low, math.inf), [inner]) if exponent > 0 and 0 <= low <= math.sqrt(_NEGLIGIBLE):
            root, floor = inner, low * low
        case Value(Affine(), [inner, *_]) if exponent > 0 and (guard := _guard(root)):
            root, floor = inner, guard * guard
        case Value(ops.Power(1, guard, -1), [inner]) if exponent < 0 and 0 <= guard <= math.sqrt(_NEGLIGIBLE):
            root, exponent, floor = inner, -exponent, guard * guard
    root = views.unshaped(root)
    if not isinstance(root.op, ops.Power) or root.op.exponent != exponent or root.op.scale <= 0 or root.op.bias < 0:
        return None
    total = views.unshaped(root.inputs[0])
    match total:
        case Value(ops.RELU, [inner]):
            total = inner
        case Value(ops.Clip(low, math.inf), [inner]) if 0 <= low <= _NEGLIGIBLE:
            total, floor = inner, floor + low * root.op.scale
    total = views.unshaped(total)
    if total.shape != shape:
        return None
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


def _guard(node: Value) -> float:
    """Return what an `Affine` adds, if that is too little to do more than guard a division."""
    scale, shift = terms(node)
    is_guard = (scale == 1).all() and shift.size == 1 and 0 < shift.item() <= math.sqrt(_NEGLIGIBLE)
    return shift.item() if is_guard else 0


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
    """MVN and Normalize both take trailing axes. Intel tests both on sums of squares far beyond fp16."""
    summed = [axis for axis in op.axes if x.shape[axis] > 1] or list(op.axes)
    others = [axis for axis in range(x.rank) if axis not in summed]
    if not summed:
        return b.reshape(b.emit(replace(op, axes=(1,)), b.reshape(x, (-1, 1))), x.shape)
    perm, count = [*others, *summed], math.prod(x.shape[axis] for axis in summed)
    moved = b.transpose(x, perm)
    is_across_channels = len(summed) == 1 and math.prod(x.shape[summed[0] :]) > count
    if op.center and count > 1 and not is_across_channels:
        width = x.shape[summed[-1]]
        result, gain = _by_mvn(b, op, b.reshape(moved, (1, -1, count // width, width)))
    else:
        width = x.shape[others[-1]] if others else 1
        result, gain = _by_normalize(b, op, b.reshape(moved, (1, -1, width, count)))
    return affine(b, b.transpose(b.reshape(result, moved.shape), views.inverse(perm)), gain)


def _by_mvn(b: Rewriter, op: ops.Standardize, x: Value) -> tuple[Value, float]:
    """The stage adds its epsilon outside the root. Two more elements, either side of the mean, add one inside it.

    Return the result, and the factor that it lacks.
    """
    mvn = ops.Mvn(_MVN_EPSILON)
    if op.epsilon <= _LEAST_EPSILON:
        return b.emit(mvn, x), 1
    _, channels, height, width = x.shape
    axis = 2 if width <= 8 * height and height > 1 else 3  # a whole row keeps the rows aligned, unless it is long
    extra = np.zeros((1, width) if axis == 2 else (height, 2), np.float32)
    extra[0, :2] = np.array([1, -1]) * math.sqrt(op.epsilon * height * width / 2)
    deviations = b.sub(x, b.reduce(ReduceFn.MEAN, x, (2, 3)))
    joined = b.concat([deviations, b.broadcast(b.constant(extra), (1, channels, *extra.shape))], axis)
    return b.slice(b.emit(mvn, joined), axis, 0, x.shape[axis]), math.sqrt(x.size / joined.size)


def _by_normalize(b: Rewriter, op: ops.Standardize, x: Value) -> tuple[Value, float]:
    count = x.shape[3]
    if op.center:
        x = b.sub(x, b.reduce(ReduceFn.MEAN, x, (3,)))
    scale = 2.0 ** round(math.log2(count) / 2)  # exact in fp16
    normalize = ops.Normalize(max(op.epsilon * count, _LEAST_EPSILON))
    return b.emit(normalize, x, b.constant(np.full((1, 1, 1, count), scale))), math.sqrt(count) / scale


@rule(Affine)
def fold_scale_into_normalize(b: Rewriter, op: Affine, x: Value, *constants: Value) -> Value | None:
    source, chain = views.trace(b, x)
    scale, shift = terms(b.node)
    if not isinstance(source.op, ops.Normalize) or not b.used_once(source) or (scale == 1).all():
        return None
    factors = views.carry(scale, chain, backwards=True)
    if factors is None or factors.size != factors.shape[3]:
        return None
    scales = b.known(source.inputs[1], "scales") * factors
    if not fits(scales) or np.abs(scales).max() < FP16_MIN_NORMAL:
        return None
    return affine(b, views.replay(b, chain, b.redo(source, source.inputs[0], b.constant(scales))), shift=shift)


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
