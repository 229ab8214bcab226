"""Checks on a file that a command is about to write, made before the work rather than after it."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from ncc.compiler.errors import NccError, UsageError, printable
from ncc.runtime.files import STANDARD_OUTPUT


def output_path(text: str) -> Path:
    """Parse the name of a file to write. `Path` alone would drop a final slash, and write a file by that name."""
    if not text or text.endswith(("/", os.sep)):
        raise argparse.ArgumentTypeError(f"expected the name of a file, not {text!r}")
    return STANDARD_OUTPUT if text == "-" else Path(text)


def check_output(output: Path, source: Path | None, flag: str, weights: Path | None = None) -> None:
    shown, fix = printable(str(output)), f"name another file with {flag}"
    if source and _is_same_file(output, source):
        raise UsageError(f"the output {shown} would overwrite the input", fix=fix)
    if source and _is_part_of(output, source, weights):
        raise UsageError(f"the output {shown} would overwrite the weights of {printable(str(source))}", fix=fix)
    if output == STANDARD_OUTPUT:
        return
    if output.is_dir():
        raise NccError(f"cannot write {shown}: it is a folder", fix=f"name a file with {flag}")
    if not output.parent.is_dir():
        raise NccError(f"cannot write {shown}: its folder does not exist")
    if not os.access(output if output.exists() else Path(os.path.realpath(output)).parent, os.W_OK):
        raise NccError(f"cannot write {shown}: the place is read-only, or permission is denied", fix=fix)


def is_standard_output(output: Path) -> bool:
    """Whether the file is the one that reports are printed to, as `/dev/stdout` is."""
    try:
        return output == STANDARD_OUTPUT or os.path.samestat(output.stat(), os.fstat(sys.stdout.fileno()))
    except (OSError, AttributeError):
        return False


def _is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except (OSError, ValueError):
        return False


def _is_part_of(output: Path, model: Path, weights: Path | None) -> bool:
    from ncc.blob import is_blob_file

    if not output.is_file() or is_blob_file(output) or is_blob_file(model):  # so compiling again costs no search
        return False
    from ncc.compiler.frontends.formats import model_files

    return any(_is_same_file(output, path) for path in model_files(model, weights))
