"""Layers for the stages that end a detector or a reader of text. All their buffers are compact."""

from __future__ import annotations

import numpy as np

from ncc.backends.myriad.format import TENSOR_ALIGNMENT, Area, Code, DataType, Stage, align
from ncc.backends.myriad.format import detection_params as p
from ncc.backends.myriad.lowering.suppression import StaticNms
from ncc.backends.myriad.program.views import View
from ncc.backends.myriad.selection.context import Context
from ncc.compiler import ops
from ncc.compiler.graph import Value

_NMS_SLICE_BYTES = 102_400  # which the kernel's arrays must stay under
_NMS_ARRAYS = (8, 2, 4, 8, 2, 4)  # in bytes for each box
_NMS_LAST_ARRAY_BYTES = 4096


def _compact_operands(c: Context, node: Value) -> list[View]:
    return [c.compact(c.view(operand)) for operand in node.inputs]


def select_detection_output(c: Context, node: Value, op: ops.DetectionOutput) -> None:
    priors = node.inputs[0].size // 4
    classes = node.inputs[1].size // priors
    params = p.DetectionOutputParams(
        classes,
        1,
        0,
        op.overlap,
        op.top_k,
        p.CENTRE_CODE,
        op.rows,
        op.threshold,
        0,
        priors,
        op.clip_before,
        op.clip_after,
    )
    elements = 20 * classes * priors + 4 * (classes + 1) + 10 * c.target.shaves * (priors + 8) + 512
    outputs = [c.compact_result(node), c.temporary(elements, c.target.chip.format.temporary_type)]
    c.stage_writing(Code.DETECTION_OUTPUT, params, outputs, *_compact_operands(c, node))


def select_static_nms(c: Context, node: Value, op: StaticNms, *joined: Value) -> None:
    table, shape = c.scratch((op.limit, 3), DataType.S32), c.scratch((2,), DataType.S32)
    table.storage.stays_in_bss, table.storage.spare_bytes = True, TENSOR_ALIGNMENT  # for `in_shipped_form`
    for result in (node, *joined):
        c.views[result] = shape if result.rank == 1 else table
    boxes = node.inputs[1].size
    slices = _nms_slices(boxes)
    temporary = [] if slices and slices <= c.target.shaves else [c.temporary(28 * boxes + 128, DataType.FP16)]
    thresholds = (c.constant(np.array([number]), DataType.FP16) for number in (op.overlap, op.threshold))
    inputs = (*_compact_operands(c, node), c.constant([op.limit], DataType.S32), *thresholds)
    c.stage_writing(Code.STATIC_SHAPE_NMS, p.NmsParams(0, len(temporary)), [table, shape, *temporary], *inputs)


def in_shipped_form(stage: Stage) -> Stage:
    """Finish a StaticShapeNMS. Its table takes its dims from bytes in BSS that nothing writes or reads."""
    position = stage.roles.index("output")
    table, buffers = stage.buffers[position], list(stage.buffers)
    buffers[position] = table._replace(dims_at=(Area.BSS, align(table.end)))
    return stage._replace(buffers=tuple(buffers), shaves=1 if _nms_slices(buffers[1].elements) == 1 else stage.shaves)


def _nms_slices(boxes: int) -> int | None:
    """Return the slices that the arrays fill in order, or None if one of them fits no slice."""
    free, slices = 0, 0
    for size in (*(each * boxes for each in _NMS_ARRAYS), _NMS_LAST_ARRAY_BYTES):
        if size >= free:
            free, slices = _NMS_SLICE_BYTES, slices + 1
        free -= size
        if free <= 0:
            return None
    return slices


def select_region_yolo(c: Context, node: Value, op: ops.RegionYolo) -> None:
    params = p.RegionYoloParams(op.classes, op.coords, op.anchors, 0 if op.softmax else op.anchors, op.softmax)
    c.stage(Code.REGION_YOLO, params, c.compact_result(node), *_compact_operands(c, node))


def select_roi_align(c: Context, node: Value, op: ops.RoiAlign) -> None:
    params = p.RoiAlignParams(op.bins[1], op.bins[0], op.samples)
    c.stage(Code.ROI_ALIGN, params, c.compact_result(node), *_compact_operands(c, node))


def select_ctc(c: Context, node: Value, op: ops.CtcDecode) -> None:
    outputs = [c.compact_result(node), c.scratch(node.shape[:1], DataType.S32)]
    c.stage_writing(
        Code.CTC_GREEDY_DECODER, p.CtcParams(op.merge_repeats, op.blank), outputs, *_compact_operands(c, node)
    )
