"""Reading a model file with the frontend that its contents call for."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.frontends.detect import Framework, detect_framework, refuse_folder, refuse_missing
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary
from ncc.compiler.graph import Graph


class LoadedModel(NamedTuple):
    graph: Graph
    framework: Framework


class _Frontend(Protocol):
    def import_model(self, path: Path, data: bytes, request: ImportRequest) -> Graph: ...

    def summarize(self, path: Path, data: bytes) -> ModelSummary: ...


def load_model(path: Path, request: ImportRequest) -> LoadedModel:
    data = _read(path)
    framework = detect_framework(path, data)
    return LoadedModel(_frontend(framework).import_model(path, data, request), framework)


def describe_model(path: Path) -> ModelSummary:
    """Say what the file holds, even if it cannot be compiled."""
    data = _read(path)
    return _frontend(detect_framework(path, data)).summarize(path, data)


def _frontend(framework: Framework) -> _Frontend:
    """Import a frontend only when it is needed, since each brings a library that is slow to load."""
    return cast(_Frontend, importlib.import_module(f"ncc.compiler.frontends.{framework}"))


def _read(path: Path) -> bytes:
    name = f"'{printable(str(path))}'"
    try:
        if path.is_dir():
            raise refuse_folder(path)
        if path.is_char_device() or path.is_block_device():
            raise ModelError(f"{name} is a device, not a model file")
        size = path.stat().st_size
        if size > limits.MAX_FILE_BYTES:
            raise ModelError(f"{name} has {size:,} bytes; the limit is {limits.MAX_FILE_BYTES:,}")
        return path.read_bytes()
    except FileNotFoundError:
        raise refuse_missing(path) from None
    except OSError as error:
        raise ModelError(f"cannot read {name}: {error.strerror}") from None
