"""Pairing software stages with hardware stages, so that the two run at the same time.

Jobs come in an order that fits in CMX. A job may run ahead of its turn, to be a host or a guest, if it depends on
nothing that it passes and CMX has room for what it makes.
"""

from __future__ import annotations

from collections.abc import Sequence

from ncc.backends.myriad.cost.formula import YARDSTICK, Busy
from ncc.backends.myriad.engine.cutting import cuts
from ncc.backends.myriad.format import SPECS, Code, ShaveClass
from ncc.backends.myriad.schedule.jobs import Job
from ncc.backends.myriad.schedule.occupancy import Occupancy
from ncc.backends.myriad.schedule.order import REACH, depends, must_run_apart, shared_channels
from ncc.backends.myriad.targets import Target
from ncc.compiler.records import NamedTuple

_LEAST_CUT_HOST_SECONDS = 40e-6  # shorter stages are mostly their own start
_LEAST_CUT_GUEST_SECONDS = 25e-6
_LEAST_GAIN = 4e-6  # seconds, for which a stage is cut
_PATIENCE = 0.9  # of a guest's gain, for each place in line: a later one may yet find another host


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


def inject(jobs: Sequence[Job], order: Sequence[set[int]], target: Target, cmx_bytes: Sequence[int]) -> list[Slot]:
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


class _Turn(NamedTuple):
    """A job that runs now. If only a part of it does, the `rest` stays in line."""

    place: int
    job: Job
    rest: Job | None = None


