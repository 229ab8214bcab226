"""Turning a network's outputs into `Results`, by the head that its description names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from ncc.backends.myriad.format.description import Description
from ncc.compiler.errors import InputError, UsageError, printable
from ncc.runtime.pictures import PreparedPicture, geometry_of
from ncc.runtime.ports import Port
from ncc.runtime.results import yolo
from ncc.runtime.results.head import MOST_DETECTIONS, Head, Kind
from ncc.runtime.results.masks import Frame, class_mask, instance_mask
from ncc.runtime.results.port_heads import described_head
from ncc.runtime.results.results import NOTHING, ClassScore, Detection, Keypoint, Results
from ncc.runtime.results.ssd import defined_part, ssd_rows
from ncc.runtime.results.yolo import Array


class Decodable(Protocol):
    """A `Network` or a `Blob`."""

    @property
    def inputs(self) -> Sequence[Port]: ...

    @property
    def outputs(self) -> Sequence[Port]: ...

    @property
    def description(self) -> Description: ...


def decode_results(
    network: Decodable,
    outputs: Mapping[str, Array],
    picture: PreparedPicture | None = None,
    *,
    min_score: float | None = None,
    max_overlap: float | None = None,
) -> Results:
    """Decode what `infer` returned. Places are in the pixels of `picture`, or without one in those of the input.

    A detection needs a score of `min_score`, and a box suppresses weaker ones whose IoU with it passes `max_overlap`.
    """
    head = described_head(network.description, network.outputs)
    if head is None:
        raise UsageError("the network does not say what its outputs mean", fix="compile it with --head auto")
    for keyword, value in (("min_score", min_score), ("max_overlap", max_overlap)):
        if value is not None:
            if not 0 <= value <= 1:
                raise UsageError(f"--{keyword.replace('_', '-')} ({keyword}) must be from 0 to 1, and is {value}")
            head = replace(head, **{keyword: value})  # type: ignore[arg-type]
    ports = {port.name: port for port in network.outputs}
    items = {name: _first_item(ports[name], outputs) for name in head.all_outputs}
    decode = {Kind.YOLO: _yolo, Kind.SSD: _ssd, Kind.CLASSIFIER: _classes, Kind.SEGMENTATION: _segments}[head.kind]
    return decode(head, items, _frame(network.inputs, picture))


def _first_item(port: Port, outputs: Mapping[str, Array]) -> Array:
    array = np.asarray(outputs.get(port.name, ()), np.float32)
    if array.size != np.prod(port.shape):
        raise InputError(f"the outputs must hold {port}, and have {array.size:,} values under that name")
    array = array.reshape(port.shape)
    if np.isnan(defined_part(array)).any():
        raise InputError(
            f"output '{printable(port.name)}' holds NaN, so its results would be wrong",
            fix="`ncc check MODEL --input PICTURE` names the layer that leaves fp16's range",
        )
    item = array[0] if array.ndim > 1 else array
    return item.transpose(2, 0, 1) if port.layout == "NHWC" else item


def _frame(inputs: Sequence[Port], picture: PreparedPicture | None) -> Frame:
    ports = [port for port in inputs if picture is None or port.name == picture.name]
    geometry = next(filter(None, map(geometry_of, ports)), None)
    size = (geometry.width, geometry.height) if geometry else (1, 1)
    return Frame(size, picture.size, picture.scale, picture.offset) if picture else Frame(size, size, (1, 1), (0, 0))


def _classes(head: Head, outputs: Mapping[str, Array], frame: Frame) -> Results:
    scores = np.nan_to_num(outputs[head.outputs[0]].ravel()).astype(np.float64)
    is_softmax = 0 <= scores.min() <= scores.max() <= 1 if head.is_softmax is None else head.is_softmax
    if not is_softmax:
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    return Results(frame.picture_size, classes=_best_first(head, np.arange(len(scores)), scores))


def _segments(head: Head, outputs: Mapping[str, Array], frame: Frame) -> Results:
    scores = outputs[head.outputs[0]]
    if head.holds_labels:
        labels = np.nan_to_num(scores[0], posinf=NOTHING, neginf=NOTHING)
    else:
        labels = scores.argmax(0) if len(scores) > 1 else np.where(scores[0] > 0, 0, NOTHING)
    mask = class_mask(labels.astype(np.int32), frame)
    found, counts = np.unique(mask[mask >= 0], return_counts=True)
    return Results(frame.picture_size, segments=_best_first(head, found, counts / mask.size), mask=mask)


def _best_first(head: Head, labels: Array, scores: Array) -> tuple[ClassScore, ...]:
    order = np.argsort(-scores, kind="stable")
    pairs = zip(labels[order].tolist(), scores[order].tolist())
    return tuple(ClassScore(label, head.name(label), score) for label, score in pairs)


def _ssd(head: Head, outputs: Mapping[str, Array], frame: Frame) -> Results:
    rows = ssd_rows(outputs[head.outputs[0]])
    rows = rows[(rows[:, 0] == 0) & np.isfinite(rows).all(1)]
    boxes = frame.boxes_in_picture(rows[:, 3:] * np.tile(frame.input_size, 2))
    detections = (_detection(head, rows[row, 1], rows[row, 2], boxes[row]) for row in _good(head, rows[:, 2], boxes))
    return Results(frame.picture_size, detections=tuple(detections))


def _yolo(head: Head, outputs: Mapping[str, Array], frame: Frame) -> Results:
    found = yolo.candidates(head, outputs, frame.input_size[1])
    scores, boxes = found.objectness * found.classes.max(1), frame.boxes_in_picture(found.boxes)
    rows = _good(head, scores, boxes)
    rows = rows[yolo.suppress(boxes[rows], head.max_overlap, MOST_DETECTIONS)]
    detections = []
    for row in rows:
        places, visibility = np.nan_to_num(frame.in_picture(found.keypoints[row, :, :2])), found.keypoints[row, :, 2]
        keypoints = tuple(Keypoint(x, y, seen) for (x, y), seen in zip(places.tolist(), visibility.tolist()))
        detections.append(_detection(head, found.classes[row].argmax(), scores[row], boxes[row], keypoints))
    mask = None
    if head.mask_outputs:
        mask = instance_mask(outputs[head.prototypes_output], found.coefficients[rows], boxes[rows], frame)
    return Results(frame.picture_size, detections=tuple(detections), mask=mask)


def _good(head: Head, scores: Array, boxes: Array) -> Array:
    """Return the rows that score enough and have some of their box in the picture, best first."""
    rows = np.flatnonzero((scores >= head.min_score) & np.isfinite(scores) & (boxes[:, 2:] > boxes[:, :2]).all(1))
    return rows[np.argsort(-scores[rows], kind="stable")]


def _detection(head: Head, label: float, score: float, box: Array, keypoints: tuple[Keypoint, ...] = ()) -> Detection:
    return Detection(int(label), head.name(int(label)), float(score), tuple(box.tolist()), keypoints)
