"""Parsing a GraphDef, binary or text."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.frontends import wire
from ncc.compiler.frontends.detect import text_encoding
from ncc.compiler.frontends.tensorflow.schema import LEFT_OUT_MESSAGES, GraphDef, Message

_LARGE_BYTES = 1 << 16  # tensors above this size stay in the file's bytes
_MAX_DEPTH = 7  # from a GraphDef down to a tensor in a function
_MAX_INNER_FIELDS = 64  # a large message with more is a list of numbers, which protobuf reads far faster


def parse_graph_def(path: Path, data: bytes) -> tuple[Message, bytes]:
    """Return the GraphDef, and the bytes that its large tensors refer to through `file_start` and `file_stop`."""
    name = f"'{printable(str(path))}'"
    if encoding := text_encoding(data):
        return _parse_text(name, data, encoding)
    try:
        return GraphDef.FromString(_without_contents(data, 0, len(data), GraphDef.DESCRIPTOR, 0)), data
    except (DecodeError, wire.MalformedError, UnicodeDecodeError):
        raise ModelError(
            f"{name} is a TensorFlow graph that is damaged or truncated", fix="download or copy the file again"
        ) from None


def too_many_nodes() -> ModelError:
    return ModelError(f"the graph has more nodes than the limit of {limits.MAX_NODES:,}")


def _without_contents(data: bytes, start: int, stop: int, descriptor: Any, depth: int) -> bytes:
    """Rewrite a message with each large tensor's place instead of its bytes, which protobuf would copy twice."""
    holds_nodes = descriptor.name in ("GraphDef", "Library", "FunctionDef")
    most = limits.MAX_NODES + _MAX_INNER_FIELDS if holds_nodes else _MAX_INNER_FIELDS
    fields = wire.fields(data, start, stop)
    view = memoryview(data)
    parts: list[bytes | memoryview] = []
    for field in itertools.islice(fields, most):
        if field.stop > stop:
            raise wire.MalformedError
        known = descriptor.fields_by_number.get(field.number) if field.stop - field.start > _LARGE_BYTES else None
        if known and known.name == "tensor_content":
            replacement = _number(descriptor, "file_start", field.start) + _number(descriptor, "file_stop", field.stop)
        elif known and known.message_type and depth < _MAX_DEPTH:
            inner = _without_contents(data, field.start, field.stop, known.message_type, depth + 1)
            replacement = _varint(field.number << 3 | wire.DELIMITED) + _varint(len(inner)) + inner
        else:
            continue
        parts += [view[start : field.tag_start], replacement]
        start = field.stop
    if holds_nodes and next(fields, None):
        raise too_many_nodes()
    return b"".join([*parts, view[start:stop]])


def _number(descriptor: Any, name: str, value: int) -> bytes:
    return _varint(descriptor.fields_by_name[name].number << 3 | wire.VARINT) + _varint(value)


def _varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _parse_text(name: str, data: bytes, encoding: str) -> tuple[Message, bytes]:
    from google.protobuf import text_format

    if len(data) > limits.MAX_TEXT_FILE_BYTES:
        raise ModelError(
            f"{name} has {len(data):,} bytes; the limit for a text graph is {limits.MAX_TEXT_FILE_BYTES:,}",
            fix="save it as a binary .pb, with as_text=False",
        )
    text = data.decode(encoding, "replace")  # a comment may be in any encoding
    try:
        text, contents = _without_long_strings(text.replace("\r\n", "\n").replace("\r", "\n"))
        return text_format.Parse(_without_left_out(text), GraphDef()), contents
    except (text_format.ParseError, ValueError, RecursionError) as error:
        detail = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        detail = re.sub(r"^(\d+):(\d+) : ('.*?': )?", r"line \1, column \2: ", detail)
        raise ModelError(
            f"{name} is a TensorFlow text graph that is damaged or truncated: {printable(detail[:200])}"
        ) from None


def _without_long_strings(text: str) -> tuple[str, bytes]:
    """Take out the large tensors, for which protobuf's tokenizer needs a hundred times their size in memory."""
    contents = bytearray()

    def take_out(line: re.Match[str]) -> str:
        if '"' in line[1].replace("\\\\", "").replace('\\"', ""):  # more than one string
            return line[0]
        start = len(contents)
        contents.extend(line[1].encode().decode("unicode_escape").encode("latin-1"))
        return f"file_start: {start} file_stop: {len(contents)}"

    return re.sub(rf'(?m)^[ \t]*tensor_content: "(.{{{_LARGE_BYTES},}})"$', take_out, text), bytes(contents)


def _without_left_out(text: str) -> str:
    """Blank the messages that the schema leaves out, so that any other unknown field can be an error."""
    opening = rf"(?:{'|'.join(LEFT_OUT_MESSAGES)})[\s:]*\{{"
    if not any(name in text for name in LEFT_OUT_MESSAGES):
        return text
    skipped = r""""(?:[^"\\\n]+|\\.)*"?|'(?:[^'\\\n]+|\\.)*'?|#.*"""
    parts, kept_from, depth = [], 0, 0
    for token in re.finditer(rf"{skipped}|(?P<opening>\b{opening})|(?P<brace>[{{}}])", text):
        if not depth and token["opening"]:
            parts.append(text[kept_from : token.start()])
            kept_from, depth = token.start(), 1
        elif depth and token.lastgroup:
            depth += -1 if token[0] == "}" else 1
            if not depth:
                parts.append("\n" * text.count("\n", kept_from, token.end()))
                kept_from = token.end()
    return "".join([*parts, text[kept_from:]])
