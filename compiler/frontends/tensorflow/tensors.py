"""TensorFlow's element types, shapes and constant tensors."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.bfloat16 import from_bfloat16
from ncc.compiler.frontends.summary import OpenShape
from ncc.compiler.frontends.tensorflow.schema import DATA_TYPES, REF_OFFSET, Message
from ncc.compiler.graph import Array, DType, Value

_NUMPY_NAMES = {"float": "float32", "double": "float64", "half": "float16"}

# The field that lists each type's values. The 16-bit floats are listed as bit patterns.
_VALUE_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "float16": "half_val",
    "bfloat16": "half_val",
    "bool": "bool_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    **dict.fromkeys(("int8", "int16", "int32", "uint8", "uint16"), "int_val"),
    **dict.fromkeys(("qint8", "qint16", "qint32", "quint8", "quint16"), "int_val"),
}


def type_name(number: int) -> str:
    """Return the name of a DataType, in NumPy's spelling where it has one."""
    name = DATA_TYPES.get(number - REF_OFFSET if number > REF_OFFSET else number, f"type {number}")
    return _NUMPY_NAMES.get(name, name)


def is_numeric(name: str) -> bool:
    return name in _VALUE_FIELDS


def storage_type(name: str) -> np.dtype:
    if not is_numeric(name):
        raise NodeError(f"it holds {name} values, which the device cannot work on")
    return np.dtype("float32" if name == "bfloat16" else name.removeprefix("q"))


def graph_type(name: str) -> DType:
    return DType.of(storage_type(name))


def open_shape(shape: Message) -> OpenShape:
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def decode_tensor(b: Builder, tensor: Message, file: bytes) -> Value:
    """Return a constant. Float32 weights are a view of the file's bytes."""
    name = type_name(tensor.dtype)
    dtype = graph_type(name)
    shape = b.input([dim.size for dim in tensor.tensor_shape.dim]).shape  # holds the shape to the limits
    size = math.prod(shape)
    content = memoryview(file)[tensor.file_start : tensor.file_stop] or tensor.tensor_content
    stored = np.dtype("<u2") if _VALUE_FIELDS[name] == "half_val" else storage_type(name).newbyteorder("<")
    if content:
        if len(content) != size * stored.itemsize:
            raise NodeError(f"it has {len(content):,} bytes, which do not suit {name} values of shape {list(shape)}")
        values = np.frombuffer(content, np.uint8) != 0 if name == "bool" else np.frombuffer(content, stored)
    else:
        listed = getattr(tensor, _VALUE_FIELDS[name])
        if len(listed) > max(size, 1):
            raise NodeError(f"it lists {len(listed):,} values, too many for the shape {list(shape)}")
        wide = np.int64 if stored.itemsize < 8 and stored.kind in "iu" else stored
        values = np.fromiter(listed or [0], wide, max(len(listed), 1)).astype(stored, copy=False)[:size]
    flat = b.constant(_from_bits(values, name), dtype)
    if flat.size < size:  # a short list repeats its last value
        flat = b.emit(ops.Pad(((0, size - flat.size),), ops.PadMode.EDGE), flat)
    return b.reshape(flat, shape)


def _from_bits(values: Array, name: str) -> Array:
    if name == "bfloat16":
        return from_bfloat16(values)
    return values.view("<f2") if name == "float16" else values


def decode_complex(b: Builder, tensor: Message, file: bytes) -> tuple[Value, Value]:
    """Return the real and imaginary parts of a complex64 constant."""
    shape = b.input([dim.size for dim in tensor.tensor_shape.dim]).shape
    content = memoryview(file)[tensor.file_start : tensor.file_stop] or tensor.tensor_content
    pairs = (np.frombuffer(content, "<f4") if content else np.array(tensor.scomplex_val or [0, 0], "<f4")).reshape(
        -1, 2
    )
    real, imaginary = (b.reshape(b.broadcast(b.constant(part), [math.prod(shape)]), shape) for part in pairs.T)
    return real, imaginary
