"""Calling one importer: its operands are checked first, and its results typed afterwards."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.elements import USUAL, Element
from ncc.compiler.frontends.onnx.node import Narrow, Node, OnnxImporter, Typed
from ncc.compiler.graph import DType, Value


def translate(b: Builder, importer: OnnxImporter, node: Node) -> list[Typed | None]:
    operands = importer.fitted(node.operands)
    if not importer.takes_lists and any(operand and not isinstance(operand.value, Value) for operand in operands):
        raise NodeError("it is given a sequence, and needs a tensor")
    if importer.narrow is not Narrow.KEPT:
        operands = [operand and _widened(b, operand, importer.narrow) for operand in operands]
    results = importer.run(b, node, [operand and operand.value for operand in operands])
    return [_typed(b, result, operands, importer.narrow) if isinstance(result, Value) else result for result in results]


def wrap(b: Builder, x: Value, element: Element) -> Value:
    """Bring integers into their type's range as two's complement does, and into its carrier."""
    low, high = element.bounds
    if element.bits < 64 and (x.data is None or x.data.min(initial=0) < low or x.data.max(initial=0) > high):
        rest = b.binary(ops.BinaryFn.FLOOR_MOD, b.sub(x, low) if low else x, 2**element.bits)
        x = b.add(rest, low) if low else rest
    return b.cast(x, element.carrier)


def _widened(b: Builder, operand: Typed, narrow: Narrow) -> Typed:
    value, element = operand
    if not element.can_wrap or not isinstance(value, Value):
        return operand
    if value.data is None and (narrow is Narrow.REFUSED or element.bits > 8):
        raise NodeError(
            f"it computes on {element.label} at run time, and the device would not wrap round as that type does",
            fix="cast the operands to float or int32 first",
        )
    return Typed(b.cast(value, DType.INT), element)


def _typed(b: Builder, result: Value, operands: Sequence[Typed | None], narrow: Narrow) -> Typed:
    """Unless its importer says otherwise, a result has the type of the first operand of its kind."""
    for operand in operands:
        if operand and isinstance(operand.value, Value) and operand.value.dtype is result.dtype:
            element = operand.element
            wraps = narrow is not Narrow.KEPT and (element.can_wrap if result.data is None else element.is_integer)
            return Typed(wrap(b, result, element) if wraps else result, element)
    return Typed(result, USUAL[result.dtype])
