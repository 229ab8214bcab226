"""A compiled network."""

from __future__ import annotations

import io
import os
from pathlib import Path

from ncc.backends.myriad.format import read_outline
from ncc.backends.myriad.format.description import Description
from ncc.compiler.errors import InputError, UsageError
from ncc.compiler.limits import MAX_FILE_BYTES
from ncc.runtime.blob_files import is_compiled, start_of
from ncc.runtime.files import reading, write_atomically
from ncc.runtime.ports import Port, input_area, output_area

_CHUNK_BYTES = 2**20


class Blob:
    """The bytes of a blob, and its ports. `Device.load` takes it, and so does `bytes`."""

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise UsageError(f"a Blob is made of bytes, not {type(data).__name__}", fix="Blob(Path(name).read_bytes())")
        self._data = bytes(data)
        self._outline = read_outline(self._data)

    @property
    def inputs(self) -> tuple[Port, ...]:
        return input_area(self._outline).ports

    @property
    def outputs(self) -> tuple[Port, ...]:
        return output_area(self._outline).ports

    @property
    def description(self) -> Description:
        """What the blob says of its target, its pictures and its preprocessing. It is empty if the blob is silent."""
        return self._outline.description

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file. If that fails, whatever was there before is left as it was."""
        write_atomically(path, self._data)

    def __bytes__(self) -> bytes:
        return self._data

    def __len__(self) -> int:
        return len(self._data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blob) and self._data == other._data

    def __hash__(self) -> int:
        return hash(self._data)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<Blob of {len(self):,} bytes: {inputs} -> {outputs}>"


def rereadable(source: Path | bytes) -> Path | bytes:
    """Return the bytes of a pipe, which can be read only once, and anything else as it is."""
    if isinstance(source, bytes) or not _is_pipe(source):
        return source
    content = io.BytesIO()
    with reading(source), source.open("rb") as pipe:
        while content.write(pipe.read(_CHUNK_BYTES)):
            if content.tell() > MAX_FILE_BYTES:
                raise InputError(f"it has more than the limit of {MAX_FILE_BYTES:,} bytes")
    return content.getvalue()


def _is_pipe(path: Path) -> bool:
    try:
        return path.is_fifo()
    except OSError:  # whoever reads the file says what is wrong with it
        return False


def is_blob(source: Path | bytes) -> bool:
    """Whether it is a blob or a superblob, or else an archive, which no model is."""
    return is_compiled(source if isinstance(source, bytes) else start_of(source))


def is_model(source: Path | bytes) -> bool:
    """For a command that takes either. A damaged blob is known by its name, and a model may be a folder or a prefix."""
    has_blob_name = isinstance(source, Path) and source.suffix in (".blob", ".superblob")
    return not (has_blob_name or is_blob(source))


def source_name(source: Path | bytes, kind: str) -> str:
    """Name a file in a report, or else say what kind of thing the bytes are."""
    return source.name if isinstance(source, Path) else kind
