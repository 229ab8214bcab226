"""Quantised models, run in floating point. The rounding and clamping stay, since the model was calibrated with them."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.elements import Element, element_of
from ncc.compiler.frontends.onnx.importers.constants import round_to
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, importer
from ncc.compiler.frontends.recipes.quantization import Grid, dequantized, grid_of, quantized
from ncc.compiler.graph import DType, Value
from ncc.compiler.records import NamedTuple


class RoundTrip(NamedTuple):
    """Noted with a quantised value: what it dequantises to, by a way that never adds the zero point."""

    grid: Grid
    real: Value


def _quantize(b: Builder, node: Node, x: Value, grid: Grid, element: Element) -> Typed:
    codes, real = quantized(b, x, grid, element.bounds)
    result = b.cast(codes, element.carrier)
    if x.data is None:
        node.scope.notes[result] = RoundTrip(grid, real)
    return Typed(result, element)


def real_values(b: Builder, node: Node, x: Value, grid: Grid) -> Value:
    note = node.scope.notes.get(x)
    if isinstance(note, RoundTrip) and note.grid.same_as(grid):
        return note.real
    if x.data is None and x.dtype is DType.INT:
        raise NodeError(
            "it dequantises run-time integers of more than 8 bits, which fp16 cannot hold",
            fix="compile the float model, or one with 8-bit activations",
        )
    return dequantized(b, x, grid)


@importer("QuantizeLinear", "com.microsoft.QuantizeLinear", narrow=Narrow.KEPT)
def quantize_linear(b: Builder, node: Node, x: Value, scale: Value, zero: Value | None = None) -> Typed:
    node.accept("precision")
    stated, saturate = node.integer("output_dtype", 0), node.flag("saturate", True)
    element = element_of(stated) if stated else node.element(2) if zero else Element.UINT8
    x, grid = b.cast(x, DType.FLOAT), grid_of(b, x, scale, zero, node.integer("axis", 1), node.integer("block_size", 0))
    if element.is_integer:
        return _quantize(b, node, x, grid, element)
    exact = b.known(b.add(b.div(x, grid.scale), grid.zero), f"{element.label} result")
    return Typed(b.constant(round_to(exact, element, saturate)), element)


@importer("DequantizeLinear", "com.microsoft.DequantizeLinear", narrow=Narrow.KEPT)
def dequantize_linear(b: Builder, node: Node, x: Value, scale: Value, zero: Value | None = None) -> Typed:
    grid = grid_of(b, x, scale, zero, node.integer("axis", 1), node.integer("block_size", 0))
    element = element_of(node.integer("output_dtype", 0) or node.element(1).code)
    return Typed(real_values(b, node, x, grid), element if element.carrier is DType.FLOAT else Element.FLOAT)


def real_operand(b: Builder, node: Node, first: int, axis: int = 1) -> Value:
    """Dequantise the operand at `first` by the two after it, its scale and its optional zero point."""
    x, scale, zero = (_operand(node, index) for index in range(first, first + 3))
    if x is None or scale is None:
        raise NodeError("an input that it needs is left out")
    return real_values(b, node, x, grid_of(b, x, scale, zero, axis))


def integer_result(b: Builder, node: Node, real: Value, first: int, axis: int = 1) -> Typed:
    """Quantise by the scale at `first` and the optional zero point after it."""
    scale, zero = _operand(node, first), _operand(node, first + 1)
    if scale is None:
        raise NodeError("an input that it needs is left out")
    element = node.element(first + 1 if zero else 0)
    if not element.is_integer:
        raise NodeError(f"ncc cannot round to {element.label} at run time")
    return _quantize(b, node, real, grid_of(b, real, scale, zero, axis), element)


def real_bias(b: Builder, node: Node, index: int) -> Value | None:
    """An integer bias counts in the product of the scales of the two operands before it."""
    bias, x_scale, w_scale = (_operand(node, position) for position in (index, 1, 4))
    return b.mul(b.cast(bias, DType.FLOAT), b.mul(x_scale, w_scale)) if bias and x_scale and w_scale else None


def _operand(node: Node, index: int) -> Value | None:
    typed = node.operands[index] if index < len(node.operands) else None
    return typed.value if typed and isinstance(typed.value, Value) else None
