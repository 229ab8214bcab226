"""How a blob names tensors: element types, memory areas, order codes, stage buffers and ports.

Dims and strides are innermost first, as on the wire, and strides are in bytes.
"""

from collections.abc import Sequence
from enum import IntEnum
from math import prod
from operator import mul
from typing import Any

import numpy as np

from ncc.compiler.records import NamedTuple

MAX_RANK = 8
TENSOR_ALIGNMENT = 64

# An order code has one hex digit for each dim, the innermost lowest: 1 W, 2 H, 3 C, 4 N, 5 D.
NCHW = 0x4321
NHWC = 0x4213
CHW = 0x321
HWC = 0x213
_PLAIN_ORDERS = (0x3, 0x43, CHW, NCHW, 0x43521, 0x654321, 0x7654321, 0x87654321)


class DataType(IntEnum):
    FP16 = 0
    U8 = 1
    S32 = 2
    FP32 = 3
    I8 = 4

    @property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY_TYPES[self]

    @property
    def itemsize(self) -> int:
        return _NUMPY_TYPES[self].itemsize


_NUMPY_TYPES = tuple(np.dtype(name) for name in ("<f2", "u1", "<i4", "<f4", "i1"))


class Area(IntEnum):
    NONE = 0
    INPUT = 1
    OUTPUT = 2
    CONSTANT = 3
    BSS = 4
    CMX = 5


def align(size: int, multiple: int = TENSOR_ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


def plain_order(rank: int) -> int:
    """Return the order code of a row-major tensor."""
    return _PLAIN_ORDERS[rank - 1]


def order_name(order: int) -> str:
    """Spell an order code outermost first, as in `NHWC`. Dims above rank 5 have no letters."""
    digits = f"{order:x}"
    return digits.translate(str.maketrans("12345", "WHCND")) if set(digits) <= set("12345") else f"{order:#x}"


def is_valid_order(order: int, rank: int) -> bool:
    """Whether the code names each dim of that rank once."""
    return 1 <= rank <= MAX_RANK and sorted(f"{order:x}") == sorted(f"{plain_order(rank):x}")


def compact_strides(dtype: DataType, dims: Sequence[int]) -> tuple[int, ...]:
    strides = [dtype.itemsize]
    for dim in dims[:-1]:
        strides.append(strides[-1] * dim)
    return tuple(strides)


class Buffer(NamedTuple):
    """One operand of a stage. In a port, `port` is its index and `offset` counts from its start.

    With `dims_at`, earlier stages compute the dims, into a table at that area and offset. `dims` are then the bound
    that the strides leave room for. A blob does not hold the outermost of those, which reads as 1.
    """

    dtype: DataType
    order: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    area: Area
    offset: int
    port: int = 0
    dims_at: tuple[Area, int] | None = None

    @property
    def dims_table(self) -> "Buffer | None":
        rank = len(self.dims)
        return Buffer(DataType.S32, plain_order(1), (rank,), (4,), *self.dims_at) if self.dims_at else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The stored dims, outermost first."""
        return self.dims[::-1]

    @property
    def elements(self) -> int:
        return prod(self.dims)

    @property
    def end(self) -> int:
        """The offset just past the last element."""
        last = sum(map(mul, self.dims, self.strides)) - sum(self.strides)
        return self.offset + last + _NUMPY_TYPES[self.dtype].itemsize

    @property
    def is_compact(self) -> bool:
        return self.strides == compact_strides(self.dtype, self.dims)

    def size(self, letter: str) -> int:
        """Return the size of the dim that the order code calls W, H, C, N or D; 1 if it has none."""
        position = f"{self.order:x}"[::-1].find(str("WHCND".index(letter) + 1))
        return self.dims[position] if 0 <= position < len(self.dims) else 1


ABSENT = Buffer(DataType.FP16, 0x3, (1,), (2,), Area.NONE, 0)


class BlobPort(NamedTuple):
    """An input or output of a blob. It describes one batch item, at `offset` in its area."""

    name: str
    offset: int
    dtype: DataType
    order: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The stored dims, outermost first."""
        return self.dims[::-1]

    @property
    def size_bytes(self) -> int:
        return self.dims[-1] * self.strides[-1]
