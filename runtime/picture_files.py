"""Opening a picture of any usual kind as a viewer shows it: upright, with 8 bits for each channel."""

from __future__ import annotations

import os
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ncc.compiler.errors import InputError
from ncc.compiler.records import NamedTuple

if TYPE_CHECKING:
    from PIL.Image import Image

PictureSource: TypeAlias = "str | os.PathLike[str] | IO[bytes] | Image | NDArray[Any]"

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_HUGE_PIXELS = 2**24
_LEAST_FLOAT_PEAK = 16  # floats that peak between 1 and this would be nearly black as they are, and cannot be 0 to 1


class Opened(NamedTuple):
    """`image` has the mode L, RGB or RGBA. `size` is the picture's own width and height, upright."""

    image: Image
    size: tuple[int, int]
    remark: str  # how deep values were scaled, if they were


def open_picture(source: PictureSource, least_side: int | None = None) -> Opened:
    """With `least_side`, a huge JPEG is decoded at a fraction of its size that keeps so many pixels each way."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise InputError("pictures need Pillow", fix="python -m pip install pillow") from None
    if isinstance(source, np.ndarray):
        image = Image.fromarray(_pixels(source))
    elif isinstance(source, Image.Image):
        image, least_side = source, None
    elif isinstance(source, str | os.PathLike) or hasattr(source, "read"):
        image = _decoded(source)
    else:
        raise InputError(f"expected a path, an open file, a Pillow image or an array, not {type(source).__name__}")

    size = image.size
    if least_side and image.width * image.height > _HUGE_PIXELS:
        image.draft(None, (least_side, least_side))
    upright = ImageOps.exif_transpose(image) or image
    if upright.size != image.size:
        size = size[::-1]

    if upright.mode == "F" or upright.mode.startswith("I"):  # `convert` would clip these rather than scale them
        pixels, remark = _as_bytes(np.asarray(upright))
        return Opened(Image.fromarray(pixels), size, remark)
    is_clear = upright.mode in ("RGBA", "RGBa", "LA", "PA") or "transparency" in upright.info
    mode = "RGBA" if is_clear else "L" if upright.mode == "L" else "RGB"
    return Opened(upright if upright.mode == mode else upright.convert(mode), size, "")


def on_white(image: Image) -> Image:
    """Lay a picture on white, as viewers do, since what lies under a clear pixel is arbitrary and often black."""
    from PIL import Image

    if image.mode != "RGBA":
        return image
    paper = Image.new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    return paper


def _decoded(file: str | os.PathLike[str] | IO[bytes]) -> Image:
    from PIL import Image

    try:
        return Image.open(file, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise InputError(f"it is not an .npz or .npy file, nor a picture ({', '.join(_FORMATS)})") from None
    except Image.DecompressionBombError as error:
        raise InputError(f"the picture is too large: {error}") from None


def _pixels(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise InputError(
            f"a picture's array must be uint8 [height, width] or [height, width, 1, 3 or 4], "
            f"not {array.dtype.name} {list(array.shape)}"
        )
    return array[..., 0] if array.shape[2:] == (1,) else array


def _as_bytes(values: NDArray[Any]) -> tuple[NDArray[np.uint8], str]:
    """Such files do not say which value is white, so take the least of the usual ranges that holds the picture."""
    low, peak, is_float = values.min(), values.max(), values.dtype.kind == "f"
    white = 1 if is_float and peak <= 1 else 255 if peak <= 255 else 0xFFFF
    if not (low >= 0 and peak <= white) or (is_float and (1 < peak < _LEAST_FLOAT_PEAK or peak > 255)):
        raise InputError(
            f"its values run from {low:g} to {peak:g}, so it is unclear which is black and which is white",
            fix="save it with 8 bits a channel, or give the values that the network should see as an .npy",
        )
    pixels = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    return pixels, f"taking {white:,} as white"
