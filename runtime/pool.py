"""Several sticks used as one."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ncc.backends.myriad.format import Header
from ncc.compiler.errors import DeviceError, NccError, UsageError
from ncc.runtime.blob_files import BlobSource
from ncc.runtime.device import SIMULATOR, Device, open_driver
from ncc.runtime.driver import Bytes, Capabilities, Completion, Driver, Loaded, Memory, Owner, Thermal, Timings
from ncc.runtime.errors import DeviceBusyError, DeviceLostError, DeviceTimeoutError, ProtocolError
from ncc.runtime.network import Closing, Network

_FATAL = (DeviceLostError, DeviceTimeoutError, ProtocolError)  # after these a stick can do no more
_log = logging.getLogger("ncc.runtime")


class Pool(Closing):
    """Made by `Pool.open`. Its networks spread their inferences over the sticks, and keep the order of results.

    When a stick fails, the others take over its inferences, and the logger `ncc.runtime` gets a warning.
    """

    def __init__(self, drivers: Sequence[Driver]) -> None:
        self._group = _Group(drivers)
        self._device = Device(self._group)

    @classmethod
    def open(cls, names: Iterable[str] | None = None, *, timeout: float | None = None) -> Pool:
        """Boot the sticks of these names, or every free one that works. `timeout` is as for `Device.open`."""
        wanted: Sequence[str | None]
        wanted = Device.names() if names is None else [names] if isinstance(names, str) else list(names)
        if names is not None and not wanted:
            raise UsageError("a pool needs at least one device")
        drivers: list[Driver] = []
        errors: list[DeviceError] = []
        with ExitStack() as undo:
            for name in wanted or [None]:  # with no name, it waits for a stick and says why there is none
                try:
                    drivers.append(open_driver(name, timeout))
                    undo.callback(drivers[-1].close)
                except DeviceError as error:
                    if names is not None:
                        raise
                    errors.append(error)
            if not drivers:
                raise errors[0]
            for failure in errors:
                if not isinstance(failure, DeviceBusyError):
                    _warn_of(failure, drivers)
            pool = cls(drivers)
            undo.pop_all()
        return pool

    @property
    def names(self) -> list[str]:
        """The sticks that have not been seen to fail."""
        return [driver.name for driver in self._group.working]

    def load(self, blob: BlobSource, *, streams: int | None = None) -> Network:
        """Load a blob on every stick, as `Device.load` does on one."""
        return self._device.load(blob, streams=streams)

    def close(self) -> None:
        """Unload every network and reset every stick."""
        self._device.close()

    def __str__(self) -> str:
        return f"the pool of {', '.join(self.names)}"

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._device.__exit__(kind, *details)


def _warn_of(error: NccError, working: Sequence[Driver]) -> None:
    _log.warning("%s; going on with %s", error.message, ", ".join(driver.name for driver in working))


class _Group:
    """A driver made of drivers."""

    name = "pool"

    def __init__(self, drivers: Sequence[Driver]) -> None:
        self._drivers = tuple(drivers)
        self._lock = threading.Lock()
        self.working = self._drivers
        self.chip = drivers[0].chip
        self.owner = Owner(survives_fork=all(driver.name == SIMULATOR for driver in drivers))

    def drop(self, driver: Driver, error: NccError) -> bool:
        """Stop using a stick that has failed, unless it is the last. Return whether another can take over."""
        with self._lock:
            others = tuple(other for other in self.working if other is not driver)
            if not others or not isinstance(error, _FATAL):
                return False
            if driver in self.working:
                self.working = others
                _warn_of(error, others)
            return True

    @contextmanager
    def going_on_without(self, driver: Driver) -> Iterator[None]:
        try:
            yield
        except DeviceError as error:
            if not self.drop(driver, error):
                raise

    def load(self, blob: bytes, header: Header, streams: int | None) -> _Spread:
        graphs = {}
        with ExitStack() as undo:
            for driver in self.working:
                with self.going_on_without(driver):
                    graphs[driver] = driver.load(blob, header, streams)
                    undo.callback(graphs[driver].unload)
            undo.pop_all()
        return _Spread(self, graphs)

    def thermal(self) -> Thermal | None:
        """Each stick has its own."""

    def memory(self) -> Memory | None:
        """Each stick has its own."""

    def capabilities(self) -> Capabilities | None:
        """Each stick has its own."""

    def interrupt(self) -> None:
        for driver in self._drivers:
            driver.interrupt()

    def close(self) -> None:
        with ExitStack() as steps:
            for driver in self._drivers:
                steps.enter_context(self.going_on_without(driver))
                steps.callback(driver.close)


class _Spread:
    """One blob on every stick of a group. Each inference goes to the stick with the most room."""

    def __init__(self, group: _Group, graphs: dict[Driver, Loaded]) -> None:
        self._group = group
        self._graphs = graphs
        self._lock = threading.Lock()
        self._in_flight = dict.fromkeys(graphs, 0)
        self._last_used = next(iter(graphs))
        self.streams = sum(graph.streams for graph in graphs.values())
        self.capacity = sum(graph.capacity for graph in graphs.values())

    def submit(self, area: Bytes, done: Completion) -> None:
        with self._lock:
            driver = min(self._group.working, key=self._load_of)
            self._in_flight[driver] += 1
            self._last_used = driver

        def finished(result: Bytes | NccError) -> None:
            with self._lock:
                self._in_flight[driver] -= 1
            if isinstance(result, NccError) and self._group.drop(driver, result):
                self.submit(area, done)
            else:
                done(result)

        self._graphs[driver].submit(area, finished)

    def timings(self) -> Timings:
        return self._graphs[self._last_used].timings()

    def unload(self) -> None:
        with ExitStack() as steps:
            for driver, graph in self._graphs.items():
                steps.enter_context(self._group.going_on_without(driver))
                steps.callback(graph.unload)

    def discard(self) -> None:
        for graph in self._graphs.values():
            graph.discard()

    def _load_of(self, driver: Driver) -> tuple[float, bool]:
        """Idle sticks take turns, which spreads the heat."""
        return self._in_flight[driver] / self._graphs[driver].capacity, driver is self._last_used
