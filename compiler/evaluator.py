"""The float32 meaning of a graph, against which passes and blobs are checked."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping

import numpy as np

from ncc.compiler.graph import Array, Graph, Value, ancestors


def evaluate(
    graph: Graph, inputs: Mapping[str, Array], observe: Callable[[Value, Array], Array] | None = None
) -> dict[str, Array]:
    """Run the graph. `observe` sees each node's result, and what it returns is used in its place."""
    live = {port.value: np.asarray(inputs[port.name], port.value.dtype.numpy) for port in graph.inputs}
    unread = {value: len(readers) for value, readers in graph.readers.items()}
    kept = {port.value for port in graph.outputs}

    def read(value: Value) -> Array:
        return live[value] if value.data is None else value.data

    with np.errstate(all="ignore"):
        for node in graph.nodes:
            assert node.op is not None
            result = np.asarray(node.op.evaluate(*map(read, node.inputs)), node.dtype.numpy)
            assert result.shape == node.shape, f"{node} evaluates to {result.shape}"
            live[node] = observe(node, result) if observe else result
            for operand in node.inputs:
                unread[operand] -= 1
                if not unread[operand] and operand not in kept:
                    live.pop(operand, None)
    return {port.name: read(port.value) for port in graph.outputs}


def evaluate_from(
    given: Mapping[Value, Array], results: Iterable[Value], skipped: Container[Value] = ()
) -> list[Array]:
    """Compute `results` in float32 from values in the middle of a graph. A `skipped` node passes its operand on."""
    results = list(results)
    known = dict(given)
    with np.errstate(all="ignore"):
        for value in ancestors(results, lambda value: () if value in given else value.inputs):
            if value not in known and value in skipped:
                known[value] = known[value.inputs[0]]
            elif value not in known:
                operands = [known[operand] for operand in value.inputs]
                known[value] = np.asarray(value.op.evaluate(*operands) if value.op else value.data, value.dtype.numpy)
    return [known[value] for value in results]
