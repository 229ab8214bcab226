"""Drawing results on their picture. It needs Pillow, which nothing else in this folder does."""

from __future__ import annotations

import colorsys
from typing import TYPE_CHECKING

import numpy as np

from ncc.compiler.errors import InputError
from ncc.runtime.picture_files import PictureSource, on_white, open_picture
from ncc.runtime.results.results import CLASSES_SHOWN, ClassScore, Detection, Results, shown_name

if TYPE_CHECKING:
    from PIL.Image import Image

Colour = tuple[int, ...]

_GOLDEN_TURN = 0.381966  # of the colour wheel, so that classes with near numbers differ most
_TINT = 110  # of 255
_VISIBLE = 0.5
_LONGEST_CAPTION = 40


def draw_results(results: Results, picture: PictureSource) -> Image:
    """Return an RGB copy of the picture, with the masks tinted, and the boxes, keypoints and names drawn."""
    image = on_white(open_picture(picture).image).convert("RGB")
    if image.size != results.size:
        raise InputError(
            "the results are for a picture of {}x{}, and this one is {}x{}".format(*results.size, *image.size)
        )
    pen = _Pen(_tinted(image, results))
    for detection in reversed(results.detections or ()):
        pen.caption(detection, detection.box[0], detection.box[1] - pen.line_height)
    for detection in reversed(results.detections or ()):  # last, so that no name hides a box
        pen.outline(detection)
    for line, found in enumerate((results.classes or results.segments or ())[:CLASSES_SHOWN]):
        pen.caption(found, 0, line * pen.line_height)
    return pen.image


def _colour(label: int) -> Colour:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * _GOLDEN_TURN % 1, 0.6, 1))


def _tinted(image: Image, results: Results) -> Image:
    from PIL import Image

    if results.mask is None:
        return image
    labels = [each.label for each in results.detections] if results.detections else range(results.mask.max() + 1)
    colours = np.array([(*_colour(label), _TINT) for label in labels] + [(0, 0, 0, 0)], np.uint8)  # the last is for -1
    tint = Image.fromarray(colours[results.mask.clip(min=-1)])
    image.paste(tint, mask=tint)
    return image


class _Pen:
    """Lines and letters grow with the picture."""

    def __init__(self, image: Image) -> None:
        from PIL import ImageDraw, ImageFont

        self.image = image
        self._draw = ImageDraw.Draw(image)
        self._width = max(round(max(image.size) / 400), 2)
        size = max(round(max(image.size) / 45), 9)
        self._font = ImageFont.load_default(size)
        self.line_height = round(1.35 * size)

    def caption(self, found: Detection | ClassScore, left: float, top: float) -> None:
        text = f" {shown_name(found)[:_LONGEST_CAPTION]}: {found.score:.0%} "
        length = self._draw.textlength(text, self._font)
        left, top = max(min(left, self.image.width - length), 0), max(top, 0)
        self._draw.rectangle((left, top, left + length, top + self.line_height), _colour(found.label))
        self._draw.text((left, top), text, "black", self._font)

    def outline(self, detection: Detection) -> None:
        left, top, right, bottom = detection.box
        right, bottom = max(min(right, self.image.width - 1), left), max(min(bottom, self.image.height - 1), top)
        self._draw.rectangle((left, top, right, bottom), outline=_colour(detection.label), width=self._width)
        for x, y, visibility in detection.keypoints:
            if visibility >= _VISIBLE and 0 <= x <= self.image.width and 0 <= y <= self.image.height:
                radius = 1.5 * self._width
                self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), "white", "black")
