"""A picture as a network's input: upright, resized to the port, with values from 0 to 255 in RGB order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ncc.compiler.errors import InputError
from ncc.runtime.ports import Port, only_input

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def read_picture(file: IO[bytes], ports: Sequence[Port]) -> dict[str, NDArray[Any]]:
    """Every item of a batch gets the same picture."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise InputError(
            "it is not an .npz or .npy file, and pictures need Pillow", fix="python -m pip install pillow"
        ) from None
    try:
        opened = Image.open(file, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise InputError(f"it is not an .npz or .npy file, nor a picture ({', '.join(_FORMATS)})") from None
    except Image.DecompressionBombError as error:
        raise InputError(f"the picture is too large: {error}") from None
    port = only_input(ports, "a picture")
    is_planar, (height, width, channels) = _geometry(port)

    picture = ImageOps.exif_transpose(opened) or opened
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip rather than scale
        picture = Image.fromarray((np.asarray(picture).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    picture = picture.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(picture).reshape(height, width, channels)
    if is_planar:
        pixels = pixels.transpose(2, 0, 1)
    return {port.name: np.broadcast_to(pixels if len(port.shape) > 2 else pixels[0], port.shape).copy()}


def _geometry(port: Port) -> tuple[bool, tuple[int, int, int]]:
    """Return whether the port is planar, and its height, width and channels."""
    if len(port.shape) in (3, 4) or (len(port.shape) == 2 and 1 not in port.shape):
        first, second, third = (1, *port.shape)[-3:]
        if first in _MODES and not port.layout.endswith("HWC"):
            return True, (second, third, first)
        if third in _MODES:
            return False, (first, second, third)
    raise InputError(f"a picture cannot feed {port}, which is not an image with 1, 3 or 4 channels")
