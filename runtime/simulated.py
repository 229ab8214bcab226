"""The simulator behind the interface of a stick."""

from __future__ import annotations

import threading
from array import array

from ncc.backends.myriad.format import Header
from ncc.compiler.errors import NccError
from ncc.runtime.driver import Bytes, Completion, Owner, Timings
from ncc.runtime.simulator import EXACT_ENGINE, EngineModel, Simulator


class SimulatedDevice:
    name = "sim"
    chip = "simulator"
    owner = Owner(survives_fork=True)

    def __init__(self, engine: EngineModel = EXACT_ENGINE) -> None:
        self._engine = engine

    def load(self, blob: bytes, header: Header, streams: int | None) -> SimulatedGraph:
        return SimulatedGraph(Simulator(blob, self._engine))

    def thermal(self) -> None:
        """There is no chip to get warm."""

    def memory(self) -> None:
        """The host's memory is the only limit."""

    def capabilities(self) -> None:
        """It holds any number of networks."""

    def interrupt(self) -> None:
        """Nothing runs in the background."""

    def close(self) -> None:
        """Nothing is held open."""


class SimulatedGraph:
    """Runs each inference at once, in the caller's thread."""

    streams = 1
    capacity = 1

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._lock = threading.Lock()

    def submit(self, area: Bytes, done: Completion) -> None:
        try:
            with self._lock:
                result = array("B", self._simulator.run(bytes(area)))
        except NccError as error:
            done(error)
        else:
            done(result)

    def timings(self) -> Timings:
        """There are no timers to read."""
        return Timings((), 0.0, 0.0, measured=False)

    def unload(self) -> None:
        """Nothing is ever in flight."""

    def discard(self) -> None:
        """The collector frees it."""
