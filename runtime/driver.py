"""What `Device` and `Network` need from a stick, from the simulator and from a pool of either."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from ncc.backends.myriad.format import Header
from ncc.compiler.errors import DeviceError, NccError
from ncc.compiler.records import NamedTuple

# The one kind of buffer that pyusb moves without a copy. The type takes a parameter only from Python 3.12 on.
if TYPE_CHECKING:
    Bytes = array[int]
else:
    Bytes = array

Completion = Callable[[Bytes | NccError], None]  # gets the output area, or the reason why there is none

_ZERO = array("B", [0])


def zeros(size_bytes: int) -> Bytes:
    return _ZERO * size_bytes


class Thermal(NamedTuple):
    celsius: float
    throttling: int  # 0 none, 1 the lower limit is reached, 2 the upper


class Capabilities(NamedTuple):
    max_graphs: int
    max_fifos: int
    memory_bytes: int
    max_executors: int


class Memory(NamedTuple):
    used_bytes: int
    total_bytes: int


class Timings(NamedTuple):
    """The last inference of a network, in milliseconds."""

    stages_ms: tuple[float, ...]  # in the blob's order
    receive_ms: float  # taking in the input
    total_ms: float
    measured: bool  # false on the simulator, which has no timers and lists no stages


class Owner:
    """The process that has opened a device. A forked child has none of the threads that serve a stick."""

    def __init__(self, *, survives_fork: bool = False) -> None:
        self._pid = None if survives_fork else os.getpid()

    @property
    def is_here(self) -> bool:
        return self._pid is None or self._pid == os.getpid()

    def check(self) -> None:
        if not self.is_here:
            raise DeviceError(
                f"the stick was opened by process {self._pid}, and a forked child cannot use it",
                fix='open the stick in the child, and start that with multiprocessing.get_context("spawn")',
            )


class Loaded(Protocol):
    """A blob on a device. Any thread may call it."""

    streams: int  # inferences that run side by side
    capacity: int  # inferences in flight that keep it busy

    def submit(self, area: Bytes, done: Completion) -> None:
        """Start an inference. `done` is called exactly once, from any thread, and within a deadline."""

    def timings(self) -> Timings: ...

    def unload(self) -> None:
        """Finish the inferences in flight, and free the device's memory."""

    def discard(self) -> None:
        """Have it unloaded soon. The collector calls this, in any thread, so it neither waits nor takes a lock."""


class Driver(Protocol):
    """An open device. Any thread may call it."""

    name: str
    chip: str
    owner: Owner

    def load(self, blob: bytes, header: Header, streams: int | None) -> Loaded: ...

    def thermal(self) -> Thermal | None: ...

    def memory(self) -> Memory | None: ...

    def capabilities(self) -> Capabilities | None: ...

    def interrupt(self) -> None:
        """Give up all work in flight, so that `close` is quick."""

    def close(self) -> None: ...
