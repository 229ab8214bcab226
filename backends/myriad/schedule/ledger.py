"""Keeping count of CMX over time, before anything has an address."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ncc.backends.myriad.targets import SLICE_BYTES


@dataclass(slots=True)
class Ledger:
    """A tensor never moves, so one that meets SHAVEs must lie above their slices for all of its life.

    At each position there is therefore one room for each count of SHAVEs: for the bytes that stay clear of that many.
    """

    room: NDArray[np.int64]  # by level and position; the levels are the counts of SHAVEs, in order
    levels: list[int]  # for each position
    start: int = 0  # the first position

    @staticmethod
    def of(budget: Sequence[int], shaves: Sequence[int]) -> Ledger:
        counts = sorted({0, *shaves})
        room = np.array(budget, np.int64) - SLICE_BYTES * np.array(counts, np.int64)[:, None]
        return Ledger(room, [counts.index(count) for count in shaves])

    def copy_of(self, span: range) -> Ledger:
        return Ledger(self.room[:, span.start : span.stop].copy(), self.levels[span.start : span.stop], span.start)

    def spare(self, span: range) -> int:
        """Return the most bytes that can stay in CMX through the span."""
        return int(self._rooms(span).min())

    def take(self, span: range, size: int) -> None:
        """Count `size` more bytes as alive through the span. A negative size gives bytes back."""
        if size:
            rooms = self._rooms(span)
            rooms -= size

    def _rooms(self, span: range) -> NDArray[np.int64]:
        first, stop = span.start - self.start, span.stop - self.start
        return self.room[: max(self.levels[first:stop]) + 1, first:stop]
