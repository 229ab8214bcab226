"""What the self-test found. It holds nothing about the owner but the versions of Python and the operating system."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from ncc.reports import wording
from ncc.reports.report import Report

Outcome = Literal["passed", "differs", "device error", "not run"]


@dataclass(frozen=True)
class Difference:
    """The worst element of the worst output. `error` is its distance, as a share of the output's largest value."""

    output: str
    index: tuple[int, ...]
    expected: float
    found: float
    error: float
    elements_off: int
    elements: int


@dataclass(frozen=True)
class CaseResult:
    name: str
    outcome: Outcome
    detail: str = ""
    difference: Difference | None = None
    forms: tuple[str, ...] = ()
    blob_sha256: str = ""
    stages_ms: tuple[float, ...] = ()  # as the stick measured them


@dataclass(frozen=True)
class Selftest(Report):
    passed: bool
    device: str
    chip: str
    temperature_c: float | None
    ncc_version: str
    system: str
    cases: tuple[CaseResult, ...]

    def __str__(self) -> str:
        counts = Counter(case.outcome for case in self.cases)
        total = wording.counted(len(self.cases), "case")
        if self.passed:
            forms = {form for case in self.cases for form in case.forms}
            verdict = f"Passed: {self.device} agrees with the simulator on {total}, with {len(forms)} forms of stage"
        else:
            verdict = f"Failed: of {total} on {self.device}, " + ", ".join(f"{n} {kind}" for kind, n in counts.items())
        rows = [(case.name, case.detail.partition("\n")[0]) for case in self.cases if case.detail]
        return wording.paragraphs([verdict], ["Cases in trouble", *wording.table(rows, "<<")] if rows else [])
