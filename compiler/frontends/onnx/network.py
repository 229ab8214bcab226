"""An ONNX model, as the importer kit asks about it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ncc.compiler.errors import ModelError, NodeError
from ncc.compiler.frontends.importing.layouts import is_transposed_to_nchw
from ncc.compiler.frontends.importing.network import Network
from ncc.compiler.frontends.importing.overview import summarize_network
from ncc.compiler.frontends.importing.ports import import_network
from ncc.compiler.frontends.importing.topology import Stored
from ncc.compiler.frontends.importing.walk import Progress
from ncc.compiler.frontends.model_file import LoadedModel, ModelFile
from ncc.compiler.frontends.onnx.functions import check_inlining
from ncc.compiler.frontends.onnx.model import Kind, NodeDef, read_model
from ncc.compiler.frontends.onnx.node import IMPORTERS
from ncc.compiler.frontends.onnx.scope import OPSETS, Scope, why_unsupported
from ncc.compiler.frontends.onnx.tensors import StoredTensor
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary, TensorSummary


def import_model(file: ModelFile, request: ImportRequest) -> LoadedModel:
    network = OnnxNetwork(file)
    return LoadedModel(import_network(network, request), network.model.metadata)


def summarize(file: ModelFile) -> ModelSummary:
    return summarize_network(OnnxNetwork(file))


def side_files(file: ModelFile) -> set[Path]:
    model = read_model(file.data)
    graphs = [model.graph, *(function.body for function in model.functions.values())]
    return {file.path.parent / name for graph in graphs for item in graph.all_tensors() for name in item.locations()}


def supported_ops() -> list[str]:
    """Return the op types that have an importer."""
    return sorted(IMPORTERS)


class OnnxNetwork(Network[NodeDef]):
    framework = "onnx"

    def __init__(self, file: ModelFile) -> None:
        self.file, self.model = file, read_model(file.data)
        super().__init__(self.model.graph)
        opset = self.model.opset
        self.version = f"opset {opset}" if opset else ""
        self._opset = opset if opset and opset in OPSETS else OPSETS[-1]

    def walk(self) -> Scope:
        return Scope(self.graph, {}, Progress(), self.model, self.file, self._opset)

    def why_unsupported(self, node: NodeDef) -> NodeError | None:
        return why_unsupported(self.model, node, self._opset)

    def check(self, nodes: Sequence[NodeDef]) -> None:
        opset = self.model.opset
        if opset is not None and opset not in OPSETS:
            raise ModelError(
                f"the model uses ONNX opset {opset}, and ncc reads {OPSETS[0]} to {OPSETS[-1]}",
                fix="export it again at one of those, or convert it with onnx.version_converter",
            )
        if opset is None and any(not node.domain for node in nodes):
            raise ModelError("the model names no ONNX opset, so it is truncated or too old", fix="export it again")
        check_inlining(self.model, nodes)

    def recorded(self, tensor: str) -> TensorSummary | None:
        return self._declarations.get(tensor)

    @cached_property
    def _declarations(self) -> dict[str, TensorSummary]:
        return self.model.declarations()

    def is_channels_last(self, port: TensorSummary, nodes: Sequence[NodeDef]) -> bool:
        return is_transposed_to_nchw(port, nodes, _permutation, _is_2d)

    def all_nodes(self) -> Iterator[NodeDef]:
        return self.model.graph.all_nodes()

    def called_nodes(self) -> Iterator[NodeDef]:
        return (node for function in self.model.functions.values() for node in function.body.all_nodes())

    def weights(self, nodes: Sequence[NodeDef]) -> Iterator[Stored]:
        yield from super().weights(nodes)
        for node in nodes:
            yield from (item.value for item in node.attributes.values() if isinstance(item.value, StoredTensor))


def _permutation(transpose: NodeDef) -> object:
    return transpose.attributes["perm"].value if "perm" in transpose.attributes else None


def _is_2d(layer: NodeDef) -> bool:
    kernel = layer.attributes.get("kernel_shape")
    return not (kernel and kernel.kind == Kind.INTS and len(kernel.value) != 2)
