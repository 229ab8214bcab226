"""What the verifier reports, and the context in which its rules run."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from ncc.backends.myriad.format import SLICE_BYTES, Area, Buffer, Chip, Executable, Stage
from ncc.backends.myriad.format.listing import operands_text
from ncc.compiler.records import NamedTuple

Severity = Literal["breach", "warning"]

_NEED_DIMS = frozenset({"shapes", "params", "gaps", "indices"})  # rules that run-time dims leave undecided


class Finding(NamedTuple):
    stage: int | None  # an index into the stage list; None where the blob as a whole is at fault
    rule: str
    message: str
    severity: Severity

    def __str__(self) -> str:
        return f"{'blob' if self.stage is None else f'stage {self.stage}'}: {self.message} [{self.rule}]"


class BreachError(Exception):
    """Ends the checks of one stage, whose later rules take the earlier ones for granted."""


class Audit:
    """One run of the verifier. A rule reports through it in one of three ways, by how certain the harm is."""

    def __init__(self, executable: Executable, constants: memoryview, chip: Chip, strict: bool) -> None:
        self.executable = executable
        self.constants = constants
        self.chip = chip
        self.has_engine_stage = executable.stage_kinds[0]
        self.area_bytes = {
            Area.CMX: executable.slices * SLICE_BYTES,
            Area.BSS: executable.bss_bytes,
            Area.CONSTANT: executable.constants_bytes,
        }
        self.findings: list[Finding] = []
        self.sound: set[Buffer] = set()  # those whose strides and bounds have passed
        self.scanned: set[tuple[Buffer, bool]] = set()  # the arguments of each `require_finite` so far
        self.index: int | None = None
        self.stage: Stage | None = None  # the listed stage at `index`, or its guest
        self._strict = strict

    def require(self, holds: object, rule: str, message: str) -> None:
        """A rule that every sound blob of the vendor's keeps."""
        if not holds:
            if rule not in _NEED_DIMS or self.stage is None or not self.stage.has_run_time_dims:
                self.report(rule, message, "breach")
            raise BreachError

    def avoid(self, found: object, rule: str, message: str) -> None:
        """Something that the vendor writes although there is reason to doubt it. Our blobs must not."""
        if found:
            self.report(rule, message, "breach" if self._strict else "warning")

    def note(self, found: object, rule: str, message: str) -> None:
        """Something inside the envelope that the vendor's device tests do not cover, or that the blob cannot settle."""
        if found:
            self.report(rule, message, "warning")

    def report(self, rule: str, message: str, severity: Severity) -> None:
        if self.stage is not None:
            message = f"{self.stage.name}: {message} ({operands_text(self.stage)})"
        self.findings.append(Finding(self.index, rule, message, severity))

    def values(self, buffer: Buffer) -> np.ndarray[Any, Any] | None:
        """Return a constant's values, outermost dim first, or None if the buffer is computed."""
        if buffer.area != Area.CONSTANT:
            return None
        return np.ndarray(buffer.shape, buffer.dtype.numpy, self.constants, buffer.offset, buffer.strides[::-1])
