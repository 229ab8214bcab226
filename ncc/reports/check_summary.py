"""Gathers what was found on each sample into one report, which shows the worst."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

from ncc.blob import Blob
from ncc.compiler.errors import counted, quoted
from ncc.reports.check import Check, OutputError
from ncc.reports.feeding import byte_warnings, constant_warnings, limit_warnings
from ncc.reports.judging import Finding, Verdict
from ncc.reports.precision import LayerTrouble, Trouble
from ncc.reports.seeded_input import left_out_by_seeds
from ncc.reports.wording import percent
from ncc.runtime.samples import Sample


class _Judged(NamedTuple):
    name: str
    findings: Mapping[str, Finding]
    overflows: bool  # in the model as written, and still after folding
    troubles: Mapping[Trouble, LayerTrouble]
    reached_nms_bound: bool
    is_cut_short: bool

    @property
    def passed(self) -> bool:
        lost_rows = self.reached_nms_bound and self.is_cut_short
        return all(finding.passed for finding in self.findings.values()) and not self.overflows and not lost_rows


class Summary:
    def __init__(self, device: str, blob: Blob) -> None:
        self._device = device
        self._description, self._inputs = blob.description, blob.inputs
        self._integers = {port.name for port in blob.outputs if port.dtype.kind != "f"}
        self._warnings = dict.fromkeys(byte_warnings(blob))
        self._judged: list[_Judged] = []
        self._fed: dict[str, str] = {}
        self._unmatched: dict[str, None] = {}

    def add(
        self, sample: Sample, verdict: Verdict, troubles: Mapping[Trouble, LayerTrouble], shortfalls: Sequence[str]
    ) -> None:
        self._warnings |= dict.fromkeys(f"on {sample.name}, {shortfall}" for shortfall in shortfalls)
        self._warnings |= dict.fromkeys(limit_warnings(self._description, sample.inputs))
        overflows = verdict.overflows and "overflow" in troubles
        self._judged.append(
            _Judged(sample.name, verdict.findings, overflows, troubles, bool(shortfalls), verdict.is_cut_short)
        )
        self._unmatched |= dict.fromkeys(sample.unmatched)
        if sample.picture:
            self._fed[sample.name] = str(sample.picture)
            self._warnings |= dict.fromkeys(constant_warnings(self._description, [sample.picture.name]))

    def report(self, is_seeded: bool) -> Check:
        judged = self._judged
        worst = max(judged, key=lambda each: (not each.passed, max(map(_severity, each.findings.values()))))
        by_output = {name: [each.findings[name] for each in judged] for name in worst.findings}
        peaks = [finding.peak for each in by_output.values() for finding in each if finding.is_tested and finding.peak]
        outputs = tuple(self._output(name, findings, peaks) for name, findings in by_output.items())
        passed = worst.passed and all(output.passed for output in outputs)
        kinds: tuple[Trouble, ...] = ("overflow", "underflow") if passed else get_args(Trouble)
        notes = [note for name, findings in by_output.items() for note in _notes(name, findings)]
        notes += [f"{quoted(f'out:{name}')} names no output, so it was not compared" for name in self._unmatched]
        return Check(
            passed=passed,
            device=self._device,
            input=worst.name,
            fed=self._fed.get(worst.name),
            samples=len(judged),
            failed=tuple(each.name for each in judged if not each.passed),
            outputs=outputs,
            layers=tuple(worst.troubles[kind] for kind in kinds if kind in worst.troubles),
            notes=(*notes, *(left_out_by_seeds(self._inputs, self._description) if is_seeded else ())),
            warnings=tuple(self._warnings),
            reached_nms_bound=worst.reached_nms_bound,
        )

    def _output(self, name: str, findings: Sequence[Finding], tested_peaks: Sequence[float]) -> OutputError:
        """Zeros are an answer beside any output that was tested, and faint scores beside other scores that were."""
        index = max(range(len(findings)), key=lambda index: _severity(findings[index]))
        worst, peak = findings[index], max(finding.peak for finding in findings)
        rankings = [finding.ranking for finding in findings if finding.ranking]
        items = sum(ranking.items for ranking in rankings)
        is_answer = peak > 0 and min(tested_peaks, default=2) <= 1
        is_answer |= peak == 0 and bool(tested_peaks or name in self._integers)
        compared = is_answer or any(finding.is_tested and finding.peak for finding in findings)
        return OutputError(
            name=name,
            is_integer=name in self._integers,
            error=worst.error,
            rounding_error=worst.rounding_error,
            limit=worst.limit,
            largest_difference=worst.largest_difference,
            passed=compared and all(finding.passed for finding in findings),
            part=worst.part or None,
            input=self._judged[index].name,
            compared=compared,
            peak=peak if peak >= 0 else None,
            coarse_error=_largest([finding.coarse_error for finding in findings]),
            framework_error=_largest([finding.framework_error for finding in findings]),
            top1=sum(ranking.top1 for ranking in rankings) / items if items else None,
            top5=sum(ranking.top5 for ranking in rankings) / items if items else None,
        )


def _severity(finding: Finding) -> tuple[bool, float]:
    return not finding.passed, finding.error / finding.limit


def _largest(errors: Sequence[float | None]) -> float | None:
    return max((error for error in errors if error is not None), default=None)


def _notes(name: str, findings: Sequence[Finding]) -> list[str]:
    notes = []
    if tied := [finding.tied for finding in findings if finding.tied]:
        where = f", in {counted(len(tied), 'sample')}" * (len(findings) > 1)
        notes.append(f"near ties decide up to {percent(max(tied))} of {quoted(name)}{where}, which may go either way")
    faint = frozenset.intersection(*(finding.faint_parts for finding in findings))
    for part in sorted(faint):
        notes.append(f"the values of {quoted(name)} {part}".rstrip() + " were too near zero to show a fault")
    return notes
