"""Rules for the stages that end a detector."""

from __future__ import annotations

from ncc.backends.myriad.format import Area, Code, DataType, Stage
from ncc.backends.myriad.format.detection_params import CENTRE_CODE, CORNER_CODE, ONLY_STEP, REPACKING_STEP
from ncc.backends.myriad.verifier.findings import Audit
from ncc.backends.myriad.verifier.operands import (
    Rule,
    is_plain,
    is_tight,
    require_compact,
    require_dims,
    require_fp16,
    require_one_image,
    require_plain_and_compact,
    require_s32,
    require_scratch_type,
    require_temporary,
    same_shape_pair,
)

_NMS_SLICE_BYTES = 102_400
_MOST_SHIPPED_BOXES = 13_150
_WIDEST_UNPACKED_MAP = 199


def nms_slices(boxes: int) -> float:
    """Return the slices that the kernel's arrays fill, packed in their order."""
    slices, used = 1, 0
    for size in (*[8 * boxes, 2 * boxes, 4 * boxes] * 2, 4096):
        if size >= _NMS_SLICE_BYTES:
            return float("inf")
        slices, used = (slices, used + size) if used + size < _NMS_SLICE_BYTES else (slices + 1, size)
    return slices


def _detection_output(audit: Audit, stage: Stage) -> None:
    p, (*tensors, result, temporary) = stage.params, stage.buffers
    require_fp16(audit, *tensors, result)
    require_compact(audit, *tensors, result)
    is_known = min(p.classes, p.priors, p.pictures) >= 1 and p.code in (CORNER_CODE, CENTRE_CODE)
    audit.require(is_known, "params", "it needs classes, priors, pictures and one of two codes")
    offsets = 4 if p.share_location else 4 * p.classes
    counts = [p.pictures * p.priors * each for each in (offsets, p.classes, 2, offsets)]
    priors = tensors.pop(2)
    each_picture = (2 - p.variance_in_offsets) * p.priors * (4 if p.normalized else 5)
    fits = all(tensor.elements == count for tensor, count in zip(tensors, counts))
    fits = fits and priors.elements in (each_picture, p.pictures * each_picture) and result.dims[0] == 7
    audit.require(
        fits and result.elements >= 7 * p.pictures * p.rows, "shapes", "a buffer does not suit its parameters"
    )
    arrays = (18 * p.pictures + 2) * p.classes * p.priors + 4 * p.pictures * (p.classes + 1)
    require_scratch_type(audit, temporary)
    elements = arrays + 10 * audit.executable.shaves * (p.priors + 8) + 512
    require_temporary(audit, temporary, elements * temporary.dtype.itemsize)
    is_proven = (
        (p.share_location, p.background, p.code, p.variance_in_offsets) == (1, 0, CENTRE_CODE, 0)
        and (p.width, p.height, p.normalized, p.pictures, p.objectness, p.refined) == (1, 1, 1, 1, 0, 0)
        and 1 <= p.top_k <= 400
        and 1 <= p.rows <= 200
        and (not p.best_class_only or p.classes == 2)
        and priors.area == Area.CONSTANT
    )
    audit.avoid(not is_proven, "untested", "no device test or shipped blob has this form")


def with_bounded_result(audit: Audit, stage: Stage) -> Stage:
    """StaticShapeNMS and NonZero write a result whose dims are computed only afterwards. Give it its bound."""
    is_whole = stage.is_described and len(stage.buffers) == len(stage.roles)
    if stage.code not in (Code.STATIC_SHAPE_NMS, Code.NON_ZERO) or not is_whole:
        return stage
    source, position = stage.buffers[0], stage.roles.index("output")
    dims = source.elements, len(source.dims)
    if stage.code == Code.STATIC_SHAPE_NMS:
        scores, limit = stage.buffers[1:3]
        is_readable = limit.dtype == DataType.S32 and limit.elements == 1 and limit.end <= len(audit.constants)
        values = audit.values(limit) if is_readable else None
        count = max(scores.size("W"), 1)
        dims = 3, scores.elements // count * min(count, count if values is None else values.item())
    result = stage.buffers[position]
    bounded = result._replace(dims=dims, dims_at=None) if result.dims_at and len(result.dims) == 2 else result
    return stage._replace(buffers=(*stage.buffers[:position], bounded, *stage.buffers[position + 1 :]))


