"""Pairing software stages with hardware stages, so that the two run at the same time.

Jobs come in an order that fits in CMX. A job may run ahead of its turn, to be a host or a guest, if it depends on
nothing that it passes and CMX has room for what it makes.
"""

from __future__ import annotations

from collections.abc import Sequence

from ncc.backends.myriad.cost.formula import YARDSTICK
from ncc.backends.myriad.format import SPECS, Code, ShaveClass
from ncc.backends.myriad.schedule.jobs import REACH, Job, Order
from ncc.backends.myriad.schedule.occupancy import Occupancy
from ncc.backends.myriad.targets import Target
from ncc.compiler.records import NamedTuple


class Slot(NamedTuple):
    """One entry of the blob's list of stages."""

    host: Job
    guest: Job | None = None

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.host, self.guest) if self.guest else (self.host,)

    @property
    def shaves(self) -> int:
        return (self.guest or self.host).shaves


def inject(jobs: Sequence[Job], order: Order, target: Target, cmx_bytes: Sequence[int]) -> list[Slot]:
    """`cmx_bytes` is what data and SHAVEs may take together during each layer."""
    pairing = _Pairing(jobs, order, Occupancy(jobs, cmx_bytes), target)
    return _with_each_kind_listed(pairing.run())


def _with_each_kind_listed(slots: list[Slot]) -> list[Slot]:
    """The header says whether the blob uses DMA and SHAVEs, and counts no guests. So one of each kind runs alone."""
    for is_copy in (True, False):
        listed = (slot.host.step.code for slot in slots if slot.host.step.code is not Code.ENGINE)
        if any((code is Code.COPY) == is_copy for code in listed):
            continue
        guests = [
            (slot.guest.busy.seconds, index, slot.guest)
            for index, slot in enumerate(slots)
            if slot.guest and (slot.guest.step.code is Code.COPY) == is_copy
        ]
        if guests:
            _, index, guest = min(guests, key=lambda each: each[:2])
            slots[index : index + 1] = [Slot(guest), Slot(slots[index].host)]
    return slots


class _Pairing:
    """A list scheduler. A hardware stage is a host, and the stage beside it its guest."""

    def __init__(self, jobs: Sequence[Job], order: Order, cmx: Occupancy, target: Target) -> None:
        self._jobs, self._order, self._cmx, self._target = jobs, order, cmx, target
        self._is_host = [job.step.code is Code.ENGINE for job in jobs]
        self._is_barrier = [job.takes_all_shaves for job in jobs]
        self._waits_for = [set(earlier) for earlier in order.after]
        self._awaited_by: list[list[int]] = [[] for _ in jobs]
        for index, earlier in enumerate(order.after):
            for other in earlier:
                self._awaited_by[other].append(index)
        self._window: list[int] = []  # the jobs within reach that have not run, in order

    def run(self) -> list[Slot]:
        slots, window, reached = [], self._window, 0
        while window or reached < len(self._jobs):
            # A stage that takes all SHAVEs destroys most of CMX, so nothing passes it.
            while reached < len(self._jobs) and not (
                window and (reached - window[0] > REACH or self._is_barrier[reached] or self._is_barrier[window[0]])
            ):
                window.append(reached)
                reached += 1
            chosen = self._pair() or (self._single(),)
            self._cmx.run(chosen, window)
            for index in chosen:
                window.remove(index)
                for later in self._awaited_by[index]:
                    self._waits_for[later].discard(index)
            slots.append(Slot(*[self._jobs[index] for index in chosen]))
        return slots

    def _pair(self) -> tuple[int, ...] | None:
        """Give the first ready host the guest that gains most. Where hosts abound, what the next needs goes first."""
        window, is_host, waits_for = self._window, self._is_host, self._waits_for
        guests = [index for index in window if not is_host[index] and not waits_for[index]]
        if not guests or self._is_barrier[window[0]]:
            return None
        hosts = [index for index in window if is_host[index]]
        host = next((index for index in hosts if not waits_for[index]), None)
        if host is None:
            return None
        following = next((index for index in hosts if index != host), host)
        urgent = self._needed_by(following) if 2 * len(hosts) > len(window) else set()
        # Only the first host in line may spend itself on a guest whose turn has not come.
        gains = {guest: self._gain(host, guest) for guest in guests if host == hosts[0] or guest < hosts[0]}
        oldest = guests[0]
        for guest in sorted(gains, key=lambda guest: (guest not in urgent, -gains[guest])):
            if gains[guest] <= 0:
                continue
            if self._cmx.has_room((host, guest), window):
                return host, guest
            # A job that holds CMX may be all that stands in the way, and would gain less from the host.
            if gains[oldest] < gains[guest] / 2 and self._cmx.frees(oldest):
                return (oldest,) if oldest == window[0] or self._cmx.has_room((oldest,), window) else None
        return None

    def _single(self) -> int:
        """Choose a job to run alone. One that the next host does not need can go on waiting for a host."""
        window = self._window
        host = next((index for index in window if self._is_host[index]), window[0])
        needed = min(self._needed_by(host), default=window[0])
        return needed if needed == window[0] or self._cmx.has_room((needed,), window) else window[0]

    def _needed_by(self, index: int) -> set[int]:
        needed: set[int] = set()
        pending = [index]
        while pending:
            fresh = self._waits_for[pending.pop()] - needed
            needed |= fresh
            pending += fresh
        return needed

    def _gain(self, host: int, guest: int) -> float:
        """Return the time saved by the pair. Alone, a flexible stage could have every free SHAVE."""
        if min(host, guest) in self._order.apart[max(host, guest)]:
            return 0
        engine, job = self._jobs[host].busy, self._jobs[guest]
        alone = job.busy
        if SPECS[job.step.code].shaves is ShaveClass.FLEXIBLE:
            alone = job.busy_on(max(job.shaves, min(self._target.shaves, self._cmx.free_slices(guest))))
        return YARDSTICK.stage(engine) + YARDSTICK.stage(alone) - YARDSTICK.stage(engine, job.busy)
