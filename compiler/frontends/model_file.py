"""A model's file, as every frontend is given it, and what a frontend makes of it."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, printable, quoted
from ncc.compiler.graph import Graph
from ncc.compiler.records import NamedTuple, frozen

DOWNLOAD_AGAIN = "download or copy the file again"
MODEL_ORDER_KEY = "ncc.input_order"  # in the metadata of a model that is known to want BGR
OWN_SCALE_KEY = "ncc.own_scale"  # likewise, of one whose converter built a mean or a scale in
NORMALIZATION_KEY = "ncc.normalization"  # the means and the scales that a file wants for its picture, as JSON

_HEAD_BYTES = 1 << 16
_LFS_POINTER = b"version https://git-lfs"


class LoadedModel(NamedTuple):
    """`metadata` is what the model's maker recorded beside the graph, such as the names of its classes."""

    graph: Graph
    metadata: Mapping[str, str] = MappingProxyType({})


@frozen
class ModelFile:
    """The bytes of a model's main file. `weights` is the user's choice, for a format that keeps them apart."""

    path: Path
    data: bytes = field(repr=False)
    weights: Path | None = None
    in_memory: bool = False  # then `path` is only a name for messages

    @property
    def name(self) -> str:
        return quoted(self.path)

    def text(self) -> str:
        if len(self.data) > limits.MAX_TEXT_FILE_BYTES:
            raise ModelError(
                f"{self.name} has {len(self.data):,} bytes; the limit for text is {limits.MAX_TEXT_FILE_BYTES:,}",
                fix="save the model in its binary form",
            )
        return decode_text(self.data)

    @cached_property
    def head(self) -> str:
        """How the file starts if it is text, without `#` comments and leading space."""
        is_binary = b"\0" < self.data[:1] < b"\t"  # as every ONNX model is, and then one character shows it
        lines = decode_text(self.data[: 1 if is_binary else _HEAD_BYTES]).split("\n")
        return "\n".join(line for line in lines if not line.lstrip().startswith("#")).strip()

    def beside(self, name: str, subject: str) -> Path:
        """Return another file of the model's, which must lie in its folder. Errors go on from `subject`."""
        if self.in_memory:
            raise ModelError(f"{subject}, but the model was given as bytes", fix="give the path of the model's file")
        try:
            path = (self.path.parent / name).resolve()
            if Path(name).is_absolute() or not path.is_relative_to(self.path.parent.resolve()):
                raise ModelError(
                    f"{subject}, which leads outside the model's folder",
                    fix="keep the weights' file itself, not a link to it, beside the model under a relative name",
                )
            if not path.is_file():
                raise ModelError(f"{subject}, which is missing", fix="copy that file into the model's folder")
        except (OSError, ValueError, RuntimeError) as error:  # RuntimeError is a loop of links, before Python 3.13
            raise ModelError(f"{subject}, which cannot be read: {printable(str(error))}") from None
        return path

    def weights_path(self, suffix: str) -> Path:
        return self.weights or self.path.with_suffix(suffix.upper() if self.path.suffix.isupper() else suffix)

    def weights_file(self, suffix: str) -> ModelFile:
        """Read the weights that the user names, or else those beside the model under the same stem."""
        path = self.weights_path(suffix)
        if not self.weights and (self.in_memory or not os.path.isfile(path)):  # noqa: PTH113 - which never raises
            others = [] if self.in_memory else sorted(path.parent.glob(f"*{suffix}"))
            example = f", as in -w {shlex.quote(printable(str(others[0])))}" if len(others) == 1 else ""
            raise ModelError(
                f"{self.name} holds no weights, and {quoted(path)} is missing",
                fix=f"put that file beside it, or name the weights with -w FILE{example}",
            )
        return ModelFile(path, read_file(path))

    def damaged(self, kind: str, detail: str = "") -> ModelError:
        cause = f": {detail}" if detail else ""
        return ModelError(f"{self.name} is {kind} that is damaged or truncated{cause}", fix=DOWNLOAD_AGAIN)


def decode_text(data: bytes) -> str:
    """Decode UTF-8 or UTF-16 with any line ending. A comment may be in another encoding, so bad bytes pass."""
    return data.decode(json.detect_encoding(data), "replace").replace("\r\n", "\n").replace("\r", "\n")


def read_file(path: Path) -> bytes:
    """Read one of a model's files whole."""
    name = quoted(path)
    try:
        if path.is_char_device() or path.is_block_device():
            raise ModelError(f"{name} is a device, not a model file")
        size = path.stat().st_size
        if size > limits.MAX_FILE_BYTES:
            raise ModelError(f"{name} has {size:,} bytes; the limit is {limits.MAX_FILE_BYTES:,}")
        data = path.read_bytes()
    except FileNotFoundError:
        raise ModelError(f"cannot read {name}: there is no such file", fix="check the path") from None
    except OSError as error:
        raise ModelError(f"cannot read {name}: {error.strerror}") from None
    if data.startswith(_LFS_POINTER):
        raise ModelError(f"{name} is a Git LFS pointer, not the file itself", fix="run git lfs pull in its repository")
    return data
