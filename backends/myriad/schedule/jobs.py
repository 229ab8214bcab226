"""Steps with their times, and the order that they must keep."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from ncc.backends.myriad.cost.formula import YARDSTICK, Busy, SoftwareWork, contiguous_runs
from ncc.backends.myriad.format import Area, Code, align
from ncc.backends.myriad.program.layers import Room
from ncc.backends.myriad.program.steps import Step, least_shaves, takes_all_shaves
from ncc.backends.myriad.program.views import ROW_ALIGNMENT, Storage, View
from ncc.backends.myriad.targets import Target
from ncc.compiler.records import NamedTuple

REACH = 12  # how far a job may run ahead of its turn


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
        if step.work:
            busy = YARDSTICK.engine(step.work, reads_ddr=step.inputs[0].storage not in in_cmx)
        else:
            busy = YARDSTICK.software(_software_work(step, in_cmx), shaves)
        return Job(step, layer, shaves, in_cmx, busy)

    @property
    def takes_all_shaves(self) -> bool:
        return takes_all_shaves(self.step.code)

    def with_step(self, step: Step) -> Job:
        """Return the job for a part of a software step."""
        return self._replace(step=step, busy=YARDSTICK.software(_software_work(step, self.in_cmx), self.shaves))

    def busy_on(self, shaves: int) -> Busy:
        return YARDSTICK.software(_software_work(self.step, self.in_cmx), shaves)


def _software_work(step: Step, in_cmx: Sequence[Storage]) -> SoftwareWork:
    """Count all but a stage's MACs. Those that have any take all SHAVEs, and leave nothing to decide."""
    views = [view for view in step.buffers if view]
    ddr_bytes = sum([view.data_bytes for view in views if view.storage not in in_cmx])
    if step.code is Code.COPY:
        runs = max([contiguous_runs(view.shape[::-1], view.strides[::-1]) for view in views])
        return SoftwareWork(Code.COPY, views[0].data_bytes, ddr_bytes, runs)
    return SoftwareWork(step.code, max([view.size for view in views[:2]]), ddr_bytes)


class Order(NamedTuple):
    """For each job, the earlier ones that it must follow, and those that it must not run beside."""

    after: list[set[int]]
    apart: list[set[int]]


class _Access(NamedTuple):
    job: int
    view: View
    end: int


def order_of(jobs: Sequence[Job]) -> Order:
    """Compare jobs within reach. The vendor lets neither of a pair write between rows that the other touches."""
    order = Order([set() for _ in jobs], [set() for _ in jobs])
    accesses: dict[Storage, tuple[deque[_Access], deque[_Access]]] = {}
    for index, job in enumerate(jobs):
        for position, view in enumerate(job.step.views):
            if view.storage.area in (Area.CONSTANT, Area.INPUT):
                continue
            reads, writes = accesses.setdefault(view.storage, (deque(), deque()))
            is_write, end = position < len(job.step.outputs), align(view.end, ROW_ALIGNMENT)
            for earlier in (reads, writes) if is_write else (writes,):
                while earlier and earlier[0].job < index - REACH:
                    earlier.popleft()
                for other in earlier:
                    if other.job != index and view.offset < other.end and other.view.offset < end:
                        order.apart[index].add(other.job)
                        if view.overlaps(other.view):
                            order.after[index].add(other.job)
            (writes if is_write else reads).append(_Access(index, view, end))
    return order
