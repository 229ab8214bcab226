"""Quantization-aware training nodes, and weights stored as integers. All of them become float arithmetic."""

from __future__ import annotations

import numpy as np

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integer
from ncc.compiler.frontends.recipes.quantization import fake_quantized, symmetrically_quantized
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.frontends.tensorflow.tensors import storage_type
from ncc.compiler.graph import Array, DType, Value

_F = np.float32


@importer("FakeQuantWithMinMaxArgs")
def fake_quant_args(b: Builder, node: Node, x: Value) -> Value:
    return fake_quant(b, node, x, b.constant(node.real("min", -6.0)), b.constant(node.real("max", 6.0)))


@importer("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(b: Builder, node: Node, x: Value, minimum: Value, maximum: Value) -> Value:
    low, high = _range(b, minimum, maximum)
    return fake_quantized(b, x, low, high, _bits(node.integer("num_bits", 8), 16), node.flag("narrow_range"))


@importer("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    b: Builder, node: Node, x: Value, minimum: Value, maximum: Value, num_bits: Value | None = None
) -> Value:
    bits = _bits(node.integer("num_bits", 8) if num_bits is None else known_integer(b, num_bits, "num_bits"), 32)
    axis = node.integer("axis", -1)
    if node.flag("range_given", node.op.endswith("V3")):
        low, high = (_along(end, axis, x) for end in _range(b, minimum, maximum))
    else:
        data = b.known(x, "range")
        others = tuple(other for other in range(x.rank) if other != axis)
        low, high = data.min(others, keepdims=True), data.max(others, keepdims=True)
    narrow = node.flag("narrow_range")
    bounds = (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if node.flag("signed_input", True) else (0, 2**bits - 1)
    half_up = node.choice("round_mode", ("HALF_TO_EVEN", "HALF_UP"), "HALF_TO_EVEN") == "HALF_UP"
    return symmetrically_quantized(b, x, low, high, bounds, half_up)


@importer("Dequantize")
def dequantize(b: Builder, node: Node, x: Value, minimum: Value, maximum: Value) -> Value:
    span = np.iinfo(storage_type(node.dtype("T")))
    low, high = (_along(end, node.integer("axis", -1), x) for end in _range(b, minimum, maximum))
    mode = node.choice("mode", ("MIN_COMBINED", "MIN_FIRST", "SCALED"), "MIN_COMBINED")
    narrow = node.flag("narrow_range")
    levels = b.cast(x, DType.FLOAT)
    if mode == "SCALED":
        return b.mul(levels, np.maximum(low / (span.min + narrow), high / span.max) if span.min else high / span.max)
    step = (high - low) / _F(span.max - span.min)
    if mode == "MIN_FIRST":
        low = np.where(step == 0, low, np.trunc(low / step + np.copysign(0.5, low)) * step)
    return b.add(b.mul(b.sub(levels, span.min), step), low)


def _range(b: Builder, minimum: Value, maximum: Value) -> tuple[Array, Array]:
    return b.known(minimum, "minimum").astype(_F), b.known(maximum, "maximum").astype(_F)


def _bits(bits: int, most: int) -> int:
    if not 2 <= bits <= most:
        raise NodeError(f"its num_bits is {bits}, and must lie between 2 and {most}")
    return bits


def _along(values: Array, axis: int, x: Value) -> Array:
    """Shape one number for each index along `axis`, where -1 means one number for the whole tensor."""
    if axis == -1:
        return values.reshape(())
    return values.reshape(x.shape[axis], *[1] * (x.rank - 1 - normalize_axis(axis, x.rank)))
