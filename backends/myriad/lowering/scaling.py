"""Powers of two that keep numbers inside fp16 and away from its bottom: on activations, and on the engine's weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, Graph, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.probe import filter_rows
from ncc.compiler.ranges import Evidence, Peaks, estimated_peaks, trained_input_peak, unknown_inputs
from ncc.passes.calibration import calibrated
from ncc.passes.kernels import parameters
from ncc.passes.rebuilding import rebuild
from ncc.passes.rescaling import Rescaled, rescale, undone_gains

_RAW_PIXELS = Bounds(0, 255)
_NORMALISED_PEAK = 4.0
# Sums this far past fp16 show that a model is not meant for raw pixels: beside statistics that say so too, and alone.
_DOUBTFUL_SUM, _IMPOSSIBLE_SUM = 4 * FP16_MAX, 128 * FP16_MAX
_MOST_SCALED_SUM = 2.0**13  # leaves room for an estimate that is 8 times too low
_MOST_SHIFT = 8  # as the vendor's
_FAINTEST_FILTER_EXPONENT = -4  # each filter's largest weight is raised to this, where the layer's range allows
_WEIGHTS_SAMPLED = 4096
_FEW_PRODUCTS = 16


def scale(graph: Graph, evidence: Evidence, on_engine: bool) -> Graph:
    graph, peaks = calibrated(graph, evidence.samples) if evidence.samples else _guessed(graph, evidence)
    return _with_shifts(graph, peaks, is_guess=not evidence.samples) if on_engine else graph


def _guessed(graph: Graph, evidence: Evidence) -> Rescaled:
    """An input of unknown range may hold raw pixels, unless the model itself would overflow on them."""

    def assuming(bounds: Bounds) -> Rescaled:
        peaks = estimated_peaks(graph, bounds)
        return rescale(graph, peaks, undone_gains(graph, peaks))

    on_pixels = assuming(_RAW_PIXELS)
    largest = max((peak for value, peak in on_pixels.peaks.items() if isinstance(value.op, ops.Conv)), default=0)
    if largest < _DOUBTFUL_SUM or len(unknown_inputs(graph)) != 1:
        return on_pixels
    peak = trained_input_peak(evidence.first_norm) if evidence.first_norm else None
    if peak is None and largest > _IMPOSSIBLE_SUM:
        peak = _NORMALISED_PEAK
    return assuming(Bounds(-peak, peak)) if peak and peak < _RAW_PIXELS.high else on_pixels


def _with_shifts(graph: Graph, peaks: Peaks, is_guess: bool) -> Graph:
    """Layers that share weights get one shift, so that they share them in the blob too."""
    shifts: dict[Value, int] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv):
            weights = node.inputs[1]
            if weights not in shifts:
                shifts[weights] = _shift_for_weights(parameters(node)[0])
            shifts[weights] = min(shifts[weights], _room(node, peaks))
            if is_guess and _filters_an_input(node):
                shifts[weights] = min(shifts[weights], _shift_for_few_products(node, peaks[node]))

    def build(b: Builder, node: Value, new: Mapping[Value, Value]) -> Value | None:
        if not isinstance(node.op, ops.Conv):
            return None
        return replace(
            node, op=replace(node.op, shift=shifts[node.inputs[1]]), inputs=tuple(new[x] for x in node.inputs)
        )

    return rebuild(graph, build) if any(shifts.values()) else graph


def _shift_for_weights(kernel: Array) -> int:
    """Bring the typical weight to about 1, and no filter near the subnormals, but the largest not past fp16."""
    filters, _ = filter_rows(kernel)
    peaks = np.maximum(filters.max(1), -filters.min(1))
    if not 0 < peaks.max() < math.inf:
        return 0
    sampled = kernel.flat[:: kernel.size // _WEIGHTS_SAMPLED | 1]
    typical = _exponents(sampled if sampled.any() else peaks).mean()
    wanted = max(-int(typical), _FAINTEST_FILTER_EXPONENT - _exponents(peaks).min())
    return _clipped(min(wanted, math.log2(FP16_MAX / peaks.max())))


def _exponents(numbers: Array) -> Array:
    return np.frexp(numbers[numbers != 0])[1] - 1


def _room(layer: Value, peaks: Peaks) -> int:
    """The sum and the bias overflow before the scale can bring them back. No input, at least, is beyond fp16."""
    beyond = max(peaks.get(layer.inputs[0], 0) / FP16_MAX, 1)
    largest = max(peaks[layer] / beyond if beyond < math.inf else beyond, float(np.abs(parameters(layer)[1]).max()))
    return _clipped(math.log2(_MOST_SCALED_SUM) - math.log2(largest)) if largest else _MOST_SHIFT


def _filters_an_input(layer: Value) -> bool:
    """Tell a blur or an edge filter, which may meet a depth map in millimetres, from a layer of a network."""
    while layer.op is not None:
        is_small_filter = isinstance(layer.op, ops.Conv) and layer.inputs[1].shape[1] == 1 and not layer.op.activation
        if not (is_small_filter or isinstance(layer.op, ops.Movement)):
            return False
        layer = layer.inputs[0]
    return True


def _shift_for_few_products(layer: Value, peak: float) -> int:
    """Return the shift past which even an input of about 1 would lose less on the engine than by rounding to fp16."""
    products = math.prod(layer.inputs[1].shape[1:])
    return _clipped(math.log2(products / _FEW_PRODUCTS * 4 * _RAW_PIXELS.high / peak)) if 0 < peak < math.inf else 0


def _clipped(shift: float) -> int:
    return math.floor(min(shift, _MOST_SHIFT)) if shift > 0 else 0
