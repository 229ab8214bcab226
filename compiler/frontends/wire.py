"""Walking protobuf's wire format, where its parser would copy too much or say too little."""

from __future__ import annotations

from collections.abc import Iterator

from ncc.compiler.records import NamedTuple

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {FIXED64: 8, FIXED32: 4}


class MalformedError(ValueError):
    """The bytes are not a protobuf message."""


class Field(NamedTuple):
    """A field's tag lies at `tag_start` and its payload at `start:stop`. If it is cut off, `stop` is past the end."""

    number: int
    wire_type: int
    tag_start: int
    start: int
    stop: int


def fields(data: bytes, start: int, stop: int) -> Iterator[Field]:
    """Yield the fields of the message at `data[start:stop]`."""
    stop = min(stop, len(data))
    while start < stop:
        tag, payload = data[start], start + 1
        if tag >= 0x80:
            tag, payload = varint(data, start)
        wire_type = tag & 7
        if tag < 8:
            raise MalformedError
        if wire_type == DELIMITED:
            size, payload = varint(data, payload)
            end = payload + size
        elif wire_type == VARINT:
            end = varint(data, payload)[1]
        elif wire_type in _FIXED_BYTES:
            end = payload + _FIXED_BYTES[wire_type]
        else:
            raise MalformedError
        yield Field(tag >> 3, wire_type, start, payload, end)
        start = end


def varint(data: bytes, start: int) -> tuple[int, int]:
    """Return a number and where it ends, which is past the end of the data if it is cut off."""
    if start < len(data) and data[start] < 0x80:  # as nearly all are
        return data[start], start + 1
    value = 0
    for position in range(start, start + 10):
        if position >= len(data):
            return value, position + 1
        value |= (data[position] & 0x7F) << 7 * (position - start)
        if data[position] < 0x80:
            return value, position + 1
    raise MalformedError
