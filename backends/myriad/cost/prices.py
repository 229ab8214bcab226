"""The prices of whole ops on a target: enough to choose between two forms of a layer before it has tiles or memory."""

from __future__ import annotations

from functools import lru_cache

from ncc.backends.myriad.cost.old import MODE_OVERHEAD, YARDSTICK, conv_cycles
from ncc.backends.myriad.engine.limits import COEFFICIENT_STORE, MAX_KERNEL, POOL_LANES
from ncc.backends.myriad.targets import Target
from ncc.compiler.numerics import ceil_div
from ncc.passes.prices import Prices

_FEW_SHAVES, _ALL_SHAVES = 2, 7
_ELEMENT_BYTES = 2
_SLICE_CHANNELS = (64, 32, 16, 8, 4, 1)  # small groups run together as one dense slice


def prices_for(target: Target) -> Prices:
    return EnginePrices() if target.chip.has_engine else ShavePrices()


class ShavePrices:
    """The prices where everything runs on the SHAVEs."""

    stage = YARDSTICK.stage_seconds
    covering_kernel = 0
    convolves_in_place = False

    def software(self, elements: int) -> float:
        return YARDSTICK.seconds(0, 0, elements / _FEW_SHAVES)

    def copy(self, elements: int) -> float:
        return YARDSTICK.seconds(0, 2 * elements * _ELEMENT_BYTES)

    def weights(self, elements: int) -> float:
        return elements * _ELEMENT_BYTES / YARDSTICK.ddr_bytes_per_second

    def convolution(self, pixels: int, inputs: int, outputs: int, taps: int, groups: int = 1) -> float:
        return YARDSTICK.seconds(0, 0, macs=pixels * inputs * outputs * taps / groups / _ALL_SHAVES)

    def channel_multiplier(self, elements: int) -> float:
        """The input is repeated to the size of the result, and a stage of its own adds the bias."""
        return 2 * self.software(elements)


class EnginePrices(ShavePrices):
    """The prices where convolutions and pools run on the engine."""

    covering_kernel = MAX_KERNEL
    convolves_in_place = True

    def convolution(self, pixels: int, inputs: int, outputs: int, taps: int, groups: int = 1) -> float:
        return _sliced(pixels, inputs, outputs, taps, groups)

    def channel_multiplier(self, elements: int) -> float:
        return 0


def engine_pool(elements: int, taps: int) -> float:
    return YARDSTICK.seconds(elements * taps / POOL_LANES, 0)


@lru_cache(maxsize=1024)
def _sliced(pixels: int, inputs: int, outputs: int, taps: int, groups: int) -> float:
    counts = {min(groups, ceil_div(max(inputs, outputs), channels)) for channels in _SLICE_CHANNELS}
    return min(count * _dense(pixels, ceil_div(inputs, count), ceil_div(outputs, count), taps) for count in counts)


def _dense(pixels: int, inputs: int, outputs: int, taps: int) -> float:
    """More inputs than the coefficient store holds take a stage for each part, and the widest mode."""
    widest = len(MODE_OVERHEAD) - 1
    parts = ceil_div(inputs, max(COEFFICIENT_STORE // taps, 1) << widest)
    inputs = ceil_div(inputs, parts)
    modes = [mode for mode in range(widest) if ceil_div(inputs, 1 << mode) * taps <= COEFFICIENT_STORE]
    cycles = min(conv_cycles(mode, inputs, taps, ceil_div(outputs, 256 >> mode)) for mode in (*modes, widest))
    return parts * YARDSTICK.seconds(pixels * cycles, 0)
