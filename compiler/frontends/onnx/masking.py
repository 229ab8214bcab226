"""PyTorch's `x[mask] = number`, whose export passes through tensors that have no fixed size."""

from __future__ import annotations

from ncc.compiler.frontends.onnx.model import Attribute, GraphDef, Kind, NodeDef

BY_MASK = "ncc.by_mask"  # marks a ScatterND that takes the mask itself and the one number


def with_masked_fills(graph: GraphDef) -> GraphDef:
    """Bypass the NonZero in each such assignment, which leaves it unneeded."""
    nodes = [_masked_fill(graph, node) or node for node in graph.nodes]
    if all(new is old for new, old in zip(nodes, graph.nodes)):
        return graph
    return GraphDef(nodes, graph.inputs, graph.outputs, graph.constants.values())


def _masked_fill(graph: GraphDef, node: NodeDef) -> NodeDef | None:
    def maker(name: str, op_type: str) -> NodeDef | None:
        found = graph.nodes[graph.producers[name]] if name in graph.producers else None
        return found if found and found.qualified_type == op_type and found.inputs else None

    if node.qualified_type != "ScatterND" or len(node.inputs) != 3:
        return None
    data, indices, updates = node.inputs
    turned, flat = maker(indices, "Transpose"), maker(updates, "Reshape")
    if not turned or ("perm" in turned.attributes and turned.attributes["perm"].value != (1, 0)):
        return None
    places, spread = maker(turned.inputs[0], "NonZero"), maker(flat.inputs[0] if flat else updates, "Expand")
    number = graph.constants.get(spread.inputs[0]) if spread else None
    if not places or not number or set(number.shape) - {1}:
        return None
    attributes = {**node.attributes, BY_MASK: Attribute(Kind.INT, 1, "", memoryview(b""))}
    return node._replace(inputs=(data, places.inputs[0], number.name), attributes=attributes)