class _Pairing:
    """A list scheduler. A hardware stage is a host, and the stage beside it its guest."""

    def __init__(self, jobs: Sequence[Job], order: Sequence[set[int]], cmx: Occupancy, target: Target) -> None:
        self._jobs, self._cmx, self._target = list(jobs), cmx, target
        self._is_host = [job.step.code is Code.ENGINE for job in jobs]
        self._is_barrier = [job.takes_all_shaves for job in jobs]
        self._waits_for = [set(earlier) for earlier in order]
        self._awaited_by: list[list[int]] = [[] for _ in jobs]
        for index, earlier in enumerate(order):
            for other in earlier:
                self._awaited_by[other].append(index)
        self._window: list[int] = []  # the jobs within reach that have not run, in order

    def run(self) -> list[Slot]:
        slots, window, reached, jobs = [], self._window, 0, self._jobs
        while window or reached < len(jobs):
            # A stage that takes all SHAVEs destroys most of CMX, so nothing passes it.
            while reached < len(jobs) and not (
                window and (reached - window[0] > REACH or self._is_barrier[reached] or self._is_barrier[window[0]])
            ):
                window.append(reached)
                reached += 1
            turns = self._next()
            self._cmx.run([turn.place for turn in turns], [turn.place for turn in turns if not turn.rest], window)
            for index, _, rest in turns:
                if rest:
                    jobs[index] = rest
                else:
                    window.remove(index)
                for later in self._awaited_by[index]:
                    if not (rest and depends(rest.step, jobs[later].step)):
                        self._waits_for[later].discard(index)
            slots.append(Slot(*[turn.job for turn in turns]))
        return slots

    def _next(self) -> tuple[_Turn, ...]:
        window, is_host, waits_for = self._window, self._is_host, self._waits_for
        hosts = [index for index in window if is_host[index]]
        if not hosts or len(hosts) == len(window):
            return (self._whole(window[0]),)
        host = next((index for index in hosts if not waits_for[index]), None)
        if host is not None:
            guests = [index for index in window if not (is_host[index] or waits_for[index])]
            if turns := (guests and self._pair(host, hosts, guests)) or self._pair_with_part(host, hosts):
                return turns
        return (self._single(hosts),)

    def _whole(self, index: int) -> _Turn:
        return _Turn(index, self._jobs[index])

    def _pair(self, host: int, hosts: list[int], guests: list[int]) -> tuple[_Turn, ...] | None:
        """Give the host the guest that gains most. Where hosts abound, what the next needs goes first."""
        window, jobs = self._window, self._jobs
        following = next((index for index in hosts if index != host), host)
        urgent = self._needed_by(following) if 2 * len(hosts) > len(window) and len(guests) > 1 else set()
        gains = {guest: self._gain(jobs[host], guest, jobs[guest]) for guest in guests}
        oldest = guests[0]
        for guest in sorted(
            gains, key=lambda guest: (guest not in urgent, -gains[guest] * _PATIENCE ** (guest - oldest))
        ):
            if gains[guest] <= 0:
                continue
            if self._cmx.has_room((host, guest), window):
                if len(guests) == 1 and self._suits_better(host, guest, following):
                    return (self._whole(host),)
                if part := self._shortened(host, guest, following):
                    return self._whole(host), part
                return self._cut_host(host, guest) or self._whole(host), self._whole(guest)
            # A job that holds CMX may be all that stands in the way, and would gain less from the host.
            if gains[oldest] < gains[guest] / 2 and self._cmx.frees(oldest):
                return (self._whole(oldest),) if oldest == window[0] or self._cmx.has_room((oldest,), window) else None
        return None

    def _frees_guest(self, *turn: int) -> bool:
        """Whether a further guest will be ready once these jobs have run."""
        later = (index for each in turn for index in self._awaited_by[each] if not self._is_host[index])
        return any(self._waits_for[index].issubset(turn) for index in later)

    def _suits_better(self, host: int, guest: int, following: int) -> bool:
        """Whether the guest should wait for the next host, which would have none, and reads less of DDR."""
        engine, job, other = self._jobs[host].busy, self._jobs[guest], self._jobs[following]
        if not job.busy.on_ddr or self._waits_for[following] - {host} or following == host:
            return False
        return (
            _delay(other.busy, job.busy) + 2 * _LEAST_GAIN < _delay(engine, job.busy)
            and not (self._frees_guest(host, guest) or must_run_apart(other.step, job.step))
            and self._cmx.has_room((host, following), self._window)
        )

    def _shortened(self, host: int, guest: int, following: int) -> _Turn | None:
        """Leave some of a long guest's channels for the next host, if that would have no guest."""
        job, engine, next_job = self._jobs[guest], self._jobs[host].busy, self._jobs[following]
        if job.busy.seconds < engine.seconds + _LEAST_GAIN or following == host or not job.step.of_channels:
            return None
        if self._waits_for[following] - {host, guest} or self._frees_guest(host, guest):
            return None
        count = max(job.channels_within(engine.seconds), shared_channels(job.step, next_job.step)[1])
        part = self._part(guest, count)
        if part is None or part.rest is None or must_run_apart(part.rest.step, next_job.step):
            return None
        cut = YARDSTICK.stage(engine, part.job.busy) + YARDSTICK.stage(next_job.busy, part.rest.busy)
        return part if cut + _LEAST_GAIN < YARDSTICK.stage(engine, job.busy) + YARDSTICK.stage(next_job.busy) else None

    def _pair_with_part(self, host: int, hosts: list[int]) -> tuple[_Turn, _Turn] | None:
        """Give the host those channels of a later job that wait for nothing, such as the old ones of a concat."""
        if host != hosts[0]:
            return None
        jobs, engine = self._jobs, self._jobs[host]
        for guest in self._window:
            job = jobs[guest]
            if not job.step.of_channels or job.busy.seconds < _LEAST_CUT_GUEST_SECONDS:
                continue
            count = job.channels_within(engine.busy.seconds)
            for other in self._waits_for[guest]:
                count = count and min(count, shared_channels(job.step, jobs[other].step)[0])
            part = self._part(guest, count)
            if part and part.rest and not must_run_apart(engine.step, part.job.step):
                saved = self._alone(guest, job).seconds - self._alone(guest, part.rest).seconds
                if saved > _delay(engine.busy, part.job.busy) + _LEAST_GAIN and self._cmx.has_room(
                    (host, guest), self._window
                ):
                    return self._whole(host), part
        return None

    def _part(self, guest: int, count: int) -> _Turn | None:
        """Cut a pointwise job after `count` channels."""
        job = self._jobs[guest]
        cut, channels = job.step.of_channels, job.step.outputs[0].shape[1]
        if cut and 0 < count < channels and (head := cut(0, count)) and (rest := cut(count, channels)):
            return _Turn(guest, job.with_step(head), job.with_step(rest))
        return None

    def _cut_host(self, host: int, guest: int) -> _Turn | None:
        """Cut the host in two, if a second guest would gain more from that than a further stage costs."""
        whole, first = self._jobs[host], self._jobs[guest].busy
        if whole.busy.seconds < _LEAST_CUT_HOST_SECONDS:
            return None
        free, later_hosts = [guest], []  # the guests that need no host that has yet to run
        for index in self._window:
            if self._is_host[index]:
                later_hosts += [index] * (index != host)
            elif index != guest and self._waits_for[index].issubset(free):
                free += [index] * (not must_run_apart(whole.step, self._jobs[index].step))
        del free[0]
        if free and 2 * (len(later_hosts) + 1) >= len(self._window):  # most can wait for a host
            needed = self._needed_by(later_hosts[0]) if later_hosts else free
            free = [index for index in free if index in needed]
        if not free:
            return None
        second = self._jobs[free[0]]
        share = first.seconds / (first.seconds + sum([self._jobs[index].busy.seconds for index in free]))
        uncut = YARDSTICK.stage(whole.busy, first) + YARDSTICK.stage(self._alone(free[0], second))
        for steps in cuts(whole.step, share):
            head, rest = map(whole.with_step, steps)
            if YARDSTICK.stage(head.busy, first) + YARDSTICK.stage(rest.busy, second.busy) + _LEAST_GAIN < uncut:
                return _Turn(host, head, rest)
        return None

    def _single(self, hosts: list[int]) -> _Turn:
        """Choose a job to run alone. What the next host does not need can go on waiting for a host."""
        window, host = self._window, hosts[0]
        needed = min(self._needed_by(host), default=window[0])
        index = needed if needed == window[0] or self._cmx.has_room((needed,), window) else window[0]
        job, engine = self._jobs[index], self._jobs[host]
        if job.step.of_channels and self._waits_for[host] == {index}:
            channels, first = job.step.outputs[0].shape[1], shared_channels(job.step, engine.step)[1]
            idle_hosts = max(min(2 * len(hosts) + 1 - len(window), (channels - 1) // first), 1)
            part = self._part(index, max(first, channels - idle_hosts * job.channels_within(engine.busy.seconds)))
            if part and part.rest and not must_run_apart(engine.step, part.rest.step):
                saved = self._alone(index, job).seconds - self._alone(index, part.job).seconds
                if saved > idle_hosts * YARDSTICK.clash * min(engine.busy.on_ddr, job.busy.on_ddr) + _LEAST_GAIN:
                    return part
        return _Turn(index, job)

    def _needed_by(self, index: int) -> set[int]:
        needed: set[int] = set()
        pending = [index]
        while pending:
            fresh = self._waits_for[pending.pop()] - needed
            needed |= fresh
            pending += fresh
        return needed

    def _alone(self, index: int, job: Job) -> Busy:
        """Alone, a flexible stage could have every free SHAVE. Nothing shows that more than two gain on CMX."""
        if job.busy.on_ddr and SPECS[job.step.code].shaves is ShaveClass.FLEXIBLE:
            return job.busy_on(max(job.shaves, min(self._target.shaves, self._cmx.free_slices(index))))
        return job.busy

    def _gain(self, host: Job, index: int, guest: Job) -> float:
        """Return the time saved by the pair."""
        if must_run_apart(host.step, guest.step):
            return 0
        alone = YARDSTICK.stage(host.busy) + YARDSTICK.stage(self._alone(index, guest))
        return alone - YARDSTICK.stage(host.busy, guest.busy)


def _delay(host: Busy, guest: Busy) -> float:
    """Return how much longer a host takes with this guest."""
    return YARDSTICK.stage(host, guest) - YARDSTICK.stage(host)
