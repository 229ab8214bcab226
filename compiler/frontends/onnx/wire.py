"""Protobuf's wire format, read in place.

The protobuf library copies a model's weights when it parses them and again when they are read. Here they stay views of
the file's bytes, which holds a compile to one copy of them.
"""

from __future__ import annotations

import numpy as np

from ncc.compiler import limits
from ncc.compiler.errors import ModelError
from ncc.compiler.graph import Array

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_LONGEST_VARINT_BYTES = 10


def damaged(detail: str) -> ModelError:
    return ModelError(f"the ONNX file is truncated or damaged: {detail}", fix="download or export it again")


class _Budget:
    """The fields that the rest of one file may still hold."""

    def __init__(self) -> None:
        self.fields = limits.MAX_ONNX_FIELDS


class Message:
    """One message's fields by number. A nested message is split only when it is asked for."""

    __slots__ = ("_budget", "_fields", "view")

    def __init__(self, view: memoryview, budget: _Budget | None = None) -> None:
        self.view = view
        self._budget = budget or _Budget()
        self._fields: dict[int, list[int | memoryview]] = {}
        try:
            self._split()
        except IndexError:
            raise damaged("it ends inside a number") from None

    def _split(self) -> None:
        view, position, end, allowed = self.view, 0, len(self.view), self._budget.fields
        value: int | memoryview
        while position < end:
            key, position = _varint(view, position)
            kind = key & 7
            if kind == _VARINT:
                value, position = _varint(view, position)
            elif kind in (_SIZED, _FIXED32, _FIXED64):
                size, position = _varint(view, position) if kind == _SIZED else (4 if kind == _FIXED32 else 8, position)
                if not 0 <= size <= end - position:
                    raise damaged(f"a field of {size:,} bytes has only {end - position:,} left")
                value = view[position : position + size]
                position += size
            else:
                raise damaged("a field has no known encoding")
            if key < 8:
                raise damaged("a field has no number")
            self._fields.setdefault(key >> 3, []).append(value)
            allowed -= 1
            if allowed < 0:
                raise ModelError(f"the ONNX file passes the limit of {limits.MAX_ONNX_FIELDS:,} protobuf fields")
        self._budget.fields = allowed

    def count(self, number: int) -> int:
        return len(self._fields.get(number, ()))

    def integer(self, number: int) -> int:
        value = self._fields.get(number, (0,))[-1]
        if not isinstance(value, int):
            raise damaged("bytes stand where a number belongs")
        return value

    def chunks(self, number: int) -> list[memoryview]:
        values = self._fields.get(number, ())
        chunks = [value for value in values if not isinstance(value, int)]
        if len(chunks) != len(values):
            raise damaged("a number stands where bytes belong")
        return chunks

    def texts(self, number: int) -> tuple[str, ...]:
        return tuple(str(chunk, "utf-8", "backslashreplace") for chunk in self.chunks(number))

    def text(self, number: int) -> str:
        return self.texts(number)[-1] if number in self._fields else ""

    def messages(self, number: int) -> list[Message]:
        return [Message(chunk, self._budget) for chunk in self.chunks(number)]

    def message(self, number: int) -> Message:
        """Return a singular message, which is empty if absent. Protobuf merges one that is given in parts."""
        return Message(self._joined(number), self._budget)

    def integers(self, number: int) -> Array:
        """Return a repeated integer field, packed or not, as int64."""
        values = self._fields.get(number, ())
        if all(isinstance(value, int) for value in values):
            return np.array(values, np.int64)
        return _packed_varints(self._joined(number))

    def reals(self, number: int, dtype: str) -> Array:
        """Return a repeated float or double field, packed or not."""
        data = self._joined(number)
        if len(data) % np.dtype(dtype).itemsize:
            raise damaged("a list ends inside a number")
        return np.frombuffer(data, dtype)

    def _joined(self, number: int) -> memoryview:
        chunks = self.chunks(number)
        return chunks[0] if len(chunks) == 1 else memoryview(b"".join(chunks))


def _varint(view: memoryview, position: int) -> tuple[int, int]:
    """Return a signed 64-bit number, and the position after it."""
    value = view[position]
    if value < 0x80:
        return value, position + 1
    value = 0
    for index in range(_LONGEST_VARINT_BYTES):
        byte = view[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return (value + 2**63) % 2**64 - 2**63, position + index + 1
    raise damaged("a number is too long")


def _packed_varints(view: memoryview) -> Array:
    data = np.frombuffer(view, np.uint8)
    if data.size and data[-1] >= 0x80:
        raise damaged("a list ends inside a number")
    ends = np.flatnonzero(data < 0x80)
    lengths = np.diff(ends, prepend=-1)
    longest = lengths.max(initial=0)
    if longest > _LONGEST_VARINT_BYTES:
        raise damaged("a number is too long")
    values = data[ends].astype(np.int64)
    for back in range(1, longest):
        longer = lengths > back
        values[longer] = values[longer] << 7 | data[ends[longer] - back] & 0x7F
    return values
