"""The Myriad devices that libusb sees."""

from __future__ import annotations

import sys
from contextlib import closing, suppress
from typing import Any, NamedTuple

import usb.backend.libusb1
from usb.core import USBError

from ncc.backends.myriad.format import MYRIAD_2, MYRIAD_X, Chip
from ncc.runtime.errors import NoDeviceError
from ncc.runtime.usb.locks import ThreadLock

_VENDOR = 0x03E7
_BOOTED_PRODUCT = 0xF63B
_BOOT_ROMS = {0x2485: (MYRIAD_X, "ma2480"), 0x2150: (MYRIAD_2, "ma2450")}
_FLASH_BOOTED_PRODUCTS = (0xF63C, 0xF63D)  # an OAK camera's bootloader, and the program that it has started
_SONAME = "libusb-1.0.so.0"
_LIBUSB_FIXES = {
    "win32": "python -m pip install libusb-package; Windows on ARM has no such wheel, so put libusb-1.0.dll on PATH",
    "darwin": "python -m pip install libusb-package, or brew install libusb",
}
_LINUX_LIBUSB_FIX = (
    "sudo apt install libusb-1.0-0, or python -m pip install libusb-package; a container also needs /dev/bus/usb"
)
_loading = ThreadLock()  # two threads could each start libusb, and pyusb would shut down the first one's


class Attached(NamedTuple):
    """A stick as the bus lists it. Once booted it is a new device, often on another bus, that names no chip."""

    name: str  # as Intel's tools have it, such as 1.5-ma2480; a booted stick has no suffix
    chip: Chip | None

    @property
    def is_booted(self) -> bool:
        return self.chip is None

    def is_named(self, name: str) -> bool:
        return name.removesuffix("-") in (self.name, self.name.partition("-")[0])


class Listing:
    """One look at the bus, which opens no device. `sticks` gives the backend's device for each, until `close`.

    On Linux, libusb scans the bus when a context starts, and relies on udev's events from then on. A container gets
    none, so there every listing has a context of its own.
    """

    def __init__(self) -> None:
        self.backend = shared = _shared_backend()
        self.sticks: dict[Attached, Any] = {}
        self.cameras: list[str] = []  # the places of OAK cameras that have booted from their flash
        self._has_context = sys.platform == "linux" and isinstance(shared, usb.backend.libusb1._LibUSB)
        try:
            if self._has_context:
                self.backend = type(shared)(shared.lib)
            self._devices = list(self.backend.enumerate_devices())
        except USBError as error:
            raise NoDeviceError(f"cannot list the USB devices: {error.strerror}") from None
        for device in self._devices:
            with suppress(USBError):  # it has just left the bus
                self._add(device, self.backend.get_device_descriptor(device))

    def close(self) -> None:
        """A device must be freed before its context, which the collector would not see to."""
        if self._has_context:
            for resource in (*self._devices, self.backend):
                resource.finalize()

    def _add(self, device: Any, about: Any) -> None:
        if about.idVendor != _VENDOR:
            return
        place = ".".join(map(str, (about.bus, *(about.port_numbers or [about.port_number or about.address]))))
        if about.idProduct == _BOOTED_PRODUCT:
            self.sticks[Attached(place, None)] = device
        elif about.idProduct in _BOOT_ROMS:
            chip, suffix = _BOOT_ROMS[about.idProduct]
            self.sticks[Attached(f"{place}-{suffix}", chip)] = device
        elif about.idProduct in _FLASH_BOOTED_PRODUCTS:
            self.cameras.append(place)


def find_sticks() -> list[Attached]:
    """List every stick, booted or not. An OAK camera that has no program in its flash counts as one."""
    with closing(Listing()) as listing:
        return sorted(listing.sticks, key=lambda stick: stick.name)


def find_flash_booted_cameras() -> list[str]:
    with closing(Listing()) as listing:
        return sorted(listing.cameras)


def _shared_backend() -> Any:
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
            fix=_LIBUSB_FIXES.get(sys.platform, _LINUX_LIBUSB_FIX),
        )
    return backend
