"""The input that `mvNCCheck` prepares with -i, -S, -cs and -M, and the ranking that -id and -metric check."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ncc.backends.myriad.format.description import Description
from ncc.compiler.errors import InputError, UsageError, printable
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import Array
from ncc.options import Options
from ncc.pipeline import Pipeline, Source
from ncc.runtime.ports import Outputs, Port, only_input
from ncc.runtime.samples import Feed, read_sample

_BGR = "2,1,0"
_MOST_RANKS = 5  # for -metric top5


def prepare_inputs(
    ports: Sequence[Port], file: str | None, scale: float | None, order: str | None, mean: str | None
) -> dict[str, Array]:
    """As NCSDK did: read a picture as RGB from 0 to 1, multiply by the scale, reorder, and subtract the mean."""
    if file is None:
        random = np.random.default_rng(0)
        inputs = {port.name: random.random(port.shape).astype(port.dtype) for port in ports}
    else:
        inputs = read_sample(file, Feed(ports, Description())).inputs
    is_picture = file is not None and Path(file).suffix.lower() not in (".npy", ".npz")
    if (scale, order, mean) == (None, None, None) and not is_picture and not (len(ports) == 1 and _is_colour(ports[0])):
        return inputs
    port = only_input(ports, "one image to prepare")
    if port.dtype.kind != "f":
        raise UsageError(f"-S, -M, -cs and pictures are for an input of floats, and the model's is {port}")
    axis = _channel_axis(port)
    values: Array = np.moveaxis(inputs[port.name].astype(np.float32), axis, -1)
    values = values / (255 if is_picture else 1) * (1 if scale is None else scale)
    if order is not None or _is_colour(port):
        values = _reordered(values, order or _BGR)
    if mean is not None:
        values = values - _channel_means(mean, values.shape[-1])
    return {port.name: np.moveaxis(values, -1, axis)}


def top_classes(outputs: Outputs, expected: int) -> dict[int, float]:
    """Return the highest scores by class, best first."""
    scores = _scores(outputs)
    if not 0 <= expected < scores.size:
        raise UsageError(f"-id {expected} is not among the model's {scores.size} classes")
    if not np.isfinite(scores).all():
        raise InputError("some scores are NaN or infinite, so they have no order", fix="leave out -id and -metric")
    return {int(index): float(scores[index]) for index in np.argsort(-scores, kind="stable")[:_MOST_RANKS]}


def reference_class(model: Source, options: Options, inputs: dict[str, Array]) -> int:
    """Return the class that the model puts first in float32."""
    steps = Pipeline(options)
    graph = steps.load(steps.open(model)).graph
    arrays = {port.name: inputs[port.name].reshape(port.value.shape) for port in graph.inputs}
    return int(_scores(evaluate(graph, arrays)).argmax())


def _scores(outputs: Outputs) -> Array:
    if len(outputs) != 1:
        message = f"-id and -metric need one output, and the model has {len(outputs)}"
        raise UsageError(message, fix="choose one with -on")
    (scores,) = outputs.values()
    return scores.astype(np.float32).ravel()


def _channel_axis(port: Port) -> int:
    return 1 if port.layout == "NCHW" else -1


def _is_colour(port: Port) -> bool:
    return len(port.shape) == 4 and port.shape[_channel_axis(port)] == 3 and port.dtype.kind == "f"


def _reordered(values: Array, order: str) -> Array:
    places = [place.strip() for place in order.split(",")]
    if sorted(places) != ["0", "1", "2"]:
        raise UsageError(f"-cs must be 0, 1 and 2 in some order, such as {_BGR}, not {printable(order)!r}")
    if values.shape[-1] not in (1, 3):
        raise UsageError(f"-cs orders 3 channels, and the model's input has {values.shape[-1]}")
    return values[..., np.argsort(places)] if values.shape[-1] == 3 else values  # grey is the same in any order


def _channel_means(text: str, channels: int) -> Array:
    """A file holds one value for each channel, or a mean picture as [C, H, W], which is averaged."""
    try:
        means = np.array([float(item) for item in text.split(",")])
    except ValueError:
        try:
            stored = np.lib.format.open_memmap(text, mode="r")
            means = np.asarray(stored, np.float32).reshape(len(stored) if stored.ndim else 1, -1).mean(axis=1)
        except (OSError, ValueError, TypeError) as error:
            reason = getattr(error, "strerror", None) or "it is not an .npy file of numbers"
            raise InputError(f"-M {printable(text)} is not a number, and cannot be read: {reason}") from None
    if len(means) not in (1, channels):
        raise UsageError(f"-M gives {len(means)} means, and the model's input has {channels} channel(s)")
    return means
