"""Carrying boxes and masks from a network's input back to the picture that fed it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncc.runtime.results.results import NOTHING
from ncc.runtime.results.yolo import Array

_X, _Y = 0, 1


class Frame(NamedTuple):
    """A point of the picture lies at `point * scale + offset` in the input. Every pair has the width first."""

    input_size: tuple[int, int]
    picture_size: tuple[int, int]
    scale: tuple[float, float]
    offset: tuple[float, float]

    def in_picture(self, points: Array) -> Array:
        return (points - self.offset) / self.scale

    def boxes_in_picture(self, boxes: Array) -> Array:
        """The boxes are clipped to the input, as DepthAI does, and then to the picture."""
        corners = self.in_picture(boxes.reshape(-1, 2).clip(0, self.input_size))
        return corners.clip(0, self.picture_size).reshape(-1, 4)

    def in_map(self, axis: int, pixels: Array, map_size: int) -> Array:
        """Return where the middles of the picture's pixels lie in a map that spans the input."""
        return ((pixels + 0.5) * self.scale[axis] + self.offset[axis]) * map_size / self.input_size[axis]


def class_mask(labels: NDArray[np.int32], frame: Frame) -> NDArray[np.int32]:
    """Give each pixel the label of its cell. What a crop hid from the network has none."""
    rows, columns = (
        np.floor(frame.in_map(axis, np.arange(frame.picture_size[axis]), size)).astype(int).clip(-1, size) + 1
        for axis, size in zip((_Y, _X), labels.shape)
    )
    return np.pad(labels, 1, constant_values=NOTHING)[rows][:, columns]


def instance_mask(prototypes: Array, coefficients: Array, boxes: Array, frame: Frame) -> NDArray[np.int32]:
    """In its box, a detection takes the pixels that are free and where its mix of the prototypes is above 0."""
    mask = np.full(frame.picture_size[::-1], NOTHING, np.int32)
    for index, (weights, box) in enumerate(zip(coefficients, boxes)):
        left, top, right, bottom = np.ceil(box - 0.5).astype(int)
        logits = np.tensordot(weights, prototypes, 1)
        logits = _sampled(logits.T, frame.in_map(_X, np.arange(left, right), logits.shape[1])).T
        logits = _sampled(logits, frame.in_map(_Y, np.arange(top, bottom), len(logits)))
        window = mask[top:bottom, left:right]
        window[(logits > 0) & (window == NOTHING)] = index
    return mask


def _sampled(rows: Array, places: Array) -> Array:
    """Interpolate between rows, of which row `i` has its middle at `i + 0.5`."""
    places = (places - 0.5).clip(0, len(rows) - 1)
    before = places.astype(int)
    share = (places - before).astype(np.float32)[:, None]
    return rows[before] * (1 - share) + rows[np.minimum(before + 1, len(rows) - 1)] * share
