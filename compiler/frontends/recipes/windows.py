"""The geometry of sliding windows, and the frameworks' rules for padding them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, check_unrolling, require_rank
from ncc.compiler.frontends.recipes.shapes import padded
from ncc.compiler.graph import Shape, Value
from ncc.compiler.numerics import ceil_div
from ncc.compiler.records import NamedTuple

_LARGEST_STEP = 2**24


class Window(NamedTuple):
    """Each field has one entry for each spatial axis."""

    kernel: Shape
    strides: Shape
    pads: ops.Pads
    dilations: Shape

    @classmethod
    def of(
        cls,
        kernel: Sequence[int],
        strides: Sequence[int] | None = None,
        pads: Sequence[tuple[int, int]] | None = None,
        dilations: Sequence[int] | None = None,
    ) -> Window:
        """Return a checked window. What is left out is a step of 1, or no padding."""
        count = len(kernel)
        strides, dilations = ((1,) * count if given is None else tuple(given) for given in (strides, dilations))
        pads = ((0, 0),) * count if pads is None else tuple(pads)
        if not len(strides) == len(dilations) == len(pads) == count > 0 or min(*kernel, *strides, *dilations) < 1:
            raise NodeError(
                f"its strides {list(strides)}, dilations {list(dilations)} and pads {list(pads)} "
                f"do not suit a kernel of {list(kernel)}"
            )
        if min(map(min, pads)) < 0:
            raise NodeError(f"its pads {list(pads)} are negative")
        if max(*kernel, *strides, *dilations, *map(max, pads)) > _LARGEST_STEP:
            raise NodeError(f"its kernel, strides, dilations and pads must each be at most {_LARGEST_STEP:,}")
        return cls(tuple(kernel), strides, pads, dilations)

    @property
    def spans(self) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations))

    @property
    def is_padded(self) -> bool:
        return any(map(any, self.pads))

    def same(self, size: Shape, odd_first: bool = False) -> Window:
        """Pad as `SAME` does, for an input of this spatial size. The odd element usually goes at the end."""
        totals = (span - 1 - (n - 1) % stride for n, span, stride in zip(size, self.spans, self.strides, strict=True))
        return self._replace(pads=tuple(halves(max(total, 0), odd_first) for total in totals))

    def rounded_up(self, size: Shape) -> Window:
        """Add the end pads that make room for a last, overhanging position, unless it would start outside the input."""
        pads = []
        for n, span, stride, (before, after) in zip(size, self.spans, self.strides, self.pads, strict=True):
            last_start = ceil_div(n + before + after - span, stride) * stride
            pads.append((before, last_start + span - n - before if last_start < n + before else after))
        return self._replace(pads=tuple(pads))

    def check_last_position(self, size: Shape) -> None:
        """For a framework that rounds up even to a position that holds no element, and gives it no defined value."""
        for n, span, stride, (before, after) in zip(size, self.spans, self.strides, self.pads, strict=True):
            if ceil_div(n + before + after - span, stride) * stride >= n + before:
                raise NodeError(f"its size is rounded up to a last window that lies outside its input of {list(size)}")

    def covered(self, counts: Shape) -> Shape:
        """Return the size that so many positions cover, pads included."""
        return tuple((n - 1) * stride + span for n, stride, span in zip(counts, self.strides, self.spans, strict=True))

    def check_input(self, x: Value) -> None:
        require_rank(x, "input", len(self.kernel) + 2)
        if x.data is not None:  # folding pads the constant, and visits each element of the kernel
            check_unrolling(math.prod(self.kernel))
            reaches = zip(x.shape[2:], self.spans, self.pads)
            check_table(math.prod(x.shape[:2]) * math.prod(size + span + sum(pad) for size, span, pad in reaches))


def halves(total: int, odd_first: bool = False) -> tuple[int, int]:
    small, large = total // 2, total - total // 2
    return (large, small) if odd_first else (small, large)


def taps(b: Builder, x: Value, window: Window, fill: float = 0.0) -> list[Value]:
    """Return what each element of the kernel sees, in row-major order."""
    counts = ops.window_counts(x.shape, *window)
    check_unrolling(math.prod(window.kernel))
    grown, seen = padded(b, x, [(0, 0), (0, 0), *window.pads], value=fill), []
    for tap in np.ndindex(window.kernel):
        steps = zip(tap, window.dilations, counts, window.strides)
        ranges = (range(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in steps)
        seen.append(b.slice_ranges(grown, (*map(range, x.shape[:2]), *ranges)))
    return seen
