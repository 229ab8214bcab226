"""Importing the part of a GraphDef that the user asks for."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ncc.compiler.bounds import Bounds
from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, NodeError, Refusal, UnsupportedError, printable
from ncc.compiler.frontends.importing import cut, layouts
from ncc.compiler.frontends.importing.refusals import CUT_INPUT
from ncc.compiler.frontends.model_file import LoadedModel, ModelFile
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import OpenShape
from ncc.compiler.frontends.tensorflow import advice, ports
from ncc.compiler.frontends.tensorflow.control_flow import RULES, is_live
from ncc.compiler.frontends.tensorflow.graph_def import GraphFile, parse_ref, read_graph_def
from ncc.compiler.frontends.tensorflow.node import Node, Ref
from ncc.compiler.frontends.tensorflow.overview import weight_bytes
from ncc.compiler.frontends.tensorflow.probe import implied_shape, infer_types
from ncc.compiler.frontends.tensorflow.refusals import Failure, collect
from ncc.compiler.frontends.tensorflow.registry import KIND_NAMES
from ncc.compiler.frontends.tensorflow.tensors import graph_type, is_numeric
from ncc.compiler.frontends.tensorflow.walk import Scope, Tensor, Walk
from ncc.compiler.graph import Array, DType, Graph, Origin, Port, Value

_LAST_VAGUE_PRODUCER = 21  # up to this version, a placeholder of unknown shape was written as a scalar


def import_model(file: ModelFile, request: ImportRequest) -> LoadedModel:
    return LoadedModel(build_graph(read_graph_def(file), request))


def build_graph(file: GraphFile, request: ImportRequest) -> Graph:
    request = _resolved(file, request)
    b = Builder()
    b.nms_reach = request.nms_reach
    fixed = {parse_ref(name): _fixed(b, file, parse_ref(name), value) for name, value in request.fixed.items()}
    named = [parse_ref(name) for name in request.inputs]
    if len(named) == 1 and "" in request.input_shapes:
        shapes = {name or request.inputs[0]: shape for name, shape in request.input_shapes.items()}
        request = replace(request, input_shapes=shapes)
    free = [ref for ref in ports.placeholders(file) if ref not in fixed and ref not in named]
    sources = named or [ref for ref in ports.data_sources(file) if ref not in fixed]
    outputs = [parse_ref(name) for name in request.outputs] or ports.final_tensors(file, sources)
    if not outputs:
        raise ModelError("the graph has no node that looks like an output", fix="name the outputs with -on")
    needed = file.upstream(outputs, {*named, *fixed})
    if idle := [ref for ref in named if ref not in needed]:
        raise cut.idle_input(str(idle[0]))
    inputs = _inputs(b, file, [*named, *(ref for ref in free if ref in needed)], request, fixed)

    walk = Walk(file, b, {**inputs, **fixed}, RULES)
    if not request.outputs and any(node.op == "Switch" for node in file.nodes.values()):
        outputs = [ref for ref in outputs if walk.run(is_live, ref)] or outputs
    results = {ref: _output(walk, ref) for ref in outputs}
    read = {ref: tensor for ref, tensor in inputs.items() if ref in named or ref in walk.feeds_read}
    if refusals := collect(tensor for tensor in (*results.values(), *read.values()) if isinstance(tensor, Failure)):
        refusals = advice.with_flags(walk, outputs, refusals)
        raise UnsupportedError([*_vague_inputs(file, read, refusals), *refusals], weight_bytes(file))
    if not read:
        raise _no_inputs(file, needed)
    return _graph(read, results)


def _resolved(file: GraphFile, request: ImportRequest) -> ImportRequest:
    typed = [*request.inputs, *request.outputs, *request.input_shapes, *request.fixed]
    if not typed:
        return request
    # The file does not say how many tensors a node has, so any index passes here and the import judges it.
    names = dict.fromkeys(file.nodes)
    for ref in map(parse_ref, typed):
        spellings = (ref.node, ref.node.removeprefix("import/"), f"import/{ref.node}")
        names.update({str(Ref(name, ref.slot)): None for name in spellings if name in file.nodes})
    inputs = ports.data_sources(file)
    outputs = ports.final_tensors(file, inputs)
    request = cut.resolve_request(request, names, [*map(str, inputs)], [*map(str, outputs)])
    for name in (*request.inputs, *request.outputs, *request.fixed):
        if parse_ref(name).node not in file.nodes:
            raise ModelError(f"the graph has a node named '{printable(name)}', which TensorFlow does not allow")
    return request


def _fixed(b: Builder, file: GraphFile, ref: Ref, value: Array) -> Value:
    node = file.nodes[ref.node]
    name = ports.recorded_type(node, ref.slot)
    if name and not is_numeric(name):
        raise ModelError(f"--set names '{printable(str(ref))}', which holds {name} values")
    b.origins = (Origin(node.name, node.op),)
    shape = None if _is_vague(file, node) else ports.recorded_shape(node, ref.slot)
    return b.constant(cut.fixed_value(str(ref), value, shape, graph_type(name) if name else None))


def _inputs(
    b: Builder, file: GraphFile, refs: Sequence[Ref], request: ImportRequest, fixed: Mapping[Ref, Tensor]
) -> dict[Ref, Tensor]:
    """Make the possible inputs. One that cannot be made is a `Failure`, which matters only if a live node reads it."""
    inner = [ref for ref in refs if not file.nodes[ref.node].op.startswith("Placeholder")]
    inferred = infer_types(file, inner, fixed) if inner else {}
    settings = advice.dropout_settings(file)
    declared: dict[str, OpenShape] = {}
    for ref in refs:
        shape = _merged(
            ports.recorded_shape(file.nodes[ref.node], ref.slot), inferred[ref][0] if ref in inferred else None
        )
        vague = shape is None or _is_vague(file, file.nodes[ref.node])
        if str(ref) in request.input_shapes or "" in request.input_shapes:
            shape = None if shape == () else shape
        elif ref in settings or ports.recorded_type(file.nodes[ref.node], ref.slot) == "bool":
            shape = shape or ()
        elif vague and (implied := implied_shape(file, ref)):
            shape = implied
        elif shape == () and request.image_size and len(refs) == 1:
            shape = None
        elif shape and None in shape[1:]:
            shape = _merged(shape, implied_shape(file, ref))
        declared[str(ref)] = shape
    channels_last = [name for name, shape in declared.items() if not layouts.looks_channels_first(shape)]
    shapes = cut.requested_shapes(request, declared, channels_last)

    inputs: dict[Ref, Tensor] = {}
    for ref in refs:
        node, name = file.nodes[ref.node], str(ref)
        b.origins = (Origin(node.name, node.op),)
        try:
            dtype = inferred[ref][1] if ref in inferred else _input_type(node, ref.slot)
            promised = Bounds.of_type(ports.recorded_type(node, ref.slot))
            inputs[ref] = b.input(cut.closed_shape(name, shapes[name], name in channels_last), dtype, promised)
        except NodeError as error:
            inputs[ref] = Scope(file.nodes).refuse(node, error)
        except ModelError as error:
            setting = f"; if it is a setting, use --set {shlex.quote(printable(name))}=VALUE"
            maybe_setting = shapes[name] is None and len(refs) > 1
            inputs[ref] = Failure(ModelError(error.message + setting, fix=error.fix) if maybe_setting else error)
    return inputs


def _merged(recorded: OpenShape, inferred: OpenShape) -> OpenShape:
    if recorded is None or inferred is None or len(recorded) != len(inferred):
        return inferred if recorded is None else recorded
    return tuple(other if dim is None else dim for dim, other in zip(recorded, inferred))


def _input_type(node: Node, slot: int) -> DType:
    name = ports.recorded_type(node, slot) or "float32"
    if not is_numeric(name):
        raise NodeError(f"it is an input of type {name}, which the device cannot take", fix=CUT_INPUT)
    return graph_type(name)


def _output(walk: Walk, ref: Ref) -> Value | Failure:
    node = walk.file.nodes[ref.node]
    if node.op in ports.WITHOUT_TENSORS:
        return walk.top.refuse(node, NodeError("it gives no tensor, so it cannot be an output"))
    tensor = walk.run(Walk.tensor, ref)
    if isinstance(tensor, Value | Failure):
        return tensor
    return walk.top.refuse(node, NodeError(f"it is {KIND_NAMES[type(tensor)]}, so it cannot be an output"))


def _is_vague(file: GraphFile, node: Node) -> bool:
    return file.producer <= _LAST_VAGUE_PRODUCER and node.op == "Placeholder" and node.shape("shape") == ()


def _vague_inputs(file: GraphFile, inputs: Mapping[Ref, Tensor], refusals: Sequence[Refusal]) -> list[Refusal]:
    """Point at the likely cause of refusals, when an old graph's only inputs, or a refused node's, are scalars."""
    data = {ref: x for ref, x in inputs.items() if isinstance(x, Value) and x.dtype is not DType.BOOL}
    vague = [ref for ref, x in data.items() if not x.rank and _is_vague(file, file.nodes[ref.node])]
    if len(vague) < len(data):
        refused = {refusal.node for refusal in refusals}
        vague = [ref for ref in vague if any(node.name in refused for node in file.readers.get(ref, ()))]
    nodes = [file.nodes[ref.node] for ref in vague]
    reason = "it is recorded as a scalar, which is also how old versions of TensorFlow wrote an unknown shape"
    return [Refusal(node.name, node.op, reason, "give its shape with --input-shape") for node in nodes]


def _no_inputs(file: GraphFile, needed: set[Ref]) -> ModelError:
    defaults = [name for name, node in file.nodes.items() if node.op == "PlaceholderWithDefault"]
    example = next((name for name in defaults if Ref(name, 0) in needed), "NODE")
    return ModelError(
        "the outputs are constants: they depend on no input",
        fix=f"name the input with -in {shlex.quote(printable(example))}",
    )


def _graph(inputs: Mapping[Ref, Tensor], outputs: Mapping[Ref, Tensor]) -> Graph:
    fed, made = (
        [Port(str(ref), value) for ref, value in tensors.items() if isinstance(value, Value)]
        for tensors in (inputs, outputs)
    )
    return layouts.with_layouts(Graph(tuple(fed), tuple(made)))
