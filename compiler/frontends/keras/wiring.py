"""Laying a tree of layers out as one list of nodes.

A layer's result has the layer's name, its second result is `NAME:1`, and the result of its second call `NAME#2`.
A layer inside another is `OUTER/INNER`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ncc.compiler.errors import ModelError, quoted
from ncc.compiler.frontends.importing.topology import check_node_count
from ncc.compiler.frontends.keras.layers import Call, Layer, Link, found, mapped
from ncc.compiler.frontends.keras.node import Node, Wire
from ncc.compiler.frontends.summary import TensorSummary

_MAX_RESULTS = 1024  # of one layer


class Wiring:
    """`outputs` has the tensor behind each of the model's outputs, which Keras names by their layers."""

    def __init__(self, model: Layer, is_keras_3: bool) -> None:
        self.nodes: list[Node] = []
        self._is_keras_3 = is_keras_3
        self.inputs = _inputs(model)
        self.outputs: dict[str, str] = {}
        results = self._run(model, "", [Wire(port.name) for port in self.inputs])
        layers = [link.layer for link in found(model.config.get("output_layers"), Link)] or [model.parts[-1].name]
        for position, (layer, result) in enumerate(zip(layers, results)):
            earlier = layers[:position].count(layer)
            self.outputs[f"{layer}_{earlier}" if earlier else layer] = result.name

    def _run(self, model: Layer, prefix: str, given: Sequence[Wire]) -> list[Wire]:
        if model.kind == "Functional":
            return self._run_graph(model, prefix, given)
        for layer in model.parts:
            if layer.kind != "InputLayer":
                given = self._call(layer, prefix + layer.name, Call([list(given)], {}), 1)
        return list(given)

    def _run_graph(self, model: Layer, prefix: str, given: Sequence[Wire]) -> list[Wire]:
        layers = {layer.name: layer for layer in model.parts}
        entries = dict(zip((link.layer for link in found(model.config["input_layers"], Link)), given, strict=True))
        exits = found(model.config["output_layers"], Link)
        if self._is_keras_3:  # only here does it count a model's making as its first call
            exits = [replace(link, call=link.call - (layers[link.layer].kind == "Functional")) for link in exits]
        links = exits + [link for layer in model.parts for call in layer.calls for link in found([*call], Link)]
        first_calls: dict[str, int] = {}  # Keras 2 does so everywhere, for most models
        results: dict[str, int] = {}
        for link in links:
            first_calls[link.layer] = min(first_calls.get(link.layer, 1), link.call) if layers[link.layer].parts else 0
            results[link.layer] = max(results.get(link.layer, 1), link.output + 1)

        def wire(link: Link) -> Wire:
            name = _call_name(prefix + link.layer, link.call - first_calls[link.layer])
            return entries.get(link.layer) or _result(name, link.output)

        for layer in model.parts:
            for number, call in enumerate(layer.calls):
                wired = Call(*mapped([*call], Link, wire))
                self._call(layer, _call_name(prefix + layer.name, number), wired, results.get(layer.name, 1))
        return [wire(link) for link in exits]

    def _call(self, layer: Layer, name: str, call: Call, results: int) -> list[Wire]:
        """Add a layer's node, after those of any layers inside it, whose results it then only passes on or joins."""
        if layer.parts:
            given = found(call.positional[0], Wire)
            if layer.kind == "TimeDistributed":
                inner = self._over_time(layer, name, given)
            elif layer.kind == "Bidirectional":
                inner = self._both_ways(layer, name, given + found(call.named.get("initial_state"), Wire))
            else:
                inner = self._run(layer, f"{name}/", given)
            call = Call([inner], {key: value for key, value in call.named.items() if key != "initial_state"})
        return self._add(layer, name, call, results)

    def _over_time(self, layer: Layer, name: str, given: list[Wire]) -> list[Wire]:
        (inner,) = layer.parts
        folded = self._add(Layer(name, "TimeDistributed", {}), f"{name}/steps", Call([given[:1]], {}), 1)
        return [*self._call(inner, f"{name}/{inner.name}", Call([folded + given[1:]], {}), 1), given[0]]

    def _both_ways(self, layer: Layer, name: str, given: list[Wire]) -> list[Wire]:
        sequence, *states = given
        halves = states[: len(states) // 2], states[len(states) // 2 :]
        made = []
        for part, side, half in zip(layer.parts, ("forward", "backward"), halves):
            kept_states = (1 + part.kind.count("LSTM")) * bool(part.config.get("return_state"))
            made += self._call(part, f"{name}/{side}", Call([[sequence, *half]], {}), 1 + kept_states)
        return made

    def _add(self, layer: Layer, name: str, call: Call, results: int) -> list[Wire]:
        check_node_count(len(self.nodes) + 1)
        if results > _MAX_RESULTS:
            raise ModelError(f"the layer {quoted(name)} passes the limit of {_MAX_RESULTS:,} results")
        outputs = [_result(name, index) for index in range(results)]
        self.nodes.append(Node(name, layer, call, [wire.name for wire in outputs], self._is_keras_3))
        return outputs


def _call_name(layer: str, call: int) -> str:
    return f"{layer}#{call + 1}" if call else layer


def _result(call: str, output: int) -> Wire:
    return Wire(f"{call}:{output}" if output else call)


def _inputs(model: Layer) -> list[TensorSummary]:
    if model.kind == "Functional":
        layers = {layer.name: layer for layer in model.parts}
        return [_port(link.layer, layers[link.layer].config) for link in found(model.config["input_layers"], Link)]
    first = model.parts[0]
    if first.kind == "InputLayer":
        return [_port(first.name, first.config)]
    inner = _inputs(first)[0].shape if first.kind in ("Functional", "Sequential") else None
    shape = first.config.get("batch_input_shape") or model.config.get("build_input_shape") or inner
    return [_port(f"{first.name}_input", {"batch_shape": shape})]


def _port(name: str, config: Mapping[str, Any]) -> TensorSummary:
    shape, dtype = config.get("batch_shape") or config.get("batch_input_shape"), config.get("dtype") or "float32"
    if config.get("sparse") or config.get("ragged"):
        raise ModelError(f"the input {quoted(name)} is sparse or ragged, which a blob's cannot be")
    return TensorSummary(name, shape and tuple(dim if dim is None else int(dim) for dim in shape), str(dtype))
