"""The device under test, and the form of a question that is put to it."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ncc.compiler.errors import DeviceError
from ncc.runtime import Device
from ncc.runtime.device import SIMULATOR
from ncc.runtime.errors import DeviceBusyError, NoDeviceError
from ncc.runtime.ports import Outputs
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.selftest.assembly import Probe
from ncc.selftest.report import Answer

_RUNS = 3  # in flight together, so that every stream runs the blob, and one finds the memory that another left
_TIMED_RUNS = 5


class Bench:
    def __init__(self, name: str | None) -> None:
        self.device = Device.open(name)

    def run(self, probe: Probe) -> tuple[list[Outputs], tuple[float, ...]]:
        """Return the outputs of several runs, and the milliseconds of each stage in the last."""
        with self.device.load(probe.blob) as network:
            return list(network.stream([probe.inputs] * _RUNS)), network.timings().stages_ms

    def time(self, probe: Probe) -> list[float]:
        """Return the median seconds of each stage while nothing else runs. The simulator gives none."""
        with self.device.load(probe.blob, streams=1) as network:
            runs = []
            for _ in range(_TIMED_RUNS):
                network.infer(probe.inputs)
                runs.append(network.timings().stages_ms)
        return [float(milliseconds) / 1000 for milliseconds in np.median(runs, axis=0)]

    def reboot(self) -> None:
        """A stick that hangs may ignore the reset, and come back only when its watchdog reboots it."""
        self.close()
        end = time.monotonic() + DEADLINES.watchdog
        while time.monotonic() < end:
            with suppress(DeviceBusyError, NoDeviceError):
                self.device = Device.open(self.device.name)
                return
        self.device = Device.open(self.device.name)

    def close(self) -> None:
        with suppress(DeviceError):
            self.device.close()


class Guess(NamedTuple):
    """Something about Myriad X that only a stick can tell. One that `may_hang` runs only when asked for."""

    name: str
    claim: str
    settle: Callable[[Bench], Answer]
    may_hang: bool = False


def simulate(probe: Probe) -> Outputs:
    with Device.open(SIMULATOR) as simulator:
        return simulator.load(probe.blob).infer(probe.inputs)
