"""Pairing software stages with hardware stages, so that the two run at the same time.

A software stage waits for the next hardware stage that does not depend on it. Failing that, it joins a recent one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from ncc.backends.myriad.cost import YARDSTICK, element_weight
from ncc.backends.myriad.format import SPECS, Code, ShaveClass
from ncc.backends.myriad.program.layers import Room
from ncc.backends.myriad.program.steps import Step, least_shaves
from ncc.backends.myriad.program.views import Storage
from ncc.backends.myriad.schedule.lifetimes import lifetimes_of
from ncc.backends.myriad.targets import SLICE_BYTES, Target

_MOST_WAITING = 4  # software stages held back at one time; each keeps its inputs alive
_LOOK_BACK = 6  # slots searched for an earlier host


class Job(NamedTuple):
    """A step, and what pairing needs to know about it."""

    step: Step
    layer: int
    shaves: int
    in_cmx: frozenset[Storage]

    @staticmethod
    def of(step: Step, layer: int, room: Room, target: Target) -> Job:
        in_cmx = frozenset(view.storage for view in step.views if room.in_cmx(view))
        return Job(step, layer, least_shaves(step.code, target), in_cmx)

    @property
    def ddr_bytes(self) -> int:
        return sum(view.data_bytes for view in self.step.buffers if view and view.storage not in self.in_cmx)

    @property
    def elements(self) -> int:
        return max(view.size for view in self.step.views) * element_weight(self.step.code)


@dataclass(slots=True)
class Slot:
    """One entry of the blob's list of stages."""

    host: Job
    guest: Job | None
    live_bytes: int  # of CMX

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.host, self.guest) if self.guest else (self.host,)

    @property
    def shaves(self) -> int:
        return (self.guest or self.host).shaves


def inject(jobs: Sequence[Job], target: Target, cmx_bytes: Sequence[int]) -> list[Slot]:
    """`cmx_bytes` is what data and SHAVEs may take together during each layer."""
    pairing = _Pairing(jobs, target, cmx_bytes)
    for job in jobs:
        pairing.add(job)
    pairing.flush(len(pairing.waiting))
    return _with_each_kind_listed(pairing.slots)


def _with_each_kind_listed(slots: list[Slot]) -> list[Slot]:
    """The header says whether the blob uses DMA and SHAVEs, and counts no guests. So one of each kind runs alone."""
    for is_copy in (True, False):
        listed = (slot.host.step.code for slot in slots if slot.host.step.code is not Code.ENGINE)
        if any((code is Code.COPY) == is_copy for code in listed):
            continue
        for index, slot in reversed(list(enumerate(slots))):
            if slot.guest and (slot.guest.step.code is Code.COPY) == is_copy:
                slots[index : index + 1] = [Slot(job, None, slot.live_bytes) for job in (slot.guest, slot.host)]
                break
    return slots


