"""Conversions of type, of precision and of colour."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import require_rank
from ncc.compiler.frontends.importing.plain import graph_type
from ncc.compiler.frontends.openvino.importers.elementwise import check_broadcasting
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.openvino.weights import type_name
from ncc.compiler.frontends.recipes import tensorflow_ops
from ncc.compiler.frontends.recipes.quantization import mapped_levels
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import UnaryFn

_YUV_TO_RGB = np.array([[1.164, 1.164, 1.164], [0, -0.391, 2.018], [1.596, -0.813, 0]])  # BT.601, in limited range


def _converted(b: Builder, node: Layer, x: Value, name: str) -> Value:
    """Every float type is one to the graph, so compressed weights are folded in float32."""
    if node.types[node.inputs[0]].lower() in ("bin", "u1"):
        raise NodeError("it unpacks bits, whose order in the file differs between releases of OpenVINO")
    dtype = graph_type(name)
    if dtype in (DType.FLOAT, DType.BOOL):
        return b.cast(x, dtype)
    target = np.dtype(name)
    if x.dtype is DType.FLOAT and target.itemsize < 4:  # outside the range the result is undefined
        x = b.emit(ops.Clip(np.iinfo(target).min, np.iinfo(target).max), x)
    return tensorflow_ops.cast(b, x, node.integer_type(node.inputs[0], x), target)


@importer("Convert")
def convert(b: Builder, node: Layer, x: Value) -> Value:
    return _converted(b, node, x, type_name(node.text("destination_type")))


@importer("ConvertLike")
def convert_like(b: Builder, node: Layer, x: Value, like: Value) -> Value:
    return _converted(b, node, x, node.integer_type(node.inputs[1], like).name)


@importer("ConvertPromoteTypes")
def promote(b: Builder, node: Layer, x: Value, y: Value) -> list[Value]:
    """The file records the type that the rules of promotion give."""
    node.accept("promote_unsafe", "pytorch_scalar_promotion", "u64_integer_promotion_target")
    dtype = graph_type(node.types[node.outputs[0]])
    return [b.cast(x, dtype), b.cast(y, dtype)]


@importer("FakeQuantize")
def fake_quantize(
    b: Builder, node: Layer, x: Value, in_low: Value, in_high: Value, out_low: Value, out_high: Value
) -> Value:
    check_broadcasting(node)
    source = b.known(in_low, "input range"), b.known(in_high, "input range")
    target = b.known(out_low, "output range"), b.known(out_high, "output range")
    return mapped_levels(b, x, source, target, node.integer("levels"))


@importer("NV12toRGB", "NV12toBGR", "I420toRGB", "I420toBGR")
def from_yuv(b: Builder, node: Layer, luma: Value, *chroma: Value) -> Value:
    """The planes are NHWC, and may all lie in one tensor, one below the other."""
    require_rank(luma, "input", 4)
    is_bytes, is_planar = luma.dtype is DType.UINT8, node.op_type.startswith("I420")
    luma, *planes = (b.cast(plane, DType.FLOAT) for plane in (luma, *chroma))
    batch, height, width, _ = luma.shape
    if not planes:
        height = height * 2 // 3
        luma, rest = b.slice(luma, 1, 0, height), b.slice(luma, 1, height, None)
        planes = [b.transpose(b.reshape(rest, (batch, 2, -1)), (0, 2, 1)) if is_planar else rest]
    if height % 2 or width % 2:
        raise NodeError(f"its picture is {width}x{height}, and both must be even")
    colours = b.reshape(b.concat(planes, -1), (batch, height // 2, 1, width // 2, 1, 2))
    colours = b.reshape(b.emit(ops.Tile((1, 1, 2, 1, 2, 1)), colours), (batch, height, width, 2))
    matrix = _YUV_TO_RGB[:, :: -1 if node.op_type.endswith("BGR") else 1]
    picture = b.emit(
        ops.Clip(0, 255), b.matmul(b.sub(b.concat([luma, colours], 3), [16, 128, 128]), b.constant(matrix))
    )
    return b.cast(b.unary(UnaryFn.ROUND_AWAY, picture), DType.UINT8) if is_bytes else picture
