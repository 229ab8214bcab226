"""The three ways to store a Keras model: an HDF5 file, a zip, or JSON with the weights beside it."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, printable, quoted
from ncc.compiler.frontends.keras.hdf5 import Contents, read_hdf5
from ncc.compiler.frontends.model_file import ModelFile, read_file
from ncc.compiler.frontends.signatures import HDF5_MAGIC, ZIP_MAGIC
from ncc.compiler.frontends.unpacking import ZipMembers
from ncc.compiler.records import NamedTuple

KIND = "a Keras model"
_WEIGHTS = "model.weights.h5"


class Container(NamedTuple):
    config: Any
    version: str
    weights: Callable[[], Contents]


def open_container(file: ModelFile) -> Container:
    if file.data.startswith(HDF5_MAGIC):
        container = _hdf5(file)
    elif file.data.startswith(ZIP_MAGIC):
        config, metadata = (_json(file, ZipMembers(file, KIND).read(name)) for name in ("config.json", "metadata.json"))
        container = Container(config, str(metadata.get("keras_version")), lambda: _weights_in(file))
    else:
        config = _json(file, file.text())  # which names its version unless Keras 3 wrote it
        container = Container(config, str(config.get("keras_version", "3")), lambda: _weights_of(_beside(file)))
    if not container.version.startswith(("2", "3")):
        raise ModelError(
            f"{file.name} was written by Keras {printable(container.version[:20])}, and ncc reads Keras 2 and 3",
            fix="load it in one of those, and save it again",
        )
    chosen = file.weights
    return container._replace(weights=lambda: _weights_of(chosen)) if chosen else container


def side_files(file: ModelFile) -> list[Path]:
    if file.data.startswith((HDF5_MAGIC, ZIP_MAGIC)):
        return []
    return [file.path.with_name(name) for name in (*_weights_names(file), "metadata.json")]


def _hdf5(file: ModelFile) -> Container:
    contents = read_hdf5(file.data, file.name)
    notes = {key: "".join(texts) for key, texts in contents.groups[""].items()}
    if "model_config" not in notes:
        raise ModelError(
            f"{file.name} is an HDF5 file with no Keras model: at most it holds weights",
            fix="save the whole model with model.save, or give the JSON of model.to_json and name this file with -w",
        )
    if notes.get("backend") in ("theano", "cntk"):
        raise ModelError(
            f"{file.name} was trained on {notes['backend']}, whose layers differ from TensorFlow's",
            fix="convert it to Keras on TensorFlow",
        )
    return Container(_json(file, notes["model_config"]), notes.get("keras_version", "1"), lambda: contents)


def _json(file: ModelFile, text: str | bytes | memoryview) -> dict[str, Any]:
    if len(text) > limits.MAX_KERAS_CONFIG_BYTES:
        raise ModelError(f"the JSON of {file.name} passes the limit of {limits.MAX_KERAS_CONFIG_BYTES:,} bytes")
    try:
        found = json.loads(text if isinstance(text, str) else bytes(text))
    except (ValueError, RecursionError) as error:
        raise file.damaged(KIND, f"its JSON cannot be read: {printable(str(error)[:100])}") from None
    if not isinstance(found, dict):
        raise file.damaged(KIND)
    return found


def _weights_in(file: ModelFile) -> Contents:
    return read_hdf5(ZipMembers(file, KIND).read(_WEIGHTS) if file.data.startswith(ZIP_MAGIC) else file.data, file.name)


def _weights_of(path: Path) -> Contents:
    file = ModelFile(path, read_file(path))
    if not file.data.startswith((HDF5_MAGIC, ZIP_MAGIC)):
        raise ModelError(f"{quoted(path)} is not a file of Keras weights", fix="give an .h5 or a .keras file with -w")
    return _weights_in(file)


def _weights_names(file: ModelFile) -> list[str]:
    stem = file.path.stem
    return [_WEIGHTS] if stem == "config" else [f"{stem}.h5", f"{stem}.weights.h5", f"{stem}.hdf5"]


def _beside(file: ModelFile) -> Path:
    names = _weights_names(file)
    name = next((name for name in names if file.path.with_name(name).exists()), names[0])
    return file.beside(
        name, f"{file.name} is the JSON of a Keras model, and without -w its weights are '{printable(name)}'"
    )