def _endurance(jobs: Sequence[Job], cmx_bytes: Sequence[int]) -> dict[Storage, int]:
    """Return how many SHAVEs each storage can stay clear of, for all of its life, when nothing is paired."""
    lifetimes = lifetimes_of(job.in_cmx for job in jobs)
    changes = [0] * (len(jobs) + 1)
    for storage, (first, last) in lifetimes.items():
        changes[first] += storage.size_bytes
        changes[last + 1] -= storage.size_bytes
    free = [(cmx_bytes[job.layer] - live) // SLICE_BYTES for job, live in zip(jobs, accumulate(changes))]
    shaves = [job.shaves for job in jobs]
    return {s: max(min(free[first : last + 1]), *shaves[first : last + 1]) for s, (first, last) in lifetimes.items()}


def _must_precede(job: Job, queue: Sequence[Job]) -> int:
    """Return how many from the front of the queue must run before the job: all up to the last that conflicts."""
    return max((count for count, other in enumerate(queue, 1) if other.step.conflicts(job.step)), default=0)


class _Pairing:
    """Takes the jobs in order, and fills `slots`. A hardware stage is a host, and the stage beside it its guest."""

    def __init__(self, jobs: Sequence[Job], target: Target, cmx_bytes: Sequence[int]) -> None:
        self.slots: list[Slot] = []
        self.waiting: list[Job] = []
        self._target, self._cmx_bytes = target, cmx_bytes
        self._uses_left = Counter(storage for job in jobs for storage in job.in_cmx)
        self._endurance = _endurance(jobs, cmx_bytes)
        self._born: dict[Storage, int] = {}  # the first slot that touches each storage
        self._live_bytes = 0

    def add(self, job: Job) -> None:
        if job.step.code is Code.ENGINE:
            self._add_host(job)
            return
        self.waiting.append(job)
        can_ride = SPECS[job.step.code].shaves is not ShaveClass.ALL
        self.flush(len(self.waiting) - (_MOST_WAITING if can_ride else 0))

    def _add_host(self, host: Job) -> None:
        self.flush(_must_precede(host, self.waiting))
        while self.waiting and not self._fits(host, self.waiting):
            self.flush(1)
        gains = [self._gain(host, waiter) for waiter in self.waiting]
        if max(gains, default=0) <= 0:
            self.flush(len(self.waiting))
            self._run(host, None)
            return
        chosen = gains.index(max(gains))
        # Stages ahead of the chosen one keep waiting, if it does not depend on them.
        flushed = _must_precede(self.waiting[chosen], self.waiting[:chosen])
        self.flush(flushed)
        self._run(host, self.waiting.pop(chosen - flushed))

    def flush(self, count: int) -> None:
        """Stop waiting for a later host, for the first `count` stages."""
        for _ in range(count):
            job = self.waiting.pop(0)
            if not self._join_earlier_host(job):
                self._run(job, None)

    def _new_bytes(self, jobs: Iterable[Job], by_slot: int) -> int:
        """Return the CMX that the jobs need for storages that no slot up to `by_slot` has touched."""
        storages = {storage for job in jobs for storage in job.in_cmx}
        return sum(storage.size_bytes for storage in storages if self._born.get(storage, by_slot + 1) > by_slot)

    def _fits(self, host: Job, waiting: Sequence[Job]) -> bool:
        """Whether CMX has room for the host while all of these still wait."""
        jobs = [host, *waiting]
        shaves = max(job.shaves for job in jobs)
        needed = self._live_bytes + self._new_bytes(jobs, len(self.slots)) + SLICE_BYTES * shaves
        return needed <= min(self._cmx_bytes[job.layer] for job in jobs) and self._endure(host.in_cmx, shaves)

    def _endure(self, storages: Iterable[Storage], shaves: int) -> bool:
        return all(self._endurance[storage] >= shaves for storage in storages)

    def _gain(self, host: Job, guest: Job) -> float:
        """Return the time saved by the pair. Alone, a flexible stage could have every free SHAVE."""
        if not host.step.can_run_beside(guest.step):
            return 0
        shaves = alone = max(guest.shaves, 1)
        if SPECS[guest.step.code].shaves is ShaveClass.FLEXIBLE:
            free_slices = (self._target.cmx_bytes - self._live_bytes) // SLICE_BYTES
            alone = max(shaves, min(self._target.shaves, free_slices))
        host_bytes, guest_bytes, elements = host.ddr_bytes, guest.ddr_bytes, guest.elements
        apart = YARDSTICK.seconds(host.step.cycles, host_bytes) + YARDSTICK.seconds(0, guest_bytes, elements / alone)
        return apart - YARDSTICK.seconds(host.step.cycles, host_bytes + guest_bytes, elements / shaves)

    def _run(self, host: Job, guest: Job | None) -> None:
        slot = Slot(host, guest, 0)
        self._live_bytes += self._new_bytes(slot.jobs, len(self.slots))
        slot.live_bytes = self._live_bytes
        for job in slot.jobs:
            self._record(job, len(self.slots))
        self.slots.append(slot)

    def _record(self, job: Job, index: int) -> None:
        for storage in job.in_cmx:
            self._born[storage] = min(self._born.get(storage, index), index)
            self._uses_left[storage] -= 1
            if not self._uses_left[storage]:
                self._live_bytes -= storage.size_bytes

    def _join_earlier_host(self, job: Job) -> bool:
        """Move the job back past the slots that it does not conflict with, to a host that has no guest."""
        if SPECS[job.step.code].shaves is ShaveClass.ALL:
            return False
        for index in range(len(self.slots) - 1, max(len(self.slots) - _LOOK_BACK, 0) - 1, -1):
            slot = self.slots[index]
            is_free = slot.host.step.code is Code.ENGINE and slot.guest is None
            needed = slot.live_bytes + self._new_bytes([job], index)
            limit = self._cmx_bytes[slot.host.layer]
            if needed + SLICE_BYTES * slot.shaves > limit or any(job.step.conflicts(j.step) for j in slot.jobs):
                return False
            fits = needed + SLICE_BYTES * job.shaves <= limit and self._endure(slot.host.in_cmx, job.shaves)
            if is_free and fits and self._gain(slot.host, job) > 0:
                # The job's storages now begin their lives earlier.
                for later in range(index, len(self.slots)):
                    self.slots[later].live_bytes += self._new_bytes([job], later)
                self._live_bytes += self._new_bytes([job], len(self.slots))
                slot.guest = job
                self._record(job, index)
                return True
        return False
