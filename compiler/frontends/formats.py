"""The table of model formats, and loading a model with the frontend that its contents call for."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, cast

from ncc.compiler.errors import ModelError, NccError, UsageError, quoted
from ncc.compiler.frontends import signatures, wrong_files
from ncc.compiler.frontends.model_file import LoadedModel, ModelFile, read_file
from ncc.compiler.frontends.recipes.variable_shapes import with_real_shapes
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary
from ncc.compiler.records import NamedTuple


class Frontend(Protocol):
    """What the package of each format exports."""

    def import_model(self, file: ModelFile, request: ImportRequest) -> LoadedModel: ...

    def summarize(self, file: ModelFile) -> ModelSummary: ...

    def side_files(self, file: ModelFile) -> Iterable[Path]:
        """Return the model's other files, whether or not they exist or a cut reads them."""

    def supported_ops(self) -> list[str]: ...


class Format(NamedTuple):
    name: str  # of its package in this folder, and in `ModelSummary.framework`
    title: str
    recognises: Callable[[ModelFile], bool]
    main_files: tuple[str, ...] = ()  # where it lies in a folder or after a prefix, which `{}` stands for
    takes_weights: bool = False  # whether the user may name the file of weights
    names_outputs: bool = True  # otherwise they are guessed, unless the user names them

    @property
    def frontend(self) -> Frontend:
        """Imported only when it is needed, since each brings a library that is slow to load."""
        return cast(Frontend, importlib.import_module(f"ncc.compiler.frontends.{self.name}"))


_SAVED_MODEL = ("{}/saved_model.pb", "{}/saved_model.pbtxt")

# The first that recognises a file reads it. Those with a sure signature come before protobuf's, which has none.
FORMATS = (
    Format("tflite", "TensorFlow Lite model", signatures.is_tflite),
    Format("keras", "Keras model", signatures.is_keras, takes_weights=True),
    Format("openvino", "OpenVINO IR", signatures.is_openvino, takes_weights=True),
    Format("caffe", "Caffe model", signatures.is_caffe, takes_weights=True),
    Format("onnx", "ONNX model", signatures.is_onnx),
    Format("tensorflow", "TensorFlow graph", signatures.is_graph_def, names_outputs=False),
    Format("saved_model", "TensorFlow SavedModel", signatures.is_saved_model, _SAVED_MODEL, takes_weights=True),
    Format("checkpoint", "TensorFlow checkpoint", signatures.is_meta_graph, ("{}.meta",), True, names_outputs=False),
)


def open_model(source: Path | bytes, weights: Path | None = None) -> ModelFile:
    """Read a model's main file, given it, its folder, its prefix or its bytes."""
    if isinstance(source, bytes):
        return ModelFile(Path("model"), source, weights, in_memory=True)
    path = _main_file(source)
    return ModelFile(path, read_file(path), weights)


def load_model(file: ModelFile, request: ImportRequest) -> LoadedModel:
    loaded = format_of(file).frontend.import_model(file, request)
    return loaded._replace(graph=with_real_shapes(loaded.graph))


def describe_model(file: ModelFile) -> ModelSummary:
    """Say what the file holds, even if it cannot be compiled."""
    return format_of(file).frontend.summarize(file)


def model_files(source: Path, weights: Path | None = None) -> list[Path]:
    """Return the files that make up a model. What is wrong with it is left for loading to say."""
    files = [weights] if weights else []
    with suppress(NccError):
        files.append(path := _main_file(source))
        if path.is_file():  # a pipe can be read only once
            file = open_model(path, weights)
            files += format_of(file).frontend.side_files(file)
    return files


def format_of(file: ModelFile) -> Format:
    """Return a model's format, or raise an error that says what else the file is."""
    wrong_files.refuse_by_signature(file)
    found = next((each for each in FORMATS if each.recognises(file)), None)
    if found is None:
        raise wrong_files.unknown_file(file)
    if file.weights and not found.takes_weights:
        raise UsageError(
            f"{file.name} has no use for the weights in {quoted(file.weights)}: it holds or names its own",
            fix="leave out -w",
        )
    return found


def _main_file(path: Path) -> Path:
    try:
        if path.exists() and not path.is_dir():
            return path
        candidates = (Path(pattern.format(path)) for each in FORMATS for pattern in each.main_files)
        found = next((candidate for candidate in candidates if candidate.is_file()), path)
        wrong_files.refuse_folder_or_prefix(found)
    except OSError as error:
        raise ModelError(f"cannot read {quoted(path)}: {error.strerror}") from None
    return found
