"""How full CMX is while jobs are paired, and how full it will be if those that are left keep their order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from ncc.backends.myriad.program.views import Storage
from ncc.backends.myriad.schedule.jobs import Job
from ncc.backends.myriad.targets import SLICE_BYTES


class Occupancy:
    """A storage never moves. One that is alive while a SHAVE runs is *high*: it lies above the SHAVEs' slices.

    Two totals are therefore kept for the turn of each job: the bytes of all storages, and those of the high ones.
    """

    def __init__(self, jobs: Sequence[Job], cmx_bytes: Sequence[int]) -> None:
        self._jobs = jobs
        self._shave_bytes = SLICE_BYTES * max([job.shaves for job in jobs if not job.takes_all_shaves], default=0)
        self._limits = [cmx_bytes[job.layer] for job in jobs]
        self._users: dict[Storage, list[int]] = defaultdict(list)  # the jobs that have yet to touch each storage
        for index, job in enumerate(jobs):
            for storage in job.in_cmx:
                self._users[storage].append(index)
        self._sizes = {storage: storage.size_bytes for storage in self._users}
        on_shaves = [0, *accumulate(job.shaves > 0 for job in jobs)]
        self._high = {s for s, users in self._users.items() if on_shaves[users[-1] + 1] > on_shaves[users[0]]}
        self._all_bytes, self._high_bytes = self._profile(list(self._users)), self._profile(list(self._high))
        self._born: dict[Storage, int] = {}  # the slot that first touched each storage that is alive
        self._low_alive: dict[Storage, None] = {}
        self._alive_bytes = self._high_alive_bytes = 0
        self._past_high_bytes: list[int] = []  # for each slot so far

    def _profile(self, storages: Sequence[Storage]) -> list[int]:
        changes = [0] * (len(self._jobs) + 1)
        for storage in storages:
            users = self._users[storage]
            changes[users[0]] += self._sizes[storage]
            changes[users[-1] + 1] -= self._sizes[storage]
        return list(accumulate(changes))

    def free_slices(self, index: int) -> int:
        return (self._limits[index] - self._all_bytes[index]) // SLICE_BYTES

    def frees(self, index: int) -> bool:
        """Whether less is alive after the job than before it."""
        ends = [self._sizes[s] for s in self._jobs[index].in_cmx if len(self._users[s]) == 1]
        return sum(ends) > sum([self._sizes[s] for s in self._jobs[index].in_cmx if s not in self._born])

    def has_room(self, chosen: Sequence[int], waiting: Sequence[int]) -> bool:
        """Whether the chosen jobs can run now, together, and all that they pass can still run in its turn."""
        newborn, raised = self._changes(chosen, waiting)
        sizes, limit = self._sizes, min([self._limits[index] for index in chosen])
        high_newborn = [storage for storage in newborn if storage in self._high]
        if newborn and self._alive_bytes + sum([sizes[storage] for storage in newborn]) > limit:
            return False
        added_high = sum([sizes[storage] for storage in (*high_newborn, *raised)])
        if added_high and self._high_alive_bytes + added_high > limit - self._shave_bytes:
            return False
        for turn in waiting:
            if turn >= max(chosen):
                break
            if turn not in chosen:
                early = [storage for storage in newborn if self._users[storage][0] > turn]
                if early and not self._fits_at(turn, early, raised):
                    return False
        return self._can_raise(raised, waiting[0], limit - self._shave_bytes)

    def _fits_at(self, turn: int, early: Sequence[Storage], raised: Sequence[Storage]) -> bool:
        sizes, limit = self._sizes, self._limits[turn]
        high_bytes = sum([sizes[storage] for storage in early if storage in self._high or storage in raised])
        return self._all_bytes[turn] + sum([sizes[storage] for storage in early]) <= limit and (
            not high_bytes or self._high_bytes[turn] + high_bytes <= limit - self._shave_bytes
        )

    def _can_raise(self, raised: Sequence[Storage], now: int, limit: int) -> bool:
        """Whether these storages can lie above the SHAVEs, for the whole of their lives."""
        added = 0
        for storage in sorted(raised, key=lambda storage: -self._users[storage][-1]):
            added += self._sizes[storage]
            if max(self._high_bytes[now : self._users[storage][-1] + 1]) + added > limit:
                return False
        added = 0
        for storage in raised:  # the eldest first
            if storage in self._born:
                added += self._sizes[storage]
                if max(self._past_high_bytes[self._born[storage] :]) + added > limit:
                    return False
        return True

    def _changes(self, chosen: Sequence[int], waiting: Sequence[int]) -> tuple[list[Storage], list[Storage]]:
        """Return the storages that the jobs bring to life, and those that they make high."""
        jobs = self._jobs
        newborn = list({s: None for index in chosen for s in jobs[index].in_cmx if s not in self._born})
        raised = [storage for storage in newborn if storage not in self._high]
        if any(jobs[index].shaves for index in chosen):
            return newborn, [*self._low_alive, *raised]
        last = max(chosen)
        passes_shaves = raised and any(jobs[turn].shaves for turn in waiting if turn < last)
        return newborn, raised if passes_shaves else []

    def run(self, chosen: Sequence[int], finished: Sequence[int], waiting: Sequence[int]) -> None:
        """A chosen job that is not finished has run only in part."""
        now = waiting[0]
        newborn, raised = self._changes(chosen, waiting)
        for storage in newborn:
            self._born[storage] = len(self._past_high_bytes)
            self._count(storage, self._sizes[storage], range(now, self._users[storage][0]))
            if storage not in self._high:
                self._low_alive[storage] = None
        for storage in raised:
            size = self._sizes[storage]
            del self._low_alive[storage]
            self._high.add(storage)
            self._high_alive_bytes += size
            _add(self._high_bytes, size, range(now, self._users[storage][-1] + 1))
            _add(self._past_high_bytes, size, range(self._born[storage], len(self._past_high_bytes)))
        self._past_high_bytes.append(self._high_alive_bytes)
        for index in finished:
            for storage in self._jobs[index].in_cmx:
                users = self._users[storage]
                users.remove(index)
                if not users:
                    self._count(storage, -self._sizes[storage], range(now, index + 1))
                    self._low_alive.pop(storage, None)
                elif users[-1] < index:
                    self._foresee(storage, -self._sizes[storage], range(users[-1] + 1, index + 1))

    def _count(self, storage: Storage, size: int, turns: range) -> None:
        self._alive_bytes += size
        self._high_alive_bytes += size * (storage in self._high)
        self._foresee(storage, size, turns)

    def _foresee(self, storage: Storage, size: int, turns: range) -> None:
        _add(self._all_bytes, size, turns)
        if storage in self._high:
            _add(self._high_bytes, size, turns)


def _add(totals: list[int], size: int, turns: range) -> None:
    for turn in turns:
        totals[turn] += size
