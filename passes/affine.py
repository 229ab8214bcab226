"""Arithmetic with constants. Chains of it become one `Affine`, and what no convolution absorbs becomes one stage."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ncc.compiler import ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, DType, Op, Shape, Value
from ncc.compiler.numerics import FP16_MAX, FP16_MIN_NORMAL
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.compiler.records import frozen
from ncc.passes import views
from ncc.passes.driver import Rewriter, rule
from ncc.passes.fp16 import is_exact

_HALF_STEP = 2.0**-12  # a smaller relative change of any fp16 number is rounded away
_FAR_OFF_CENTRE = 16.0  # a standardised feature's shift, from which rounding its two terms shows in their difference
_PIXEL_GAIN = 127.0  # brings a picture from about 1 to 255
_EXPONENTS = {UnaryFn.SQRT: 0.5, UnaryFn.RSQRT: -0.5, UnaryFn.RECIPROCAL: -1.0}
ROUNDINGS = {ops.Unary(fn) for fn in (UnaryFn.FLOOR, UnaryFn.CEIL, UnaryFn.ROUND, UnaryFn.ROUND_AWAY)}


@frozen
class Affine(Op):
    """`x * scale + shift`, where the two constants broadcast to the shape of x. It exists only between passes."""

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return inputs[0].shape, DType.FLOAT

    def evaluate(self, *inputs: Array) -> Array:
        x, scale, shift = inputs
        return x * scale + shift

    def bounds(self, *inputs: Value) -> Bounds:
        x, scale, shift = inputs
        return x.bounds * scale.bounds + shift.bounds


def affine(b: Builder, x: Value, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Value:
    arrays = [views.compact(np.array(data, np.float32, ndmin=x.rank)) for data in (scale, shift)]
    if _is(arrays[0], 1) and _is(arrays[1], 0):
        return x
    return b.emit(Affine(), x, *map(b.constant, arrays))


def terms(value: Value) -> tuple[Array, Array]:
    """Return the scale and shift of an `Affine` node."""
    _, scale, shift = value.inputs
    assert scale.data is not None and shift.data is not None
    return scale.data, shift.data


def scalar(value: Value) -> float | None:
    """Return the number that a constant holds throughout, if there is one."""
    if value.data is None or not value.size:
        return None
    data = views.compact(value.data)
    return data.item() if data.size == 1 else None


def is_per_channel(data: Array) -> bool:
    """Tell whether a constant varies along no axis but the channels."""
    return data.size == data.shape[1]


def centre_of(node: Value) -> Array | None:
    """Return the means, in fp16, of an `Affine` that standardises an input far from zero, such as air pressure."""
    source, (scale, shift) = node.inputs[0], terms(node)
    while isinstance(source.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Cast):
        source = source.inputs[0]
    if source.op is not None or source.dtype is DType.UINT8:
        return None
    is_for_pixels = (np.abs(shift) < 256) & ((np.abs(scale) == 1) | (np.abs(scale) >= _PIXEL_GAIN))
    is_far = (np.abs(shift) > _FAR_OFF_CENTRE) & (np.abs(shift) < FP16_MAX / 2 * np.abs(scale)) & ~is_for_pixels
    return np.where(is_far, -shift / scale, 0).astype(np.float16).astype(np.float32) if is_far.any() else None


def per_channel(b: Builder, op: Op, x: Value, *vectors: Array) -> Value | None:
    """Apply an op that takes NCHW data and [1, C, 1, 1] constants, if these vary along one axis of x."""
    axes = {axis for vector in vectors for axis, dim in enumerate(vector.shape) if dim > 1}
    if len(axes) != 1:
        return None
    (axis,) = axes
    inner = (1, 1, *x.shape[axis + 1 :])
    shape = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(inner[:-1]), inner[-1])
    constants = (b.constant(np.resize(vector, (1, shape[1], 1, 1))) for vector in vectors)
    return b.reshape(b.emit(op, b.reshape(x, shape), *constants), x.shape)


def _is(data: Array, number: float) -> bool:
    return data.size == 1 and data.item() == number


@rule(ops.Binary)
def gather_binary(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    x, constant = (left, right) if right.data is not None else (right, left)
    data = constant.data
    if data is None or x.dtype is not DType.FLOAT or x.shape != b.node.shape or op.activation:
        return None
    match op.fn:
        case BinaryFn.ADD:
            return affine(b, x, shift=data)
        case BinaryFn.SUB:
            return affine(b, x, shift=-data) if x is left else affine(b, x, -1, data)
        case BinaryFn.MUL:
            return affine(b, x, data)
        case BinaryFn.DIV if x is left and data.all():
            # 6 * (1 / 3) may fall just short of 2, which rounding would make a whole step.
            rounded = any(reader.op in ROUNDINGS or isinstance(reader.op, ops.Cast) for reader in b.readers())
            return None if rounded and is_exact(data) else affine(b, x, 1 / data)
        case BinaryFn.DIV if (number := scalar(left)) and (
            number == 1 or not FP16_MIN_NORMAL <= abs(number) <= FP16_MAX
        ):
            return b.emit(ops.Power(1 / number, 0, -1), x)
        case BinaryFn.POW if (number := scalar(right)) is not None:
            return b.emit(ops.Power(exponent=number), x)
        case BinaryFn.POW if (number := scalar(left)) and number > 0 and not is_exact(data):
            return b.unary(UnaryFn.EXP, affine(b, x, math.log(number)))
    return None


@rule(ops.Unary, ops.Power, ops.ScaleShift)
def gather_others(b: Rewriter, op: Op, x: Value, *vectors: Value) -> Value | None:
    match op:
        case ops.Unary(UnaryFn.NEG) if x.dtype is DType.FLOAT:
            return affine(b, x, -1)
        case ops.Unary(fn) if fn in _EXPONENTS:
            return b.emit(ops.Power(exponent=_EXPONENTS[fn]), x)
        case ops.Power(scale, bias, exponent=1):
            return affine(b, x, scale, bias)
        case ops.ScaleShift():
            return affine(b, x, *(b.known(vector, "scale or shift") for vector in vectors))
    return None


@rule(Affine)
def merge_affines(b: Rewriter, op: Affine, x: Value, *constants: Value) -> Value | None:
    """Merge where the constants do not grow, and where a vector that a convolution might take stays a vector."""
    if not isinstance(x.op, Affine) or not b.used_once(x):
        return None
    (inner_scale, inner_shift), (scale, shift) = terms(x), terms(b.node)
    if len({data.shape for data in (inner_scale, inner_shift, scale) if data.size > 1}) > 1:
        return None
    inner_shift = inner_shift * scale
    if np.broadcast(inner_shift, shift).size > max(inner_shift.size, shift.size):
        return None
    b.credit(x)
    return affine(b, x.inputs[0], inner_scale * scale, inner_shift + shift)


@rule(ops.Power)
def merge_into_power(b: Rewriter, op: ops.Power, x: Value) -> Value | None:
    """Power takes float32 parameters, so an epsilon is added without ever being rounded to fp16."""
    if isinstance(x.op, Affine):
        scale, shift = terms(x)
        if scale.size == shift.size == 1:
            merged = replace(op, scale=op.scale * scale.item(), bias=op.scale * shift.item() + op.bias)
            return b.emit(merged, x.inputs[0])
    return None


@rule(Affine, ops.Activation)
def hoist_over_views(b: Rewriter, op: Op, x: Value, *constants: Value) -> Value | None:
    """Move an op of one tensor up to the node that computes it, which may be able to absorb it."""
    source, chain = views.trace(b, x, (*views.VIEWS, ops.Slice))
    from_conv = isinstance(source.op, ops.Conv) and b.used_once(source) and source.size <= 2 * x.size
    if not from_conv:
        source, chain = views.trace(b, x)
    if not chain or source.op is None:
        return None
    moved = []
    for constant in constants:
        data = views.carry(b.known(constant, "constant"), chain, backwards=True)
        if data is None or not (data.size <= constant.size or (from_conv and is_per_channel(data))):
            return None
        moved.append(b.constant(data))
    return views.replay(b, chain, b.emit(op, source, *moved))


@rule(Affine, ops.Activation)
def hoist_into_conv(b: Rewriter, op: Op, x: Value, *constants: Value) -> Value | None:
    """Once layouts are chosen, only the chance of folding is worth a move."""
    source, _ = views.trace(b, x, (*views.VIEWS, ops.Slice))
    return hoist_over_views.apply(b, op, x, *constants) if isinstance(source.op, ops.Conv) else None


@rule(Affine)
def lower_affine(b: Rewriter, op: Affine, x: Value, *constants: Value) -> Value:
    scale, shift = terms(b.node)
    if scale.size == shift.size == 1:
        changes_nothing = _is(shift, 0) and abs(scale.item() - 1) < _HALF_STEP
        return x if changes_nothing else b.emit(ops.Power(scale.item(), shift.item()), x)
    if (centre := centre_of(b.node)) is not None:
        return affine(b, b.sub(x, centre), scale, shift + centre * scale)
    peak = float(np.abs(scale).max())
    if 0 < peak < FP16_MIN_NORMAL or (scale.size == 1 and FP16_MAX < peak < math.inf):
        x, scale = b.emit(ops.Power(peak), x), scale / np.float32(peak)
    if _is(scale, 1):
        return b.add(x, shift)
    if _is(scale, -1):
        return b.sub(shift, x)
    if _is(shift, 0):
        return b.mul(x, scale)
    return per_channel(b, ops.ScaleShift(), x, scale, shift) or affine(b, affine(b, x, scale), shift=shift)


GATHERING = (gather_binary, gather_others, merge_affines, merge_into_power)
