"""`ncc profile`: the stick's own timer for each stage, beside the estimate."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from ncc.backends.myriad.cost.throughput import predict
from ncc.backends.myriad.format import Executable
from ncc.backends.myriad.targets import MYRIAD_2, MYRIAD_X
from ncc.compiler.errors import DeviceError, quoted
from ncc.reports.report import Report
from ncc.reports.wording import percent, table
from ncc.runtime import Device
from ncc.runtime.ports import Inputs

_RUNS = 5


class Subject(NamedTuple):
    blob: bytes
    executable: Executable
    layers: tuple[tuple[str, str], ...] | None  # the name and op type of the model's node behind each stage
    streams: int | None


@dataclass(frozen=True)
class StageProfile:
    index: int
    stage: str
    layer: str | None
    op_type: str | None
    measured_ms: float | None
    estimated_ms: float


@dataclass(frozen=True)
class Profile(Report):
    """The simulator has no timers, so there every `measured_ms` is None."""

    device: str
    measured_on_device: bool
    measured_ms: float | None
    estimated_ms: float
    stages: tuple[StageProfile, ...]

    def __str__(self) -> str:
        total_ms = sum(map(self._time, self.stages)) or 1.0
        rows: list[tuple[object, ...]] = [("", "stage", "measured ms", "estimated ms", "share")]

        def add(index: object, label: str, stages: list[StageProfile]) -> None:
            time_ms = sum(map(self._time, stages))
            measured = f"{time_ms:.3f}" if self.measured_on_device else "-"
            estimated = f"{sum(stage.estimated_ms for stage in stages):.3f}"
            rows.append((index, label, measured, estimated, percent(time_ms / total_ms)))

        for (layer, op_type), group in groupby(self.stages, lambda stage: (stage.layer, stage.op_type)):
            stages = list(group)
            if layer is not None:
                add("", quoted(layer, op_type or ""), stages)
            for stage in stages:
                add(stage.index, "  " * (layer is not None) + stage.stage, [stage])
        add("", "all stages", list(self.stages))
        if self.measured_ms is None:
            title = f"Not measured on a device: the simulator has no timers. The estimate is {self.estimated_ms:.3f} ms"
        else:
            title = f"{self.measured_ms:.3f} ms on {self.device}, by its own timers; the median of {_RUNS} inferences"
        return "\n".join([title, *table(rows, "><>>>")])

    @staticmethod
    def _time(stage: StageProfile) -> float:
        return stage.estimated_ms if stage.measured_ms is None else stage.measured_ms


def measure(device: Device, subject: Subject, inputs: Inputs) -> Profile:
    network = device.load(subject.blob, streams=subject.streams)
    network.infer(inputs)
    is_measured = network.timings().measured
    runs = []
    for _ in range(_RUNS * is_measured):
        network.infer(inputs)
        runs.append(network.timings())
    stages = subject.executable.stages
    if any(len(run.stages_ms) != len(stages) for run in runs):
        raise DeviceError(f"{device} timed {len(runs[0].stages_ms)} stages, and the blob has {len(stages)}")

    estimate = predict(subject.executable, MYRIAD_2 if device.chip == MYRIAD_2.name else MYRIAD_X, network.streams)
    rows = tuple(
        StageProfile(
            index,
            " + ".join(part.name for part in stage.parts),
            subject.layers[index][0] if subject.layers else None,
            subject.layers[index][1] if subject.layers else None,
            statistics.median(run.stages_ms[index] for run in runs) if runs else None,
            estimate.stages[index].ms,
        )
        for index, stage in enumerate(stages)
    )
    total_ms = statistics.median(run.total_ms for run in runs) if runs else None
    return Profile(str(device), is_measured, total_ms, estimate.device_ms, rows)
