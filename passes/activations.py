"""Activations: merging clips, fusing into the op before, and lowering PRelu."""

from __future__ import annotations

import math
from dataclasses import replace

from ncc.compiler import ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.graph import DType, Op, Value
from ncc.compiler.ops import BinaryFn
from ncc.passes import views
from ncc.passes.affine import ROUNDINGS, per_channel, scalar
from ncc.passes.driver import Rewriter, rule


def is_fusable(op: Op | None) -> bool:
    return isinstance(op, ops.LeakyRelu | ops.Clip) or op == ops.RELU


def activated(b: Rewriter, x: Value, activation: ops.Activation | None) -> Value:
    """Apply the activation that was fused into an op, if it had one, as a node of its own."""
    return b.emit(activation, x) if activation else x


def _clip_range(op: Op | None) -> Bounds | None:
    return op.image(Bounds()) if isinstance(op, ops.Clip | ops.Unary) and is_fusable(op) else None


@rule(ops.Binary)
def bound_to_clip(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    x, bound = (left, right) if right.data is not None else (right, left)
    if op.fn not in (BinaryFn.MAX, BinaryFn.MIN) or x.dtype is not DType.FLOAT or x.shape != b.node.shape:
        return None
    number = scalar(bound)
    if number is None or math.isnan(number) or op.activation:
        return None
    return b.emit(ops.Clip(number, math.inf) if op.fn is BinaryFn.MAX else ops.Clip(-math.inf, number), x)


@rule(ops.Clip, ops.Unary, ops.LeakyRelu)
def simplify_clip(b: Rewriter, op: ops.Activation, x: Value) -> Value | None:
    """Two clips are one, which is how `min(relu(x), 6)` becomes Relu6."""
    if x.dtype is not DType.FLOAT:
        return None
    outer, inner = _clip_range(op), _clip_range(x.op)
    if outer and inner:
        both = op.image(inner)
        return b.emit(ops.Clip(both.low, both.high), *x.inputs)
    match op:
        case ops.Clip(0, math.inf) | ops.LeakyRelu(0):
            return b.emit(ops.RELU, x)
        case ops.LeakyRelu(1):
            return x
    return x if outer == Bounds() else None


@rule(ops.Clip)
def clip_before_rounding(b: Rewriter, op: ops.Clip, x: Value) -> Value | None:
    """Whole bounds commute with rounding, and so a quantiser's clip can fuse with the layer before it."""
    whole = all(math.isinf(bound) or float(bound).is_integer() for bound in (op.low, op.high))
    return b.redo(x, b.emit(op, *x.inputs)) if whole and x.op in ROUNDINGS and b.used_once(x) else None


@rule(ops.Activation)
def fuse_activation(b: Rewriter, op: ops.Activation, x: Value) -> Value | None:
    host = x.op
    if not isinstance(host, ops.Conv | ops.Binary) or host.activation or x.dtype is not DType.FLOAT:
        return None
    if not is_fusable(op) or not b.used_once(x):
        return None
    b.credit(x)
    return b.emit(replace(host, activation=op), *x.inputs)


@rule(ops.PRelu)
def prelu_to_leaky(b: Rewriter, op: ops.PRelu, x: Value, slope: Value) -> Value | None:
    number = scalar(slope)
    return b.emit(ops.LeakyRelu(number), x) if number is not None and x.shape == b.node.shape else None


@rule(ops.PRelu)
def lower_prelu(b: Rewriter, op: ops.PRelu, x: Value, slope: Value) -> Value | None:
    if slope.data is not None and x.shape == b.node.shape:
        if x.rank == 4 and slope.shape == (1, x.shape[1], 1, 1):
            return None
        if result := per_channel(b, op, x, views.compact(slope.data)):
            return result
    return b.add(b.emit(ops.RELU, x), b.mul(b.emit(ops.Clip(-math.inf, 0), x), slope))


SIMPLIFYING = (bound_to_clip, simplify_clip, clip_before_rounding, prelu_to_leaky)
