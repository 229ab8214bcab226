"""The work in a blob, counted from its stages alone. Benchmarks and estimates both start from these counts."""

from __future__ import annotations

import numpy as np

from ncc.backends.myriad.cost.formula import (
    IDLE,
    YARDSTICK,
    Busy,
    EngineWork,
    Rates,
    SoftwareWork,
    contiguous_runs,
    conv_cycles,
)
from ncc.backends.myriad.format import Area, Buffer, Code, EngineOp, Executable, Stage
from ncc.compiler.records import NamedTuple


class StageWork(NamedTuple):
    """The work of one listed stage together with its guest."""

    engine: EngineWork | None
    software: SoftwareWork | None
    shaves: int
    ddr_bytes: int  # of every buffer in DDR, once

    @property
    def on_shaves(self) -> bool:
        return self.software is not None and self.software.code != Code.COPY

    @property
    def has_software_macs(self) -> bool:
        return self.software is not None and self.software.macs > 0

    def busy(self, rates: Rates) -> tuple[Busy, Busy]:
        engine = rates.engine(self.engine) if self.engine else IDLE
        return engine, rates.software(self.software, self.shaves) if self.software else IDLE

    def seconds(self, rates: Rates = YARDSTICK) -> float:
        return rates.stage(*self.busy(rates), self.on_shaves) if self.engine or self.software else 0


class Counts(NamedTuple):
    """The totals are for one inference, which runs the stages once for each batch item."""

    stages: tuple[StageWork, ...]
    batch: int

    @property
    def cycles(self) -> int:
        return self.batch * sum(int(stage.engine.cycles) for stage in self.stages if stage.engine)

    @property
    def ddr_bytes(self) -> int:
        return self.batch * sum(stage.ddr_bytes for stage in self.stages)

    @property
    def yardstick_ms(self) -> float:
        return 1e3 * self.seconds(YARDSTICK)

    def seconds(self, rates: Rates) -> float:
        return self.batch * sum(stage.seconds(rates) for stage in self.stages)


def count(executable: Executable) -> Counts:
    return Counts(tuple(map(count_stage, executable.stages)), executable.batch)


def count_stage(stage: Stage) -> StageWork:
    engine = _engine_work(stage) if stage.code == Code.ENGINE else None
    software = stage.guest if engine else stage
    ddr_bytes = sum(bytes_in_ddr(*part.buffers) for part in stage.parts)
    return StageWork(engine, software and _software_work(software), stage.shaves, ddr_bytes)


def _engine_work(stage: Stage) -> EngineWork:
    first, descriptors = stage.params.descriptors[0], len(stage.params.descriptors)
    source, result = stage.buffers[first.input], stage.buffers[first.output]
    taps, pixels = first.kernel_x * first.kernel_y, _engine_pixels(stage)
    width = source.size("W")
    rows = 0 if source.area == Area.CMX else source.elements // max(width, 1)
    if first.op == EngineOp.POOL:
        return EngineWork(
            descriptors, descriptors * taps * pixels, pixels, result.elements, 0, rows, 2 * width, 0, True
        )
    cycles = conv_cycles(min(first.mode, 4), source.size("C"), taps, descriptors) * pixels
    weights = stage.operand("weights")
    weight_bytes = 2 * weights.elements if weights else 0
    share = first.kernel_y / max(source.size("H"), 1)
    return EngineWork(
        descriptors, cycles, _pixels(result), result.elements, weight_bytes, descriptors * rows, 2 * width, share
    )


def _software_work(stage: Stage) -> SoftwareWork | None:
    buffers = [buffer for buffer in stage.buffers if buffer.area != Area.NONE]
    if not buffers:
        return None
    ddr_bytes = bytes_in_ddr(*buffers)
    if stage.code == Code.COPY:
        runs = max(contiguous_runs(buffer.dims, buffer.strides) for buffer in buffers)
        return SoftwareWork(Code.COPY, buffers[0].elements * buffers[0].dtype.itemsize, ddr_bytes, runs)
    weights, uses = _weights_and_uses(stage)
    elements = max(buffer.elements for buffer in buffers[:2])
    return SoftwareWork(stage.code, elements, ddr_bytes, macs=weights.elements * uses if weights else 0)


def bytes_in_ddr(*buffers: Buffer) -> int:
    return sum(b.elements * b.dtype.itemsize for b in buffers if b.area not in (Area.NONE, Area.CMX))


def engine_share(executable: Executable, constants: memoryview) -> float | None:
    """Return the share of the MACs on nonzero weights that the engine runs, or None if there are no such MACs."""
    macs = {True: 0, False: 0}
    nonzero: dict[Buffer, int] = {}
    for stage in executable.stages:
        weights, uses = _weights_and_uses(stage)
        if weights:
            if weights not in nonzero:
                nonzero[weights] = _nonzero(weights, constants)
            macs[stage.code == Code.ENGINE] += nonzero[weights] * uses
    total = sum(macs.values())
    return macs[True] / total if total else None


def _nonzero(weights: Buffer, constants: memoryview) -> int:
    """Count the weights that are not zero. Computed ones all count."""
    if weights.area != Area.CONSTANT:
        return weights.elements
    halves = np.frombuffer(constants[weights.offset : weights.offset + 2 * weights.elements], "<u2")
    return int(np.count_nonzero(halves & 0x7FFF))


def _pixels(buffer: Buffer) -> int:
    return buffer.size("W") * buffer.size("H")


def _engine_pixels(stage: Stage) -> int:
    """Return the pixels that a hardware stage computes, which is before any fused pool."""
    first = stage.params.descriptors[0]
    pooled = first.pool_size[0] * first.pool_size[1] if first.op == EngineOp.CONV_POOL else 1
    return _pixels(stage.buffers[first.output]) * pooled


def _weights_and_uses(stage: Stage) -> tuple[Buffer | None, int]:
    """Return a stage's weights, if it has any, and how many times it multiplies by each."""
    weights = stage.operand("b" if stage.code == Code.GEMM else "weights")
    if weights is None or len(stage.buffers) != len(stage.roles):
        return None, 0
    match stage.code:
        case Code.ENGINE:
            return weights, _engine_pixels(stage)
        case Code.GEMM:
            return weights, stage.buffers[-1].elements * stage.buffers[0].dims[0] // max(weights.elements, 1)
        case Code.FC:
            return weights, 1
        case Code.DECONV | Code.DEPTH_DECONV:
            return weights, _pixels(stage.buffers[0])
    return weights, _pixels(stage.buffers[1])
