"""Building the user's preprocessing into the graph: wire type, layout, channel order, mean and scale."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, UsageError, printable
from ncc.compiler.graph import DType, Graph, Origin, Port, PortType, Value

Layout = Literal["planar", "interleaved"]

_MOST_IMAGE_CHANNELS = 4
_CAMERA_CHANNELS = (1, 3)


@dataclass(frozen=True)
class Preprocessing:
    """The model sees `(x - mean) / scale`, after red and blue are swapped.

    `mean` and `scale` hold no value, one, or one for each channel in the model's order. `image_defaults` makes
    grey and colour inputs planar u8, as an OAK camera sends them, where `input_type` and `layout` are silent.
    """

    input_type: PortType | None = None
    layout: Layout | None = None
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    swap_rb: bool = False
    image_defaults: bool = False

    def __post_init__(self) -> None:
        if self.input_type is PortType.S32:
            raise UsageError("--input-type must be fp16, u8 or fp32")
        if self.layout not in (None, "planar", "interleaved"):
            raise UsageError(f"--input-layout must be planar or interleaved, not {self.layout!r}")
        if not all(map(math.isfinite, self.mean)):
            raise UsageError("--mean must hold finite numbers")
        if not all(math.isfinite(value) and value for value in self.scale):
            raise UsageError("--scale must hold finite numbers other than 0: the input is divided by it")


def add_preprocessing(graph: Graph, preprocessing: Preprocessing) -> Graph:
    """Put the preprocessing in front of the inputs as ordinary ops, which `optimize` folds where that is exact."""
    assigned = assign_steps(graph, preprocessing)
    if all(steps == Preprocessing() for steps in assigned.values()):
        return graph
    ports = []
    new: dict[Value, Value] = {}
    for port, steps in assigned.items():
        new_port, new[port.value] = _feed(port, steps)
        ports.append(new_port)
    for node in graph.nodes:
        new[node] = replace(node, inputs=tuple(new.get(operand, operand) for operand in node.inputs))
    return Graph(tuple(ports), tuple(replace(port, value=new.get(port.value, port.value)) for port in graph.outputs))


def assign_steps(graph: Graph, asked: Preprocessing) -> dict[Port, Preprocessing]:
    """Return the steps for each input. A model without a picture takes type, mean and scale on every float input."""
    floats = [port for port in graph.inputs if port.value.dtype is DType.FLOAT]
    maps = [port for port in graph.inputs if port.value.rank == 4 and port.value.dtype in (DType.FLOAT, DType.UINT8)]
    images = [port for port in maps if _channels(port) <= _MOST_IMAGE_CHANNELS] or maps
    pixels = images or floats
    scaled = dict.fromkeys(port for port in pixels if port.value.dtype is DType.FLOAT)
    typed = set(pixels if asked.input_type is PortType.U8 else floats + images)
    coloured = {port for port in images if _channels(port) == 3}
    pictures = set(images)

    for option, given, ports, needed in (
        ("--input-type", asked.input_type, typed, "a float input or a picture"),
        ("--input-layout", asked.layout, images, "a picture, which is an input of rank 4"),
        ("--swap-rb", asked.swap_rb, coloured, "a picture with 3 channels"),
        ("--mean", asked.mean, scaled, "a float input"),
        ("--scale", asked.scale, scaled, "a float input"),
    ):
        if given and not ports:
            found = ", ".join(map(_summary, graph.inputs)) or "no input"
            raise ModelError(f"{option} needs {needed}, and the model has {found}", fix=f"leave {option} out")
    for option, values in (("--mean", asked.mean), ("--scale", asked.scale)):
        for port in scaled:
            if len(values) > 1 and len(values) != _channels(port):
                count = _channels(port)
                raise ModelError(
                    f"{option} has {len(values)} values, but {_summary(port)} has {count} channel{'s' * (count != 1)}",
                    fix="give one value, or one for each channel",
                )

    def steps(port: Port) -> Preprocessing:
        camera = asked.image_defaults and port in pictures and _channels(port) in _CAMERA_CHANNELS
        return Preprocessing(
            (asked.input_type if port in typed else None) or (PortType.U8 if camera else None),
            (asked.layout if port in pictures else None) or ("planar" if camera else None),
            asked.mean if port in scaled else (),
            asked.scale if port in scaled else (),
            asked.swap_rb and port in coloured,
        )

    return {port: steps(port) for port in graph.inputs}


def _feed(port: Port, steps: Preprocessing) -> tuple[Port, Value]:
    """Return the port that takes the place of `port`, and the value that the model reads."""
    b = Builder()
    b.origins = (Origin(port.name, "Preprocessing"),)
    model = port.value
    channels_last = steps.layout == "interleaved" if steps.layout else port.channels_last
    to_model = tuple(range(model.rank))
    if channels_last != port.channels_last:
        to_model = (0, 3, 1, 2) if channels_last else (0, 2, 3, 1)
    wire_dtype = DType.UINT8 if steps.input_type is PortType.U8 else DType.FLOAT if steps.input_type else model.dtype
    raw = b.input([model.shape[axis] for axis in np.argsort(to_model)], wire_dtype)

    x = b.transpose(b.cast(raw, model.dtype), to_model)
    # The swap comes last, next to the convolution whose weights can take it, so the vectors are swapped to match.
    order = slice(None, None, -1 if steps.swap_rb else 1)
    vector_shape = [-1 if axis == _channel_axis(port) else 1 for axis in range(model.rank)]
    if steps.mean:
        x = b.sub(x, np.reshape(steps.mean[order], vector_shape))
    if steps.scale:
        x = b.div(x, np.reshape(steps.scale[order], vector_shape))
    if steps.swap_rb:
        x = b.slice(x, _channel_axis(port), None, None, -1)
    return Port(port.name, raw, channels_last, PortType.FP32 if steps.input_type is PortType.FP32 else None), x


def _channel_axis(port: Port) -> int:
    return 1 if port.value.rank == 4 and not port.channels_last else port.value.rank - 1


def _channels(port: Port) -> int:
    return port.value.shape[_channel_axis(port)] if port.value.rank else 1


def _summary(port: Port) -> str:
    return f"input '{printable(port.name)}' ({port.value.dtype.value}{list(port.value.shape)})"
