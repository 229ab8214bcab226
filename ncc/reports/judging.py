"""One sample's outputs against the model in float32, and against the framework's own where those are given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ncc.compiler import ops
from ncc.compiler.errors import InputError, printable
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import SHAPE_SUFFIX, Array, DType, Graph, Port, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.reports.parts import Anatomy, Parts
from ncc.reports.precision import peak_of
from ncc.reports.ties import DISTURBANCES, Arrays, Choices, Leeway

# An output may be off by a few times what rounding to fp16 explains, within these bounds.
MARGIN = 4
_FLOAT_LIMITS = (0.02, 0.10)
_INTEGER_LIMITS = (0.005, 0.05)
_TOP_CLASSES = 5

_Pairing = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]


class Results(NamedTuple):
    """The outputs of one sample from each source, by name. `recorded` has only those that its file holds."""

    found: Mapping[str, Array]
    rounded: Mapping[str, Array]
    coarse: Mapping[str, Array] | None
    recorded: Mapping[str, Array]


class Ranking(NamedTuple):
    """Of how many items the best class in float32 is the blob's best, and among its best five."""

    items: int
    top1: int
    top5: int


@dataclass(frozen=True)
class Finding:
    """How one output did on one sample. The errors are those of `part`, which is the nearest to its limit."""

    part: str
    error: float
    rounding_error: float
    limit: float
    largest_difference: float
    coarse_error: float | None
    framework_error: float | None
    framework_passed: bool
    ranking: Ranking | None
    tied: float  # the share of values that a near tie decides
    peak: float  # the largest finite magnitude that was compared, or -1 if there is none
    is_tested: bool  # whether anything was large enough to show a fault
    faint_parts: frozenset[str]  # those that were not

    @property
    def passed(self) -> bool:
        return self.error <= self.limit and self.framework_passed


class Verdict(NamedTuple):
    findings: dict[str, Finding]
    overflows: bool  # a layer of the model passes the range of fp16
    is_cut_short: bool  # float32 filled all the rows that ncc gave a suppression, and so may lack some of the model's


class Judge:
    """`model` is the graph as imported and preprocessed, so that a fault in a pass shows too."""

    def __init__(self, model: Graph) -> None:
        self._model = model
        self._anatomies = {port.name: Anatomy(port) for port in model.outputs}
        self._choices = Choices(model)
        self._suppressions = [node for node in model.nodes if isinstance(node.op, ops.Suppress | ops.DetectionOutput)]
        indices = (anatomy.indices for anatomy in self._anatomies.values())
        self._kept = self._choices.operands.union(self._suppressions, *indices)
        floats = [port for port in model.outputs if port.value.dtype is DType.FLOAT]
        fixed = [port for port in floats if port.name + SHAPE_SUFFIX not in self._anatomies]
        self._classifiers = {port.name for port in fixed if _is_list_of_classes(port, len(floats) == 1)}

    def judge(self, inputs: Mapping[str, Array], results: Results) -> Verdict:
        expected, values, overflows = self._reference(inputs)
        parts = {name: anatomy.parts(expected[name], values) for name, anatomy in self._anatomies.items()}
        findings = partial(self._findings, expected, parts, results)
        best = findings(lambda found, reference: (found, reference))
        for disturbance in DISTURBANCES:
            # Rows that swap in the rounded run too raise the limit, so a pass with a large error is looked into.
            if all(best[name].passed and best[name].error <= _FLOAT_LIMITS[0] for name in self._choices.outputs):
                break
            outcomes = list(map(self._shaped, self._choices.outcomes(values, disturbance)))
            excused = findings(Leeway(self._choices, expected, outcomes, disturbance).paired)
            if self._is_sound(excused) or not self._is_sound(best):
                best = excused
        if self._suppressions and not any(_keeps_a_row(node, values[node]) for node in self._suppressions):
            # Padding is all that there is, though a blob that finds more is still wrong.
            best |= {name: replace(best[name], peak=-1, is_tested=False) for name in self._choices.outputs}
        return Verdict(best, overflows, any(_fills_a_cut(node, values[node]) for node in self._suppressions))

    def _is_sound(self, findings: Mapping[str, Finding]) -> bool:
        return all(findings[name].passed for name in self._choices.outputs)

    def _reference(self, inputs: Mapping[str, Array]) -> tuple[Arrays, dict[Value, Array], bool]:
        values = {port.value: np.asarray(inputs[port.name], port.value.dtype.value) for port in self._model.inputs}
        overflows = False

        def watch(node: Value, result: Array) -> Array:
            nonlocal overflows
            # Large negative numbers are masks, which mean the same when they saturate.
            overflows = overflows or (node.dtype is DType.FLOAT and bool((result > FP16_MAX).any()))
            if node in self._kept:
                values[node] = result
            return result

        return self._shaped(evaluate(self._model, inputs, watch)), values, overflows

    def _findings(
        self, expected: Arrays, parts: Mapping[str, Parts], results: Results, paired: _Pairing
    ) -> dict[str, Finding]:
        found = self._shaped(results.found)
        pairs = {"found": paired(found, expected), "rounded": paired(self._shaped(results.rounded), expected)}
        if results.coarse:
            pairs["coarse"] = paired(self._shaped(results.coarse), expected)
        with_recorded = pairs | {"recorded": paired(found, expected | self._shaped(results.recorded))}
        findings = {}
        for port in self._model.outputs:
            name = port.name
            sources = with_recorded if name in results.recorded else pairs
            own = {source: (given[name], wanted[name]) for source, (given, wanted) in sources.items()}
            findings[name] = self._finding(port, parts[name], expected[name], own)
        return findings

    def _finding(self, port: Port, parts: Parts, whole: Array, pairs: Mapping[str, tuple[Array, Array]]) -> Finding:
        is_float = port.value.dtype is DType.FLOAT
        slack = 0 if is_float else int(all(map(_is_cast_from_float, self._anatomies[port.name].sources)))
        errors = {key: parts.errors(*pair) if is_float else _share_off(*pair, slack) for key, pair in pairs.items()}
        limits = np.clip(MARGIN * errors["rounded"], *(_FLOAT_LIMITS if is_float else _INTEGER_LIMITS))
        worst = int(np.argmax(errors["found"] / limits))
        found, expected = pairs["found"]
        part, error = parts.parts[worst].name if is_float else "", float(errors["found"][worst])
        is_classifier = port.name in self._classifiers and np.isfinite([found, expected]).all()
        if is_classifier and (lead := _lost_lead(found, expected)) > max(error, limits[worst]):
            part, error = "at its best class", lead
        peaks = parts.peaks(expected)
        is_faint = peaks < [each.least_peak for each in parts.parts]
        with np.errstate(all="ignore"):
            difference = peak_of(found - expected) if np.isfinite(error) else np.inf
        return Finding(
            part=part,
            error=error,
            rounding_error=float(errors["rounded"][worst]),
            limit=float(limits[worst]),
            largest_difference=difference,
            coarse_error=float(errors["coarse"].max()) if "coarse" in errors else None,
            framework_error=float(errors["recorded"].max()) if "recorded" in errors else None,
            framework_passed=bool(np.all(errors.get("recorded", 0) <= limits)),
            ranking=_ranking(found, expected) if is_classifier else None,
            tied=float(np.mean(np.isnan(expected) & ~np.isnan(whole))),
            peak=float(peaks.max()),
            is_tested=not is_faint.all(),
            faint_parts=frozenset(each.name for each, faint in zip(parts.parts, is_faint & (peaks >= 0)) if faint),
        )

    def _shaped(self, outputs: Mapping[str, Array]) -> Arrays:
        """Give every array its port's shape, and an output of varying size its `NAME@shape` and rows of zeros."""
        shapes = {port.name: port.value.shape for port in self._model.outputs}
        arrays = {name: np.asarray(array, np.float64) for name, array in outputs.items()}
        for name, array in list(arrays.items()):
            shape = shapes[name]
            if name + SHAPE_SUFFIX in shapes and array.ndim == len(shape) and np.all(np.less_equal(array.shape, shape)):
                arrays.setdefault(name + SHAPE_SUFFIX, np.array(array.shape, np.float64))
                array = np.pad(array, [(0, room - size) for room, size in zip(shape, array.shape)])
            if np.squeeze(array).shape != tuple(size for size in shape if size != 1):
                raise InputError(f"'out:{printable(name)}' has the shape {list(array.shape)}, and not {list(shape)}")
            arrays[name] = array.reshape(shape)
        return {name: self._anatomies[name].defined(array) for name, array in arrays.items()}


