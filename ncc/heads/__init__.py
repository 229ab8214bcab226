"""Recognising what a model's outputs mean from the structure of its graph, and shaping them for decoders."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from ncc.compiler.errors import ModelError, printable
from ncc.compiler.graph import Graph
from ncc.heads.found import Found, picture_input
from ncc.heads.habits import ULTRALYTICS_CLASSIFIER, adapted, as_recorded
from ncc.heads.scores import find_classifier, find_segmentation
from ncc.heads.ssd import find_ssd
from ncc.heads.yolo import find_yolo
from ncc.runtime.results.labels import fitted_labels, parse_names

_NAME_KEYS = ("names", "labels", "classes", "id2label")
_WANTED = {
    "auto": "a YOLO, an SSD, a classifier or a segmentation",
    "yolo": "a YOLO that decodes its boxes, or a YOLOX. If it gives raw maps, their anchors are not in it: export it "
    "with its grid",
    "ssd": "an SSD that ends in DetectionOutput or TFLite_Detection_PostProcess, or one of the Object Detection API",
    "classifier": "a classifier, with one score for each class",
    "segmentation": "a segmentation, with a map for each class or one of labels",
}


def find_head(graph: Graph, metadata: Mapping[str, str], choice: str, labels: tuple[str, ...]) -> Found | None:
    """`choice` is that of `--head`. Only "auto" may find nothing, and then only if the user gave no `labels`."""
    own_names = _own_names(metadata)
    is_expected = choice != "auto" or bool(labels or own_names)
    finders: dict[str, Callable[[Graph], Found | None]] = {
        "ssd": find_ssd,
        "yolo": find_yolo,
        "classifier": partial(find_classifier, is_expected=is_expected),
        "segmentation": partial(find_segmentation, is_expected=is_expected),
    }
    found = next(filter(None, (find(graph) for kind, find in finders.items() if choice in (kind, "auto"))), None)
    if found is None:
        if choice == "auto" and not labels:
            return None
        raise _no_head(graph, choice)
    if not labels and len(own_names) == found.class_count:
        labels = own_names
    labels = fitted_labels(labels, found.class_count or len(labels), found.has_background)
    habits = adapted(ULTRALYTICS_CLASSIFIER, graph) if metadata.get("task") == "classify" else found.habits
    habits = as_recorded(habits, metadata) if picture_input(graph, any_batch=True) else None
    return found._replace(head=replace(found.head, labels=labels), habits=habits)


def _own_names(metadata: Mapping[str, str]) -> tuple[str, ...]:
    """An IR's `labels` are words, with underscores for their spaces."""
    listed = next(filter(None, (parse_names(metadata.get(key, "")) for key in _NAME_KEYS)), ())
    return listed or tuple(word.replace("_", " ") for word in metadata.get("labels", "").split())


def _no_head(graph: Graph, choice: str) -> ModelError:
    outputs = ", ".join(f"'{printable(port.name)}' {list(port.value.shape)}" for port in graph.outputs[:12])
    flag = "--labels" if choice == "auto" else f"--head {choice}"
    return ModelError(
        f"{flag} does not suit this model, which gives {outputs}\n  it needs one picture as its input, and must be "
        f"{_WANTED[choice]}",
        fix=f"leave {flag} out, or choose other outputs with -on",
    )
