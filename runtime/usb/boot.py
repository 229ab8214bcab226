"""Between the boot ROM and running firmware: choose a stick, upload the image, and find the stick again."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ncc.compiler.errors import DeviceError, printable
from ncc.runtime.errors import (
    DeviceBusyError,
    DeviceLostError,
    DevicePermissionError,
    DeviceTimeoutError,
    FirmwareError,
    NoDeviceError,
)
from ncc.runtime.usb.bus import Attached, Pipe, find_sticks, stalled
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.usb.events import ACK, DIALECT_B, FIRST_EVENT_ID, HEADER, Kind
from ncc.runtime.usb.firmware import Firmware, find_firmware

_POLL_SECONDS = 0.02
_ROM_PACKET_BYTES = 512
_booting = threading.Lock()


class Booted(NamedTuple):
    pipe: Pipe  # it keeps the name of the boot ROM, which is the one that the user knows
    booted_name: str
    firmware: Firmware


def boot(name: str | None) -> Booted:
    """Boot the stick of this name, or the first that can be had."""
    with _one_boot_at_a_time():
        sticks = _discover(name)
        rom, firmware = _claim_first([stick for stick in sticks if _is_wanted(stick, name)])
        try:
            _upload(rom, firmware.patched())
        finally:
            rom.close()
        return _reconnect(rom.name, {stick.name for stick in sticks if stick.is_booted}, firmware)


def unbooted_names(sticks: list[Attached]) -> set[str]:
    return {stick.name for stick in sticks if not stick.is_booted}


def await_boot_rom(name: str, booted_name: str, unbooted_before: set[str], seconds: float) -> bool:
    """After a reset, wait until the stick can be opened again. Return false if it never even left the bus."""
    has_left = False
    for _ in _polls(seconds):
        sticks = find_sticks()
        is_booted = any(stick.name == booted_name for stick in sticks)
        unbooted = unbooted_names(sticks)
        if name in unbooted or (has_left and is_booted):  # another program may be quick to boot it
            return True
        has_left |= not is_booted
        if has_left and unbooted - unbooted_before:  # it need not come back where it was
            return True
    return has_left


def reset_abandoned(name: str) -> None:
    """Reset a stick that a program left booted. One that a program still has open cannot be claimed."""
    sticks = find_sticks()
    stick = next((stick for stick in sticks if stick.is_named(name)), None)
    if stick is None:
        raise not_found(name, sticks)
    if not stick.is_booted:
        return
    pipe = Pipe(stick, stick.name)
    try:
        with suppress(DeviceLostError, DeviceTimeoutError):
            for event_id, kind in enumerate((Kind.PING, Kind.RESET), FIRST_EVENT_ID):  # dialect A resets at the first
                pipe.write(HEADER.pack(event_id, DIALECT_B.numbers[kind], b"", 0, 0, ACK), DEADLINES.reset_response)
                pipe.read(_ROM_PACKET_BYTES * 2, DEADLINES.reset_response)
    finally:
        pipe.close()
    unbooted = unbooted_names(sticks)
    if not any(unbooted_names(find_sticks()) - unbooted for _ in _polls(DEADLINES.boot_rom)):
        raise stalled(stick.name, "it to reset", DEADLINES.boot_rom)


def _polls(seconds: float) -> Iterator[None]:
    """Yield at once, then at short intervals, and last when the time is up, however long this thread was held back."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield
        time.sleep(_POLL_SECONDS)
    yield


def _lock_path() -> Path:
    return Path(tempfile.gettempdir(), "ncc-boot.lock")


@contextmanager
def _one_boot_at_a_time() -> Iterator[None]:
    """A booted stick is known only by being new, so two that boot together could be taken for each other.

    That is no reason to fail: without the lock file, or after waiting too long for it, we go ahead.
    """
    with _booting, ExitStack() as cleanup:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                path = _lock_path()
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | (0 if path.exists() else os.O_CREAT)
                descriptor = os.open(path, flags, 0o644)
                cleanup.callback(os.close, descriptor)
                for _ in _polls(DEADLINES.boot_lock):
                    with suppress(BlockingIOError):
                        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
        yield


def _is_wanted(stick: Attached, name: str | None) -> bool:
    return not stick.is_booted and (name is None or stick.is_named(name))


def _discover(name: str | None) -> list[Attached]:
    for _ in _polls(DEADLINES.discovery):
        sticks = find_sticks()
        if any(_is_wanted(stick, name) for stick in sticks):
            return sticks
    raise not_found(name, sticks)


def not_found(name: str | None, sticks: list[Attached]) -> DeviceError:
    names = ", ".join(stick.name for stick in sticks)
    booted = [stick.name for stick in sticks if stick.is_booted]
    if booted:  # a stick changes its name as it boots, so any of these may be the one that is asked for
        which = "every stick is busy" if name is None else f"stick {printable(name)} is busy, or is not attached"
        return DeviceBusyError(
            f"{which}; booted already, by this program or another: {', '.join(booted)}",
            fix=f"close the program that has it; if none does, replug it or run `ncc devices --reset {booted[0]}`",
        )
    if sticks:
        return NoDeviceError(f"there is no stick named '{printable(name or '')}'", fix=f"choose one of {names}")
    return NoDeviceError("no stick is attached", fix='plug one in, or ask for the simulator, the device named "sim"')


def _claim_first(candidates: list[Attached]) -> tuple[Pipe, Firmware]:
    errors = []
    for stick in sorted(candidates, key=lambda stick: not (stick.chip and stick.chip.has_engine)):
        assert stick.chip is not None
        try:
            with ExitStack() as undo:
                pipe = Pipe(stick, stick.name)
                undo.callback(pipe.close)
                firmware = find_firmware(stick.chip)
                undo.pop_all()
            return pipe, firmware
        except (DeviceBusyError, DeviceLostError, DevicePermissionError, FirmwareError) as error:
            errors.append(error)
    raise errors[0]


def _upload(rom: Pipe, image: bytes) -> None:
    with suppress(DeviceLostError):  # the ROM may start the image, and leave the bus, before the last transfer ends
        rom.write(image, DEADLINES.transfer)
        if len(image) % _ROM_PACKET_BYTES == 0:
            rom.write(b"", DEADLINES.transfer)


def _reconnect(name: str, booted_before: set[str], firmware: Firmware) -> Booted:
    refused_at = None
    for _ in _polls(DEADLINES.reappearance):
        busy = None
        sticks = find_sticks()
        names = {stick.name for stick in sticks}
        booted_before &= names
        new = [stick for stick in sticks if stick.is_booted and stick.name not in booted_before]
        for stick in new if name not in names else ():
            try:
                return Booted(Pipe(stick, name), stick.name, firmware)
            except DeviceBusyError as error:  # perhaps another program's, and ours has yet to show
                busy = error
            except DeviceLostError:
                continue  # not yet ready
            except DevicePermissionError:
                refused_at = refused_at or time.monotonic()
                if time.monotonic() - refused_at > DEADLINES.permission:
                    raise
    if busy:
        raise busy
    if name in names:
        raise FirmwareError(
            f"stick {name} did not start the firmware {printable(str(firmware.path))}",
            fix=f"replug it, and check that the image is one for {firmware.chip.name}",
        )
    raise DeviceLostError(
        f"stick {name} was unplugged, or stalled as it booted: it did not reappear in {DEADLINES.reappearance:g} s",
        fix="replug it; a container or virtual machine must also be given the booted stick, USB id 03e7:f63b",
    )
