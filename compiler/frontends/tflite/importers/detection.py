"""The last layers of a detector."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import known_number
from ncc.compiler.frontends.recipes.ssd import lite_postprocess
from ncc.compiler.frontends.recipes.suppression import filled_up, known_overlap, require_hard, selected_boxes
from ncc.compiler.frontends.recipes.variable_shapes import size_of
from ncc.compiler.frontends.tflite.custom import numeric_options
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.frontends.tflite.registry import importer
from ncc.compiler.graph import Value


@importer("TFLite_Detection_PostProcess")
def postprocess(b: Builder, node: Node, encodings: Value, scores: Value, anchors: Value) -> list[Value]:
    return lite_postprocess(b, encodings, scores, anchors, numeric_options(node))


@importer("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(
    b: Builder,
    node: Node,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    threshold: Value,
    sigma: Value | None = None,
) -> list[Value]:
    """The indices, in version 5 their scores, and their count. The lists are filled up with zeros."""
    require_hard(known_number(b, sigma, "sigma") if sigma else 0)
    kept = selected_boxes(b, boxes, scores, limit, known_overlap(b, overlap), threshold)
    return [*filled_up(b, kept[: 1 + node.op_type.endswith("5")], limit), size_of(b, kept[0])]
