"""Choosing how each picture is stored, where a node's time depends on that and a change of layout costs time too.

A pass forwards finds, for each value and layout, the least time in which it can be had; a value with several readers
shares that among them. A pass backwards then gives each node the layout that suits its readers best.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from ncc.compiler import ops
from ncc.compiler.graph import Graph, Value

_Layout = TypeVar("_Layout")


def pictures_of(node: Value) -> list[Value]:
    """Return the operands that must have the node's layout: not constants, nor a value for each channel."""
    return [x for x in dict.fromkeys(node.inputs) if x.data is None and x.shape[2:] != (1, 1)]


def choose_layouts(
    graph: Graph,
    own: Mapping[Value, Mapping[_Layout, float]],
    usual: _Layout,
    moving: Callable[[Value, _Layout], float],
) -> dict[Value, _Layout]:
    """Return the nodes that are to leave the `usual` layout.

    `own` has the times of the nodes that can, in the graph's order. `moving` times a value's way into a layout, or out.
    A reduction has the layout of its operand, and its result has none.
    """
    if not any(min(times.values()) < times[usual] for times in own.values()):
        return {}
    made: dict[Value, dict[_Layout, float]] = {}  # the least time until the node has run, less that of its best layout
    for node, times in own.items():
        totals = dict(times)
        for x in pictures_of(node):
            ways, readers = made.get(x, {usual: 0}), len(graph.readers[x])
            plain = min(seconds + (moving(x, old) if old != usual else 0) for old, seconds in ways.items())
            for new in totals:
                had = plain if new == usual else min(ways.get(new, float("inf")), plain + moving(x, new))
                totals[new] += had / readers
        least = min(totals.values())
        made[node] = {layout: total - least for layout, total in totals.items()}

    outputs = {port.value for port in graph.outputs}
    chosen: dict[Value, _Layout] = {}
    for node, ways in reversed(made.items()):
        if isinstance(node.op, ops.Reduce):
            continue
        reductions = [reader for reader in graph.readers[node] if isinstance(reader.op, ops.Reduce) and reader in own]
        wanted = {chosen.get(reader, usual) for reader in graph.readers[node] if reader not in reductions}
        wanted |= {usual} if node in outputs else set()
        # The ways to all other layouts lead through the usual one.
        entering = {new: moving(node, new) for new in wanted - {usual}}
        leaving = {old: moving(node, old) if old != usual and wanted - {old} else 0 for old in ways}
        layout = chosen[node] = min(ways, key=lambda old: ways[old] + leaving[old] - entering.get(old, 0))
        for reader in reductions:
            chosen[reader] = min((layout, usual) if usual in wanted else (layout,), key=own[reader].__getitem__)
    return {node: layout for node, layout in chosen.items() if layout != usual}
