"""Estimated latency and throughput of any blob: the formula, with the chip, its streams and USB around it."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Literal

from ncc.backends.myriad.cost.formula import YARDSTICK, Rates
from ncc.backends.myriad.cost.work import Counts, StageWork, count
from ncc.backends.myriad.format import Executable
from ncc.backends.myriad.targets import Chip
from ncc.compiler.records import NamedTuple

Bound = Literal["engine", "SHAVE", "DDR", "USB"]
_ENGINES = 2


class DeviceRates(NamedTuple):
    """What differs between the chips, and what lies outside them."""

    ddr_bytes_per_second: float
    macs_per_second: float  # of one SHAVE
    usb_seconds: float  # for each inference
    usb_bytes_per_second: float

    def of_stages(self, streams: int) -> Rates:
        """Return the formula's constants. The yardstick has those of two streams, and each further one adds as much."""
        others = streams - 1
        return YARDSTICK._replace(
            stage_seconds=others * YARDSTICK.stage_seconds,
            slow=1 + others * (YARDSTICK.slow - 1),
            cycles_per_second=YARDSTICK.cycles_per_second * min(1, _ENGINES / streams),
            ddr_bytes_per_second=self.ddr_bytes_per_second,
            macs_per_second=self.macs_per_second,
        )


# `python -m tools.fit_latency` prints the rates of USB, and those of Myriad 2.
MYRIAD_X_RATES = DeviceRates(YARDSTICK.ddr_bytes_per_second, YARDSTICK.macs_per_second, 0.002, 2.22e8)
MYRIAD_2_RATES = MYRIAD_X_RATES._replace(ddr_bytes_per_second=2.6e9, macs_per_second=2.21e9)


class StageTime(NamedTuple):
    """One listed stage with its guest, over all batch items."""

    ms: float
    bound: Bound


class Prediction(NamedTuple):
    latency_ms: float  # of one inference while nothing else runs: `device_ms` plus `usb_ms`
    fps: float  # inferences a second, with every stream kept busy
    bound: Bound  # what limits `fps`: USB, or else whatever bounds most of the stages' time
    device_ms: float  # the sum of the stages
    usb_ms: float
    stages: tuple[StageTime, ...]


class Workload(NamedTuple):
    """What the estimate needs to know of a blob. A fit tries many rates on one workload."""

    counts: Counts
    port_bytes: int

    @staticmethod
    def of(executable: Executable) -> Workload:
        return Workload(count(executable), executable.input_bytes + executable.output_bytes)

    def usb_seconds(self, rates: DeviceRates) -> float:
        return rates.usb_seconds + self.port_bytes / rates.usb_bytes_per_second

    def device_seconds(self, rates: DeviceRates, streams: int = 1) -> float:
        return self.counts.seconds(rates.of_stages(streams))

    def frame_seconds(self, rates: DeviceRates, streams: int) -> float:
        """Return the time between results when every stream is busy. Transfers overlap with the stages."""
        return max(self.device_seconds(rates, streams) / streams, self.usb_seconds(rates))


def predict(executable: Executable, chip: Chip, streams: int, over_usb: bool = True) -> Prediction:
    """`over_usb` is false where the frames are on the device already, as they are on a camera."""
    rates = MYRIAD_X_RATES if chip.has_engine else MYRIAD_2_RATES
    if not over_usb:
        rates = rates._replace(usb_seconds=0, usb_bytes_per_second=math.inf)
    workload, alone = Workload.of(executable), rates.of_stages(1)
    stages = tuple(
        StageTime(1e3 * executable.batch * work.seconds(alone), _bound(work, alone)) for work in workload.counts.stages
    )
    by_bound: dict[Bound, float] = defaultdict(float)
    for stage in stages:
        by_bound[stage.bound] += stage.ms
    usb, frame = workload.usb_seconds(rates), workload.frame_seconds(rates, streams)
    bound = max(by_bound, key=by_bound.__getitem__) if frame > usb else "USB"
    device_ms, usb_ms = sum(stage.ms for stage in stages), 1e3 * usb
    return Prediction(device_ms + usb_ms, 1 / frame, bound, device_ms, usb_ms, stages)


def _bound(work: StageWork, rates: Rates) -> Bound:
    """Name the unit that takes longest. One that would take under half as long with no DDR is bound by that."""
    engine, software = work.busy(rates)
    engine_on_chip, software_on_chip = work.busy(rates._replace(slow=0))
    if engine.seconds > software.seconds:
        return "engine" if 2 * engine_on_chip.seconds >= engine.seconds else "DDR"
    return "SHAVE" if work.on_shaves and 2 * software_on_chip.seconds >= software.seconds else "DDR"
