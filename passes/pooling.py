"""Pools: any rank, dilation and padding as two-dimensional pools."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import DType, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import PadMode, PoolFn, ReduceFn
from ncc.passes.driver import Rewriter, rule
from ncc.passes.simplify import add_pads
from ncc.passes.windows import Window, pad_axes, positions, windows

_MOST_SINGLE_TAPS = 5


@rule(ops.Pool)
def lower_pool(b: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    """Every pool is separable, so its axes can be taken one or two at a time."""
    every = windows(op, x, op.kernel)
    if x.rank == 4 and all(map(_is_plain, every)) and op.kernel != (1, 1):
        return None
    if x.rank > 4 and all(map(_is_plain, every[-2:])):
        planes = ops.Pool(op.fn, op.kernel[-2:], op.strides[-2:], op.pads[-2:])
        pooled = b.emit(planes, b.reshape(x, (x.shape[0], -1, *x.shape[-2:])))
        x, every = b.reshape(pooled, x.shape[:-2] + pooled.shape[2:]), every[:-2]
    for window in every:
        x = _pool_axis(b, op.fn, x, window)
    return x


def _is_plain(window: Window) -> bool:
    return window.dilation == 1 and max(window.pads) < window.kernel


def _pool_axis(b: Rewriter, fn: PoolFn, x: Value, window: Window) -> Value:
    outer, inner = x.shape[: window.axis], x.shape[window.axis + 1 :]
    if _is_plain(window) and window.kernel > 1:
        if inner:
            op = ops.Pool(fn, (window.kernel, 1), (window.stride, 1), (window.pads, (0, 0)))
        else:
            op = ops.Pool(fn, (1, window.kernel), (window.stride,) * 2, ((0, 0), window.pads))
        plane = (window.size, math.prod(inner)) if inner else (1, window.size)
        return b.reshape(b.emit(op, b.reshape(x, (x.shape[0], -1, *plane))), (*outer, -1, *inner))
    line = b.cast(b.binary(ops.BinaryFn.GREATER_EQUAL, positions(b, window.size), 0), DType.FLOAT)
    counts = b.known(_combined(b, ops.BinaryFn.ADD, line, window._replace(axis=0)), "count of real elements")
    if fn is not PoolFn.MEAN_WITH_PADS and not counts.all():
        raise NodeError("one of its windows holds nothing but padding")
    if fn is PoolFn.MAX:
        return _combined(b, ops.BinaryFn.MAX, x, window, -FP16_MAX)
    most = max(counts.max(), 1)
    mean = _combined(b, ops.BinaryFn.ADD, b.mul(x, 1 / most), window)
    return b.mul(mean, np.reshape(most / (counts if fn is PoolFn.MEAN else window.kernel), (-1, *[1] * len(inner))))


def _combined(b: Rewriter, fn: ops.BinaryFn, x: Value, window: Window, pad_value: float = 0) -> Value:
    """Combine the elements of each window. A long one is halved again and again, by combining its taps in pairs."""
    if window.kernel <= _MOST_SINGLE_TAPS:
        return reduce(partial(b.binary, fn), window.taps(b, x, pad_value))
    axis, dilation = window.axis, window.dilation
    padded = pad_axes(b, x, {axis: window.pads}, pad_value)
    pairs = b.binary(fn, b.slice(padded, axis, 0, -dilation), b.slice(padded, axis, dilation, None))
    halved = Window(axis, pairs.shape[axis], window.kernel // 2, window.stride, (0, 0), 2 * dilation)
    total = b.slice(_combined(b, fn, pairs, halved), axis, 0, window.outputs)
    if window.kernel % 2:
        return b.binary(fn, total, b.slice(padded, axis, window.extent - 1, None, window.stride))
    return total


@rule(ops.Pool)
def fold_pad_into_pool(b: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    """Fold padding that a mean would count as zeros, or that can never be a window's maximum."""
    pad = x.op
    if not isinstance(pad, ops.Pad) or any(map(any, pad.widths[:2])) or set(op.dilations) != {1}:
        return None
    (source,) = x.inputs
    pads = add_pads(op.pads, pad.widths[2:])
    if any(max(pair) >= kernel for pair, kernel in zip(pads, op.kernel)):
        return None
    constant = pad.value if pad.mode is PadMode.CONSTANT else math.nan
    if op.fn is PoolFn.MAX:
        exact = pad.mode is PadMode.EDGE or constant <= max(source.bounds.low, -FP16_MAX)
        return b.emit(replace(op, pads=pads), source) if exact else None
    if constant == 0 and (op.fn is PoolFn.MEAN_WITH_PADS or not any(map(any, op.pads))):
        return b.emit(replace(op, fn=PoolFn.MEAN_WITH_PADS, pads=pads), source)
    return None


@rule(ops.Pool)
def global_pool_to_reduce(b: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    if op.kernel != x.shape[2:] or any(map(any, op.pads)):
        return None
    return b.reduce(ReduceFn.MAX if op.fn is PoolFn.MAX else ReduceFn.MEAN, x, range(2, x.rank))


@rule(ops.Reduce)
def merge_reductions(b: Rewriter, op: ops.Reduce, x: Value) -> Value | None:
    if isinstance(x.op, ops.Reduce) and x.op.fn is op.fn and x.dtype is DType.FLOAT and b.used_once(x):
        return b.reduce(op.fn, x.inputs[0], x.op.axes + op.axes)
    return None
