"""The numbers in a `TensorProto`, wherever and however they are stored."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, NodeError, printable
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.onnx.elements import Element, element_of, type_name
from ncc.compiler.frontends.onnx.message import Message, damaged
from ncc.compiler.graph import Array, Shape
from ncc.compiler.numerics import ceil_div

_DIMS, _TYPE, _SEGMENT, _FLOATS, _INT32S, _INT64S, _NAME, _RAW, _DOUBLES, _UINT64S = 1, 2, 3, 4, 5, 7, 8, 9, 10, 11
_EXTERNAL_DATA, _LOCATION = 13, 14


class StoredTensor:
    """A tensor in the file, decoded on demand."""

    def __init__(self, message: Message) -> None:
        self._message = message
        self.name = message.text(_NAME)
        self.type_code = message.integer(_TYPE)
        self.shape = self._checked(message.integers(_DIMS))

    @property
    def dtype(self) -> str:
        return type_name(self.type_code)

    def _checked(self, dims: Array) -> Shape:
        shape = tuple(dims[: limits.MAX_TENSOR_RANK + 1].tolist())
        too_large = len(shape) > limits.MAX_TENSOR_RANK or math.prod(filter(None, shape)) > limits.MAX_TENSOR_ELEMENTS
        if too_large or min(shape, default=0) < 0:
            raise damaged(f"tensor '{printable(self.name)}' declares the shape {list(shape)}")
        return shape

    def read(self, file: ModelFile) -> Array:
        """Return the numbers in a NumPy type. Plain data is a view of the file's bytes."""
        message, element, count = self._message, element_of(self.type_code), math.prod(self.shape)
        if message.count(_SEGMENT):
            raise NodeError(f"tensor '{printable(self.name)}' is stored in segments")
        size_bytes = ceil_div(count * element.bits, 8)
        if locations := self.locations():
            data = self._read_external(file, locations[0], size_bytes)
        elif message.count(_RAW):
            data = np.frombuffer(message.chunks(_RAW)[-1], np.uint8)
        else:
            data = self._listed(element).view(np.uint8)
        if data.size != size_bytes:
            raise damaged(f"tensor '{printable(self.name)}' has {data.size:,} bytes, and needs {size_bytes:,}")
        return _decode(data, element)[:count].reshape(self.shape)

    def _listed(self, element: Element) -> Array:
        """Return the contents of the typed list, laid out as raw data would be."""
        if element is Element.FLOAT:
            return self._message.reals(_FLOATS, "<f4")
        if element is Element.DOUBLE:
            return self._message.reals(_DOUBLES, "<f8")
        field = {Element.INT64: _INT64S, Element.UINT32: _UINT64S, Element.UINT64: _UINT64S}.get(element, _INT32S)
        return self._message.integers(field).astype(f"<u{max(element.bits // 8, 1)}")

    def locations(self) -> list[str]:
        """Return the names of the files other than the model's that hold the numbers."""
        return [self._external_entries().get("location", "")] if self._message.integer(_LOCATION) else []

    def _external_entries(self) -> dict[str, str]:
        return {entry.text(1): entry.text(2) for entry in self._message.messages(_EXTERNAL_DATA)}

    def _read_external(self, file: ModelFile, location: str, size_bytes: int) -> Array:
        subject = f"tensor '{printable(self.name)}' is stored in '{printable(location)}'"
        if size_bytes > limits.MAX_FILE_BYTES:
            raise ModelError(f"{subject}, and its {size_bytes:,} bytes pass the limit of {limits.MAX_FILE_BYTES:,}")
        path, entries = file.beside(location, subject), self._external_entries()
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or size_bytes)
            if length != size_bytes or not 0 <= offset <= path.stat().st_size - length:
                raise ModelError(f"{subject}, which is truncated or belongs to another model")
            return np.fromfile(path, np.uint8, length, offset=offset)
        except (OSError, ValueError) as error:
            raise ModelError(f"{subject}, which cannot be read: {printable(str(error))}") from None


class SparseTensor(StoredTensor):
    """A `SparseTensorProto`, read as the dense tensor that it stands for."""

    def __init__(self, message: Message) -> None:
        self._values, self._indices = StoredTensor(message.message(1)), StoredTensor(message.message(2))
        self.name, self.type_code = self._values.name, self._values.type_code
        self.shape = self._checked(message.integers(3))

    def locations(self) -> list[str]:
        return self._values.locations() + self._indices.locations()

    def read(self, file: ModelFile) -> Array:
        count = math.prod(self.shape)
        if count > limits.MAX_FOLDED_ELEMENTS:
            raise NodeError(f"a sparse tensor has {count:,} elements; the limit is {limits.MAX_FOLDED_ELEMENTS:,}")
        values, indices = self._values.read(file), self._indices.read(file).astype(np.int64)
        dense = np.zeros(self.shape, values.dtype)
        try:
            dense[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, self.shape)] = values
        except (IndexError, ValueError):
            raise damaged(f"the indices of sparse tensor '{printable(self.name)}' do not suit it") from None
        return dense


def exotic_dtype(element: Element) -> np.dtype[Any]:
    """Return ml_dtypes' type for a float that NumPy lacks."""
    import ml_dtypes

    if not hasattr(ml_dtypes, element.label):
        raise NodeError(f"the installed ml_dtypes has no {element.label}", fix="upgrade the ml_dtypes package")
    return np.dtype(getattr(ml_dtypes, element.label))


def _decode(data: Array, element: Element) -> Array:
    if element is Element.BOOL:
        return data != 0
    if element.in_numpy:
        return data.view(np.dtype(element.label).newbyteorder("<"))
    if element.bits < 8:
        data = (data[:, None] >> np.arange(0, 8, element.bits, dtype=np.uint8) & 2**element.bits - 1).ravel()
    if element.is_integer:
        low, _ = element.bounds
        return (data.astype(np.int8) - low) % 2**element.bits + low
    with np.errstate(invalid="ignore"):
        return data.view(exotic_dtype(element)).astype(np.float32)
