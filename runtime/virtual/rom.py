"""What the boot ROM makes of a firmware image."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

_WATCHDOG_PATCH = bytes.fromhex("9800002080")
_DDR_PATCH = bytes.fromhex("98000c2070")
_DIALECT_OF_DDR_MARKER = {"bad0e90070": "B", "baec000070": "B", "ba78e90070": "A"}


@dataclass(frozen=True)
class Image:
    """An uploaded image. A patch that is missing or misplaced reads as None."""

    sha256: str  # without the patches
    watchdog: int | None
    ddr_type: int | None
    dialect: str | None  # None when the image has no marker that a release is known by


def read_image(image: bytes) -> Image:
    image, watchdog = _remove_patch(image, _WATCHDOG_PATCH, before=b"\xa4")
    ddr_type = dialect = None
    for marker, its_dialect in _DIALECT_OF_DDR_MARKER.items():
        if bytes.fromhex(marker) in image:
            image, ddr_type = _remove_patch(image, _DDR_PATCH, before=bytes.fromhex(marker))
            dialect = its_dialect
            break
    return Image(hashlib.sha256(image).hexdigest(), watchdog, ddr_type, dialect)


def _remove_patch(image: bytes, patch: bytes, before: bytes) -> tuple[bytes, int | None]:
    """Take out `patch` and the value byte that follows it, if they stand just before the last `before`."""
    end = image.rfind(before)
    start = end - len(patch) - 1
    if start < 0 or not image.startswith(patch, start):
        return image, None
    return image[:start] + image[end:], image[end - 1]
