"""Steps with their times."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.backends.myriad.cost.formula import YARDSTICK, Busy, SoftwareWork
from ncc.backends.myriad.format import Code
from ncc.backends.myriad.program.layers import Room
from ncc.backends.myriad.program.pointwise import copy_runs
from ncc.backends.myriad.program.steps import Step, least_shaves, takes_all_shaves
from ncc.backends.myriad.program.views import Storage
from ncc.backends.myriad.targets import Target
from ncc.compiler.records import NamedTuple


class Job(NamedTuple):
    """A step, and what pairing needs to know about it."""

    step: Step
    layer: int
    shaves: int
    in_cmx: tuple[Storage, ...]
    busy: Busy

    @staticmethod
    def of(step: Step, layer: int, room: Room, target: Target) -> Job:
        in_cmx = tuple({view.storage: None for view in step.views if room.in_cmx(view)})
        shaves = least_shaves(step.code, target)
        return Job(step, layer, shaves, in_cmx, _busy(step, in_cmx, shaves))

    @property
    def takes_all_shaves(self) -> bool:
        return takes_all_shaves(self.step.code)

    def with_step(self, step: Step) -> Job:
        """Return the job for a part of its step."""
        return Job(step, self.layer, self.shaves, self.in_cmx, _busy(step, self.in_cmx, self.shaves))

    def channels_within(self, seconds: float) -> int:
        """Count the channels that a pointwise job gets through in this time."""
        start = YARDSTICK.software_start_seconds
        return int(self.step.outputs[0].shape[1] * min(max(seconds - start, 0) / (self.busy.seconds - start), 1))

    def busy_on(self, shaves: int) -> Busy:
        return YARDSTICK.software(_software_work(self.step, self.in_cmx), shaves)


def _busy(step: Step, in_cmx: Sequence[Storage], shaves: int) -> Busy:
    if step.work:
        return YARDSTICK.engine(step.work, reads_ddr=step.inputs[0].storage not in in_cmx)
    return YARDSTICK.software(_software_work(step, in_cmx), shaves)


def _software_work(step: Step, in_cmx: Sequence[Storage]) -> SoftwareWork:
    """Count all but a stage's MACs. Those that have any take all SHAVEs, and leave nothing to decide."""
    views = [view for view in step.buffers if view]
    ddr_bytes = sum([view.data_bytes for view in views if view.storage not in in_cmx])
    if step.code is Code.COPY:
        return SoftwareWork(Code.COPY, views[0].data_bytes, ddr_bytes, copy_runs(step))
    return SoftwareWork(step.code, max([view.size for view in views[:2]]), ddr_bytes)
