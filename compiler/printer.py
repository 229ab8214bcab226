"""A graph as readable text, one line for each port and node."""

from __future__ import annotations

import dataclasses
from enum import Enum

from ncc.compiler.errors import printable
from ncc.compiler.graph import Graph, Op, Value

_SHOWN_ELEMENTS = 4
_SHOWN_ORIGINS = 4


def format_graph(graph: Graph) -> str:
    values = [*(port.value for port in graph.inputs), *graph.nodes]
    numbers = {value: number for number, value in enumerate(values)}

    def operand(value: Value) -> str:
        if value.data is None:
            return f"%{numbers[value]}"
        shown = ", ".join(f"{item:g}" for item in value.data.flat) if value.size <= _SHOWN_ELEMENTS else "..."
        return f"{_type(value)}{{{shown}}}"

    lines = [f"input {operand(port.value)}: {_type(port.value)} = '{printable(port.name)}'" for port in graph.inputs]
    for node in graph.nodes:
        operands = ", ".join(map(operand, node.inputs))
        lines.append(f"{operand(node)}: {_type(node)} = {_attribute(node.op)}({operands}){_origins(node)}")
    lines += [f"output '{printable(port.name)}' = {operand(port.value)}" for port in graph.outputs]
    return "\n".join(lines) + "\n"


def _type(value: Value) -> str:
    return f"{value.dtype.value}[{','.join(map(str, value.shape))}]"


def _origins(value: Value) -> str:
    names = [printable(origin.name) for origin in value.origins[:_SHOWN_ORIGINS]]
    more = len(value.origins) - len(names)
    return f"  # {', '.join(names)}{f' and {more} more' * bool(more)}" if names else ""


def _attribute(item: object) -> str:
    """Spell an op with the attributes that differ from their defaults, or one of those attributes."""
    match item:
        case Op() if dataclasses.is_dataclass(item):
            fields = [field.name for field in dataclasses.fields(item) if getattr(item, field.name) != field.default]
            shown = " ".join(f"{name}={_attribute(getattr(item, name))}" for name in fields)
            return type(item).__name__ + f"<{shown}>" * bool(shown)
        case Enum():
            return item.name.lower()
        case range():
            return f"{item.start}:{item.stop}" + f":{item.step}" * (item.step != 1)
        case tuple():
            return f"({','.join(map(_attribute, item))})"
        case float():
            return f"{item:g}"
    return f"array{list(item.shape)}" if getattr(item, "ndim", 0) and hasattr(item, "shape") else str(item)
