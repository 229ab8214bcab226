"""Sticks on the USB bus, and their bulk endpoints. The only module that uses pyusb.

It talks to pyusb's backend: an inference makes twenty transfers, and `usb.core.Device` doubles the cost of each.
"""

from __future__ import annotations

import errno
import sys
import threading
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import usb.backend.libusb1
import usb.util
from usb.core import USBError, USBTimeoutError

from ncc.backends.myriad.format import MYRIAD_2, MYRIAD_X, Chip
from ncc.compiler.errors import DeviceError
from ncc.runtime.driver import Bytes, zeros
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
_SONAME = "libusb-1.0.so.0"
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
_loading = threading.Lock()  # two threads could each start libusb, and pyusb would shut down the first one's


class Attached(NamedTuple):
    """A stick as the bus lists it. Once booted it is a new device, often on another bus, that names no chip."""

    name: str  # as Intel's tools have it, such as 1.5-ma2480; a booted stick has no suffix
    chip: Chip | None
    device: Any  # the backend's

    @property
    def is_booted(self) -> bool:
        return self.chip is None

    def is_named(self, name: str) -> bool:
        return name.removesuffix("-") in (self.name, self.name.partition("-")[0])


def _backend() -> Any:
    """The system's libusb comes first, because it is the one that follows udev."""
    get_backend = usb.backend.libusb1.get_backend
    with _loading:
        # pyusb's search needs ldconfig's cache or a compiler. The loader also finds it on LD_LIBRARY_PATH without them.
        backend = get_backend() or get_backend(find_library=lambda _: _SONAME)
        if backend is None:
            with suppress(ImportError):
                import libusb_package

                backend = get_backend(find_library=libusb_package.find_library)
    if backend is None:
        raise NoDeviceError(
            "libusb 1.0 is missing, or cannot start because this system shows no USB bus",
            fix="sudo apt install libusb-1.0-0, or python -m pip install libusb-package; "
            "a container also needs /dev/bus/usb",
        )
    return backend


def find_sticks() -> list[Attached]:
    """List every Myriad device, booted or not, without opening any."""
    backend = _backend()
    try:
        devices = list(backend.enumerate_devices())
    except USBError as error:
        raise NoDeviceError(f"cannot list the USB devices: {error.strerror}") from None
    sticks = []
    for device in devices:
        try:
            about = backend.get_device_descriptor(device)
        except USBError:  # it has just left the bus
            continue
        place = ".".join(map(str, (about.bus, *(about.port_numbers or [about.port_number or about.address]))))
        if about.idVendor == _VENDOR and about.idProduct == _BOOTED_PRODUCT:
            sticks.append(Attached(place, None, device))
        elif about.idVendor == _VENDOR and about.idProduct in _BOOT_ROMS:
            chip, suffix = _BOOT_ROMS[about.idProduct]
            sticks.append(Attached(f"{place}-{suffix}", chip, device))
    return sorted(sticks, key=lambda stick: stick.name)


def check_access(stick: Attached) -> None:
    """Raise `DevicePermissionError` if opening the stick would, without disturbing a program that is using it."""
    backend = _backend()
    with suppress(DeviceBusyError, DeviceLostError), _translating(stick.name):
        backend.close_device(backend.open_device(stick.device))


class Pipe:
    """A claimed stick. One thread may read while another writes, and none may do either after `close`.

    `name` is what errors call the stick.
    """

    def __init__(self, stick: Attached, name: str) -> None:
        self.name = name
        self._backend = backend = _backend()
        self._out = _LINK_OUT
        self._transfer_bytes = MAX_TRANSFER_BYTES
        with _translating(name), ExitStack() as undo:
            self._handle = backend.open_device(stick.device)
            undo.callback(backend.close_device, self._handle)
            if stick.is_booted:
                with suppress(USBError, NotImplementedError):
                    backend.detach_kernel_driver(self._handle, _INTERFACE)
            else:
                self._configure_boot_rom(stick.device)
            backend.claim_interface(self._handle, _INTERFACE)
            undo.pop_all()

    def _configure_boot_rom(self, device: Any) -> None:
        backend = self._backend
        backend.set_configuration(self._handle, 1)
        for index in reversed(range(backend.get_interface_descriptor(device, _INTERFACE, 0, 0).bNumEndpoints)):
            endpoint = backend.get_endpoint_descriptor(device, index, _INTERFACE, 0, 0)
            is_out = usb.util.endpoint_direction(endpoint.bEndpointAddress) == usb.util.ENDPOINT_OUT
            if is_out and usb.util.endpoint_type(endpoint.bmAttributes) == usb.util.ENDPOINT_TYPE_BULK:
                self._out = endpoint.bEndpointAddress
        if backend.get_device_descriptor(device).bcdUSB < _USB_2:
            self._transfer_bytes = _USB_1_TRANSFER_BYTES

    def write(self, data: bytes | Bytes, seconds: float) -> None:
        """Send all of `data`, each transfer within `seconds`. No data makes a zero-length packet."""
        size, step = len(data), self._transfer_bytes
        if size > step:
            for start in range(0, size, step):
                self.write(data[start : start + step], seconds)
            return
        transfer = array("B", data) if isinstance(data, bytes) else data
        try:
            sent = self._backend.bulk_write(self._handle, self._out, _INTERFACE, transfer, _milliseconds(seconds))
        except USBTimeoutError:
            sent = 0
        except USBError as error:
            raise _translated(error, self.name) from None
        if sent < size:  # how pyusb reports a timeout that came after some progress
            raise stalled(self.name, "it to accept data", seconds)

    def read(self, size: int, seconds: float) -> Bytes:
        """Return up to `size` bytes: none after a timeout or a zero-length packet."""
        transfer = zeros(size)
        try:
            count = self._backend.bulk_read(self._handle, _LINK_IN, _INTERFACE, transfer, _milliseconds(seconds))
        except USBTimeoutError:
            count = 0
        except USBError as error:
            raise _translated(error, self.name) from None
        return transfer if count == size else transfer[:count]

    def close(self) -> None:
        with suppress(USBError):  # it may have left the bus
            self._backend.release_interface(self._handle, _INTERFACE)
        self._backend.close_device(self._handle)


def stalled(name: str, awaited: str, seconds: float, fix: str = _POWER_FIX) -> DeviceTimeoutError:
    return DeviceTimeoutError(f"stick {name} has stalled: waited {seconds:g} s for {awaited}", fix=fix)


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000) + 1  # to libusb, 0 means for ever


@contextmanager
def _translating(name: str) -> Iterator[None]:
    try:
        yield
    except (USBError, NotImplementedError) as error:  # the latter is Windows, when it has no driver for the stick
        raise _translated(error, name) from None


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
