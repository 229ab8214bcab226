"""How each family of models is usually fed, less what a model does by itself."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate_from
from ncc.compiler.frontends.model_file import MODEL_ORDER_KEY, OWN_SCALE_KEY
from ncc.compiler.graph import DType, Graph, Value
from ncc.presets import PRESETS, Preset

YOLO = PRESETS["yolo"]
YOLOX = Preset((), (), "bgr", "letterbox")
DETECTION_API = Preset((), (), "rgb", "stretch")
TFLITE_SSD = Preset((127.5,), (127.5,), "rgb", "stretch")
ULTRALYTICS_CLASSIFIER = Preset((), (255.0,), "rgb", "crop")

_PROBE_COLOUR = (40, 120, 200, 255)


def first_convolution(graph: Graph) -> Value | None:
    return next((node for node in graph.nodes if isinstance(node.op, ops.Conv)), None)


def adapted(habits: Preset, graph: Graph) -> Preset:
    """Some exports divide by 255 or swap the colours themselves. A plain picture shows what their first layer gets."""
    first, picture = first_convolution(graph), graph.inputs[0]
    if first is None or len(graph.inputs) > 1 or picture.value.rank != 4:
        return habits
    shape = picture.value.shape
    colour = np.array(_PROBE_COLOUR[: shape[3 if picture.channels_last else 1]], picture.value.dtype.value)
    pixels = np.broadcast_to(colour if picture.channels_last else colour[:, None, None], shape)
    (seen,) = evaluate_from({picture.value: pixels}, first.inputs[:1])
    middle = np.median(seen[0].reshape(seen.shape[1], -1), 1)  # which passes over any padding
    if picture.value.dtype is not DType.FLOAT or not np.isin(middle, colour).all():
        habits = habits._replace(mean=(), scale=())
    if len(colour) == 3 and middle[0] > middle[-1]:
        habits = habits._replace(order="bgr" if habits.order == "rgb" else "rgb")
    return habits


def as_converted(habits: Preset, metadata: Mapping[str, str]) -> Preset:
    """OpenVINO's converter folds a scale or a swap into the weights, where only its own record shows them."""
    if OWN_SCALE_KEY in metadata:
        habits = habits._replace(mean=(), scale=())
    return habits._replace(order="bgr") if MODEL_ORDER_KEY in metadata else habits
