"""Building the user's preprocessing into the graph: wire types, layout, channel order, mean and scale."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.graph import SHAPE_SUFFIX, DType, Graph, Origin, Port, PortType, Value
from ncc.passes.input_steps import Preprocessing, assign_steps, channel_axis, is_signed_picture, port_named

_SENT_TYPES = {
    PortType.U8: DType.UINT8,
    PortType.S32: DType.INT,
    PortType.FP16: DType.FLOAT,
    PortType.FP32: DType.FLOAT,
}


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


def _feed(port: Port, steps: Preprocessing) -> tuple[Port, Value]:
    """Return the port that takes the place of `port`, and the value that the model reads."""
    b = Builder()
    b.origins = (Origin(port.name, "Preprocessing"),)
    model = port.value
    channels_last = steps.layout == "interleaved" if steps.layout else port.channels_last
    to_model = tuple(range(model.rank))
    if channels_last != port.channels_last:
        to_model = (0, 3, 1, 2) if channels_last else (0, 2, 3, 1)
    raw, sent = _received(b, [model.shape[axis] for axis in np.argsort(to_model)], steps.input_type, model)
    x = b.cast(sent, model.dtype)
    if steps.input_type is PortType.U8 and is_signed_picture(port):
        x = b.sub(x, 128)
    x = b.transpose(x, to_model)
    # The swap comes last, next to the convolution whose weights can take it, so the vectors are swapped to match.
    order = slice(None, None, -1 if steps.swap_rb else 1)
    vector_shape = [-1 if axis == channel_axis(port) else 1 for axis in range(model.rank)]
    if steps.mean:
        x = b.sub(x, np.reshape(steps.mean[order], vector_shape))
    if steps.scale:
        x = b.div(x, np.reshape(steps.scale[order], vector_shape))
    if steps.swap_rb:
        x = b.slice(x, channel_axis(port), None, None, -1)
    return Port(port.name, raw, channels_last, PortType.FP32 if steps.input_type is PortType.FP32 else None), x


def _received(b: Builder, shape: list[int], wire_type: PortType | None, model: Value) -> tuple[Value, Value]:
    """Return a port's value, and the numbers that it stands for."""
    if wire_type is PortType.U16:
        raw = b.input([*shape[:-1], 2 * math.prod(shape[-1:])], DType.UINT8)
        low, high = (b.slice(b.cast(raw, DType.INT), -1, first, None, 2) for first in (0, 1))
        return raw, b.reshape(b.add(b.mul(high, 256), low), shape)
    raw = b.input(shape, _SENT_TYPES[wire_type]) if wire_type else b.input(shape, model.dtype, model.promised)
    return raw, raw


def with_byte_outputs(graph: Graph, names: Collection[str]) -> Graph:
    """Send outputs as bytes. The name "" stands for all that surely fit."""

    def fits(port: Port) -> bool:
        return port.value.bounds.whole and port.value.bounds.within(0, 255) and not port.name.endswith(SHAPE_SUFFIX)

    chosen = {port_named(graph.outputs, name, "--output-type") for name in names if name}
    chosen.update(filter(fits, graph.outputs) if "" in names else ())
    unfit = [port for port in graph.outputs if not fits(port) and (port in chosen or not chosen)]
    if unfit:
        raise ModelError(
            f"--output-type u8 needs whole numbers up to 255, and '{printable(unfit[0].name)}' may hold others",
            fix="clip the result and cast it to uint8 in the model",
        )

    def as_bytes(port: Port) -> Port:
        b = Builder()
        b.origins = port.value.origins
        whole = b.cast(port.value, DType.INT)  # only integers convert to bytes
        return replace(port, value=whole, wire_type=PortType.U8)

    return replace(graph, outputs=tuple(as_bytes(port) if port in chosen else port for port in graph.outputs))
