"""What a GraphDef says about its inputs and outputs, which it does not list."""

from __future__ import annotations

from collections.abc import Collection

from ncc.compiler import limits
from ncc.compiler.frontends.summary import OpenShape
from ncc.compiler.frontends.tensorflow.graph_def import GraphFile
from ncc.compiler.frontends.tensorflow.node import Node, Ref
from ncc.compiler.frontends.tensorflow.refusals import DECODERS, PIPELINES

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank")
WITHOUT_TENSORS = frozenset(
    {"NoOp", "Assert", "PrintV2", "ControlTrigger", "Abort", "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints"}
    | {"AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "MakeIterator"}
)
_PREDICATES = frozenset(
    {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "All", "Any", "IsNan", "IsInf", "IsFinite"}
    | {"LogicalAnd", "LogicalOr", "LogicalNot"}
)
_TENSOR_COUNTS = {
    **dict.fromkeys(("TopK", "TopKV2", "NonMaxSuppressionV4"), 2),
    "NonMaxSuppressionV5": 3,
    **dict.fromkeys(("CombinedNonMaxSuppression", "TFLite_Detection_PostProcess", "CTCGreedyDecoder"), 4),
}


def placeholders(file: GraphFile) -> list[Ref]:
    return [Ref(node.name, 0) for node in file.nodes.values() if node.op in PLACEHOLDERS]


def data_sources(file: GraphFile) -> list[Ref]:
    """Return the placeholders, and the tensors of input pipelines that are read."""
    read = (ref for ref in file.readers if ref.node in file.nodes)
    return placeholders(file) + [ref for ref in read if file.nodes[ref.node].op in PIPELINES]


def final_tensors(file: GraphFile, sources: Collection[Ref]) -> list[Ref]:
    """Return the tensors of the nodes that nothing reads, among those computed from `sources` if there are any."""
    computed = file.downstream(sources)
    read = {ref.node for ref in file.readers}
    awaited = {name for node in file.nodes.values() for name in node.controls}
    ends = [
        node
        for node in file.nodes.values()
        if node.name not in read
        and (node.name in computed if sources else node.inputs)
        and node.op not in WITHOUT_TENSORS
        and not node.op.startswith("ResourceApply")
    ]
    ends = [node for node in ends if node.name not in awaited] or ends
    ends = [node for node in ends if node.op != "Exit"] or ends  # a loop leaves its counters behind
    return [Ref(node.name, slot) for node in ends for slot in range(_tensor_count(file, node))]


def _tensor_count(file: GraphFile, node: Node) -> int:
    """Count a node's results, leaving out those that exist only for gradients."""
    if node.op in file.functions:
        return len(file.functions[node.op].results)
    for key in ("num_split", "num"):
        if node.has(key, "i"):
            return min(node.integer(key), limits.MAX_NODES)
    if node.op in ("IdentityN", "ShapeN"):
        return len(node.inputs)
    return _TENSOR_COUNTS.get(node.op) or len(node.dtypes("Tout")) or 1


def recorded_shape(node: Node, slot: int) -> OpenShape:
    shapes = [listed[slot] for key in ("_output_shapes", "output_shapes") if slot < len(listed := node.shapes(key))]
    if node.op == "Const":
        shapes.insert(0, node.tensor_shape("value"))
    elif node.op.startswith("Placeholder"):
        shapes.insert(0, node.shape("shape"))
    return next((shape for shape in shapes if shape is not None), None)


def recorded_type(node: Node, slot: int) -> str:
    """Return the name of a tensor's type, or "" if the attributes do not show it."""
    if node.op in _PREDICATES:
        return "bool"
    if node.op in ("TopK", "TopKV2") and slot:
        return "int32"
    for key in ("Tout", "output_types", "component_types", "T"):
        if slot < len(listed := node.dtypes(key)):
            return listed[slot]
    if node.op.startswith("Resize") and node.op != "ResizeNearestNeighbor":
        return "float32"
    for key in ("dtype", "DstT", "out_type", "output_type", "Tout", "T", "Tparams"):
        if node.has(key, "type"):
            return node.dtype(key)
    return "uint8" if node.op in DECODERS else ""
