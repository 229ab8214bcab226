"""The ends of the graph: which tensors are its inputs and outputs, and their types."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from ncc.compiler.errors import ModelError, NccError, NodeError, Refusal, UnsupportedError, printable
from ncc.compiler.frontends import cut
from ncc.compiler.frontends.model_file import LoadedModel, ModelFile
from ncc.compiler.frontends.onnx.advice import with_cut
from ncc.compiler.frontends.onnx.elements import Element, element_of
from ncc.compiler.frontends.onnx.functions import check_inlining
from ncc.compiler.frontends.onnx.masking import with_masked_fills
from ncc.compiler.frontends.onnx.model import Declaration, Kind, Model, NodeDef, read_model
from ncc.compiler.frontends.onnx.node import Typed
from ncc.compiler.frontends.onnx.scope import OPSETS, Scope, Walk
from ncc.compiler.frontends.onnx.tensors import StoredTensor
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.graph import DType, Graph, Origin, Port, Shape, Value

_PICTURE_CHANNELS = (1, 3, 4)
_CHANNELS_FORWARD = ((0, 3, 1, 2), (2, 0, 1))  # the second, after the batch is squeezed away


def import_model(file: ModelFile, request: ImportRequest) -> LoadedModel:
    model = read_model(file.data)
    return LoadedModel(build_graph(model, file, request), model.metadata)


def build_graph(model: Model, file: ModelFile, request: ImportRequest) -> Graph:
    graph = with_masked_fills(model.graph)
    model = model._replace(graph=graph)
    own_inputs, own_outputs = [port.name for port in placeholders(model)], [port.name for port in graph.outputs]
    names = dict.fromkeys([*own_inputs, *graph.producers, *graph.initializers])
    request = cut.resolve_request(_by_tensor(model, request, names), names, own_inputs, own_outputs)
    outputs = list(dict.fromkeys(request.outputs or own_outputs))
    if not outputs:
        raise ModelError("the model has no outputs", fix="name a tensor with -on")

    scope, inputs = _walk(model, file, request, outputs)
    ports = [] if scope.walk.refusals else [port for name in outputs if (port := _output(scope, name))]
    if scope.walk.refusals:
        nodes = graph.needed(outputs, [*request.inputs, *request.fixed])
        refusals = with_cut(list(scope.walk.refusals), nodes, outputs, scope.values)
        raise UnsupportedError(refusals, weight_bytes(model, nodes))
    return Graph(tuple(inputs), tuple(ports))


def placeholders(model: Model) -> list[Declaration]:
    """Return the model's inputs. Old files list their weights among them."""
    return [port for port in model.graph.inputs if port.name not in model.graph.initializers]


def weight_bytes(model: Model, nodes: Sequence[NodeDef]) -> int:
    """Return the size in fp16 of the constants that the nodes hold or read, without shapes and indices."""
    read = {name for node in nodes for name in node.reads}
    tensors = [tensor for name, tensor in model.graph.initializers.items() if name in read]
    tensors += [
        item.value for node in nodes for item in node.attributes.values() if isinstance(item.value, StoredTensor)
    ]
    indices = (Element.INT64.code, Element.INT32.code, Element.BOOL.code)
    return sum(2 * math.prod(tensor.shape) for tensor in tensors if tensor.type_code not in indices)


def _by_tensor(model: Model, request: ImportRequest, names: Collection[str]) -> ImportRequest:
    """Let a node's name, which errors and viewers show, stand for its outputs."""
    made = {node.name: [*filter(None, node.outputs)] for node in model.graph.nodes if node.name not in names}
    inputs, outputs = (
        tuple(name for typed in side for name in made.get(typed) or [typed])
        for side in (request.inputs, request.outputs)
    )
    shapes = {(made.get(typed) or [typed])[0]: shape for typed, shape in request.input_shapes.items()}
    return ImportRequest(inputs, outputs, shapes, request.image_size, request.fixed)


