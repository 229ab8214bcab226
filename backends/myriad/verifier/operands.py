"""Rules for the buffers of every stage, and checks that the rules of several stages share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from ncc.backends.myriad.format import (
    CHW,
    ELTWISE_CODES,
    HWC,
    NCHW,
    NHWC,
    TENSOR_ALIGNMENT,
    WRITTEN_ROLES,
    Area,
    Buffer,
    Code,
    DataType,
    Stage,
    is_valid_order,
    plain_order,
)
from ncc.backends.myriad.format.container import SIZE_LIMIT_BYTES
from ncc.backends.myriad.verifier.findings import Audit

Rule = Callable[[Audit, Stage], None]

_MAY_BE_ABSENT: dict[int, tuple[str, ...]] = {
    **dict.fromkeys(ELTWISE_CODES, ("b", "c")),
    Code.STRIDED_SLICE: ("steps",),
    Code.SCRELU: ("scales", "biases"),
    Code.CTC_GREEDY_DECODER: ("output_counts",),
}
_READ_ONLY = (Area.INPUT, Area.CONSTANT)
_CONSTANT_TYPES = (DataType.FP16, DataType.S32)
_SCAN_ELEMENTS = 1 << 16  # small enough to stay in the processor's cache between passes
_HALF_INFINITY = 0x7C00
_HALF_LEAST_NORMAL = 0x0400


def check(audit: Audit, stage: Stage) -> None:
    roles = stage.roles
    audit.require(len(roles) == len(stage.buffers), "operands", "it has the wrong number of buffers")
    for role, buffer in zip(roles, stage.buffers):
        if buffer not in audit.sound:
            if buffer.area == Area.NONE:
                _check_absence(audit, stage, role, buffer)
                continue
            _check_place(audit, buffer)
            audit.sound.add(buffer)
        if role in WRITTEN_ROLES:
            audit.require(buffer.area not in _READ_ONLY, "read-only", "it writes to an input or a constant")


def _check_absence(audit: Audit, stage: Stage, role: str, buffer: Buffer) -> None:
    audit.require(role in _MAY_BE_ABSENT.get(stage.code, ()), "operands", f"its {role} cannot be absent")
    is_usual = buffer == audit.executable.format.absent(stage)
    audit.require(is_usual, "operands", "an absent buffer must be one FP16 at offset 0, of its format's rank")


def _check_place(audit: Audit, buffer: Buffer) -> None:
    dtype, order, dims, strides, area, offset, _, _ = buffer
    span = _span(dtype, order, dims, strides)
    audit.require(span, "strides", "a buffer's order code, dims and strides must describe nested, dense rows")
    audit.require(offset % strides[0] == 0, "strides", "an offset must be a multiple of the element size")
    audit.require(offset + span <= _room(audit, buffer), "bounds", "a buffer runs past the end of its area or port")
    audit.require(dtype in _CONSTANT_TYPES or area != Area.CONSTANT, "types", "constants must be FP16 or S32")


def check_dims_tables(audit: Audit, stage: Stage) -> None:
    for table in filter(None, (buffer.dims_table for buffer in stage.buffers)):
        fits = table.offset % 4 == 0 and table.end <= _room(audit, table)
        audit.require(fits, "bounds", "a table of run-time dims is not aligned, or runs past the end of its area")


@lru_cache(maxsize=4096)
def _span(dtype: DataType, order: int, dims: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """Return the bytes from a buffer's first element through its last, or 0 if it breaks the stride rules."""
    sound = (
        is_valid_order(order, len(dims))
        and min(dims) >= 1
        and strides[0] == dtype.itemsize
        and strides[-1] < SIZE_LIMIT_BYTES
        and all(
            outer >= inner * dim and outer % strides[0] == 0 for outer, inner, dim in zip(strides[1:], strides, dims)
        )
    )
    return Buffer(dtype, order, dims, strides, Area.NONE, 0).end if sound else 0


def _room(audit: Audit, buffer: Buffer) -> int:
    executable = audit.executable
    if buffer.area in audit.area_bytes:
        return audit.area_bytes[buffer.area]
    return (executable.inputs if buffer.area == Area.INPUT else executable.outputs)[buffer.port].size_bytes


def is_tight(buffer: Buffer, *dims: int) -> bool:
    """Whether no gap comes before any of these stored dims. A dim past the rank has none."""
    return all(buffer.strides[i] == buffer.strides[i - 1] * buffer.dims[i - 1] for i in dims if i < len(buffer.dims))


