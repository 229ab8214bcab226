"""Quantised models, run in floating point. The rounding and clamping stay, since the model was calibrated with them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.elements import Element, element_of
from ncc.compiler.frontends.onnx.importers.constants import round_to
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, check_table, importer
from ncc.compiler.frontends.onnx.operands import along
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, UnaryFn


class _Grid(NamedTuple):
    """The real number is `(q - zero) * scale`. Both are floats that broadcast to the tensor."""

    scale: Value
    zero: Value

    def same_as(self, other: _Grid) -> bool:
        return all(
            p is q or (p.data is not None and q.data is not None and np.array_equal(p.data, q.data))
            for p, q in zip(self, other)
        )


class _RoundTrip(NamedTuple):
    """Noted with a quantised value: what it dequantises to, by a way that never adds the zero point."""

    grid: _Grid
    real: Value


def _grid(b: Builder, x: Value, scale: Value, zero: Value | None, axis: int, block_size: int = 0) -> _Grid:
    def spread(parameter: Value) -> Value:
        parameter = b.cast(parameter, DType.FLOAT)
        if parameter.size == 1:
            return b.reshape(parameter, ())
        chosen = normalize_axis(axis, x.rank)
        if block_size > 0 and parameter.rank == x.rank:
            check_table(x.shape[chosen])
            parameter = b.emit(ops.Gather(chosen), parameter, b.constant(np.arange(x.shape[chosen]) // block_size))
        elif parameter.rank == 1:
            parameter = along(b, parameter, chosen, x.rank)
        if ops.broadcast_shapes(parameter.shape, x.shape) != x.shape:
            raise NodeError(f"a scale or zero point of shape {list(parameter.shape)} does not suit {list(x.shape)}")
        return parameter

    return _Grid(spread(scale), spread(zero or b.constant(0.0)))


def _is_zero(x: Value) -> bool:
    return x.data is not None and not x.data.any()


def _clamped(b: Builder, x: Value, low: Value, high: Value) -> Value:
    if low.data is not None and high.data is not None and low.size == high.size == 1:
        return b.emit(ops.Clip(low.data.item(), high.data.item()), x)
    return b.binary(BinaryFn.MIN, b.binary(BinaryFn.MAX, x, low), high)


def _quantize(b: Builder, node: Node, x: Value, grid: _Grid, element: Element) -> Typed:
    low, high = (b.sub(bound, grid.zero) for bound in element.bounds)
    steps = _clamped(b, b.unary(UnaryFn.ROUND, b.div(x, grid.scale)), low, high)
    result = b.cast(steps if _is_zero(grid.zero) else b.add(steps, grid.zero), element.carrier)
    if x.data is None and element.bits > 8:
        # The steps are finer than fp16 and may outnumber its range, so only the clamping is kept.
        node.scope.notes[result] = _RoundTrip(grid, _clamped(b, x, b.mul(low, grid.scale), b.mul(high, grid.scale)))
    elif x.data is None:
        node.scope.notes[result] = _RoundTrip(grid, b.mul(steps, grid.scale))
    return Typed(result, element)


def _dequantize(b: Builder, node: Node, x: Value, grid: _Grid) -> Value:
    note = node.scope.notes.get(x)
    if isinstance(note, _RoundTrip) and note.grid.same_as(grid):
        return note.real
    if x.data is None and x.dtype is DType.INT:
        raise NodeError(
            "it dequantises run-time integers of more than 8 bits, which fp16 cannot hold",
            fix="compile the float model, or one with 8-bit activations",
        )
    x = b.cast(x, DType.FLOAT)
    return b.mul(x if _is_zero(grid.zero) else b.sub(x, grid.zero), grid.scale)


@importer("QuantizeLinear", "com.microsoft.QuantizeLinear", narrow=Narrow.KEPT)
def quantize_linear(b: Builder, node: Node, x: Value, scale: Value, zero: Value | None = None) -> Typed:
    node.accept("precision")
    stated, saturate = node.integer("output_dtype", 0), node.flag("saturate", True)
    element = element_of(stated) if stated else node.element(2) if zero else Element.UINT8
    x, grid = b.cast(x, DType.FLOAT), _grid(b, x, scale, zero, node.integer("axis", 1), node.integer("block_size", 0))
    if element.is_integer:
        return _quantize(b, node, x, grid, element)
    exact = b.known(b.add(b.div(x, grid.scale), grid.zero), f"{element.label} result")
    return Typed(b.constant(round_to(exact, element, saturate)), element)


@importer("DequantizeLinear", "com.microsoft.DequantizeLinear", narrow=Narrow.KEPT)
def dequantize_linear(b: Builder, node: Node, x: Value, scale: Value, zero: Value | None = None) -> Typed:
    grid = _grid(b, x, scale, zero, node.integer("axis", 1), node.integer("block_size", 0))
    element = element_of(node.integer("output_dtype", 0) or node.element(1).code)
    return Typed(_dequantize(b, node, x, grid), element if element.carrier is DType.FLOAT else Element.FLOAT)


def real_operand(b: Builder, node: Node, first: int, axis: int = 1) -> Value:
    """Dequantise the operand at `first` by the two after it, its scale and its optional zero point."""
    x, scale, zero = (_operand(node, index) for index in range(first, first + 3))
    if x is None or scale is None:
        raise NodeError("an input that it needs is left out")
    return _dequantize(b, node, x, _grid(b, x, scale, zero, axis))


def integer_result(b: Builder, node: Node, real: Value, first: int, axis: int = 1) -> Typed:
    """Quantise by the scale at `first` and the optional zero point after it."""
    scale, zero = _operand(node, first), _operand(node, first + 1)
    if scale is None:
        raise NodeError("an input that it needs is left out")
    element = node.element(first + 1 if zero else 0)
    if not element.is_integer:
        raise NodeError(f"ncc cannot round to {element.label} at run time")
    return _quantize(b, node, real, _grid(b, real, scale, zero, axis), element)


def real_bias(b: Builder, node: Node, index: int) -> Value | None:
    """An integer bias counts in the product of the scales of the two operands before it."""
    bias, x_scale, w_scale = (_operand(node, position) for position in (index, 1, 4))
    return b.mul(b.cast(bias, DType.FLOAT), b.mul(x_scale, w_scale)) if bias and x_scale and w_scale else None


def _operand(node: Node, index: int) -> Value | None:
    typed = node.operands[index] if index < len(node.operands) else None
    return typed.value if typed and isinstance(typed.value, Value) else None
