"""The parameters of the hardware stage, which drives the Neural Compute Engine.

A descriptor leaves out the fields that do not apply, so its reader and writer stand side by side here.
"""

import struct
from collections.abc import Callable
from enum import IntEnum

from ncc.compiler.errors import BlobError
from ncc.compiler.records import NamedTuple

# Bits of `EngineDescriptor.pad`. A max pool repeats the edge on each side whose bit is set.
PAD_ZEROS = 0
PAD_RIGHT = 1
PAD_BOTTOM = 2
PAD_TOP = 4
PAD_LEFT = 8

PLAIN_RELU = (0, 0, 1)
_WORD_MASK = 0xFFFF_FFFF


class EngineOp(IntEnum):
    CONV = 0
    CONV_POOL = 1
    FC = 2
    POOL = 4


class PoolType(IntEnum):
    MAX = 0
    AVERAGE = 1


class EngineDescriptor(NamedTuple):
    """One pass of the engine, over `channel_count` output channels."""

    op: EngineOp
    mode: int  # the engine takes 2**mode input channels at once
    first_channel: int
    channel_count: int
    kernel_x: int
    kernel_y: int
    stride: int
    pad: int | None = None  # None: unpadded. Else PAD_ZEROS, or the bits of the sides
    # Indices into the stage's buffers, which are in this order but leave out those that are -1.
    input: int = 0
    weights: int = -1
    biases: int = -1
    scales: int = -1
    output: int = 1
    relu: tuple[int, int, int] | None = None  # t0, a0, a1: `v * a0 if v < t0 else v * a1`
    clamp: float | None = None  # the maximum; the minimum is 0
    pool_type: PoolType = PoolType.MAX  # of POOL
    pool_size: tuple[int, int] = (2, 2)  # of CONV_POOL
    reuse: tuple[int, int] = (0, 0)  # data, coefficients; their meaning is unknown
    fc: tuple[int, int, int] = (0, 0, 0)  # of FC: first input, input count, accumulate

    def pads(self) -> tuple[int, int, int, int]:
        """Return the pixels added on the left, right, top and bottom."""
        if self.pad is None:
            return 0, 0, 0, 0
        sides = self.pad or PAD_LEFT | PAD_RIGHT | PAD_TOP | PAD_BOTTOM
        return (
            self.kernel_x // 2 if sides & PAD_LEFT else 0,
            (self.kernel_x - 1) // 2 if sides & PAD_RIGHT else 0,
            self.kernel_y // 2 if sides & PAD_TOP else 0,
            (self.kernel_y - 1) // 2 if sides & PAD_BOTTOM else 0,
        )


class EngineParams(NamedTuple):
    descriptors: tuple[EngineDescriptor, ...]


def write_descriptor(d: EngineDescriptor) -> list[int]:
    words: list[int] = [d.op]
    if d.op == EngineOp.POOL:
        words.append(d.pool_type)
    words += (d.mode, 0) if d.pad is None else (d.mode, 1, d.pad)
    words += [index & _WORD_MASK for index in (d.input, d.output, d.weights, d.biases, d.scales)]
    if d.op == EngineOp.FC:
        words += (*d.fc[:2], d.first_channel, d.channel_count, d.fc[2])
    else:
        words += (d.first_channel, d.channel_count, d.kernel_x, d.kernel_y, d.stride)
    if d.op == EngineOp.CONV_POOL:
        words += d.pool_size
    words += (0,) if d.relu is None else (1, *d.relu)
    words += (0,) if d.clamp is None else (1, *struct.unpack("<I", struct.pack("<f", d.clamp)))
    words += d.reuse
    return words


_OPS = {op.value: op for op in EngineOp}


def read_descriptor(word: Callable[[], int]) -> EngineDescriptor:
    """Read a descriptor from `word`, which gives the next unsigned word each time."""
    op = _OPS.get(word())
    if op is None:
        raise BlobError("a hardware descriptor has an unknown type")
    pool_type = PoolType(_flag(word())) if op == EngineOp.POOL else PoolType.MAX
    mode = word()
    pad = word() if _flag(word()) else None
    source, output, weights, biases, scales = [-1 if (index := word()) == _WORD_MASK else index for _ in range(5)]
    if op == EngineOp.FC:
        first_input, input_count, first, count, accumulate = word(), word(), word(), word(), word()
        window, fc = (1, 1, 1), (first_input, input_count, accumulate)
    else:
        first, count, window, fc = word(), word(), (word(), word(), word()), (0, 0, 0)
    pool_size = (word(), word()) if op == EngineOp.CONV_POOL else (2, 2)
    relu = (word(), word(), word()) if _flag(word()) else None
    clamp = struct.unpack("<f", struct.pack("<I", word()))[0] if _flag(word()) else None
    reuse = (word(), word())
    operands = (source, weights, biases, scales, output)
    return EngineDescriptor(
        op, mode, first, count, *window, pad, *operands, relu, clamp, pool_type, pool_size, reuse, fc
    )


def _flag(word: int) -> int:
    if word > 1:
        raise BlobError(f"a flag of a hardware descriptor is {word}")
    return word
