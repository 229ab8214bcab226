"""Stages that move or convert data."""

from typing import Any

import numpy as np

from ncc.backends.myriad.format import Area, Code, DataType
from ncc.backends.myriad.format.params import PadMode, PermuteParams
from ncc.compiler.errors import BlobError
from ncc.runtime.simulator.budget import Array, require
from ncc.runtime.simulator.operands import (
    ANY_TYPE,
    FP16,
    S32,
    Operands,
    Preparer,
    broadcast_shape,
    numpy_axis,
    widen,
    with_size,
)

_CONVERSIONS = {"U8 to FP16", "FP32 to FP16", "S32 to FP16", "FP16 to FP32", "FP16 to S32", "S32 to U8"}


def _like_input(op: Operands) -> tuple[DataType]:
    return (op.buffer("input").dtype,)


def _copy(op: Operands) -> None:
    x, out = op.pair(ANY_TYPE)
    op.write(out, x.shape, lambda: x)


def _permute(op: Operands) -> None:
    x = op.view("input", ANY_TYPE)
    sources = op.params.sources[: x.ndim]
    is_permutation = sorted(sources) == list(range(x.ndim)) and op.params == PermuteParams.of(sources)
    require(is_permutation, f"its parameters are no permutation of {x.ndim} dims")
    moved = x.transpose([numpy_axis(source, x) for source in reversed(sources)])
    op.write(op.view("output", _like_input(op)), moved.shape, lambda: moved)


def _convert(op: Operands) -> None:
    source, target = op.buffer("input"), op.buffer("output")
    conversion = f"{source.dtype.name} to {target.dtype.name}"
    require(conversion in _CONVERSIONS, f"the firmware does not convert {conversion}")
    require(source.order == target.order, "its input and output differ in order")
    x, out = op.view("input", ANY_TYPE), op.view("output", ANY_TYPE)
    scale, bias = op.params.scale, op.params.bias
    if (scale, bias) != (1, 0):
        require(source.dtype in (DataType.U8, DataType.FP32), f"it cannot scale {source.dtype.name}")
        op.write(out, x.shape, lambda: x.astype(np.float32) * scale + bias)
    elif target.dtype == DataType.S32:  # processors differ in what they make of NaN and infinity
        op.write(out, x.shape, lambda: np.where(np.isfinite(x), widen(x), -(2**31)))
    else:
        op.write(out, x.shape, lambda: x)


def _pad(op: Operands) -> None:
    x, out = op.pair()
    words, value, mode = op.params
    require(x.ndim in (3, 4) and not any(words[2 * x.ndim :]), "it pads only the dims of a tensor of rank 3 or 4")
    require(mode <= max(PadMode), f"its mode {mode} is unknown")
    widths = list(zip(words[::2], words[1::2]))[: x.ndim][::-1]
    shape = [before + size + after for size, (before, after) in zip(x.shape, widths)]
    inside = tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, widths))
    numpy_mode: Any = PadMode(mode).name.lower()

    def surround() -> Array:
        padded = np.full(shape, value, x.dtype)
        padded[inside] = x
        return padded

    op.write(out, shape, surround if mode == PadMode.CONSTANT else lambda: np.pad(x, widths, numpy_mode))


def _tile(op: Operands) -> None:
    x, out = op.pair(FP16 + S32)
    axis, repeats = numpy_axis(op.params.axis, x), op.params.repeats
    counts = with_size([1] * x.ndim, axis, repeats)
    op.write(out, with_size(x.shape, axis, x.shape[axis] * repeats), lambda: np.tile(x, counts))


def _gather(op: Operands) -> None:
    x, indices = op.view("input", ANY_TYPE), op.view("indices", FP16 + S32)
    out = op.view("output", _like_input(op))
    axis = numpy_axis(op.params.axis, x)
    is_scalar = indices.shape == (1,) and out.ndim < x.ndim  # the format has no rank 0
    shape = x.shape[:axis] + (() if is_scalar else indices.shape) + x.shape[axis + 1 :]

    def compute() -> Array:
        positions = widen(indices)
        require(((positions >= 0) & (positions < x.shape[axis])).all(), f"an index is outside [0, {x.shape[axis]})")
        return x.take(positions.astype(np.intp), axis).reshape(shape)

    op.write(out, shape, compute)


