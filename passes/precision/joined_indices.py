"""Large indices in an output of floats. The firmware converts integers only to fp16, even on the way to FP32."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler import ops
from ncc.compiler.errors import NodeError, UnsupportedError, quoted
from ncc.compiler.graph import DType, Port, Value, ancestors
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.compiler.packing import EXACT_INTEGERS
from ncc.passes.affine import Affine, scalar
from ncc.passes.driver import refusal
from ncc.passes.precision.following import is_move


def refuse_rounded_indices(port: Port) -> None:
    """A coordinate may be rounded like any measure. An index or a label that is off by one names another thing."""
    for node in ancestors([port.value], _joined):
        for part in _joined(node) if node is port.value or not node.bounds.whole else ():
            if part.bounds.peak > EXACT_INTEGERS and part.bounds.whole and is_index(part):
                error = NodeError(
                    f"it puts indices up to {part.bounds.peak:,.0f} among the floats of output {quoted(port.name)}, "
                    f"and fp16 has no odd number above {EXACT_INTEGERS:,}",
                    fix="make the indices an output of their own, or stop at this node's operands with -on",
                )
                raise UnsupportedError([refusal(node, error)])


def _joined(node: Value) -> Sequence[Value]:
    """Return the operands whose elements a float holds unchanged, or masked."""
    if node.dtype is not DType.FLOAT:
        return ()
    if node.op == ops.Binary(BinaryFn.MUL):
        return [x for x, mask in (node.inputs, node.inputs[::-1]) if mask.bounds.whole and mask.bounds.within(0, 1)]
    if isinstance(node.op, ops.Select):
        return node.inputs[1:]
    if isinstance(node.op, ops.Concat):
        return node.inputs
    return node.inputs[:1] if is_move(node) or isinstance(node.op, ops.Pad) else ()


def is_index(value: Value) -> bool:
    def large_sources(node: Value) -> list[Value]:
        return [x for x in _counted_from(node) if x.bounds.peak > EXACT_INTEGERS]

    return any(makes_indices(node) or flattens(node) for node in ancestors([value], large_sources))


def makes_indices(node: Value) -> bool:
    if isinstance(node.op, ops.Gather):
        return node.dtype is DType.INT and node.inputs[0].data is not None  # a table of labels
    return node.dtype is DType.INT and isinstance(node.op, ops.TopK | ops.Suppress)


def flattens(node: Value) -> bool:
    """Tell whether the node is `row * width + column`, of two indices."""

    def sources(x: Value) -> Sequence[Value]:
        is_scaled = isinstance(x.op, Affine) or x.op == ops.Binary(BinaryFn.MUL)
        return x.inputs if is_scaled and x.bounds.low >= 0 else _counted_from(x)

    is_sum = node.op == ops.Binary(BinaryFn.ADD) and node.bounds.whole
    return is_sum and all(any(map(makes_indices, ancestors([x], sources))) for x in node.inputs)


def _counted_from(node: Value) -> Sequence[Value]:
    """Return the operands that make the node an index if they are one. A multiple or a remainder is a coordinate."""
    match node.op:
        case Affine():
            return node.inputs[:1] if 0 < (scalar(node.inputs[1]) or 0) <= 1 else ()
        case ops.Binary(BinaryFn.ADD | BinaryFn.MAX | BinaryFn.MIN) if any(x.data is not None for x in node.inputs):
            return node.inputs
        case ops.Binary(BinaryFn.SUB | BinaryFn.DIV | BinaryFn.FLOOR_DIV) if node.inputs[1].data is not None:
            return node.inputs[:1]
        case ops.Cast() | ops.Clip() | ops.Unary(UnaryFn.FLOOR | UnaryFn.RELU) | ops.Concat() | ops.Select():
            return node.inputs
    return node.inputs[:1] if isinstance(node.op, ops.Movement) else _joined(node)
