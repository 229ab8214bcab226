"""Reading the operands that have to be constants."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.node import Node
from ncc.compiler.graph import DType, Value


def integers(b: Builder, value: Value, role: str) -> list[int]:
    if value.dtype is not DType.INT and value.size:
        raise NodeError(f"its {role} is {value.dtype.value}, and must be integers")
    return b.known(value, role).ravel().tolist()


def scalar(b: Builder, value: Value, role: str) -> float:
    if value.size != 1:
        raise NodeError(f"its {role} has the shape {list(value.shape)}, and must be one number")
    return b.known(value, role).item()


def integer(b: Builder, value: Value, role: str) -> int:
    return int(scalar(b, value, role))


def moved_list(b: Builder, node: Node, name: str, operand: Value | None, since: int) -> list[int] | None:
    """Return an optional list that was an attribute before opset `since`, and is an input from then on."""
    if node.opset >= since:
        return None if operand is None else integers(b, operand, name)
    if operand is not None:
        raise NodeError(f"its {name} is an input, which needs opset {since}; the model uses {node.opset}")
    return list(node.integers(name)) if node.has(name) else None


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    found = [normalize_axis(axis, rank) for axis in axes]
    if len(set(found)) != len(found):
        raise NodeError(f"its axes {list(axes)} name one twice")
    return found


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """Shape a vector so that it broadcasts along one axis."""
    return b.reshape(vector, [vector.size if index == axis else 1 for index in range(rank)])


def require_rank(x: Value, role: str, least: int, most: int | None = None) -> None:
    if not least <= x.rank <= (x.rank if most is None else most):
        needed = f"at least {least}" if most is None else str(least) if least == most else f"{least} to {most}"
        raise NodeError(f"its {role} has the shape {list(x.shape)}, and needs rank {needed}")
