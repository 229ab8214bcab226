"""Names for the traits of a blob's stages on which the firmware and the simulator could disagree."""

from __future__ import annotations

from collections.abc import Iterator

from ncc.backends.myriad.format import (
    ELTWISE_CODES,
    NHWC,
    PLAIN_RELU,
    Area,
    Code,
    DataType,
    EngineOp,
    Executable,
    PoolType,
    Stage,
    stage_name,
)
from ncc.backends.myriad.format import params as p


def forms_of(executable: Executable) -> set[str]:
    forms: set[str] = set()
    for stage in executable.stages:
        for part in stage.parts:
            forms |= {part.name, *(f"{part.name} {trait}" for trait in _traits(part))}
        if stage.guest:
            forms.add(f"ENGINE beside {stage.guest.name}")
    return forms


def _traits(stage: Stage) -> Iterator[str]:
    params, source, result = stage.params, stage.reads[0], stage.writes[0]
    if stage.code == Code.ENGINE:
        yield from _engine_traits(stage)
        return
    if source.order == NHWC:
        yield "channel-minor"
    if stage.code == Code.CONVERT:
        yield f"{source.dtype.name} to {result.dtype.name}"
    elif source.dtype != DataType.FP16:
        yield f"on {source.dtype.name}"
    if stage.code in ELTWISE_CODES and params.post_op != p.NO_POST_OP:
        yield f"then {stage_name(params.post_op)}"
    match params:
        case p.PadParams():
            yield p.PadMode(params.mode).name.lower()
        case p.ResampleParams() | p.InterpParams() | p.ShortResampleParams() | p.ShortInterpParams():
            yield p.Coordinates(params.coordinates).name.lower()
        case p.RoundParams():
            yield "ties away" if params.ties_away else "ties to even"
        case p.TopKParams():
            yield f"{'smallest' if params.mode else 'largest'} {'indices' if params.has_indices else 'values'}"
        case p.ConvParams() if max(params.dilation_x, params.dilation_y) > 1:
            yield "dilated"
        case p.PoolParams() if not params.exclude_pad:
            yield "counting pads"


def _engine_traits(stage: Stage) -> Iterator[str]:
    first = stage.params.descriptors[0]
    source = stage.buffers[first.input]
    yield f"reading {source.area.name}"
    if source.area != Area.INPUT and source.strides[2] > source.strides[1] * source.dims[1]:
        yield "reading a band"
    kind = f"{PoolType(first.pool_type).name}_POOL" if first.op == EngineOp.POOL else EngineOp(first.op).name
    yield f"{kind} {'unpadded' if first.pad is None else 'padded'}"
    yield f"{kind} {'strided' if first.stride > 1 else 'at stride 1'}"
    if len(stage.params.descriptors) > 1:
        yield f"{kind} of several descriptors"
    if first.op == EngineOp.POOL:
        return
    yield f"mode {first.mode}"
    if first.relu:
        yield f"{kind} {'relu' if first.relu == PLAIN_RELU else 'leaky relu'}"
    if first.clamp is not None:
        yield f"{kind} clamp"
    yield "with biases" if first.biases >= 0 else "without biases"
    yield "with scales" if first.scales >= 0 else "without scales"
