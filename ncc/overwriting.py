"""Keeping an output off the files that the same job reads."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ncc.compiler.errors import NccError, UsageError, printable
from ncc.presets import CONFIG_NAME


def refuse_overwriting(
    outputs: Iterable[Path], source: Path | bytes, keywords: Mapping[str, Any], fix: str, samples: Sequence[Path] = ()
) -> None:
    """`keywords` are the options as the user gave them. What is wrong with one is left for its reader to say."""
    existing = {identity: output for output in outputs if (identity := _identity(output))}
    if not existing:
        return
    for role, files in _files_read(source, keywords, samples, existing.values()):
        for file in files:
            if (identity := _identity(file)) in existing:
                raise UsageError(f"the output {printable(str(existing[identity]))} would overwrite {role}", fix=fix)


def _files_read(
    source: Path | bytes, keywords: Mapping[str, Any], samples: Sequence[Path], outputs: Iterable[Path]
) -> Iterator[tuple[str, Iterable[Path]]]:
    from ncc.blob import is_blob

    yield "the input", _paths([source])
    yield "an input", samples
    if all(map(is_blob, outputs)):  # no option names one, so compiling again costs no search
        return
    weights = _paths([keywords.get("weights")])
    yield "the weights", weights
    yield "the file of --labels", _paths([keywords.get("labels")])
    for path in _paths([keywords.get("preprocess")]):
        yield "the file of --preprocess", [path, path / CONFIG_NAME]
    yield "a sample of --calibrate", _calibration_files(keywords.get("calibrate"))
    if isinstance(source, Path) and not is_blob(source):
        from ncc.compiler.frontends.formats import model_files

        yield f"the weights of {printable(str(source))}", model_files(source, *weights)


def _calibration_files(given: object) -> Iterator[Path]:
    from ncc.runtime.samples import sample_files

    for path in _paths(given if isinstance(given, list | tuple) else [given]):
        with suppress(NccError):
            yield from sample_files(path)


def _paths(values: Iterable[object]) -> list[Path]:
    return [Path(value) for value in values if isinstance(value, str | os.PathLike)]


def _identity(file: Path) -> tuple[int, int] | None:
    """Return what all the names of a regular file share."""
    with suppress(OSError):
        if file.is_file():
            status = file.stat()
            return status.st_dev, status.st_ino
    return None
