"""Between the boot ROM and running firmware: choose a stick, upload the image, and find the stick again."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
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
from ncc.runtime.usb.bus import HeldError, Pipe, stalled
from ncc.runtime.usb.deadlines import DEADLINES, polls
from ncc.runtime.usb.events import ACK, DIALECT_B, FIRST_EVENT_ID, HEADER, Kind
from ncc.runtime.usb.firmware import Firmware, find_firmware
from ncc.runtime.usb.listing import Attached, find_flash_booted_cameras, find_sticks
from ncc.runtime.usb.locks import one_boot_at_a_time

FLASH_BOOTED = "an OAK camera that has booted from its flash"
_ROM_PACKET_BYTES = 512
_QUIET_SECONDS = 3.0  # a longer wait for access is announced
_NOT_YET = (DevicePermissionError, HeldError)  # a device is listed before udev or Windows has set it up


class Booted(NamedTuple):
    pipe: Pipe  # it keeps the name of the boot ROM, which is the one that the user knows
    booted_name: str
    firmware: Firmware


def boot(name: str | None) -> Booted:
    """Boot the stick of this name, or the first that can be had."""
    with one_boot_at_a_time():
        sticks, rom, firmware = _claim_when_allowed(name)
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
    for _ in polls(seconds):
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
    if not any(unbooted_names(find_sticks()) - unbooted for _ in polls(DEADLINES.boot_rom)):
        raise stalled(stick.name, "it to reset", DEADLINES.boot_rom)


def _is_wanted(stick: Attached, name: str | None) -> bool:
    return not stick.is_booted and (name is None or stick.is_named(name))


def _discover(name: str | None) -> list[Attached]:
    for _ in polls(DEADLINES.discovery):
        sticks = find_sticks()
        if any(_is_wanted(stick, name) for stick in sticks):
            return sticks
    raise not_found(name, sticks)


def not_found(name: str | None, sticks: list[Attached]) -> DeviceError:
    names = ", ".join(stick.name for stick in sticks)
    booted = [stick.name for stick in sticks if stick.is_booted]
    cameras = [place for place in find_flash_booted_cameras() if not sticks or place == name]
    if cameras:
        return NoDeviceError(
            f"{'' if sticks else 'no stick is attached; '}{cameras[0]} is {FLASH_BOOTED}",
            fix="compile with --target oak, and load the blob with DepthAI",
        )
    if booted:  # a stick changes its name as it boots, so any of these may be the one that is asked for
        which = "every stick is busy" if name is None else f"stick {printable(name)} is busy, or is not attached"
        return DeviceBusyError(
            f"{which}; booted already, by this program or another: {', '.join(booted)}",
            fix=f"close the program that has it; if none does, replug it or run `ncc devices --reset {booted[0]}`",
        )
    if sticks:
        return NoDeviceError(f"there is no stick named '{printable(name or '')}'", fix=f"choose one of {names}")
    return NoDeviceError("no stick is attached", fix='plug one in, or ask for the simulator, the device named "sim"')


def _claim_when_allowed(name: str | None) -> tuple[list[Attached], Pipe, Firmware]:
    """Return the sticks on the bus, the boot ROM of one of them, and its firmware."""
    announce_at: float | None = time.monotonic() + _QUIET_SECONDS
    for _ in polls(DEADLINES.permission):
        sticks = _discover(name)
        try:
            return sticks, *_claim_first([stick for stick in sticks if _is_wanted(stick, name)])
        except _NOT_YET as error:
            refusal = error
        if announce_at and time.monotonic() > announce_at:
            announce_at = None
            log = logging.getLogger("ncc.runtime")
            log.warning(
                "%s; trying for %g s, as the system may be setting it up", refusal.message, DEADLINES.permission
            )
    raise refusal


def _claim_first(candidates: list[Attached]) -> tuple[Pipe, Firmware]:
    errors = []
    for stick in sorted(candidates, key=lambda stick: not (stick.chip and stick.chip.has_engine)):
        assert stick.chip is not None
        try:
            firmware = find_firmware(stick.chip)
            return Pipe(stick, stick.name), firmware
        except (DeviceBusyError, DeviceLostError, DevicePermissionError, FirmwareError) as error:
            errors.append(error)
    raise next((error for error in errors if isinstance(error, _NOT_YET)), errors[0])


def _upload(rom: Pipe, image: bytes) -> None:
    with suppress(DeviceLostError):  # the ROM may start the image, and leave the bus, before the last transfer ends
        rom.write(image, DEADLINES.transfer)
        if len(image) % _ROM_PACKET_BYTES == 0:
            rom.write(b"", DEADLINES.transfer)


def _reconnect(name: str, booted_before: set[str], firmware: Firmware) -> Booted:
    for _ in polls(DEADLINES.reappearance):
        refusal = None
        sticks = find_sticks()
        names = {stick.name for stick in sticks}
        booted_before &= names
        new = [stick for stick in sticks if stick.is_booted and stick.name not in booted_before]
        for stick in new if name not in names else ():
            try:
                return Booted(Pipe(stick, name), stick.name, firmware)
            except (DeviceBusyError, DevicePermissionError) as error:  # another program's, or not yet set up
                refusal = error
            except DeviceLostError:
                continue  # not yet ready
    if refusal:
        raise refusal
    if name in names:
        raise FirmwareError(
            f"stick {name} did not start the firmware {printable(str(firmware.path))}",
            fix=f"replug it, and check that the image is one for {firmware.chip.name}",
        )
    raise DeviceLostError(
        f"stick {name} was unplugged, or stalled as it booted: it did not reappear in {DEADLINES.reappearance:g} s",
        fix="replug it; a virtual machine must also be given the booted stick, USB id 03e7:f63b, and a container needs "
        "-v /dev/bus/usb:/dev/bus/usb --device-cgroup-rule='c 189:* rmw'",
    )
