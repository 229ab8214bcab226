"""Non-maximum suppression."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.onnx.node import Node, Typed, importer
from ncc.compiler.frontends.recipes.suppression import known_limit, known_overlap, selected_triples
from ncc.compiler.graph import Value


@importer("NonMaxSuppression")
def non_max_suppression(
    b: Builder,
    node: Node,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
) -> Typed:
    triples, _ = selected_triples(
        b,
        boxes,
        scores,
        known_limit(b, limit, scores) if limit else 0,
        known_overlap(b, overlap) if overlap else 0.0,
        threshold,
        centred=node.flag("center_point_box"),
    )
    return Typed(triples, Element.INT64)
