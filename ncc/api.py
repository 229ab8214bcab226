"""The calls of the Python API."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from ncc.blob import Blob
from ncc.compiler.errors import UsageError, printable
from ncc.compiler.frontends.formats import model_files
from ncc.compiling import compile_model
from ncc.keywords import Keywords
from ncc.options import Options

if TYPE_CHECKING:
    from ncc.reports.check import Check
    from ncc.reports.estimate import Estimate
    from ncc.runtime.ports import Inputs


def compile(model: str | os.PathLike[str], **options: Unpack[Keywords]) -> Blob:
    """Compile a TensorFlow frozen graph or an ONNX model. The options mirror the flags of `ncc compile`.

    Raises `ModelError` if it cannot be compiled, and `DoesNotFitError` if it needs too much memory.
    """
    return compile_model(_path(model), Options.of(options)).blob


def export(model: str | os.PathLike[str], path: str | os.PathLike[str], **options: Unpack[Keywords]) -> Blob:
    """Compile a model to a file, as `ncc compile -o` does: an NN Archive, a superblob or a blob, by its suffix.

    Returns the blob in it, or of a superblob the one for 8 SHAVEs.
    """
    from ncc.exporting import export_model
    from ncc.runtime.files import write_atomically

    source, output = _path(model), Path(path)
    if output.exists() and any(file.exists() and output.samefile(file) for file in model_files(source)):
        raise UsageError(f"{printable(str(output))} is part of the model, and would be overwritten")
    exported = export_model(source, options, output)
    write_atomically(output, exported.content)
    return exported.compiled.blob


def estimate(model: str | os.PathLike[str] | Blob | bytes, **options: Unpack[Keywords]) -> Estimate:
    """Report whether a model or a blob fits, and how fast it should run. `print` the result to read it.

    Not fitting is an answer, and raises nothing. A blob takes only `target`, `streams` and `memory`.
    """
    from ncc.estimating import estimate_source

    source = bytes(model) if isinstance(model, Blob | bytes | bytearray) else _path(model)
    return estimate_source(source, Options.of(options))


def check(
    model: str | os.PathLike[str],
    *,
    input: str | os.PathLike[str] | Inputs | None = None,
    device: str | None = "sim",
    **options: Unpack[Keywords],
) -> Check:
    """Compile a model, run the blob and compare with float32. See `passed` in the result, and `print` it.

    `input` is arrays by name, one array, or an `.npz`, `.npy` or picture file. Without it, a seeded one is used.
    """
    from ncc.analysis import check_model

    return check_model(_path(model), Options.of(options), input, "sim" if device is None else device)


def _path(model: object) -> Path:
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"the model must be the path of a file, not {type(model).__name__}", fix="save it first")
    if "\0" in os.fsdecode(model) or not os.fspath(model):
        raise UsageError(f"{os.fspath(model)[:80]!r} is not the path of a file")
    return Path(os.fsdecode(model))
