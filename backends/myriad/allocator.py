"""Giving offsets to blocks whose sizes and lifetimes are all known. It knows nothing of graphs or stages."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import accumulate

from ncc.compiler.records import NamedTuple

_ATTEMPTS = 12
_RINGS = 4  # of neighbours around a block that found no room, which may be moved for it
_MOST_MOVED = 100  # blocks, for one such; this and the next keep the search linear
_MOST_FAILURES = 3
_SLACKS = (0, 0.03, 0.1)  # above the live-bytes bound
_ALIGNMENT = 64  # offsets keep it, if all sizes do
_MOST_OVERLAPS = 64  # for each block, on average; the search takes time for every pair that is alive together


class Block(NamedTuple):
    size: int
    first: int
    last: int  # inclusive
    limit: float = math.inf  # the block must end at or below this

    @property
    def area(self) -> int:
        return self.size * (self.last - self.first + 1)


def live_bound(blocks: Sequence[Block]) -> int:
    """Return the most bytes that are alive at one time. No allocation can be smaller."""
    changes = sorted([(b.first, 1, b.size) for b in blocks] + [(b.last + 1, 0, -b.size) for b in blocks])
    return max(accumulate(size for _, _, size in changes), default=0)


def allocate_lowest(blocks: Sequence[Block]) -> list[int]:
    """Return offsets that keep the total small. The search stops once it reaches the live-bytes bound."""
    unlimited = [block._replace(limit=math.inf) for block in blocks]
    neighbours = _neighbours(blocks)
    if neighbours is None:
        return [offset or 0 for offset in _sweep(unlimited)]
    bound = live_bound(blocks)
    attempts: list[list[int | None]] = []
    for order in _orders(blocks, range(len(blocks))):
        attempts.append([None] * len(blocks))
        _place(unlimited, neighbours, order, attempts[-1])
    best = min(([offset or 0 for offset in offsets] for offsets in attempts), key=lambda found: _height(blocks, found))
    # A ceiling lets blocks lean on either end, which suits chains.
    for slack in _SLACKS:
        limit = bound + int(bound * slack) // _ALIGNMENT * _ALIGNMENT
        if limit >= _height(blocks, best):
            break
        offsets = _search([block._replace(limit=limit) for block in blocks], neighbours)
        if None not in offsets:
            return [offset or 0 for offset in offsets]
    return best


def _height(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((offset + block.size for offset, block in zip(offsets, blocks)), default=0)


def allocate_within_limits(blocks: Sequence[Block]) -> list[int | None]:
    """Return offsets that keep each block's limit, with None for the blocks for which no room was found."""
    offsets: list[int | None] = [None] * len(blocks)
    for members in _independent_sets(blocks):
        group = [blocks[index] for index in members]
        neighbours = _neighbours(group)
        for index, offset in zip(members, _sweep(group) if neighbours is None else _search(group, neighbours)):
            offsets[index] = offset
    return offsets


def _search(blocks: Sequence[Block], neighbours: Sequence[Sequence[int]]) -> list[int | None]:
    """Place the blocks once. Then, around each that found no room, take ever more of them out and try again."""
    offsets: list[int | None] = [None] * len(blocks)
    failures = 0
    for index in _place(blocks, neighbours, sorted(range(len(blocks)), key=lambda index: -blocks[index].area), offsets):
        near = {index}
        for _ in range(_RINGS):
            if offsets[index] is not None or failures > _MOST_FAILURES or len(near) > _MOST_MOVED:
                break
            near.update([other for member in near for other in neighbours[member] if offsets[other] is not None])
            _rearrange(blocks, neighbours, sorted(near), offsets)
        failures += offsets[index] is None
    return offsets


def _rearrange(
    blocks: Sequence[Block], neighbours: Sequence[Sequence[int]], members: list[int], offsets: list[int | None]
) -> None:
    """Find room for all the members, or leave them as they are. Those that fail go first in an order's next try."""
    before, orders = [offsets[index] for index in members], _orders(blocks, members)
    for attempt in range(_ATTEMPTS):
        order = orders[attempt % len(orders)]
        for index in members:
            offsets[index] = None
        if not _place(blocks, neighbours, order, offsets):
            return
        order.sort(key=lambda index: offsets[index] is not None)
    for index, offset in zip(members, before):
        offsets[index] = offset


