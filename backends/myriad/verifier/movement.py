"""Rules for the software stages that move data."""

from __future__ import annotations

from math import prod

from ncc.backends.myriad.format import NCHW, Buffer, Code, DataType, Stage
from ncc.backends.myriad.format.params import PadMode, PermuteParams
from ncc.backends.myriad.verifier.findings import Audit
from ncc.backends.myriad.verifier.operands import (
    Rule,
    fp16_pair,
    is_channel_minor,
    is_plain,
    is_tight,
    require_axis,
    require_compact,
    require_dims,
    require_one_image,
)

FP16, U8, S32, FP32, _ = DataType


def _require_one_type(audit: Audit, source: Buffer, result: Buffer) -> None:
    audit.require(source.dtype == result.dtype, "types", "its output must have its input's type")


def _require_same_layout(audit: Audit, source: Buffer, result: Buffer) -> None:
    audit.require(source.order == result.order, "orders", "its output must have its input's order")
    require_dims(audit, result, source.dims)


def _replaced(dims: tuple[int, ...], axis: int, *sizes: int) -> tuple[int, ...]:
    return (*dims[:axis], *sizes, *dims[axis + 1 :])


def _require_squeezed_dims(audit: Audit, result: Buffer, dims: tuple[int, ...]) -> None:
    """A scalar has rank 1 in a blob, so a dim of 1 may come or go."""
    if [size for size in result.dims if size != 1] != [size for size in dims if size != 1]:
        require_dims(audit, result, dims)


def _copy(audit: Audit, stage: Stage) -> None:
    _require_one_type(audit, *stage.buffers)
    _require_same_layout(audit, *stage.buffers)


def _permute(audit: Audit, stage: Stage) -> None:
    source, result = stage.buffers
    rank = len(source.dims)
    sources = stage.params.sources[:rank]
    _require_one_type(audit, source, result)
    is_permutation = sorted(sources) == list(range(rank)) and stage.params == PermuteParams.of(sources)
    audit.require(is_permutation, "params", "it must name each dim once, and then -1")
    require_dims(audit, result, tuple(source.dims[dim] for dim in sources))
    audit.note(not 2 <= rank <= 5, "untested", "device tests cover ranks 2 to 5")


def _convert(audit: Audit, stage: Stage) -> None:
    source, result = stage.buffers
    params = stage.params
    is_known = (source.dtype, result.dtype) in audit.executable.format.conversions
    audit.require(is_known, "types", "there is no such conversion")
    _require_same_layout(audit, source, result)
    outer = range(2, len(source.dims))
    audit.require(is_tight(source, *outer) and is_tight(result, *outer), "gaps", "only its rows may be padded")
    is_neutral = (params.scale, params.bias) == (1, 0)
    audit.require(is_neutral or source.dtype in (U8, FP32), "params", "only U8 and FP32 inputs take a scale or bias")
    audit.require({params.from_detections, params.has_batch} <= {0, 1}, "params", "its flags must be 0 or 1")
    unbatched = result.dtype == FP32 and audit.executable.batch == 1
    audit.note(unbatched and params.has_batch, "params", "the vendor flags an FP32 output as batched only if it is")


def _pad(audit: Audit, stage: Stage) -> None:
    source, result = fp16_pair(audit, stage)
    require_one_image(audit, source, result)
    widths, mode = stage.params.widths, stage.params.mode
    audit.require(mode <= max(PadMode) and not any(widths[6:]), "params", "it pads C, H and W, in one of four modes")
    sides = list(zip(source.dims, widths[::2], widths[1::2]))
    require_dims(audit, result, tuple(map(sum, sides)))
    if mode in (PadMode.REFLECT, PadMode.SYMMETRIC):
        fits = all(max(pads) <= size - (mode == PadMode.REFLECT) for size, *pads in sides)
        audit.require(fits, "params", "it mirrors more than its input has")


def _tile(audit: Audit, stage: Stage) -> None:
    source, result = fp16_pair(audit, stage)
    axis, repeats = stage.params
    require_axis(audit, axis, source)
    require_dims(audit, result, _replaced(source.dims, axis, source.dims[axis] * repeats))
    audit.note(len(source.dims) > 6, "untested", "device tests cover ranks 1 to 6")


def _gather(audit: Audit, stage: Stage) -> None:
    source, result, indices = stage.buffers
    axis = stage.params.axis
    _require_one_type(audit, source, result)
    audit.require(indices.dtype in (S32, FP16), "types", "its indices must be S32 or FP16")
    audit.require(all(map(is_plain, stage.buffers)), "orders", "its buffers must be plain")
    require_compact(audit, *stage.buffers)
    require_axis(audit, axis, source)
    _require_squeezed_dims(audit, result, _replaced(source.dims, axis, *indices.dims))
    if (values := audit.values(indices)) is not None:
        audit.require(values.max() < source.dims[axis], "indices", "an index lies past the end of the axis")
        audit.avoid(values.min() < 0, "indices", "what the firmware does with a negative index is unknown")


