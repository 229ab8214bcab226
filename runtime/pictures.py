"""A picture as a network's input: of the port's size, layout and order of colours, with values from 0 to 255."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ncc.backends.myriad.format.description import ColourOrder, Description, ResizeRule
from ncc.compiler.errors import InputError, UsageError, printable
from ncc.compiler.records import NamedTuple, frozen
from ncc.runtime.files import reading
from ncc.runtime.picture_files import PictureSource, on_white, open_picture
from ncc.runtime.ports import BytePairPort, Port, only_input

if TYPE_CHECKING:
    from PIL.Image import Image

RESIZED = {"stretch": "stretched", "crop": "cropped", "letterbox": "letterboxed"}

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels
_LETTERBOX_GREY = "rgb(114, 114, 114)"  # what YOLO is trained with
_DRAFT_MARGIN = 4  # times the input's size that a huge JPEG keeps, so that resizing hides how it was decoded


class Described(Protocol):
    """A `Network`, a `Blob`, or whatever else has input ports and says how to feed them."""

    @property
    def inputs(self) -> Sequence[Port]: ...

    @property
    def description(self) -> Description: ...


class Geometry(NamedTuple):
    is_planar: bool
    height: int
    width: int
    channels: int


@frozen(eq=False)
class PreparedPicture:
    """`array` feeds the input `name`, and `infer` takes this object in its place. `str` says how it was made.

    Sizes are width and height. A point of the upright picture lies at `point * scale + offset` in the input.
    """

    name: str
    array: NDArray[np.uint8]
    size: tuple[int, int]
    scale: tuple[float, float]
    offset: tuple[float, float]
    order: ColourOrder | None  # None for a grey input
    resize: ResizeRule
    summary: str

    def to_picture(self, coordinates: ArrayLike) -> NDArray[np.float32]:
        """Map input pixels to the picture's own. The last axis holds x, y pairs, as a point or a box does."""
        values = np.asarray(coordinates, np.float32)
        if not values.ndim or values.shape[-1] % 2:
            raise InputError(f"the last axis must hold pairs of x and y, and the shape is {list(values.shape)}")
        pairs = values.shape[-1] // 2
        return ((values - np.tile(self.offset, pairs)) / np.tile(self.scale, pairs)).astype(np.float32)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.array.astype(dtype or self.array.dtype, copy=bool(copy))

    def __str__(self) -> str:
        return self.summary


def prepare_picture(
    network: Described,
    picture: PictureSource,
    *,
    input: str | None = None,
    input_order: ColourOrder | None = None,
    resize: ResizeRule | None = None,
) -> PreparedPicture:
    """Prepare a picture for a `Network` or a `Blob` as `ncc run` does. Every item of a batch gets the same one.

    `picture` is a path, an open file, a Pillow image, or an RGB or grey array of bytes. `input` names the port where
    there are several. `input_order` and `resize` override what the blob says, or else "rgb" and "stretch".
    """
    with reading(picture if isinstance(picture, str | os.PathLike) else "the picture"):
        return fit_picture(network, picture, input, input_order, resize)


def fit_picture(
    network: Described,
    picture: PictureSource,
    input: str | None,
    input_order: ColourOrder | None,
    resize: ResizeRule | None,
) -> PreparedPicture:
    """Do the work of `prepare_picture`, for a caller who reports a damaged file by its own name."""
    port = _named(network.inputs, input)
    said = network.description.input(port.name)
    order, rule = input_order or said.order or "rgb", resize or said.resize or "stretch"
    for keyword, value, choices in (("input_order", order, ColourOrder), ("resize", rule, ResizeRule)):
        if value not in get_args(choices):
            raise UsageError(f"{keyword} must be {' or '.join(map(repr, get_args(choices)))}, not {value!r}")
    return _prepare(port, picture, order, rule, -128 if said.signed_bytes else 0)


