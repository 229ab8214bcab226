"""The tails of SSDs, which decode boxes against their priors and then suppress them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.importing.operands import check_table, check_unrolling, require_rank
from ncc.compiler.frontends.recipes.shapes import stack, unstack
from ncc.compiler.frontends.recipes.suppression import NO_LIMIT, Rule, at_least, padded_detections, suppress
from ncc.compiler.frontends.recipes.variable_shapes import padded_to, size_of, top_k
from ncc.compiler.graph import DType, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.compiler.records import NamedTuple

_MOST_TOP_K, _MOST_ROWS = 400, 200  # that the stage is known to run with
_CLASSES_APART = 1024.0  # pictures between the boxes of two classes
_END_ROW = np.array([[-1, 0, 0, 0, 0, 0, 0]], np.float32)

_LITE_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}
_LITE_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
LITE_OPTIONS = (
    *("max_detections", "max_classes_per_detection", "num_classes", "nms_score_threshold", "nms_iou_threshold"),
    *_LITE_SCALES,
    *_LITE_DEFAULTS,
)


class SsdSettings(NamedTuple):
    """Of Caffe's and OpenVINO's DetectionOutput. -1 is no limit, or no background."""

    overlap: float
    threshold: float = 0.0
    classes: int | None = None  # the background included
    top_k: int = -1
    keep_top_k: int = -1
    background: int = 0
    centre_size: bool = True  # otherwise the offsets move the corners
    share_location: bool = True
    variance_in_offsets: bool = False
    clip_before: bool = False
    clip_after: bool = False
    best_class_only: bool = False  # which also makes the labels 1 lower
    picture: tuple[int, int] | None = None  # height and width, if a prior is five values, the last four in pixels
    objectness: float = 0.0


def detection_output(
    b: Builder,
    offsets: Value,
    scores: Value,
    priors: Value,
    settings: SsdSettings,
    arm_scores: Value | None = None,
    arm_offsets: Value | None = None,
) -> Value:
    """Return [1, 1, rows, 7]: picture, label, score and corners. A row that starts with -1 ends the list."""
    corners, variances = _priors(b, priors, settings)
    batch, count = offsets.shape[0], corners.shape[1]
    classes = settings.classes or scores.size // (batch * count)
    boxes_each = 1 if settings.share_location else classes
    if scores.size != batch * count * classes or offsets.size != batch * count * boxes_each * 4:
        raise NodeError(f"its offsets and scores do not suit {count} priors and {classes} classes")
    check_unrolling(100 * batch)
    offsets, scores = b.reshape(offsets, (batch, count, -1, 4)), b.reshape(scores, (batch, count, classes))
    top = min(settings.top_k, count) if settings.top_k >= 0 else count
    rows_each = settings.top_k if settings.top_k > 0 else count
    rows = settings.keep_top_k if settings.keep_top_k > 0 else rows_each * classes
    check_table(batch * rows * 7)
    if arm_scores and arm_offsets:
        objectness = b.slice(b.reshape(arm_scores, (batch, count, 2)), 2, 1, 2)
        scores = b.select(b.binary(BinaryFn.LESS, objectness, settings.objectness), 0, scores)
        corners = _decoded(b, b.reshape(arm_offsets, offsets.shape), corners, variances, settings)
    has_stage = settings.centre_size and not settings.best_class_only and offsets.shape == (1, count, 1, 4)
    if has_stage and corners.data is not None and 1 <= top <= _MOST_TOP_K and rows <= _MOST_ROWS:
        op = ops.DetectionOutput(
            settings.overlap, settings.threshold, top, rows, settings.clip_before, settings.clip_after
        )
        priors = b.reshape(b.concat([corners, b.broadcast(variances, corners.shape)], 0), (1, 2, -1))
        return _by_stage(b, op, b.reshape(offsets, (1, -1)), scores, priors, settings.background)
    boxes = _decoded(b, offsets, corners, variances, settings)
    pictures = zip(unstack(b, boxes, 0), unstack(b, scores, 0))
    found = [_rows(b, picture, *each, top, rows, settings) for picture, each in enumerate(pictures)]
    return b.with_rank(padded_to(b, b.concat([*found, b.constant(_END_ROW)], 0), 0, batch * rows), 4)


def _priors(b: Builder, priors: Value, settings: SsdSettings) -> tuple[Value, Value]:
    """Return the corners as fractions of the picture, and the variances, both to broadcast to [B, P, 1, 4]."""
    require_rank(priors, "tensor of priors", 3)
    width = 5 if settings.picture else 4
    if priors.shape[2] % width or priors.shape[1] < 2 - settings.variance_in_offsets:
        raise NodeError(f"its priors have the shape {list(priors.shape)}, which holds no list of boxes and variances")
    shape = priors.shape[0], priors.shape[2] // width, 1, -1
    corners = b.slice(b.reshape(b.slice(priors, 1, 0, 1), shape), 3, -4, None)
    if settings.picture:
        corners = b.div(corners, np.tile(settings.picture[::-1], 2))
    if settings.variance_in_offsets:
        return corners, b.constant(np.ones((1, 1, 1, 4)))
    return corners, b.reshape(b.slice(b.slice(priors, 1, 1, 2), 2, 0, 4 * shape[1]), shape)


def _decoded(b: Builder, offsets: Value, priors: Value, variances: Value, settings: SsdSettings) -> Value:
    low, high = b.slice(priors, 3, 0, 2), b.slice(priors, 3, 2, 4)
    if settings.centre_size:
        boxes = _moved(b, offsets, variances, b.mul(b.add(low, high), 0.5), b.sub(high, low))
    else:
        boxes = b.add(priors, b.mul(offsets, variances))
    return b.emit(ops.Clip(0, 1), boxes) if settings.clip_before else boxes


def _moved(b: Builder, offsets: Value, variances: Value, centres: Value, sizes: Value) -> Value:
    """Return the corners of boxes whose offsets shift their centres and scale their sizes."""
    shifts = b.mul(b.slice(offsets, -1, 0, 2), b.mul(b.slice(variances, -1, 0, 2), sizes))
    growth = b.unary(UnaryFn.EXP, b.mul(b.slice(offsets, -1, 2, 4), b.slice(variances, -1, 2, 4)))
    centres, halves = b.add(shifts, centres), b.mul(growth, b.mul(sizes, 0.5))
    return b.concat([b.sub(centres, halves), b.add(centres, halves)], -1)


def _by_stage(
    b: Builder, op: ops.DetectionOutput, offsets: Value, scores: Value, priors: Value, background: int
) -> Value:
    """The stage wants the background first, and leaves the rows after the last one undefined."""
    classes = scores.shape[2]
    background = background if 0 <= background < classes else classes
    if background:
        others = b.slice(scores, 2, 0, background), b.slice(scores, 2, background + 1, None)
        scores = b.concat([b.zeros((*scores.shape[:2], 1)), *others], 2)
    table = b.emit(op, offsets, b.reshape(scores, (1, -1)), priors)
    numbers = np.arange(op.rows).reshape(1, 1, -1, 1)
    ends = b.select(b.binary(BinaryFn.EQUAL, b.slice(table, 3, 0, 1), -1), b.constant(numbers, DType.FLOAT), op.rows)
    is_defined = b.binary(BinaryFn.GREATER_EQUAL, b.reduce(ReduceFn.MIN, ends, [2]), numbers + (np.arange(7) > 0) / 2)
    table = b.select(is_defined, table, 0)
    if not background:
        return table
    labels = b.slice(table, 3, 1, 2)
    labels = b.select(b.binary(BinaryFn.GREATER, labels, background), labels, b.unary(UnaryFn.RELU, b.sub(labels, 1)))
    return b.concat([b.slice(table, 3, 0, 1), labels, b.slice(table, 3, 2, 7)], 3)


def _rows(b: Builder, picture: int, boxes: Value, scores: Value, top: int, limit: int, settings: SsdSettings) -> Value:
    """Return the rows of one picture. Boxes are [P, 1 or C, 4], and scores [P, C]."""
    count, classes = scores.shape
    names = np.array([c for c in range(settings.best_class_only, classes) if c != settings.background])
    if not names.size:
        raise NodeError("it has no class but the background")
    scores = b.emit(ops.Gather(1), scores, b.constant(names))
    boxes = b.reshape(boxes if boxes.shape[1] == 1 else b.emit(ops.Gather(1), boxes, b.constant(names)), (-1, 4))
    first_boxes = b.constant(np.arange(count)[:, None] * (boxes.shape[0] // count))
    rule, best, apart = Rule(settings.overlap, settings.threshold, NO_LIMIT if top else 0, limit), None, boxes
    if settings.best_class_only:
        scores, best = top_k(b, scores, 1, 1)
        if boxes.shape[0] > count:
            boxes = apart = b.emit(ops.Gather(0), boxes, b.reshape(b.add(first_boxes, best), (-1,)))
        rule = rule._replace(threshold=at_least(settings.threshold))
    if not settings.centre_size:  # a box that is inside out overlaps nothing
        low = b.slice(boxes, 1, 0, 2)
        apart = b.concat([low, b.binary(BinaryFn.MAX, low, b.slice(boxes, 1, 2, 4))], 1)
    if best and names.size > 1:
        apart = b.add(apart, b.mul(b.cast(best, DType.FLOAT), _CLASSES_APART))
    if 0 < top < count:
        weakest = b.slice(top_k(b, scores, 0, top)[0], 0, -1, None)
        scores = b.select(b.binary(BinaryFn.GREATER_EQUAL, scores, weakest), scores, -FP16_MAX)
    kept = suppress(b, b.reshape(apart, (count, -1, 4)), scores, rule)
    labels = b.emit(ops.Gather(0), b.reshape(best, (-1,)), kept.indices) if best else kept.labels
    chosen = kept.indices if boxes.shape[0] == count else b.add(b.mul(kept.indices, names.size), labels)
    corners = b.emit(ops.Gather(0), boxes, chosen)
    labels = b.emit(ops.Gather(0), b.constant(names - settings.best_class_only, DType.FLOAT), labels)
    head = stack(b, [b.constant(np.full(labels.shape, picture), DType.FLOAT), labels, kept.scores], 1)
    return b.concat([head, b.emit(ops.Clip(0, 1), corners) if settings.clip_after else corners], 1)


def detection_table(b: Builder, boxes: Value, labels: Value, scores: Value, count: Value) -> Value:
    """Return the first `count` rows of any detector in DetectionOutput's form. Boxes are [N, 4], with x first."""
    numbers = np.arange(boxes.shape[0])[:, None]
    columns = [b.reshape(b.cast(column, DType.FLOAT), (-1, 1)) for column in (labels, scores)]
    total = b.reshape(b.cast(count, DType.FLOAT), (1, 1))
    ending = b.select(b.binary(BinaryFn.EQUAL, total, numbers), b.constant(_END_ROW), 0)
    table = b.concat([b.zeros(numbers.shape), *columns, boxes], 1)
    return b.with_rank(b.select(b.binary(BinaryFn.GREATER, total, numbers), table, ending), 4)


