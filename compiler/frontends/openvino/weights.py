"""The element types of an IR, and the constants in its `.bin` file."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, NodeError, printable, quoted
from ncc.compiler.frontends.bfloat16 import from_bfloat16
from ncc.compiler.frontends.importing.plain import Weight
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.openvino.document import KIND
from ncc.compiler.graph import Array, Shape
from ncc.compiler.numerics import ceil_div
from ncc.compiler.records import NamedTuple

SUFFIX = ".bin"
_LOW_HALF_FIRST = 2024  # the first year whose releases all pack 4-bit numbers so


class _Element(NamedTuple):
    dtype: str  # in NumPy's spelling; a packed type is unpacked to bytes
    bits: int


_ELEMENTS = {
    **{f"{kind}{bits}": _Element(f"float{bits}", bits) for kind in ("f", "fp") for bits in (16, 32, 64)},
    **{f"i{bits}": _Element(f"int{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": _Element(f"uint{bits}", bits) for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("boolean", "bool"), _Element("bool", 8)),
    **dict.fromkeys(("u1", "bin"), _Element("uint8", 1)),
    "bf16": _Element("bfloat16", 16),
    "i4": _Element("int8", 4),
    "u4": _Element("uint8", 4),
}


def type_name(spelling: str) -> str:
    """Return NumPy's name for a type, which is `f16` in a layer's data and `FP16` on a port."""
    element = _ELEMENTS.get(spelling.strip().lower())
    return element.dtype if element and element.bits >= 8 else spelling


class _Place(NamedTuple):
    offset: int
    size_bytes: int
    element: _Element


class WeightsFile:
    """Hands out the constants, and reads the file when the first is needed. `year` is that of its writer."""

    def __init__(self, model: ModelFile, year: int) -> None:
        self._model, self._year = model, year
        self._spans: set[tuple[int, int]] = set()  # offsets and sizes; equal constants are stored once
        self._decoded: dict[_Place, Array] = {}

    def constant(self, name: str, shape: Shape, spelling: str, offset: int, size_bytes: int) -> Weight:
        element = _ELEMENTS.get(spelling.strip().lower())
        is_sane = len(shape) <= limits.MAX_TENSOR_RANK and math.prod(filter(None, shape)) <= limits.MAX_TENSOR_ELEMENTS
        needed = ceil_div(math.prod(shape) * element.bits, 8) if is_sane and element else 0
        if not is_sane or needed not in (0, size_bytes) or min(offset, size_bytes) < 0:
            raise self._model.damaged(KIND, f"the shape and the size of the constant {quoted(name)} do not agree")
        self._spans.add((offset, size_bytes))

        def read() -> Array:
            if element is None:
                raise NodeError(f"its constant {quoted(name)} is of type {printable(spelling)}, which ncc cannot read")
            if element.bits == 4 and self._year < _LOW_HALF_FIRST:
                raise NodeError(
                    f"its constant {quoted(name)} has 4 bits a number, in an order that changed in OpenVINO 2023",
                    fix=f"convert the model again with OpenVINO {_LOW_HALF_FIRST} or later",
                )
            if 0 in shape:
                return np.zeros(shape)
            return self._read(_Place(offset, size_bytes, element))[: math.prod(shape)].reshape(shape)

        return Weight(shape, element.dtype if element else spelling, read)

    def _read(self, place: _Place) -> Array:
        if place not in self._decoded:
            stored = np.frombuffer(self._data, np.uint8, place.size_bytes, place.offset)
            self._decoded[place] = _decode(stored, place.element)
        return self._decoded[place]

    @cached_property
    def _data(self) -> bytes:
        """The file has no header, so its size is the only sign that it belongs to this network."""
        needed = max(offset + size for offset, size in self._spans)
        if sum(size for _, size in self._spans) > 2 * needed:
            raise self._model.damaged(KIND, "its constants overlap")
        file = self._model.weights_file(SUFFIX)
        sizes = f"it has {len(file.data):,} bytes, and {self._model.name} describes {needed:,}"
        if len(file.data) < needed:
            raise ModelError(
                f"{file.name} is truncated or belongs to another model: {sizes}",
                fix="take both files from the same download, in the same precision",
            )
        if file.data.count(0, needed) != len(file.data) - needed:
            raise ModelError(
                f"{file.name} belongs to another model: {sizes}",
                fix="take both files in the same precision; if layers were deleted by hand, cut with -on instead",
            )
        return file.data


def _decode(stored: Array, element: _Element) -> Array:
    if element.bits == 1:
        return np.unpackbits(stored, bitorder="little")  # as BinaryConvolution, their only reader, takes them
    if element.bits == 4:
        return np.stack([stored << 4, stored], 1).ravel().view(element.dtype) >> 4
    if element.dtype == "bfloat16":
        return from_bfloat16(stored.view("<u2"))
    if element.dtype == "bool":
        return stored != 0
    numbers = stored.view(np.dtype(element.dtype).newbyteorder("<"))
    with np.errstate(all="ignore"):
        return np.require(numbers, np.float32 if numbers.dtype.kind == "f" else None, "A")
