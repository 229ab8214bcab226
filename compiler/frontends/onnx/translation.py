"""Calling one importer: its operands are checked first, and its results typed afterwards."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.onnx.elements import USUAL, Element
from ncc.compiler.frontends.onnx.node import Importer, Narrow, Node, Typed
from ncc.compiler.graph import DType, Value


def translate(b: Builder, importer: Importer, node: Node) -> list[Typed | None]:
    operands = _fitted(importer, node.operands)
    if importer.narrow is not Narrow.KEPT:
        operands = [operand and _widened(b, operand, importer.narrow) for operand in operands]
    try:
        with np.errstate(all="ignore"):
            results = importer.translate(b, node, *(operand and operand.value for operand in operands))
    except (ValueError, IndexError, ArithmeticError) as error:
        # NumPy and unpacking reject the many ways in which ranks and list lengths can contradict each other.
        shapes = ", ".join(str(list(x.value.shape)) for x in operands if x and isinstance(x.value, Value))
        raise NodeError(f"its attributes and operands ({shapes}) do not suit each other: {error}") from None
    if node.unread:
        raise NodeError(f"its attribute '{printable(next(iter(node.unread)))}' is not known at opset {node.opset}")
    listed = results if isinstance(results, list) else [results]
    return [_typed(b, result, operands, importer.narrow) if isinstance(result, Value) else result for result in listed]


def wrap(b: Builder, x: Value, element: Element) -> Value:
    """Bring integers into their type's range as two's complement does, and into its carrier."""
    low, high = element.bounds
    if element.bits < 64 and (x.data is None or x.data.min(initial=0) < low or x.data.max(initial=0) > high):
        rest = b.binary(ops.BinaryFn.FLOOR_MOD, b.sub(x, low) if low else x, 2**element.bits)
        x = b.add(rest, low) if low else rest
    return b.cast(x, element.carrier)


def _fitted(importer: Importer, given: Sequence[Typed | None]) -> list[Typed | None]:
    """Hold the operands to the importer's signature."""
    operands, code = list(given), importer.translate.__code__
    while operands and operands[-1] is None:
        operands.pop()
    named = code.co_argcount - 2
    least, most = named - len(importer.translate.__defaults__ or ()), importer.most_operands or named
    open_ended = code.co_flags & inspect.CO_VARARGS and not importer.most_operands
    if len(operands) < least or (len(operands) > most and not open_ended):
        raise NodeError(f"it has {len(operands)} input(s), which is not a number that the op takes")
    if None in operands[:least] or None in operands[most:]:
        raise NodeError("an input that it needs is left out")
    if not importer.takes_lists and any(operand and not isinstance(operand.value, Value) for operand in operands):
        raise NodeError("it is given a sequence, and needs a tensor")
    return operands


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
