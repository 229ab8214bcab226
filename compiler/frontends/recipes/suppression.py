"""Non-maximum suppression, in the forms that the frameworks give it."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.importing.operands import (
    check_table,
    check_unrolling,
    known_integer,
    known_number,
    require_rank,
)
from ncc.compiler.frontends.importing.refusals import CUT_OUTPUT
from ncc.compiler.frontends.recipes.class_shifts import without_shift
from ncc.compiler.frontends.recipes.counts import Count, known_sizes
from ncc.compiler.frontends.recipes.masked_rows import across_rows, common_rows, masked, masking, sizes_of
from ncc.compiler.frontends.recipes.rows import Rows
from ncc.compiler.frontends.recipes.shapes import stack, unstack
from ncc.compiler.frontends.recipes.twins import first_twin
from ncc.compiler.frontends.recipes.variable_shapes import padded_to, size_of, top_k
from ncc.compiler.graph import DType, Value, ancestors
from ncc.compiler.limits import MAX_SEPARATE_SUPPRESSIONS
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, RowField, RowOrder
from ncc.compiler.packing import EXACT_INTEGERS
from ncc.compiler.records import NamedTuple

NO_LIMIT = sys.maxsize


class Rule(NamedTuple):
    """A box is dropped if its score does not exceed `threshold`, or its IoU with a better one exceeds `overlap`."""

    overlap: float
    threshold: float | Value | None = None
    class_limit: int = NO_LIMIT
    limit: int = NO_LIMIT  # of all classes together
    order: RowOrder = RowOrder.SCORE
    centred: bool = False  # whether a box is its centre and size, and not two corners


class Kept(NamedTuple):
    """Tensors with a row for each box that is kept."""

    labels: Value
    indices: Value
    scores: Value
    corners: Value


def require_hard(sigma: float) -> None:
    if sigma > 0:
        raise NodeError(
            "it is soft suppression, which lowers scores instead of dropping boxes, and no stage does that",
            fix=CUT_OUTPUT,
        )


def at_least(threshold: float) -> float:
    """Return the threshold that a score exceeds when it reaches this one."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def suppress(b: Builder, boxes: Value, scores: Value, rule: Rule) -> Kept:
    """Suppress within each class of one picture. Boxes are [N, 1 or C, 4], and scores [N, C]."""
    rows, (boxes, scores) = common_rows(b, [boxes, scores], [0, 0])
    (count, classes), ranked = scores.shape, scores
    if boxes.shape not in ((count, 1, 4), (count, classes, 4)):
        raise NodeError(f"its {boxes.size // 4} box(es) do not suit {count} score(s) for each of {classes} class(es)")
    if not rule.overlap >= 0:
        raise NodeError(f"its overlap threshold is {rule.overlap:g}, and cannot be below 0")
    if classes > EXACT_INTEGERS:
        raise NodeError(f"it has {classes:,} classes; the limit is {EXACT_INTEGERS:,}", fix=CUT_OUTPUT)
    if min(scores.size, rule.class_limit, rule.limit) < 1:
        return Kept(b.zeros([0], DType.INT), b.zeros([0], DType.INT), b.zeros([0]), b.zeros([0, 4]))
    if isinstance(rule.threshold, Value) and rule.threshold.data is not None:
        rule = rule._replace(threshold=known_number(b, rule.threshold, "score threshold"))
    if isinstance(rule.threshold, Value):
        ranked = b.select(b.binary(BinaryFn.GREATER, scores, b.reshape(rule.threshold, ())), ranked, -FP16_MAX)
    if rows:
        ranked = b.select(b.reshape(rows.mask, (-1, 1)), ranked, -FP16_MAX)
    corners, *shift = without_shift(b, boxes, rule.centred) if boxes.shape[1] == 1 else [boxes]
    corners = corners_of(b, corners) if rule.centred else corners
    op = _op(b, rule, rows.most if rows else count, corners, ranked, bool(shift))
    used, labels, places = (b.emit(replace(op, field=field), corners, ranked, *shift) for field in RowField)
    labels = labels if classes > 1 else b.zeros(labels.shape, DType.INT)
    pairs = b.add(b.mul(places, classes), labels) if classes > 1 else places
    as_given = b.reshape(corners_of(b, boxes) if rule.centred else boxes, (-1, 4))
    results = (
        labels,
        rows.numbers(b, places) if rows else places,
        b.emit(ops.Gather(0), b.reshape(scores, (-1,)), pairs),
        b.emit(ops.Gather(0), as_given, places if boxes.shape[1] == 1 else pairs),
    )
    kept = Rows.marked(b, used, op.limit, is_packed=True, family=op.family)
    return Kept(*(masked(b, result, 0, kept) for result in results))