def geometry_of(port: Port) -> Geometry | None:
    """Return how a port holds a picture, or None if it cannot."""
    if isinstance(port, BytePairPort):  # a picture's bytes would be taken for halves of numbers
        return None
    if len(port.shape) in (3, 4) or (len(port.shape) == 2 and 1 not in port.shape):
        first, second, third = (1, *port.shape)[-3:]
        if first in _MODES and not port.layout.endswith("HWC"):
            return Geometry(True, second, third, first)
        if third in _MODES:
            return Geometry(False, first, second, third)
    return None


def _named(ports: Sequence[Port], name: str | None) -> Port:
    if name is None:
        return only_input(ports, "a picture")
    for port in ports:
        if port.name == name:
            return port
    raise InputError(f"there is no input {printable(repr(name))}; the network has {', '.join(map(str, ports))}")


def _prepare(port: Port, source: PictureSource, order: ColourOrder, rule: ResizeRule, black: int) -> PreparedPicture:
    geometry = geometry_of(port)
    opened = open_picture(source, geometry and _DRAFT_MARGIN * max(geometry.height, geometry.width))
    if geometry is None:
        raise InputError(f"a picture cannot feed {port}, which is not an image with 1, 3 or 4 channels")
    is_planar, height, width, channels = geometry
    is_flattened = opened.image.mode == "RGBA" and channels != 4
    image = on_white(opened.image) if is_flattened else opened.image
    if image.mode != _MODES[channels]:
        image = image.convert(_MODES[channels])

    scale, offset = _placement(opened.size, (width, height), rule)
    pixels = np.asarray(_fitted(image, opened.size, (width, height), scale, offset)).reshape(height, width, channels)
    if order == "bgr" and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    if is_planar:
        pixels = pixels.transpose(2, 0, 1)
    array = np.broadcast_to(pixels if len(port.shape) > 2 else pixels[0], port.shape).copy()
    if black:
        array = array.astype(np.int32) + black

    colours = "grey" if channels == 1 else order.upper() + "A" * (channels == 4)
    steps = [
        f"as {colours} from {black} to {black + 255}",
        opened.remark,
        "laid on white" * (is_flattened and opened.image.getchannel("A").getextrema() != (255, 255)),
        f"{RESIZED[rule]} from {opened.size[0]}x{opened.size[1]} to {width}x{height}"
        * (opened.size != (width, height)),
    ]
    summary = ", ".join(filter(None, steps))
    return PreparedPicture(port.name, array, opened.size, scale, offset, order if channels > 1 else None, rule, summary)


_Pair = tuple[float, float]


def _placement(size: tuple[int, int], wanted: tuple[int, int], rule: ResizeRule) -> tuple[_Pair, _Pair]:
    """Return the scale and the offset at which the picture lies in the input."""
    (width, height), (input_width, input_height) = size, wanted
    across, down = input_width / width, input_height / height
    if rule == "stretch":
        return (across, down), (0, 0)
    if rule == "crop":
        scale = max(across, down)
        return (scale, scale), (min(input_width - width * scale, 0) / 2, min(input_height - height * scale, 0) / 2)
    inner_width, inner_height = (max(round(side * min(across, down)), 1) for side in size)  # whole pixels
    offset = (input_width - inner_width) // 2, (input_height - inner_height) // 2
    return (inner_width / width, inner_height / height), offset


def _fitted(image: Image, size: tuple[int, int], wanted: tuple[int, int], scale: _Pair, offset: _Pair) -> Image:
    """`image` may be a reduced copy of the picture, whose own `size` the scale refers to."""
    from PIL import Image

    extent = np.multiply(size, scale)
    start, end = np.maximum(offset, 0), np.minimum(offset + extent, wanted)
    left, top, right, bottom = (np.clip((np.stack([start, end]) - offset) / extent, 0, 1) * image.size).flat
    inner_width, inner_height = np.rint(end - start).astype(int).tolist()
    # Band by band, since Pillow would weigh the colours by their alpha, and lose those under clear pixels.
    bands = [
        band.resize((inner_width, inner_height), Image.Resampling.BILINEAR, (left, top, right, bottom))
        for band in image.split()
    ]
    canvas = Image.new(image.mode, wanted, _LETTERBOX_GREY)
    canvas.paste(Image.merge(image.mode, bands), (int(start[0]), int(start[1])))
    return canvas