def _orders(blocks: Sequence[Block], indices: Sequence[int]) -> list[list[int]]:
    return [
        sorted(indices, key=lambda i: (blocks[i].first, -blocks[i].last)),
        sorted(indices, key=lambda i: -blocks[i].area),
        sorted(indices, key=lambda i: (blocks[i].limit, -blocks[i].size)),
        sorted(indices, key=lambda i: -blocks[i].size),
    ]


def _place(
    blocks: Sequence[Block], neighbours: Sequence[Sequence[int]], order: Sequence[int], offsets: list[int | None]
) -> list[int]:
    """Put each block in the tightest gap, against the side that stays put longest, so that free space stays whole.

    Return the blocks that found no room.
    """
    missing = []
    for index in order:
        size, _, _, limit = blocks[index]
        taken: list[tuple[float, float, float]] = [
            (offset, offset + blocks[other].size, blocks[other].last)
            for other in neighbours[index]
            if (offset := offsets[other]) is not None and offset < limit
        ]
        taken.sort()
        taken.append((limit, limit, math.inf))
        tightest = None
        low, low_lasts = 0.0, math.inf
        for start, end, lasts in taken:
            gap = start - low
            if gap >= size and (tightest is None or gap < tightest):
                tightest = gap
                offsets[index] = int(start - size if lasts > low_lasts and gap < math.inf else low)
            if end > low:
                low, low_lasts = end, lasts
        if tightest is None:
            missing.append(index)
    return missing


def _sweep(blocks: Sequence[Block]) -> list[int | None]:
    """Place the blocks in the order of time, each in the tightest gap. It does not matter how many are alive."""
    offsets: list[int | None] = [None] * len(blocks)
    gaps = _Gaps()
    alive: list[tuple[int, int, int]] = []  # last, offset and size
    for index in _orders(blocks, range(len(blocks)))[0]:
        size, first, last, limit = blocks[index]
        while alive and alive[0][0] < first:
            gaps.give_back(*heappop(alive)[1:])
        offsets[index] = offset = gaps.take(size, limit) if size else 0
        if size and offset is not None:
            heappush(alive, (last, offset, size))
    return offsets


class _Gaps:
    """The free parts of an endless memory. No two touch."""

    def __init__(self) -> None:
        self._by_size: list[tuple[float, int]] = []  # size and start
        self._end_of: dict[int, float] = {}
        self._start_of: dict[float, int] = {}
        self._add(0, math.inf)

    def take(self, size: int, limit: float) -> int | None:
        for place in range(bisect_left(self._by_size, (size, 0)), len(self._by_size)):
            start = self._by_size[place][1]
            if start + size <= limit:
                end = self._remove(start)
                if start + size < end:
                    self._add(start + size, end)
                return start
        return None

    def give_back(self, start: int, size: int) -> None:
        end = self._remove(start + size) if start + size in self._end_of else start + size
        if start in self._start_of:
            start = self._start_of[start]
            self._remove(start)
        self._add(start, end)

    def _add(self, start: int, end: float) -> None:
        insort(self._by_size, (end - start, start))
        self._end_of[start], self._start_of[end] = end, start

    def _remove(self, start: int) -> float:
        end = self._end_of.pop(start)
        del self._start_of[end], self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end


def _neighbours(blocks: Sequence[Block]) -> list[list[int]] | None:
    """Return, for each block, those that are alive at some time when it is, unless they are too many to search."""
    overlaps_left = _MOST_OVERLAPS * len(blocks)
    neighbours: list[list[int]] = [[] for _ in blocks]
    alive: list[int] = []
    for index in sorted(range(len(blocks)), key=lambda i: blocks[i].first):
        alive = [other for other in alive if blocks[other].last >= blocks[index].first]
        overlaps_left -= len(alive)
        if overlaps_left < 0:
            return None
        neighbours[index] += alive
        for other in alive:
            neighbours[other].append(index)
        alive.append(index)
    return neighbours


def _independent_sets(blocks: Sequence[Block]) -> Iterator[list[int]]:
    """Split the blocks at the times when none is alive."""
    members: list[int] = []
    last = -1
    for index in sorted(range(len(blocks)), key=lambda i: blocks[i].first):
        if members and blocks[index].first > last:
            yield members
            members = []
        members.append(index)
        last = max(last, blocks[index].last)
    if members:
        yield members
