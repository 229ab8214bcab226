"""The prices of whole ops on a target: enough to choose between two forms of a layer before it has tiles or memory."""

from __future__ import annotations

import math
from functools import lru_cache

from ncc.backends.myriad.cost.biases import BAND_BYTES
from ncc.backends.myriad.cost.formula import EMPTY_STAGE_SECONDS, YARDSTICK, EngineWork, SoftwareWork
from ncc.backends.myriad.engine.geometry import best_mode, most_inputs, widest_tile
from ncc.backends.myriad.engine.limits import MAX_CHANNELS, MAX_KERNEL, POOL_LANES
from ncc.backends.myriad.format import MYRIAD_X, Code, align
from ncc.backends.myriad.targets import Target
from ncc.compiler.graph import Shape
from ncc.compiler.numerics import ceil_div
from ncc.passes.prices import Prices

_FEW_SHAVES = 2
_ELEMENT_BYTES = 2
_SLICE_CHANNELS = (64, 48, 32, 24, 16, 8, 4, 1)  # small groups run together as one dense slice


def prices_for(target: Target) -> Prices:
    """They depend on the chip alone, so that one optimised graph suits any share of it."""
    return EnginePrices(target) if target.chip.has_engine else ShavePrices(target)


class ShavePrices:
    """The prices where everything runs on the SHAVEs."""

    stage = EMPTY_STAGE_SECONDS
    covering_kernel = 0
    convolves_in_place = False

    def __init__(self, target: Target) -> None:
        self._shaves, _ = target.chip.share(2 if target.chip.has_engine else 1)
        self._usual_shaves = _FEW_SHAVES if target.chip.has_engine else self._shaves

    def software(self, elements: int) -> float:
        return YARDSTICK.alone(SoftwareWork(Code.SUM, elements, 2 * elements * _ELEMENT_BYTES), self._usual_shaves)

    def transpose(self, elements: int) -> float:
        return YARDSTICK.alone(SoftwareWork(Code.PERMUTE, elements, 2 * elements * _ELEMENT_BYTES), self._usual_shaves)

    def copy(self, elements: int) -> float:
        return YARDSTICK.alone(SoftwareWork(Code.COPY, elements * _ELEMENT_BYTES, elements * _ELEMENT_BYTES))

    def weights(self, elements: int) -> float:
        return YARDSTICK.weights(elements * _ELEMENT_BYTES)

    def convolution(self, pixels: int, inputs: int, outputs: int, taps: int, groups: int = 1) -> float:
        code = Code.DEPTH_CONV if 1 < groups == inputs else Code.CONV
        macs = pixels * inputs * outputs * taps / groups
        return YARDSTICK.alone(SoftwareWork(code, pixels * max(inputs, outputs), macs=macs), self._shaves)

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


@lru_cache(maxsize=4096)
def banded_convolution(source: Shape, result: Shape, kernel: Shape, groups: int) -> float:
    """Price a convolution between two [C, H, W] pictures on the engine, in as many bands as they will need."""
    (inputs, _, source_width), (outputs, height, width) = source, result
    bands = min(ceil_div(_ELEMENT_BYTES * max(math.prod(source), math.prod(result)), BAND_BYTES), height)
    rows = ceil_div(height, bands) + (kernel[0] - 1) * (bands - 1) / bands
    seconds = bands * _sliced(int(rows * width), inputs, outputs, math.prod(kernel), groups)
    lanes = inputs if groups == 1 else min(inputs, 32)
    if source_width > widest_tile(kernel[0], source_width // width, lanes):  # tiles side by side each take a copy
        seconds += bands * 2 * YARDSTICK.alone(SoftwareWork(Code.COPY, outputs * rows * width, runs=outputs * rows))
    return seconds


def depthwise_on_shaves(source: Shape, result: Shape, taps: int) -> float:
    """Price a depthwise convolution beside an engine, with the stage that adds its bias and a copy to spare CMX."""
    elements, (shaves, _) = math.prod(result), MYRIAD_X.share(2)
    size_bytes = _ELEMENT_BYTES * math.prod(source)
    stages = (
        SoftwareWork(Code.BIAS, elements, _ELEMENT_BYTES * elements),
        SoftwareWork(Code.COPY, size_bytes, size_bytes),
    )
    convolution = YARDSTICK.alone(SoftwareWork(Code.DEPTH_CONV, math.prod(source), macs=elements * taps), shaves)
    return convolution + sum(YARDSTICK.alone(stage, _FEW_SHAVES) for stage in stages)


def engine_pool(elements: int, taps: int) -> float:
    pixels = elements / POOL_LANES
    return YARDSTICK.stage(YARDSTICK.engine(EngineWork(1, taps * pixels, pixels, elements, is_pool=True)))


@lru_cache(maxsize=4096)
def _sliced(pixels: int, inputs: int, outputs: int, taps: int, groups: int) -> float:
    counts = {min(groups, ceil_div(max(inputs, outputs), channels)) for channels in _SLICE_CHANNELS}
    return min(count * _dense(pixels, ceil_div(inputs, count), ceil_div(outputs, count), taps) for count in counts)


def _dense(pixels: int, inputs: int, outputs: int, taps: int) -> float:
    """More inputs than the coefficient store holds take a stage for each part."""
    parts = ceil_div(inputs, max(most_inputs(taps), 1))
    inputs = ceil_div(inputs, parts)
    mode = best_mode(inputs, outputs, taps, MAX_CHANNELS)
    # A kernel with more taps than the store holds is yet to be split, and is priced at the engine's peak.
    descriptors, cycles = (mode.descriptors, mode.cycles) if mode else (1, inputs * outputs * taps / 256)
    work = EngineWork(
        descriptors, cycles * pixels, pixels, outputs * pixels, _ELEMENT_BYTES * align(outputs, 8) * inputs * taps
    )
    return parts * YARDSTICK.stage(YARDSTICK.engine(work))
