"""Telling a model's format from its first bytes, without the library that reads it.

Protobuf has no signature, so its messages are told apart by the numbers and wire types of their first fields.
"""

from __future__ import annotations

import contextlib
import itertools
import re

from ncc.compiler import limits
from ncc.compiler.errors import ModelError
from ncc.compiler.frontends import wire
from ncc.compiler.frontends.model_file import DOWNLOAD_AGAIN, ModelFile
from ncc.compiler.frontends.wire import DELIMITED, VARINT

HDF5_MAGIC, ZIP_MAGIC = b"\x89HDF\r\n", b"PK\x03\x04"
TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends a checkpoint's index

_TEXT_STARTS = {
    "GraphDef": r"(node|library|versions)\s*:?\s*[{<\[]",
    "MetaGraphDef": r"(meta_info_def|graph_def)\s*\{",
    "SavedModel": r"saved_model_schema_version\b|meta_graphs\s*\{",
}
_MAX_FIELDS = 64  # of one message, which is enough to tell its type
_Fields = dict[tuple[int, int], wire.Field]  # by number and wire type


def is_keras(file: ModelFile) -> bool:
    if file.data.startswith(ZIP_MAGIC):  # whose first member is a short one with this name, and whose end lists all
        return file.data[30:43] == b"metadata.json" or bool(re.search(rb"(?<!/)model\.weights\.h5", file.data[-1024:]))
    return file.data.startswith(HDF5_MAGIC) or bool(re.match(r'(?s)\{.{0,4000}"class_name"', file.head))


def is_tflite(file: ModelFile) -> bool:
    return file.data[4:8] == b"TFL3"


def is_openvino(file: ModelFile) -> bool:
    return file.head.startswith("<") and bool(re.search(r"<net\b|<!DOCTYPE\s+net\b", file.head))


def is_caffe(file: ModelFile) -> bool:
    fields = r"name|input|input_dim|input_shape|layers?|state|engine|force_backward|debug_info"
    return bool(re.match(rf"({fields})\s*[:{{<]", file.head))


def is_onnx(file: ModelFile) -> bool:
    top = _first_fields(file.data)
    cut_off = file.data[0] == 8 and any(field.stop > len(file.data) for field in top.values())
    if (1, VARINT) not in top or not ((7, DELIMITED) in top or (cut_off and not is_saved_model(file))):
        return False
    _refuse_truncated(file, "an ONNX model")
    return True


def text_message_type(file: ModelFile) -> str | None:
    """Return which of TensorFlow's messages a file is the text form of, if any."""
    return next((name for name, start in _TEXT_STARTS.items() if re.match(start, file.head)), None)


def is_graph_def(file: ModelFile) -> bool:
    if text_message_type(file) == "GraphDef":
        return True
    data, top = file.data, _first_fields(file.data)
    node = _inner_fields(data, top, 1)
    name, op = node.get((1, DELIMITED)), node.get((2, DELIMITED))
    if name is None or is_caffe_weights(file) or _is_text(file):
        return False
    if op and not re.fullmatch(rb"[\w>.-]*", data[op.start : min(op.stop, op.start + 64)]):
        return False
    if not op and max(name.stop, top[1, DELIMITED].stop) <= len(data):
        return False
    _refuse_truncated(file, "a TensorFlow graph")
    return True


def is_saved_model(file: ModelFile) -> bool:
    top = _first_fields(file.data)
    meta_graph = _inner_fields(file.data, top, 2)
    is_binary = (1, VARINT) in top and ((1, DELIMITED) in meta_graph or (2, DELIMITED) in meta_graph)
    return (is_binary and not _is_text(file)) or text_message_type(file) == "SavedModel"


def is_meta_graph(file: ModelFile) -> bool:
    top = _first_fields(file.data)
    is_binary = (1, DELIMITED) in top and (1, DELIMITED) in _inner_fields(file.data, top, 2)
    return (is_binary and not _is_text(file)) or text_message_type(file) == "MetaGraphDef"


def is_caffe_weights(file: ModelFile) -> bool:
    """The old form has its layers in field 2, each with a name and a numbered type."""
    top = _first_fields(file.data)
    return (100, DELIMITED) in top or {(4, DELIMITED), (5, VARINT)} <= _inner_fields(file.data, top, 2).keys()


def _is_text(file: ModelFile) -> bool:
    return "".join(file.head.split()).isprintable()


def _first_fields(data: bytes, start: int = 0, stop: int = limits.MAX_FILE_BYTES) -> _Fields:
    found: _Fields = {}
    with contextlib.suppress(wire.MalformedError):
        for field in itertools.islice(wire.fields(data, start, stop), _MAX_FIELDS):
            found.setdefault((field.number, field.wire_type), field)
    return found


def _inner_fields(data: bytes, outer: _Fields, number: int) -> _Fields:
    field = outer.get((number, DELIMITED))
    return _first_fields(data, field.start, field.stop) if field else {}


def _refuse_truncated(file: ModelFile, kind: str) -> None:
    end, size = 0, len(file.data)
    try:
        for field in itertools.islice(wire.fields(file.data, 0, size), 2 * limits.MAX_NODES):
            end = field.stop
    except wire.MalformedError:
        raise ModelError(f"{file.name} is {kind} that is damaged after byte {end:,}", fix=DOWNLOAD_AGAIN) from None
    if end > size:
        raise ModelError(
            f"{file.name} is {kind} that is truncated: it has {size:,} bytes, and needs at least {end:,}",
            fix=DOWNLOAD_AGAIN,
        )
