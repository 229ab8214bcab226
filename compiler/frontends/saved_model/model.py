"""Importing a SavedModel: a checkpoint whose signature names its ports."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ncc.compiler.errors import ModelError
from ncc.compiler.frontends.checkpoint.bundle import Bundle
from ncc.compiler.frontends.checkpoint.meta_graph import MetaGraph
from ncc.compiler.frontends.importing import cut
from ncc.compiler.frontends.importing.refusals import listed
from ncc.compiler.frontends.model_file import LoadedModel, ModelFile
from ncc.compiler.frontends.protobuf import Message
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary, TensorSummary
from ncc.compiler.frontends.tensorflow.graph_def import parse_ref
from ncc.compiler.frontends.tensorflow.node import Ref
from ncc.compiler.frontends.tensorflow.overview import count_ops, weight_bytes
from ncc.compiler.frontends.tensorflow.ports import PLACEHOLDERS
from ncc.compiler.frontends.tensorflow.reader import parse_message
from ncc.compiler.frontends.tensorflow.tensors import open_shape, type_name
from ncc.compiler.graph import Graph, Port
from ncc.compiler.records import NamedTuple

_DEFAULT = "serving_default"


class Signature(NamedTuple):
    """A record of the tensor behind each key, in the order of the keys, since the file's own is a hash table's."""

    inputs: Mapping[str, Message]
    outputs: Mapping[str, Message]

    @classmethod
    def of(cls, proto: Message) -> Signature:
        sides = (sorted(side, key=lambda entry: entry.key) for side in (proto.inputs, proto.outputs))
        return cls(*({entry.key: entry.value for entry in side} for side in sides))


def import_model(file: ModelFile, request: ImportRequest) -> LoadedModel:
    proto, contents = _meta_graph(file)
    signatures = _signatures(proto)
    if named := [name for name in request.outputs if name in signatures]:
        signature = signatures[named[0]]
        request = replace(request, outputs=tuple(name for name in request.outputs if name != named[0]))
    else:
        signature = _default_signature(signatures)
    if not signature.outputs and not request.outputs:
        raise _no_signature(file, signatures)
    inputs, outputs = _refs(signature.inputs), _refs(signature.outputs)
    model = MetaGraph(file, proto, contents, _bundle(file), [*outputs.values()])
    request = _spelt_out(model, request, inputs, outputs)
    wanted = {name: outputs.get(name) or parse_ref(name) for name in request.outputs or outputs}
    graph = model.build(_by_tensor(model, request, inputs, [*wanted.values()]))
    return LoadedModel(_named(graph, inputs, wanted))


def summarize(file: ModelFile) -> ModelSummary:
    proto, contents = _meta_graph(file)
    signatures = _signatures(proto)
    signature = _default_signature(signatures)
    outputs = [*_refs(signature.outputs).values()]
    model = MetaGraph(file, proto, contents, _bundle(file), outputs)
    if outputs:
        model.keep_only(outputs)
    version = proto.meta_info_def.tensorflow_version
    facts = [f"TensorFlow {version}"] * bool(version) + [f"signatures {listed(signatures)}"] * (len(signatures) != 1)
    op_counts, unsupported = count_ops(model)
    return ModelSummary(
        framework="saved_model",
        version=", ".join(facts),
        inputs=_described(signature.inputs),
        outputs=_described(signature.outputs),
        op_counts=op_counts,
        unsupported=unsupported,
        weight_bytes=weight_bytes(model),
    )


def side_files(file: ModelFile) -> list[Path]:
    folder = file.path.parent
    files = [*_bundle(file).files(), folder / "fingerprint.pb", folder / "keras_metadata.pb"]
    with suppress(OSError):
        files += (folder / "assets").iterdir()
    return files


def _bundle(file: ModelFile) -> Bundle:
    return Bundle(file, "variables/variables", "SavedModel")


def _meta_graph(file: ModelFile) -> tuple[Message, bytes]:
    """Return the graph that is tagged for serving, and on no special device if there is a choice."""
    proto, contents = parse_message(file, "SavedModel", "a SavedModel")
    graphs = [
        graph for graph in proto.meta_graphs if "serve" in graph.meta_info_def.tags or len(proto.meta_graphs) == 1
    ]
    if not graphs:
        raise ModelError(f"{file.name} is a SavedModel with no graph tagged 'serve'", fix="export it for serving")
    return min(graphs, key=lambda graph: len(graph.meta_info_def.tags)), contents


def _signatures(proto: Message) -> dict[str, Signature]:
    return {entry.key: Signature.of(entry.value) for entry in proto.signature_def if not entry.key.startswith("__")}


def _default_signature(signatures: Mapping[str, Signature]) -> Signature:
    return next(iter(signatures.values())) if len(signatures) == 1 else signatures.get(_DEFAULT, Signature({}, {}))


def _no_signature(file: ModelFile, signatures: Mapping[str, Signature]) -> ModelError:
    if len(signatures) > 1:
        return ModelError(
            f"{file.name} is a SavedModel with the signatures {listed(sorted(signatures))}, and no '{_DEFAULT}'",
            fix="name one of them with -on",
        )
    return ModelError(
        f"{file.name} is a SavedModel with no signature that has outputs",
        fix="save it again with `signatures`, or name its tensors with -in and -on",
    )


def _refs(side: Mapping[str, Message]) -> dict[str, Ref]:
    if composite := [key for key, record in side.items() if not record.name]:
        raise ModelError(f"the signature's {listed(composite)} is sparse or ragged, which a blob's ports cannot be")
    return {key: parse_ref(record.name) for key, record in side.items()}


def _spelt_out(
    model: MetaGraph, request: ImportRequest, inputs: Mapping[str, Ref], outputs: Mapping[str, Ref]
) -> ImportRequest:
    """Check the user's names. That of a node inside a call may leave out the calls, if no other node ends alike."""

    def whole(typed: str) -> str:
        name, slot = parse_ref(typed)
        if typed in inputs or typed in outputs or name in model.nodes:
            return typed
        found = [node for node in model.nodes if node.endswith(f"/{name}")]
        return str(Ref(found[0], slot)) if len(found) == 1 else typed

    request = replace(_inputs_renamed(request, whole), outputs=tuple(map(whole, request.outputs)))
    typed = [*request.inputs, *request.outputs, *request.input_shapes, *request.fixed]
    later_outputs = [name for name in typed if parse_ref(name).slot and parse_ref(name).node in model.nodes]
    names = dict.fromkeys([*inputs, *outputs, *model.nodes, *later_outputs])
    return cut.resolve_request(request, names, [*inputs], [*outputs])


