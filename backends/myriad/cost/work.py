"""The work in a blob, counted from its stages alone. Benchmarks and the latency model both start from these counts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ncc.backends.myriad.cost import YARDSTICK, conv_cycles, element_weight
from ncc.backends.myriad.format import Area, Buffer, Code, EngineOp, Executable, Stage

TRANSCENDENTAL_WEIGHT = element_weight(Code.EXP)
TRANSCENDENTAL_CODES = frozenset(code for code in Code if element_weight(code) == TRANSCENDENTAL_WEIGHT)
# No published timing covers these. The weight is set so that leaving the engine earns no reward.
_DEPTHWISE = frozenset({Code.DEPTH_CONV, Code.DEPTH_DECONV})
_DEPTHWISE_WEIGHT = 8


class StageCounts(NamedTuple):
    """The work of one listed stage together with its guest."""

    cycles: int  # the engine's model cycles
    ddr_bytes: int
    elements: int  # of a software stage, doubled where each takes a transcendental function
    macs: int  # of a software stage, weighted where it is depthwise
    shaves: int

    @property
    def yardstick_seconds(self) -> float:
        shaves = max(self.shaves, 1)
        return YARDSTICK.seconds(self.cycles, self.ddr_bytes, self.elements / shaves, self.macs / shaves)


class Counts(NamedTuple):
    """The totals are for one inference, which runs the stages once for each batch item."""

    stages: tuple[StageCounts, ...]
    cycles: int
    ddr_bytes: int
    yardstick_ms: float


def count(executable: Executable) -> Counts:
    stages = tuple(map(count_stage, executable.stages))
    return Counts(
        stages,
        executable.batch * sum(stage.cycles for stage in stages),
        executable.batch * sum(stage.ddr_bytes for stage in stages),
        executable.batch * sum(stage.yardstick_seconds for stage in stages) * 1e3,
    )


def count_stage(stage: Stage) -> StageCounts:
    cycles = ddr_bytes = elements = macs = 0
    for part in stage.parts:
        ddr_bytes += bytes_in_ddr(*part.buffers)
        if part.code == Code.ENGINE:
            cycles += _engine_cycles(part)
        else:
            largest = max((buffer.elements for buffer in part.buffers[:2]), default=0)
            elements += largest * element_weight(part.code)
            weights, uses = _weights_and_uses(part)
            if weights:
                macs += weights.elements * uses * (_DEPTHWISE_WEIGHT if part.code in _DEPTHWISE else 1)
    return StageCounts(cycles, ddr_bytes, elements, macs, stage.shaves)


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


def _engine_cycles(stage: Stage) -> int:
    descriptors = stage.params.descriptors
    first = descriptors[0]
    taps = first.kernel_x * first.kernel_y
    if first.op == EngineOp.POOL:
        return len(descriptors) * taps * _engine_pixels(stage)
    inputs = stage.buffers[first.input].size("C")
    return conv_cycles(min(first.mode, 4), inputs, taps, len(descriptors)) * _engine_pixels(stage)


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
