"""The parts of an output, such as a detector's boxes and its scores, each of which is judged on its own scale."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ncc.compiler import ops
from ncc.compiler.errors import quoted
from ncc.compiler.graph import Array, DType, Port, Value, ancestors
from ncc.compiler.numerics import FP16_MIN_NORMAL

# Probabilities that are all below this mean "nothing found", however they differ among themselves.
_LEAST_PROBABILITY = 1e-3
_FEW_ELEMENTS = 8  # so few may be small by chance, which says nothing of their scale
_SHARE_FOR_FEW = 0.1  # of the output's scale, or of 1 if that is less
_SCALE_GAP = 16  # between two groups of channels, which must then mean different things


class Part(NamedTuple):
    """Its values count as at least `floor` in size. If they all lie below `least_peak`, they test nothing."""

    name: str
    floor: float
    least_peak: float


class Parts(NamedTuple):
    parts: Sequence[Part]
    labels: Array  # the index of each element's part

    def errors(self, found: Array, expected: Array) -> Array:
        """Return each part's ‖found − expected‖ / ‖expected‖. Infinities and NaN must be in the same places."""
        is_finite = np.isfinite(expected)
        is_equal = (found == expected) | (np.isnan(found) & np.isnan(expected))
        with np.errstate(all="ignore"):
            squares = np.where(is_equal, 0, np.nan_to_num(np.square(found - expected), nan=np.inf, posinf=np.inf))
            distances, sizes = self._sums(squares), self._sums(np.square(expected, where=is_finite, out=0 * squares))
            floors = np.square([part.floor for part in self.parts]) * self._sums(is_finite)
            return np.sqrt(np.where(distances == 0, 0, distances / np.maximum(np.nan_to_num(sizes), floors)))

    def peaks(self, expected: Array) -> Array:
        """Return each part's largest finite magnitude, or -1 if it has none."""
        peaks = np.full(len(self.parts), -1.0)
        np.maximum.at(peaks, self.labels.ravel(), np.where(np.isfinite(expected), np.abs(expected), -1).ravel())
        return peaks

    def _sums(self, values: Array) -> Array:
        return np.bincount(self.labels.ravel(), values.ravel(), len(self.parts))


class Anatomy:
    """Traces an output back, through the ops that only move values, to the layers that make them."""

    def __init__(self, port: Port) -> None:
        self._port = port
        moved = ancestors([port.value], _moved_operands)
        self._moves = [value for value in moved if _moved_operands(value)]
        self.sources = [value for value in moved if not _moved_operands(value)]
        self.indices = {move.inputs[1] for move in self._moves if isinstance(move.op, ops.Gather)}

    def defined(self, array: Array) -> Array:
        """Clear what follows the row that ends a list of detections, which may be anything."""
        if not all(isinstance(source.op, ops.DetectionOutput) for source in self.sources) or array.shape[-1:] != (7,):
            return array
        return np.where(np.cumsum(array[..., :1] == -1, -2) > 0, 0, array)

    def parts(self, expected: Array, values: Mapping[Value, Array]) -> Parts:
        """`values` holds the `indices` of the run that gave `expected`."""
        labels = self._labels(values)
        parts = [_part(source, len(self.sources) > 1) for source in self.sources]
        sizes = np.nan_to_num(np.abs(expected), posinf=0)
        scale = min(_root_mean_square(sizes), 1.0)
        if (small := self._small_channels(sizes)) is not None:
            is_plain = np.array([not part.floor for part in parts])[labels]
            labels = np.where(small & is_plain, len(parts), labels)
            parts.append(Part("in its smaller channels", _LEAST_PROBABILITY * scale, FP16_MIN_NORMAL))
        counts, totals = (np.bincount(labels.ravel(), each, len(parts)) for each in (None, sizes.ravel()))
        for index in np.flatnonzero((counts < _FEW_ELEMENTS) | (totals == 0)) if len(parts) > 1 else ():
            parts[index] = parts[index]._replace(floor=max(parts[index].floor, _SHARE_FOR_FEW * scale))
        return Parts(parts, labels)

    def _labels(self, values: Mapping[Value, Array]) -> Array:
        labels = {source: np.broadcast_to(np.int32(index), source.shape) for index, source in enumerate(self.sources)}
        for move in self._moves if len(self.sources) > 1 else ():
            assert move.op is not None
            operands = [labels[operand] for operand in _moved_operands(move)]
            others = [values[x] if x.data is None else x.data for x in move.inputs[len(operands) :]]
            labels[move] = move.op.evaluate(*operands, *others)
        return labels.get(self._port.value, np.zeros(self._port.value.shape, np.int32))

    def _small_channels(self, sizes: Array) -> Array | None:
        """Find scores beside pixels where no concat shows them: channels far below the rest, and not merely idle."""
        long_axes = [axis for axis, size in enumerate(sizes.shape) if size > 1]
        if len(long_axes) < 2:
            return None
        if sizes.ndim < 4:
            axis = min(long_axes, key=sizes.shape.__getitem__)
        else:
            axis = 1 if sizes.ndim == 4 and not self._port.channels_last else sizes.ndim - 1
        lines = np.moveaxis(sizes, axis, 0).reshape(sizes.shape[axis], -1)
        scales = np.sqrt(np.square(lines).mean(1))
        is_busy = np.count_nonzero(lines, 1) >= max(_FEW_ELEMENTS, lines.shape[1] / 2)
        ranked = np.sort(scales[is_busy])[::-1]
        if not (gaps := np.flatnonzero(ranked[:-1] > _SCALE_GAP * ranked[1:])).size:
            return None
        is_small = is_busy & (scales < ranked[gaps[0]])
        return is_small.reshape([-1 if each == axis else 1 for each in range(sizes.ndim)])


def _moved_operands(value: Value) -> Sequence[Value]:
    if not isinstance(value.op, ops.REARRANGEMENTS):
        return ()
    return value.inputs[:1] if isinstance(value.op, ops.Gather) else value.inputs


def _part(source: Value, is_named: bool) -> Part:
    name = f"in the result of {quoted(*source.origins[0])}" if is_named and source.origins else ""
    if isinstance(source.op, ops.Softmax):  # among many classes, the best may have little
        floor = min(_LEAST_PROBABILITY, 1 / source.shape[source.op.axis])
        return Part(name, floor, floor / 2)
    if source.op == ops.Unary(ops.UnaryFn.SIGMOID):
        return Part(name, _LEAST_PROBABILITY, _LEAST_PROBABILITY)
    return Part(name, 0, FP16_MIN_NORMAL if source.dtype is DType.FLOAT and source.data is None else 0)


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean()))
