"""An IR, as the importer kit asks about it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

import ncc.compiler.frontends.openvino.importers  # noqa: F401 - fills IMPORTERS
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing import refusals
from ncc.compiler.frontends.importing.layouts import is_transposed_to_nchw
from ncc.compiler.frontends.importing.overview import summarize_network
from ncc.compiler.frontends.importing.plain import PlainNetwork
from ncc.compiler.frontends.importing.ports import import_network
from ncc.compiler.frontends.importing.topology import Stored
from ncc.compiler.frontends.importing.walk import Progress
from ncc.compiler.frontends.model_file import LoadedModel, ModelFile
from ncc.compiler.frontends.openvino.bodies import WITH_BODIES, IrWalk
from ncc.compiler.frontends.openvino.document import metadata_of, read_document, year_of
from ncc.compiler.frontends.openvino.layer import IMPORTERS, Layer
from ncc.compiler.frontends.openvino.reader import GraphReader, recorded_shape
from ncc.compiler.frontends.openvino.weights import SUFFIX, WeightsFile
from ncc.compiler.frontends.recipes.tensorflow_ops import held_to_type
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary, TensorSummary
from ncc.compiler.graph import DType, Value

_DATA_DEPENDENT = ("Unique", "Proposal", "GenerateProposals", "MatrixNms", "MulticlassNms", "NMSRotated")


def import_model(file: ModelFile, request: ImportRequest) -> LoadedModel:
    network = IrNetwork(file, {*request.inputs, *request.outputs})
    return LoadedModel(import_network(network, request), network.metadata)


def summarize(file: ModelFile) -> ModelSummary:
    return summarize_network(IrNetwork(file))


def side_files(file: ModelFile) -> list[Path]:
    return [file.weights_path(SUFFIX)]


def supported_ops() -> list[str]:
    return sorted({*IMPORTERS, *WITH_BODIES, "Const", "Parameter", "Result"})


class IrNetwork(PlainNetwork[Layer]):
    framework = "openvino"
    importers = IMPORTERS

    def __init__(self, file: ModelFile, typed_names: Collection[str] = ()) -> None:
        net = read_document(file)
        self._reader = GraphReader(file, net, WeightsFile(file, year_of(net)), typed_names)
        super().__init__(self._reader.graph)
        self.version, self.metadata = f"version {net.get('version')}", metadata_of(net)

    def walk(self) -> IrWalk:
        return IrWalk(self.graph, {}, Progress(), self)

    def why_unsupported(self, node: Layer) -> NodeError | None:
        if not node.opset:
            return NodeError("it comes from an extension, whose code is not in the model", fix=refusals.CUT_EITHER)
        if node.op_type in ("ReadValue", "Assign"):
            return refusals.keeps_state()
        if node.op_type in _DATA_DEPENDENT:
            return refusals.data_dependent_size()
        if node.op_type in ("RandomUniform", "Multinomial"):
            return refusals.random_numbers()
        return None if node.op_type in WITH_BODIES else super().why_unsupported(node)

    def translate(self, b: Builder, node: Layer, operands: Sequence[Value | None]) -> Sequence[Value | None]:
        results = super().translate(b, node, operands)
        if not IMPORTERS[node.op_type].may_wrap or not results[0] or results[0].dtype not in (DType.INT, DType.UINT8):
            return results
        return [held_to_type(b, results[0], node.integer_type(node.outputs[0], results[0]))]

    @cached_property
    def aliases(self) -> Mapping[str, Sequence[str]]:
        return self._reader.aliases()

    def recorded(self, tensor: str) -> TensorSummary | None:
        try:
            return TensorSummary(tensor, recorded_shape(self._reader.ports[tensor]), self._reader.types[tensor])
        except (KeyError, NodeError):
            return None

    def is_channels_last(self, port: TensorSummary, nodes: Sequence[Layer]) -> bool:
        layout = self._reader.layouts.get(port.name, "").strip("[]").replace(",", "")
        if "C" in layout and len(port.shape or ()) == 4:
            return layout.endswith("C")
        return is_transposed_to_nchw(port, nodes, self._permutation, _is_2d)

    def _permutation(self, transpose: Layer) -> tuple[int, ...]:
        stored = self.graph.constants.get(transpose.inputs[-1])
        return tuple(np.ravel(stored.read()).tolist()) if stored and stored.dtype in ("int32", "int64") else ()

    def called_nodes(self) -> Iterator[Layer]:
        pending = list(self.graph.nodes)
        while pending:
            for body in pending.pop().bodies.values():
                pending += body.graph.nodes
                yield from body.graph.nodes

    def weights(self, nodes: Sequence[Layer]) -> Iterable[Stored]:
        inner = (stored for node in nodes for body in node.bodies.values() for stored in body.graph.constants.values())
        return [*super().weights(nodes), *inner]


def _is_2d(layer: Layer) -> bool:
    return layer.text("strides", ",").count(",") == 1
