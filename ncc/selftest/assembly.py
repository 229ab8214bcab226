"""Blobs put together stage by stage. A probe needs exactly its stages, which the compiler would improve or avoid."""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

import numpy as np

from ncc.backends.myriad.format import (
    SPECS,
    Area,
    BlobPort,
    Buffer,
    Code,
    DataType,
    EngineDescriptor,
    EngineOp,
    EngineParams,
    Executable,
    ShaveClass,
    Stage,
    align,
    compact_strides,
    encode,
    plain_order,
)
from ncc.backends.myriad.targets import TARGETS
from ncc.compiler.graph import Array

_TARGET = TARGETS["ncs2"]
_SHAVES = {ShaveClass.NONE: 0, ShaveClass.ONE: 1, ShaveClass.ALL: _TARGET.shaves}
_MODE, _MODE_CHANNELS = 3, 32  # 8 input channels at once, and this many outputs for each descriptor


class Probe(NamedTuple):
    blob: bytes
    inputs: dict[str, Array]


class Assembly:
    """Every tensor is compact, and keeps its memory to the end. Ports are `in0`, `out0` and so on."""

    def __init__(self, name: str) -> None:
        self.random = np.random.default_rng(zlib.crc32(name.encode()))
        self._stages: list[Stage] = []
        self._ports: dict[Area, list[BlobPort]] = {Area.INPUT: [], Area.OUTPUT: []}
        self._used_bytes = dict.fromkeys(Area, 0)
        self._constants: list[tuple[int, Array]] = []
        self._inputs: dict[str, Array] = {}

    def feed(self, values: Array) -> Buffer:
        self._inputs[f"in{len(self._inputs)}"] = values.astype(np.float16)
        return self.tensor(Area.INPUT, *values.shape)

    def floats(self, *shape: int) -> Buffer:
        return self.feed(self.random.uniform(0.25, 2, shape))

    def constant(self, values: Array) -> Buffer:
        buffer = self.tensor(Area.CONSTANT, *values.shape)
        self._constants.append((buffer.offset, values.astype(np.float16)))
        return buffer

    def tensor(self, area: Area, *shape: int) -> Buffer:
        dims, start = shape[::-1], self._used_bytes[area]
        buffer = Buffer(DataType.FP16, plain_order(len(dims)), dims, compact_strides(DataType.FP16, dims), area, 0)
        self._used_bytes[area] += align(buffer.end)
        if area in self._ports:
            ports = self._ports[area]
            ports.append(BlobPort(f"{'in' if area == Area.INPUT else 'out'}{len(ports)}", start, *buffer[:4]))
            return buffer._replace(port=len(ports) - 1)
        if area == Area.CMX:  # it fills from the top, since the SHAVEs destroy the bottom
            start = _TARGET.cmx_bytes - self._used_bytes[area]
        return buffer._replace(offset=start)

    def stage(self, code: Code, *buffers: Buffer, params: Any = None, shaves: int | None = None) -> None:
        spec = SPECS[code]
        params = spec.params() if params is None else params
        self._stages.append(Stage(code, params, buffers, shaves or _SHAVES.get(spec.shaves, 2)))

    def unary(self, code: Code, x: Buffer, area: Area = Area.OUTPUT, *more: Buffer, **settings: Any) -> Buffer:
        """Add a stage whose result has its input's shape."""
        result = self.tensor(area, *x.shape)
        self.stage(code, x, result, *more, **settings)
        return result

    def copy(self, x: Buffer, area: Area = Area.OUTPUT) -> Buffer:
        return self.unary(Code.COPY, x, area)

    def conv(self, x: Buffer, weights: Array, scales: Array | None = None, **fields: Any) -> Buffer:
        """Add an unpadded hardware stage. `weights` is [K, C, k, k], with K and C multiples of 8."""
        filters, channels, kernel, _ = weights.shape
        packed = weights.reshape(-1, 8, channels, kernel**2).transpose(0, 2, 3, 1)
        constants = [self.constant(array) for array in (packed, scales) if array is not None]
        fields |= {"weights": 1, "scales": -1 if scales is None else 2, "output": len(constants) + 1}
        descriptor = EngineDescriptor(EngineOp.CONV, _MODE, 0, _MODE_CHANNELS, kernel, kernel, 1)
        return self.engine(descriptor._replace(**fields), filters, x, *constants)

    def engine(self, first: EngineDescriptor, channels: int, x: Buffer, *constants: Buffer) -> Buffer:
        """Add a hardware stage with as many descriptors like `first` as the output channels need."""
        height, width = ((side - first.kernel_x) // first.stride + 1 for side in x.shape[2:])
        rows = self.tensor(Area.CMX, 1, channels, height, align(width, 8))
        result = rows._replace(dims=(width, *rows.dims[1:]))
        descriptors = tuple(
            first._replace(first_channel=start, channel_count=min(first.channel_count, channels - start))
            for start in range(0, channels, first.channel_count)
        )
        self.stage(Code.ENGINE, x, *constants, result, params=EngineParams(descriptors))
        return result

    def inject(self) -> None:
        """Make the last stage the guest of the one before."""
        guest = self._stages.pop()
        self._stages[-1] = self._stages[-1]._replace(guest=guest, shaves=guest.shaves)

    def finish(self) -> Probe:
        inputs, outputs = map(tuple, self._ports.values())
        sizes = self._used_bytes[Area.CONSTANT], self._used_bytes[Area.BSS]
        executable = Executable(inputs, outputs, tuple(self._stages), *sizes, _TARGET.shaves, _TARGET.slices)
        return Probe(encode(executable, self._constants), self._inputs)
