"""`ncc check`: a blob's outputs against float32, and the layer to blame when they differ."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import Array, DType, Graph, Port, Value, ancestors
from ncc.compiler.numerics import FP16_MAX, FP16_MIN_NORMAL
from ncc.reports import wording
from ncc.reports.precision import (
    LayerTrouble,
    RoundedRun,
    Trouble,
    peak_of,
    relative_error,
)
from ncc.reports.report import Report

# An output may be off by a few times what rounding to fp16 explains, within these bounds.
_MARGIN = 4
_FLOAT_LIMITS = (0.02, 0.10)
_INTEGER_LIMITS = (0.005, 0.05)
# Probabilities that are all below this mean "nothing found", however they differ among themselves.
_LEAST_PROBABILITY = 1e-3
_MOVES = (ops.Reshape, ops.Transpose, ops.Slice, ops.Concat)


@dataclass(frozen=True)
class OutputError:
    """`error` is the relative L2 distance from float32, or for integers the share of elements that differ.

    Integers that are cast from floats, such as a picture's bytes, count as equal when they differ by 1.

    `rounding_error` is the same figure for the graph with every layer rounded to fp16.
    """

    name: str
    is_integer: bool
    error: float
    rounding_error: float
    limit: float
    largest_difference: float
    passed: bool


@dataclass(frozen=True)
class Check(Report):
    """`layers` has the first layer that overflows, the first that underflows and the first that diverges, if any."""

    passed: bool
    device: str
    input: str
    outputs: tuple[OutputError, ...]
    layers: tuple[LayerTrouble, ...]

    def __str__(self) -> str:
        rows: list[tuple[Any, ...]] = [("output", "error", "from rounding", "limit", "largest difference", "")]
        for output in self.outputs:
            figures = map(_error, (output.error, output.rounding_error, output.limit))
            name = f"{output.name} (integers)" if output.is_integer else output.name
            rows.append((name, *figures, f"{output.largest_difference:.3g}", "ok" if output.passed else "FAILED"))
        if self.passed:
            layers = [f"Note, harmless on this input: {_headline(trouble)}" for trouble in self.layers]
        elif self.layers:
            layers = ["Layers in trouble", *(line for trouble in self.layers for line in _explain(trouble))]
        elif all(output.passed or output.error <= _MARGIN * output.rounding_error for output in self.outputs):
            layers = ["Rounding to fp16 explains this, though no single layer loses much."]
        else:
            layers = ["No layer loses that much to rounding, so suspect the blob or the device."]
        return wording.paragraphs(
            [self._verdict()],
            [f"Outputs on {self.device}, for {self.input}", *wording.table(rows, "<>>>><")],
            layers,
        )

    def _verdict(self) -> str:
        worst = max(self.outputs, key=lambda output: output.error / output.limit)
        if self.passed:
            return f"Passed: every output is within {_error(max(output.error for output in self.outputs))} of float32"
        if self.layers:
            return f"Failed: {_headline(self.layers[0])}"
        return f"Failed: output {wording.quoted(worst.name)} {_distance(worst.error)}"


def check_outputs(
    model: Graph, optimized: Graph, inputs: Mapping[str, Array], found: Mapping[str, Array], device: str, source: str
) -> Check:
    """Judge what a blob `found`. `model` is the graph as imported, so a fault in a pass shows too."""
    model_overflows = False

    def watch(node: Value, result: Array) -> Array:
        nonlocal model_overflows
        # Large negative numbers are masks, which mean the same when they saturate.
        model_overflows = model_overflows or (node.dtype is DType.FLOAT and bool((result > FP16_MAX).any()))
        return result

    expected = evaluate(model, inputs, watch)
    rounded = RoundedRun(optimized, inputs)
    outputs = tuple(_compare(port, expected, found, rounded.outputs) for port in model.outputs)
    passed = all(output.passed for output in outputs) and not (model_overflows and "overflow" in rounded.first)
    kinds: tuple[Trouble, ...] = ("overflow", "underflow") if passed else ("overflow", "underflow", "divergence")
    layers = tuple(rounded.first[kind] for kind in kinds if kind in rounded.first)
    return Check(passed, device, source, outputs, layers)


def _compare(port: Port, *results: Mapping[str, Array]) -> OutputError:
    expected, found, rounded = (np.ravel(result[port.name]).astype(np.float64) for result in results)
    is_integer = port.value.dtype is not DType.FLOAT
    if is_integer:
        slack = 1 if _is_cast_from_float(port.value) else 0
        error, rounding_error = (float(np.mean(np.abs(array - expected) > slack)) for array in (found, rounded))
    else:
        floor = _LEAST_PROBABILITY if _is_probability(port.value) else 0
        error, rounding_error = (relative_error(array, expected, floor) for array in (found, rounded))
    limit = float(np.clip(_MARGIN * rounding_error, *(_INTEGER_LIMITS if is_integer else _FLOAT_LIMITS)))
    with np.errstate(all="ignore"):
        difference = peak_of(found - expected) if np.isfinite(error) else np.inf
    return OutputError(port.name, is_integer, error, rounding_error, limit, difference, error <= limit)


def _sources(value: Value) -> list[Value]:
    """Return the values that an output is only a rearrangement of."""
    moved = ancestors([value], lambda each: each.inputs if isinstance(each.op, _MOVES) else ())
    return [each for each in moved if not isinstance(each.op, _MOVES)]


def _is_probability(value: Value) -> bool:
    return all(isinstance(x.op, ops.Softmax) or x.op == ops.Unary(ops.UnaryFn.SIGMOID) for x in _sources(value))


def _is_cast_from_float(value: Value) -> bool:
    def is_cast(x: Value) -> bool:
        while isinstance(x.op, ops.Cast) and x.dtype in (DType.INT, DType.UINT8):
            (x,) = x.inputs
        return x.dtype is DType.FLOAT

    return all(map(is_cast, _sources(value)))


def _error(share: float) -> str:
    return f"{share:,.2%}" if np.isfinite(share) else "not finite"


def _distance(share: float) -> str:
    return f"is {_error(share)} away from float32" if np.isfinite(share) else "has values that float32 does not"


def _headline(trouble: LayerTrouble) -> str:
    layer = wording.quoted(trouble.layer, trouble.op_type)
    match trouble.kind:
        case "overflow":
            peak = f"{trouble.peak:.0f}" if trouble.peak < 1e9 else f"{trouble.peak:.3g}"
            return f"{layer} overflows: it peaks at {peak}, and fp16 ends at {FP16_MAX:.0f}"
        case "underflow":
            return f"{layer} underflows: it peaks at {trouble.peak:.3g}, and fp16 fades below {FP16_MIN_NORMAL:.2g}"
        case "divergence":
            return f"{layer} diverges: in fp16 it {_distance(trouble.error)}"


def _explain(trouble: LayerTrouble) -> list[str]:
    fixes = {
        "overflow": "check the input's range (--input, --mean, --scale), or move gain from this layer to the next",
        "underflow": "check the input's range (--input, --scale), or move gain from the next layer to this",
        "divergence": "look for a difference of nearly equal numbers, or cut before it with -on and finish on the host",
    }
    merged = [f"    it includes {', '.join(map(wording.quoted, trouble.merged))}"] if trouble.merged else []
    return [f"  {_headline(trouble)}", *merged, f"    fix: {fixes[trouble.kind]}"]
