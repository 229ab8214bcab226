"""The files that `ncc run` writes: one of tensors, JSON or a drawing, or a folder with a drawing for each picture."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ncc.cli.outputs import check_output, output_path
from ncc.compiler.errors import InputError, NccError, UsageError, printable
from ncc.overwriting import refuse_overwriting
from ncc.reports.run import DRAWINGS, Run, drawing_bytes, file_writer
from ncc.runtime.files import write_atomically
from ncc.runtime.ports import Port


class RunOutput:
    """What `--output` names, checked before the work. `files` are the samples."""

    def __init__(
        self, text: str, files: Sequence[Path], source: Path, keywords: Mapping[str, Any], is_several: bool
    ) -> None:
        if not text:
            raise UsageError("--output needs the name of a file or a folder")
        is_folder = text.endswith(("/", os.sep)) or Path(text).is_dir()
        self.path = Path(text) if is_folder else output_path(text)
        self._is_several = is_several
        self._drawings: dict[Path, Path] = {}
        if is_folder:
            self._drawings = _drawings_in(self.path, files)
            refuse_overwriting(self._drawings.values(), source, keywords, "name another folder", files)
        elif is_several and self.path.suffix.lower() != ".json":
            raise UsageError(
                f"there are several inputs, and {printable(text)} can hold only one's results",
                fix="give a .json file, or for drawings a folder that ends in /",
            )
        else:
            check_output(self.path, "--output", source, keywords, files)
            if self.path.suffix.lower() in DRAWINGS:
                if not files:
                    raise UsageError(f"there is no picture to draw {printable(text)} on", fix="give one with --input")
                self._drawings = {files[0]: self.path}

    @property
    def draws(self) -> bool:
        return bool(self._drawings)

    @property
    def holds_tensors(self) -> bool:
        return not self.draws and self.path.suffix.lower() != ".json"

    def check(self, outputs: Sequence[Port]) -> None:
        if not self.draws:
            self._as_bytes = file_writer(self.path, outputs)

    def add(self, file: Path | None, run: Run) -> None:
        if file in self._drawings:
            if not (run.results and run.fed):
                raise InputError(f"{run.input} is no picture, so nothing can be drawn on it")
            target = self._drawings[file]
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise NccError(f"cannot make the folder {printable(str(target.parent))}: {error.strerror}") from None
            write_atomically(target, drawing_bytes(run.results, file, target.suffix))
        elif not self._is_several:
            write_atomically(self.path, self._as_bytes(run))

    @property
    def collects(self) -> bool:
        """Whether `finish` needs every run's JSON."""
        return self._is_several and not self.draws

    def finish(self, runs: list[object]) -> None:
        if self.collects:
            write_atomically(self.path, f"{json.dumps(runs, indent=2)}\n".encode())


def _drawings_in(folder: Path, files: Sequence[Path]) -> dict[Path, Path]:
    """Mirror the pictures' folders. A name keeps its old suffix only where two would else be one."""
    if not files:
        raise UsageError("there are no pictures to draw on", fix="give them with --input")
    places = {file: Path(os.path.abspath(file)) for file in files}  # noqa: PTH100, since a link keeps its own name
    root = os.path.commonpath([place.parent for place in places.values()])
    names = {file: place.relative_to(root) for file, place in places.items()}
    plain = Counter(str(name.with_suffix("")).lower() for name in names.values())
    keeps_suffix = max(plain.values()) > 1
    return {
        file: folder / (f"{name}.png" if keeps_suffix else name.with_suffix(".png")) for file, name in names.items()
    }
