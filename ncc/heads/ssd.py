"""SSDs, which suppress their own boxes. DepthAI wants the one table that Caffe's DetectionOutput gives."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.recipes.ssd import detection_table
from ncc.compiler.graph import DType, Graph, Port, Value
from ncc.heads import habits
from ncc.heads.found import Found, picture_input
from ncc.runtime.results.head import Head, Kind
from ncc.runtime.results.labels import MAX_LABELS

_TABLE_NAME = "detection_out"
_LITE_OP = "TFLite_Detection_PostProcess"
_API_OUTPUTS = ("detection_boxes", "detection_classes", "detection_scores", "num_detections")
_YXYX_TO_XYXY = (1, 0, 3, 2)


def find_ssd(graph: Graph) -> Found | None:
    if not picture_input(graph) or not any(isinstance(n.op, ops.DetectionOutput | ops.Suppress) for n in graph.nodes):
        return None
    tables = [port for port in graph.outputs if port.value.shape[:2] + port.value.shape[3:] == (1, 1, 7)]
    if tables:
        first, last = _table_labels(graph, tables[0].value)
        head = Head(Kind.SSD, (tables[0].name,))
        return Found(Graph(graph.inputs, (tables[0],)), head, last + 1, has_background=first > 0)
    if parts := _api_outputs(graph):
        return _as_table(graph, *parts)._replace(habits=habits.DETECTION_API, has_background=True)
    if parts := _lite_outputs(graph):
        return _as_table(graph, *parts)._replace(habits=habits.adapted(habits.TFLITE_SSD, graph))
    return None


def _table_labels(graph: Graph, table: Value) -> tuple[int, int]:
    """Return the lowest and the highest label. The stage's begin at 1, unless its table is renumbered after it."""
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.DetectionOutput):
            classes = 4 * node.inputs[1].size // node.inputs[0].size
            return (0, classes - 2) if isinstance(table.op, ops.Concat) else (1, classes - 1)
        if isinstance(node.op, ops.Gather) and node.dtype is table.dtype and node.inputs[0].bounds.whole:
            return int(node.bounds.low), int(node.bounds.high)
    return 0, -1


def _api_outputs(graph: Graph) -> list[Value] | None:
    """The Object Detection API's outputs are known by their names, which every conversion keeps."""
    outputs = {port.name.removesuffix(":0"): port.value for port in graph.outputs}
    if not outputs.keys() >= set(_API_OUTPUTS):
        return None
    boxes, labels, scores, count = parts = [outputs[name] for name in _API_OUTPUTS]
    is_one_list = boxes.shape[-1:] == (4,) and boxes.size == 4 * labels.size == 4 * scores.size and count.size == 1
    return parts if is_one_list and boxes.dtype is scores.dtype is DType.FLOAT else None


def _lite_outputs(graph: Graph) -> list[Value] | None:
    """Their names and their order depend on the converter. Only the labels are whole numbers."""
    values = sorted((port.value for port in graph.outputs), key=lambda value: (-value.rank, not value.bounds.whole))
    is_lite = any(origin.op_type == _LITE_OP for node in graph.nodes for origin in node.origins)
    if not is_lite or [value.rank for value in values] != [3, 2, 2, 1] or values[2].bounds.whole:
        return None
    return values


def _picture_sides(graph: Graph) -> tuple[int, ...]:
    """Return the width and the height."""
    (picture,) = graph.inputs
    return picture.value.shape[2:0:-1] if picture.channels_last else picture.value.shape[:1:-1]


def _as_table(graph: Graph, boxes: Value, labels: Value, scores: Value, count: Value) -> Found:
    b = Builder()
    b.origins = boxes.origins
    corners = b.emit(ops.Gather(1), b.reshape(boxes, (-1, 4)), b.constant(np.array(_YXYX_TO_XYXY)))
    sides = _picture_sides(graph)
    if abs(boxes.bounds.high - max(sides)) <= 1:  # clipped to the picture in pixels, as the Model Garden's are
        corners = b.div(corners, np.tile(np.array(sides, np.float32), 2))
    table = Port(_TABLE_NAME, detection_table(b, corners, labels, scores, count))
    class_count = int(labels.bounds.high) + 1 if labels.bounds.high < MAX_LABELS else 0
    return Found(Graph(graph.inputs, (table,)), Head(Kind.SSD, (_TABLE_NAME,)), class_count)
