"""`ncc check`: a blob's outputs against float32, and the layer to blame when they differ."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ncc.compiler.errors import quoted
from ncc.compiler.numerics import FP16_MAX, FP16_MIN_NORMAL
from ncc.reports import wording
from ncc.reports.judging import MARGIN
from ncc.reports.precision import LayerTrouble
from ncc.reports.report import Report

_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class OutputError:
    """`error` is the relative L2 distance from float32, or for integers the share of elements that differ.

    It is that of the output's worst `part`, on its worst `input`. `rounding_error` is the same figure for the graph
    with every layer rounded to fp16. Integers that are cast from floats count as equal when they differ by 1.
    """

    name: str
    is_integer: bool
    error: float
    rounding_error: float
    limit: float
    largest_difference: float
    passed: bool
    part: str | None
    input: str
    compared: bool  # False if no sample gave anything that could show a fault
    peak: float | None  # the largest finite magnitude in float32
    coarse_error: float | None  # on the simulator's coarse engine, which never decides the verdict
    framework_error: float | None  # against the samples' `out:NAME` arrays
    top1: float | None  # the share of items whose best class in float32 is the blob's best
    top5: float | None  # and is among its best five


@dataclass(frozen=True)
class Check(Report):
    """`input` is the worst of the samples, and `fed` says how it was prepared if it is a picture.

    `layers` has the first layer in each kind of trouble on it, if any.
    """

    passed: bool
    device: str
    input: str
    outputs: tuple[OutputError, ...]
    layers: tuple[LayerTrouble, ...]
    fed: str | None
    samples: int
    failed: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    reached_nms_bound: bool  # on the worst sample

    def __str__(self) -> str:
        subject = self.input if self.samples == 1 else f"{self.samples:,} samples, of which the worst is {self.input}"
        fed = [f"  fed {self.fed}"] if self.fed else []
        return wording.paragraphs(
            [self._verdict()],
            [f"Outputs on {self.device}, for {subject}", *fed, *self._table(), *self._remarks()],
            self._failures(),
            self._causes(),
            [f"Note: {note}" for note in self.notes],
        )

    def _verdict(self) -> str:
        if self.passed:
            largest = _error(max(output.error for output in self.outputs))
            return f"Passed: every output is within {largest} of float32" + (
                f" on all {self.samples:,} samples" * (self.samples > 1)
            )
        where = f" on {self.input}" * (self.samples > 1)
        if self.reached_nms_bound and self.failed:
            return f"Failed{where}: suppression reached a bound, so the detections are not all the model's"
        if self.layers and self.failed:
            return f"Failed{where}: {_headline(self.layers[0])}"
        worst = max(self.outputs, key=lambda output: (not output.passed, output.error / output.limit))
        name = f"output {quoted(worst.name)}"
        if worst.error > worst.limit:
            return f"Failed{where}: {name} {_distance(worst.error)}"
        if not worst.compared:
            return f"Failed: there is nothing to compare, since in float32 {name} {_emptiness(worst.peak)}"
        return f"Failed{where}: {name} {_distance(worst.framework_error or 0, 'the recorded one')}"

    def _table(self) -> list[str]:
        columns: dict[str, list[float | None]] = {
            "error": [output.error for output in self.outputs],
            "from rounding": [output.rounding_error for output in self.outputs],
            "limit": [output.limit for output in self.outputs],
            "from out:NAME": [output.framework_error for output in self.outputs],
            "coarse engine*": [output.coarse_error for output in self.outputs],
        }
        shown = {title: figures for title, figures in columns.items() if any(each is not None for each in figures)}
        rows = [("output", *shown, "largest difference", "")]
        for output, *figures in zip(self.outputs, *shown.values()):
            name = f"{output.name} (integers)" if output.is_integer else output.name
            outcome = "ok" if output.passed else "FAILED" if output.compared else "NOT TESTED"
            errors = ("-" if figure is None else _error(figure) for figure in figures)
            rows.append((name, *errors, f"{output.largest_difference:.3g}", outcome))
        return wording.table(rows, f"<{'>' * len(shown)}><")

    def _remarks(self) -> list[str]:
        lines = []
        for output in self.outputs:
            name = quoted(output.name)
            if output.part:
                lines.append(f"  {name} is furthest off {output.part}, and has the figures of that part")
            if output.top1 is not None and output.top5 is not None:
                top1, top5 = map(wording.percent, (output.top1, output.top5))
                lines.append(f"  as classes, {name} agrees with float32: top-1 {top1}, top-5 {top5}")
        if any(output.coarse_error is not None for output in self.outputs):
            lines.append("  * a harsh guess at the neural engine's arithmetic, which does not decide the verdict")
        return lines

    def _failures(self) -> list[str]:
        if self.samples == 1 or not self.failed:
            return []
        rest = [f"  and {len(self.failed) - _FAILURES_SHOWN:,} more"] * (len(self.failed) > _FAILURES_SHOWN)
        title = f"{len(self.failed):,} of {self.samples:,} samples failed"
        return [title, *(f"  {name}" for name in self.failed[:_FAILURES_SHOWN]), *rest]

    def _causes(self) -> list[str]:
        if self.passed:
            return [f"Note, harmless on this input: {_headline(trouble)}" for trouble in self.layers]
        if not self.failed:
            return ["Give --input with data that the model responds to, and its --mean and --scale or --preprocess."]
        if self.reached_nms_bound:
            return ["Raise the bound as the warning says, and check again."]
        if self.layers:
            return ["Layers in trouble", *(line for trouble in self.layers for line in _explain(trouble))]
        wrong = [output for output in self.outputs if output.error > output.limit]
        if not wrong:
            return [
                "The blob agrees with the model as ncc reads it. If the file's inputs are already preprocessed, leave",
                "out --mean, --scale and --swap-rb. Otherwise the file is of another model, or ncc misreads this one.",
            ]
        if all(output.error <= MARGIN * output.rounding_error for output in wrong):
            return ["Rounding to fp16 explains this, though no single layer loses much."]
        return ["No layer loses that much to rounding, so suspect the blob or the device."]


def _emptiness(peak: float | None) -> str:
    if peak is None:
        return "is empty, not finite, or all near ties"
    return f"peaks at only {peak:.3g}" if peak else "is all zeros"


def _error(share: float) -> str:
    return f"{share:,.2%}" if np.isfinite(share) else "not finite"


def _distance(share: float, reference: str = "float32") -> str:
    if not np.isfinite(share):
        return f"has values that {reference} does not"
    return f"is {_error(share)} away from {reference}"


def _headline(trouble: LayerTrouble) -> str:
    layer = quoted(trouble.layer, trouble.op_type)
    match trouble.kind:
        case "overflow":
            peak = f"{trouble.peak:.0f}" if trouble.peak < 1e9 else f"{trouble.peak:.3g}"
            return f"{layer} overflows: it peaks at {peak}, and fp16 ends at {FP16_MAX:.0f}"
        case "scaling":
            return f"{layer} overflows on the engine: it peaks at {trouble.peak:.0f}, more than ncc scaled it for"
        case "underflow":
            return f"{layer} underflows: it peaks at {trouble.peak:.3g}, and fp16 fades below {FP16_MIN_NORMAL:.2g}"
        case "divergence":
            return f"{layer} diverges: in fp16 it {_distance(trouble.error)}"


def _explain(trouble: LayerTrouble) -> list[str]:
    fixes = {
        "overflow": "check the input's range (--input, --mean, --scale), or compile with --calibrate SAMPLES",
        "scaling": "compile with --calibrate SAMPLES, so that its weights are scaled for inputs like this one",
        "underflow": "check the input's range (--input, --scale), or compile with --calibrate SAMPLES",
        "divergence": "look for a difference of nearly equal numbers, or cut before it with -on and finish on the host",
    }
    merged = [f"    it includes {', '.join(map(quoted, trouble.merged))}"] if trouble.merged else []
    return [f"  {_headline(trouble)}", *merged, f"    fix: {fixes[trouble.kind]}"]
