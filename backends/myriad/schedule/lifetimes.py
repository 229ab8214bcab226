"""When each storage is alive, whether time is counted in layers, jobs or stages."""

from __future__ import annotations

from collections.abc import Iterable

from ncc.backends.myriad.program.views import Storage
from ncc.compiler.records import NamedTuple


class Lifetime(NamedTuple):
    first: int
    last: int  # inclusive

    @property
    def span(self) -> range:
        return range(self.first, self.last + 1)


def lifetimes_of(uses: Iterable[Iterable[Storage]]) -> dict[Storage, Lifetime]:
    """`uses` has the storages that are touched at each time. The result is in order of first use."""
    first: dict[Storage, int] = {}
    last: dict[Storage, int] = {}
    for time, storages in enumerate(uses):
        for storage in storages:
            first.setdefault(storage, time)
            last[storage] = time
    return {storage: Lifetime(time, last[storage]) for storage, time in first.items()}
