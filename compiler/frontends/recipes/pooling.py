"""Pools, and the unpooling that puts maxima back."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table
from ncc.compiler.frontends.recipes.safe_sums import norm
from ncc.compiler.frontends.recipes.shapes import padded
from ncc.compiler.frontends.recipes.windows import Window, taps
from ncc.compiler.graph import DType, Shape, Value
from ncc.compiler.ops import BinaryFn
from ncc.compiler.records import NamedTuple


def max_pool(b: Builder, x: Value, window: Window, round_up: bool = False) -> Value:
    window.check_input(x)
    return b.emit(ops.Pool(ops.PoolFn.MAX, *(window.rounded_up(x.shape[2:]) if round_up else window)), x)


def average_pool(b: Builder, x: Value, window: Window, round_up: bool = False, count_pads: bool = False) -> Value:
    """With `count_pads` the divisor counts the window's pads, but never those that rounding up adds."""
    window.check_input(x)
    grown = window.rounded_up(x.shape[2:]) if round_up else window
    if not count_pads or not window.is_padded:
        return b.emit(ops.Pool(ops.PoolFn.MEAN, *grown), x)
    if grown == window:
        return b.emit(ops.Pool(ops.PoolFn.MEAN_WITH_PADS, *window), x)
    added = tuple((0, after - stated) for (_, after), (_, stated) in zip(grown.pads, window.pads))
    op = ops.Pool(ops.PoolFn.MEAN, *window._replace(pads=added))
    return b.emit(op, padded(b, x, [(0, 0), (0, 0), *window.pads]))


def norm_pool(b: Builder, x: Value, window: Window, p: int) -> Value:
    """Return the p-norm of each window."""
    window.check_input(x)
    op = ops.Pool(ops.PoolFn.MEAN_WITH_PADS, *window)
    root_of_mean = norm(b, x, p, range(2, x.rank), lambda powers: b.emit(op, powers))
    return b.mul(root_of_mean, math.prod(window.kernel) ** (1 / p))


def adaptive_pool(b: Builder, x: Value, size: Sequence[int], fn: ops.PoolFn) -> Value:
    """PyTorch's pool to a given size. Its windows differ in length unless the size divides the input's."""
    if min(size) < 1:
        raise NodeError(f"it would pool to {list(size)}")
    if not any(old % new for old, new in zip(x.shape[2:], size, strict=True)):
        kernel = [old // new for old, new in zip(x.shape[2:], size)]
        return b.emit(ops.Pool(fn, *Window.of(kernel, kernel)), x)
    for axis, (old, new) in enumerate(zip(x.shape[2:], size), 2):
        check_table(old + 2 * new)
        starts, stops = np.arange(new) * old // new, -(-np.arange(1, new + 1) * old // new)
        places = starts[:, None] + np.arange((stops - starts).max())
        indices = np.minimum(places, stops[:, None] - 1)
        if fn is ops.PoolFn.MAX:
            x = b.reduce(ops.ReduceFn.MAX, b.emit(ops.Gather(axis), x, b.constant(indices)), [axis + 1], False)
        else:
            x = b.emit(ops.Interpolate((ops.Taps(axis, indices, (places == indices) / (stops - starts)[:, None]),)), x)
    return x


class Winners(NamedTuple):
    """For each maximum of a pool over a tensor of shape `source`, its place in the window in row-major order."""

    places: Value
    window: Window
    source: Shape


def find_winners(b: Builder, x: Value, window: Window) -> Winners:
    seen = taps(b, x, window, -math.inf)
    check_table(seen[0].size)
    places = b.emit(ops.TopK(0, 1, largest=True, indices=True), b.concat([b.reshape(tap, (1, -1)) for tap in seen], 0))
    return Winners(b.reshape(places, seen[0].shape), window, x.shape)


def winner_indices(b: Builder, winners: Winners, column_major: bool = False) -> Value:
    """Return each maximum's index in the flattened source."""
    places, window, (_, channels, *spatial) = winners
    steps = [math.prod(spatial[:axis] if column_major else spatial[axis + 1 :]) for axis in range(len(spatial))]
    n, c, *cells = np.indices(places.shape, sparse=True)
    corners = (n * channels + c) * math.prod(spatial)
    for cell, stride, (before, _), step in zip(cells, window.strides, window.pads, steps):
        corners = corners + (cell * stride - before) * step
    offsets = (np.array(list(np.ndindex(window.kernel))) * window.dilations) @ steps
    return b.add(b.emit(ops.Gather(0), b.constant(offsets), places), corners)


def unpool(b: Builder, x: Value, winners: Winners, shape: Shape) -> Value:
    """Each cell becomes a window, on axes of its own, that holds its value at the winner's place."""
    kernel, strides, pads, _ = winners.window
    if winners.source != shape or not kernel == strides == winners.window.spans:
        raise NodeError(
            "its run-time indices must come from a MaxPool whose windows tile a tensor of its output's shape"
        )
    cells = (*x.shape[:2], *itertools.chain(*((size, 1) for size in x.shape[2:])))
    numbers = np.arange(math.prod(kernel)).reshape([dim for size in kernel for dim in (1, size)])
    chosen = b.binary(BinaryFn.EQUAL, b.cast(b.reshape(winners.places, cells), DType.FLOAT), numbers)
    covered = [size * span for size, span in zip(x.shape[2:], kernel)]
    spread = b.reshape(b.select(chosen, b.reshape(x, cells), 0), (*x.shape[:2], *covered))
    fitted = [(-before, want - have + before) for (before, _), want, have in zip(pads, shape[2:], covered)]
    return padded(b, spread, [(0, 0), (0, 0), *fitted])
