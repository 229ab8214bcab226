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
_CHUNK_ELEMENTS = 2**16


class EngineWeights:
    """The constants of one convolution. They are packed on demand, for the channels of each stage.

    Weights and biases are multiplied by 2**shift in float32, before they are rounded, and the one scale undoes that.
    Rounding is most of the work, so a caller that has the result of `rounded_weights` gives it as `rounded`.
    """

    def __init__(
        self, weights: Array, bias: Array, groups: int, slope: float, shift: int, origin: Origin, rounded: Array | None
    ) -> None:
        self._weights, self._origin = weights if rounded is None else rounded, origin
        self._shift = shift if rounded is None else None
        self._group_outputs = len(weights) // groups if groups > 1 else None
        self._biases = _without_subnormals(bias * np.float32(2**shift))
        self._scale = slope / 2**shift
        self._packed: dict[tuple[int, int, int], tuple[View, View | None, View | None]] = {}

    def buffers(self, first: int, stop: int, part: Part) -> tuple[View, View | None, View | None]:
        """Return the weights, biases and scales for output channels [first, stop)."""
        key = first, stop, part.inputs
        if key not in self._packed:
            taps = self._weights.shape[2] * self._weights.shape[3]
            shape = (align(stop - first, 8) // 8, part.inputs, taps, 8)
            # No reference back to `self`: a cycle would keep the float32 weights alive while the collector is paused.
            make = partial(_pack, self._weights[first:stop], self._shift, self._group_outputs, shape)
            biases = self._biases[first:stop]
            self._packed[key] = (
                constant(shape, DataType.FP16, self._origin, make),
                self._vector(biases) if biases.any() else None,
                self._vector(np.full(8 * shape[0], self._scale)) if self._scale != 1 else None,
            )
        return self._packed[key]

    def _vector(self, values: Array) -> View:
        padded = np.zeros(align(len(values), 8), np.float16)
        padded[: len(values)] = values
        return constant(padded.shape, DataType.FP16, self._origin, lambda: padded)


def rounded_weights(weights: Array, shift: int) -> Array:
    """Return the weights times 2**shift, in fp16."""
    rounded = np.empty(weights.shape, np.float16)
    step = max(1, _CHUNK_ELEMENTS // weights[0].size)  # small enough to stay in the cache
    for start in range(0, len(weights), step):
        rounded[start : start + step] = _without_subnormals(weights[start : start + step] * np.float32(2**shift))
    return rounded


def _pack(weights: Array, shift: int | None, group_outputs: int | None, shape: tuple[int, int, int, int]) -> Array:
    """Interleave one stage's output channels. Each `group_outputs` of them read their own inputs.

    Without a `shift`, the weights are rounded already.
    """
    _, inputs, taps, _ = shape
    outputs, per_group = weights.shape[:2]
    rounded = (weights if shift is None else rounded_weights(weights, shift)).reshape(outputs, per_group, taps)
    if (outputs % 8, per_group, group_outputs) == (0, inputs, None):
        dense = rounded
    else:
        dense = np.zeros((align(outputs, 8), inputs, taps), np.float16)
        if group_outputs is None:
            dense[:outputs, :per_group] = rounded
        else:
            channels = np.arange(outputs)[:, None]
            dense[channels, channels // group_outputs * per_group + np.arange(per_group)] = rounded
    return np.ascontiguousarray(dense.reshape(-1, 8, inputs, taps).transpose(0, 2, 3, 1))


def _without_subnormals(weights: Array) -> Array:
    """Round tiny weights to zero or to the smallest normal number, in place. That also keeps the cast to fp16 fast."""
    tiny = np.abs(weights) < _SMALLEST_NORMAL
    if tiny.any():
        weights[tiny] = np.rint(weights[tiny] / _SMALLEST_NORMAL) * _SMALLEST_NORMAL
    return weights
