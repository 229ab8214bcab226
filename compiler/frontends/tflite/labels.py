"""The names of a model's classes, from the zip of associated files that may follow the flatbuffer."""

from __future__ import annotations

import json

from ncc.compiler.errors import ModelError
from ncc.compiler.frontends.model_file import ModelFile, decode_text
from ncc.compiler.frontends.tflite.reader import KIND

_ZIP_END = b"PK\x05\x06"
_ZIP_END_BYTES = 22


def packed_labels(file: ModelFile) -> dict[str, str]:
    """Return them as metadata. The network does not need the zip, so a damaged one only has none."""
    if not file.data[-_ZIP_END_BYTES:].startswith(_ZIP_END):
        return {}
    from ncc.compiler.frontends.unpacking import ZipMembers

    try:
        members = ZipMembers(file, KIND)
        lists = [name for name in members.names if "label" in name.lower() and name.endswith(".txt")]
        text = decode_text(bytes(members.read(lists[0]))) if len(lists) == 1 else ""
    except ModelError:
        return {}
    return {"labels": json.dumps([line.strip() for line in text.rstrip().split("\n")])} if text else {}
