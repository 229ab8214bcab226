"""Saying what a file is when it is no model that ncc reads, and what to do about it."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from ncc.compiler.errors import ModelError, quoted
from ncc.compiler.frontends import signatures
from ncc.compiler.frontends.model_file import DOWNLOAD_AGAIN, ModelFile

_Verdict = tuple[str, str]  # what the file is, and the next step

_HEAD_BYTES = 1 << 16

_FORMATS = "give a model in one of the formats of docs/formats.md"

_SAVED_MODEL = "part of a TensorFlow SavedModel", "give its folder"
_CHECKPOINT = (
    "part of a TensorFlow checkpoint, but not its graph",
    "give the checkpoint's .meta file. TensorFlow 2 writes none, so there export a SavedModel",
)
_PYTORCH = "a PyTorch file or another Python pickle", "load it in PyTorch and export it with torch.onnx.export"
_CAFFE = "only the weights of a Caffe model", "give its .prototxt file, and name this one with -w"
_OPENVINO = "only the weights of an OpenVINO IR", "give the .xml file beside it"
_ZIP = "a zip archive", "unpack it, and give the model inside"

_SIGNATURES: tuple[tuple[bytes, _Verdict], ...] = (
    (rb"\x1f\x8b", ("a gzip archive", "unpack it with tar xf or gunzip, and give the model inside")),
    (
        rb"BZh\d1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]",
        ("an archive", "unpack it, and give the model inside"),
    ),
    (rb".{4}ORTM", ("an ONNX Runtime .ort model", "compile the .onnx file that it was made from")),
    (rb"\x7fELF|.ELF", ("a compiled blob or program", "give the model that it was compiled from")),
    (rb"\x80[\x02-\x05][\x8a\x95c}\](]", _PYTORCH),
    (rb'.{4}\0{4}\{"|GGUF|\x93NUMPY', ("a file of tensors with no graph", "export the whole model to ONNX")),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", ("a picture", _FORMATS)),
)
_TEXT_SIGNATURES: tuple[tuple[str, _Verdict], ...] = (
    (
        r"(?i)(<[?!][^>]*>\s*){0,8}<(!doctype html|html|head|body)",
        ("an HTML page, not the model itself", "download it again from the direct link (on GitHub, Raw)"),
    ),
    (r"model_checkpoint_path:", _CHECKPOINT),
    (r'(?s)\{.{0,4000}"modelTopology"', ("a TensorFlow.js model", "give the model that it was converted from")),
    (r"item\s*\{", ("a label map, not a graph", "give the frozen graph that it belongs to")),
    (r"\[net(work)?\]", ("a Darknet configuration", "convert the network to ONNX")),
    (r"ir_version\s*:|<\s*ir_version", ("an ONNX model in text form", "load it and write it with onnx.save")),
    (r"(?m)(?s:.*)^[ \t]*base_lr\b", ("a Caffe solver, not a network", "give the deploy .prototxt")),
)
_MODEL_SUFFIXES = (".pb", ".onnx", ".tflite", ".meta", ".h5", ".keras", ".xml", ".prototxt")
_SAVED_MODEL_PARTS = ("keras_metadata.pb", "fingerprint.pb")


def refuse_by_signature(file: ModelFile) -> None:
    """Raise an error for a file that is surely something else, before it can pass for protobuf."""
    data = file.data
    if not data:
        raise _wrong(file.path, ("empty", DOWNLOAD_AGAIN))
    if data.startswith(signatures.ZIP_MAGIC) and not signatures.is_keras(file):
        members = data[:_HEAD_BYTES] + data[-_HEAD_BYTES:]
        raise _wrong(file.path, _PYTORCH if b"data.pkl" in members else _ZIP)
    for signature, verdict in _SIGNATURES:
        if re.match(signature, data, re.DOTALL):
            raise _wrong(file.path, verdict)
    for pattern, verdict in _TEXT_SIGNATURES if file.head[:1].isprintable() else ():
        if re.match(pattern, file.head):
            raise _wrong(file.path, verdict)
    if data.endswith(signatures.TABLE_MAGIC):
        raise _wrong(file.path, _CHECKPOINT)


def unknown_file(file: ModelFile) -> ModelError:
    return _wrong(file.path, _best_guess(file))


def refuse_folder_or_prefix(path: Path) -> None:
    if path.is_dir():
        raise _wrong(path, _folder_verdict(path))
    if not path.exists() and Path(f"{path}.index").exists():
        raise _wrong(path, ("the prefix of a TensorFlow checkpoint without its graph", _CHECKPOINT[1]))


def _wrong(path: Path, verdict: _Verdict) -> ModelError:
    return ModelError(f"{quoted(path)} is {verdict[0]}", fix=verdict[1])


def _folder_verdict(path: Path) -> _Verdict:
    names = sorted(child.name for child in itertools.islice(path.iterdir(), 10_000))
    models = [name for name in names if name.endswith(_MODEL_SUFFIXES) and name not in _SAVED_MODEL_PARTS]
    models += [name for name in names if (path / name / "saved_model.pb").is_file()]  # a version, as for serving
    if models:
        return "a folder", f"give the model in it, such as {quoted(path / models[0])}"
    if any(name.endswith(".index") for name in names):
        return "a folder that holds a TensorFlow checkpoint without its graph", _CHECKPOINT[1]
    return "a folder", _FORMATS


def _best_guess(file: ModelFile) -> _Verdict:
    if signatures.is_caffe_weights(file):
        return _CAFFE
    if not file.head:
        return "empty but for blank lines or comments", DOWNLOAD_AGAIN
    # Bare weights and side files have no signature, so only their names can tell.
    path = file.path
    if re.search(r"\.data-\d+-of-\d+$", path.name):
        return _CHECKPOINT
    if path.name in _SAVED_MODEL_PARTS:
        return _SAVED_MODEL
    if path.suffix == ".bin" and path.with_suffix(".xml").exists():
        return _OPENVINO
    return "not a model in any format that ncc reads", _FORMATS
