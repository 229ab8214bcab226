"""Checks on a file that a command is about to write, made before the work rather than after it."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from ncc.compiler.errors import NccError, UsageError, printable


def check_output(output: Path, source: Path, flag: str) -> None:
    shown = printable(str(output))
    if output.exists() and source.exists() and output.samefile(source):
        raise UsageError(f"the output {shown} would overwrite the input", fix=f"name another file with {flag}")
    if output.is_dir():
        raise NccError(f"cannot write {shown}: it is a folder", fix=f"name a file with {flag}")
    if not output.parent.is_dir():
        raise NccError(f"cannot write {shown}: its folder does not exist")


def is_standard_output(output: Path) -> bool:
    """Whether the file is the one that reports are printed to, as `/dev/stdout` is."""
    try:
        return os.path.samestat(output.stat(), os.fstat(sys.stdout.fileno()))
    except (OSError, AttributeError):
        return False
