"""Walking protobuf's wire format, where its parser would copy too much or say too little."""

from __future__ import annotations

from collections.abc import Iterator

from ncc.compiler.records import NamedTuple

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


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
        tag, payload = varint(data, start)
        wire_type = tag & 7
        if tag < 8 or wire_type not in (VARINT, FIXED64, DELIMITED, FIXED32):
            raise MalformedError
        if wire_type == VARINT:
            end = varint(data, payload)[1]
        elif wire_type == DELIMITED:
            size, payload = varint(data, payload)
            end = payload + size
        else:
            end = payload + (8 if wire_type == FIXED64 else 4)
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
