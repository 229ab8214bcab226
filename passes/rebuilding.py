"""Building a graph again node by node, for a pass whose replacements share work and so cannot be made one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from operator import attrgetter

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, UnsupportedError
from ncc.compiler.graph import Graph, Value, ancestors
from ncc.passes.driver import refusal


def rebuild(
    graph: Graph,
    build: Callable[[Builder, Value, Mapping[Value, Value]], Value | None],
    needs: Callable[[Value], Iterable[Value]] = attrgetter("inputs"),
) -> Graph:
    """`build` is given a node and the new form of all that it `needs`, and returns its replacement or None."""
    b, new = Builder(), dict[Value, Value]()
    for node in ancestors((port.value for port in graph.outputs), needs):
        if node.op is None:
            new[node] = node
            continue
        b.origins = node.origins
        try:
            result = build(b, node, new)
        except NodeError as error:
            raise UnsupportedError([refusal(node, error)]) from None
        new[node] = result or node.on(tuple([new[operand] for operand in node.inputs]))
    if all(new[port.value] is port.value for port in graph.outputs):
        return graph
    return Graph(graph.inputs, tuple(replace(port, value=new[port.value]) for port in graph.outputs))
