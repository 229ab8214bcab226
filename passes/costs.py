"""The cost model: a stage takes a fixed time, plus the time of the busiest of the engine, DDR and the SHAVEs.

The compiler plans by the `YARDSTICK` rates, and benchmarks compare blobs by them. Nothing here is timed on a device.
The times of whole ops are rough: enough to choose between two forms of a layer before it has tiles or memory.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.compiler.numerics import ceil_div
from ncc.passes.engine_limits import COEFFICIENT_STORE, POOL_LANES


class Rates(NamedTuple):
    stage_seconds: float
    cycles_per_second: float
    ddr_bytes_per_second: float
    elements_per_second: float  # of one SHAVE
    macs_per_second: float  # of one SHAVE

    def seconds(self, cycles: float, ddr_bytes: float, elements: float = 0, macs: float = 0) -> float:
        """Time one stage together with its guest. `elements` and `macs` are one SHAVE's share."""
        shaves = elements / self.elements_per_second + macs / self.macs_per_second
        return self.stage_seconds + max(cycles / self.cycles_per_second, ddr_bytes / self.ddr_bytes_per_second, shaves)


YARDSTICK = Rates(20e-6, 500e6, 2.5e9, 0.3e9, 2.6e9)

_MODE_OVERHEAD = (0, 5, 11, 19, 31)
_FEW_SHAVES, _ALL_SHAVES = 2, 7
_ELEMENT_BYTES = 2
_SLICE_CHANNELS = (64, 32, 16, 8, 4, 1)  # small groups run together as one dense slice


def conv_cycles(mode: int, inputs: int, taps: int, descriptors: int) -> int:
    """Return the engine's model cycles for each output pixel of a convolution with `taps` kernel positions."""
    return descriptors * (ceil_div(inputs, 1 << mode) * taps + _MODE_OVERHEAD[mode])


def software(elements: int) -> float:
    return YARDSTICK.seconds(0, 0, elements / _FEW_SHAVES)


def copy(elements: int) -> float:
    return YARDSTICK.seconds(0, 2 * elements * _ELEMENT_BYTES)


def weights(elements: int) -> float:
    return elements * _ELEMENT_BYTES / YARDSTICK.ddr_bytes_per_second


def pool(elements: int, taps: int) -> float:
    return YARDSTICK.seconds(elements * taps / POOL_LANES, 0)


def conv_node(node: Value, *, engine: bool = True) -> float:
    assert isinstance(node.op, ops.Conv)
    x, kernel, _ = node.inputs
    outputs, taps = node.shape[1], math.prod(kernel.shape[2:])
    return convolution(node.size // outputs, x.shape[1], outputs, taps, node.op.groups, engine=engine)


@lru_cache(maxsize=1024)
def convolution(pixels: int, inputs: int, outputs: int, taps: int, groups: int = 1, *, engine: bool = True) -> float:
    """Time a convolution with `taps` kernel positions that makes `pixels` positions of `outputs` channels."""
    if not engine:
        return YARDSTICK.seconds(0, 0, macs=pixels * inputs * outputs * taps / groups / _ALL_SHAVES)
    counts = {min(groups, ceil_div(max(inputs, outputs), channels)) for channels in _SLICE_CHANNELS}
    return min(count * _dense(pixels, ceil_div(inputs, count), ceil_div(outputs, count), taps) for count in counts)


def _dense(pixels: int, inputs: int, outputs: int, taps: int) -> float:
    """More inputs than the coefficient store holds take a stage for each part, and the widest mode."""
    widest = len(_MODE_OVERHEAD) - 1
    parts = ceil_div(inputs, max(COEFFICIENT_STORE // taps, 1) << widest)
    inputs = ceil_div(inputs, parts)
    modes = [mode for mode in range(widest) if ceil_div(inputs, 1 << mode) * taps <= COEFFICIENT_STORE]
    cycles = min(conv_cycles(mode, inputs, taps, ceil_div(outputs, 256 >> mode)) for mode in (*modes, widest))
    return parts * YARDSTICK.seconds(pixels * cycles, 0)
