"""Scaling and packing a convolution's weights for the engine."""

from __future__ import annotations

from functools import partial

import numpy as np

from ncc.backends.myriad.engine.geometry import Part
from ncc.backends.myriad.format import DataType, align
from ncc.backends.myriad.program.views import View, constant
from ncc.compiler.graph import Array, Origin
from ncc.compiler.numerics import FP16_MIN_NORMAL

_SMALLEST_NORMAL = np.float32(FP16_MIN_NORMAL)
_LEAST_PEAK_EXPONENT = -3  # a channel whose largest weight is below 2**-4 is scaled up, at most to that
_MOST_GAIN_EXPONENT = 3  # of a channel's weights summed: an averaging kernel passes its input's level on
_MOST_BIAS_EXPONENT = 11
_TINY = np.float32(2.0**-30)
_MOST_SHIFT = 8  # as the vendor's
_CHUNK_ELEMENTS = 2**16


class EngineWeights:
    """The constants of one convolution. They are packed on demand, for the channels of each stage.

    The engine takes no subnormal weights, so a channel of small weights is multiplied by a power of two that its
    scale then undoes. The shift is the least that does this, because the sum before the scale must stay below 65504.
    """

    def __init__(self, weights: Array, bias: Array, groups: int, slope: float, origin: Origin) -> None:
        self._weights, self._origin = weights, origin
        self._group_outputs = len(weights) // groups if groups > 1 else None
        self._factors = np.ldexp(np.float32(1), _shifts(weights, bias))
        self._biases = _without_subnormals(bias * self._factors)
        self._scales = slope / self._factors
        self._packed: dict[tuple[int, int, int], tuple[View, View | None, View | None]] = {}

    def buffers(self, first: int, stop: int, part: Part) -> tuple[View, View | None, View | None]:
        """Return the weights, biases and scales for output channels [first, stop)."""
        key = first, stop, part.inputs
        if key not in self._packed:
            taps = self._weights.shape[2] * self._weights.shape[3]
            shape = (align(stop - first, 8) // 8, part.inputs, taps, 8)
            # No reference back to `self`: a cycle would keep the float32 weights alive while the collector is paused.
            make = partial(_pack, self._weights[first:stop], self._factors[first:stop], self._group_outputs, shape)
            self._packed[key] = (
                constant(shape, DataType.FP16, self._origin, make),
                self._vector(self._biases[first:stop], 0),
                self._vector(self._scales[first:stop], 1),
            )
        return self._packed[key]

    def _vector(self, values: Array, neutral: float) -> View | None:
        if (values == neutral).all():
            return None
        padded = np.full(align(len(values), 8), neutral, np.float16)
        padded[: len(values)] = values
        return constant(padded.shape, DataType.FP16, self._origin, lambda: padded)


def _pack(weights: Array, factors: Array, group_outputs: int | None, shape: tuple[int, int, int, int]) -> Array:
    """Scale and interleave one stage's output channels. Each `group_outputs` of them read their own inputs."""
    _, inputs, taps, _ = shape
    outputs, per_group = weights.shape[:2]
    dense = np.zeros((align(outputs, 8), inputs, taps), np.float16)
    step = max(1, _CHUNK_ELEMENTS // (per_group * taps))  # small enough to stay in the cache
    for start in range(0, outputs, step):
        rows = slice(start, min(start + step, outputs))
        scaled = _without_subnormals(weights[rows].reshape(-1, per_group, taps) * factors[rows, None, None])
        if group_outputs is None:
            dense[rows, :per_group] = scaled
        else:
            channels = np.arange(outputs)[rows, None]
            dense[channels, channels // group_outputs * per_group + np.arange(per_group)] = scaled
    return np.ascontiguousarray(dense.reshape(-1, 8, inputs, taps).transpose(0, 2, 3, 1))


def _shifts(weights: Array, bias: Array) -> Array:
    """Return the power of two for each output channel: the least that any of four reasons allows."""
    axes = (1, 2, 3)
    shifts = np.clip(
        _LEAST_PEAK_EXPONENT - _exponents(np.maximum(weights.max(axes), -weights.min(axes))), 0, _MOST_SHIFT
    )
    small = np.flatnonzero(shifts)
    step = max(1, _CHUNK_ELEMENTS // weights[0].size)
    for start in range(0, len(small), step):
        channels = small[start : start + step]
        chosen = weights[channels]
        smallest = np.where(chosen == 0, 1, np.abs(chosen)).min(axes)
        limits = (
            _exponents(_SMALLEST_NORMAL) - _exponents(smallest),
            _MOST_GAIN_EXPONENT - _exponents(np.abs(chosen.sum(axes)) + _TINY),
            _MOST_BIAS_EXPONENT - _exponents(np.abs(bias[channels]) + _TINY),
        )
        shifts[channels] = np.clip(np.min(limits, 0), 0, shifts[channels])
    return shifts


def _exponents(magnitudes: Array | np.float32) -> Array:
    """Return the least e for which each is below 2**e."""
    return np.frexp(np.asarray(magnitudes))[1]


def _without_subnormals(weights: Array) -> Array:
    """Round tiny weights to zero or to the smallest normal number, in place. That also keeps the cast to fp16 fast."""
    tiny = np.abs(weights) < _SMALLEST_NORMAL
    if tiny.any():
        weights[tiny] = np.rint(weights[tiny] / _SMALLEST_NORMAL) * _SMALLEST_NORMAL
    return weights
