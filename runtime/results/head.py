"""What a network's outputs mean. The JSON form is a head of an NN Archive, and a blob's description holds the same."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

from ncc.compiler.errors import BlobError

Anchors = tuple[tuple[tuple[float, float], ...], ...]  # [level][anchor][width, height], in input pixels

_T = TypeVar("_T")
MOST_DETECTIONS = 300
_LONGEST_STRIDE = 2**16


class Kind(Enum):
    """Each value is the name of DepthAI's parser."""

    YOLO = "YOLO"
    SSD = "SSD"
    CLASSIFIER = "ClassificationParser"
    SEGMENTATION = "SegmentationParser"


_PARSERS = {kind.value: kind for kind in Kind} | {"YOLOExtendedParser": Kind.YOLO, "MOBILENET": Kind.SSD}


@dataclass(frozen=True)
class Head:
    """`outputs` holds the one output of the head, or for a YOLO the boxes of each level, finest first."""

    kind: Kind
    outputs: tuple[str, ...]
    labels: tuple[str, ...] = ()
    min_score: float = 0.5
    max_overlap: float = 0.5  # the IoU from which a box suppresses a weaker one; at 1, none does
    is_softmax: bool | None = True  # whether a classifier's scores are probabilities already; None if nobody said
    holds_labels: bool = False  # whether a segmentation has one class number for each pixel, and no scores
    subtype: str = ""
    strides: tuple[int, ...] = ()
    anchors: Anchors = ()
    mask_outputs: tuple[str, ...] = ()
    prototypes_output: str = ""
    prototype_count: int = 0
    keypoint_outputs: tuple[str, ...] = ()
    keypoint_count: int = 0

    @property
    def all_outputs(self) -> tuple[str, ...]:
        return (*self.outputs, *self.mask_outputs, *filter(None, [self.prototypes_output]), *self.keypoint_outputs)

    def name(self, label: int) -> str:
        return self.labels[label] if 0 <= label < len(self.labels) else str(label)

    def __str__(self) -> str:
        if self.kind is not Kind.YOLO:
            return {Kind.SSD: "SSD", Kind.CLASSIFIER: "classifier", Kind.SEGMENTATION: "segmentation"}[self.kind]
        masks = " with masks" * bool(self.mask_outputs)
        keypoints = f" with {self.keypoint_count} keypoints" * bool(self.keypoint_outputs)
        return f"YOLO ({self.subtype}){masks}{keypoints}"

    def to_json(self) -> dict[str, Any]:
        metadata: dict[str, Any] = {"classes": list(self.labels), "n_classes": len(self.labels)}
        if self.kind in (Kind.YOLO, Kind.SSD):
            metadata |= {
                "conf_threshold": self.min_score,
                "iou_threshold": self.max_overlap,
                "max_det": MOST_DETECTIONS,
            }
        else:
            metadata["is_softmax"] = self.is_softmax
        if self.holds_labels:
            metadata["classes_in_one_layer"] = True
        if self.kind is Kind.YOLO:
            metadata |= {"subtype": self.subtype, "yolo_outputs": list(self.outputs)}
        if self.strides:
            metadata["strides"] = list(self.strides)
        if self.anchors:
            metadata["anchors"] = [[list(anchor) for anchor in level] for level in self.anchors]
        if self.mask_outputs:
            metadata |= {
                "mask_outputs": list(self.mask_outputs),
                "protos_outputs": self.prototypes_output,
                "n_prototypes": self.prototype_count,
                "is_softmax": True,
            }
        if self.keypoint_outputs:
            metadata |= {"keypoints_outputs": list(self.keypoint_outputs), "n_keypoints": self.keypoint_count}
        return {"parser": self.kind.value, "outputs": list(self.all_outputs), "metadata": metadata}

    @classmethod
    def from_json(cls, head: Mapping[str, Any]) -> Head | None:
        """Return None for a head that ncc has no decoder for. The JSON may be anybody's, so every field is checked."""
        kind = _PARSERS.get(field(head, "parser", str, ""))
        metadata = field(head, "metadata", dict, {})
        if kind is None or metadata.get("angles_outputs"):
            return None
        outputs = _list(head, "outputs", str)
        if kind is Kind.YOLO:
            outputs = tuple(sorted(_list(metadata, "yolo_outputs", str) or (n for n in outputs if "yolo" in n)))
        return cls(
            kind,
            outputs,
            labels=_list(metadata, "classes", str),
            min_score=_fraction(metadata, "conf_threshold", cls.min_score),
            max_overlap=_fraction(metadata, "iou_threshold", cls.max_overlap),
            is_softmax=None if metadata.get("is_softmax") is None else field(metadata, "is_softmax", bool, True),
            holds_labels=field(metadata, "classes_in_one_layer", bool, False),
            subtype=field(metadata, "subtype", str, "").lower(),
            strides=_strides(metadata),
            anchors=_anchors(metadata),
            mask_outputs=tuple(sorted(_list(metadata, "mask_outputs", str))),
            prototypes_output=field(metadata, "protos_outputs", str, ""),
            prototype_count=field(metadata, "n_prototypes", int, 0),
            keypoint_outputs=tuple(sorted(_list(metadata, "keypoints_outputs", str))),
            keypoint_count=field(metadata, "n_keypoints", int, 0),
        )


def field(fields: Mapping[str, Any], key: str, kind: type[_T], default: _T) -> _T:
    """Return a value of a JSON object. Luxonis's tools write null for what they leave out."""
    value = fields.get(key)
    if value is not None and not isinstance(value, kind):
        raise _wrong(key)
    return default if value is None else value


def _wrong(key: str) -> BlobError:
    return BlobError(f"its '{key}' holds a value of the wrong kind")


def _list(fields: Mapping[str, Any], key: str, kind: type[_T]) -> tuple[_T, ...]:
    items = field(fields, key, list, [])
    if not all(isinstance(item, kind) for item in items):
        raise _wrong(key)
    return tuple(items)


def _fraction(fields: Mapping[str, Any], key: str, default: float) -> float:
    value = default if fields.get(key) is None else fields[key]
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise _wrong(key)
    return float(value)


def _strides(metadata: Mapping[str, Any]) -> tuple[int, ...]:
    strides = _list(metadata, "strides", int)
    if not all(0 < stride <= _LONGEST_STRIDE for stride in strides):
        raise _wrong("strides")
    return strides


def _anchors(metadata: Mapping[str, Any]) -> Anchors:
    try:
        levels = field(metadata, "anchors", list, [])
        anchors = tuple(tuple((float(width), float(height)) for width, height in level) for level in levels)
    except (TypeError, ValueError, OverflowError):
        raise _wrong("anchors") from None
    if not all(math.isfinite(sum(pair)) for level in anchors for pair in level):
        raise _wrong("anchors")
    return anchors
