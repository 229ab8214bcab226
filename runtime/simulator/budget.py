"""Limits on the simulator's time and memory. A blob past one is refused before it runs."""

from collections.abc import Callable, Hashable
from math import prod
from typing import Any

import numpy as np

from ncc.compiler.errors import BlobError

Array = np.ndarray[Any, Any]

MAX_MEMORY_BYTES = 2**30  # ports and scratch together; twice a stick's DDR
MAX_TENSOR_ELEMENTS = 2**27  # of any tensor that is not a constant, padding included
MAX_CACHE_BYTES = 2**30  # of unpacked weights; the rest are unpacked at each run
MAX_WORK = 2**32  # for one inference. The unit is one element read or written

STAGE_WORK = 8192
LOOP_WORK = 512  # one turn of a Python loop
MACS_PER_WORK = 64


def require(condition: object, fault: str) -> None:
    if not condition:
        raise BlobError(fault)


class Budget:
    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._work = 0
        self._cache: dict[Hashable, Array] = {}
        self._cache_bytes = 0

    def spend(self, work: int = 0, *, macs: int = 0, loops: int = 0) -> None:
        """Account for what one batch item costs."""
        self._work += (work + macs // MACS_PER_WORK + loops * LOOP_WORK) * self._batch
        if self._work > MAX_WORK:
            raise BlobError(f"one inference is more work than the simulator's limit of {MAX_WORK:,} element steps")

    def hold(self, *shape: int) -> None:
        """Account for a tensor that a stage reads, writes or makes on the way."""
        if prod(shape) > MAX_TENSOR_ELEMENTS:
            raise BlobError(f"a tensor of shape {shape} is past the limit of {MAX_TENSOR_ELEMENTS:,} elements")
        self.spend(prod(shape))

    def cached(self, key: Hashable, make: Callable[[], Array]) -> Array:
        array = self._cache.get(key)
        if array is None:
            array = make()
            if self._cache_bytes + array.nbytes <= MAX_CACHE_BYTES:
                self._cache[key] = array
                self._cache_bytes += array.nbytes
        return array
