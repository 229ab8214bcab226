"""What a blob says of itself, in a record that ends its constant section and that no stage names."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from dataclasses import asdict, field
from typing import Any, Literal, get_args

from ncc.backends.myriad.format.tensors import align
from ncc.compiler.errors import BlobError
from ncc.compiler.records import frozen

ColourOrder = Literal["rgb", "bgr"]
ResizeRule = Literal["stretch", "crop", "letterbox"]
Rounding = Literal["floor", "ceil", "nearest", "refuse"]

_MARK = b"ncc-desc"
_VERSION = 1  # readers pass over keys that they do not know, so only a change of meaning needs another
_TRAILER = struct.Struct(f"<II{len(_MARK)}s")  # the length of the JSON before it, the version, the mark


@frozen
class InputDescription:
    """`order` and `resize` say how to feed a picture. The blob itself applies `swap_rb`, `mean` and `scale`."""

    order: ColourOrder | None = None
    resize: ResizeRule | None = None
    swap_rb: bool = False
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    boolean: bool = False  # the port takes 0 and 1, for false and true
    byte_pairs: bool = False  # the port's last axis holds 16-bit numbers as two bytes each, the low one first
    whole_floats: bool = False  # the port holds integers, where the model takes floats and makes integers of them
    signed_bytes: bool = False  # the port takes a picture as numbers from -128 to 127
    rounding: Rounding | None = None  # what becomes of the fractions of `whole_floats`, unless they are cut off
    limit: float | None = None  # the magnitude beyond which the blob's scaled sums would overflow


@frozen
class Description:
    """A blob without a record has the empty description. `streams` is set only where the user chose them.

    `head` says how to decode the outputs, and `extras` holds further small facts. Both are JSON objects.
    """

    target: str | None = None
    streams: int | None = None
    inputs: Mapping[str, InputDescription] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    head: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)

    def input(self, name: str) -> InputDescription:
        return self.inputs.get(name, InputDescription())


def encode_description(description: Description) -> bytes:
    """Return the record, whose length is a multiple of 64. The empty description has none."""
    if description == Description():
        return b""
    fields = _stated(asdict(description))
    fields["inputs"] = {name: _stated(asdict(each)) for name, each in description.inputs.items()}
    text = json.dumps(fields, separators=(",", ":"), allow_nan=False).encode()
    record = text + _TRAILER.pack(len(text), _VERSION, _MARK)
    return record.rjust(align(len(record)), b"\0")


def record_bytes(constants: memoryview) -> int:
    """Return the size of the record at the end of a constant section, which is 0 if there is none."""
    if len(constants) < _TRAILER.size or constants[-len(_MARK) :] != _MARK:
        return 0
    length, _, _ = _TRAILER.unpack(constants[-_TRAILER.size :])
    return min(align(length + _TRAILER.size), len(constants))


def decode_description(constants: memoryview) -> Description:
    """Read the record at the end of a constant section, if there is one."""
    if not record_bytes(constants):
        return Description()
    end = len(constants) - _TRAILER.size
    length, version, _ = _TRAILER.unpack_from(constants, end)
    if version > _VERSION:
        raise BlobError(f"the blob describes itself in version {version}, which is a later ncc's", fix="upgrade ncc")
    try:
        return _description(json.loads(bytes(constants[max(end - length, 0) : end])))
    except (ValueError, OverflowError, RecursionError):
        raise BlobError("the blob is damaged: its description cannot be read") from None


def _stated(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _description(fields: Any) -> Description:
    _typed(fields, dict)
    return Description(
        _typed(fields.get("target"), str | None),
        _typed(fields.get("streams"), int | None),
        {name: _input(_typed(each, dict)) for name, each in _typed(fields.get("inputs", {}), dict).items()},
        _list_of(fields.get("labels", []), str),
        _typed(fields.get("head", {}), dict),
        _typed(fields.get("extras", {}), dict),
    )


def _input(fields: Mapping[str, Any]) -> InputDescription:
    order, resize = fields.get("order"), fields.get("resize")
    if order not in (None, *get_args(ColourOrder)) or resize not in (None, *get_args(ResizeRule)):
        raise ValueError(order, resize)
    if (rounding := fields.get("rounding")) not in (None, *get_args(Rounding)):
        raise ValueError(rounding)
    mean, scale = (tuple(map(float, _list_of(fields.get(key, []), int | float))) for key in ("mean", "scale"))
    flags = {key: bool(fields.get(key)) for key in ("swap_rb", "boolean", "byte_pairs", "whole_floats", "signed_bytes")}
    limit = float(_typed(fields.get("limit", 0), int | float)) or None
    return InputDescription(order, resize, mean=mean, scale=scale, rounding=rounding, limit=limit, **flags)


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise ValueError(value)
    return value


def _list_of(values: Any, kind: Any) -> tuple[Any, ...]:
    return tuple(_typed(value, kind) for value in _typed(values, list))
