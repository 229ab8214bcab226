"""The calls of the Python API."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias, Unpack, runtime_checkable

from ncc.blob import Blob
from ncc.compiler import limits
from ncc.compiler.errors import ModelError, UsageError
from ncc.compiling import compile_model
from ncc.keywords import FilePath, Keywords
from ncc.options import Options, checked
from ncc.pipeline import Source
from ncc.reports.compiled import compile_warnings

if TYPE_CHECKING:
    from ncc.reports.check import Check
    from ncc.reports.estimate import Estimate
    from ncc.reports.inspection import BlobInspection, ModelInspection
    from ncc.runtime.samples import SampleSources


@runtime_checkable
class _Message(Protocol):
    def SerializeToString(self) -> bytes: ...


@runtime_checkable
class _File(Protocol):
    def read(self) -> bytes: ...


# A model in memory must be whole: one that keeps its weights in other files is given by its path.
Model: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | _Message | _File


def compile(model: Model, **options: Unpack[Keywords]) -> Blob:
    """Compile a model from its path, a `ModelProto`, its bytes or an open file. The options mirror `ncc compile`'s.

    Raises `ModelError` if it cannot be compiled, and `DoesNotFitError` if it needs too much memory.
    """
    compiled = compile_model(_source(model), Options.of(options))
    _warn(compile_warnings(compiled))
    return compiled.blob


def export(model: Model, path: str | os.PathLike[str], **options: Unpack[Keywords]) -> Blob:
    """Compile a model to a file, as `ncc compile -o` does: an NN Archive, a superblob or a blob, by its suffix.

    Returns the blob in it, or of a superblob the one for 8 SHAVEs.
    """
    from ncc.exporting import export_model
    from ncc.overwriting import refuse_overwriting
    from ncc.runtime.files import write_atomically

    source, output = _source(model), Path(path)
    refuse_overwriting([output], source, options, "name another file")
    exported = export_model(source, options, output)
    write_atomically(output, exported.content)
    _warn(compile_warnings(exported.compiled))
    return exported.compiled.blob


def estimate(model: Model | Blob, *, fps: float | None = None, **options: Unpack[Keywords]) -> Estimate:
    """Report whether a model or a blob fits, how fast it should run, and with `fps` whether that is enough.

    Not fitting is an answer, and raises nothing. A blob takes only `target`, `streams` and `memory`.
    """
    from ncc.estimating import estimate_source

    return estimate_source(_source(model), Options.of(options), fps=fps)


def check(
    model: Model, *, input: SampleSources | None = None, device: str | None = "sim", **options: Unpack[Keywords]
) -> Check:
    """Compile a model, run the blob and compare with float32. See `passed` in the result, and `print` it.

    `input` is arrays by name, one array, the path of a picture, an `.npz`, an `.npy` or a folder, or a list of
    any of these. Without it, a seeded one is used.
    """
    from ncc.checking import check_model

    report = check_model(_source(model), Options.of(options), input, "sim" if device is None else device)
    _warn(report.warnings)
    return report


def inspect(
    model: Model | Blob, *, stages: bool = False, weights: FilePath | None = None
) -> ModelInspection | BlobInspection:
    """Say what a model or a blob holds, even if it cannot be compiled. `stages` lists a blob's stages too."""
    from ncc.analysis import inspect_source

    return inspect_source(_source(model), stages, checked({"weights": weights}).get("weights"))


def _source(model: object) -> Source:
    if isinstance(model, str | os.PathLike):
        if "\0" in os.fsdecode(model) or not os.fspath(model):
            raise UsageError(f"{os.fspath(model)[:80]!r} is not the path of a file")
        return Path(os.fsdecode(model))
    if isinstance(model, bytes | bytearray | memoryview | Blob):
        return bytes(model)
    if isinstance(model, _Message):
        return _serialized(model)
    if isinstance(model, _File):
        return _content(model)
    raise UsageError(
        f"the model must be a path, a ModelProto, a GraphDef, bytes or an open file, not {type(model).__name__}",
        fix="export it to ONNX, or save it",
    )


def _serialized(message: _Message) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return message.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise ModelError(f"the model cannot be serialised: {error}", fix="save it, and give its path") from None


def _content(file: _File) -> bytes:
    try:
        content = None if isinstance(file, io.TextIOBase) else file.read()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read the model: {error}") from None
    if not isinstance(content, bytes):
        raise UsageError("the model's file is not open for reading bytes", fix='open it with "rb"')
    if len(content) > limits.MAX_FILE_BYTES:
        raise ModelError(f"the model has more than {limits.MAX_FILE_BYTES:,} bytes, which is the limit")
    return content


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
