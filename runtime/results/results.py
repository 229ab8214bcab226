"""What a network found in a picture, in the picture's own pixels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncc.compiler.errors import counted, printable

NOTHING = -1  # in a mask, a pixel that belongs to nothing
CLASSES_SHOWN = 5


class ClassScore(NamedTuple):
    label: int
    name: str
    score: float


class Keypoint(NamedTuple):
    x: float
    y: float
    visibility: float  # from 0 to 1


class Detection(NamedTuple):
    label: int
    name: str
    score: float
    box: tuple[float, ...]  # x1, y1, x2, y2
    keypoints: tuple[Keypoint, ...] = ()


@dataclass(frozen=True, eq=False)
class Results:
    """Every list is sorted best first, and is None where the network gives no such thing. `print` it to read it.

    `segments` are the classes of a segmentation, each with its share of the picture as its score. `mask` is
    [height, width], and holds each pixel's class, or the index of its detection, or else -1.
    """

    size: tuple[int, int]  # the picture's width and height
    classes: tuple[ClassScore, ...] | None = None
    detections: tuple[Detection, ...] | None = None
    segments: tuple[ClassScore, ...] | None = None
    mask: NDArray[np.int32] | None = None

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"width": self.size[0], "height": self.size[1]}
        for key, scores in (("classes", self.classes), ("segments", self.segments)):
            if scores is not None:
                fields[key] = [_scored(each) for each in scores]
        if self.detections is not None:
            fields["detections"] = [_detection(each) for each in self.detections]
        if self.mask is not None:
            fields["mask"] = _runs(self.mask)
        return fields

    def __str__(self) -> str:
        if self.detections is not None:
            return "\n".join([counted(len(self.detections), "detection"), *_detection_lines(self.detections)])
        if self.segments is not None:
            return "\n".join(["shares of the picture", *map(_line, self.segments)])
        return "\n".join(["best classes", *map(_line, (self.classes or ())[:CLASSES_SHOWN])])


def shown_name(found: ClassScore | Detection) -> str:
    return f"class {found.label}" if found.name == str(found.label) else printable(found.name)


def _line(found: ClassScore | Detection) -> str:
    return f"  {found.score:6.1%}  {shown_name(found)}"


def _detection_lines(detections: tuple[Detection, ...]) -> list[str]:
    width = max((len(_line(each)) for each in detections), default=0)
    return [
        "{:{}}  from ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(_line(each), width, *each.box) for each in detections
    ]


def _scored(found: ClassScore | Detection) -> dict[str, Any]:
    return {"label": found.label, "name": found.name, "score": float(f"{found.score:.5g}")}


def _detection(found: Detection) -> dict[str, Any]:
    fields = _scored(found) | {"box": [round(side, 2) for side in found.box]}
    if found.keypoints:
        fields["keypoints"] = [[round(x, 2), round(y, 2), round(seen, 4)] for x, y, seen in found.keypoints]
    return fields


def _runs(mask: NDArray[np.int32]) -> list[list[int]]:
    """Return pairs of a value and how many pixels in a row have it, reading the mask row by row."""
    values = mask.ravel()
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
    return np.stack([values[starts], np.diff(starts, append=len(values))], 1).tolist()
