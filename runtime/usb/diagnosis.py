"""What is attached, and everything that keeps it from working. No stick is booted or claimed."""

from __future__ import annotations

from dataclasses import dataclass, field

from ncc.backends.myriad.format import MYRIAD_X
from ncc.compiler.errors import DeviceError
from ncc.runtime.errors import DeviceBusyError, DeviceLostError
from ncc.runtime.usb.boot import FLASH_BOOTED, not_found
from ncc.runtime.usb.bus import check_access
from ncc.runtime.usb.firmware import Firmware, find_firmware
from ncc.runtime.usb.listing import Attached, find_flash_booted_cameras, find_sticks

_READY = "ready"


@dataclass
class Diagnosis:
    sticks: list[tuple[str, str, str]] = field(default_factory=list)  # name, chip and state
    firmware: list[Firmware] = field(default_factory=list)
    faults: list[DeviceError] = field(default_factory=list)

    @property
    def is_ready(self) -> bool:
        return any(state == _READY for *_, state in self.sticks)


def diagnose() -> Diagnosis:
    found = Diagnosis()
    sticks, cameras = [], []
    try:
        sticks, cameras = find_sticks(), find_flash_booted_cameras()
        if all(stick.is_booted for stick in sticks):
            raise not_found(None, sticks)
    except DeviceError as error:
        found.faults.append(error)
    for chip in dict.fromkeys(stick.chip for stick in sticks if stick.chip) or [MYRIAD_X]:
        try:
            found.firmware.append(find_firmware(chip))
        except DeviceError as error:
            found.faults.append(error)
    for stick in sticks:
        found.sticks.append((stick.name, stick.chip.name if stick.chip else "Myriad", _state(stick, found)))
    found.sticks += [(place, MYRIAD_X.name, f"{FLASH_BOOTED}: for DepthAI only") for place in cameras]
    return found


def _state(stick: Attached, found: Diagnosis) -> str:
    try:
        check_access(stick)
    except DeviceBusyError:
        return "busy: another program has it open"
    except DeviceLostError:
        return "listed, but gone or not passed to this container"
    except DeviceError as error:
        if all(fault.fix != error.fix for fault in found.faults):
            found.faults.append(error)
        return "no permission"
    if stick.is_booted:
        return "busy: booted by a program, or an OAK camera in use"
    return _READY if any(firmware.chip is stick.chip for firmware in found.firmware) else "no firmware"