def _static_shape_nms(audit: Audit, stage: Stage) -> None:
    boxes, scores, limit, overlap, threshold, result, shape, *temporary = stage.buffers
    require_fp16(audit, boxes, scores, overlap, threshold)
    require_s32(audit, limit, result, shape)
    require_compact(audit, *stage.buffers)
    audit.avoid(not is_plain(boxes) or not is_plain(scores), "orders", "no device test gives it data that is not plain")
    audit.require(len(scores.dims) == 3, "shapes", "its scores must have rank 3")
    count, classes, pictures = (scores.size(letter) for letter in "WHC")
    suit = boxes.elements == 4 * count * pictures and limit.elements == overlap.elements == threshold.elements == 1
    audit.require(suit and result.dims[0] == 3, "shapes", "it takes a box for each score, and three single numbers")
    require_dims(audit, shape, (2,))
    needs_temporary = nms_slices(count) > audit.executable.shaves
    audit.require(bool(temporary) == needs_temporary, "temporary", "it has one just when its slices are too few")
    for buffer in temporary:
        require_temporary(audit, buffer, 2 * (28 * count + 128))
    is_shipped = (classes, pictures, stage.params.centred) == (1, 1, 0) and count <= _MOST_SHIPPED_BOXES
    audit.avoid(not is_shipped, "untested", "shipped blobs have one picture, one class, corners and fewer boxes")


def _region_yolo(audit: Audit, stage: Stage) -> None:
    (source, result), p = stage.buffers, stage.params
    require_fp16(audit, source, result)
    require_one_image(audit, source)
    channels = (p.anchors if p.softmax else p.masked_anchors) * (p.coords + 1 + p.classes)
    audit.require(source.size("C") == channels, "shapes", "its channels must be those of its anchors and classes")
    audit.require(result.elements == source.elements, "shapes", "its output must have its input's size")
    require_plain_and_compact(audit, result)
    audit.require(not p.softmax or is_tight(source, 2), "gaps", "with a softmax, its input's dim 2 must be tight")


def _roi_align(audit: Audit, stage: Stage) -> None:
    (source, *others, result), p = stage.buffers, stage.params
    require_fp16(audit, source, *others[:1], result)
    require_s32(audit, *others[1:])
    require_plain_and_compact(audit, *stage.buffers)
    is_known = REPACKING_STEP <= p.step <= ONLY_STEP and p.mode in (0, 1) and len(source.dims) == 4
    audit.require(is_known, "params", "it takes maps of rank 4, in one of two modes and three steps")
    is_repacked = p.mode == 0 and source.dims[0] > _WIDEST_UNPACKED_MAP
    audit.avoid(is_repacked and p.step == ONLY_STEP, "untested", "the vendor repacks so wide a map first")
    if p.step == REPACKING_STEP:
        require_dims(audit, result, source.dims)
        return
    boxes, pictures = others
    require_dims(audit, boxes, (4, pictures.elements))
    require_dims(audit, result, (p.width, p.height, source.dims[2], pictures.elements))
    audit.avoid(not p.samples, "untested", "device tests cover only a fixed number of samples")


def _grn(audit: Audit, stage: Stage) -> None:
    require_one_image(audit, *same_shape_pair(audit, stage))


RULES: dict[int, Rule] = {
    Code.DETECTION_OUTPUT: _detection_output,
    Code.STATIC_SHAPE_NMS: _static_shape_nms,
    Code.REGION_YOLO: _region_yolo,
    Code.ROI_ALIGN: _roi_align,
    Code.GRN: _grn,
}
