"""Checks on a file that a command is about to write, made before the work rather than after it."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ncc.compiler.errors import NccError, printable
from ncc.overwriting import refuse_overwriting
from ncc.runtime.files import STANDARD_OUTPUT


def output_path(text: str) -> Path:
    """Parse the name of a file to write. `Path` alone would drop a final slash, and write a file by that name."""
    if not text or text.endswith(("/", os.sep)):
        raise argparse.ArgumentTypeError(f"expected the name of a file, not {text!r}")
    return STANDARD_OUTPUT if text == "-" else Path(text)


def check_output(
    output: Path, flag: str, source: Path | None = None, keywords: Mapping[str, Any] = {}, samples: Sequence[Path] = ()
) -> None:
    """The job reads `source`, `samples` and the files that its options name."""
    shown, fix = printable(str(output)), f"name another file with {flag}"
    if source:
        refuse_overwriting([output], source, keywords, fix, samples)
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
