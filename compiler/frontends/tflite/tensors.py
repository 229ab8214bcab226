"""A TFLite tensor's record, and the numbers of a constant one: dense or sparse, float or quantised."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import limits
from ncc.compiler.errors import NodeError, quoted
from ncc.compiler.frontends.bfloat16 import from_bfloat16
from ncc.compiler.frontends.importing.operands import check_table
from ncc.compiler.frontends.importing.plain import graph_type
from ncc.compiler.frontends.summary import OpenShape
from ncc.compiler.graph import Array, Shape
from ncc.compiler.records import NamedTuple


class Quantization(NamedTuple):
    """A code `q` stands for `(q - zero) * scale`. There is one of each, or one for each index along `axis`."""

    scales: Array
    zeros: Array
    axis: int


class Level(NamedTuple):
    """One axis of a sparse tensor. It is dense, or entry `i` above it has `indices[segments[i]:segments[i + 1]]`."""

    dense_size: int
    segments: Array | None
    indices: Array | None


class Sparsity(NamedTuple):
    """`order` gives each level's axis. An axis past the rank counts within a block of the one in `block_axes`."""

    order: list[int]
    block_axes: list[int]
    levels: list[Level]


class Tensor(NamedTuple):
    name: str
    shape: Shape
    open_shape: OpenShape
    dtype: str
    quantization: Quantization | None
    sparsity: Sparsity | None
    content: Array | None  # bytes, in the file's own memory
    is_state: bool

    @property
    def numpy_type(self) -> np.dtype:
        graph_type(self.dtype)  # refuses the others
        return np.dtype("float32" if self.dtype == "bfloat16" else self.dtype)

    @property
    def grid(self) -> tuple[float, float] | None:
        """The scale and the zero point of a computed tensor, if it holds codes."""
        if self.quantization is None or self.dtype not in ("int8", "uint8", "int16"):
            return None
        scales, zeros, _ = self.quantization
        if scales.size > 1 or not 0 < scales[0] < math.inf:
            raise NodeError(f"the tensor {quoted(self.name)} must have one scale, which is positive")
        return float(scales[0]), float(zeros[0])

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest real numbers that the tensor's codes can stand for."""
        if self.grid is None:
            return -math.inf, math.inf
        (scale, zero), codes = self.grid, np.iinfo(self.dtype)
        return (codes.min - zero) * scale, (codes.max - zero) * scale

    def read(self) -> Array:
        """Return a constant's real numbers. A state starts at zero. Plain float32 is a view of the file."""
        count = math.prod(self.shape)
        try:
            if min(self.shape, default=0) < 0 or count > limits.MAX_TENSOR_ELEMENTS:
                raise ValueError("no tensor has that shape")
            if self.content is None:
                check_table(count)
                return np.zeros(self.shape, np.float32 if self.quantization else graph_type(self.dtype).value)
            values = _decoded(self.content, self.dtype, count)
            values = _densified(values, self.shape, self.sparsity) if self.sparsity else values.reshape(self.shape)
            return _dequantized(values, self.quantization) if self.quantization else values
        except (ValueError, IndexError, OverflowError):
            raise NodeError(
                f"the constant {quoted(self.name)} is damaged: its data does not suit {self.dtype} {list(self.shape)}"
            ) from None


def _decoded(content: Array, dtype: str, count: int) -> Array:
    if dtype == "int4":
        codes = content.view(np.int8)
        return np.stack([codes << 4 >> 4, codes >> 4], 1).ravel()[: 2 * codes.size - count % 2]
    if dtype == "bfloat16":
        return from_bfloat16(content.view("<u2"))
    graph_type(dtype)
    return content != 0 if dtype == "bool" else content.view(np.dtype(dtype).newbyteorder("<"))


def _dequantized(codes: Array, quantization: Quantization) -> Array:
    scales, zeros, axis = quantization
    dims = [1] * codes.ndim
    if scales.size > 1:
        axis = axis if codes.ndim > 1 else 0  # old converters give a bias the axis of its kernel
        dims[axis] = codes.shape[axis]
    values = codes.astype(np.float32)
    with np.errstate(all="ignore"):
        if zeros.any():
            values -= np.broadcast_to(zeros, scales.shape).reshape(dims)
        values *= scales.reshape(dims)
    return values


def _densified(values: Array, shape: Shape, sparsity: Sparsity) -> Array:
    """Follow the levels down, keeping the flat position of each entry that is stored so far."""
    order, block_axes, levels = sparsity
    check_table(math.prod(shape))
    if sorted(order) != list(range(len(shape) + len(block_axes))):
        raise ValueError("its levels are not its axes")
    blocks = [levels[order.index(len(shape) + index)].dense_size for index in range(len(block_axes))]
    pitches = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    pitches += [pitches[axis] for axis in block_axes]
    for axis, size in zip(block_axes, blocks):
        pitches[axis] *= size
    positions = np.zeros(1, np.int64)
    for axis, (dense_size, segments, indices) in zip(order, levels, strict=True):
        if segments is None or indices is None:
            check_table(max(positions.size, 1) * dense_size)
            positions = (positions[:, None] + np.arange(dense_size) * pitches[axis]).ravel()
        elif segments[-1] - segments[0] == indices.size and indices.min(initial=0) >= 0:
            positions = np.repeat(positions, np.diff(segments)) + indices * pitches[axis]
        else:
            raise ValueError("its segments do not cover its indices")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[positions] = values.reshape(positions.shape)
    return dense.reshape(shape)
