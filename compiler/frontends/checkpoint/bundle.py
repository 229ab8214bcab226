"""TensorFlow's tensor bundle: `PREFIX.index` says where each variable lies in the `PREFIX.data-*` files."""

from __future__ import annotations

import glob
import math
import re
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from google.protobuf.message import DecodeError

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, NodeError, printable, quoted
from ncc.compiler.frontends import wire
from ncc.compiler.frontends.model_file import DOWNLOAD_AGAIN, ModelFile, read_file
from ncc.compiler.frontends.protobuf import Message
from ncc.compiler.frontends.signatures import TABLE_MAGIC
from ncc.compiler.frontends.tensorflow.schema import TYPES
from ncc.compiler.frontends.tensorflow.tensors import storage_type, type_name

_FOOTER_BYTES = 48
_CHECKED_BYTES = 1 << 18  # of tensors. Python's CRC is slow, and a few sums show that the files belong together
_MAX_KEY_BYTES = 1 << 12
_PART = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


class Bundle:
    """The variables of a model, under `prefix` in its folder unless the user names others. Nothing is read unasked."""

    def __init__(self, file: ModelFile, prefix: str, kind: str) -> None:
        self._file = file
        self._owner = f"the {kind} {file.name}"
        self._own_prefix = prefix
        self._prefix = Path(_PART.sub("", str(file.weights))) if file.weights else file.path.parent / prefix
        self._bytes_to_check = _CHECKED_BYTES

    def files(self) -> list[Path]:
        shards = self._prefix.parent.glob(f"{glob.escape(self._prefix.name)}.data-*")
        return [Path(f"{self._prefix}.index"), *shards]

    def size_bytes(self) -> int:
        paths = [] if self._file.in_memory and not self._file.weights else self.files()
        return sum(path.stat().st_size for path in paths if path.is_file())

    def tensor(self, key: str) -> tuple[Message, bytes]:
        """Return a variable's record, with its `dtype` and `shape`, and its bytes."""
        entry = self._entries.get(key)
        if entry is None or not key:
            raise self.mismatch(f"it has no variable '{printable(key)}'")
        if entry.slices:
            raise NodeError("it is saved in partitions", fix="freeze the graph in TensorFlow (see docs/tensorflow.md)")
        name = type_name(entry.dtype)
        item_bytes = 2 if name == "bfloat16" else storage_type(name).itemsize
        if entry.size != math.prod(dim.size for dim in entry.shape.dim) * item_bytes or entry.offset < 0:
            raise self._damaged()
        if not 0 <= entry.size <= limits.MAX_FILE_BYTES:
            raise NodeError(f"it has {entry.size:,} bytes; the limit is {limits.MAX_FILE_BYTES:,}")
        return entry, self._content(entry)

    def mismatch(self, detail: str) -> ModelError:
        return ModelError(
            f"{self._index_name} does not belong to {self._file.name}: {detail}",
            fix="name the checkpoint that was saved with this graph with -w",
        )

    def _content(self, entry: Message) -> bytes:
        path = self._part(f".data-{entry.shard_id:05}-of-{self._entries[''].num_shards:05}")
        try:
            with path.open("rb") as shard:
                size, needed = path.stat().st_size, self._shard_bytes[entry.shard_id]
                if size != needed:
                    if size < _CHECKED_BYTES:
                        read_file(path)  # which knows a Git LFS pointer
                    raise ModelError(
                        f"{quoted(path)} is truncated or belongs to another checkpoint: "
                        f"it has {size:,} bytes, and {self._index_name} describes {needed:,}",
                        fix=DOWNLOAD_AGAIN,
                    )
                shard.seek(entry.offset)
                content = shard.read(entry.size)
        except OSError as error:
            raise ModelError(f"cannot read {quoted(path)}: {error.strerror}") from None
        if entry.size <= self._bytes_to_check:
            self._bytes_to_check -= entry.size
            if masked_crc(content) != entry.crc32c:
                raise ModelError(
                    f"{quoted(path)} is damaged or belongs to another checkpoint: a checksum is wrong",
                    fix=DOWNLOAD_AGAIN,
                )
        return content

    def _part(self, suffix: str) -> Path:
        if self._file.weights:
            return Path(f"{self._prefix}{suffix}")
        name = self._own_prefix + suffix
        return self._file.beside(name, f"the variables of {self._owner} are stored in '{printable(name)}'")

    @cached_property
    def _entries(self) -> dict[str, Message]:
        """The record of each variable. The key "" is the header."""
        data = read_file(self._part(".index"))
        try:
            entries = {
                key.decode(errors="replace"): TYPES["BundleEntry" if key else "BundleHeader"].FromString(value)
                for key, value in _table(data)
            }
        except (wire.MalformedError, DecodeError):
            raise self._damaged() from None
        if "" not in entries:
            raise self._damaged()
        if entries[""].endianness:
            raise ModelError(f"{self._index_name} was written on a big-endian machine", fix="save it again on another")
        return entries

    @cached_property
    def _shard_bytes(self) -> dict[int, int]:
        ends = sorted((entry.offset + entry.size, entry.shard_id) for key, entry in self._entries.items() if key)
        return {shard: end for end, shard in ends}

    @property
    def _index_name(self) -> str:
        return quoted(Path(f"{self._prefix}.index"))

    def _damaged(self) -> ModelError:
        return ModelError(f"{self._index_name} is damaged, truncated or no checkpoint's index", fix=DOWNLOAD_AGAIN)


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the keys and values of a LevelDB table. Its footer points to a block that points to all the others."""
    if len(data) < _FOOTER_BYTES or not data.endswith(TABLE_MAGIC):
        raise wire.MalformedError
    (_, _, offset, size), _ = _numbers(data, len(data) - _FOOTER_BYTES, 4)
    end = count = 0
    for _, handle in _block(data, offset, size):
        (offset, size), _ = _numbers(handle, 0, 2)
        if offset < end:  # blocks that overlap would be read many times
            raise wire.MalformedError
        end = offset + size
        for item in _block(data, offset, size):
            if (count := count + 1) > limits.MAX_NODES:
                raise ModelError(f"the checkpoint has more variables than the limit of {limits.MAX_NODES:,}")
            yield item


def _block(data: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """A block's entries share the start of their keys. After them come places to seek from, and their count."""
    block, trailer = data[offset : offset + size], data[offset + size : offset + size + 5]
    if size > 4 * _CHECKED_BYTES or trailer != b"\0" + masked_crc(block + b"\0").to_bytes(4, "little"):
        raise wire.MalformedError  # TensorFlow writes blocks of 256 KB, and never compresses them
    stop = size - 4 * (int.from_bytes(block[-4:], "little") + 1)
    position, key = 0, b""
    while position < stop:
        (shared, fresh, value_bytes), start = _numbers(block, position, 3)
        key, position = key[:shared] + block[start : start + fresh], start + fresh + value_bytes
        if position > stop or len(key) > _MAX_KEY_BYTES:
            raise wire.MalformedError
        yield key, block[start + fresh : position]


def _numbers(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        number, position = wire.varint(data, position)
        numbers.append(number)
    return numbers, position


def masked_crc(data: bytes) -> int:
    """Return the CRC-32C, rotated and offset as LevelDB stores it."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[crc & 0xFF ^ byte] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ 0x82F63B78 * (crc & 1) for crc in table]
    return table
