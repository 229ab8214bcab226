"""Graphs for the stages that end a detector. Scores are distinct, and no overlap is near its threshold."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ncc.compiler import ops
from ncc.compiler.frontends.recipes.decoders import ctc_greedy, region_yolo
from ncc.compiler.frontends.recipes.ssd import SsdSettings, detection_output
from ncc.compiler.frontends.recipes.suppression import Rule, padded_detections
from ncc.compiler.graph import Array, Value
from ncc.selftest.case import Case, Sketch

_OVERLAP = 0.45  # squares of side 4 on a grid overlap by 0.6, or by 0.39 and less


def _squares(s: Sketch, count: int) -> Array:
    low = s.random.integers(0, 12, (count, 2))
    return np.hstack([low, low + 4]) / 16


def _scores(s: Sketch, *shape: int) -> Value:
    """All but the best 200 are 0."""
    ranks = s.random.permutation(int(np.prod(shape))).reshape(shape)
    return s.feed((np.maximum(200 - ranks, 0) / 256).astype(np.float16))


def _suppression(s: Sketch, boxes: int, classes: int) -> Sequence[Value]:
    corners = s.feed(_squares(s, boxes).reshape(1, -1, 1, 4).astype(np.float16))
    *kept, labels, _ = padded_detections(s, corners, _scores(s, 1, boxes, classes), Rule(_OVERLAP, 0.3, limit=50), 50)
    return [*kept, labels] if classes > 1 else kept


def _ssd(s: Sketch, classes: int, clip: bool) -> Value:
    """Each offset moves a box by a whole step of the grid. The stage's rows come in any order, so they are sorted."""
    count = 1200
    priors = s.constant(np.stack([_squares(s, count), np.full((count, 4), 0.25)]).reshape(1, 2, -1))
    offsets = s.feed((s.random.integers(-1, 2, (1, count, 4)) * [1, 1, 0, 0]).astype(np.float16))
    settings = SsdSettings(_OVERLAP, 0.3, classes, top_k=400, keep_top_k=200, clip_after=clip)
    table = s.reshape(detection_output(s, offsets, _scores(s, 1, count * classes), priors, settings), (-1, 7))
    order = s.emit(ops.TopK(0, 20, largest=True, indices=True), s.slice(table, 1, 2, 3))
    return s.emit(ops.Gather(0), table, s.reshape(order, (-1,)))


def _roi_align(s: Sketch) -> Value:
    regions = s.feed(np.array([[0, 0, 10, 6], [2.5, 1, 4, 6.25], [7, 3, 7.5, 5]], np.float16))
    return s.emit(ops.RoiAlign((2, 3), 2), s.floats(2, 5, 7, 11), regions, s.feed(np.array([1, 0, 1])))


def _ctc(s: Sketch) -> Sequence[Value]:
    return ctc_greedy(s, s.distinct(2, 24, 4), s.feed(np.array([24, 17])), blank=3, merge_repeats=True)


CASES = (
    Case("detection output", partial(_ssd, classes=2, clip=False)),
    Case("detection output of many classes, clipped", partial(_ssd, classes=21, clip=True)),
    Case("suppression of one class", partial(_suppression, boxes=900, classes=1), needs_engine=True),
    Case("suppression on all SHAVEs", partial(_suppression, boxes=4420, classes=1), needs_engine=True),
    Case("suppression with a temporary buffer", partial(_suppression, boxes=13150, classes=1), needs_engine=True),
    Case("suppression by a matrix", partial(_suppression, boxes=300, classes=9)),
    Case("region with a softmax", lambda s: region_yolo(s, s.floats(1, 2 * 9, 5, 7), 2, 4, 4, softmax=True)),
    Case("region with sigmoids", lambda s: region_yolo(s, s.floats(1, 3 * 7, 5, 7), 3, 2, 4, softmax=False)),
    Case("roi align", _roi_align, needs_engine=True),
    Case("greedy ctc", _ctc, needs_engine=True),
)
