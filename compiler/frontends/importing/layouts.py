"""Which ports are NHWC pictures, in formats that allow either order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ncc.compiler import ops
from ncc.compiler.frontends.importing.topology import NodeT
from ncc.compiler.frontends.summary import OpenShape, TensorSummary
from ncc.compiler.graph import DType, Graph, Port, Value, ancestors

_SPATIAL = (ops.Conv, ops.ConvTranspose, ops.Pool, ops.Lrn, ops.Interpolate)
_PICTURE_CHANNELS = (1, 3, 4)
_CHANNELS_FORWARD = ((0, 3, 1, 2), (2, 0, 1))  # the second, after the batch is squeezed away


def with_layouts(graph: Graph) -> Graph:
    """Mark the ports of rank 4 as NHWC, unless the graph treats axis 1 as channels or looks an input's numbers up."""
    inputs = [port.value for port in graph.inputs]
    planar = _channels_first_ports(inputs, [port.value for port in graph.outputs])
    counted = {node.inputs[0] for node in graph.nodes if node.op == ops.Cast(DType.FLOAT)}
    others = planar | {value for value in inputs if value.dtype is DType.INT and value not in counted}

    def marked(port: Port) -> Port:
        return replace(port, channels_last=port.value.rank == 4 and port.value not in others)

    return replace(graph, inputs=tuple(map(marked, graph.inputs)), outputs=tuple(map(marked, graph.outputs)))


def looks_channels_first(shape: OpenShape) -> bool:
    """Judge an image from its declared shape alone, as `-is` must."""
    return shape is not None and len(shape) == 4 and shape[1] in (1, 2, 3, 4) and shape[3] not in (1, 2, 3, 4)


def is_transposed_to_nchw(
    port: TensorSummary,
    nodes: Sequence[NodeT],
    permutation_of: Callable[[NodeT], object],
    is_2d: Callable[[NodeT], bool],
) -> bool:
    """Recognise an NHWC picture in an NCHW format, as converters leave it, by how it reaches its first layer."""
    shape = port.shape or ()
    if len(shape) != 4 or shape[3] not in _PICTURE_CHANNELS or shape[1] in _PICTURE_CHANNELS:
        return False
    if shape[1] is None and shape[2] is None:  # no model leaves its channel count open
        return True
    pictures, reshaped = {port.name}, set[str]()
    for node in nodes:
        op_type = node.origin.op_type
        if pictures.isdisjoint(node.reads) or op_type in ("Shape", "ShapeOf", "Size"):
            continue
        if op_type == "Transpose":
            return permutation_of(node) in _CHANNELS_FORWARD
        if "Pool" in op_type or ("Conv" in op_type and "Convert" not in op_type):
            # With one channel, a Reshape does the Transpose's work.
            return shape[3] == 1 and shape[2] != 1 and node.reads[0] in reshaped and is_2d(node)
        pictures.update(node.outputs)
        if op_type == "Reshape" or not reshaped.isdisjoint(node.reads):
            reshaped.update(node.outputs)
    return False


def _channels_first_ports(inputs: Collection[Value], outputs: Collection[Value]) -> set[Value]:
    """Return the inputs and outputs whose axis 1 the graph treats as channels. Any other image is NHWC."""
    images = [value for value in ancestors(outputs) if value.op is not None and value.rank == 4]
    made: dict[Value, int] = {}  # the channel axis, as the spatial op before a value left it
    for value in images:
        axis = 1 if isinstance(value.op, _SPATIAL) else next((made[x] for x in value.inputs if x in made), None)
        if isinstance(value.op, ops.Transpose) and (axis is not None or value.op.perm == (0, 3, 1, 2)):
            made[value] = value.op.perm.index(3 if axis is None else axis)
        elif axis is not None and not isinstance(value.op, ops.Reshape):
            made[value] = axis
    wanted: dict[Value, int] = {}  # the channel axis, as the spatial op after a value takes it
    for value in reversed(images):
        axis = 1 if isinstance(value.op, _SPATIAL) else wanted.get(value)
        if isinstance(value.op, ops.Transpose) and (axis is not None or value.op.perm == (0, 2, 3, 1)):
            axis = value.op.perm[3 if axis is None else axis]
        if axis is not None and not isinstance(value.op, ops.Reshape):
            wanted.update(dict.fromkeys(value.inputs, axis))
    return {x for x in inputs if wanted.get(x) == 1} | {y for y in outputs if made.get(y) == 1}
