"""A stick's bulk endpoints, and what the system means when it refuses them.

It talks to pyusb's backend: an inference makes twenty transfers, and `usb.core.Device` doubles the cost of each.
"""

from __future__ import annotations

import errno
import sys
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import usb.util
from usb.core import USBError, USBTimeoutError

from ncc.compiler.errors import DeviceError
from ncc.runtime.driver import Bytes, zeros
from ncc.runtime.errors import DeviceBusyError, DeviceLostError, DevicePermissionError, DeviceTimeoutError
from ncc.runtime.usb.events import MAX_TRANSFER_BYTES
from ncc.runtime.usb.listing import Attached, Listing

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
_DRIVER_FIX = "install the WinUSB driver for the USB ids 03e7:2485 and 03e7:f63b, for example with Zadig"
_POWER_FIX = "replug it; if this recurs, use a short cable or a powered hub"


class HeldError(DeviceBusyError):
    """Windows or macOS says "access": another program has the stick, or the system is still setting it up."""


def check_access(stick: Attached) -> None:
    """Raise what opening the stick would, without disturbing a program that is using it."""
    with _translating(stick.name), closing(Listing()) as listing:
        listing.backend.close_device(listing.backend.open_device(_device_of(stick, listing)))


def _device_of(stick: Attached, listing: Listing) -> Any:
    if stick not in listing.sticks:
        raise USBError("No such device", errno=errno.ENODEV)
    return listing.sticks[stick]


class Pipe:
    """A claimed stick. One thread may read while another writes, and none may do either after `close`.

    `name` is what errors call the stick.
    """

    def __init__(self, stick: Attached, name: str) -> None:
        self.name = name
        self._out = _LINK_OUT
        self._transfer_bytes = MAX_TRANSFER_BYTES
        with _translating(name), ExitStack() as undo:
            self._listing = undo.enter_context(closing(Listing()))
            self._backend = backend = self._listing.backend
            device = _device_of(stick, self._listing)
            self._handle = backend.open_device(device)
            undo.callback(backend.close_device, self._handle)
            if not stick.is_booted:
                self._configure_boot_rom(device)
            elif sys.platform == "linux":  # macOS binds no driver to a stick, and would enumerate it anew
                with suppress(USBError, NotImplementedError):
                    backend.detach_kernel_driver(self._handle, _INTERFACE)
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
            raise _lost(error, self.name) from None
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
            raise _lost(error, self.name) from None
        return transfer if count == size else transfer[:count]

    def close(self) -> None:
        with suppress(USBError):  # it may have left the bus
            self._backend.release_interface(self._handle, _INTERFACE)
        self._backend.close_device(self._handle)
        self._listing.close()


def stalled(name: str, awaited: str, seconds: float, fix: str = _POWER_FIX) -> DeviceTimeoutError:
    return DeviceTimeoutError(f"stick {name} has stalled: waited {seconds:g} s for {awaited}", fix=fix)


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000) + 1  # to libusb, 0 means for ever


@contextmanager
def _translating(name: str) -> Iterator[None]:
    try:
        yield
    except (USBError, NotImplementedError) as error:
        raise _refusal(error, name) from None


def _refusal(error: Exception, name: str) -> DeviceError:
    """Say why a stick that is on the bus cannot be opened."""
    number = getattr(error, "errno", None)
    if isinstance(error, NotImplementedError) or (number == errno.ENOENT and sys.platform == "win32"):
        return DevicePermissionError(f"no permission to open stick {name}: it has no driver", fix=_DRIVER_FIX)
    if number == errno.EACCES and sys.platform in ("win32", "darwin"):
        return _busy(HeldError, name)
    if number == errno.EACCES:
        return DevicePermissionError(f"no permission to open stick {name}", fix=_UDEV_FIX)
    return _busy(DeviceBusyError, name) if number == errno.EBUSY else _lost(error, name)


def _busy(kind: type[DeviceBusyError], name: str) -> DeviceBusyError:
    return kind(f"stick {name} is busy: another program has it open", fix="close that program")


def _lost(error: Exception, name: str) -> DeviceLostError:
    if getattr(error, "errno", None) in (errno.ENODEV, errno.ENOENT):
        return DeviceLostError(f"stick {name} was unplugged, or lost power", fix=_POWER_FIX)
    reason = getattr(error, "strerror", error)
    return DeviceLostError(f"stick {name} was unplugged, or its USB link failed: {reason}", fix=_POWER_FIX)
