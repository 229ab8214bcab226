"""Protobuf messages, read in place.

The protobuf library copies a model's weights when it parses them and again when they are read. Here they stay views of
the file's bytes, which holds a compile to one copy of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ncc.compiler import limits
from ncc.compiler.errors import ModelError
from ncc.compiler.frontends import wire
from ncc.compiler.graph import Array

_T = TypeVar("_T")
_LONGEST_VARINT_BYTES = 10
_SHORT_BYTES = 64


def damaged(detail: str) -> ModelError:
    return ModelError(f"the ONNX file is truncated or damaged: {detail}", fix="download or export it again")


class _Source:
    """A file's bytes, how many more fields they may hold, and what has been read from them."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.view = memoryview(data)
        self.fields_left = limits.MAX_ONNX_FIELDS
        self.known: dict[tuple[object, bytes], Any] = {}  # the results of `each_read`


class Message:
    """One message's fields by number. A nested message is split only when it is asked for."""

    __slots__ = ("_fields", "_source", "_start", "_stop")

    def __init__(self, source: _Source, start: int, stop: int) -> None:
        self._source, self._start, self._stop = source, start, stop
        self._fields: dict[int, list[wire.Field]] = {}
        fields, left, end = self._fields, source.fields_left, start
        try:
            for field in wire.fields(source.data, start, stop):
                number, _, _, _, end = field
                if number in fields:
                    fields[number].append(field)
                else:
                    fields[number] = [field]
                if (left := left - 1) < 0:
                    raise ModelError(f"the ONNX file passes the limit of {limits.MAX_ONNX_FIELDS:,} protobuf fields")
        except wire.MalformedError:
            raise damaged("a field has no known encoding") from None
        if end > stop:
            raise damaged(f"a field lacks its last {end - stop:,} byte(s)")
        source.fields_left = left

    @classmethod
    def of(cls, data: bytes) -> Message:
        return cls(_Source(data), 0, len(data))

    @property
    def view(self) -> memoryview:
        return self._source.view[self._start : self._stop]

    def count(self, number: int) -> int:
        return len(self._fields.get(number, ()))

    def integer(self, number: int) -> int:
        if number not in self._fields:
            return 0
        field = self._fields[number][-1]
        if field.wire_type != wire.VARINT:
            raise damaged("bytes stand where a number belongs")
        return self._signed(field)

    def chunks(self, number: int) -> list[memoryview]:
        return [self._source.view[field.start : field.stop] for field in self._payloads(number)]

    def texts(self, number: int) -> tuple[str, ...]:
        return tuple(map(self._text, self._payloads(number)))

    def text(self, number: int) -> str:
        return self._text(self._payloads(number)[-1]) if number in self._fields else ""

    def messages(self, number: int) -> list[Message]:
        return [Message(self._source, field.start, field.stop) for field in self._payloads(number)]

    def each_read(self, number: int, read: Callable[[Message], _T]) -> list[_T]:
        """Return `read` of each message in a field. Short ones recur, and are read only once."""
        source, results = self._source, []
        for _, _, _, start, stop in self._payloads(number):
            if stop - start > _SHORT_BYTES:
                results.append(read(Message(source, start, stop)))
                continue
            if (key := (read, source.data[start:stop])) not in source.known:
                source.known[key] = read(Message(source, start, stop))
            results.append(source.known[key])
        return results

    def message(self, number: int) -> Message:
        """Return a singular message, which is empty if absent."""
        if self.count(number) > 1:
            raise damaged("a part of it is given twice")
        return self.messages(number)[0] if number in self._fields else Message(self._source, 0, 0)

    def integers(self, number: int) -> Array:
        """Return a repeated integer field, packed or not, as int64."""
        fields = self._fields.get(number, ())
        numbers = [self._signed(field) for field in fields if field.wire_type == wire.VARINT]
        return np.array(numbers, np.int64) if len(numbers) == len(fields) else _packed_varints(self._joined(number))

    def reals(self, number: int, dtype: str) -> Array:
        """Return a repeated float or double field, packed or not."""
        data = self._joined(number)
        if len(data) % np.dtype(dtype).itemsize:
            raise damaged("a list ends inside a number")
        return np.frombuffer(data, dtype)

    def _payloads(self, number: int) -> list[wire.Field]:
        fields = self._fields.get(number, [])
        for field in fields:
            if field.wire_type == wire.VARINT:
                raise damaged("a number stands where bytes belong")
        return fields

    def _text(self, field: wire.Field) -> str:
        return self._source.data[field.start : field.stop].decode("utf-8", "backslashreplace")

    def _joined(self, number: int) -> memoryview:
        chunks = self.chunks(number)
        return chunks[0] if len(chunks) == 1 else memoryview(b"".join(chunks))

    def _signed(self, field: wire.Field) -> int:
        value = wire.varint(self._source.data, field.start)[0]
        return value if value < 2**63 else (value + 2**63) % 2**64 - 2**63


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
