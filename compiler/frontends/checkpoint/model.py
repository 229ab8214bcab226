"""Importing a checkpoint, as the GraphDef that it is once its variables are constants."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ncc.compiler.frontends.checkpoint.bundle import Bundle
from ncc.compiler.frontends.checkpoint.meta_graph import MetaGraph
from ncc.compiler.frontends.model_file import LoadedModel, ModelFile
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary
from ncc.compiler.frontends.tensorflow.overview import summarize_graph
from ncc.compiler.frontends.tensorflow.ports import data_sources, final_tensors
from ncc.compiler.frontends.tensorflow.reader import parse_message


def import_model(file: ModelFile, request: ImportRequest) -> LoadedModel:
    return LoadedModel(_read(file).build(request))


def summarize(file: ModelFile) -> ModelSummary:
    graph = _read(file)
    graph.keep_only(final_tensors(graph, data_sources(graph)))
    return replace(summarize_graph(graph), framework="checkpoint")


def side_files(file: ModelFile) -> list[Path]:
    return [*_bundle(file).files(), file.path.with_name("checkpoint")]


def _read(file: ModelFile) -> MetaGraph:
    return MetaGraph(file, *parse_message(file, "MetaGraphDef", "a TensorFlow MetaGraph"), _bundle(file))


def _bundle(file: ModelFile) -> Bundle:
    return Bundle(file, file.path.stem, "checkpoint")