def _by_tensor(
    model: MetaGraph, request: ImportRequest, inputs: Mapping[str, Ref], outputs: Sequence[Ref]
) -> ImportRequest:
    """Put tensors in the place of keys. An input of the signature that is no plain placeholder is cut at."""
    request = _inputs_renamed(request, lambda name: str(inputs.get(name, name)))
    given = {parse_ref(name) for name in (*request.inputs, *request.fixed)}
    needed = model.upstream(outputs, {*given, *inputs.values()}) - given
    inner = [ref for ref in inputs.values() if ref in needed and ref.node in model.nodes]
    cuts = dict.fromkeys(str(ref) for ref in inner if model.nodes[ref.node].op not in PLACEHOLDERS)
    return replace(request, inputs=(*request.inputs, *cuts), outputs=tuple(dict.fromkeys(map(str, outputs))))


def _inputs_renamed(request: ImportRequest, rename: Callable[[str], str]) -> ImportRequest:
    return replace(
        request,
        inputs=tuple(map(rename, request.inputs)),
        input_shapes={name and rename(name): shape for name, shape in request.input_shapes.items()},
        fixed={rename(name): value for name, value in request.fixed.items()},
    )


def _named(graph: Graph, inputs: Mapping[str, Ref], outputs: Mapping[str, Ref]) -> Graph:
    keys = {str(ref): key for key, ref in inputs.items()}
    made: dict[str, Port] = {port.name: port for port in graph.outputs}
    return Graph(
        tuple(replace(port, name=keys.get(port.name, port.name)) for port in graph.inputs),
        tuple(replace(made[str(ref)], name=name) for name, ref in outputs.items()),
    )


def _described(side: Mapping[str, Message]) -> tuple[TensorSummary, ...]:
    return tuple(TensorSummary(key, open_shape(each.tensor_shape), type_name(each.dtype)) for key, each in side.items())