def lite_postprocess(
    b: Builder, encodings: Value, scores: Value, anchors: Value, options: Mapping[str, Any]
) -> list[Value]:
    """TFLite_Detection_PostProcess. Return boxes as y, x, y, x, labels and scores, all padded, and their count."""
    settings = {**_LITE_DEFAULTS, **{key: value for key, value in options.items() if not key.startswith("_")}}
    for key in sorted(settings.keys() ^ set(LITE_OPTIONS)):
        fault = "is not understood" if key in settings else "is missing"
        raise NodeError(f"its option '{printable(key)}' {fault}")
    limit, each, classes = (int(settings[key]) for key in LITE_OPTIONS[:3])
    require_rank(encodings, "tensor of boxes", 3)
    require_rank(scores, "tensor of scores", 3)
    if encodings.shape[0] != 1 or min(limit, each, classes) < 1 or scores.shape[2] - classes not in (0, 1):
        raise NodeError(f"it takes one picture with {classes} classes, and its scores are {list(scores.shape)}")
    check_table(4 * limit * each)
    variances = b.constant([1 / settings[key] for key in _LITE_SCALES], DType.FLOAT)
    boxes = _moved(b, encodings, variances, b.slice(anchors, -1, 0, 2), b.slice(anchors, -1, 2, 4))
    boxes, scores = b.reshape(boxes, (1, -1, 1, 4)), b.slice(scores, 2, -classes, None)
    rule = Rule(settings["nms_iou_threshold"], at_least(settings["nms_score_threshold"]), limit=limit)
    if settings["use_regular_nms"]:
        rule = rule._replace(class_limit=int(settings["detections_per_class"]))
        corners, found, labels, count = padded_detections(b, boxes, scores, rule, limit * each)
        return [corners, labels, found, b.cast(count, DType.FLOAT)]
    # Boxes compete by their best class alone. Each that is kept then gets a row for each of its best classes.
    scores = b.reshape(scores, (-1, classes))
    kept = suppress(b, b.reshape(boxes, (-1, 1, 4)), b.reduce(ReduceFn.MAX, scores, [1]), rule)
    found, labels = top_k(b, b.emit(ops.Gather(0), scores, kept.indices), 1, min(each, classes))
    corners = b.broadcast(b.reshape(kept.corners, (-1, 1, 4)), (1, min(each, classes), 4))
    fields = [padded_to(b, field, 0, limit) for field in (corners, b.cast(labels, DType.FLOAT), found)]
    fields = [b.reshape(padded_to(b, field, 1, each), (1, -1, *field.shape[2:])) for field in fields]
    return [*fields, b.reshape(b.cast(size_of(b, kept.scores), DType.FLOAT), (1,))]
