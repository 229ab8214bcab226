"""Inferring the type of a tensor inside the graph, by importing what leads up to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, NodeError
from ncc.compiler.frontends.summary import OpenShape
from ncc.compiler.frontends.tensorflow.control_flow import RULES
from ncc.compiler.frontends.tensorflow.graph_def import GraphFile
from ncc.compiler.frontends.tensorflow.importers import IMPORTERS
from ncc.compiler.frontends.tensorflow.node import Node, Ref
from ncc.compiler.frontends.tensorflow.ports import PLACEHOLDERS, recorded_shape, recorded_type
from ncc.compiler.frontends.tensorflow.refusals import DECODERS
from ncc.compiler.frontends.tensorflow.tensors import graph_type
from ncc.compiler.frontends.tensorflow.walk import Tensor, Walk
from ncc.compiler.graph import DType, Origin, Value

# Shapes are static, so open dimensions are tried at two sizes. A dimension that differs between the two is open.
_TRIAL_SIZES = (256, 1024)


def infer_types(
    file: GraphFile, refs: Sequence[Ref], fixed: Mapping[Ref, Tensor]
) -> dict[Ref, tuple[OpenShape, DType]]:
    """Return the shape and type of each of the tensors for which they can be found. An open batch is 1."""
    upstream = file.upstream(refs, fixed)
    sources = {ref: file.nodes[ref.node] for ref in upstream if ref.node in file.nodes}
    sources = {ref: node for ref, node in sources.items() if _is_source(file, node)}
    shapes = {ref: _source_shape(file, node, ref.slot) for ref, node in sources.items()}
    is_open = any(shape and None in shape[1:] for shape in shapes.values())
    trials = []
    for size in _TRIAL_SIZES[: 1 + is_open]:
        b = Builder()
        feeds = {ref: x for ref, node in sources.items() if (x := _stand_in(b, node, ref.slot, shapes[ref], size))}
        walk = Walk(file, b, {**feeds, **fixed}, RULES)
        try:
            trials.append([walk.run(Walk.tensor, ref) for ref in refs])
        except ModelError:  # the fault may lie outside the user's cut, where it is of no concern
            return {}
    return {
        ref: (tuple(p if p == q else None for p, q in zip(first.shape, last.shape)), first.dtype)
        for ref, first, last in zip(refs, trials[0], trials[-1])
        if isinstance(first, Value) and isinstance(last, Value) and first.rank == last.rank
    }


def _is_source(file: GraphFile, node: Node) -> bool:
    return node.op in PLACEHOLDERS or not (node.op in IMPORTERS or node.op in RULES or node.op in file.functions)


def _source_shape(file: GraphFile, node: Node, slot: int) -> OpenShape:
    shape = recorded_shape(node, slot)
    if shape is None and node.op in DECODERS and node.has("channels", "i"):
        return (None, None, node.integer("channels") or None)
    if shape is None and node.op.startswith("QueueDequeue") and node.inputs and node.inputs[0].node in file.nodes:
        listed = file.nodes[node.inputs[0].node].shapes("shapes")
        if slot < len(listed) and (element := listed[slot]) is not None:
            return (None, *element) if len(node.inputs) > 1 else element
    return shape


def _stand_in(b: Builder, node: Node, slot: int, shape: OpenShape, size: int) -> Value | None:
    if shape is None:
        return None
    batched = node.op not in DECODERS
    b.origins = (Origin(node.name, node.op),)
    dims = [(1 if axis == 0 and batched else size) if dim is None else dim for axis, dim in enumerate(shape)]
    try:
        return b.input(dims, graph_type(recorded_type(node, slot) or "float32"))
    except NodeError:
        return None
