"""The backend's result: a blob in all but its weights' bytes. It may overflow the device."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from ncc.backends.myriad.format import Executable
from ncc.backends.myriad.format.writer import Layout, lay_out
from ncc.backends.myriad.targets import Target
from ncc.compiler.graph import Array, Origin, Shape
from ncc.compiler.records import NamedTuple, frozen


class PlannedConstant(NamedTuple):
    """A tensor of the constant section. `make` packs it, which an estimate never needs."""

    origin: Origin
    offset: int
    size_bytes: int
    make: Callable[[], Array]


class PlannedTensor(NamedTuple):
    """A tensor in scratch memory, alive from stage `first` through stage `last`."""

    origin: Origin
    shape: Shape
    offset: int
    size_bytes: int
    first: int
    last: int


class StageOrigin(NamedTuple):
    """The user's nodes behind a stage, and behind the stage injected into it."""

    host: Origin
    guest: Origin | None


@frozen
class Plan:
    target: Target
    executable: Executable
    origins: tuple[StageOrigin, ...]  # one for each of `executable.stages`
    constants: tuple[PlannedConstant, ...]
    bss: tuple[PlannedTensor, ...]
    cmx: tuple[PlannedTensor, ...]
    bss_bound_bytes: int  # the most bytes alive at one time, below which no allocator can go

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.executable)
