"""Decoding the outputs that DepthAI's detection node takes from a YOLO."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncc.runtime.results.head import Head

Array = NDArray[Any]

BOX_CHANNELS = 5  # before the classes: four for the box, then the objectness or the best class's score


class Form(Enum):
    """What the four channels of a box hold."""

    DISTANCES = auto()  # from the cell's middle to each side, in cells
    ANCHORS = auto()  # sigmoids, of the centre in the cell and of the size against an anchor
    RAW_ANCHORS = auto()  # logits of the centre, and logarithms of the size against an anchor
    OFFSETS = auto()  # the centre from the cell's corner, and logarithms of the size, in cells
    CORNERS = auto()  # in pixels, with the cells of all levels as the rows of one output


ANCHORED = (Form.ANCHORS, Form.RAW_ANCHORS)

_FORMS = {
    "yolov3": Form.RAW_ANCHORS,
    "yolov3-tiny": Form.RAW_ANCHORS,
    "yolov5": Form.ANCHORS,
    "yolov5-u": Form.ANCHORS,
    "yolov7": Form.ANCHORS,
    "yolov6": Form.OFFSETS,
    "yolov6r1": Form.OFFSETS,
    "yolo26": Form.CORNERS,
}


def form_of(subtype: str) -> Form:
    """As in DepthAI, a subtype that is not known is taken for YOLOv8."""
    return _FORMS.get(subtype, Form.DISTANCES)


class Candidates(NamedTuple):
    """A row for each box that the network proposes: level by level, anchor by anchor, then cell by cell."""

    boxes: Array  # x1, y1, x2, y2 in input pixels
    objectness: Array
    classes: Array  # a score for each class, which the objectness multiplies
    coefficients: Array  # of the mask prototypes
    keypoints: Array  # [rows, points, 3]: x, y, and the visibility from 0 to 1


def stride_of(input_size: int, map_size: int) -> int:
    """Each halving rounds, so the ratio of the sizes may only be near the stride."""
    return 2 ** max(round(math.log2(input_size / map_size)), 0)


def cell_corners(height: int, width: int) -> Array:
    """Return the column and the row of each cell of a map, row by row."""
    return np.indices((height, width), np.float32)[::-1].reshape(2, -1).T


def corners(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def candidates(head: Head, outputs: Mapping[str, Array], input_height: int) -> Candidates:
    """`outputs` holds one item of the batch, without its axis."""
    form = form_of(head.subtype)
    if form is Form.CORNERS:
        rows = outputs[head.outputs[0]]
    else:
        maps = [outputs[name] for name in head.outputs]
        strides = head.strides or [stride_of(input_height, each.shape[1]) for each in maps]
        anchors = head.anchors if form in ANCHORED else [((1.0, 1.0),)] * len(maps)
        rows = np.concatenate([_level_rows(form, *level) for level in zip(maps, strides, anchors)])
    has_objectness = form not in (Form.DISTANCES, Form.CORNERS)
    keypoints = _by_cell(outputs, head.keypoint_outputs, len(rows)).reshape(len(rows), -1, 3)
    keypoints[..., 2] = sigmoid(keypoints[..., 2])
    return Candidates(
        rows[:, :4],
        rows[:, 4] if has_objectness else np.ones(len(rows), np.float32),
        rows[:, BOX_CHANNELS:],
        _by_cell(outputs, head.mask_outputs, len(rows)),
        keypoints,
    )


def _level_rows(form: Form, level: Array, stride: int, sizes: Sequence[tuple[float, float]]) -> Array:
    _, height, width = level.shape
    anchors = np.array(sizes, np.float32)
    rows = level.reshape(len(anchors), -1, height * width).transpose(0, 2, 1).astype(np.float32)
    cells, first, second = cell_corners(height, width), rows[..., :2], rows[..., 2:4]
    with np.errstate(over="ignore", invalid="ignore"):
        match form:
            case Form.DISTANCES:
                rows[..., :4] = np.concatenate([cells + 0.5 - first, cells + 0.5 + second], -1) * stride
            case Form.ANCHORS:
                rows[..., :4] = corners((cells + 2 * first - 0.5) * stride, 4 * second**2 * anchors[:, None])
            case Form.RAW_ANCHORS:
                rows[..., :4] = corners((cells + sigmoid(first)) * stride, np.exp(second) * anchors[:, None])
                rows[..., 4:] = sigmoid(rows[..., 4:])
            case Form.OFFSETS:
                rows[..., :4] = corners(cells + first, np.exp(second)) * stride
    return rows.reshape(-1, rows.shape[-1])


def _by_cell(outputs: Mapping[str, Array], names: tuple[str, ...], cells: int) -> Array:
    levels = [outputs[name].reshape(len(outputs[name]), -1).T for name in names]
    return np.concatenate(levels, dtype=np.float32) if levels else np.zeros((cells, 0), np.float32)


def suppress(boxes: Array, max_overlap: float, most: int) -> list[int]:
    """Return the rows that survive, of boxes that are sorted best first. As in DepthAI, classes play no part."""
    if max_overlap >= 1:
        return list(range(min(len(boxes), most)))
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], 1)
    left = np.arange(len(boxes))
    kept: list[int] = []
    while len(left) and len(kept) < most:
        best, left = left[0], left[1:]
        kept.append(int(best))
        sides = np.minimum(boxes[left, 2:], boxes[best, 2:]) - np.maximum(boxes[left, :2], boxes[best, :2])
        shared = np.prod(np.maximum(sides, 0), 1)
        left = left[shared <= max_overlap * (areas[left] + areas[best] - shared)]
    return kept
