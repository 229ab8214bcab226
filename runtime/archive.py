"""Reading DepthAI's NN Archives: a tar file of `config.json` and a blob or a superblob. Nothing goes to disk."""

from __future__ import annotations

import gzip
import io
import json
import lzma
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import IO, Any, NamedTuple

from ncc.backends.myriad.format.description import ColourOrder, Description
from ncc.compiler.errors import BlobError, printable
from ncc.runtime.results.head import Head, field
from ncc.runtime.results.port_heads import with_head

CONFIG_NAME = "config.json"
MAX_UNPACKED_BYTES = 2**30
MAX_CONFIG_BYTES = 2**24
MAX_MEMBERS = 256

_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {b"\xfd7zXZ": lzma.open, b"\x1f\x8b": gzip.open}


class Archive(NamedTuple):
    model: bytes  # a blob or a superblob
    head: Head | None  # the first that ncc can decode
    colour_orders: dict[str, ColourOrder]  # of each input that takes colour pictures

    def completed(self, description: Description) -> Description:
        """Return the blob's description with what the config says, which is what a camera goes by."""
        inputs = {
            name: replace(description.input(name), order=order, resize=description.input(name).resize or "stretch")
            for name, order in self.colour_orders.items()
        }
        return with_head(replace(description, inputs={**description.inputs, **inputs}), self.head)


def read_archive(data: bytes) -> Archive:
    members = _members(data)
    if CONFIG_NAME not in members:
        raise BlobError(
            f"this archive has no {CONFIG_NAME} at its root, so it is no NN Archive",
            fix="if it holds a model, unpack it and give that",
        )
    try:
        config = json.loads(members[CONFIG_NAME])
        if not isinstance(config, dict):
            raise BlobError("it is no JSON object")
        model = field(config, "model", dict, {})
        path = field(field(model, "metadata", dict, {}), "path", str, "")
        heads = [Head.from_json(head) for head in _objects(model, "heads")]
        orders = dict(filter(None, map(_colour_order, _objects(model, "inputs"))))
    except (ValueError, RecursionError, BlobError) as error:
        raise BlobError(f"the archive's {CONFIG_NAME} is damaged: {printable(str(error))}") from None
    if path not in members:
        raise BlobError(f"the archive lacks '{printable(path[:200])}', which its {CONFIG_NAME} names as the model")
    if not path.endswith((".blob", ".superblob")):
        raise BlobError(
            f"the archive holds '{printable(path)}', which is not compiled for a Myriad X (RVC2)",
            fix="unpack it and compile that file" if path.endswith(".onnx") else "use the archive for RVC2",
        )
    return Archive(members[path], next(filter(None, heads), None), orders)


def _objects(fields: dict[str, Any], key: str) -> list[dict[str, Any]]:
    return [field({key: item}, key, dict, {}) for item in field(fields, key, list, [])]


def _colour_order(port: dict[str, Any]) -> tuple[str, ColourOrder] | None:
    """DepthAI asks the camera for BGR unless `dai_type` says otherwise."""
    frame_type = field(field(port, "preprocessing", dict, {}), "dai_type", str, "BGR888p")
    if port.get("input_type") != "image" or not frame_type.startswith(("RGB", "BGR")):
        return None
    return field(port, "name", str, ""), "rgb" if frame_type.startswith("RGB") else "bgr"


class _Bounded(io.RawIOBase):
    """Ends an unpacking that passes the limit, whatever the headers inside claim."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        _check_size(self._file.tell() + size)
        return self._file.read(size)


def _check_size(unpacked_bytes: int) -> None:
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise BlobError(f"the archive unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")


def _members(data: bytes) -> dict[str, bytes]:
    opener = next((opener for magic, opener in _OPENERS.items() if data.startswith(magic)), lambda file: file)
    members: dict[str, bytes] = {}
    declared_bytes = 0
    try:
        with opener(io.BytesIO(data)) as file, tarfile.open(fileobj=_Bounded(file), mode="r|") as tar:
            for count, member in enumerate(tar, 1):
                _check_size(declared_bytes := declared_bytes + member.size)
                name = member.name.removeprefix("./")
                if count > MAX_MEMBERS:
                    raise BlobError(f"the archive has more than the limit of {MAX_MEMBERS} members")
                if name == CONFIG_NAME and member.size > MAX_CONFIG_BYTES:
                    raise BlobError(f"the archive's {CONFIG_NAME} passes the limit of {MAX_CONFIG_BYTES:,} bytes")
                if member.isfile() and (content := tar.extractfile(member)):
                    members[name] = content.read()
            while _Bounded(file).read(2**20):  # the checksum is at the very end
                pass
    except (tarfile.TarError, lzma.LZMAError, zlib.error, OSError, EOFError, ValueError, RecursionError) as error:
        raise BlobError(
            f"this archive is damaged or cut short, or is no NN Archive: {printable(str(error))}",
            fix="if it holds a model, unpack it and give that",
        ) from None
    return members
