"""ONNX's element types, and the graph's types that carry them."""

from __future__ import annotations

from enum import Enum

from ncc.compiler.errors import NodeError
from ncc.compiler.graph import DType


class Element(Enum):
    """Each has its code in `TensorProto.DataType`, its width, and its name in NumPy or ml_dtypes."""

    FLOAT = 1, 32, "float32"
    UINT8 = 2, 8, "uint8"
    INT8 = 3, 8, "int8"
    UINT16 = 4, 16, "uint16"
    INT16 = 5, 16, "int16"
    INT32 = 6, 32, "int32"
    INT64 = 7, 64, "int64"
    BOOL = 9, 8, "bool"
    FLOAT16 = 10, 16, "float16"
    DOUBLE = 11, 64, "float64"
    UINT32 = 12, 32, "uint32"
    UINT64 = 13, 64, "uint64"
    BFLOAT16 = 16, 16, "bfloat16"
    FLOAT8E4M3FN = 17, 8, "float8_e4m3fn"
    FLOAT8E4M3FNUZ = 18, 8, "float8_e4m3fnuz"
    FLOAT8E5M2 = 19, 8, "float8_e5m2"
    FLOAT8E5M2FNUZ = 20, 8, "float8_e5m2fnuz"
    UINT4 = 21, 4, "uint4"
    INT4 = 22, 4, "int4"
    FLOAT4E2M1 = 23, 4, "float4_e2m1fn"
    FLOAT8E8M0 = 24, 8, "float8_e8m0fnu"
    UINT2 = 25, 2, "uint2"
    INT2 = 26, 2, "int2"

    def __init__(self, code: int, bits: int, label: str) -> None:
        self.code = code
        self.bits = bits
        self.label = label
        self.is_integer = "int" in label
        self.can_wrap = self.is_integer and (bits <= 16 or label.startswith("u"))  # within the device's int32
        self.in_numpy = code < 16
        # Integers of up to 8 bits are exact in fp16, which has far more stages than the device's integers.
        wide = self.is_integer and bits > 8
        self.carrier = DType.BOOL if label == "bool" else DType.INT if wide else DType.FLOAT

    @property
    def bounds(self) -> tuple[int, int]:
        """An integer type's lowest and highest value."""
        low = 0 if self.label.startswith("u") else -(2 ** (self.bits - 1))
        return low, low + 2**self.bits - 1


_BY_CODE = {element.code: element for element in Element}
_BY_LABEL = {element.label: element for element in Element}
_UNUSABLE = {0: "undefined", 8: "string", 14: "complex64", 15: "complex128"}
USUAL = {DType.FLOAT: Element.FLOAT, DType.INT: Element.INT64, DType.BOOL: Element.BOOL}


def type_name(code: int) -> str:
    return _BY_CODE[code].label if code in _BY_CODE else _UNUSABLE.get(code, f"type {code}")


def element_named(label: str) -> Element:
    if label not in _BY_LABEL:
        raise NodeError(f"the device cannot hold {label} tensors" if label else "it is not declared as a tensor")
    return _BY_LABEL[label]


def element_of(code: int) -> Element:
    return element_named(type_name(code))