def _strided_slice(op: Operands) -> None:
    x, masks = op.plain("input", FP16 + S32), op.params
    begins, ends = op.integers("begins"), op.integers("ends")
    steps = op.integers("steps") if op.has("steps") else [1] * len(begins)
    require(len(begins) == len(ends) == len(steps), "its begins, ends and steps differ in length")
    index: list[Any] = []
    for position, (begin, end, step) in enumerate(zip(begins, ends, steps)):
        bit = 1 << position
        if masks.ellipsis_mask & bit:
            index.append(...)
        elif masks.new_axis_mask & bit:
            index.append(None)
        elif masks.shrink_axis_mask & bit:
            index.append(begin)
        else:
            index.append(slice(begin if masks.begin_mask & bit else None, end if masks.end_mask & bit else None, step))
    try:
        window = np.atleast_1d(x[(*index, *[...] * (... not in index))])  # the ellipsis keeps a scalar a view
    except (IndexError, ValueError) as error:
        raise BlobError(f"its slice is impossible: {error}") from None
    op.write(op.view("output", _like_input(op)), window.shape, lambda: window)


def _upsampling(op: Operands) -> None:
    x, out = op.images()
    p = op.params
    require(min(p[:2]) >= 1 and min(p) >= 0, "a factor or a pad is out of range")
    require((p.factor_z, p.pad_front, p.pad_back) == (1, 0, 0), "it cannot spread channels")
    bottom = p.pad_top + (x.shape[1] - 1) * p.factor_y + 1
    right = p.pad_left + (x.shape[2] - 1) * p.factor_x + 1
    shape = (len(x), bottom + p.pad_bottom, right + p.pad_right)

    def compute() -> Array:
        spread = np.zeros(shape, x.dtype)
        spread[:, p.pad_top : bottom : p.factor_y, p.pad_left : right : p.factor_x] = x
        return spread

    op.write(out, shape, compute)


def _reorg_yolo(op: Operands) -> None:
    x, out = op.images()
    (channels, height, width), s = x.shape, op.params.stride
    require(s >= 1 and not (channels % s**2 or height % s or width % s), f"its stride {s} does not divide its input")
    shape = (channels * s * s, height // s, width // s)
    op.write(out, shape, lambda: x.reshape(-1, height, s, width, s).transpose(2, 4, 0, 1, 3).reshape(shape))


def _fc_relayout(op: Operands) -> None:
    x, out = op.images()
    op.write(out, (x.size, 1, 1), lambda: x.reshape(-1, 1, 1))


def _concat(op: Operands) -> None:
    out, result = op.view("output", ANY_TYPE), op.buffer("output")
    axis = numpy_axis(op.params.axis, out)
    pieces = []
    for buffer in op.stage.buffers[:-1]:
        require(buffer.area != Area.NONE and buffer[:2] == result[:2], "an input differs in type or order")
        op.budget.spend(loops=4)
        pieces.append(op.view_of(buffer))
    require(all(with_size(p.shape, axis, out.shape[axis]) == out.shape for p in pieces), "its inputs do not line up")
    shape = with_size(out.shape, axis, sum(piece.shape[axis] for piece in pieces))
    op.write(out, shape, lambda: np.concatenate(pieces, axis))


def _broadcast(op: Operands) -> None:
    x, out = op.plain("input", ANY_TYPE), op.plain("output", _like_input(op))
    mode, shape = op.params.mode, tuple(op.integers("shape"))
    require(mode in (0, 1, 2), f"its mode {mode} is unknown")
    if mode == 1:
        axes = op.integers("axes")
        require(len(axes) == x.ndim and axes == sorted(set(axes) & set(range(out.ndim))), "its axis map is impossible")
        x = x[tuple(slice(None) if axis in axes else None for axis in range(out.ndim))]
    joint = broadcast_shape(x.shape, shape)
    require(mode == 2 or joint == shape, f"its input does not broadcast to {shape}")
    op.write(out, joint, lambda: np.broadcast_to(x, joint))


PREPARERS: dict[int, Preparer] = {
    Code.NONE: lambda op: None,
    Code.COPY: _copy,
    Code.PERMUTE: _permute,
    Code.CONVERT: _convert,
    Code.PAD: _pad,
    Code.TILE: _tile,
    Code.GATHER: _gather,
    Code.STRIDED_SLICE: _strided_slice,
    Code.UPSAMPLING: _upsampling,
    Code.REORG_YOLO: _reorg_yolo,
    Code.HW_FC_RELAYOUT: _fc_relayout,
    Code.CONCAT: _concat,
    Code.BROADCAST: _broadcast,
}
