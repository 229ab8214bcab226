"""Estimates of how large values get. They only choose scales: a rewrite needs the proof of `Value.bounds`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import Array, DType, Graph, Port, Value, ancestors
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.probe import peak, probe
from ncc.compiler.records import NamedTuple

Inputs = Mapping[str, Array]
Peaks = Mapping[Value, float]  # the largest magnitude in each float value, before any fused activation, in graph order

_PROBE_SHORTFALL = 2  # a whole picture peaks about this much higher than its miniature
_SIXTEEN_BITS = Bounds(0, 2**15 - 1)  # assumed of an integer input
_PEAK_OVER_RMS = 4
_LEAST_CHANNELS = 8
_SIGNIFICANT = 4  # Student's t


class Calibration(NamedTuple):
    samples: Callable[[], Iterable[Inputs]]  # called for each pass over them
    model: Graph  # before any rewrite, with the blob's ports


class Evidence(NamedTuple):
    """What is known of a model's inputs beyond their types."""

    first_norm: Graph | None = None
    calibration: Calibration | None = None


class Excess(NamedTuple):
    """How many times further than in training an input moves the result of the batch norm `node`."""

    node: str
    factor: float


class Training(NamedTuple):
    """About how large the inputs were in training.

    `is_credible` says that the filters which answer most are those with the largest statistics, as training leaves
    them. A model that was never trained has statistics too.
    """

    peak: float
    is_credible: bool


def first_norm(model: Graph) -> Graph | None:
    """Return the part of an imported model that ends at its first layer's batch norm, if it has one."""
    norm = next((node for node in model.nodes if node.statistics), None)
    if norm is None or sum(isinstance(node.op, ops.Conv | ops.MatMul) for node in ancestors([norm])) > 1:
        return None
    return Graph(model.inputs, (Port("", norm),))


def excess_over_training(model: Graph, inputs: Inputs) -> Excess | None:
    """Hold an input against the statistics of the first layer's batch norm."""
    start = first_norm(model)
    if start is None:
        return None
    norm = start.outputs[0].value
    assert norm.statistics is not None
    shaped = {port.name: inputs[port.name].reshape(port.value.shape) for port in model.inputs}
    moved = evaluate(start, shaped)[""] - evaluate(start, {name: np.zeros_like(x) for name, x in shaped.items()})[""]
    with np.errstate(all="ignore"):
        return Excess(norm.name, float(_root_mean_square(moved) / _root_mean_square(norm.statistics.after)))


def _root_mean_square(x: Array) -> np.float64:
    return np.sqrt(np.mean(np.square(x, dtype=np.float64)))


