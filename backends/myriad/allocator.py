"""Giving offsets to blocks whose sizes and lifetimes are all known. It knows nothing of graphs or stages."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

_ATTEMPTS = 12
_SLACKS = (0, 0.03, 0.1)  # above the live-bytes bound
_ALIGNMENT = 64  # offsets keep it, if all sizes do


class Block(NamedTuple):
    size: int
    first: int
    last: int  # inclusive
    limit: float = math.inf  # the block must end at or below this


def live_bound(blocks: Sequence[Block]) -> int:
    """Return the most bytes that are alive at one time. No allocation can be smaller."""
    changes = sorted([(b.first, 1, b.size) for b in blocks] + [(b.last + 1, 0, -b.size) for b in blocks])
    return max(accumulate(size for _, _, size in changes), default=0)


def allocate_lowest(blocks: Sequence[Block]) -> list[int]:
    """Return offsets that keep the total small. The search stops once it reaches the live-bytes bound."""
    bound = live_bound(blocks)
    neighbours = _neighbours(blocks)
    unlimited = [block._replace(limit=math.inf) for block in blocks]
    attempts = [_place(unlimited, neighbours, order) for order in _orders(blocks)]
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
    neighbours = _neighbours(blocks)
    offsets: list[int | None] = [None] * len(blocks)
    for members in _independent_sets(blocks):
        renumbered = {index: new for new, index in enumerate(members)}
        around = [[renumbered[other] for other in neighbours[index]] for index in members]
        for index, offset in zip(members, _search([blocks[index] for index in members], around)):
            offsets[index] = offset
    return offsets


def _search(blocks: Sequence[Block], neighbours: Sequence[Sequence[int]]) -> list[int | None]:
    """Try each order in turn, and each time move the blocks that found no room to its front."""
    orders = _orders(blocks)
    best: list[int | None] = []
    least_missing = math.inf
    for attempt in range(_ATTEMPTS):
        order = orders[attempt % len(orders)]
        offsets = _place(blocks, neighbours, order)
        missing = sum(block.size for block, offset in zip(blocks, offsets) if offset is None)
        if missing < least_missing:
            best, least_missing = offsets, missing
        if not missing:
            break
        order.sort(key=lambda index: offsets[index] is not None)
    return best


def _orders(blocks: Sequence[Block]) -> list[list[int]]:
    indices = range(len(blocks))
    return [
        sorted(indices, key=lambda i: (blocks[i].first, -blocks[i].last)),
        sorted(indices, key=lambda i: -blocks[i].size * (blocks[i].last - blocks[i].first + 1)),
        sorted(indices, key=lambda i: -blocks[i].size),
    ]


def _place(blocks: Sequence[Block], neighbours: Sequence[Sequence[int]], order: Sequence[int]) -> list[int | None]:
    """Put each block in the tightest gap, against the side that stays put longest, so that free space stays whole."""
    offsets: list[int | None] = [None] * len(blocks)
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
    return offsets


def _neighbours(blocks: Sequence[Block]) -> list[list[int]]:
    """Return, for each block, those that are alive at some time when it is."""
    neighbours: list[list[int]] = [[] for _ in blocks]
    alive: list[int] = []
    for index in sorted(range(len(blocks)), key=lambda i: blocks[i].first):
        alive = [other for other in alive if blocks[other].last >= blocks[index].first]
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
