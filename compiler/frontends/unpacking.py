"""The members of a zip in a model's file, and the limit on what any packed file may grow to."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.frontends.model_file import ModelFile

_FAULTS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)
_HEADER = struct.Struct("<26xHH")  # before a member: the lengths of its name and of its extra field, which follow


def check_unpacked(name: str, packed_bytes: int, unpacked_bytes: int) -> None:
    most = min(limits.MAX_FILE_BYTES, max(limits.MAX_UNPACKING_RATIO * packed_bytes, limits.FREELY_UNPACKED_BYTES))
    if unpacked_bytes > most:
        raise ModelError(f"{name} unpacks to {unpacked_bytes:,} bytes or more; the limit for its size is {most:,}")


class ZipMembers:
    """Nothing is written to disk, so a member's name leads nowhere."""

    def __init__(self, file: ModelFile, kind: str) -> None:
        self._file = file
        self._kind = kind
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(file.data))
        except _FAULTS:
            raise file.damaged(kind) from None
        self.names = self._archive.namelist()

    def read(self, name: str) -> bytes | memoryview:
        if name not in self.names:
            raise self._file.damaged(self._kind, f"it lacks {name}")
        member = self._archive.getinfo(name)
        check_unpacked(self._file.name, len(self._file.data), member.file_size)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others unpack without bound
            raise ModelError(f"{self._file.name} is a zip that is compressed in an unusual way", fix="save it again")
        try:
            if member.compress_type == zipfile.ZIP_STORED:
                return self._in_place(member)
            with self._archive.open(member) as packed:
                return packed.read(member.file_size)
        except _FAULTS:
            raise self._file.damaged(self._kind, f"{printable(name)} cannot be read from it") from None

    def _in_place(self, member: zipfile.ZipInfo) -> memoryview:
        start = member.header_offset + _HEADER.size + sum(_HEADER.unpack_from(self._file.data, member.header_offset))
        stored = memoryview(self._file.data)[start : start + member.file_size]
        if zlib.crc32(stored) != member.CRC:
            raise zipfile.BadZipFile
        return stored
