"""Convolutions, and their transposes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, require_least_rank, require_rank
from ncc.compiler.frontends.recipes.windows import Window
from ncc.compiler.graph import Value


def convolve(b: Builder, x: Value, weights: Value, bias: Value | None, window: Window, groups: int = 1) -> Value:
    """The weights are [outputs, inputs of one group, *kernel]."""
    window.check_input(x)
    op = ops.Conv(window.strides, window.pads, window.dilations, groups)
    return b.emit(op, x, weights, bias or b.zeros(weights.shape[:1]))


def convolve_transposed(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    window: Window,
    groups: int = 1,
    size: Sequence[int] | None = None,
) -> Value:
    """The weights are [inputs, outputs of one group, *kernel]. The window's pads are cut from the full result.

    Given a spatial `size`, the end is instead cut or extended to reach it.
    """
    crops = window.pads
    if size is not None:
        ends = zip(window.pads, window.covered(x.shape[2:]), size, strict=True)
        crops = tuple((before, whole - before - wanted) for (before, _), whole, wanted in ends)
    op = ops.ConvTranspose(window.strides, crops, window.dilations, groups)
    return b.emit(op, x, weights, bias or b.zeros([weights.shape[1] * groups]))


def filter_weights(b: Builder, filters: Value, channels: int, depthwise: bool = False) -> tuple[Value, int]:
    """Return TensorFlow's [*kernel, inputs, outputs] as weights for `convolve`, and the number of groups.

    A depthwise filter is [*kernel, channels, multiplier].
    """
    require_least_rank(filters, "filter", 3)
    *kernel, depth, _ = filters.shape
    if not filters.size or channels % depth or channels < 1 or (depthwise and channels != depth):
        raise NodeError(f"its input has {channels} channels, but its filter {list(filters.shape)} takes {depth}")
    if depthwise:
        filters = b.reshape(filters, (*kernel, 1, -1))
    return b.transpose(filters, (len(kernel) + 1, len(kernel), *range(len(kernel)))), channels // filters.shape[-2]


def blocks_to_image(b: Builder, x: Value, image: Sequence[int], window: Window) -> Value:
    """Sum [batch, channels * kernel, positions] into place, by a transposed convolution with a one-hot kernel."""
    require_rank(x, "input", 3)
    counts, area = ops.window_counts((1, 1, *image), *window), math.prod(window.kernel)
    channels = x.shape[1] // area
    check_table(x.shape[1] * area)
    weights = b.constant(np.tile(np.eye(area, dtype=np.float32), (channels, 1)).reshape(-1, 1, *window.kernel))
    return convolve_transposed(b, b.reshape(x, (*x.shape[:2], *counts)), weights, None, window, channels, image)
