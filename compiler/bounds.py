"""Interval arithmetic: what is proven about every element of a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncc.compiler.records import frozen

_HUGE = 1e300  # stands in for infinity in a formula that would make a NaN of it


@frozen
class Bounds:
    """Each element that is not NaN lies in [low, high], in exact arithmetic. With `whole`, none has a fraction."""

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False

    @classmethod
    def of(cls, data: NDArray[Any] | float) -> Bounds:
        """Return the tightest bounds of known numbers."""
        array = np.asarray(data)
        if not array.size:
            return cls(0, 0, True)
        low, high = float(np.fmin.reduce(array, None)), float(np.fmax.reduce(array, None))
        if math.isnan(low):
            return cls()
        is_whole = low.is_integer() and high.is_integer() and (array.dtype.kind != "f" or (array == array // 1).all())
        return cls(low, high, bool(is_whole))

    @classmethod
    def of_type(cls, name: str) -> Bounds | None:
        """Return the range of a narrow integer type, in NumPy's spelling."""
        is_narrow = name in ("int8", "uint8", "int16", "uint16")
        return cls(np.iinfo(name).min, np.iinfo(name).max, whole=True) if is_narrow else None

    @classmethod
    def hull(cls, parts: Iterable[Bounds]) -> Bounds:
        lows, highs, wholes = zip(*((part.low, part.high, part.whole) for part in parts))
        return cls(min(lows), max(highs), all(wholes))

    @property
    def peak(self) -> float:
        """The largest magnitude."""
        return max(-self.low, self.high)

    def within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high

    def fractional(self) -> Bounds:
        return replace(self, whole=False)

    def __neg__(self) -> Bounds:
        return Bounds(-self.high, -self.low, self.whole)

    def __abs__(self) -> Bounds:
        return Bounds(max(self.low, -self.high, 0), self.peak, self.whole)

    def __add__(self, other: Bounds) -> Bounds:
        low, high = self.low + other.low, self.high + other.high
        return Bounds() if math.isnan(low) or math.isnan(high) else Bounds(low, high, self.whole and other.whole)

    def __sub__(self, other: Bounds) -> Bounds:
        return self + -other

    def __mul__(self, other: Bounds) -> Bounds:
        corners = [a * b if a and b else 0 for a in (self.low, self.high) for b in (other.low, other.high)]
        return Bounds(min(corners), max(corners), self.whole and other.whole)

    def __truediv__(self, other: Bounds) -> Bounds:
        if other.low < 0 <= other.high or not other.high:
            return Bounds()
        return self * Bounds(1 / other.high, 1 / other.low if other.low else math.inf)

    def squared(self) -> Bounds:
        return abs(self) * abs(self)

    def maximum(self, other: Bounds) -> Bounds:
        return Bounds(max(self.low, other.low), max(self.high, other.high), self.whole and other.whole)

    def minimum(self, other: Bounds) -> Bounds:
        return -(-self).maximum(-other)

    def through(self, function: Callable[[NDArray[Any]], NDArray[Any]], *turns: float) -> Bounds:
        """Return the bounds of a function that turns, jumps or ends only at -1, 0, 1 and `turns`."""
        inner = [point for point in (-1.0, 0.0, 1.0, *turns) if self.low <= point <= self.high]
        points = np.array([self.low, self.high, *inner, *[-0.0] * (self.low < 0 <= self.high)], np.float64)
        with np.errstate(all="ignore"):
            results = np.asarray(function(points), np.float64)
            if np.isnan(results).any():
                results = np.where(np.isnan(results), function(points.clip(-_HUGE, _HUGE)), results)
        return Bounds.of(results).fractional()