def _walk(model: Model, file: ModelFile, request: ImportRequest, outputs: Sequence[str]) -> tuple[Scope, list[Port]]:
    if model.opset is not None and model.opset not in OPSETS:
        raise ModelError(
            f"the model uses ONNX opset {model.opset}, and ncc reads {OPSETS[0]} to {OPSETS[-1]}",
            fix="export it again at one of those, or convert it with onnx.version_converter",
        )
    nodes = model.graph.needed(outputs, {*request.inputs, *request.fixed})
    if model.opset is None and any(not node.domain for node in nodes):
        raise ModelError("the model names no ONNX opset, so it is truncated or too old", fix="export it again")
    check_inlining(model, nodes)
    read = {*outputs, *(name for node in nodes for name in node.reads)}
    if idle := [name for name in request.inputs if name not in read]:
        raise ModelError(f"-in names '{printable(idle[0])}', but no output depends on it")
    own = [port.name for port in placeholders(model) if port.name in read and port.name not in request.fixed]
    declared = {name: _declaration(model, file, name) for name in dict.fromkeys([*request.inputs, *own])}
    channels_last = [name for name, port in declared.items() if _is_channels_last(port, nodes)]
    shapes = cut.input_shapes(request, {name: port.shape for name, port in declared.items()}, channels_last)

    scope = Scope(Walk(model, file), model.graph, model.opset or OPSETS[-1], {})
    b, inputs = scope.walk.builder, []
    for name in [*declared, *request.fixed]:
        b.origins = (Origin(name, "Input"),)
        try:
            if name in declared:
                inputs.append(Port(name, _input(scope, declared[name], shapes[name]), name in channels_last))
            else:
                port = _declaration(model, file, name)
                element = element_of(port.type_code)
                data = cut.fixed_value(name, request.fixed[name], port.shape, element.carrier)
                scope.values[name] = Typed(b.constant(data, element.carrier), element)
        except NodeError as error:
            raise ModelError(f"cannot take the input '{printable(name)}': {error.reason}") from None
    scope.run(outputs)
    return scope, inputs


def _declaration(model: Model, file: ModelFile, name: str) -> Declaration:
    """Return a tensor's type. An inner tensor's is inferred, where the file does not hold all of it."""
    graph = model.graph
    if name in graph.initializers:
        return Declaration(name, graph.initializers[name].type_code, graph.initializers[name].shape)
    recorded = model.declarations.get(name, Declaration(name, 0, None))
    if name not in graph.producers or (recorded.shape is not None and None not in recorded.shape):
        return recorded
    try:
        typed = _walk(model, file, ImportRequest(), [name])[0].values.get(name)
    except NccError:
        typed = None
    if typed and isinstance(typed.value, Value):
        return Declaration(name, typed.element.code, typed.value.shape)
    return recorded._replace(type_code=recorded.type_code or Element.FLOAT.code)


def _is_channels_last(port: Declaration, nodes: Sequence[NodeDef]) -> bool:
    """Recognise an NHWC picture, as converters from TensorFlow leave it, by how it reaches its first layer."""
    shape = port.shape or ()
    if len(shape) != 4 or shape[3] not in _PICTURE_CHANNELS or shape[1] in _PICTURE_CHANNELS:
        return False
    if shape[1] is None and shape[2] is None:  # no model leaves its channel count open
        return True
    pictures, reshaped = {port.name}, set[str]()
    for node in nodes:
        if pictures.isdisjoint(node.reads) or node.op_type in ("Shape", "Size"):
            continue
        if node.op_type == "Transpose":
            return "perm" in node.attributes and node.attributes["perm"].value in _CHANNELS_FORWARD
        if "Conv" in node.op_type or "Pool" in node.op_type:
            # With one channel, a Reshape does the Transpose's work.
            return shape[3] == 1 and shape[2] != 1 and _is_reshaped_for_2d(node, reshaped)
        pictures.update(node.outputs)
        if node.op_type == "Reshape" or not reshaped.isdisjoint(node.inputs):
            reshaped.update(node.outputs)
    return False


def _is_reshaped_for_2d(layer: NodeDef, reshaped: Collection[str]) -> bool:
    kernel = layer.attributes.get("kernel_shape")
    return layer.inputs[0] in reshaped and not (kernel and kernel.kind == Kind.INTS and len(kernel.value) != 2)


def _input(scope: Scope, port: Declaration, shape: Shape) -> Value:
    if not port.type_code:
        raise NodeError("it is not declared as a tensor")
    b, element = scope.walk.builder, element_of(port.type_code)
    value = b.input(
        shape, DType.UINT8 if element is Element.UINT8 else DType.INT if element.is_integer else element.carrier
    )
    scope.values[port.name] = Typed(b.cast(value, element.carrier), element)
    return value


def _output(scope: Scope, name: str) -> Port | None:
    b = scope.walk.builder
    try:
        typed = scope.lookup(name)
        if typed is None or not isinstance(typed.value, Value):
            raise NodeError("it is not a tensor, and a blob's outputs must be")
        if not typed.value.size:
            raise NodeError(f"its shape {list(typed.value.shape)} holds no elements")
        b.origins = typed.value.origins
        return Port(name, b.cast(typed.value, DType.INT) if typed.element.is_integer else typed.value)
    except NodeError as error:
        scope.walk.refusals[Refusal(name, "Output", error.reason, "choose other outputs with -on")] = None
        return None
