"""Describing a network for `ncc inspect`, whether or not it can be compiled."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from ncc.compiler.errors import NccError
from ncc.compiler.frontends.importing.network import Network
from ncc.compiler.frontends.importing.ports import attempt
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary, TensorSummary


def summarize_network(network: Network[Any]) -> ModelSummary:
    graph, nodes = network.graph, list(network.all_nodes())
    with_called = [*nodes, *network.called_nodes()]
    unsupported = Counter(node.origin.op_type for node in with_called if network.why_unsupported(node))
    found = {}
    try:
        walk = attempt(network, ImportRequest(outputs=tuple(port.name for port in graph.outputs))).walk
    except NccError:
        pass  # with a size left open, for instance, only the ops' types can be judged
    else:
        unsupported |= Counter(refusal.op_type for refusal in walk.progress.refusals)
        found = {name: walk.described(tensor) for name, tensor in walk.values.items() if tensor}

    def described(port: TensorSummary) -> TensorSummary:
        if port.shape is None and (inferred := found.get(port.name)):
            port = TensorSummary(port.name, inferred[0].shape, port.dtype or inferred[1])
        return replace(port, name=network.port_name(port.name))

    return ModelSummary(
        framework=network.framework,
        version=network.version,
        inputs=tuple(map(described, graph.placeholders)),
        outputs=tuple(map(described, graph.outputs)),
        op_counts=dict(Counter(node.origin.op_type for node in nodes)),
        unsupported=dict(unsupported),
        weight_bytes=network.weight_bytes(with_called),
    )
