"""Heads and a blob's ports: whether a head suits them, and which head they have where nothing describes them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ncc.backends.myriad.format.description import Description
from ncc.compiler.errors import BlobError, UsageError, printable
from ncc.runtime.ports import Port
from ncc.runtime.results import ssd
from ncc.runtime.results.head import Head, Kind
from ncc.runtime.results.labels import BACKGROUND, fitted_labels
from ncc.runtime.results.yolo import ANCHORED, BOX_CHANNELS, Form, form_of

KINDS = {"yolo": Kind.YOLO, "ssd": Kind.SSD, "classifier": Kind.CLASSIFIER, "segmentation": Kind.SEGMENTATION}

_LEVEL_NAME = re.compile(r"output\d?_(yolo\w+)")

Shapes = Mapping[str, tuple[int, ...]]  # of one item of the batch, with the channels first


def with_head(description: Description, head: Head | None) -> Description:
    """The names have their own place in a description."""
    if head is None:
        return replace(description, head={})
    return replace(description, head=replace(head, labels=()).to_json(), labels=head.labels)


def described_head(description: Description, outputs: Sequence[Port]) -> Head | None:
    head = Head.from_json(description.head)
    if head is None:
        return None
    # DepthAI reads an SSD's first output, whatever its head names.
    head = replace(head, outputs=head.outputs or tuple(port.name for port in outputs[:1]), labels=description.labels)
    if class_count(head, outputs) is None:
        found = ", ".join(map(str, outputs))
        raise BlobError(f"its head, {printable(str(head))}, does not suit its outputs: {found}", fix="give --head none")
    return head


def chosen_head(description: Description, outputs: Sequence[Port], choice: str, labels: tuple[str, ...]) -> Head | None:
    """Return a compiled network's head, by `--head` and `--labels`. Its ports decide where its description does not."""
    if choice == "none":
        return None
    head = described_head(description, outputs)
    if head is None or choice not in ("auto", *(name for name, kind in KINDS.items() if kind is head.kind)):
        kinds = [KINDS[choice]] if choice in KINDS else [Kind.YOLO, Kind.SSD, Kind.CLASSIFIER]
        guesses = (_head_of_ports(kind, outputs) for kind in kinds)
        head = next((guess for guess in guesses if class_count(guess, outputs) is not None), None)
    if head is None:
        wanted = "no head that ncc can decode" if choice == "auto" else f"no {choice} head"
        raise UsageError(
            f"the outputs of this blob are {wanted}: {', '.join(map(str, outputs))}",
            fix="give the model in place of the blob, or compile it with --head auto",
        )
    if not labels:
        return head
    count = class_count(head, outputs) or len(head.labels) or len(labels)
    return replace(head, labels=fitted_labels(labels, count, head.labels[:1] == (BACKGROUND,)))


def _head_of_ports(kind: Kind, outputs: Sequence[Port]) -> Head:
    names = sorted(port.name for port in outputs)
    if kind is not Kind.YOLO:
        return Head(kind, tuple(names), is_softmax=None)
    levels = [match for name in names if (match := _LEVEL_NAME.fullmatch(name))]
    points = tuple(name for name in names if name.startswith("kpt_output"))
    return Head(
        kind,
        tuple(match[0] for match in levels),
        subtype=levels[0][1] if levels else "",
        mask_outputs=tuple(name for name in names if name.endswith("_masks")),
        prototypes_output="protos_output" * ("protos_output" in names),
        keypoint_outputs=points,
    )


def class_count(head: Head, outputs: Sequence[Port]) -> int | None:
    """Return how many classes the ports have, or 0 if they do not tell. None means that the head does not suit them."""
    shapes = {port.name: _item_shape(port) for port in outputs}
    if not head.outputs or not set(head.all_outputs) <= set(shapes):
        return None
    if head.kind is Kind.YOLO:
        return _yolo_class_count(head, shapes)
    shape = shapes[head.outputs[0]]
    if head.kind is Kind.SSD:
        return 0 if shape[-1] == ssd.COLUMNS and len(shape) == 3 else None
    if len(head.outputs) > 1:
        return None
    if head.kind is Kind.CLASSIFIER:
        return max(shape) if max(shape) == math.prod(shape) else None
    return None if len(shape) != 3 else 0 if head.holds_labels else shape[0]


def _item_shape(port: Port) -> tuple[int, ...]:
    shape = port.shape[1:] or port.shape
    return (shape[-1], *shape[:-1]) if port.layout == "NHWC" else shape


def _yolo_class_count(head: Head, shapes: Shapes) -> int | None:
    levels, form = [shapes[name] for name in head.outputs], form_of(head.subtype)
    if form is Form.CORNERS:
        is_plain = len(head.all_outputs) == 1 and len(levels[0]) == 2 and levels[0][1] > BOX_CHANNELS
        return levels[0][1] - BOX_CHANNELS if is_plain else None
    anchor_counts = list(map(len, head.anchors)) if form in ANCHORED else [1] * len(levels)
    if len(anchor_counts) != len(levels) or 0 in anchor_counts or len(head.strides) not in (0, len(levels)):
        return None
    widths = {level[0] / count if len(level) == 3 else 0 for level, count in zip(levels, anchor_counts)}
    width = widths.pop()
    if widths or width % 1 or width <= BOX_CHANNELS or not _extras_suit(head, shapes, anchor_counts):
        return None
    return int(width) - BOX_CHANNELS


def _extras_suit(head: Head, shapes: Shapes, anchor_counts: list[int]) -> bool:
    """Masks and keypoints have a column for each box of each level."""
    boxes = [count * math.prod(shapes[name][1:]) for name, count in zip(head.outputs, anchor_counts)]
    for names in filter(None, (head.mask_outputs, head.keypoint_outputs)):
        if [math.prod(shapes[name][1:]) for name in names] != boxes or len({shapes[name][0] for name in names}) > 1:
            return False
    prototypes = shapes.get(head.prototypes_output, ())
    has_prototypes = all(len(prototypes) == 3 and prototypes[0] == shapes[name][0] for name in head.mask_outputs)
    return has_prototypes and not any(shapes[name][0] % 3 for name in head.keypoint_outputs)
