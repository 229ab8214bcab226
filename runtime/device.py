"""One open stick, or the simulator."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from weakref import WeakSet

from ncc.compiler.errors import DeviceError, UsageError
from ncc.runtime.blob_files import BlobSource, read_blob
from ncc.runtime.driver import Capabilities, Driver, Memory
from ncc.runtime.network import Closing, Network
from ncc.runtime.side_thread import SideThread

SIMULATOR = "sim"


class Device(Closing):
    """Made by `Device.open`. Any thread may call it. `name` is as in `ncc devices`, and `chip` says what it is."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._networks: WeakSet[Network] = WeakSet()
        self._callbacks: WeakSet[SideThread] = WeakSet()  # those of a network may outlive it
        self._lock = threading.Lock()
        self._is_closed = False
        self.name = driver.name
        self.chip = driver.chip

    @classmethod
    def open(cls, name: str | None = None, *, timeout: float | None = None) -> Device:
        """Boot the stick of this name, or the first free one. Only the name "sim" opens the simulator.

        A stick that takes more than `timeout` seconds over one inference, 15 by default, counts as stalled.
        """
        return cls(open_driver(name, timeout))

    @staticmethod
    def names() -> list[str]:
        """Return the names of the attached sticks that no program has booted."""
        from ncc.runtime.usb.listing import find_sticks

        return [stick.name for stick in find_sticks() if not stick.is_booted]

    def load(self, blob: BlobSource, *, streams: int | None = None) -> Network:
        """Load an `ncc.Blob`, or a blob, superblob or NN Archive as bytes or by its path. A device holds several.

        By default it gets as many streams as its SHAVEs, its CMX slices and the free memory allow.
        """
        if streams is not None and streams < 1:
            raise UsageError(f"streams must be at least 1, and is {streams}")
        data, outline = read_blob(blob)
        data = data[: outline.header.file_bytes]
        self._driver.owner.check()  # first, as a forked child may find the lock taken for ever
        with self._lock:
            network = Network(self._open_driver().load(data, outline.header, streams), outline, self._driver.owner)
            self._networks.add(network)
            self._callbacks.add(network._callbacks)
        return network

    def temperature(self) -> float | None:
        """Return the chip's temperature in °C. The simulator has none."""
        thermal = self._open_driver().thermal()
        return thermal.celsius if thermal else None

    def throttling(self) -> int:
        """Return 0 at full speed, 1 once the chip has reached its lower temperature limit, and 2 at the upper."""
        thermal = self._open_driver().thermal()
        return thermal.throttling if thermal else 0

    def memory(self) -> Memory | None:
        """Return the stick's `used_bytes` and `total_bytes`. The simulator has no such limit."""
        return self._open_driver().memory()

    def close(self) -> None:
        """Unload every network and reset the stick, so that it can be opened again. A forked child leaves it alone."""
        if not self._driver.owner.is_here:
            return
        with self._lock, ExitStack() as steps:
            if not self._is_closed:
                self._is_closed = True
                steps.callback(self._driver.close)
                steps.push(self._hurry_if_interrupted)
                for network in self._networks:
                    steps.callback(network._unload)
        for callbacks in self._callbacks:  # outside the lock, since they may call the device
            callbacks.finish()

    def __str__(self) -> str:
        return "the simulator" if self.name == SIMULATOR else f"stick {self.name} ({self.chip})"

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._hurry_if_interrupted(kind)
        super().__exit__(kind, *details)

    def _hurry_if_interrupted(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is KeyboardInterrupt and self._driver.owner.is_here:
            self._driver.interrupt()

    def _capabilities(self) -> Capabilities | None:
        """For mvncapi, whose scripts can ask for a stick's limits."""
        return self._open_driver().capabilities()

    def _open_driver(self) -> Driver:
        self._driver.owner.check()
        if self._is_closed:
            raise DeviceError(f"the device {self.name} is closed")
        return self._driver


def open_driver(name: str | None, timeout: float | None) -> Driver:
    if timeout is not None and not timeout > 0:
        raise UsageError(f"the timeout must be above 0 seconds, and is {timeout}")
    if name == SIMULATOR:
        from ncc.runtime.simulated import SimulatedDevice

        return SimulatedDevice()
    from ncc.runtime.usb.stick import Stick

    return Stick(name, timeout)
