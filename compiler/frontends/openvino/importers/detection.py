"""The ends of detectors and of text recognisers."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import known_integer, known_integers, known_number
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.recipes import decoders, priors, ssd, suppression, variable_shapes
from ncc.compiler.frontends.recipes.shapes import merged
from ncc.compiler.graph import DType, Value

_CODES = ("caffe.priorboxparameter.corner", "caffe.priorboxparameter.center_size")
# OpenVINO 2020 copied Caffe's settings for saving and showing results, and never read them.
_LEFT_FROM_CAFFE = (
    *("eta", "height", "height_scale", "interp_mode", "label_map_file", "name_size_file", "num_test_image"),
    *("output_directory", "output_format", "output_name_prefix", "pad_mode", "pad_value", "prob", "resize_mode"),
    *("save_file", "visualize", "visualize_threshold", "width", "width_scale", "clip"),
)


def _sizes(b: Builder, node: Layer, grid: Value, image: Value) -> tuple[list[int], list[int]]:
    node.accept("img_size", "img_h", "img_w")  # older files repeat the operand, or have 0
    return known_integers(b, grid, "grid size", 2), known_integers(b, image, "image size", 2)


@importer("PriorBox")
def prior_box(b: Builder, node: Layer, grid: Value, image: Value) -> Value:
    node.accept("step_h", "step_w")  # never read either
    step, offset = node.real("step", 0.0), node.real("offset")
    boxes = priors.prior_boxes(
        *_sizes(b, node, grid, image),
        *(node.reals(name, ()) for name in ("min_size", "max_size", "aspect_ratio")),
        flip=node.flag("flip"),
        clip=node.flag("clip"),
        variances=node.reals("variance", ()),
        steps=(step, step),
        offset=offset if step else 0.5,
        scale_all_sizes=node.flag("scale_all_sizes", True),
        square_first=node.flag("min_max_aspect_ratios_order", True),
        fixed_sizes=node.reals("fixed_size", ()),
        fixed_ratios=node.reals("fixed_ratio", ()),
        densities=node.reals("density", ()),
    )
    return b.constant(boxes)


@importer("PriorBoxClustered")
def prior_box_clustered(b: Builder, node: Layer, grid: Value, image: Value) -> Value:
    node.accept("flip")  # there are no ratios to flip
    step = node.real("step", 0.0)
    boxes = priors.clustered_boxes(
        *_sizes(b, node, grid, image),
        node.reals("width"),
        node.reals("height"),
        clip=node.flag("clip", True),
        variances=node.reals("variance", ()),
        steps=[node.real(name, 0.0) or step for name in ("step_h", "step_w")],
        offset=node.real("offset"),
    )
    return b.constant(boxes)


@importer("DetectionOutput")
def detection_output(
    b: Builder,
    node: Layer,
    offsets: Value,
    scores: Value,
    boxes: Value,
    arm_scores: Value | None = None,
    arm_offsets: Value | None = None,
) -> Value:
    node.accept(*_LEFT_FROM_CAFFE)
    picture = node.integer("input_height", 1), node.integer("input_width", 1)
    settings = ssd.SsdSettings(
        overlap=node.real("nms_threshold"),
        threshold=node.real("confidence_threshold", 0.0),
        classes=node.integer("num_classes", 0) or None,
        top_k=node.integer("top_k", -1),
        keep_top_k=node.integers("keep_top_k")[0],
        background=node.integer("background_label_id", 0),
        centre_size=node.choice("code_type", _CODES, _CODES[0]) == _CODES[1],
        share_location=node.flag("share_location", True),
        variance_in_offsets=node.flag("variance_encoded_in_target"),
        clip_before=node.flag("clip_before_nms"),
        clip_after=node.flag("clip_after_nms"),
        best_class_only=node.flag("decrease_label_id"),
        picture=None if node.flag("normalized") else picture,
        objectness=node.real("objectness_score", 0.0),
    )
    return ssd.detection_output(b, offsets, scores, boxes, settings, arm_scores, arm_offsets)


@importer("NonMaxSuppression")
def non_max_suppression(
    b: Builder,
    node: Layer,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    sigma: Value | None = None,
) -> list[Value]:
    """The results are the rows of picture, class and box; the same with the score for the box; and their count."""
    node.accept("output_type")
    suppression.require_hard(known_number(b, sigma, "sigma") if sigma else 0)
    rows, kept = suppression.selected_triples(
        b,
        boxes,
        scores,
        known_integer(b, limit, "limit") if limit else 0,
        known_number(b, overlap, "overlap threshold") if overlap else 0.0,
        threshold or 0.0,
        centred=node.choice("box_encoding", ("corner", "center"), "corner") == "center",
        by_score=node.flag("sort_result_descending", True),
    )
    scored = b.concat([b.cast(b.slice(rows, 1, 0, 2), DType.FLOAT), b.reshape(kept, (-1, 1))], 1)
    return [rows, scored, variable_shapes.shape_of(b, rows, slice(1))]


@importer("RegionYolo")
def region_yolo(b: Builder, node: Layer, x: Value) -> Value:
    node.accept("anchors")  # which the host applies
    softmax, count, mask = node.flag("do_softmax", True), node.integer("num"), node.integers("mask", ())
    axes = node.integer("axis"), node.integer("end_axis")
    anchors = count if softmax else len(mask)
    result = decoders.region_yolo(b, x, anchors, node.integer("classes"), node.integer("coords"), softmax)
    return merged(b, result, *axes) if softmax else result


@importer("CTCGreedyDecoder")
def ctc_by_mask(b: Builder, node: Layer, scores: Value, mask: Value) -> Value:
    return decoders.ctc_by_mask(b, scores, mask, node.flag("ctc_merge_repeated", True))


@importer("CTCGreedyDecoderSeqLen")
def ctc_by_lengths(b: Builder, node: Layer, scores: Value, lengths: Value, blank: Value | None = None) -> list[Value]:
    node.accept("classes_index_type", "sequence_length_type")
    label = known_integer(b, blank, "blank") if blank else -1
    return list(decoders.ctc_greedy(b, scores, lengths, label, node.flag("merge_repeated", True)))
