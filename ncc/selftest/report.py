"""What the self-test found. It holds nothing about the owner but the versions of Python and the operating system."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ncc.compiler.errors import counted
from ncc.reports import wording
from ncc.reports.report import Report

Outcome = Literal["passed", "differs", "device error", "not run"]
Verdict = Literal["confirmed", "refuted", "open", "not run"]

_HEADINGS = {"confirmed": "Confirmed on {}", "refuted": "Refuted on {}", "open": "Left open"}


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

    def __str__(self) -> str:
        return (
            f"{self.elements_off:,} of {self.elements:,} values differ; "
            f"{self.output}{list(self.index)} is {self.found:.4g}, not {self.expected:.4g}"
        )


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
class Answer:
    """What a stick says to a guess. `figures` are the measurements behind it."""

    verdict: Verdict
    detail: str
    figures: Mapping[str, object] = field(default_factory=dict)
    engine: str = ""  # what it shows the engine to be, in a word or two
    is_device_error: bool = False


@dataclass(frozen=True)
class GuessResult:
    name: str
    claim: str
    answer: Answer


@dataclass(frozen=True)
class Selftest(Report):
    passed: bool
    device: str
    chip: str
    temperature_c: float | None
    ncc_version: str
    system: str
    cases: tuple[CaseResult, ...]
    engine: tuple[str, ...]
    guesses: tuple[GuessResult, ...]
    stopped_by: str  # why the last cases or guesses were not run, if any were not

    def __str__(self) -> str:
        trouble = [(case.name, case.detail.partition("\n")[0]) for case in self.cases if case.detail]
        return wording.paragraphs(
            [self._verdict()],
            ["Cases in trouble", *wording.table(trouble, "<<")] if trouble else [],
            *(self._guesses_that_are(verdict, heading) for verdict, heading in _HEADINGS.items()),
            self._summary(),
        )

    @property
    def has_device_failed(self) -> bool:
        """A hang on an unproven form is an answer, and no failure, so long as the stick comes back."""
        unanswered = any(guess.answer.is_device_error and guess.answer.verdict == "open" for guess in self.guesses)
        return bool(self.stopped_by) or unanswered or any(case.outcome == "device error" for case in self.cases)

    def _verdict(self) -> str:
        if not self.cases:
            return f"Put {counted(len(self.guesses), 'question')} to {self.device}"
        total = counted(len(self.cases), "case")
        if not self.passed:
            counts = Counter(case.outcome for case in self.cases)
            return ", ".join([f"Failed: of {total} on {self.device}", *(f"{n} {kind}" for kind, n in counts.items())])
        forms = {form for case in self.cases for form in case.forms}
        return f"Passed: {self.device} agrees with the simulator on {total}, with {len(forms)} forms of stage"

    def _guesses_that_are(self, verdict: str, heading: str) -> list[str]:
        rows = [(guess.claim, guess.answer.detail) for guess in self.guesses if guess.answer.verdict == verdict]
        return [heading.format(self.device), *wording.table(rows, "<<")] if rows else []

    def _summary(self) -> list[str]:
        counts = Counter(guess.answer.verdict for guess in self.guesses)
        rows = [
            ("engine", "; ".join(self.engine)),
            ("guesses", ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))),
            ("stopped", self.stopped_by.partition("\n")[0]),
        ]
        rows = [row for row in rows if row[1]]
        return ["Summary", *wording.table(rows, "<<")] if rows else []
