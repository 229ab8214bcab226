"""What a model's maker recorded beside its graph. The network needs none of it, so what is damaged is left out."""

from __future__ import annotations

import ast
import json
import struct
from contextlib import suppress

import numpy as np
import tflite
from flatbuffers.number_types import Float32Flags, Uint8Flags
from flatbuffers.table import Table

from ncc.compiler.errors import ModelError
from ncc.compiler.frontends.model_file import NORMALIZATION_KEY, ModelFile, decode_text
from ncc.compiler.frontends.tflite.reader import KIND

_ZIP_END = b"PK\x05\x06"
_ZIP_END_BYTES = 22
_MOST_RECORD_CHARACTERS = 2**20  # Python's parser takes hundreds of bytes for each
_MOST_ENTRIES = 64
_METADATA_NAME = b"TFLITE_METADATA"
# The fields of that buffer's schema which lead from its root to the steps that prepare an input.
_SUBGRAPHS, _INPUTS, _STEPS = 3, 2, 4
_STEP_KIND, _STEP_OPTIONS, _NORMALIZATION = 0, 1, 1
_MEAN, _DEVIATION = 0, 1


def packed_files(file: ModelFile) -> dict[str, str]:
    """Read the zip that may follow the flatbuffer: a list of labels, and the record that Ultralytics writes."""
    if not file.data[-_ZIP_END_BYTES:].startswith(_ZIP_END):
        return {}
    found = _record(_packed_text(file, "meta", ".txt", ".json"))
    if labels := _packed_text(file, "label", ".txt"):
        found["labels"] = json.dumps([line.strip() for line in labels.split("\n")])
    return found


def normalization(file: ModelFile) -> dict[str, str]:
    """Return the mean and the deviation of the first input."""
    with suppress(struct.error, TypeError, ValueError, LookupError, OverflowError):
        options = _normalization_options(file)
        mean, deviation = (options.GetVectorAsNumpy(Float32Flags, _offset(options, at)) for at in (_MEAN, _DEVIATION))
        if {mean.size, deviation.size} <= {1, 3} and np.isfinite([*mean, *deviation]).all() and deviation.all():
            return {NORMALIZATION_KEY: json.dumps([mean.tolist(), deviation.tolist()])}
    return {}


def _packed_text(file: ModelFile, word: str, *endings: str) -> str:
    from ncc.compiler.frontends.unpacking import ZipMembers

    try:
        members = ZipMembers(file, KIND)
        names = [name for name in members.names if word in name.lower() and name.endswith(endings)]
        return decode_text(bytes(members.read(names[0]))).rstrip() if len(names) == 1 else ""
    except ModelError:
        return ""


def _record(text: str) -> dict[str, str]:
    """It is a mapping, in JSON or in Python."""
    for parse in (json.loads, ast.literal_eval) if len(text) <= _MOST_RECORD_CHARACTERS else ():
        with suppress(ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError):
            record = parse(text)
            return {key: str(record[key]) for key in ("names", "task") if key in record}
    return {}


def _normalization_options(file: ModelFile) -> Table:
    model = tflite.Model.GetRootAs(file.data)
    entries = map(model.Metadata, range(min(model.MetadataLength(), _MOST_ENTRIES)))
    buffers = {entry.Name(): entry.Buffer() for entry in entries}
    content = bytes(model.Buffers(buffers[_METADATA_NAME]).DataAsNumpy())
    root = Table(content, struct.unpack_from("<I", content)[0])
    steps = _tables(_tables(_tables(root, _SUBGRAPHS)[0], _INPUTS)[0], _STEPS)
    step = {each.Get(Uint8Flags, each.Pos + _offset(each, _STEP_KIND)): each for each in steps}[_NORMALIZATION]
    return Table(content, step.Indirect(step.Pos + _offset(step, _STEP_OPTIONS)))


def _offset(table: Table, field: int) -> int:
    if not (offset := table.Offset(4 + 2 * field)):
        raise LookupError
    return int(offset)


def _tables(table: Table, field: int) -> list[Table]:
    offset = _offset(table, field)
    places = (table.Vector(offset) + 4 * index for index in range(min(table.VectorLen(offset), _MOST_ENTRIES)))
    return [Table(table.Bytes, table.Indirect(place)) for place in places]
