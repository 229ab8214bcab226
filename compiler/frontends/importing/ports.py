"""Importing the part of a network that the user asks for, from its inputs to its outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ncc.compiler.errors import ModelError, NccError, NodeError, Refusal, UnsupportedError, quoted
from ncc.compiler.frontends.importing import advice, cut
from ncc.compiler.frontends.importing.network import Network
from ncc.compiler.frontends.importing.refusals import grouped
from ncc.compiler.frontends.importing.walk import Walk
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import TensorSummary
from ncc.compiler.graph import Graph, Origin, Port
from ncc.compiler.records import NamedTuple

_Setting = TypeVar("_Setting")


class Attempt(NamedTuple):
    """An import, whole or not. Its ports are named by their tensors."""

    walk: Walk[Any, Any]
    nodes: Sequence[Any]
    inputs: list[Port]
    outputs: list[Port]


def import_network(network: Network[Any], request: ImportRequest) -> Graph:
    request = _resolved(network, request)
    walk, nodes, inputs, outputs = attempt(network, request)
    if walk.progress.refusals:
        refusals = advice.with_cut(grouped(walk.progress.refusals), walk, nodes, request.outputs)
        raise UnsupportedError(refusals, network.weight_bytes(nodes))
    return Graph(_named(network, inputs), _named(network, outputs))


def attempt(network: Network[Any], request: ImportRequest) -> Attempt:
    """Build all that can be built, given a request that names tensors, the outputs among them."""
    nodes = network.graph.needed(request.outputs, {*request.inputs, *request.fixed})
    network.check(nodes)
    walk = network.walk()
    walk.progress.builder.nms_reach = request.nms_reach
    inputs = _feed(network, walk, request, nodes)
    walk.run(request.outputs)
    if walk.progress.refusals:
        return Attempt(walk, nodes, inputs, [])
    return Attempt(walk, nodes, inputs, [port for name in request.outputs if (port := _output(network, walk, name))])


def _resolved(network: Network[Any], request: ImportRequest) -> ImportRequest:
    """Put a tensor in the place of each name that the user typed, and fill in the model's own outputs."""
    graph = network.graph
    inputs, outputs = [port.name for port in graph.placeholders], [port.name for port in graph.outputs]
    names = dict.fromkeys([*inputs, *graph.producers, *graph.constants, *network.aliases])
    request = cut.resolve_request(request, names, inputs, outputs)

    def tensors(typed: Sequence[str], as_output: bool) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for word in typed for name in network.tensors_named(word, as_output)))

    def by_tensor(settings: Mapping[str, _Setting]) -> dict[str, _Setting]:
        return {word and network.tensors_named(word, False)[0]: setting for word, setting in settings.items()}

    wanted = tensors(request.outputs, True) or tuple(dict.fromkeys(outputs))
    if not wanted:
        raise ModelError("the model has no outputs", fix="name a tensor with -on")
    shapes, fixed = by_tensor(request.input_shapes), by_tensor(request.fixed)
    return replace(request, inputs=tensors(request.inputs, False), outputs=wanted, input_shapes=shapes, fixed=fixed)


def _feed(network: Network[Any], walk: Walk[Any, Any], request: ImportRequest, nodes: Sequence[Any]) -> list[Port]:
    """Make the inputs that the nodes read, and the constants of `--set`."""
    read = {*request.outputs, *(name for node in nodes for name in node.reads)}
    if idle := [name for name in request.inputs if name not in read]:
        raise cut.idle_input(idle[0])
    own = {port.name: port for port in network.graph.placeholders}
    names = dict.fromkeys([*request.inputs, *(name for name in own if name in read and name not in request.fixed)])
    declared = {name: own.get(name) or _declaration(network, name) for name in [*names, *request.fixed]}
    channels_last = [name for name in names if network.is_channels_last(declared[name], nodes)]
    shapes = cut.input_shapes(request, {name: declared[name] for name in names}, channels_last)
    inputs = []
    for name, port in declared.items():
        walk.progress.builder.origins = (Origin(name, "Input"),)
        try:
            if name in names:
                value, walk.values[name] = walk.feed(port, shapes[name])
                inputs.append(Port(name, value, name in channels_last))
            else:
                walk.values[name] = walk.fix(port, request.fixed[name])
        except NodeError as error:
            raise ModelError(f"cannot take the input {quoted(name)}: {error.reason}", fix=error.fix) from None
    return inputs


def _declaration(network: Network[Any], name: str) -> TensorSummary:
    """Return an inner tensor's type, as the layers before it give it, or else as the file records it."""
    if stored := network.graph.constants.get(name):
        return TensorSummary(name, stored.shape, stored.dtype)
    try:
        walk = attempt(network, ImportRequest(outputs=(name,))).walk
    except NccError:
        pass
    else:
        if (tensor := walk.values.get(name)) and (found := walk.described(tensor)):
            return TensorSummary(name, found[0].shape, found[1])
    recorded = network.recorded(name) or TensorSummary(name, None, "")
    return replace(recorded, dtype=recorded.dtype or "float32")


def _output(network: Network[Any], walk: Walk[Any, Any], name: str) -> Port | None:
    try:
        tensor = walk.lookup(name)
        if not (found := tensor and walk.described(tensor)):
            raise NodeError("it is not a tensor, and a blob's outputs must be")
        value = found[0]
        if not value.size:
            raise NodeError(f"its shape {list(value.shape)} holds no elements")
        walk.progress.builder.origins = value.origins
        return Port(name, walk.result(tensor), network.channels_last and value.rank == 4)
    except NodeError as error:
        walk.progress.refusals[Refusal(name, "Output", error.reason, "choose other outputs with -on")] = None
        return None


def _named(network: Network[Any], ports: Sequence[Port]) -> tuple[Port, ...]:
    """Give the ports the format's names for them, but never one name to two."""
    names = [network.port_name(port.name) for port in ports]
    counts = Counter(names)
    return tuple(replace(port, name=name) if counts[name] == 1 else port for port, name in zip(ports, names))