def _keeps_a_row(suppression: Value, result: Array) -> bool:
    """A list of detections ends at -1, and the fields of `Suppress` are 0 in the rows that it does not use."""
    return bool(result.flat[0] != -1 if isinstance(suppression.op, ops.DetectionOutput) else result.any())


def _fills_a_cut(suppression: Value, result: Array) -> bool:
    op = suppression.op
    return isinstance(op, ops.Suppress) and op.is_cut and op.field is ops.RowField.USED and result.sum() >= op.limit


def _share_off(found: Array, expected: Array, slack: int) -> Array:
    compared = int(np.count_nonzero(~np.isnan(expected)))
    return np.array([np.count_nonzero(np.abs(found - expected) > slack) / max(compared, 1)])


def _is_cast_from_float(value: Value) -> bool:
    while isinstance(value.op, ops.Cast) and value.dtype in (DType.INT, DType.UINT8):
        (value,) = value.inputs
    return value.dtype is DType.FLOAT


def _is_list_of_classes(port: Port, is_only_float: bool) -> bool:
    """Whether an output has one vector for each item, from a softmax or from the model's last dense layer."""
    shape, sources = port.value.shape, Anatomy(port).sources
    classes = max(shape[1:] or shape, default=1)
    is_vectors = classes > 1 and port.value.size in (classes, classes * shape[0])
    return is_vectors and len(sources) == 1 and (is_only_float or isinstance(sources[0].op, ops.Softmax))


def _by_item(scores: Array) -> Array:
    return scores.reshape(-1, max(scores.shape[1:] or scores.shape))


def _ranking(found: Array, expected: Array) -> Ranking:
    found, expected = _by_item(found), _by_item(expected)
    order = np.argsort(-found, 1, kind="stable")[:, :_TOP_CLASSES]
    is_best = np.take_along_axis(expected, order, 1) == expected.max(1, keepdims=True)
    return Ranking(len(found), int(is_best[:, 0].sum()), int(is_best.any(1).sum()))


def _lost_lead(found: Array, expected: Array) -> float:
    """Return the least error, as a share of the largest score, that can have put another class first."""
    found, expected = _by_item(found), _by_item(expected)
    leads = expected.max(1) - np.take_along_axis(expected, found.argmax(1)[:, None], 1)[:, 0]
    return float((leads / 2 / np.maximum(np.abs(expected).max(1), np.finfo(np.float32).tiny)).max())
