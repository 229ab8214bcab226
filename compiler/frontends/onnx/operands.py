"""The lists that newer opsets moved from an attribute to an operand."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integers
from ncc.compiler.frontends.onnx.node import Node
from ncc.compiler.frontends.recipes.counts import Size, known_sizes
from ncc.compiler.graph import Value


def moved_list(b: Builder, node: Node, name: str, operand: Value | None, since: int) -> list[int] | None:
    """Return an optional list that was an attribute before opset `since`, and is an input from then on."""
    if node.opset >= since:
        return None if operand is None else known_integers(b, operand, name)
    if operand is not None:
        raise NodeError(f"its {name} is an input, which needs opset {since}; the model uses {node.opset}")
    return list(node.integers(name)) if node.has(name) else None


def moved_sizes(b: Builder, node: Node, name: str, operand: Value | None, since: int) -> Sequence[Size] | None:
    """Likewise for sizes, which as an input may depend on a number of rows."""
    if node.opset >= since and operand is not None:
        return known_sizes(b, operand, name)
    return moved_list(b, node, name, operand, since)
