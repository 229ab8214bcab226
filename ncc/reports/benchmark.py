"""`ncc benchmark`: latency and throughput, timed by the host."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

from ncc.compiler.errors import counted
from ncc.reports.report import Report
from ncc.reports.wording import table
from ncc.runtime import Device, Network, Pool
from ncc.runtime.device import SIMULATOR
from ncc.runtime.ports import Inputs

_SECONDS = 2.0  # for each part, where no count is given
_THROTTLING = ("", ", throttled: the lower limit is reached", ", throttled: the upper limit is reached")


@dataclass(frozen=True)
class Benchmark(Report):
    """With `measured_on_device` false, the times are this computer's, and say nothing about a stick."""

    device: str
    measured_on_device: bool
    streams: int
    latency_ms: float  # the median
    latency_min_ms: float
    latency_max_ms: float
    latency_count: int
    fps: float
    fps_count: int
    temperature_c: float | None
    throttling: int

    def __str__(self) -> str:
        spread = f"from {self.latency_min_ms:,.2f} to {self.latency_max_ms:,.2f} ms"
        rows = [
            ("latency", f"{self.latency_ms:,.2f} ms", f"median of {self.latency_count:,}, one at a time; {spread}"),
            ("throughput", f"{self.fps:,.1f} fps", f"{self.fps_count:,} on {counted(self.streams, 'stream')}"),
        ]
        if self.temperature_c is not None:
            rows.append(("temperature", f"{self.temperature_c:.1f} C", f"at the end{_THROTTLING[self.throttling]}"))
        title = f"Measured on {self.device}, transfers included"
        if not self.measured_on_device:
            title = "Not measured on a device: this is how fast the simulator runs here. See `ncc estimate` for a stick"
        return "\n".join([title, *table(rows, "<><")])


def measure(device: Device | Pool, network: Network, inputs: Inputs, count: int | None) -> Benchmark:
    network.infer(inputs)  # the first one pays for what is set up lazily
    latencies_ms = []
    for frame in _frames(inputs, count):
        start = time.perf_counter()
        network.infer(frame)
        latencies_ms.append(1e3 * (time.perf_counter() - start))

    start = time.perf_counter()
    streamed = sum(1 for _ in network.stream(_frames(inputs, count)))
    fps = streamed / (time.perf_counter() - start)

    return Benchmark(
        str(device),
        not isinstance(device, Device) or device.name != SIMULATOR,
        network.streams,
        statistics.median(latencies_ms),
        min(latencies_ms),
        max(latencies_ms),
        len(latencies_ms),
        fps,
        streamed,
        *((device.temperature(), device.throttling()) if isinstance(device, Device) else (None, 0)),
    )


def _frames(inputs: Inputs, count: int | None) -> Iterator[Inputs]:
    end = time.perf_counter() + _SECONDS
    yield from repeat(inputs, count or 1)
    while count is None and time.perf_counter() < end:
        yield inputs
