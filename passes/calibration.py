"""Fitting a graph into fp16 by its ranges on sample inputs, and refusing one that no power of two can fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ncc.compiler.errors import NodeError, UnsupportedError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import Array, Graph, Value
from ncc.compiler.numerics import FP16_MAX, FP16_MIN_NORMAL
from ncc.compiler.ranges import Inputs, evaluate_unfused, measured_peaks
from ncc.passes.driver import refusal
from ncc.passes.rescaling import Rescaled, fitting_exponents, rescale

_MOST_ERROR = 0.03  # that the values left outside fp16's range may cause in an output


def calibrated(graph: Graph, samples: Callable[[], Iterable[Inputs]]) -> Rescaled:
    peaks = measured_peaks(graph, samples())
    result = rescale(graph, peaks, fitting_exponents(peaks))
    outside = {value: peak for value, peak in result.peaks.items() if peak > FP16_MAX or 0 < peak < FP16_MIN_NORMAL}
    for inputs in samples() if outside else ():
        if _harms(result.graph, set(outside), inputs):
            culprit = next((value for value in outside if _harms(result.graph, {value}, inputs)), next(iter(outside)))
            raise UnsupportedError([refusal(culprit, _fault(result.graph, culprit, outside[culprit]))])
    return result


def _harms(graph: Graph, values: set[Value], inputs: Inputs) -> bool:
    """Tell whether holding these values in fp16 spoils an output. An overflow that ends in a sigmoid does not."""

    def held(value: Value, x: Array) -> Array:
        return x.astype(np.float16).astype(np.float32) if value in values else x

    found = evaluate_unfused(graph, {port.name: held(port.value, inputs[port.name]) for port in graph.inputs}, held)
    for name, expected in evaluate(graph, inputs).items():
        is_finite = np.isfinite(expected)
        true, actual = (x[is_finite].astype(np.float64) for x in (expected, found[name]))
        if not np.linalg.norm(actual - true) <= _MOST_ERROR * np.linalg.norm(true):
            return True
    return False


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
        f"its result {found}; no power of two can be moved through it",
        fix="rescale what leads to it in the model, or end the model before it with -on",
    )
