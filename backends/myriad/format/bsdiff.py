"""Patches in the bsdiff 4 format, made for blobs: what two of them share is whole tensors, at other offsets."""

import bz2
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ncc.compiler.errors import BlobError

Bytes = bytes | memoryview

_MAGIC = b"BSDIFF40"
_NUMBER_BYTES = 8
_HEADER_BYTES = len(_MAGIC) + 3 * _NUMBER_BYTES
_TRIPLE_BYTES = 3 * _NUMBER_BYTES
_SIGN = 1 << 63
_MOST_TRIPLES = 2**22
_UNIT_BYTES = 16  # the engine's weights come in groups of eight, so a shared stretch is made of these
_KEY_UNITS = 4  # a stretch is found by its first 64 bytes
_BATCH_KEYS = 128
_FIRST_STEP_UNITS = 64
_KEY_FACTORS = np.arange(1, 4 * _KEY_UNITS, 2, dtype=np.uint64) ** np.uint64(29) | np.uint64(1)


class Differ:
    """Makes patches against one base."""

    def __init__(self, base: bytes) -> None:
        self._base = _units(base)
        self._keys, self._places = np.unique(_keys(self._base), return_index=True)

    def patch(self, wanted: bytes) -> bytes:
        control, extra = [], []
        copied = written = read = total_copied = 0  # a triple's copy is known before its extra bytes and its seek
        for start, source, length in (*self._shared(_units(wanted)), (len(wanted), 0, 0)):
            control += [copied, start - written, source - read]
            extra.append(wanted[written:start])
            copied, written, read = length, start + length, source + length
            total_copied += length
        blocks = bz2.compress(_numbers(*control)), _packed_zeros(total_copied), bz2.compress(b"".join(extra))
        return b"".join([_MAGIC, _numbers(len(blocks[0]), len(blocks[1]), len(wanted)), *blocks])

    def _shared(self, wanted: NDArray[Any]) -> Iterator[tuple[int, int, int]]:
        """Yield each stretch that the base has too: its offset here, its offset there and its length, in bytes."""
        keys = _keys(wanted, _KEY_UNITS)
        position = 0  # in units; no key before it is looked up, and stretches cover nearly all
        for first in range(0, len(keys), _BATCH_KEYS):
            if position >= (first + _BATCH_KEYS) * _KEY_UNITS:
                continue
            batch = keys[first : first + _BATCH_KEYS]
            ranks = np.searchsorted(self._keys, batch).clip(max=len(self._keys) - 1)
            known = np.flatnonzero(self._keys[ranks] == batch)
            for start, source in zip(((first + known) * _KEY_UNITS).tolist(), self._places[ranks[known]].tolist()):
                if start >= position and (length := _common_length(wanted[start:], self._base[source:])):
                    yield start * _UNIT_BYTES, source * _UNIT_BYTES, length * _UNIT_BYTES
                    position = start + length


@lru_cache(maxsize=16)
def _packed_zeros(size: int) -> bytes:
    """Blobs for neighbouring counts of SHAVEs often share as many bytes with the base."""
    return bz2.compress(bytes(size))


def apply_patch(base: Bytes, patch: Bytes, most_bytes: int) -> bytes:
    """Raises `BlobError` if the patch is damaged, or gives more than `most_bytes`."""
    if len(patch) < _HEADER_BYTES or patch[: len(_MAGIC)] != _MAGIC:
        raise _damaged("it does not start as one")
    control_bytes, difference_bytes, size = _read_numbers(patch[len(_MAGIC) : _HEADER_BYTES])
    if min(control_bytes, difference_bytes, size) < 0 or size > most_bytes:
        raise _damaged(f"it claims to give {size:,} bytes, and the limit is {most_bytes:,}")
    first, second = _HEADER_BYTES + control_bytes, _HEADER_BYTES + control_bytes + difference_bytes
    control = _unpacked(patch[_HEADER_BYTES:first], _MOST_TRIPLES * _TRIPLE_BYTES)
    differences, extra = _unpacked(patch[first:second], size), _unpacked(patch[second:], size)

    old, result = np.frombuffer(base, np.uint8), np.zeros(size, np.uint8)
    written = read = differences_used = extra_used = 0
    for at in range(0, len(control) - _TRIPLE_BYTES + 1, _TRIPLE_BYTES):
        if written == size:
            break
        copied, added, seek = _read_numbers(control[at : at + _TRIPLE_BYTES].data)
        room = (size - written - copied - added, len(differences) - differences_used - copied)
        if min(copied, added, *room, len(extra) - extra_used - added) < 0:
            raise _damaged("a step passes the end of its data")
        part = result[written : written + copied]
        part[:] = differences[differences_used : differences_used + copied]
        low, high = max(read, 0), min(read + copied, len(old))  # beyond its ends, the base counts as zeros
        if low < high:
            part[low - read : high - read] += old[low:high]
        result[written + copied : written + copied + added] = extra[extra_used : extra_used + added]
        written, read = written + copied + added, read + copied + seek
        differences_used, extra_used = differences_used + copied, extra_used + added
    if written != size:
        raise _damaged("it ends early")
    return result.tobytes()


def _damaged(reason: str) -> BlobError:
    return BlobError(f"a patch is damaged: {reason}")


def _numbers(*numbers: int) -> bytes:
    """A number is its magnitude, with the sign in the top bit."""
    return b"".join((abs(n) | (_SIGN if n < 0 else 0)).to_bytes(_NUMBER_BYTES, "little") for n in numbers)


def _read_numbers(data: Bytes) -> list[int]:
    words = (int.from_bytes(data[at : at + _NUMBER_BYTES], "little") for at in range(0, len(data), _NUMBER_BYTES))
    return [_SIGN - word if word & _SIGN else word for word in words]


def _unpacked(block: Bytes, most_bytes: int) -> NDArray[np.uint8]:
    try:
        return np.frombuffer(bz2.BZ2Decompressor().decompress(block, most_bytes), np.uint8)
    except OSError:
        raise _damaged("a block does not unpack") from None


def _units(data: bytes) -> NDArray[np.uint64]:
    return np.frombuffer(data, np.uint64, len(data) // _UNIT_BYTES * 2).reshape(-1, 2)


def _keys(units: NDArray[np.uint64], step: int = 1) -> NDArray[np.uint64]:
    """Return a hash of the stretch that starts at every `step`th unit."""
    if len(units) < _KEY_UNITS:
        return np.zeros(0, np.uint64)
    return sliding_window_view(units.ravel(), len(_KEY_FACTORS))[:: 2 * step] @ _KEY_FACTORS


def _common_length(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> int:
    """Count the units that both start with, in steps that grow so that the work follows the answer."""
    length, step, most = 0, _FIRST_STEP_UNITS, min(len(first), len(second))
    while length < most:
        end = min(length + step, most)
        differs = first[length:end] != second[length:end]
        if differs.any():
            return length + int(differs.argmax()) // 2
        length, step = end, 4 * step
    return most
