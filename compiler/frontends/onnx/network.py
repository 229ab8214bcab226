"""An ONNX model, as the importer kit asks about it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ncc.compiler.errors import ModelError, NodeError
from ncc.compiler.frontends.importing.network import Network
from ncc.compiler.frontends.importing.overview import summarize_network
from ncc.compiler.frontends.importing.ports import import_network
from ncc.compiler.frontends.importing.topology import Stored
from ncc.compiler.frontends.importing.walk import Progress
from ncc.compiler.frontends.model_file import LoadedModel, ModelFile
from ncc.compiler.frontends.onnx.functions import check_inlining
from ncc.compiler.frontends.onnx.masking import with_masked_fills
from ncc.compiler.frontends.onnx.model import Kind, NodeDef, read_model
from ncc.compiler.frontends.onnx.node import IMPORTERS
from ncc.compiler.frontends.onnx.scope import OPSETS, Scope, why_unsupported
from ncc.compiler.frontends.onnx.tensors import StoredTensor
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary, TensorSummary

_PICTURE_CHANNELS = (1, 3, 4)
_CHANNELS_FORWARD = ((0, 3, 1, 2), (2, 0, 1))  # the second, after the batch is squeezed away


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
        super().__init__(with_masked_fills(self.model.graph))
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
        return self.model.declarations.get(tensor)

    def is_channels_last(self, port: TensorSummary, nodes: Sequence[NodeDef]) -> bool:
        return _is_channels_last(port, nodes)

    def all_nodes(self) -> Iterator[NodeDef]:
        return self.model.graph.all_nodes()

    def called_nodes(self) -> Iterator[NodeDef]:
        return (node for function in self.model.functions.values() for node in function.body.all_nodes())

    def weights(self, nodes: Sequence[NodeDef]) -> Iterator[Stored]:
        yield from super().weights(nodes)
        for node in nodes:
            yield from (item.value for item in node.attributes.values() if isinstance(item.value, StoredTensor))


def _is_channels_last(port: TensorSummary, nodes: Sequence[NodeDef]) -> bool:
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
