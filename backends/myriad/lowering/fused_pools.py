"""Getting more out of a 3x3 convolution with a 2x2 max pool fused in, which pays part of its toll only once in four."""

from __future__ import annotations

import numpy as np

from ncc.backends.myriad.cost.biases import LEAST_FOLDING_GAIN
from ncc.backends.myriad.cost.prices import engine_pool
from ncc.backends.myriad.engine.descriptors import engine_activation
from ncc.backends.myriad.engine.forms import FUSED_POOL, conv_geometry
from ncc.backends.myriad.engine.tiling import TYPICAL, tiler
from ncc.backends.myriad.program.frames import frame_seconds
from ncc.compiler import ops
from ncc.compiler.graph import Shape, Value
from ncc.compiler.numerics import ceil_div
from ncc.passes.driver import Rewriter, rule
from ncc.passes.kernels import dense_kernel, parameters
from ncc.passes.prices import price_of_conv

_COUNTS = (2, 3, 4)
_MOST_OUTPUTS = 32  # more fill a descriptor as they are


@rule(ops.Pool)
def widen_for_pool(b: Rewriter, op: ops.Pool, conv: Value) -> Value | None:
    """The pool fuses only on a multiple of 4 columns. Two more of zeros make one more result, which is dropped."""
    if op != FUSED_POOL or not isinstance(conv.op, ops.Conv) or not b.used_once(conv) or conv.shape[3] % 4 != 2:
        return None
    x, weights, bias = conv.inputs
    batch, channels, height, width = x.shape
    pad = ops.Pad(((0, 0), (0, 0), (0, 0), (0, 2)))
    fused = _fused_seconds(conv.op, (batch, channels, height, width + 2), weights.shape)
    apart = price_of_conv(b.prices, conv) + engine_pool(b.node.size, 4)
    if (
        batch > 1
        or engine_activation(conv.op.activation) is None
        or fused + 2 * frame_seconds(pad, channels, height) >= apart
    ):
        return None
    return b.slice(b.emit(op, b.redo(conv, b.emit(pad, x), weights, bias)), 3, 0, b.node.shape[3])


@rule(ops.Pool)
def stack_bands(b: Rewriter, op: ops.Pool, conv: Value) -> Value | None:
    """The pool needs its rows side by side, so those of a narrow layer cannot be folded into its channels.

    Overlapping bands are stacked as groups of channels instead, under weights that are zero off the diagonal. The first
    band keeps the picture's top and the last its bottom, so the padding is right there. Rows spoilt by it are dropped.
    """
    if op != FUSED_POOL or not isinstance(conv.op, ops.Conv) or not b.used_once(conv):
        return None
    x, (_, outputs, height, _), window = conv.inputs[0], b.node.shape, conv.op
    if x.shape[0] > 1 or outputs > _MOST_OUTPUTS or engine_activation(window.activation) is None:
        return None

    if isinstance(x.op, ops.Conv | ops.Concat):  # a chain of layers does better with its rows folded
        return None

    def band_rows(count: int) -> int:
        """In pooled rows, of which one is spoilt on each side of a cut."""
        return ceil_div(height + 2 * (count - 1), count)

    def seconds(count: int) -> float:
        shape = (1, count * x.shape[1], 2 * band_rows(count), x.shape[3])
        moves = count * (b.prices.copy(x.size // count) + b.prices.copy(b.node.size // count)) if count > 1 else 0
        return _fused_seconds(window, shape, (count * outputs, shape[1], *conv.inputs[1].shape[2:])) + moves

    if x.shape[2] != 2 * height or seconds(1) == np.inf:
        return None
    count = min(_COUNTS, key=seconds)
    if seconds(count) * LEAST_FOLDING_GAIN >= seconds(1):
        return None
    rows = band_rows(count)
    starts = [min(band * (rows - 2), height - rows) for band in range(count)]
    weights, bias = parameters(conv)
    b.credit(conv)
    stacked = b.concat([_rows(b, x, 2 * start, 2 * (start + rows)) for start in starts], 1)
    kernel = dense_kernel(np.concatenate([weights] * count), count)
    pooled = b.emit(op, b.emit(window, stacked, b.constant(kernel), b.constant(np.tile(bias, count))))
    cuts = [0, *(start + 1 for start in starts[1:]), height]
    bands = (b.slice(pooled, 1, band * outputs, (band + 1) * outputs) for band in range(count))
    return b.concat(
        [b.slice(band, 2, cuts[at] - starts[at], cuts[at + 1] - starts[at]) for at, band in enumerate(bands)], 2
    )


def _rows(b: Rewriter, x: Value, first: int, stop: int) -> Value:
    """A picture that arrives channels-last is transposed band by band, straight into its place."""
    if isinstance(x.op, ops.Transpose) and b.used_once(x):
        return b.redo(x, b.slice(x.inputs[0], x.op.perm[2], first, stop))
    return b.slice(x, 2, first, stop)


def _fused_seconds(op: ops.Conv, x: Shape, weights: Shape) -> float:
    geometry = conv_geometry(op, x, weights)
    pooled = geometry and geometry.with_pool()
    return tiler(pooled).choose(pooled.rows.outputs, TYPICAL).seconds if pooled else np.inf


RULES = (widen_for_pool, stack_bands)
