"""Reading a compiled network in any of its forms: a blob, a superblob, or an NN Archive that holds either."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import SupportsBytes

from ncc.backends.myriad.format import Outline, looks_like_blob, read_outline
from ncc.backends.myriad.format.container import SIZE_LIMIT_BYTES
from ncc.backends.myriad.format.description import Description
from ncc.backends.myriad.format.superblob import BASE_SHAVES, blob_of_superblob, is_superblob
from ncc.compiler.errors import BlobError, UsageError, counted, printable
from ncc.compiler.records import NamedTuple

_SIGNATURE_BYTES = 262  # a tar file's comes last
_COMPRESSED = (b"\xfd7zXZ\0", b"\x1f\x8b")


class BlobFile(NamedTuple):
    """The outline's description includes what an archive says around the blob."""

    data: bytes
    outline: Outline


BlobSource = bytes | bytearray | memoryview | str | os.PathLike[str] | SupportsBytes | BlobFile


def read_blob(source: BlobSource, shaves: int | None = None) -> BlobFile:
    """Return a blob's bytes, with its header and ports. `shaves` chooses among those of a superblob."""
    if isinstance(source, BlobFile):
        return source
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), shaves)
    if not isinstance(source, bytes | bytearray | memoryview | SupportsBytes):
        raise BlobError(f"expected a blob, its bytes or its path, and got {type(source).__name__}")
    return _opened(bytes(source), shaves)


def is_compiled(start: bytes) -> bool:
    """Whether a file that starts so is a blob or a superblob, or could be an NN Archive."""
    return looks_like_blob(start) or is_superblob(start) or is_archive(start)


def is_archive(start: bytes) -> bool:
    return start.startswith(_COMPRESSED) or start[257:_SIGNATURE_BYTES] == b"ustar"


def start_of(path: Path) -> bytes:
    """Return enough of a file to tell its form. One that cannot be read, or only once, is left to its reader."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(_SIGNATURE_BYTES)
    except OSError:
        return b""


def _read_file(path: Path, shaves: int | None) -> BlobFile:
    try:
        with path.open("rb") as file:
            data = file.read(_SIGNATURE_BYTES)
            if is_compiled(data):
                if path.stat().st_size >= SIZE_LIMIT_BYTES:
                    raise BlobError(f"it is larger than any blob, which must be below {SIZE_LIMIT_BYTES:,} bytes")
                data += file.read()
        return _opened(data, shaves)
    except OSError as error:
        raise BlobError(f"cannot read {printable(str(path))}: {error.strerror}") from None
    except BlobError as error:
        raise BlobError(f"{printable(str(path))}: {error.message}", fix=error.fix) from None


def _opened(data: bytes, shaves: int | None) -> BlobFile:
    if not looks_like_blob(data) and is_archive(data):
        from ncc.runtime.archive import read_archive

        archive = read_archive(data)
        data, outline = _unwrapped(archive.model, shaves)
        return BlobFile(data, _for_camera(outline, archive.completed(outline.description)))
    return _unwrapped(data, shaves)


def _unwrapped(data: bytes, shaves: int | None) -> BlobFile:
    if is_superblob(data):
        data = blob_of_superblob(data, BASE_SHAVES if shaves is None else shaves)
        outline = read_outline(data)
        return BlobFile(data, _for_camera(outline, outline.description))
    outline = read_outline(data)
    if shaves not in (None, outline.header.shaves):
        raise UsageError(
            f"a blob is already compiled, for {counted(outline.header.shaves, 'SHAVE')}, so --shaves cannot change it",
            fix="give the model or a superblob instead",
        )
    return BlobFile(data, outline)


def _for_camera(outline: Outline, description: Description) -> Outline:
    return outline._replace(description=replace(description, target=description.target or "oak"))
