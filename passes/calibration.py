"""Fitting a graph into fp16 by its ranges on sample inputs, and refusing one that no power of two can fit."""

from __future__ import annotations

from collections.abc import Container
from itertools import islice

import numpy as np

from ncc.compiler.errors import NodeError, UnsupportedError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import Array, Graph, Value
from ncc.compiler.numerics import FP16_MAX, FP16_MIN_NORMAL
from ncc.compiler.ranges import Calibration, Inputs, Peaks, evaluate_unfused, measured_peaks, peaks_at_full_range
from ncc.passes.driver import refusal
from ncc.passes.rescaling import Rescaled, fitting_exponents, rescale

_MOST_ERROR = 0.03  # that the values left outside fp16's range may cause in an output


def calibrated(graph: Graph, calibration: Calibration) -> Rescaled:
    peaks = measured_peaks(graph, calibration.samples())
    result = rescale(graph, peaks, fitting_exponents(peaks, peaks_at_full_range(graph, peaks)))
    outside = _outside(result.peaks)
    for inputs in islice(calibration.samples(), None if outside else 1):
        _check(calibration.model, result.graph, outside, inputs)
    return result


def _outside(peaks: Peaks) -> Peaks:
    return {value: peak for value, peak in peaks.items() if peak > FP16_MAX or 0 < peak < FP16_MIN_NORMAL}


def _check(model: Graph, graph: Graph, outside: Peaks, inputs: Inputs) -> None:
    """Refuse a value outside fp16's range that spoils an output. An overflow that ends in a sigmoid does not."""
    expected = evaluate(model, inputs)
    if _agree(_with_fp16(graph, outside, inputs), expected):
        return
    exact = evaluate(graph, inputs)
    if _agree(exact, expected):
        harmful = (value for value in outside if not _agree(_with_fp16(graph, [value], inputs), exact))
        culprits = {value: outside[value] for value in islice(harmful, 1)} or outside
    else:  # a rewrite took for granted that its operands fit
        graph, culprits = model, {x: peak for x, peak in measured_peaks(model, [inputs]).items() if peak > FP16_MAX}
    if culprits:
        value, peak = next(iter(culprits.items()))
        raise UnsupportedError([refusal(value, _fault(graph, value, peak))])


def _with_fp16(graph: Graph, values: Container[Value], inputs: Inputs) -> Inputs:
    def held(value: Value, x: Array) -> Array:
        return x.astype(np.float16).astype(np.float32) if value in values else x

    return evaluate_unfused(graph, {port.name: held(port.value, inputs[port.name]) for port in graph.inputs}, held)


def _agree(found: Inputs, expected: Inputs) -> bool:
    for name in found.keys() & expected.keys():
        is_finite = np.isfinite(expected[name])
        true, actual = (x.reshape(is_finite.shape)[is_finite].astype(np.float64) for x in (expected[name], found[name]))
        if not np.linalg.norm(actual - true) <= _MOST_ERROR * np.linalg.norm(true):
            return False
    return True


def _fault(graph: Graph, value: Value, peak: float) -> NodeError:
    if peak > FP16_MAX:
        found = f"reaches {peak:.3g} on the samples, and fp16 ends at {FP16_MAX:.0f}"
    else:
        found = f"stays under {peak:.3g} on the samples, and fp16 loses its digits below {FP16_MIN_NORMAL:.2g}"
    if value.op is None:
        return NodeError(f"this input {found}", fix="send it in other units, and undo that with --scale")
    if value in (port.value for port in graph.outputs):
        return NodeError(f"its result is an output, which {found}", fix="scale it in the model, and back on the host")
    return NodeError(
        f"its result {found}; no power of two can be moved through it or what reads it",
        fix="rescale what leads to it in the model, or end the model before it with -on",
    )