def _strided_slice(audit: Audit, stage: Stage) -> None:
    source, *vectors, result = stage.buffers
    params = stage.params
    _require_one_type(audit, source, result)
    if stage.operand("steps") is None:
        vectors.pop()
    typed = source.dtype in (FP16, S32) and all(vector.dtype == S32 for vector in vectors)
    audit.require(typed, "types", "its data must be FP16 or S32, and its bounds S32")
    audit.require(is_plain(result), "orders", "its output must be plain")
    audit.avoid(not is_plain(source), "orders", "no device test slices data that is not plain")
    audit.note(len(source.dims) > 5, "untested", "device tests cover ranks 1 to 5")

    bounds = [values.ravel().tolist() for vector in vectors if (values := audit.values(vector)) is not None]
    if len(bounds) < len(vectors) or not is_plain(source) or any(params[2:]):
        return
    shape = list(source.shape)
    for axis, (size, begin, end, *step) in enumerate(zip(source.shape, *bounds)):
        audit.require(step != [0], "params", "a step is 0")
        used = (begin if params.begin_mask >> axis & 1 else None, end if params.end_mask >> axis & 1 else None)
        shape[axis] = len(range(size)[slice(*used, *step)])
    require_dims(audit, result, tuple(shape[::-1]))


def _upsampling(audit: Audit, stage: Stage) -> None:
    source, result = fp16_pair(audit, stage)
    p = stage.params
    audit.require(audit.chip.has_engine, "resources", "the vendor uses it only on Myriad X")
    audit.require(source.order == NCHW, "orders", "its data must be planar and of rank 4")
    require_one_image(audit, source)
    audit.require(result.strides[1] % 16 == 0, "gaps", "its output's rows must be a multiple of 16 bytes")
    pads = (p.pad_left, p.pad_right, p.pad_top, p.pad_bottom)
    flat = (p.factor_z, p.pad_front, p.pad_back) == (1, 0, 0)
    sound = flat and min(p.factor_x, p.factor_y) >= 1 and min(pads) >= 0 and max(pads) <= 14
    audit.require(sound, "params", "it works on H and W alone, with pads from 0 to 14")
    width, height, *rest = source.dims
    spread = (width - 1) * p.factor_x + 1 + sum(pads[:2]), (height - 1) * p.factor_y + 1 + sum(pads[2:])
    require_dims(audit, result, (*spread, *rest))


def _reorg_yolo(audit: Audit, stage: Stage) -> None:
    source, result = fp16_pair(audit, stage)
    stride = stage.params.stride
    require_one_image(audit, source, result)
    if is_channel_minor(source):
        require_compact(audit, source, result)
    folded = result.size("W") * stride, result.size("H") * stride, result.size("C")
    audit.require(
        folded == (source.size("W"), source.size("H"), source.size("C") * stride**2)
        and source.size("C") % stride**2 == 0,
        "shapes",
        "its output must have the stride folded from H and W into C",
    )
    audit.note(stride != 2, "untested", "device tests cover only stride 2")


def _hw_fc_relayout(audit: Audit, stage: Stage) -> None:
    source, result = fp16_pair(audit, stage)
    require_one_image(audit, source, result)
    audit.require(is_plain(source), "orders", "its data must be planar")
    audit.require(result.strides[1] % 16 == 0, "gaps", "its output's rows must be a multiple of 16 bytes")
    require_dims(audit, result, (1, 1, prod(source.dims), 1)[: len(result.dims)])


def _concat(audit: Audit, stage: Stage) -> None:
    *pieces, result = stage.buffers
    axis = stage.params.axis
    audit.require(len(pieces) == stage.params.input_count, "operands", "it has the wrong number of buffers")
    require_axis(audit, axis, result)
    for piece in pieces:
        _require_one_type(audit, piece, result)
        audit.require(piece.order == result.order, "orders", "its output must have its inputs' order")
        require_dims(audit, piece, _replaced(result.dims, axis, piece.dims[axis]))
    require_dims(audit, result, _replaced(result.dims, axis, sum(piece.dims[axis] for piece in pieces)))


def _broadcast(audit: Audit, stage: Stage) -> None:
    source, *vectors, result = stage.buffers
    _require_one_type(audit, source, result)
    audit.require(all(vector.dtype == S32 for vector in vectors), "types", "its shape and axes must be S32")
    audit.require(0 <= stage.params.mode <= 2, "params", "there is no such mode")


RULES: dict[int, Rule] = {
    Code.NONE: lambda audit, stage: None,
    Code.COPY: _copy,
    Code.PERMUTE: _permute,
    Code.CONVERT: _convert,
    Code.PAD: _pad,
    Code.TILE: _tile,
    Code.GATHER: _gather,
    Code.STRIDED_SLICE: _strided_slice,
    Code.UPSAMPLING: _upsampling,
    Code.REORG_YOLO: _reorg_yolo,
    Code.HW_FC_RELAYOUT: _hw_fc_relayout,
    Code.CONCAT: _concat,
    Code.BROADCAST: _broadcast,
}
