"""Writing an NN Archive. Equal networks give equal bytes."""

from __future__ import annotations

import gzip
import io
import json
import lzma
import tarfile
from collections.abc import Callable
from functools import partial
from typing import Any

from ncc.backends.myriad.format.description import InputDescription
from ncc.blob import Blob
from ncc.runtime.archive import CONFIG_NAME
from ncc.runtime.pictures import geometry_of
from ncc.runtime.ports import Port
from ncc.runtime.results.port_heads import described_head

# Weights have few repeats, so the least search does best. lp and pb tell xz that numbers have two bytes.
_XZ_FILTER = {"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 4096, "depth": 1, "lc": 0, "lp": 1, "pb": 1}
# By the endings that DepthAI knows.
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".tar.xz": partial(lzma.compress, filters=[_XZ_FILTER]),
    ".tar.gz": partial(gzip.compress, compresslevel=1, mtime=0),
    ".tar": bytes,
}
_FRAME_DEPTHS = {"uint8": "888", "float16": "F16F16F16"}


def archive_bytes(name: str, member_suffix: str, model: bytes, blob: Blob) -> bytes:
    """Return a plain tar file of `model`, which is `blob` or a superblob that holds it."""
    member = f"model{member_suffix}"
    config = json.dumps(_config(name, member, blob), indent=2).encode()
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for path, data in ((CONFIG_NAME, config), (member, model)):
            entry = tarfile.TarInfo(path)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def _config(name: str, member: str, blob: Blob) -> dict[str, Any]:
    head = described_head(blob.description, blob.outputs)
    model = {
        "metadata": {"name": name, "path": member, "precision": "float16"},
        "inputs": [_input(port, blob.description.input(port.name)) for port in blob.inputs],
        "outputs": [_tensor(port) for port in blob.outputs],
        "heads": [head.to_json()] if head else [],
    }
    return {"config_version": "1.0", "model": model}


def _tensor(port: Port) -> dict[str, Any]:
    return {"name": port.name, "dtype": port.dtype.name, "shape": list(port.shape)}


def _input(port: Port, said: InputDescription) -> dict[str, Any]:
    """The blob applies the mean and the scale itself, so the archive only names the frames to ask the camera for."""
    frame_type = _frame_type(port, said)
    if frame_type is None:
        return _tensor(port) | {"input_type": "raw", "preprocessing": {}}
    return _tensor(port) | {"input_type": "image", "layout": port.layout, "preprocessing": {"dai_type": frame_type}}


def _frame_type(port: Port, said: InputDescription) -> str | None:
    geometry = geometry_of(port)
    if not (geometry and said.resize and port.dtype.name in _FRAME_DEPTHS):
        return None
    if geometry.channels == 1:
        return "GRAY8" if port.dtype.name == "uint8" else "GRAYF16"
    if geometry.channels == 3 and said.order:
        return f"{said.order.upper()}{_FRAME_DEPTHS[port.dtype.name]}{'p' if geometry.is_planar else 'i'}"
    return None