def training_of(start: Graph) -> Training | None:
    """Read the inputs' range from `first_norm`, by how it answers a flat picture and a noisy one."""
    norm = start.outputs[0].value
    assert norm.statistics is not None
    before, after = norm.statistics

    def answer(bounds: Bounds) -> Array:
        return dict(probe(start.nodes, {port.value: bounds for port in start.inputs}))[norm].astype(np.float64)

    with np.errstate(all="ignore"):
        dark, flat, noisy = map(answer, (Bounds(0, 0), Bounds(1, 1), Bounds(-1, 1)))
        if after.ndim != dark.ndim or any(dim not in (1, have) for dim, have in zip(after.shape, dark.shape)):
            return None
        axes = tuple(axis for axis, dim in enumerate(after.shape) if dim == 1)
        moved = np.sqrt(np.mean((flat - dark) ** 2 + (noisy - dark) ** 2, axes, keepdims=True) / 2)
        excess, trained = np.log(moved / after).ravel(), np.log(np.broadcast_to(before, moved.shape)).ravel()
        is_alive = np.isfinite(excess + trained)
        if not is_alive.any():
            return None
        excess, trained = excess[is_alive], trained[is_alive]
        return Training(_PEAK_OVER_RMS / math.exp(np.sort(excess)[len(excess) // 2]), _agree(excess + trained, trained))


def _agree(a: Array, b: Array) -> bool:
    """Tell whether two series rise together, beyond what chance would give."""
    if len(a) < _LEAST_CHANNELS:
        return False
    a, b = a - a.mean(), b - b.mean()
    correlation = a @ b / np.sqrt((a @ a) * (b @ b))
    return bool(correlation * math.sqrt(len(a) - 2) > _SIGNIFICANT * np.sqrt(abs(1 - correlation**2)))


def unknown_inputs(graph: Graph) -> list[Value]:
    return [
        port.value for port in graph.inputs if port.value.dtype is DType.FLOAT and math.isinf(port.value.bounds.peak)
    ]


def estimated_peaks(graph: Graph, assumed: Mapping[Value, Bounds]) -> Peaks:
    """Estimate the layers and what leads to them, with each float input of unknown range filling its `assumed` one."""
    needed = set(ancestors(node for node in graph.nodes if isinstance(node.op, ops.Conv)))
    for node in graph.nodes if needed else ():
        follows = isinstance(node.op, ops.Activation | ops.Binary | ops.ScaleShift | ops.Pool)
        if follows and all(x in needed or x.data is not None for x in node.inputs):
            needed.add(node)
    inputs = {
        x: x.bounds if math.isfinite(x.bounds.peak) else assumed.get(x, _SIXTEEN_BITS)
        for port in graph.inputs
        if (x := port.value) in needed
    }
    with np.errstate(all="ignore"):
        miniatures = probe([node for node in graph.nodes if node in needed], inputs)
        return {value: _PROBE_SHORTFALL * peak(x) for value, x in miniatures if value.dtype is DType.FLOAT}


def measured_peaks(graph: Graph, samples: Iterable[Inputs]) -> Peaks:
    """Run the samples in float32. What is infinite even there is left out, and so is fp16's own stand-in for that."""
    values = [*(port.value for port in graph.inputs), *graph.nodes]
    peaks = {value: 0.0 for value in values if value.dtype is DType.FLOAT}

    def record(value: Value, x: Array) -> Array:
        if value in peaks:
            largest = peak(x)
            if largest in (FP16_MAX, math.inf):
                largest = float(np.abs(x).max(initial=0, where=np.isfinite(x) & (np.abs(x) != FP16_MAX)))
            peaks[value] = max(peaks[value], largest)
        return x

    for inputs in samples:
        for port in graph.inputs:
            record(port.value, inputs[port.name].astype(np.float32))
        evaluate_unfused(graph, inputs, record)
    return peaks


def sampled_ranges(graph: Graph, measured: Peaks) -> dict[Value, Bounds]:
    return {x: Bounds(0, measured[x]) for x in unknown_inputs(graph)}


def peaks_at_full_range(graph: Graph, measured: Peaks) -> Peaks:
    """Estimate the peaks on inputs that fill their range, since the samples may be dark or flat.

    No layer is taken to gain more than the first ones do: noise drives some deep networks far beyond any picture.
    """
    estimates, deep, gain = estimated_peaks(graph, sampled_ranges(graph, measured)), set[Value](), 1.0
    for node in graph.nodes:
        if not deep.isdisjoint(node.inputs):
            deep.add(node)
        elif isinstance(node.op, ops.Conv):
            deep.add(node)
            gain = max(gain, estimates[node] / measured[node] if measured[node] else math.inf)
    return {x: min(estimates.get(x, peak), peak * gain if peak else math.inf) for x, peak in measured.items()}


def evaluate_unfused(graph: Graph, inputs: Inputs, observe: Callable[[Value, Array], Array]) -> dict[str, Array]:
    """Run the graph as `evaluate` does, but show `observe` each node's result before its fused activation."""
    twins: dict[Value, Value] = {}
    for node in graph.nodes:
        op = replace(node.op, activation=None) if isinstance(node.op, ops.Conv | ops.Binary) else node.op
        twins[node] = replace(node, op=op, inputs=tuple(twins.get(x, x) for x in node.inputs))
    originals = {twin: node for node, twin in twins.items()}

    def activated(twin: Value, result: Array) -> Array:
        node = originals[twin]
        result = observe(node, result)
        activation = getattr(node.op, "activation", None)
        return activation.evaluate(result) if activation else result

    outputs = tuple(replace(port, value=twins.get(port.value, port.value)) for port in graph.outputs)
    return evaluate(Graph(graph.inputs, outputs), inputs, activated)