def _op(b: Builder, rule: Rule, count: int, corners: Value, scores: Value, is_shifted: bool) -> ops.Suppress:
    """`count` is the most boxes that there can be."""
    classes, class_limit = scores.shape[1], min(rule.class_limit, count)
    own_limit = min(rule.limit, classes * class_limit)
    # A stage for each of a few classes takes any number of candidates, but needs a limit to be fast.
    is_whole = classes <= MAX_SEPARATE_SUPPRESSIONS and not is_shifted and min(rule.limit, class_limit) < count
    limit = own_limit if is_whole else min(own_limit, b.nms_reach.candidates_among(scores.size))
    threshold = max(rule.threshold, -FP16_MAX) if isinstance(rule.threshold, float | int) else -FP16_MAX
    op = ops.Suppress(min(rule.overlap, 1), threshold, class_limit, limit, rule.order, b.nms_reach, limit < own_limit)
    if classes > 1 or is_shifted or any(isinstance(value.op, ops.Suppress) for value in ancestors([corners, scores])):
        return op
    families = b.notes.setdefault("families of suppressions", {})
    return replace(op, family=families.setdefault((op, first_twin(b, corners)), len(families) + 1))


def corners_of(b: Builder, boxes: Value) -> Value:
    """Turn centres and sizes, along the last axis, into corners. A box with a negative size overlaps nothing."""
    centres, halves = b.slice(boxes, -1, 0, 2), b.unary(ops.UnaryFn.RELU, b.mul(b.slice(boxes, -1, 2, 4), 0.5))
    return b.concat([b.sub(centres, halves), b.add(centres, halves)], -1)


def selected_triples(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit_per_class: int,
    overlap: float,
    threshold: float | Value | None = None,
    centred: bool = False,
    by_score: bool = False,
) -> tuple[Value, Value]:
    """Return rows of picture, class and box, in that order or by score, and their scores.

    Boxes are [B, N, 4], and scores [B, C, N].
    """
    require_rank(boxes, "tensor of boxes", 3)
    require_rank(scores, "tensor of scores", 3)
    check_unrolling(50 * boxes.shape[0])
    rule = Rule(
        overlap, threshold, limit_per_class, order=RowOrder.SCORE if by_score else RowOrder.CLASS, centred=centred
    )
    triples, kept_scores = [], []
    for picture, (corners, table) in enumerate(zip(unstack(b, boxes, 0), unstack(b, scores, 0), strict=True)):
        kept = suppress(b, b.reshape(corners, (corners.shape[0], 1, 4)), b.transpose(table, (1, 0)), rule)
        triples.append(stack(b, [b.constant(np.full(kept.labels.shape, picture)), kept.labels, kept.indices], 1))
        kept_scores.append(kept.scores)
    indices, found = b.concat(triples, 0), b.concat(kept_scores, 0)
    if by_score and len(triples) > 1:
        found, order = top_k(b, found, 0, sizes_of(found)[0])
        indices = b.emit(ops.Gather(0), indices, order)
    return indices, found


def selected_boxes(
    b: Builder, boxes: Value, scores: Value, limit: Value, overlap: float, threshold: float | Value | None = None
) -> tuple[Value, Value]:
    """Return the indices and the scores of the boxes that are kept. Boxes are [N, 4], and scores [N]."""
    require_rank(boxes, "tensor of boxes", 2)
    require_rank(scores, "list of scores", 1)
    rule = Rule(overlap, threshold, known_limit(b, limit, scores))
    kept = suppress(b, b.reshape(boxes, (boxes.shape[0], 1, 4)), b.reshape(scores, (scores.shape[0], 1)), rule)
    return kept.indices, kept.scores


def filled_up(b: Builder, lists: Sequence[Value], limit: Value) -> list[Value]:
    """Pad the lists of a selection with zeros, up to its limit."""
    rows = known_integer(b, limit, "limit on the boxes")
    check_table(rows)
    return [padded_to(b, each, 0, rows) for each in lists]


def known_overlap(b: Builder, overlap: Value) -> float:
    _require_set(overlap, "overlap threshold")
    return known_number(b, overlap, "overlap threshold")


def _require_set(setting: Value, role: str) -> None:
    if setting.op is None and setting.data is None:
        option = f"--set {shlex.quote(printable(setting.name))}=VALUE"
        raise NodeError(f"its {role} is an input, and must be a constant", fix=f"give it with {option}")


def known_limit(b: Builder, limit: Value, scores: Value) -> int:
    """Read a limit on the rows, which may be the lesser of a number and the number of boxes."""
    _require_set(limit, "limit on the boxes")
    (size,) = known_sizes(b, limit, "limit on the boxes", 1)
    if not isinstance(size, Count):
        return size
    inner, most = masking(scores), int(size.table.max())
    boxes = inner.rows.count if inner else None
    if boxes is None or boxes.tally is not size.tally or (size.table < np.minimum(boxes.table, most)).any():
        raise across_rows()
    return most


def padded_detections(b: Builder, boxes: Value, scores: Value, rule: Rule, rows: int) -> list[Value]:
    """Return corners, scores and labels with `rows` rows for each picture, zeros at the end, and how many are in use.

    Boxes are [B, N, 1 or C, 4], and scores [B, N, C].
    """
    require_rank(boxes, "tensor of boxes", 4)
    require_rank(scores, "tensor of scores", 3)
    check_unrolling(50 * boxes.shape[0])
    pictures = []
    for corners, table in zip(unstack(b, boxes, 0), unstack(b, scores, 0), strict=True):
        kept = suppress(b, corners, table, rule)
        fields = kept.corners, kept.scores, b.cast(kept.labels, DType.FLOAT)
        pictures.append([*(padded_to(b, field, 0, rows) for field in fields), size_of(b, kept.scores)])
    return [stack(b, field, 0) for field in zip(*pictures)]