def is_plain(buffer: Buffer) -> bool:
    return buffer.order == plain_order(len(buffer.dims))


def is_channel_minor(buffer: Buffer) -> bool:
    return buffer.order & 0xF == 3


def broadcasts(result: Sequence[int], *inputs: Sequence[int]) -> bool:
    """Whether the inputs' dims broadcast to exactly the result's. An input of lower rank lacks the outer dims."""
    columns = zip(result, *((*dims, *[1] * len(result)) for dims in inputs))
    return all(size in sizes and set(sizes) <= {size, 1} for size, *sizes in columns)


def require_fp16(audit: Audit, *buffers: Buffer) -> None:
    for buffer in buffers:
        audit.require(buffer.dtype == DataType.FP16, "types", "its data must be FP16")


def require_s32(audit: Audit, *buffers: Buffer) -> None:
    audit.require(all(buffer.dtype == DataType.S32 for buffer in buffers), "types", "its integers must be S32")


def require_plain_and_compact(audit: Audit, *buffers: Buffer) -> None:
    audit.require(all(map(is_plain, buffers)), "orders", "its buffers must be plain")
    require_compact(audit, *buffers)


def require_temporary(audit: Audit, buffer: Buffer, size_bytes: int) -> None:
    suits = buffer.area == Area.BSS and len(buffer.dims) == 1 and buffer.end - buffer.offset >= size_bytes
    audit.require(suits, "temporary", f"its scratch must be a vector of at least {size_bytes:,} bytes, in BSS")


def require_scratch_type(audit: Audit, buffer: Buffer) -> None:
    dtype = audit.executable.format.temporary_type
    audit.require((buffer.dtype, buffer.area) == (dtype, Area.BSS), "types", f"its scratch is {dtype.name}, in BSS")


def require_compact(audit: Audit, *buffers: Buffer) -> None:
    audit.require(all(buffer.is_compact for buffer in buffers), "gaps", "its data must be compact")


def require_dims(audit: Audit, buffer: Buffer, dims: tuple[int, ...]) -> None:
    if buffer.dims != dims:
        audit.require(False, "shapes", f"a buffer's shape must be {'x'.join(map(str, dims[::-1]))}")


def require_axis(audit: Audit, axis: int, buffer: Buffer) -> None:
    audit.require(0 <= axis < len(buffer.dims), "params", "its axis is not one of its input's dims")


def fp16_pair(audit: Audit, stage: Stage) -> tuple[Buffer, Buffer]:
    """Return the input and the output of a stage that keeps the default: FP16, and one order code."""
    source, result = stage.buffers[:2]
    require_fp16(audit, source, result)
    audit.require(source.order == result.order, "orders", "its output must have its input's order")
    return source, result


def same_shape_pair(audit: Audit, stage: Stage) -> tuple[Buffer, Buffer]:
    source, result = fp16_pair(audit, stage)
    require_dims(audit, result, source.dims)
    return source, result


def require_one_image(audit: Audit, *buffers: Buffer, interleaved: bool = True) -> None:
    for buffer in buffers:
        known = len(buffer.dims) in (3, 4) if interleaved else buffer.order in (NCHW, NHWC, CHW, HWC)
        audit.require(known, "orders", "its data must be an image of rank 3 or 4, in an order that it takes")
        audit.require(buffer.size("N") == 1, "batch", "it takes one batch item at a time")


def require_constant(audit: Audit, buffer: Buffer, alignment: int = TENSOR_ALIGNMENT) -> None:
    placed = buffer.area == Area.CONSTANT and buffer.is_compact and buffer.offset % alignment == 0
    audit.require(placed, "constants", "weights and vectors must be compact, aligned constants")
    require_fp16(audit, buffer)


def require_finite(audit: Audit, buffer: Buffer, *, normal: bool = False) -> None:
    """Scan a compact FP16 constant, once however many stages use it. `normal` forbids subnormal values too."""
    if (buffer, normal) in audit.scanned:
        return
    audit.scanned.add((buffer, normal))
    halves = np.frombuffer(audit.constants, "<u2", buffer.elements, buffer.offset)
    for start in range(0, len(halves), _SCAN_ELEMENTS):
        magnitudes = halves[start : start + _SCAN_ELEMENTS] & 0x7FFF
        audit.require(magnitudes.max() < _HALF_INFINITY, "weight-values", "a weight is infinite or NaN")
        if normal:
            magnitudes -= 1  # zero wraps round to the top
            audit.require(magnitudes.min() >= _HALF_LEAST_NORMAL - 1, "weight-values", "a weight is subnormal")
