"""A Caffe network, as the importer kit asks about it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import ncc.compiler.frontends.caffe.importers  # noqa: F401 - fills IMPORTERS
from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, NccError, NodeError, quoted
from ncc.compiler.frontends.caffe.caffemodel import SUFFIX
from ncc.compiler.frontends.caffe.layer import IMPORTERS, Layer
from ncc.compiler.frontends.caffe.reader import NetReader
from ncc.compiler.frontends.importing import advice, refusals
from ncc.compiler.frontends.importing.overview import summarize_network
from ncc.compiler.frontends.importing.plain import PlainNetwork
from ncc.compiler.frontends.importing.ports import import_network
from ncc.compiler.frontends.importing.topology import Stored
from ncc.compiler.frontends.model_file import MODEL_ORDER_KEY, LoadedModel, ModelFile
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary
from ncc.compiler.graph import DType, Value


def import_model(file: ModelFile, request: ImportRequest) -> LoadedModel:
    return LoadedModel(import_network(CaffeNetwork(file), request), {MODEL_ORDER_KEY: "bgr"})


def summarize(file: ModelFile) -> ModelSummary:
    return summarize_network(CaffeNetwork(file))


def side_files(file: ModelFile) -> list[Path]:
    return [file.weights_path(SUFFIX)]


def supported_ops() -> list[str]:
    return sorted({*IMPORTERS, "Input", "Silence"})


class CaffeNetwork(PlainNetwork[Layer]):
    framework = "caffe"
    importers = IMPORTERS

    def __init__(self, file: ModelFile) -> None:
        self._file, self._reader = file, NetReader(file)
        super().__init__(self._reader.graph)
        self.version = "V1 layers" if self._reader.is_old else ""

    def why_unsupported(self, node: Layer) -> NodeError | None:
        if node.op_type == "Python":
            return NodeError("its code is not in the model, and ncc runs none", fix=refusals.CUT_EITHER)
        if node.op_type in ("Proposal", "SimplerNMS", "Filter"):
            return refusals.data_dependent_size()
        return super().why_unsupported(node)

    def check(self, nodes: Sequence[Layer]) -> None:
        """Say that a file is for training before its data layers are asked for their shapes."""
        judges = [node for node in nodes if node.inputs and re.search("(?i)loss|accuracy|evaluate", node.op_type)]
        if judges:
            ends = advice.flags("-on", (node.inputs[0] for node in judges))
            raise ModelError(
                f"{self._file.name} is a network for training: its outputs need {quoted(judges[0].name)}",
                fix=f"give the deploy file, or end the graph with {ends} and give the input's size with -is W H",
            )

    def translate(self, b: Builder, node: Layer, operands: Sequence[Value | None]) -> Sequence[Value | None]:
        """To Caffe, indices are floats like any other number."""
        keeps_type = node.op_type in ("Upsample", "Flatten", "Reshape", "Permute", "Split")
        return super().translate(b, node, [x if keeps_type or not x else b.cast(x, DType.FLOAT) for x in operands])

    @cached_property
    def aliases(self) -> Mapping[str, Sequence[str]]:
        return self._reader.aliases

    def tensors_named(self, name: str, as_output: bool) -> Sequence[str]:
        """As an output, even an input's name means the last layer that writes it."""
        latest = self._reader.latest
        return [latest[name]] if as_output and name in latest else super().tensors_named(name, as_output)

    def port_name(self, tensor: str) -> str:
        return self._reader.tops[tensor]

    def weights(self, nodes: Sequence[Layer]) -> Iterable[Stored]:
        try:
            return [blob for node in nodes for blob in node.caffemodel.blobs.get(node.name, ())]
        except NccError:  # the network can be described without its weights
            return []
