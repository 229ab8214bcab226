"""Cutting one axis of a picture into tiles. The engine's padding is all or nothing, so a cut may produce junk."""

from __future__ import annotations

import math
from enum import Enum, auto
from itertools import pairwise

from ncc.compiler.numerics import ceil_div
from ncc.compiler.records import NamedTuple


class Padding(Enum):
    NONE = auto()
    ZEROS = auto()  # kernel // 2 before and (kernel - 1) // 2 after, on every tile
    EDGE = auto()  # a max pool's: the same amounts, but each side of each tile chooses
    ZEROS_THEN_POOL = auto()  # a 3x3 convolution with its 2x2 max pool


class Cut(NamedTuple):
    """A tile reads inputs [start, stop), and writes `made` outputs from `first` on. Those not asked for are junk."""

    start: int
    stop: int
    first: int
    made: int
    pads_before: bool = False
    pads_after: bool = False

    @property
    def inputs(self) -> int:
        return self.stop - self.start

    @property
    def outputs(self) -> tuple[int, int]:
        return self.first, self.first + self.made


class Axis(NamedTuple):
    size: int
    outputs: int
    kernel: int
    stride: int
    padding: Padding = Padding.NONE
    before: int = 0
    least_inputs: int = 1
    even_inputs: bool = False

    @property
    def step(self) -> int:
        """The inputs from one output to the next."""
        return 2 if self.padding is Padding.ZEROS_THEN_POOL else self.stride

    def cut(self, first: int, stop: int, alignment: int = 1) -> Cut:
        """Return a tile for outputs [first, stop). It starts at a multiple of `alignment` if `first` is one."""
        cut = self._cut(first, stop, alignment)
        while cut.inputs < self.least_inputs or (self.even_inputs and cut.inputs % 2):
            if stop < self.outputs:
                stop += 1
            elif first > 0:
                first = max(0, first - alignment)
            else:
                break
            cut = self._cut(first, stop, alignment)
        return cut

    def _cut(self, first: int, stop: int, alignment: int) -> Cut:
        kernel, stride = self.kernel, self.stride
        low, high = first * stride - self.before, (stop - 1) * stride + kernel - self.before
        if self.padding is Padding.NONE:
            return Cut(low, high, first, stop - first)
        if self.padding is Padding.ZEROS_THEN_POOL:
            start, end = max(0, 2 * first - 2), min(self.size, 2 * stop + 2)
            return Cut(start, end, start // 2, (end - start) // 2, True, True)
        start, end = max(low, 0), min(high, self.size)
        if self.padding is Padding.ZEROS:
            start -= start % math.lcm(stride, alignment)
            return Cut(start, end, start // stride, (end - start - 1) // stride + 1, True, True)
        padded = end - start + (self.before if low < 0 else 0) + ((kernel - 1) // 2 if high > end else 0)
        return Cut(start, end, 0 if low < 0 else first, (padded - kernel) // stride + 1, low < 0, high > end)

    def typical_cut(self, outputs: int) -> Cut:
        """Return a tile in the middle of the axis, where the junk is worst."""
        first = (self.outputs - outputs + 1) // 2
        return self.cut(first, first + outputs)

    def aligned_spans(self, most: int, multiple: int) -> list[tuple[int, int]]:
        """Split the outputs as `spans` does. A sliver at the end takes `multiple` from the part before."""
        starts = [first for first, _ in spans(0, self.outputs, most, multiple)]
        if len(starts) > 1 and self.outputs - starts[-1] < multiple and 2 * multiple <= min(most, starts[1]):
            starts[-1] -= multiple
        return self._spans_from(starts[1:])

    def tapered_spans(self, count: int, taper: float, multiple: int) -> list[tuple[int, int]] | None:
        """Split the outputs so that the last part is `taper` times the others, or the first if that is negative."""
        size = self.outputs / (count - 1 + abs(taper))
        ends = [size * (index + (1 if taper > 0 else -taper)) for index in range(count - 1)]
        parts = self._spans_from([round(end / multiple) * multiple for end in ends])
        return parts if all(stop - first >= multiple for first, stop in parts) else None

    def _spans_from(self, cuts: list[int]) -> list[tuple[int, int]]:
        """A padded tile's input begins at an aligned cut, so its first output that is no junk comes a little later."""
        lead = ceil_div(self.before, self.stride) if self.padding is Padding.ZEROS else 0
        return list(pairwise([0, *[cut + lead for cut in cuts if cut + lead < self.outputs], self.outputs]))

    def reaches_end_padding(self, cut: Cut) -> bool:
        before = self.before if cut.pads_before else 0
        return (cut.made - 1) * self.stride + self.kernel - before > cut.inputs


def spans(first: int, stop: int, most: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Split a range evenly into as few parts as keep to `most`, cutting at multiples of `multiple`."""
    parts = ceil_div(stop - first, most)
    step = ceil_div(stop - first, parts * multiple) * multiple
    return [(start, min(start + step, stop)) for start in range(first, stop, step)]
