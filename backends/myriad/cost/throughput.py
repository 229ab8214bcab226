"""Estimated latency and throughput of any blob. The rates are fitted to timings that others have published.

As in `formula.py`, a stage takes a fixed time plus the time of the busiest of the engine, DDR and the SHAVEs. The
published timings ask for three things more: the engine waits for the DDR that it reads itself, transcendental
functions have a rate of their own, and streams share DDR. docs/latency-model.md gives the fit and its error.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncc.backends.myriad.cost.work import TRANSCENDENTAL_CODES, TRANSCENDENTAL_WEIGHT, bytes_in_ddr, count_stage
from ncc.backends.myriad.format import Code, EngineOp, Executable, Stage
from ncc.backends.myriad.targets import Chip

Bound = Literal["engine", "SHAVE", "DDR", "USB"]
_STAGE_BOUNDS: tuple[Bound, ...] = ("DDR", "engine", "SHAVE")
_ENGINES = 2


class DeviceRates(NamedTuple):
    stage_seconds: float
    cycles_per_second: float
    ddr_bytes_per_second: float  # of a stream that runs alone
    ddr_contention: float  # each further stream makes DDR take this much longer, as a fraction
    elements_per_second: float  # this and the next two are for one SHAVE
    transcendentals_per_second: float
    macs_per_second: float
    usb_seconds: float  # for each inference
    usb_bytes_per_second: float


# `python -m tools.fit_latency` prints the rates of both chips.
MYRIAD_X_RATES = DeviceRates(
    stage_seconds=2.01e-5,
    cycles_per_second=6.49e8,
    ddr_bytes_per_second=6.54e9,
    ddr_contention=0.651,
    elements_per_second=9.83e8,
    transcendentals_per_second=9.89e7,
    macs_per_second=2.6e9,
    usb_seconds=0.00181,
    usb_bytes_per_second=1.88e8,
)
MYRIAD_2_RATES = MYRIAD_X_RATES._replace(stage_seconds=1.01e-5, ddr_bytes_per_second=2.6e9, macs_per_second=1.85e9)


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
    """What the model needs to know of a blob. A fit tries many rates on one workload."""

    work: NDArray[np.float64]  # a column for each stage, with the rows of `_stage_work`
    batch: int
    port_bytes: int

    @staticmethod
    def of(executable: Executable) -> Workload:
        work = np.array([_stage_work(stage) for stage in executable.stages], np.float64).reshape(-1, 6).T
        return Workload(work, executable.batch, executable.input_bytes + executable.output_bytes)

    def stage_seconds(self, rates: DeviceRates, streams: int) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Return each stage's time while this many streams run, and its bound as an index into `_STAGE_BOUNDS`."""
        cycles, engine_bytes, ddr_bytes, elements, transcendentals, macs = self.work
        byte_seconds = (1 + rates.ddr_contention * (streams - 1)) / rates.ddr_bytes_per_second
        computing = cycles / rates.cycles_per_second * max(1, streams / _ENGINES)
        waiting = engine_bytes * byte_seconds
        engine = computing + waiting
        shaves = (
            elements / rates.elements_per_second
            + transcendentals / rates.transcendentals_per_second
            + macs / rates.macs_per_second
        )
        # An engine that waits longer than it computes is bound by DDR.
        ddr = np.maximum(ddr_bytes * byte_seconds, engine * (waiting > computing))
        times = np.stack([ddr, engine, shaves])
        return self.batch * (rates.stage_seconds + times.max(axis=0)), times.argmax(axis=0)

    def usb_seconds(self, rates: DeviceRates) -> float:
        return rates.usb_seconds + self.port_bytes / rates.usb_bytes_per_second

    def device_seconds(self, rates: DeviceRates, streams: int = 1) -> float:
        return float(self.stage_seconds(rates, streams)[0].sum())

    def frame_seconds(self, rates: DeviceRates, streams: int) -> float:
        """Return the time between results when every stream is busy. Transfers overlap with the stages."""
        return max(self.device_seconds(rates, streams) / streams, self.usb_seconds(rates))


def predict(executable: Executable, chip: Chip, streams: int) -> Prediction:
    rates = MYRIAD_X_RATES if chip.has_engine else MYRIAD_2_RATES
    workload = Workload.of(executable)
    seconds, bounds = workload.stage_seconds(rates, streams=1)
    stages = tuple(StageTime(1e3 * s, _STAGE_BOUNDS[bound]) for s, bound in zip(seconds.tolist(), bounds.tolist()))
    usb, frame = workload.usb_seconds(rates), workload.frame_seconds(rates, streams)
    busiest = _STAGE_BOUNDS[np.bincount(bounds, seconds, minlength=1).argmax()]
    device_ms, usb_ms = 1e3 * float(seconds.sum()), 1e3 * usb
    return Prediction(device_ms + usb_ms, 1 / frame, busiest if frame > usb else "USB", device_ms, usb_ms, stages)


def _stage_work(stage: Stage) -> tuple[float, ...]:
    """Return cycles, the engine's own DDR bytes, all DDR bytes, and a SHAVE's elements, transcendentals and MACs."""
    counts = count_stage(stage)
    engine_bytes = rereads = 0
    if stage.code == Code.ENGINE:
        first, *others = stage.params.descriptors
        if first.op != EngineOp.POOL:  # each descriptor of a convolution reads the whole input
            rereads = len(others) * bytes_in_ddr(stage.buffers[first.input])
        engine_bytes = bytes_in_ddr(*stage.buffers) + rereads
    shaves = max(counts.shaves, 1)
    elements = counts.elements / shaves
    is_transcendental = stage.parts[-1].code in TRANSCENDENTAL_CODES
    by_kind = (0, elements / TRANSCENDENTAL_WEIGHT) if is_transcendental else (elements, 0)
    return counts.cycles, engine_bytes, counts.ddr_bytes + rereads, *by_kind, counts.macs / shaves
