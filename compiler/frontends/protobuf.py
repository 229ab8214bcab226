"""Protobuf messages whose types are built at run time, so that neither a framework nor generated code is needed."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ncc.compiler import limits
from ncc.compiler.errors import ModelError
from ncc.compiler.frontends import wire
from ncc.compiler.records import NamedTuple

Message = Any  # the classes do not exist until run time

LARGE_BYTES = 1 << 16  # tensors above this size stay in the file's bytes
_MAX_DEPTH = 9  # from a SavedModel down to a tensor in a function
_MAX_INNER_FIELDS = 64  # a large message with more is a list of numbers, which protobuf reads far faster


def message_types(
    package: str, messages: Mapping[str, str], enums: Mapping[str, Mapping[str, int]] | None = None
) -> dict[str, Any]:
    """Return a class for each message, given its fields as `type name number, ...`.

    `*` before a type marks a repeated field, and `|` a member of the message's oneof.
    """
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")
    enums = enums or {}
    for enum_name, members in enums.items():
        enum = file.enum_type.add(name=enum_name)
        for name, number in members.items():
            enum.value.add(name=name, number=number)
    kinds = descriptor_pb2.FieldDescriptorProto
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        if "|" in fields:
            message.oneof_decl.add(name="value")
        for kind, name, digits in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if kind[0] == "*" else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(digits), label=label)
            if kind[0] == "|":
                field.oneof_index = 0
            kind = kind.lstrip("*|")
            if kind.islower():
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            else:
                field.type = kinds.TYPE_ENUM if kind in enums else kinds.TYPE_MESSAGE
                field.type_name = f".{package}.{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}")) for name in messages}


def parse_in_place(message_type: Any, data: bytes, content: str, node_lists: Collection[str]) -> Message:
    """Parse a message, but leave its large tensors in `data`, since protobuf would copy them twice.

    A large field named `content` gives way to its place, in the fields `file_start` and `file_stop` that the schema
    adds beside it. `node_lists` are the types that may have a field for each node. Raises `wire.MalformedError`.
    """
    lightened = _Lightener(data, content, node_lists).rewrite(0, len(data), message_type.DESCRIPTOR)
    try:
        return message_type.FromString(lightened)
    except (DecodeError, UnicodeDecodeError):
        raise wire.MalformedError from None


def too_many_nodes() -> ModelError:
    return ModelError(f"the graph has more nodes than the limit of {limits.MAX_NODES:,}")


class _Lightener(NamedTuple):
    """Rewrites a message with each large tensor's place instead of its bytes."""

    data: bytes
    content: str
    node_lists: Collection[str]

    def rewrite(self, start: int, stop: int, descriptor: Any, depth: int = 0) -> bytes:
        view = memoryview(self.data)
        holds_nodes = descriptor.name in self.node_lists
        fields = wire.fields(self.data, start, stop)
        parts: list[bytes | memoryview] = []
        for field in itertools.islice(fields, _MAX_INNER_FIELDS + holds_nodes * limits.MAX_NODES):
            if field.stop > stop:
                raise wire.MalformedError
            known = descriptor.fields_by_number.get(field.number) if field.stop - field.start > LARGE_BYTES else None
            if known and known.name == self.content:
                place = _number(descriptor, "file_start", field.start) + _number(descriptor, "file_stop", field.stop)
                parts += [view[start : field.tag_start], place]
            elif known and known.message_type and depth < _MAX_DEPTH:
                inner = self.rewrite(field.start, field.stop, known.message_type, depth + 1)
                tag = _varint(field.number << 3 | wire.DELIMITED)
                parts += [view[start : field.tag_start], tag, _varint(len(inner)), inner]
            else:
                continue
            start = field.stop
        if holds_nodes and next(fields, None):
            raise too_many_nodes()
        return b"".join([*parts, view[start:stop]])


def _number(descriptor: Any, name: str, value: int) -> bytes:
    return _varint(descriptor.fields_by_name[name].number << 3 | wire.VARINT) + _varint(value)


def _varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
