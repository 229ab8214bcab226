"""Nodes of opsets 1 to 6, restated with the attributes and operands that opset 7 gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.frontends.importing.operands import known_integer, known_integers
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.onnx.model import Attribute, Kind
from ncc.compiler.frontends.onnx.node import Typed
from ncc.compiler.graph import DType, Value

FIRST_MODERN = 7

_BROADCASTING = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
_MEANINGLESS = (
    "consumed_inputs",
    "is_test",
    "output_sequence",
    "broadcast",
)  # hints, and checks of what is now allowed


def upgraded(
    b: Builder, op_type: str, opset: int, old: Mapping[str, Attribute], given: Sequence[Typed | None]
) -> tuple[dict[str, Attribute], list[Typed | None]]:
    """What is malformed is left as it is, for the importer to refuse."""
    attributes, operands = {name: item for name, item in old.items() if name not in _MEANINGLESS}, list(given)
    tensors = [operand.value for operand in operands if operand and isinstance(operand.value, Value)]

    def taken(name: str, kind: Kind) -> Any:
        return attributes.pop(name).value if name in attributes and attributes[name].kind == kind else None

    def put(name: str, kind: Kind, value: object) -> None:
        if value is not None:
            attributes[name] = Attribute(kind, value, "", memoryview(b""))

    if op_type in (*_BROADCASTING, "PRelu") and len(tensors) == len(operands) == 2 and operands[1]:
        x, y = tensors
        axis = 1 if op_type == "PRelu" and y.rank == 1 < x.rank else taken("axis", Kind.INT)
        if axis is not None:
            rest = x.rank - normalize_axis(axis, x.rank) - y.rank
            operands[1] = operands[1]._replace(value=b.reshape(y, y.shape + (1,) * rest))
    elif op_type == "Cast" and (name := taken("to", Kind.STRING)) is not None:
        put("to", Kind.INT, Element[name].code if name in Element.__members__ else 0)
    elif op_type == "Concat" and opset < 4 and "axis" not in attributes:
        put("axis", Kind.INT, 1)
    elif op_type == "Reshape" and (shape := taken("shape", Kind.INTS)) is not None:
        operands.append(Typed(b.constant(shape, DType.INT), Element.INT64))
    elif op_type == "Pad":
        put("pads", Kind.INTS, taken("paddings", Kind.INTS))
    elif op_type in ("LpPool", "GlobalLpPool") and (p := taken("p", Kind.FLOAT)) is not None:
        put("p", *((Kind.INT, int(p)) if p.is_integer() else (Kind.FLOAT, p)))
    elif op_type == "Split" and len(tensors) == 2:
        put("split", Kind.INTS, tuple(known_integers(b, b.cast(tensors[1], DType.INT), "split")))
        operands.pop()
    elif op_type == "Tile" and len(tensors) == 3:
        count, axis = (known_integer(b, operand, "repeats") for operand in tensors[1:])
        repeats = [count if other == normalize_axis(axis, tensors[0].rank) else 1 for other in range(tensors[0].rank)]
        operands[1:] = [Typed(b.constant(repeats), Element.INT64)]
    elif op_type == "Upsample" and "scales" not in attributes:
        scales = taken("height_scale", Kind.FLOAT), taken("width_scale", Kind.FLOAT)
        put("scales", Kind.FLOATS, None if None in scales else (1.0, 1.0, *scales))
    return attributes, operands
