"""Checks on operands, and reading those that have to be constants."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler import limits
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import DType, Shape, Value


def known_integers(b: Builder, value: Value, role: str, count: int | None = None) -> list[int]:
    """Return the elements of an integer operand that must be a constant."""
    data = b.known(value, role)
    if value.dtype is not DType.INT and value.size:
        raise NodeError(f"its {role} is of type {value.dtype.value}, and must be integers")
    if data.size != count if count is not None else data.size > limits.MAX_NODES:
        raise NodeError(f"its {role} has {data.size:,} value(s), and must have {'fewer' if count is None else count}")
    return data.ravel().tolist()


def known_pairs(b: Builder, value: Value, role: str, count: int) -> list[tuple[int, int]]:
    flat = known_integers(b, value, role, 2 * count)
    return list(zip(flat[::2], flat[1::2]))


def known_number(b: Builder, value: Value, role: str) -> float:
    if value.size != 1:
        raise NodeError(f"its {role} has the shape {list(value.shape)}, and must be one number")
    return b.known(value, role).item()


def known_integer(b: Builder, value: Value, role: str) -> int:
    return int(known_number(b, value, role))


def require_rank(x: Value, role: str, *ranks: int) -> None:
    if x.rank not in ranks:
        raise NodeError(f"its {role} has the shape {list(x.shape)}, and must have rank {' or '.join(map(str, ranks))}")


def require_least_rank(x: Value, role: str, least: int) -> None:
    if x.rank < least:
        raise NodeError(f"its {role} has the shape {list(x.shape)}, and must have rank {least} or more")


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    found = [normalize_axis(axis, rank) for axis in axes]
    if len(set(found)) != len(found):
        raise NodeError(f"its axes {list(axes)} name one twice")
    return found


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """Shape a vector so that it broadcasts along one axis."""
    return b.reshape(vector, [vector.size if index == axis else 1 for index in range(rank)])


def check_table(elements: int) -> None:
    """Refuse, before it is allocated, a table that an importer would compute."""
    if elements > limits.MAX_FOLDED_ELEMENTS:
        raise NodeError(f"it needs a table of {elements:,} elements; the limit is {limits.MAX_FOLDED_ELEMENTS:,}")


def check_unrolling(nodes: float) -> None:
    if nodes > limits.MAX_NODES:
        raise NodeError(f"unrolled, it passes the limit of {limits.MAX_NODES:,} nodes")


def require_shape(x: Value, role: str, shape: Shape) -> None:
    if x.shape != shape:
        raise NodeError(f"its {role} has the shape {list(x.shape)}, and must have {list(shape)}")
