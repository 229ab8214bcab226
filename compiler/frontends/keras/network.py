"""A Keras model as a network of the importer kit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, NodeError, printable
from ncc.compiler.frontends.importing import layouts
from ncc.compiler.frontends.importing.overview import summarize_network
from ncc.compiler.frontends.importing.plain import PlainNetwork, Weight
from ncc.compiler.frontends.importing.ports import import_network
from ncc.compiler.frontends.importing.topology import Topology
from ncc.compiler.frontends.keras.container import KIND, open_container
from ncc.compiler.frontends.keras.importers import IMPORTERS
from ncc.compiler.frontends.keras.layers import read_layer
from ncc.compiler.frontends.keras.node import Node, masking
from ncc.compiler.frontends.keras.weights import assign_weights
from ncc.compiler.frontends.keras.wiring import Wiring
from ncc.compiler.frontends.model_file import LoadedModel, ModelFile
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary, TensorSummary
from ncc.compiler.graph import DType, Value

_EXPORT = "export the model as a SavedModel, with model.export(FOLDER), and compile that folder"


def import_model(file: ModelFile, request: ImportRequest) -> LoadedModel:
    network = KerasNetwork(file)
    network.read_weights()
    return LoadedModel(layouts.with_layouts(import_network(network, request)))


def summarize(file: ModelFile) -> ModelSummary:
    network = KerasNetwork(file)
    with suppress(ModelError):
        network.read_weights()
        return summarize_network(network)
    unsupported = Counter(node.op_type for node in network.graph.nodes if network.why_unsupported(node))
    return replace(summarize_network(network), unsupported=dict(unsupported))


def supported_ops() -> list[str]:
    return sorted([*IMPORTERS, "InputLayer", "RNN"])


class KerasNetwork(PlainNetwork[Node]):
    framework = "keras"
    channels_last = True
    importers = IMPORTERS

    def __init__(self, file: ModelFile) -> None:
        self._container = open_container(file)
        self.version = f"Keras {printable(self._container.version[:20])}"
        try:
            self._model = read_layer(self._container.config)
            if self._model.kind not in ("Functional", "Sequential") or self._model.is_custom:
                raise ModelError(f"{file.name} is a model whose class is Python code, not in the file", fix=_EXPORT)
            wiring = Wiring(self._model, self._container.version.startswith("3"))
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
            raise file.damaged(KIND, "its JSON does not describe a graph of layers") from None
        self._outputs = wiring.outputs
        outputs = [TensorSummary(name, None, "") for name in wiring.outputs.values()]
        super().__init__(Topology(wiring.nodes, wiring.inputs, outputs, {}))

    def read_weights(self) -> None:
        assign_weights(self._model, self._container.weights())

    @cached_property
    def aliases(self) -> Mapping[str, Sequence[str]]:
        """A layer inside another also goes by its own name, if no other has it."""
        counts = Counter(node.layer.name for node in self.graph.nodes)
        inner = {node.layer.name: node.outputs[:1] for node in self.graph.nodes if counts[node.layer.name] == 1}
        return {**inner, **{name: [tensor] for name, tensor in self._outputs.items()}}

    def port_name(self, tensor: str) -> str:
        return next((name for name, output in self._outputs.items() if output == tensor), tensor)

    def is_channels_last(self, port: TensorSummary, nodes: Sequence[Node]) -> bool:
        formats = (node.layer.config["data_format"] for node in nodes if "data_format" in node.layer.config)
        return len(port.shape or "NHWC") == 4 and next(formats, None) != "channels_first"

    def weights(self, nodes: Sequence[Node]) -> Iterable[Weight]:
        arrays = (array for layer in {node.layer for node in nodes} for array in (layer.weights or {}).values())
        return (Weight(array.shape, array.dtype.name, array.view) for array in arrays)

    def why_unsupported(self, node: Node) -> NodeError | None:
        if node.op_type in IMPORTERS and not node.layer.is_custom:
            return None
        if node.op_type == "Lambda":
            return NodeError("it holds Python code, which ncc never runs", fix=_EXPORT)
        if node.op_type == "Masking":
            return masking()
        return NodeError("it is a custom layer, or one that ncc does not know", fix=_EXPORT)

    def translate(self, b: Builder, node: Node, operands: Sequence[Value | None]) -> Sequence[Value | None]:
        importer = IMPORTERS[node.op_type]
        given = node.bind(b, dict(zip(node.inputs, operands)), importer.names)
        return super().translate(b, node, given if importer.any_type else [b.cast(x, DType.FLOAT) for x in given])
