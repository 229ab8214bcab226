"""All that `ncc estimate` can say of a model that cannot be compiled."""

from __future__ import annotations

from dataclasses import dataclass

from ncc.backends.myriad.targets import Target
from ncc.compiler.errors import Refusal, UnsupportedError, counted
from ncc.reports.report import Report
from ncc.reports.wording import megabytes, table


@dataclass(frozen=True)
class Unsupported(Report):
    fits: bool
    verdict: str
    weight_bytes: int
    limit_bytes: int
    unsupported: tuple[dict[str, str | None], ...]

    @classmethod
    def of(cls, error: UnsupportedError, target: Target) -> Unsupported:
        weight_bytes = error.weight_bytes or 0
        verdict = (
            f"Cannot compile {counted(len(error.refusals), 'node')}: the weights alone need {megabytes(weight_bytes)} "
            f"of the {megabytes(target.ddr_bytes)} available on {target.name}"
        )
        return cls(False, verdict, weight_bytes, target.ddr_bytes, tuple(map(Refusal._asdict, error.refusals)))

    def __str__(self) -> str:
        rows = [(refusal["op_type"], refusal["node"]) for refusal in self.unsupported]
        return "\n".join([self.verdict, *table(rows, "<<")])
