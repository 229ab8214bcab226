"""The ends of detectors and of text recognisers, from the forks of SSD and of Intel."""

from __future__ import annotations

import numpy as np

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.caffe.layer import Layer, importer
from ncc.compiler.frontends.importing.operands import require_rank
from ncc.compiler.frontends.recipes import decoders, priors, ssd
from ncc.compiler.frontends.recipes.shapes import merged, padded
from ncc.compiler.graph import Value

_SHOWING = ("save_output_param", "visualize", "visualize_threshold", "save_file")


@importer("PriorBox", "PriorBoxClustered", blocks=("prior_box_param",))
def prior_box(b: Builder, node: Layer, features: Value, picture: Value) -> Value:
    require_rank(features, "first bottom", 4)
    require_rank(picture, "second bottom", 4)
    side, step = node.integer("img_size", 0), node.real("step", 0.0)
    image = [node.integer(f"img_{axis}", side) or dim for axis, dim in zip("hw", picture.shape[2:])]
    steps = [node.real(f"step_{axis}", step) for axis in "hw"]
    flip, clip, variances = node.flag("flip", True), node.flag("clip"), node.reals("variance", ())
    grid, offset = features.shape[2:], node.real("offset", 0.5)
    if node.has("width"):
        sizes = node.reals("width"), node.reals("height")
        boxes = priors.clustered_boxes(grid, image, *sizes, clip=clip, variances=variances, steps=steps, offset=offset)
    else:
        boxes = priors.prior_boxes(
            grid,
            image,
            *(node.reals(name, ()) for name in ("min_size", "max_size", "aspect_ratio")),
            flip=flip,
            clip=clip,
            variances=variances,
            steps=steps,
            offset=offset,
            fixed_sizes=node.reals("fixed_size", ()),
            fixed_ratios=node.reals("fixed_ratio", ()),
            densities=node.reals("density", ()),
        )
    return b.constant(boxes[None])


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
    node.accept(*(name for name in node.attributes if name.split(".")[0] in _SHOWING))
    if node.real("nms_param.eta", 1.0) != 1:
        raise NodeError("its threshold of overlap falls as boxes are kept, which no stage does")
    settings = ssd.SsdSettings(
        overlap=node.real("nms_param.nms_threshold", 0.3),
        threshold=node.real("confidence_threshold", float(np.finfo(np.float16).min)),
        classes=node.integer("num_classes"),
        top_k=node.integer("nms_param.top_k", -1),
        keep_top_k=node.integer("keep_top_k", -1),
        background=node.integer("background_label_id", 0),
        centre_size=node.member("code_type", ("CORNER", "CENTER_SIZE"), "CORNER", first=1) == "CENTER_SIZE",
        share_location=node.flag("share_location", True),
        variance_in_offsets=node.flag("variance_encoded_in_target"),
        clip_before=node.flag("clip"),
        objectness=node.real("objectness_score", 0.01),
    )
    return ssd.detection_output(
        b, offsets, scores, b.reshape(boxes, boxes.shape[:3]), settings, arm_scores, arm_offsets
    )


@importer("RegionYolo", blocks=("flatten_param",))
def region_yolo(b: Builder, node: Layer, x: Value) -> Value:
    node.accept("anchors")  # which the host applies
    softmax, count, mask = node.flag("do_softmax", True), node.integer("num", 1), node.integers("mask", ())
    axes, anchors = (node.integer("axis", 1), node.integer("end_axis", -1)), count if softmax else len(mask)
    result = decoders.region_yolo(b, x, anchors, node.integer("classes", 20), node.integer("coords", 4), softmax)
    return merged(b, result, *axes) if softmax else result


@importer("CTCGreedyDecoder", blocks=("ctc_decoder_param",))
def ctc_greedy_decoder(b: Builder, node: Layer, scores: Value, continues: Value) -> Value:
    """The second bottom is 0 where a sequence starts, so the first step counts whatever it holds."""
    require_rank(scores, "tensor of scores", 3)
    node.option("blank_index", (-1, scores.shape[2] - 1), -1)
    later = b.slice(b.reshape(continues, scores.shape[:2]), 0, 1, None)
    mask = padded(b, later, [(1, 0), (0, 0)], value=1)
    return decoders.ctc_by_mask(b, scores, mask, node.flag("ctc_merge_repeated", True))
