"""Quantised tensors, computed in floating point."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import along, check_table
from ncc.compiler.frontends.recipes.activations import clamped
from ncc.compiler.graph import Array, DType, Value
from ncc.compiler.ops import UnaryFn
from ncc.compiler.records import NamedTuple

_F = np.float32
_FP16_BITS = 11  # a finer grid than this cannot be told from none in fp16, where its step numbers would overflow
_BYTE_LEVELS = 255


class Grid(NamedTuple):
    """The real number is `(q - zero) * scale`. Both are floats that broadcast to the tensor."""

    scale: Value
    zero: Value

    def same_as(self, other: Grid) -> bool:
        return all(
            p is q or (p.data is not None and q.data is not None and np.array_equal(p.data, q.data))
            for p, q in zip(self, other)
        )


def grid_of(b: Builder, x: Value, scale: Value, zero: Value | None, axis: int, block_size: int = 0) -> Grid:
    """Shape a scale and a zero point for `x`: one number, a vector along `axis`, or one for each block along it."""

    def spread(parameter: Value) -> Value:
        parameter = b.cast(parameter, DType.FLOAT)
        if parameter.size == 1:
            return b.reshape(parameter, ())
        chosen = normalize_axis(axis, x.rank)
        if block_size > 0 and parameter.rank == x.rank:
            check_table(x.shape[chosen])
            parameter = b.emit(ops.Gather(chosen), parameter, b.constant(np.arange(x.shape[chosen]) // block_size))
        elif parameter.rank == 1:
            parameter = along(b, parameter, chosen, x.rank)
        if ops.broadcast_shapes(parameter.shape, x.shape) != x.shape:
            raise NodeError(f"a scale or zero point of shape {list(parameter.shape)} does not suit {list(x.shape)}")
        return parameter

    return Grid(spread(scale), spread(zero or b.constant(0.0)))


def _is_zero(x: Value) -> bool:
    return x.data is not None and not x.data.any()


def dequantized(b: Builder, codes: Value, grid: Grid) -> Value:
    x = b.cast(codes, DType.FLOAT)
    return b.mul(x if _is_zero(grid.zero) else b.sub(x, grid.zero), grid.scale)


def quantized(b: Builder, x: Value, grid: Grid, bounds: tuple[int, int]) -> tuple[Value, Value]:
    """Return the codes as floats, and what they dequantise to, by a way that never adds the zero point."""
    low, high = (b.sub(bound, grid.zero) for bound in bounds)
    steps = clamped(b, b.unary(UnaryFn.ROUND, b.div(x, grid.scale)), low, high, is_range=True)
    codes = steps if _is_zero(grid.zero) else b.add(steps, grid.zero)
    if x.data is None and bounds[1] - bounds[0] >= 2**_FP16_BITS:
        return codes, clamped_to_grid(b, x, grid, bounds)
    return codes, b.mul(steps, grid.scale)


def clamped_to_grid(b: Builder, x: Value, grid: Grid, bounds: tuple[int, int]) -> Value:
    """Hold real numbers to the range that codes within `bounds` stand for, without rounding them."""
    low, high = (b.mul(b.sub(bound, grid.zero), grid.scale) for bound in bounds)
    return clamped(b, x, low, high, is_range=True)


def fake_quantized(b: Builder, x: Value, low: Array, high: Array, bits: int, narrow: bool = False) -> Value:
    """TensorFlow's FakeQuant. The range is first nudged, so that zero is one of the levels."""
    first, last = _F(narrow), _F(2**bits - 1)
    if not low.any() and not high.any():
        return b.zeros(x.shape)
    if (low >= high).any():
        raise NodeError("its minimum is not below its maximum")
    step = (high - low) / (last - first)
    zero = np.floor(np.clip(first - low / step, first, last) + np.float64(0.5)).astype(_F)
    low, high = (first - zero) * step, (last - zero) * step
    x = _within(b, x, low, high)
    if bits > _FP16_BITS and x.data is None:
        return x
    levels = b.unary(UnaryFn.FLOOR, b.add(b.mul(b.sub(x, low), 1 / step), 0.5))
    return b.add(b.mul(levels, step), low)


def mapped_levels(b: Builder, x: Value, source: tuple[Array, Array], target: tuple[Array, Array], levels: int) -> Value:
    """OpenVINO's FakeQuantize: round to evenly spaced levels in one range, and give the same level of another.

    A range may be reversed. Where the two are equal, an 8-bit activation is only clamped, since rounding adds noise.
    """
    if levels < 2:
        raise NodeError(f"it has {levels} level(s), and needs at least 2")
    low, high, first, last = (_uniform(bound) for bound in (*source, *target))
    ops.broadcast_shapes(low.shape, high.shape, first.shape, last.shape)
    is_step = low == high
    if is_step.all():
        return b.select(b.binary(ops.BinaryFn.GREATER, x, low), b.constant(last), first)
    held = _within(b, x, np.minimum(low, high), np.maximum(low, high))
    is_same = (low == first).all() and (high == last).all()
    if x.data is None and is_same and levels >= _BYTE_LEVELS:
        return held
    rounds = x.data is not None or levels <= 2**_FP16_BITS
    top = _F(levels - 1 if rounds else 1)
    steps = b.mul(b.sub(held, low), np.where(is_step, 0, top / (high - low)))
    if (is_step & (first != last)).any():
        steps = b.select(b.binary(ops.BinaryFn.GREATER, x, np.where(is_step, high, np.inf)), top, steps)
    return b.add(b.mul(b.unary(UnaryFn.ROUND, steps) if rounds else steps, (last - first) / top), first)


def _uniform(bound: Array) -> Array:
    return bound.ravel()[:1].reshape(()) if (bound == bound.ravel()[0]).all() else bound


def symmetrically_quantized(
    b: Builder, x: Value, low: Array, high: Array, bounds: tuple[int, int], half_up: bool
) -> Value:
    """Round to the finest grid without a zero point whose codes, within `bounds`, cover the range."""
    (first, last), most = bounds, np.finfo(_F).max
    from_low = np.where(first * low > 0, _F(first) / low, most)
    from_high = np.where(last * high > 0, _F(last) / high, most)
    scale = np.minimum(from_low, from_high)
    low, high = np.where(from_low < from_high, low, first / scale), np.where(from_low < from_high, last / scale, high)
    x = _within(b, x, low, high)
    if last - first >= 2**_FP16_BITS and x.data is None:
        return x
    scaled = b.mul(x, scale)
    return b.mul(b.unary(UnaryFn.FLOOR, b.add(scaled, 0.5)) if half_up else b.unary(UnaryFn.ROUND, scaled), 1 / scale)


def _within(b: Builder, x: Value, low: Array, high: Array) -> Value:
    if ops.broadcast_shapes(x.shape, low.shape) != x.shape:
        raise NodeError(f"its range of shape {list(low.shape)} does not suit an input of {list(x.shape)}")
    return clamped(b, x, b.constant(low), b.constant(high), is_range=True)
