"""A step is one stage, before its buffers have addresses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ncc.backends.myriad.cost.formula import EngineWork
from ncc.backends.myriad.format import SPECS, Code, ShaveClass
from ncc.backends.myriad.program.views import View
from ncc.backends.myriad.targets import Target
from ncc.compiler.graph import Origin
from ncc.compiler.records import NamedTuple


class Step(NamedTuple):
    """`buffers` are in wire order, and None is an absent one.

    `outputs` and `inputs` are the windows that the step touches. The buffers may describe them in another shape.
    A temporary buffer counts as an output.
    """

    code: Code
    params: Any
    buffers: tuple[View | None, ...]
    outputs: tuple[View, ...]
    inputs: tuple[View, ...]
    origin: Origin
    work: EngineWork | None = None  # of a hardware stage, as if its input were in DDR
    channels_last: bool = False  # its buffers of rank 4 are NHWC
    of_channels: Callable[[int, int], Step | None] | None = None  # makes the stage for a range of a picture's channels

    @property
    def views(self) -> tuple[View, ...]:
        return (*self.outputs, *self.inputs)


def takes_all_shaves(code: Code) -> bool:
    return SPECS[code].shaves is ShaveClass.ALL


def least_shaves(code: Code, target: Target) -> int:
    """Return the SHAVEs that a stage is planned with. It destroys as many CMX slices, from the bottom."""
    shave_class = SPECS[code].shaves
    if shave_class is ShaveClass.ALL or not target.chip.has_engine:
        return target.shaves
    if shave_class is ShaveClass.NONE:
        return 0
    # A flexible stage is planned with few, to leave CMX for data. One that runs alone later gets all that are free.
    return 1 if shave_class is ShaveClass.ONE or target.slices < 4 else min(2, target.shaves)
