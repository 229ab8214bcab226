"""Inferring the type of a tensor inside the graph, from what leads up to it or from what reads it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, NodeError
from ncc.compiler.frontends.importing.operands import known_integers
from ncc.compiler.frontends.summary import OpenShape
from ncc.compiler.frontends.tensorflow.control_flow import RULES
from ncc.compiler.frontends.tensorflow.graph_def import GraphFile
from ncc.compiler.frontends.tensorflow.importers import IMPORTERS
from ncc.compiler.frontends.tensorflow.node import Node, Ref
from ncc.compiler.frontends.tensorflow.ports import PLACEHOLDERS, SHAPE_READERS, recorded_shape, recorded_type
from ncc.compiler.frontends.tensorflow.refusals import DECODERS, Failure
from ncc.compiler.frontends.tensorflow.tensors import graph_type
from ncc.compiler.frontends.tensorflow.walk import Scope, Steps, Tensor, Walk, output_at
from ncc.compiler.graph import DType, Origin, Value

# Shapes are static, so open dimensions are tried at two sizes. A dimension that differs between the two is open.
_TRIAL_SIZES = (256, 1024)
_KEEP_SHAPE = ("Identity", "Cast", "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "BiasAdd", "FusedBatchNorm")
_SCALING = ("Add", "AddV2", "Sub", "Mul", "RealDiv")
_MAX_STEPS = 16  # between an input and its first layer


def infer_types(
    file: GraphFile, refs: Sequence[Ref], fixed: Mapping[Ref, Tensor]
) -> dict[Ref, tuple[OpenShape, DType]]:
    """Return the shape and type of each of the tensors for which they can be found. An open batch is 1."""
    upstream = file.upstream(refs, fixed)
    sources = {ref: file.nodes[ref.node] for ref in upstream if ref.node in file.nodes}
    sources = {ref: node for ref, node in sources.items() if _is_source(file, node)}
    shapes = {ref: _source_shape(file, node, ref.slot) for ref, node in sources.items()}
    is_open = any(shape is None or None in shape[1:] for shape in shapes.values())
    trials = []
    for size in _TRIAL_SIZES[: 1 + is_open]:
        b = Builder()
        feeds = {ref: x for ref, node in sources.items() if (x := _stand_in(b, node, ref.slot, shapes[ref], size))}
        walk = Walk(file, b, {**feeds, **fixed}, {**RULES, "Reshape": partial(_reshape, size)})
        try:
            trials.append([walk.run(Walk.tensor, ref) for ref in refs])
        except ModelError:  # the fault may lie outside the user's cut, where it is of no concern
            return {}
    return {
        ref: (tuple(p if p == q else None for p, q in zip(first.shape, last.shape)), first.dtype)
        for ref, first, last in zip(refs, trials[0], trials[-1])
        if isinstance(first, Value) and isinstance(last, Value) and first.rank == last.rank
    }


def implied_shape(file: GraphFile, ref: Ref) -> OpenShape:
    """Return what the first layer requires of an input whose shape is lost, as optimize_for_inference loses it."""
    for _ in range(_MAX_STEPS):
        readers = [node for node in file.readers.get(ref, ()) if node.op not in SHAPE_READERS]
        for node in readers:
            if (shape := _required_shape(file, node, ref, len(readers) == 1)) is not None:
                return shape
        passing = [node for node in readers if _keeps_shape(file, node, ref)]
        if not passing:
            break
        ref = Ref(passing[0].name, 0)
    return None


def _keeps_shape(file: GraphFile, node: Node, ref: Ref) -> bool:
    if node.op not in _SCALING:
        return node.op.startswith(_KEEP_SHAPE) and node.op != "IdentityN" and node.inputs[0] == ref
    return all(other == ref or _constant(file, other) for other in node.inputs)


def _required_shape(file: GraphFile, node: Node, ref: Ref, only_reader: bool) -> OpenShape:
    if len(node.inputs) != 2 or node.inputs[0] != ref or not (operand := _constant(file, node.inputs[1])):
        return None
    try:
        if node.op in ("Conv2D", "DepthwiseConv2dNative") and len(weights := operand.tensor_shape("value") or ()) == 4:
            planar = node.text("data_format", "NHWC") == "NCHW"
            return (None, weights[2], None, None) if planar else (None, None, None, weights[2])
        if node.op == "MatMul" and len(weights := operand.tensor_shape("value") or ()) == 2:
            return None if node.flag("transpose_a") else (None, weights[node.flag("transpose_b")])
        if node.op == "Reshape" and only_reader:
            b = Builder()
            dims = known_integers(b, operand.tensor(b, "value"), "shape")
            return tuple(None if dim < 0 else dim for dim in dims) if min(dims[1:], default=0) > 0 else None
    except NodeError:  # the import reports it
        pass
    return None


def _constant(file: GraphFile, ref: Ref) -> Node | None:
    """Return the Const behind a tensor, which a frozen variable hides behind an Identity and 8-bit weights further."""
    for _ in range(_MAX_STEPS):
        node = file.nodes.get(ref.node)
        if node is None or node.op == "Const":
            return node
        if not node.inputs or not node.op.startswith(("Identity", "ReadVariable", "Dequantize", "FakeQuant", "Cast")):
            break
        ref = node.inputs[0]
    return None


def _reshape(size: int, walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    """A reshape to constant sizes shows its result's shape, even where nothing before it can be imported."""
    results = yield Walk.results, scope, node
    if not isinstance(results, Failure):
        return output_at(results, slot)
    operands = []
    for ref in node.inputs:
        operands.append((yield Walk.tensor, scope, ref))
    match operands:
        case [Failure(), Value() as shape]:
            dims = [size if dim == -1 else dim for dim in known_integers(walk.b, shape, "shape")]
            return walk.b.input(dims, graph_type(recorded_type(node, 0) or "float32"))
    return results


def _is_source(file: GraphFile, node: Node) -> bool:
    return node.op in PLACEHOLDERS or not (node.op in IMPORTERS or node.op in RULES or node.op in file.functions)


def _source_shape(file: GraphFile, node: Node, slot: int) -> OpenShape:
    shape = recorded_shape(node, slot)
    if shape is None and node.op in PLACEHOLDERS:
        return implied_shape(file, Ref(node.name, slot))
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
