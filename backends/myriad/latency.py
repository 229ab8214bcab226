"""Estimated latency and throughput of a blob. Nothing here was timed by this project."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ncc.backends.myriad.cost import Rates
from ncc.backends.myriad.counts import StageCounts, count
from ncc.backends.myriad.format import Executable
from ncc.backends.myriad.targets import Chip

Bound = Literal["engine", "SHAVE", "DDR", "USB"]

_RATES = {True: Rates(20e-6, 550e6, 3e9, 0.3e9, 2.6e9), False: Rates(100e-6, 1, 2.5e9, 0.1e9, 1.9e9)}
_ROUND_TRIP_SECONDS = 1.3e-3
_USB_BYTES_PER_SECOND = 200e6


class StageTime(NamedTuple):
    """One listed stage with its guest, over all batch items."""

    ms: float
    bound: Bound


class Prediction(NamedTuple):
    latency_ms: float  # of one inference with the link to itself: `device_ms` plus `usb_ms`
    fps: float  # with every stream kept busy
    bound: Bound  # what limits `fps`: USB, or else whatever bounds most of the stages' time
    device_ms: float  # the sum of the stages
    usb_ms: float
    stages: tuple[StageTime, ...]


def predict(executable: Executable, chip: Chip, streams: int) -> Prediction:
    stages = tuple(_time(stage, _RATES[chip.has_engine], executable.batch) for stage in count(executable).stages)
    device_ms = sum(stage.ms for stage in stages)
    usb_ms = 1e3 * (_ROUND_TRIP_SECONDS + (executable.input_bytes + executable.output_bytes) / _USB_BYTES_PER_SECOND)
    bounds: tuple[Bound, ...] = ("engine", "SHAVE", "DDR")
    busiest = max(bounds, key=lambda bound: sum(stage.ms for stage in stages if stage.bound == bound))
    bound = "USB" if usb_ms > device_ms / streams else busiest
    return Prediction(device_ms + usb_ms, 1e3 / max(device_ms / streams, usb_ms), bound, device_ms, usb_ms, stages)


def _time(work: StageCounts, rates: Rates, batch: int) -> StageTime:
    shaves = max(work.shaves, 1)
    times: dict[Bound, float] = {
        "DDR": rates.seconds(0, work.ddr_bytes),
        "engine": rates.seconds(work.cycles, 0),
        "SHAVE": rates.seconds(0, 0, work.elements / shaves, work.macs / shaves),
    }
    bound = max(times, key=times.__getitem__)
    return StageTime(1e3 * batch * times[bound], bound)
