"""Rewriting convolutions into the engine's form: no dilation, one stride of at most 8, a kernel of at most 15."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from ncc.backends.myriad.cost.formula import YARDSTICK, SoftwareWork
from ncc.backends.myriad.engine.limits import MAX_KERNEL, MAX_STRIDE
from ncc.backends.myriad.format import Code
from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Shape, Value
from ncc.compiler.numerics import ceil_div
from ncc.passes.driver import Rewriter, rule
from ncc.passes.prices import Prices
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


def is_dilated(node: Value) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.dilations != (1, 1)


def has_mosaic(node: Value) -> bool:
    """Whether a layer is dilated, and keeps its size by padding all sides alike. `mosaics.py` serves those."""
    op, (x, weights, _) = node.op, node.inputs
    assert isinstance(op, ops.Conv)
    return is_dilated(node) and op.strides == (1, 1) and all(map(_is_centred, windows(op, x, weights.shape[2:])))


@rule(ops.Conv)
def remove_dilation(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    if not is_dilated(b.node):
        return None
    forms = _undilated_forms(b.prices, b.node)
    return min(forms, key=forms.__getitem__)(b, op, x, weights, bias)


def undilated_seconds(prices: Prices, conv: Value) -> float:
    return min(_undilated_forms(prices, conv).values())


def _undilated_forms(prices: Prices, conv: Value) -> dict[Callable[..., Value], float]:
    """Time each form that the layer can take by itself."""
    op, (x, weights, _) = conv.op, conv.inputs
    assert isinstance(op, ops.Conv)
    both = windows(op, x, weights.shape[2:])
    dilated = [window for window in both if window.dilation > 1]
    taps, copies = math.prod(weights.shape[2:]), math.prod(window.kernel for window in dilated)
    forms: dict[Callable[..., Value], float] = {}
    if max(window.extent for window in dilated) <= MAX_KERNEL:
        forms[_with_zeros_between] = _seconds(prices, conv, math.prod(window.extent for window in both))
    moves = prices.software(x.size) + _shifting_seconds(x, dilated) + prices.copy(copies * x.size)
    forms[_with_copy_for_each_tap] = _seconds(prices, conv, taps // copies, copies) + moves
    if op.strides == (1, 1) and not has_mosaic(conv):
        growth = math.prod(_padded_size(window) / window.outputs for window in both)
        moves = 2 * prices.transpose(int(x.size * growth)) + prices.transpose(int(conv.size * growth))
        forms[_on_sub_pictures] = _seconds(prices, conv, taps) * growth + moves
    elif op.strides == (1, 1) and max(weights.shape[2:]) <= MAX_KERNEL:  # a tap that meets no padding has the bias
        forms[_tap_by_tap] = _tap_by_tap_seconds(prices, conv, op.groups, both)
    return forms


def _seconds(prices: Prices, conv: Value, taps: int, channel_factor: int = 1) -> float:
    assert isinstance(conv.op, ops.Conv)
    inputs, outputs = conv.inputs[0].shape[1], conv.shape[1]
    return prices.convolution(conv.size // outputs, inputs * channel_factor, outputs, taps, conv.op.groups)


def _shifting_seconds(x: Value, dilated: list[Window]) -> float:
    """Each axis repeats what the one before has made, and the copies move it row by row."""
    seconds, elements = 0.0, x.size
    for window in dilated:
        elements = elements * window.outputs // window.size
        seconds += window.kernel * YARDSTICK.alone(SoftwareWork(Code.COPY, 2 * elements, 1, elements / x.shape[3]))
        elements *= window.kernel
    return seconds


def _with_zeros_between(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value:
    for axis, dilation in enumerate(op.dilations, 2):
        weights = spread(b, weights, axis, dilation)
    return b.emit(replace(op, dilations=(1, 1)), x, weights, bias)


def _with_copy_for_each_tap(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value:
    for window in windows(op, x, weights.shape[2:]):
        if window.dilation > 1:
            op, x, weights = unfold(b, op, x, weights, window)
    return b.emit(op, x, weights, bias)


def _tap_by_tap_seconds(prices: Prices, conv: Value, groups: int, both: list[Window]) -> float:
    (batch, outputs, _, width), inputs = conv.shape, conv.inputs[0].shape[1]
    seconds = -2 * prices.software(conv.size)
    for rows, columns in product(*([len(window.reach(tap)[0]) for tap in range(window.kernel)] for window in both)):
        pixels = batch * rows * columns
        seconds += prices.convolution(pixels, inputs, outputs, 1, groups) + 2 * prices.software(conv.size)
        seconds += prices.copy(pixels * inputs) if columns < width else 0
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


def _is_centred(window: Window) -> bool:
    return window.kernel % 2 == 1 and window.pads == (window.extent // 2,) * 2


def _padded_size(window: Window) -> int:
    return ceil_div(window.size + sum(window.pads), window.dilation) * window.dilation


def regrouped(b: Builder, x: Value, dilations: Shape, *, to_mosaic: bool) -> Value:
    """Gather the pixels that one kernel can meet into sub-pictures, side by side, or put them back."""
    order = 1 if to_mosaic else -1
    pairs = ((size // dilation, dilation)[::order] for size, dilation in zip(x.shape[2:], dilations))
    split = b.reshape(x, (*x.shape[:2], *(dim for pair in pairs for dim in pair)))
    return b.reshape(b.transpose(split, (0, 1, 3, 2, 5, 4)), x.shape)


def _on_sub_pictures(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value:
    """Convolve all sub-pictures of the padded input at once. Results that straddle two of them are dropped."""
    widths, dilations = {}, op.dilations
    for window in windows(op, x, weights.shape[2:]):
        if window.dilation > 1:
            widths[window.axis] = (window.pads[0], _padded_size(window) - window.size - window.pads[0])
            op = with_window(op, window.axis, pads=(0, window.kernel - 1))
    mosaic = b.emit(op, regrouped(b, pad_axes(b, x, widths), dilations, to_mosaic=True), weights, bias)
    return b.emit(ops.Slice(tuple(map(range, b.node.shape))), regrouped(b, mosaic, dilations, to_mosaic=False))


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
    by_blocks = _seconds(b.prices, b.node, taps, math.prod(factors.values())) + 2 * b.prices.transpose(x.size)
    by_dropping = _seconds(b.prices, b.node, math.prod(weights.shape[2:])) * factors[2] + b.prices.copy(b.node.size)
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
    by_summing = count * _seconds(b.prices, b.node, across * length) + (count - 1) * b.prices.software(b.node.size)

    def by_stacking(taps: int) -> float:
        pieces = ceil_div(window.kernel, taps)
        return _seconds(b.prices, b.node, across * taps, pieces) + pieces * b.prices.copy(x.size)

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
