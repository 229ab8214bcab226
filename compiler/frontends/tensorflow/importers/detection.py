"""Non-maximum suppression, and greedy CTC decoding."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import (
    check_table,
    known_integer,
    known_number,
    require_least_rank,
    require_rank,
)
from ncc.compiler.frontends.recipes import suppression
from ncc.compiler.frontends.recipes.counts import count_up_to, vector_of
from ncc.compiler.frontends.recipes.decoders import ctc_greedy
from ncc.compiler.frontends.recipes.gather import gather_rows
from ncc.compiler.frontends.recipes.shapes import stack, unstack
from ncc.compiler.frontends.recipes.ssd import LITE_OPTIONS, lite_postprocess
from ncc.compiler.frontends.recipes.variable_shapes import nonzero, padded_to, size_of
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import DType, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn
from ncc.compiler.packing import falling_keys


@importer("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in range(2, 6)))
def non_max_suppression(
    b: Builder,
    node: Node,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value | None = None,
    threshold: Value | None = None,
    sigma: Value | None = None,
) -> list[Value]:
    """Version 4 adds the count to the indices, and version 5 the scores before that."""
    suppression.require_hard(known_number(b, sigma, "sigma") if sigma else 0)
    most = suppression.known_overlap(b, overlap) if overlap else node.real("iou_threshold", 0.5)
    indices, kept_scores = suppression.selected_boxes(b, boxes, scores, limit, most, threshold)
    fields = [indices, kept_scores] if sigma else [indices]
    if node.flag("pad_to_max_output_size"):
        fields = suppression.filled_up(b, fields, limit)
    return [*fields, size_of(b, indices)] if node.op.endswith(("V4", "V5")) else fields


@importer("non_max_suppression_padded_v2")
def padded(
    b: Builder,
    node: Node,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    threshold: Value,
    is_sorted: Value,
    *hints: Value,
) -> list[Value]:
    """Leading axes are a batch. An IoU at the threshold suppresses, and a box with no coordinate above 0 is padding."""
    require_least_rank(boxes, "tensor of boxes", 2)
    rows, (*batch, count, _) = known_integer(b, limit, "limit on the boxes"), boxes.shape
    check_table(rows * math.prod(batch))
    most = max(suppression.at_least(suppression.known_overlap(b, overlap)), 0)
    is_live = b.binary(BinaryFn.GREATER, b.reduce(ReduceFn.MAX, boxes, [-1], keep_dims=False), 0)
    if known_integer(b, b.cast(is_sorted, DType.INT), "flag for sorted boxes"):  # they then compete by their order
        passes = b.binary(BinaryFn.GREATER, scores, threshold)
        scores, threshold = b.select(passes, b.constant(falling_keys(count)), 0), b.constant(0.0)
    keys = b.reshape(b.select(is_live, scores, -FP16_MAX), (-1, count))
    pictures = zip(unstack(b, b.reshape(boxes, (-1, count, 4)), 0), unstack(b, keys, 0), strict=True)
    kept = [suppression.selected_boxes(b, *picture, limit, most, threshold)[0] for picture in pictures]
    counts = stack(b, [size_of(b, indices) for indices in kept], 0)
    return [stack(b, [padded_to(b, indices, 0, rows) for indices in kept], 0), b.reshape(counts, batch)]


@importer("CombinedNonMaxSuppression")
def combined(
    b: Builder, node: Node, boxes: Value, scores: Value, each: Value, total: Value, overlap: Value, threshold: Value
) -> list[Value]:
    require_rank(scores, "tensor of scores", 3)
    class_limit, rows = known_integer(b, each, "limit for each class"), known_integer(b, total, "limit on the boxes")
    if node.flag("pad_per_class"):
        rows = min(rows, class_limit * scores.shape[2])
    check_table(4 * rows * scores.shape[0])
    rule = suppression.Rule(suppression.known_overlap(b, overlap), threshold, class_limit, rows)
    corners, *others = suppression.padded_detections(b, boxes, scores, rule, rows)
    return [b.emit(ops.Clip(0, 1), corners) if node.flag("clip_boxes", True) else corners, *others]


@importer("TFLite_Detection_PostProcess")
def postprocess(b: Builder, node: Node, encodings: Value, scores: Value, anchors: Value) -> list[Value]:
    def option(key: str) -> float:
        is_real = key.endswith(("scale", "threshold"))
        return node.flag(key) if key == "use_regular_nms" else node.real(key) if is_real else node.integer(key)

    return lite_postprocess(b, encodings, scores, anchors, {key: option(key) for key in LITE_OPTIONS if node.has(key)})


@importer("CTCGreedyDecoder")
def ctc_greedy_decoder(b: Builder, node: Node, scores: Value, lengths: Value) -> list[Value]:
    """Return the labels as a sparse tensor, which is places, values and a shape, and then minus each path's score."""
    require_rank(scores, "tensor of scores", 3)
    (steps, batch, _), scores = scores.shape, b.transpose(scores, (1, 0, 2))
    labels, counts = ctc_greedy(b, scores, lengths, node.integer("blank_index", -1), node.flag("merge_repeated"))
    places = nonzero(b, b.binary(BinaryFn.GREATER_EQUAL, labels, 0))
    shape = vector_of(b, [batch, count_up_to(b, b.reduce(ReduceFn.MAX, counts, [0]), steps)])
    is_read = b.binary(BinaryFn.GREATER, b.reshape(lengths, (batch, 1)), np.arange(steps))
    best = b.select(is_read, b.reduce(ReduceFn.MAX, scores, [2], keep_dims=False), 0)
    return [places, gather_rows(b, labels, places), shape, b.mul(b.reduce(ReduceFn.SUM, best, [1]), -1)]
