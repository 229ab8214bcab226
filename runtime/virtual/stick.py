"""A stick as its USB port sees it."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Literal

from ncc.compiler.errors import NccError
from ncc.runtime.virtual.faults import Faults
from ncc.runtime.virtual.firmware import Firmware
from ncc.runtime.virtual.graphs import Submit
from ncc.runtime.virtual.record import Record, ViolationError
from ncc.runtime.virtual.rom import read_image

_BOOTED_PRODUCT = 0xF63B
_ENUMERATION_S = 0.02


class _PowerLostError(Exception):
    """Unwinds whatever the firmware was doing when the stick left the bus or stalled."""


def _run_at_once(work: Callable[[], bytes]) -> Future[bytes]:
    future: Future[bytes] = Future()
    try:
        future.set_result(work())
    except NccError as error:
        future.set_exception(error)
    return future


class VirtualStick:
    """The stick does no I/O and has no thread of its own. Whoever attaches it to a host, from one thread at a time,

    - gives each bulk OUT transfer to `write`, and takes bulk IN transfers from `outgoing`;
    - calls `advance` after writing, at `next_alarm`, and when work given to `submit` is done;
    - drops the host's handles when `enumeration` changes.

    A violation goes into `record` and reboots the stick. The dialect is that of the uploaded image unless given.
    `booted` makes a stick that another program has left running, with its watchdog off.
    """

    def __init__(
        self,
        faults: Faults | None = None,
        *,
        myriad_x: bool = True,
        dialect: Literal["A", "B"] | None = None,
        booted: bool = False,
    ) -> None:
        self.faults = faults or Faults()
        self.record = Record()
        self.outgoing: deque[bytes] = deque()
        self.submit: Submit = _run_at_once  # runs inferences; replace it to keep the link alive during long ones
        self.enumeration = 0
        self.is_stalled = False
        self._myriad_x = myriad_x
        self._dialect = dialect
        self._image = bytearray()
        self._firmware: Firmware | None = None
        self._appears_at: float | None = 0.0
        self._starts_booted = booted
        self._first_opened_at: float | None = None

    @property
    def product_id(self) -> int | None:
        """The USB product id, or None while the stick is off the bus."""
        if self._appears_at is None or time.monotonic() < self._appears_at:
            return None
        if self.is_booted:
            return _BOOTED_PRODUCT
        return 0x2485 if self._myriad_x else 0x2150

    @property
    def is_booted(self) -> bool:
        return self._starts_booted or self._firmware is not None

    @property
    def packet_bytes(self) -> int:
        return 1024 if self.is_booted and not self.faults.usb2 else 512

    @property
    def is_accessible(self) -> bool:
        """Whether the system lets a host open the stick. A delay runs from the first time that anyone asks."""
        faults, now = self.faults, time.monotonic()
        if faults.no_permission or (self.is_booted and faults.no_permission_once_booted):
            return False
        self._first_opened_at = self._first_opened_at or now
        return now - self._first_opened_at >= (faults.access_once_booted_s if self.is_booted else faults.access_s)

    @property
    def next_alarm(self) -> float | None:
        """The `time.monotonic()` at which `advance` next has something to do unprompted."""
        if self._firmware is None or self._firmware.scheduler.halted:
            return None
        alarms = [*self._firmware.scheduler.alarms, self._firmware.watchdog_deadline]
        return min((alarm for alarm in alarms if alarm is not None), default=None)

    def write(self, transfer: bytes) -> None:
        if self.is_stalled:
            return
        with self._running():
            if self._starts_booted:
                self._starts_booted = False
                self._start_firmware(None, watchdog=False)
            if self._firmware:
                self._firmware.link.receive(transfer)
                self._firmware.scheduler.run()
            else:
                self._upload(transfer)

    def advance(self) -> None:
        if self._firmware is None:
            return
        with self._running():
            self._firmware.scheduler.run()
            deadline = self._firmware.watchdog_deadline
            if deadline is not None and time.monotonic() >= deadline:
                self.record.watchdog_reboots += 1
                self.reboot()

    def set_configuration(self) -> None:
        with self._running():
            if self.is_booted:
                raise ViolationError("the configuration of a booted stick is set")

    def reset_port(self) -> None:
        if self.faults.port_reset_reboots:
            self.plug()

    def plug(self) -> None:
        """Power the stick up afresh."""
        self._leave_bus()
        self._appears_at = time.monotonic() + _ENUMERATION_S

    def unplug(self) -> None:
        self._leave_bus()
        self._appears_at = None

    # The firmware's view: see `xlink.Board`

    def transmit(self, transfer: bytes) -> None:
        self.outgoing.append(transfer)
        rule = self.faults.zero_length_packets
        if rule == "after_every_transfer" or (rule == "after_full_packet" and len(transfer) % self.packet_bytes == 0):
            self.outgoing.append(b"")

    def reach(self, phase: str) -> int:
        self.record.phases[phase] += 1
        for failure in self.faults.failures:
            if (failure.at, failure.occurrence) != (phase, self.record.phases[phase]):
                continue
            if failure.kind == "refuse":
                return failure.status
            if failure.kind == "reboot":
                self.reboot()
            if failure.kind == "unplug" or phase == "BOOT":  # an image that does not start never enumerates
                self.unplug()
                raise _PowerLostError
            if self._firmware:
                self._firmware.scheduler.halted = True
            if failure.kind == "stall" or not self._firmware:
                self.is_stalled = True
                raise _PowerLostError
            if failure.kind == "garble":
                self.transmit(b"\xee" * 84)
        return 0

    def reboot(self) -> None:
        self.plug()
        raise _PowerLostError

    def _upload(self, transfer: bytes) -> None:
        """The image ends with a short packet, so one that fills its last packet needs a zero-length one."""
        self.reach("FIRMWARE")
        self._image += transfer
        if transfer and len(transfer) % self.packet_bytes == 0:
            return
        image = read_image(bytes(self._image))
        self.record.images.append(image)
        if not self._myriad_x and (image.watchdog, image.ddr_type) != (None, None):
            raise ViolationError("an image for Myriad 2 is patched")
        self.reach("BOOT")
        self.plug()
        watchdog = self.faults.watchdog_when_unpatched if image.watchdog is None else bool(image.watchdog)
        self._start_firmware(image.dialect, watchdog)

    def _start_firmware(self, image_dialect: str | None, watchdog: bool) -> None:
        dialect = self._dialect or ((image_dialect or "B") if self._myriad_x else "A")
        self._firmware = Firmware(self, self.submit, dialect, self._myriad_x, watchdog)

    def _leave_bus(self) -> None:
        self.enumeration += 1
        self.is_stalled = self._starts_booted = False
        self._firmware = self._first_opened_at = None
        self._image = bytearray()

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except _PowerLostError:
            pass
        except ViolationError as violation:
            self.record.violations.append(str(violation))
            self.plug()
