"""Normalisations."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import distinct_axes, require_least_rank, require_rank
from ncc.compiler.frontends.recipes.pooling import average_pool
from ncc.compiler.frontends.recipes.safe_sums import norm
from ncc.compiler.frontends.recipes.shapes import per_channel, to_channels_first, to_channels_last
from ncc.compiler.frontends.recipes.windows import Window
from ncc.compiler.graph import Statistics, Value
from ncc.compiler.numerics import FP16_MIN_NORMAL
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn

_LEAST_LENGTH = 1e-20


def scale_and_shift(b: Builder, x: Value, scale: Value | None, shift: Value | None) -> Value:
    """Return `x * scale + shift`, without a step that would change nothing."""
    if scale and not _is_neutral(scale, 1, x):
        x = b.mul(x, scale)
    return b.add(x, shift) if shift and not _is_neutral(shift, 0, x) else x


def _is_neutral(operand: Value, neutral: int, x: Value) -> bool:
    fits = ops.broadcast_shapes(operand.shape, x.shape) == x.shape
    return fits and operand.data is not None and bool((operand.data == neutral).all())


def batch_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    offset: Value | None,
    mean: Value,
    variance: Value,
    epsilon: float,
    axis: int | None = 1,
    by_reciprocal: bool = False,
) -> Value:
    """Normalise by stored statistics: vectors along `axis`, or with None any shapes that broadcast.

    `by_reciprocal` rounds the gain as TensorFlow does, which differs in the last bit of float32.
    """

    def shaped(vector: Value, role: str) -> Value:
        return vector if axis is None else per_channel(b, vector, x, axis, role)

    gain = shaped(scale, "scale") if scale else 1.0
    variance = shaped(variance, "variance")
    deviation = b.unary(UnaryFn.SQRT, b.add(variance, epsilon))
    factor = b.mul(gain, b.div(1.0, deviation)) if by_reciprocal else b.div(gain, deviation)
    shift = b.sub(shaped(offset, "offset") if offset else 0.0, b.mul(shaped(mean, "mean"), factor))
    result = scale_and_shift(b, x, factor, shift)
    if result is x or result.op is None or factor.data is None or shift.data is None:
        return result
    before = b.known(b.unary(UnaryFn.SQRT, variance), "variance")
    return replace(result, statistics=Statistics(before, before * abs(factor.data)))


def standardized(b: Builder, x: Value, axes: Iterable[int], epsilon: float, center: bool = True) -> Value:
    """Return `(x - mean) / sqrt(variance + epsilon)`, or with `center` off `x / sqrt(mean(x²) + epsilon)`."""
    return b.emit(ops.Standardize(tuple(sorted(distinct_axes(list(axes), x.rank))), epsilon, center), x)


def channel_norm(
    b: Builder, x: Value, scale: Value, offset: Value, axes: Iterable[int], epsilon: float, axis: int = 1
) -> Value:
    """Standardise over `axes`, then scale and shift by vectors along `axis`, as an instance norm does."""
    scale, offset = per_channel(b, scale, x, axis, "scale"), per_channel(b, offset, x, axis, "offset")
    return scale_and_shift(b, standardized(b, x, axes, epsilon), scale, offset)


def group_standardized(b: Builder, x: Value, groups: int, epsilon: float) -> Value:
    """Return [batch, groups, channels of one group, positions], each group standardised."""
    require_least_rank(x, "input", 2)
    if groups < 1 or x.shape[1] % groups:
        raise NodeError(f"its {x.shape[1]} channels do not divide into {groups} groups")
    return standardized(b, b.reshape(x, (x.shape[0], groups, x.shape[1] // groups, -1)), (2, 3), epsilon)


def mean_variance_norm(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Return `(x - mean) / (deviation + epsilon)`, with the epsilon outside the root."""
    if epsilon < FP16_MIN_NORMAL**2:  # too small for fp16 to tell on which side of the root it is added
        return standardized(b, x, axes, epsilon**2)
    deviation = b.sub(x, b.reduce(ReduceFn.MEAN, x, axes))
    spread = norm(b, deviation, 2, axes, lambda squares: b.reduce(ReduceFn.MEAN, squares, axes))
    return b.div(deviation, b.add(spread, epsilon))


def unit_length(b: Builder, x: Value, p: int, axes: Sequence[int]) -> Value:
    """Divide by the p-norm. Zeros stay zeros."""
    return b.div(x, b.binary(BinaryFn.MAX, norm(b, x, p, axes), _LEAST_LENGTH))


def l2_normalized(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Return `x / sqrt(sum(x²) + epsilon)`."""
    count = math.prod(x.shape[axis] for axis in axes)
    return b.mul(standardized(b, x, axes, epsilon / count, center=False), count**-0.5)


def summed_lrn(b: Builder, x: Value, radius: int, alpha: float, beta: float, bias: float) -> Value:
    """TensorFlow's form, on channels-last data. Its alpha multiplies the window's sum, and the graph's the mean."""
    require_rank(x, "input", 4)
    size = 2 * min(radius, x.shape[3]) + 1
    return to_channels_last(b, b.emit(ops.Lrn(size, alpha * size, beta, bias), to_channels_first(b, x)))


def spatial_lrn(b: Builder, x: Value, op: ops.Lrn) -> Value:
    """Take the mean of the squares over a square in each channel. They are scaled first, so as to stay inside fp16."""
    count = x.rank - 2
    window = Window.of([op.size] * count, pads=[(op.size // 2, op.size // 2)] * count)
    scaled = b.mul(x, math.sqrt(op.alpha))
    means = average_pool(b, b.mul(scaled, scaled), window, count_pads=True)
    return b.mul(x, b.emit(ops.Power(1.0, op.bias, -op.beta), means))
