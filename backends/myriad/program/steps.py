"""A step is one stage, before its buffers have addresses."""

from __future__ import annotations

from typing import Any, NamedTuple

from ncc.backends.myriad.format import SPECS, Code, ShaveClass
from ncc.backends.myriad.program.views import View
from ncc.backends.myriad.targets import Target
from ncc.compiler.graph import Origin


class Step(NamedTuple):
    """`buffers` are in wire order, and None is an absent one.

    `output` and `inputs` are the windows that the step touches. The buffers may describe them in another shape.
    """

    code: Code
    params: Any
    buffers: tuple[View | None, ...]
    output: View
    inputs: tuple[View, ...]
    origin: Origin
    cycles: int = 0

    @property
    def views(self) -> tuple[View, ...]:
        return (self.output, *self.inputs)

    def conflicts(self, other: Step) -> bool:
        """Whether the two must keep their order."""
        return any(map(self.output.overlaps, other.views)) or any(map(other.output.overlaps, self.inputs))

    def can_run_beside(self, other: Step) -> bool:
        """The vendor never lets one of a pair write between the rows that the other touches, so neither does ncc."""
        return not any(map(self.output.interleaves, other.views)) and not any(
            map(other.output.interleaves, self.inputs)
        )


def least_shaves(code: Code, target: Target) -> int:
    """Return the SHAVEs that a stage is planned with. It destroys as many CMX slices, from the bottom."""
    shave_class = SPECS[code].shaves
    if shave_class is ShaveClass.ALL or not target.chip.has_engine:
        return target.shaves
    if shave_class is ShaveClass.NONE:
        return 0
    # A flexible stage is planned with few, to leave CMX for data. One that runs alone later gets all that are free.
    return 1 if shave_class is ShaveClass.ONE or target.slices < 4 else min(2, target.shaves)
