"""Sticks on the USB bus, and their bulk endpoints. The only module that uses pyusb."""

from __future__ import annotations

import errno
import sys
from array import array
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import usb.backend.libusb1
import usb.core
import usb.util

from ncc.backends.myriad.targets import MYRIAD_2, MYRIAD_X, Chip
from ncc.compiler.errors import DeviceError
from ncc.runtime.errors import (
    DeviceBusyError,
    DeviceLostError,
    DevicePermissionError,
    DeviceTimeoutError,
    NoDeviceError,
)
from ncc.runtime.usb.events import MAX_TRANSFER_BYTES

_VENDOR = 0x03E7
_BOOTED_PRODUCT = 0xF63B
_BOOT_ROMS = {0x2485: (MYRIAD_X, "ma2480"), 0x2150: (MYRIAD_2, "ma2450")}
_INTERFACE = 0
_LINK_OUT, _LINK_IN = 0x01, 0x81
_USB_2 = 0x200
_USB_1_TRANSFER_BYTES = 64

UDEV_RULE = (
    'SUBSYSTEM=="usb", ATTRS{idVendor}=="03e7", ATTRS{idProduct}=="2150|2485|f63b", '
    'GROUP="users", MODE="0660", ENV{ID_MM_DEVICE_IGNORE}="1"'
)
_UDEV_FIX = f"""add a udev rule, then log in again and replug the stick:
    echo '{UDEV_RULE}' | sudo tee /etc/udev/rules.d/97-myriad.rules
    sudo udevadm control --reload-rules && sudo udevadm trigger
    sudo usermod -aG users "$USER\""""
_ACCESS_FIX = _UDEV_FIX if sys.platform == "linux" else "close other programs that use it; Windows needs WinUSB for it"
_POWER_FIX = "replug it; if this recurs, use a short cable or a powered hub"


class Attached(NamedTuple):
    """A stick as the bus lists it. Once booted it is a new device, often on another bus, that names no chip."""

    name: str  # as Intel's tools have it, such as 1.5-ma2480; a booted stick has no suffix
    chip: Chip | None
    device: Any

    @property
    def is_booted(self) -> bool:
        return self.chip is None

    def is_named(self, name: str) -> bool:
        return name.removesuffix("-") in (self.name, self.name.partition("-")[0])


@cache
def _backend() -> Any:
    """The system's libusb comes first, because it is the one that follows udev."""
    backend = usb.backend.libusb1.get_backend()
    if backend is None:
        with suppress(ImportError):
            import libusb_package

            backend = usb.backend.libusb1.get_backend(find_library=libusb_package.find_library)
    if backend is None:
        raise NoDeviceError(
            "libusb 1.0 is missing, or cannot start because this system shows no USB bus",
            fix="sudo apt install libusb-1.0-0, or python -m pip install libusb-package; "
            "a container also needs /dev/bus/usb",
        )
    return backend


def find_sticks() -> list[Attached]:
    """List every Myriad device, booted or not, without opening any."""
    try:
        devices = list(usb.core.find(find_all=True, backend=_backend(), idVendor=_VENDOR))
    except usb.core.USBError as error:
        raise NoDeviceError(f"cannot list the USB devices: {error.strerror}") from None
    sticks = []
    for device in devices:
        place = ".".join(map(str, (device.bus, *(device.port_numbers or [device.address]))))
        if device.idProduct == _BOOTED_PRODUCT:
            sticks.append(Attached(place, None, device))
        elif device.idProduct in _BOOT_ROMS:
            chip, suffix = _BOOT_ROMS[device.idProduct]
            sticks.append(Attached(f"{place}-{suffix}", chip, device))
    return sorted(sticks, key=lambda stick: stick.name)


def check_access(stick: Attached) -> None:
    """Raise what opening the stick would, without disturbing a program that is using it."""
    try:
        stick.device.get_active_configuration()
    except usb.core.USBError as error:
        if error.errno == errno.EACCES:
            raise _translated(error, stick.name) from None
    finally:
        usb.util.dispose_resources(stick.device)


class Pipe:
    """A claimed stick. One thread may read while another writes. `name` is what errors call the stick."""

    def __init__(self, stick: Attached, name: str) -> None:
        self.name = name
        self._device = stick.device
        self._out = _LINK_OUT
        self._transfer_bytes = MAX_TRANSFER_BYTES
        try:
            if stick.is_booted:
                with suppress(usb.core.USBError, NotImplementedError):
                    self._device.detach_kernel_driver(_INTERFACE)
            else:
                self._configure_boot_rom()
            usb.util.claim_interface(self._device, _INTERFACE)
        except (usb.core.USBError, NotImplementedError) as error:
            self.close()
            raise _translated(error, name) from None

    def _configure_boot_rom(self) -> None:
        self._device.set_configuration(1)
        for endpoint in reversed(self._device.get_active_configuration()[_INTERFACE, 0].endpoints()):
            is_out = usb.util.endpoint_direction(endpoint.bEndpointAddress) == usb.util.ENDPOINT_OUT
            if is_out and usb.util.endpoint_type(endpoint.bmAttributes) == usb.util.ENDPOINT_TYPE_BULK:
                self._out = endpoint.bEndpointAddress
        if self._device.bcdUSB < _USB_2:
            self._transfer_bytes = _USB_1_TRANSFER_BYTES

    def write(self, data: bytes | bytearray, seconds: float) -> None:
        """Send all of `data`, each transfer within `seconds`. No data makes a zero-length packet."""
        view = memoryview(data)
        while True:
            transfer = array("B")  # pyusb would copy a memoryview byte by byte
            transfer.frombytes(view[: self._transfer_bytes])
            try:
                sent = self._device.write(self._out, transfer, _milliseconds(seconds))
            except usb.core.USBTimeoutError:
                sent = 0
            except usb.core.USBError as error:
                raise _translated(error, self.name) from None
            if sent < len(transfer):  # how pyusb reports a timeout that came after some progress
                raise stalled(self.name, "it to accept data", seconds)
            view = view[sent:]
            if not view:
                return

    def read(self, size: int, seconds: float) -> array[int] | bytes:
        """Return up to `size` bytes: none after a timeout or a zero-length packet."""
        try:
            return self._device.read(_LINK_IN, size, _milliseconds(seconds))
        except usb.core.USBTimeoutError:
            return b""
        except usb.core.USBError as error:
            raise _translated(error, self.name) from None

    def close(self) -> None:
        usb.util.dispose_resources(self._device)


def stalled(name: str, awaited: str, seconds: float, fix: str = _POWER_FIX) -> DeviceTimeoutError:
    return DeviceTimeoutError(f"stick {name} has stalled: waited {seconds:g} s for {awaited}", fix=fix)


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))  # to libusb, 0 means for ever


def _translated(error: Exception, name: str) -> DeviceError:
    number = getattr(error, "errno", None)
    if number == errno.EACCES or isinstance(error, NotImplementedError):
        return DevicePermissionError(f"no permission to open stick {name}", fix=_ACCESS_FIX)
    if number == errno.EBUSY:
        return DeviceBusyError(f"stick {name} is busy: another program has it open", fix="close that program")
    if number in (errno.ENODEV, errno.ENOENT):
        return DeviceLostError(f"stick {name} was unplugged, or lost power", fix=_POWER_FIX)
    reason = getattr(error, "strerror", error)
    return DeviceLostError(f"stick {name} was unplugged, or its USB link failed: {reason}", fix=_POWER_FIX)
