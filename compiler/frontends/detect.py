"""Telling from its contents what a file is, and what to do about one that is no model of ours."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import re
from pathlib import Path
from typing import Literal

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.frontends import wire

Framework = Literal["tensorflow", "onnx"]
_Verdict = tuple[str, str]  # what the file is, and the next step

_HEAD_BYTES = 1 << 16
_MAX_FIELDS = 64  # of one message, which is enough to tell its type

_FREEZE = "with TensorFlow's convert_variables_to_constants_v2 (see docs/tensorflow.md), or convert it with tf2onnx"
_DOWNLOAD = "download or copy the file again"
_FORMATS = "give a frozen TensorFlow graph (.pb or .pbtxt) or an ONNX model"

_KERAS = "a Keras model", f"load it and freeze it {_FREEZE}"
_SAVED_MODEL = (
    "a TensorFlow SavedModel, which keeps its weights apart from its graph",
    f"load its folder with tf.saved_model.load and freeze it {_FREEZE}",
)
_RESTORE = "restore the checkpoint in TensorFlow and freeze the graph (see docs/tensorflow.md)"
_CHECKPOINT = "part of a TensorFlow checkpoint, which is not a frozen graph", _RESTORE
_META_GRAPH = "a TensorFlow MetaGraph, the part of a checkpoint that has no weights", _RESTORE
_PYTORCH = "a PyTorch file or another Python pickle", "load it in PyTorch and export it with torch.onnx.export"
_CAFFE = "a Caffe model", "convert it to ONNX, for example with caffe2onnx"
_OPENVINO = "an OpenVINO IR", "compile the ONNX model or frozen TensorFlow graph that it was made from"
_ZIP = "a zip archive", "unpack it, and give the .pb or .onnx file inside"

_SIGNATURES: tuple[tuple[bytes, _Verdict], ...] = (
    (rb"\x89HDF\r\n", ("a Keras HDF5 file", _KERAS[1])),
    (rb"\x1f\x8b", ("a gzip archive", "unpack it with tar xf or gunzip, and give the .pb or .onnx file inside")),
    (
        rb"BZh\d1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]",
        ("an archive", "unpack it, and give the .pb or .onnx file inside"),
    ),
    (rb".{4}TFL3", ("a TensorFlow Lite model", "compile the graph that it was made from, or convert it with tf2onnx")),
    (rb".{4}ORTM", ("an ONNX Runtime .ort model", "compile the .onnx file that it was made from")),
    (rb"\x7fELF|.ELF", ("a compiled blob or program", "give the model that it was compiled from")),
    (rb"\x80[\x02-\x05][\x8a\x95c}\](]", _PYTORCH),
    (rb'.{4}\0{4}\{"|GGUF|\x93NUMPY', ("a file of tensors with no graph", "export the whole model to ONNX")),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", ("a picture", _FORMATS)),
)
_TEXT_SIGNATURES: tuple[tuple[str, _Verdict], ...] = (
    (r"version https://git-lfs", ("a Git LFS pointer, not the model itself", "run git lfs pull in its repository")),
    (
        r"(?i)(<[?!][^>]*>\s*){0,8}<(!doctype html|html|head|body)",
        ("an HTML page, not the model itself", "download it again from the direct link (on GitHub, Raw)"),
    ),
    (r"(<[?!][^>]*>\s*){0,8}<net\b", _OPENVINO),
    (r"saved_model_schema_version\b|meta_graphs\s*\{", _SAVED_MODEL),
    (r"meta_info_def\s*\{|graph_def\s*\{", _META_GRAPH),
    (r"model_checkpoint_path:", _CHECKPOINT),
    (r'(?s)\{.{0,4000}"(class_name|keras_version|modelTopology)"', ("the JSON of a Keras model", _KERAS[1])),
    (r"item\s*\{", ("a label map, not a graph", "give the frozen graph that it belongs to")),
    (r"\[net(work)?\]", ("a Darknet configuration", "convert the network to ONNX")),
    (r"ir_version\s*:|<\s*ir_version", ("an ONNX model in text form", "load it and write it with onnx.save")),
    (r"(?s)(?=name\s*:|input\s*:|layer).{0,4000}?\blayers?\s*\{", _CAFFE),
)
_SAVED_MODEL_PARTS = ("saved_model.pb", "keras_metadata.pb", "fingerprint.pb")
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends a checkpoint's index
_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def detect_framework(path: Path, data: bytes) -> Framework:
    """Return whose model `data` is, or raise an error that says what else it is."""
    found = _identify(path, data)
    if isinstance(found, tuple):
        raise _wrong(path, found)
    return found


def refuse_folder(path: Path) -> ModelError:
    names = sorted(child.name for child in itertools.islice(path.iterdir(), 10_000))
    models = [name for name in names if name.endswith((".pb", ".onnx")) and name not in _SAVED_MODEL_PARTS]
    if models:
        return _wrong(path, ("a folder", f"give the model in it, such as '{printable(str(path / models[0]))}'"))
    if "saved_model.pb" in names or "saved_model.pbtxt" in names:
        return _wrong(path, _SAVED_MODEL)
    if any(name.endswith((".index", ".meta")) for name in names):
        return _wrong(path, ("a folder that holds a TensorFlow checkpoint", _RESTORE))
    return _wrong(path, ("a folder", _FORMATS))


def refuse_missing(path: Path) -> ModelError:
    if Path(f"{path}.index").exists():
        return _wrong(path, ("the prefix of a TensorFlow checkpoint, which is not a frozen graph", _RESTORE))
    return ModelError(f"cannot read '{printable(str(path))}': there is no such file", fix="check the path")


def text_encoding(data: bytes) -> str | None:
    """Return the encoding of a text file, or None for a binary one."""
    marked = next((encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
    if marked:
        return marked
    head = data[:1024]
    if not re.search(rb"[\0-\x08\x0e-\x1f]", head):
        return "utf-8"
    if re.fullmatch(rb"([\t-\r -~]\0)+", head[:64]):
        return "utf-16-le"
    return "utf-16-be" if re.fullmatch(rb"(\0[\t-\r -~])+", head[:64]) else None


def _wrong(path: Path, verdict: _Verdict) -> ModelError:
    return ModelError(f"'{printable(str(path))}' is {verdict[0]}", fix=verdict[1])


def _identify(path: Path, data: bytes) -> Framework | _Verdict:
    if not data:
        return "empty", _DOWNLOAD
    if data.startswith(b"PK\x03\x04"):
        members = data[:_HEAD_BYTES] + data[-_HEAD_BYTES:]
        return _PYTORCH if b"data.pkl" in members else _KERAS if b"model.weights.h5" in members else _ZIP
    for signature, verdict in _SIGNATURES:
        if re.match(signature, data, re.DOTALL):
            return verdict
    if data.endswith(_TABLE_MAGIC):
        return _CHECKPOINT
    encoding = text_encoding(data)
    found = _identify_text(data[:_HEAD_BYTES].decode(encoding, "replace")) if encoding else _identify_protobuf(data)
    if found:
        return found
    # Bare weights and side files have no signature, so only their names can tell.
    if re.search(r"\.data-\d+-of-\d+$", path.name):
        return _CHECKPOINT
    if path.name in _SAVED_MODEL_PARTS:
        return f"part of {_SAVED_MODEL[0]}", _SAVED_MODEL[1]
    if path.suffix == ".bin" and path.with_suffix(".xml").exists():
        return _OPENVINO
    return "neither a TensorFlow graph nor an ONNX model", _FORMATS


def _identify_text(text: str) -> Framework | _Verdict | None:
    text = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#")).strip()
    if not text:
        return "empty but for blank lines or comments", _DOWNLOAD
    if re.match(r"(node|library|versions)\s*:?\s*[{<\[]", text):
        return "tensorflow"
    return next((verdict for pattern, verdict in _TEXT_SIGNATURES if re.match(pattern, text)), None)


def _identify_protobuf(data: bytes) -> Framework | _Verdict | None:
    """Tell messages apart by the numbers and wire types of their first fields, since protobuf has no signature."""
    top = _first_fields(data, 0, len(data))
    nested = {number: field for (number, wire_type), field in top.items() if wire_type == wire.DELIMITED}
    inner = {number: _first_fields(data, field.start, field.stop) for number, field in nested.items() if number < 3}
    if (1, wire.VARINT) in top and 7 in nested:
        return _unless_truncated(data, "onnx", "an ONNX model")
    if (1, wire.VARINT) in top and {(1, wire.DELIMITED), (2, wire.DELIMITED)} & inner.get(2, {}).keys():
        return _SAVED_MODEL
    if 100 in nested:
        return _CAFFE
    if name := inner.get(1, {}).get((1, wire.DELIMITED)):
        op = inner[1].get((2, wire.DELIMITED))
        if op is None or re.fullmatch(rb"[\w>.-]*", data[op.start : min(op.stop, op.start + 64)]):
            cut_off = max(name.stop, nested[1].stop) > len(data)
            if op or cut_off:
                return _unless_truncated(data, "tensorflow", "a TensorFlow graph")
    if 1 in nested and (1, wire.DELIMITED) in inner.get(2, {}):
        return _META_GRAPH
    if (1, wire.VARINT) in top and data[0] == 8 and max(field.stop for field in top.values()) > len(data):
        return _unless_truncated(data, "onnx", "an ONNX model")
    return None


def _first_fields(data: bytes, start: int, stop: int) -> dict[tuple[int, int], wire.Field]:
    found: dict[tuple[int, int], wire.Field] = {}
    with contextlib.suppress(wire.MalformedError):
        for field in itertools.islice(wire.fields(data, start, stop), _MAX_FIELDS):
            found.setdefault((field.number, field.wire_type), field)
    return found


def _unless_truncated(data: bytes, framework: Framework, kind: str) -> Framework | _Verdict:
    end = 0
    try:
        for field in itertools.islice(wire.fields(data, 0, len(data)), 2 * limits.MAX_NODES):
            end = field.stop
    except wire.MalformedError:
        return f"{kind} that is damaged after byte {end:,}", _DOWNLOAD
    if end > len(data):
        return f"{kind} that is truncated: it has {len(data):,} bytes, and needs at least {end:,}", _DOWNLOAD
    return framework
