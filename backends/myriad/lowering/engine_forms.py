"""Rewriting convolutions into the engine's form: no dilation, one stride of at most 8, a kernel of at most 15."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from ncc.backends.myriad.engine.limits import MAX_KERNEL, MAX_STRIDE
from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.compiler.numerics import ceil_div
from ncc.passes.driver import Rewriter, rule
from ncc.passes.kernels import is_mixer
from ncc.passes.windows import Window, axis_to_channels, pad_axes, spread, unfold, windows, with_window


@rule(ops.Conv)
def drop_idle_taps(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Drop the taps that only ever meet padding, and attributes that have no effect."""
    plain, kernel = op, weights
    rows, columns = windows(op, x, weights.shape[2:])
    for window, other in ((rows, columns), (columns, rows)):
        before, after = window.pads
        reach = (window.outputs - 1) * window.stride
        head = max(0, -((reach - before) // window.dilation))
        stop = min(window.kernel, (before + window.size - 1) // window.dilation + 1)
        tail = window.kernel - stop
        if head >= stop or head * window.dilation > before:
            head, stop, tail = 0, window.kernel, 0
        if tail * window.dilation > after:
            stop, tail = window.kernel, 0
        pads = (before - head * window.dilation, after - tail * window.dilation)
        stride = window.stride
        if window.outputs == 1:
            wanted = other.stride if other.outputs > 1 else 1
            stride = wanted if window._replace(stride=wanted).outputs == 1 else stride
        plain = with_window(plain, window.axis, stride, pads, window.dilation if stop - head > 1 else 1)
        kernel = b.slice(kernel, window.axis, head, stop) if head or tail else kernel
    return b.emit(plain, x, kernel, bias) if plain != op or kernel is not weights else None


@rule(ops.Conv)
def remove_dilation(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Take the cheapest of: zeros between the taps, sub-pictures, and a copy or a convolution for each tap."""
    if op.dilations == (1, 1):
        return None
    both = windows(op, x, weights.shape[2:])
    dilated = [window for window in both if window.dilation > 1]
    taps = math.prod(weights.shape[2:])
    by_spreading = _seconds(b, op, x, math.prod(window.extent for window in both))
    if max(window.extent for window in dilated) > MAX_KERNEL:
        by_spreading = math.inf
    copies = math.prod(window.kernel for window in dilated)
    by_unfolding = (
        _seconds(b, op, x, taps // copies, copies) + b.prices.software(x.size) + copies * b.prices.copy(x.size)
    )
    by_splitting = math.inf
    if op.strides == (1, 1):
        growth = math.prod(_mosaic_size(window) / window.outputs for window in both)
        before, after = _narrowest_sides(b, x)
        moves = 2 * b.prices.transpose(int(before * growth)) + b.prices.transpose(int(after * growth))
        by_splitting = _seconds(b, op, x, taps) * growth + moves

    if _tap_by_tap_seconds(b, op, x, both) < min(by_spreading, by_unfolding, by_splitting):
        return _tap_by_tap(b, op, x, weights, bias)
    if by_splitting < min(by_spreading, by_unfolding):
        return _on_sub_pictures(b, op, x, weights, bias)
    for window in dilated:
        if by_unfolding < by_spreading:
            op, x, weights = unfold(b, op, x, weights, window)
        else:
            weights = spread(b, weights, window.axis, window.dilation)
    return b.emit(replace(op, dilations=(1, 1)), x, weights, bias)


def _seconds(b: Rewriter, op: ops.Conv, x: Value, taps: int, channel_factor: int = 1) -> float:
    outputs = b.node.shape[1]
    return b.prices.convolution(b.node.size // outputs, x.shape[1] * channel_factor, outputs, taps, op.groups)


def _tap_by_tap_seconds(b: Rewriter, op: ops.Conv, x: Value, both: list[Window]) -> float:
    """This form needs a tap that meets no padding, to carry the bias."""
    if op.strides != (1, 1) or not all(map(_is_centred, both)) or max(window.kernel for window in both) > MAX_KERNEL:
        return math.inf
    batch, outputs = b.node.shape[:2]
    seconds = -2 * b.prices.software(b.node.size)
    for rows, columns in product(*([len(window.reach(tap)[0]) for tap in range(window.kernel)] for window in both)):
        pixels = batch * rows * columns
        seconds += b.prices.convolution(pixels, x.shape[1], outputs, 1, op.groups) + 2 * b.prices.software(b.node.size)
        seconds += b.prices.copy(pixels * x.shape[1]) if columns < x.shape[3] else 0
    return seconds


def _tap_by_tap(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value:
    """Where the dilation is near the size of the map, most taps meet only a corner of it, and are worked only there."""
    both = windows(op, x, weights.shape[2:])
    no_bias = b.constant(np.zeros(bias.shape, np.float32))
    parts = []
    for taps in product(*(range(window.kernel) for window in both)):
        (rows, rows_met), (columns, columns_met) = (window.reach(tap) for window, tap in zip(both, taps))
        if rows and columns:
            met = b.emit(ops.Slice((*map(range, x.shape[:2]), rows_met, columns_met)), x)
            kernel = b.slice(b.slice(weights, 2, taps[0], taps[0] + 1), 3, taps[1], taps[1] + 1)
            part = b.emit(ops.Conv(groups=op.groups), met, kernel, bias if met.shape == x.shape else no_bias)
            widths = {2: (rows.start, x.shape[2] - rows.stop), 3: (columns.start, x.shape[3] - columns.stop)}
            parts.append(pad_axes(b, part, widths))
    return _sum(b, parts, op.activation)


def _narrowest_sides(b: Rewriter, x: Value) -> tuple[int, int]:
    """Return the elements to move into and out of a mosaic, which can take in a pointwise layer on either side."""
    readers = b.readers()
    before = x.inputs[0] if is_mixer(x) and b.used_once(x) else x
    after = readers[0] if len(readers) == 1 and is_mixer(readers[0]) else b.node
    return min(before.size, x.size), min(after.size, b.node.size)


def _is_centred(window: Window) -> bool:
    return window.kernel % 2 == 1 and window.pads == (window.extent // 2,) * 2


def _mosaic_size(window: Window) -> int:
    """Centred windows share the zeros between two sub-pictures, and leave those before the first to the engine."""
    size = window.size + (window.pads[1] if _is_centred(window) else sum(window.pads))
    return ceil_div(size, window.dilation) * window.dilation


def _on_sub_pictures(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value:
    """Gather the pixels that one kernel can meet into sub-pictures, and convolve a mosaic of them all at once."""
    both = windows(op, x, weights.shape[2:])
    widths = {}
    for window in both:
        if window.dilation > 1:
            before = 0 if _is_centred(window) else window.pads[0]
            widths[window.axis] = (before, _mosaic_size(window) - window.size - before)
            margin = window.kernel // 2
            op = with_window(op, window.axis, pads=(margin, margin) if _is_centred(window) else (0, window.kernel - 1))

    def regrouped(value: Value, *, to_mosaic: bool) -> Value:
        order = 1 if to_mosaic else -1
        pairs = ((value.shape[window.axis] // window.dilation, window.dilation)[::order] for window in both)
        split = b.reshape(value, (*value.shape[:2], *(dim for pair in pairs for dim in pair)))
        return b.reshape(b.transpose(split, (0, 1, 3, 2, 5, 4)), value.shape)

    mosaic = b.emit(op, regrouped(pad_axes(b, x, widths), to_mosaic=True), weights, bias)
    return b.emit(ops.Slice(tuple(map(range, b.node.shape))), regrouped(mosaic, to_mosaic=False))


@rule(ops.Conv)
def equalize_strides(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Move blocks of pixels into the channels, or compute too many rows and drop some, whichever is cheaper."""
    if op.strides[0] == op.strides[1] <= MAX_STRIDE:
        return None
    both = windows(op, x, weights.shape[2:])
    common = math.gcd(*op.strides)
    if common > MAX_STRIDE or all(window.kernel <= window.stride for window in both):
        common = 1
    factors = {window.axis: window.stride // common for window in both}
    even = replace(op, strides=(common, common))

    taps = math.prod(ceil_div(window.kernel, factors[window.axis]) for window in both)
    by_blocks = _seconds(b, op, x, taps, math.prod(factors.values())) + 2 * b.prices.transpose(x.size)
    by_dropping = _seconds(b, op, x, math.prod(weights.shape[2:])) * factors[2] + b.prices.copy(b.node.size)
    if factors[3] == 1 and by_dropping < by_blocks:
        return b.slice(b.emit(even, x, weights, bias), 2, None, None, factors[2])

    blocked = [window for window in both if factors[window.axis] > 1]
    widths, kernel_widths = {}, {}
    for window in blocked:
        spare = -window.kernel % factors[window.axis]
        needed = (window.outputs - 1) * window.stride + window.kernel + (spare if window.kernel > 1 else 0)
        widths[window.axis] = (window.pads[0], needed - window.size - window.pads[0])
        kernel_widths[window.axis] = (0, spare if window.kernel > 1 else 0)
    x, weights = pad_axes(b, x, widths), pad_axes(b, weights, kernel_widths)
    for window in blocked:
        axis, even = window.axis, with_window(even, window.axis, common)
        if window.kernel == 1:
            x = b.slice(x, axis, None, None, factors[axis])
        else:
            x, weights = (axis_to_channels(b, value, axis, factors[axis]) for value in (x, weights))
    return b.emit(even, x, weights, bias)


@rule(ops.Conv)
def split_large_kernel(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Shifted windows of the input meet parts of the kernel: as channels of one convolution, or in a sum of several."""
    if max(weights.shape[2:]) <= MAX_KERNEL:
        return None
    window = max(windows(op, x, weights.shape[2:]), key=lambda window: window.kernel)
    axis = window.axis
    # Parts of 8 columns keep every window on the 16-byte boundary that the engine needs.
    length = 8 if axis == 3 else ceil_div(window.kernel, ceil_div(window.kernel, MAX_KERNEL))
    across = math.prod(weights.shape[2:]) // window.kernel
    count = ceil_div(window.kernel, length)
    by_summing = count * _seconds(b, op, x, across * length) + (count - 1) * b.prices.software(b.node.size)

    def by_stacking(taps: int) -> float:
        pieces = ceil_div(window.kernel, taps)
        return _seconds(b, op, x, across * taps, pieces) + pieces * b.prices.copy(x.size)

    # Pieces of one tap would need a strided copy.
    best = min(range(2, MAX_KERNEL + 1), key=by_stacking)
    if by_stacking(best) < by_summing:
        op, stacked, kernel = unfold(b, op, x, weights, window, best)
        return b.emit(op, stacked, kernel, bias)

    padded = pad_axes(b, x, {axis: window.pads})
    part_op = replace(with_window(op, axis, window.stride), activation=None)
    no_bias = b.constant(np.zeros(bias.shape, np.float32))
    parts = []
    for start in range(0, window.kernel, length):
        kernel = b.slice(weights, axis, start, start + length)
        seen = b.slice(padded, axis, start, start + (window.outputs - 1) * window.stride + kernel.shape[axis])
        parts.append(b.emit(part_op, seen, kernel, no_bias if start else bias))
    return _sum(b, parts, op.activation)


def _sum(b: Rewriter, parts: list[Value], activation: ops.Activation | None) -> Value:
    return b.emit(ops.Binary(ops.BinaryFn.ADD, activation), reduce(b.add, parts[:-1]), parts[-1])


RULES = (remove_dilation, equalize_strides, split_large_kernel)
