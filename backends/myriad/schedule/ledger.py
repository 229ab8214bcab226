"""Keeping count of CMX over time, before anything has an address."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ncc.backends.myriad.targets import SLICE_BYTES


class Ledger:
    """A tensor never moves, so one that meets SHAVEs must lie above their slices for all of its life.

    At each position there is therefore one total for each count of SHAVEs: the bytes that must stay clear of that many.
    """

    def __init__(self, budget: Sequence[int], shaves: Sequence[int], levels: Sequence[int]) -> None:
        self._budget, self._shaves = budget, shaves
        self._used: dict[int, dict[int, int]] = {level: defaultdict(int) for level in levels}

    def spare(self, span: range) -> int:
        """Return the most bytes that can stay in CMX through the span."""
        most = max(self._shaves[span.start : span.stop])
        budget = self._budget
        return min(
            [
                budget[position] - used[position] - level * SLICE_BYTES
                for level, used in self._used.items()
                if level <= most
                for position in span
            ]
        )

    def take(self, span: range, size: int) -> None:
        """Count `size` more bytes as alive through the span. A negative size gives bytes back."""
        most = max(self._shaves[span.start : span.stop])
        for level, used in self._used.items():
            if level <= most:
                for position in span:
                    used[position] += size
