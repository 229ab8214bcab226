"""Powers of two that keep numbers inside fp16 and away from its bottom: on activations, and on the engine's weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ncc.backends.myriad.lowering.input_limits import input_limits, with_limits
from ncc.compiler import ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, Graph, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ranges import (
    Calibration,
    Evidence,
    Peaks,
    estimated_peaks,
    peaks_at_full_range,
    sampled_ranges,
    training_of,
    unknown_inputs,
)
from ncc.compiler.records import NamedTuple
from ncc.passes.calibration import calibrated
from ncc.passes.kernels import parameters
from ncc.passes.rebuilding import rebuild
from ncc.passes.rescaling import rescale, undone_gains

_RAW_PIXELS = Bounds(0, 255)
_NORMALISED_PEAK = 4.0
_CLEARLY_SMALLER = 8
_IMPOSSIBLE_SUM = 128 * FP16_MAX  # shows, with no statistics to say so, that a model is not meant for raw pixels
_MOST_SCALED_SUM = 2.0**13  # leaves room for an estimate that is 8 times too low
_MOST_UNLIKELY_SUM = 2.0**15
_MOST_NORMALISED_SUM = 2.0**9  # a trained transformer's rare tokens pass the estimate 20 to 240 times
_MOST_SHIFT = 8  # as the vendor's
_FAINTEST_FILTER_EXPONENT = -4  # each filter's largest weight is raised to this, where the layer's range allows
_LEAST_TYPICAL_EXPONENT = -7  # below it, enough weights are subnormal for their loss to show
_WEIGHTS_SAMPLED = 1024
_FEW_PRODUCTS = 32  # at results of about 1, so few lose no more on the engine than a result does in fp16
_USUAL_PEAK = 4 * _RAW_PIXELS.high  # the estimate for a layer that has such results on inputs of about 1
_PEAK_OVER_FAINT = 128  # how far below its peak a layer's results still count
_MOST_SUM_IF_MEASURED = 2.0**9  # leaves room for inputs of 15 bits
_SPARE_ROUNDINGS = 32  # what a whole network may lose on the engine to make that room, in roundings to fp16

Room = Callable[[Value], int]  # the largest shift that a layer's range allows


class _Ranged(NamedTuple):
    """A graph whose values fit fp16, with their peaks on float inputs in their `usual` ranges."""

    graph: Graph
    peaks: Peaks
    usual: Mapping[Value, Bounds]


def scale(graph: Graph, evidence: Evidence, on_engine: bool) -> Graph:
    ranged, room = _measured(graph, evidence.calibration) if evidence.calibration else _guessed(graph, evidence)
    if not on_engine:
        return ranged.graph
    if not evidence.calibration:
        room = partial(_room_for_outliers, room=room, peaks=ranged.peaks, normalised=_normalised(ranged.graph))
    shifts = _shifts(ranged.graph, room)

    def shifted(b: Builder, node: Value, new: Mapping[Value, Value]) -> Value | None:
        if not isinstance(node.op, ops.Conv):
            return None
        return b.emit(replace(node.op, shift=shifts[node]), *(new[x] for x in node.inputs))

    if not any(shifts.values()):
        return ranged.graph
    return with_limits(rebuild(ranged.graph, shifted), input_limits(ranged.graph, shifts, ranged.peaks, ranged.usual))


def _measured(graph: Graph, calibration: Calibration) -> tuple[_Ranged, Room]:
    graph, peaks = calibrated(graph, calibration)
    room = partial(_room_for_samples, peaks=peaks, at_full_range=peaks_at_full_range(graph, peaks))
    return _Ranged(graph, peaks, sampled_ranges(graph, peaks)), room


def _guessed(graph: Graph, evidence: Evidence) -> tuple[_Ranged, Room]:
    """An input of unknown range may hold raw pixels, unless the model itself would overflow on them."""
    unknown = unknown_inputs(graph)

    def assuming(bounds: Bounds) -> _Ranged:
        usual = dict.fromkeys(unknown, bounds)
        peaks = estimated_peaks(graph, usual)
        return _Ranged(*rescale(graph, peaks, undone_gains(graph, peaks)), usual)

    ranged = assuming(_RAW_PIXELS)
    peaks = ranged.peaks
    if not unknown:
        return ranged, partial(_room, peaks=peaks)
    training = training_of(evidence.first_norm) if evidence.first_norm and len(graph.inputs) == 1 else None
    expects_less = training is not None and training.is_credible and training.peak < _RAW_PIXELS.high / _CLEARLY_SMALLER
    largest = max((peak for value, peak in peaks.items() if isinstance(value.op, ops.Conv)), default=0)
    if len(unknown) > 1 or largest < (FP16_MAX if expects_less else _IMPOSSIBLE_SUM):
        return ranged, partial(_room_for_pixels, peaks=peaks, expects_less=expects_less, slack=_slack(graph))
    peak = min(training.peak, _RAW_PIXELS.high) if training else _NORMALISED_PEAK
    ranged = assuming(Bounds(-peak, peak))
    return ranged, partial(_room, peaks=ranged.peaks)


def _slack(graph: Graph) -> int:
    """Return how many bits each layer can spare, which is more where there are few layers to lose them."""
    layers = sum(isinstance(node.op, ops.Conv) for node in graph.nodes)
    return _clipped(math.log2(_SPARE_ROUNDINGS / max(layers, 2)))


def _shifts(graph: Graph, room: Room) -> dict[Value, int]:
    """Layers that share weights get one shift, so that they share them in the blob too."""
    layers = [node for node in graph.nodes if isinstance(node.op, ops.Conv)]
    rooms: dict[Value, int] = {}
    for layer in layers:
        rooms[layer.inputs[1]] = min(rooms.get(layer.inputs[1], _MOST_SHIFT), room(layer))
    shifts = {weights: most and min(most, _shift_for_weights(weights)) for weights, most in rooms.items()}
    return {layer: shifts[layer.inputs[1]] for layer in layers}


def _shift_for_weights(weights: Value) -> int:
    """Bring the typical weight to about 1, and no filter near the subnormals, but the largest not past fp16."""
    kernel = weights.data
    assert kernel is not None
    peaks = np.maximum(kernel.max((1, 2, 3)), -kernel.min((1, 2, 3)))
    if not 0 < peaks.max() < math.inf:
        return 0
    wanted = max(-_typical_exponent(kernel), _FAINTEST_FILTER_EXPONENT - _exponents(peaks).min())
    return _clipped(min(wanted, math.log2(FP16_MAX / peaks.max())))


def _typical_exponent(kernel: Array) -> int:
    sampled = kernel.flat[:: kernel.size // _WEIGHTS_SAMPLED | 1]
    exponents = _exponents(sampled if sampled.any() else kernel)
    return int(exponents.mean()) if exponents.size else 0


def _exponents(numbers: Array) -> Array:
    return np.frexp(numbers[numbers != 0])[1] - 1


def _room(layer: Value, peaks: Peaks, most: float = _MOST_SCALED_SUM) -> int:
    """The sum and the bias overflow before the scale can bring them back. No input, at least, is beyond fp16."""
    beyond = max(peaks.get(layer.inputs[0], 0) / FP16_MAX, 1)
    largest = max(peaks[layer] / beyond if beyond < math.inf else beyond, float(np.abs(parameters(layer)[1]).max()))
    return _clipped(math.log2(most) - math.log2(largest)) if largest else _MOST_SHIFT


def _length_bits(layer: Value) -> float:
    """Return the shift that results of about 1 need, for the number of products in each."""
    return math.log2(math.prod(layer.inputs[1].shape[1:]) / _FEW_PRODUCTS)


def _room_for_samples(layer: Value, peaks: Peaks, at_full_range: Peaks) -> int:
    """Scale no further than the samples need, since they may be darker or quieter than what comes later."""
    room, peak = min(_room(layer, peaks), _room(layer, at_full_range, FP16_MAX)), peaks[layer]
    if not peak:
        return room
    return _sparing(layer, room, _clipped(_length_bits(layer) + math.log2(_PEAK_OVER_FAINT) - math.log2(peak)))


def _room_for_pixels(layer: Value, peaks: Peaks, expects_less: bool, slack: int) -> int:
    """Scale no further than an input of about 1 needs, since one may also be a depth in millimetres.

    Long sums lose most on the engine. Where even raw pixels are unlikely, they get most of the room to spare.
    Up to `slack` more bits are given up to make room for measurements, such as sound or 12-bit pixels.
    """
    products = _length_bits(layer)
    room = _room(layer, peaks)
    if expects_less:
        return max(room, min(_room(layer, peaks, _MOST_UNLIKELY_SUM), _clipped(products + 1)))
    if not peaks[layer]:
        return room
    needed = products + math.log2(_USUAL_PEAK) - math.log2(peaks[layer])
    for_sums = min(_clipped(needed), max(_clipped(needed - slack), _room(layer, peaks, _MOST_SUM_IF_MEASURED)))
    return _sparing(layer, room, for_sums)


def _normalised(graph: Graph) -> set[Value]:
    """Return the nodes that depend on the inputs only through a normalisation or a table of embeddings."""
    found: set[Value] = set()
    for node in graph.nodes:
        is_lookup = isinstance(node.op, ops.Gather) and node.inputs[0].data is not None
        is_norm = isinstance(node.op, ops.Mvn | ops.Normalize)
        if is_lookup or is_norm or all(x in found or x.data is not None for x in node.inputs):
            found.add(node)
    return found


def _room_for_outliers(layer: Value, room: Room, peaks: Peaks, normalised: set[Value]) -> int:
    """After a normalisation no large input swells the estimate, and noise never matches a filter as real data can."""
    if layer not in normalised:
        return room(layer)
    return _sparing(layer, room(layer), _room(layer, peaks, _MOST_NORMALISED_SUM))


def _sparing(layer: Value, room: int, for_sums: int) -> int:
    """Use no more of the room than the sums need, unless that would leave the weights near the subnormals."""
    if for_sums >= room:
        return room
    return min(room, max(for_sums, _LEAST_TYPICAL_EXPONENT - _typical_exponent(parameters(layer)[0])))


def _clipped(shift: float) -> int:
    return math.floor(min(shift, _MOST_SHIFT)) if shift > 0 else 0
