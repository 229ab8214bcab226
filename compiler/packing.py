"""Counting and ordering the places that a mask marks, exactly, although the device sorts and sums in fp16."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, DType, Value

EXACT_INTEGERS = 2048  # fp16 holds every whole number up to this one
_LARGEST_BITS, _NORMAL_NUMBERS = 0x7BFF, 0x7800  # of positive fp16 numbers


def count_marked(b: Builder, mask: Value) -> Value:
    """Return how many places are marked along the last axis, which keeps a size of 1."""
    dtype = DType.FLOAT if mask.shape[-1] <= EXACT_INTEGERS else DType.INT
    return b.cast(b.reduce(ops.ReduceFn.SUM, b.cast(mask, dtype), [-1]), DType.INT)


def falling_keys(size: int) -> Array:
    """Give each place a positive fp16 number. Past 30,720 places neighbours tie, and TopK takes the lower first."""
    bits = _LARGEST_BITS - np.arange(size) * _NORMAL_NUMBERS // max(size, _NORMAL_NUMBERS)
    return bits.astype(np.uint16).view(np.float16)


def marked_first(b: Builder, mask: Value, count: int) -> Value:
    """Return `count` places along the last axis: the marked ones in order, then any others."""
    keys = b.select(mask, b.constant(falling_keys(mask.shape[-1])), 0)
    return b.emit(ops.TopK(mask.rank - 1, count, largest=True, indices=True), keys)
