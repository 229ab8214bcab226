"""How each family of models is usually fed, less what a model does by itself."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate_from
from ncc.compiler.frontends.model_file import MODEL_ORDER_KEY, NORMALIZATION_KEY, OWN_SCALE_KEY
from ncc.compiler.graph import Array, DType, Graph, Port, Value, ancestors
from ncc.heads.found import picture_input
from ncc.heads.tail import is_range
from ncc.presets import PRESETS, Preset

YOLO = PRESETS["yolo"]
YOLOX = Preset((), (), "bgr", "letterbox")
DETECTION_API = Preset((), (), "rgb", "stretch")
TFLITE_SSD = Preset((127.5,), (127.5,), "rgb", "stretch")
ULTRALYTICS_CLASSIFIER = Preset((), (255.0,), "rgb", "crop")

_PROBE_COLOUR = (40, 120, 200, 255)
_MOST_ROUNDING = 2  # in levels of a pixel: a model may quantise its input


def first_convolution(graph: Graph) -> Value | None:
    return next((node for node in graph.nodes if isinstance(node.op, ops.Conv)), None)


def adapted(habits: Preset, graph: Graph) -> Preset:
    """Some exports divide by 255 or swap the colours themselves. A plain picture shows what their first layer gets."""
    first, picture = first_convolution(graph), picture_input(graph, any_batch=True)
    if first is None or picture is None:
        return habits
    colour = np.array(_PROBE_COLOUR[: picture.value.shape[3 if picture.channels_last else 1]])
    (mean,), (scale,) = habits.mean or (0,), habits.scale or (1,)
    usual = (colour - mean) / scale
    seen = _seen_by(first, picture, usual)
    is_passed_on = np.abs(seen[:, None] - usual).min(1).max() * scale <= _MOST_ROUNDING
    if picture.value.dtype is not DType.FLOAT or not is_passed_on:
        habits, seen = habits._replace(mean=(), scale=()), _seen_by(first, picture, colour)
    if len(colour) == 3 and seen[0] > seen[-1]:
        habits = habits._replace(order="bgr" if habits.order == "rgb" else "rgb")
    return habits


def _seen_by(layer: Value, picture: Port, colour: Array) -> Array:
    """Return what each channel of a layer gets from a picture of one colour."""
    pixel = colour.astype(picture.value.dtype.numpy)
    pixels = np.broadcast_to(pixel if picture.channels_last else pixel[:, None, None], picture.value.shape)
    ranges = set(filter(is_range, ancestors(layer.inputs[:1])))  # dark pictures may have calibrated them
    (seen,) = evaluate_from({picture.value: pixels}, layer.inputs[:1], skipped=ranges)
    return np.median(seen[0].reshape(seen.shape[1], -1), 1)  # which passes over any padding


def as_recorded(habits: Preset | None, metadata: Mapping[str, str]) -> Preset | None:
    """A TFLite file may say how it is fed. An IR says what its converter folded into the weights, unseen."""
    with suppress(KeyError, TypeError, ValueError):
        mean, scale = (tuple(map(float, numbers)) for numbers in json.loads(metadata[NORMALIZATION_KEY]))
        return Preset(mean, scale, "rgb", habits.resize if habits else "stretch")
    if habits is None:
        return None
    if OWN_SCALE_KEY in metadata:
        habits = habits._replace(mean=(), scale=())
    return habits._replace(order="bgr") if MODEL_ORDER_KEY in metadata else habits
