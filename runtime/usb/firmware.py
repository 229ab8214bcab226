"""Intel's firmware: where it is kept, which releases we know, and the patches that a host applies before a boot."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from ncc.backends.myriad.format import FORMAT_6, MYRIAD_2, MYRIAD_X, Chip, Format
from ncc.compiler.errors import printable
from ncc.runtime.errors import FirmwareError
from ncc.runtime.usb.events import DIALECT_A, DIALECT_B, Dialect

OVERRIDE = "NCC_FIRMWARE"
FILE_NAMES = {MYRIAD_X: "usb-ma2x8x.mvcmd", MYRIAD_2: "usb-ma2450.mvcmd"}
MAX_IMAGE_BYTES = 64 * 2**20  # Intel's have a little over 2 MB

# OpenVINO's releases of the Myriad X image, by SHA-256.
_RELEASES = {
    "faf33388b88708177a358fcb4704eba04b1cf9e88d6a047f90c833d686140a2e": "2021.4.2",
    "bda2fa65bb3bac7cfae0371e50d52d7109546dc05142d2c3aa2a4b325bbd7773": "2021.4.1",
    "10628b9a9c313d531cb11f5617d30ecd16b19141a034b05aecca38ac0381b535": "2021.4.0",
    "effb0d75e6058fee17827b609404a85d50dcfb384e9fdd4e7dc6867ca09e498c": "2021.3.0",
    "214547e98c3418d591bf9e8c1c9839d75859c844d459459867bf078f8a3e4206": "2021.2",
}
_MYRIAD_2_RELEASES = {"0b068c61eaf25959b2e5b66f4ba8c4de4bf4215cdf02fce30ffdb6b9a7fe13d5": "2020.3.2"}
# The command before which the DDR patch goes. It changed with the dialect, so it also tells an unknown image's.
_MARKER_2021_4_2, _EARLIER_MARKER = bytes.fromhex("bad0e90070"), bytes.fromhex("ba78e90070")
_MARKER_2022 = bytes.fromhex("baec000070")
_DDR_MARKERS = {_MARKER_2021_4_2: DIALECT_B, _EARLIER_MARKER: DIALECT_A, _MARKER_2022: DIALECT_B}
_DDR_AUTOMATIC = bytes.fromhex("98000c207000")
_WATCHDOG_ON = bytes.fromhex("980000208001")
_JUMP = b"\xa4"
_INSTALL = {MYRIAD_X: "run `ncc firmware install`", MYRIAD_2: "run `ncc firmware install --target ncs`"}


class Firmware(NamedTuple):
    chip: Chip
    path: Path
    image: bytes

    def __str__(self) -> str:
        release = f"OpenVINO {self.release}" if self.release else "unchecked"
        return f"{printable(str(self.path))} ({self.chip.name}, {release})"

    @property
    def release(self) -> str | None:
        return release_of(self.image, self.chip)

    @property
    def formats(self) -> tuple[Format, ...]:
        """The formats worth offering it. ncc 0.1 cached any image for Myriad 2, and asked for one that runs 6.0."""
        may_run_6 = self.chip is MYRIAD_2 and self.release is None and self.path.parent == cache_folder()
        return (self.chip.format, FORMAT_6) if may_run_6 else (self.chip.format,)

    @property
    def has_async_dma(self) -> bool:
        """Of the hosts for Myriad 2, only 2020.3.2's sends the command."""
        return self.chip is MYRIAD_X or self.release is not None

    @property
    def dialect(self) -> Dialect:
        if self.chip is MYRIAD_2:
            return DIALECT_A
        return _DDR_MARKERS.get(self._ddr_marker(), DIALECT_B)

    def patched(self) -> bytes:
        """Return what to upload. Like Intel's host, this leaves out a patch whose place is not in the image."""
        if self.chip is MYRIAD_2:
            return self.image
        return _insert(_insert(self.image, _WATCHDOG_ON, _JUMP), _DDR_AUTOMATIC, self._ddr_marker())

    def _ddr_marker(self) -> bytes:
        if release := self.release:
            return _MARKER_2021_4_2 if release == "2021.4.2" else _EARLIER_MARKER
        return next((marker for marker in _DDR_MARKERS if marker in self.image), b"")


def _insert(image: bytes, patch: bytes, before_last: bytes) -> bytes:
    place = image.rfind(before_last) if before_last else -1
    return image if place < 0 else image[:place] + patch + image[place:]


def release_of(image: bytes, chip: Chip) -> str | None:
    return (_MYRIAD_2_RELEASES if chip is MYRIAD_2 else _RELEASES).get(hashlib.sha256(image).hexdigest())


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path("~/.cache").expanduser()
    return Path(base, "ncc", "firmware", "v1")


def find_firmware(chip: Chip) -> Firmware:
    """Return the image that NCC_FIRMWARE names, whatever it holds, or else the installed one."""
    if override := os.environ.get(OVERRIDE):
        return Firmware(chip, Path(override), read_image(Path(override), fix=f"correct or unset {OVERRIDE}"))
    path = cache_folder() / FILE_NAMES[chip]
    if not path.exists():
        stick = "first-generation stick" if chip is MYRIAD_2 else "stick"
        raise FirmwareError(f"the {stick}'s firmware is not installed", fix=_INSTALL[chip])
    firmware = Firmware(chip, path, read_image(path, fix=_INSTALL[chip]))
    if chip is MYRIAD_X and firmware.release is None:
        raise FirmwareError(f"the firmware {printable(str(path))} is damaged: its hash is wrong", fix=_INSTALL[chip])
    return firmware


def read_image(path: Path, fix: str | None = None) -> bytes:
    try:
        with path.open("rb") as file:
            image = file.read(MAX_IMAGE_BYTES + 1)
    except OSError as error:
        raise FirmwareError(f"cannot read the firmware {printable(str(path))}: {error.strerror}", fix=fix) from None
    if not 0 < len(image) <= MAX_IMAGE_BYTES:
        raise FirmwareError(
            f"{printable(str(path))} is not firmware: it is {'too large' if image else 'empty'}", fix=fix
        )
    return image
