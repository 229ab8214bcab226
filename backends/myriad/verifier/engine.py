"""Rules for the hardware stage. Sizes are those of the tile that the stage names, without padding."""

from __future__ import annotations

from typing import Any

import numpy as np

from ncc.backends.myriad.format import (
    NCHW,
    PAD_LEFT,
    PAD_ZEROS,
    PLAIN_RELU,
    Area,
    Buffer,
    EngineDescriptor,
    EngineOp,
    PoolType,
    Stage,
    align,
)
from ncc.backends.myriad.verifier.findings import Audit
from ncc.backends.myriad.verifier.operands import require_constant, require_dims, require_finite, require_fp16
from ncc.backends.myriad.verifier.resources import ENGINE_ALIGNMENT

_LINE_BUFFER_BYTES = 128 * 1024
_MULTIPLIERS = 256  # also the coefficients that a lane can store
_OUTPUT_GROUP = 8
_POOL_MODE = 4
_TESTED_LEAK = 10


def check(audit: Audit, stage: Stage) -> None:
    d: EngineDescriptor = stage.params.descriptors[0]
    audit.require(d.op != EngineOp.FC, "engine-descriptors", "the vendor writes no FC descriptor")
    indices = [index for index in (d.input, d.weights, d.biases, d.scales, d.output) if index >= 0]
    audit.require(
        indices == list(range(len(indices))) and min(d.input, d.output) >= 0,
        "engine-descriptors",
        "its buffers must be input, weights, biases, scales and output, in that order",
    )
    source, result = stage.buffers[0], stage.buffers[-1]
    _check_images(audit, d, source, result)

    width, height, channels, _ = source.dims
    audit.require(
        1 <= d.kernel_x <= 15 and 1 <= d.kernel_y <= 15 and 1 <= d.stride <= 8 and d.mode <= 4,
        "engine-kernel",
        "kernel sides end at 15, the stride at 8 and the mode at 4",
    )
    audit.require(max(width, height) <= 4096 and channels <= 2048, "engine-size", "a tile ends at 2048x4096x4096")
    _check_descriptors(audit, stage.params.descriptors, result)
    _check_activation(audit, d)
    if d.op == EngineOp.POOL:
        _check_pool(audit, d, source, result)
    else:
        _check_convolution(audit, d, stage)


def weighted_channels(audit: Audit, weights: Buffer) -> np.ndarray[Any, Any]:
    """Return, for each input channel, whether any of its weights is not zero."""
    groups, channels = weights.shape[:2]
    halves = np.frombuffer(audit.constants, "<u2", weights.elements, weights.offset).reshape(groups, -1)
    merged = np.bitwise_or.reduce(halves, axis=0).reshape(channels, -1)
    return np.bitwise_or.reduce(merged, axis=1) & 0x7FFF != 0


def _check_images(audit: Audit, d: EngineDescriptor, source: Buffer, result: Buffer) -> None:
    require_fp16(audit, source, result)
    for image in (source, result):
        audit.require(image.order == NCHW, "orders", "its input and output must be planar and of rank 4")
        _, row, plane, item = image.strides
        aligned = (image.offset | row | plane) % ENGINE_ALIGNMENT == 0
        audit.require(aligned, "engine-alignment", "buffers, rows and planes must start at multiples of 16 bytes")
        stacked = d.op == EngineOp.POOL and item == plane * image.dims[2]
        audit.require(image.dims[3] == 1 or stacked, "batch", "only a pool takes a batch, with no gap between items")
    readable = source.area in (Area.INPUT, Area.BSS, Area.CMX)
    audit.require(readable, "engine-memory", "its input must be in the input area, BSS or CMX")
    if result.area != Area.CMX:
        shape = (source.dims[:3], result.dims[2], d.kernel_x, d.kernel_y, d.stride, d.pad)
        excepted = shape == ((13, 13, 352), 1024, 3, 3, 1, PAD_ZEROS) and (source.area, result.area) == (
            Area.CMX,
            Area.BSS,
        )
        audit.require(excepted, "engine-memory", "its output must be in CMX")
        audit.avoid(True, "engine-memory", "it writes BSS, as the vendor does for this one hard-coded shape")


def _check_descriptors(audit: Audit, descriptors: tuple[EngineDescriptor, ...], result: Buffer) -> None:
    first = descriptors[0]
    audit.require(first.reuse == (0, 0), "engine-descriptors", "the meaning of the reuse flags is unknown")
    group, most = 16 if first.op == EngineOp.POOL else _OUTPUT_GROUP, _MULTIPLIERS >> first.mode
    head, tail = first[:2], first[4:]  # every field but the two that select channels
    audit.require(
        all(d[:2] == head and d[4:] == tail for d in descriptors),
        "engine-descriptors",
        "its descriptors must be equal but for their channels",
    )
    starts = [d.first_channel for d in descriptors]
    ends = [d.first_channel + d.channel_count for d in descriptors]
    audit.require(
        [*starts, result.dims[2] * result.dims[3]] == [0, *ends]
        and all(start % group == 0 and 0 < end - start <= most for start, end in zip(starts, ends)),
        "engine-descriptors",
        "its descriptors must cover the output channels in order, in aligned runs that the mode can hold",
    )


def _check_activation(audit: Audit, d: EngineDescriptor) -> None:
    rule = "engine-activation"
    audit.require(d.relu is None or d.clamp is None, rule, "it has both ReLU and a clamp")
    if d.clamp is not None:
        audit.require(d.op != EngineOp.POOL and d.clamp >= 0, rule, "only a convolution clamps, to a maximum above 0")
    if d.relu not in (None, PLAIN_RELU):
        threshold, below, above = d.relu
        leaky = d.op != EngineOp.POOL and (threshold, below) == (0, 1) and above >= 1
        audit.require(leaky and (d.scales >= 0 or above == 1), rule, "a leaky ReLU is 0, 1, n on a scaled convolution")
        audit.note(above > _TESTED_LEAK, rule, "device tests cover no slope below 1/10")


def _output_size(d: EngineDescriptor, source: Buffer) -> tuple[int, int]:
    left, right, top, bottom = d.pads()
    return (
        (source.dims[0] + left + right - d.kernel_x) // d.stride + 1,
        (source.dims[1] + top + bottom - d.kernel_y) // d.stride + 1,
    )


def _lines(width: int, channels: int) -> int:
    return _LINE_BUFFER_BYTES // (channels * align(2 * width, ENGINE_ALIGNMENT))


def _check_line_buffer(audit: Audit, d: EngineDescriptor, source: Buffer, channels: int) -> None:
    width, height = source.dims[:2]
    needed = min(d.kernel_y + d.stride + 2 + (width <= 8), height)
    audit.require(_lines(width, channels) >= needed, "engine-line-buffer", "the line buffer holds too few of its rows")


def _check_convolution(audit: Audit, d: EngineDescriptor, stage: Stage) -> None:
    source, *constants, result = stage.buffers
    width, height, channels, _ = source.dims
    outputs, lanes, taps = result.dims[2], 1 << d.mode, d.kernel_x * d.kernel_y
    audit.require(d.pad in (None, PAD_ZEROS), "engine-padding", "a convolution pads only with zeros")
    audit.require(channels % lanes == 0, "engine-lanes", "its input channels must be a multiple of the mode's lanes")
    audit.require(channels // lanes * taps <= _MULTIPLIERS, "engine-coefficients", "a lane holds 256 coefficients")
    _check_line_buffer(audit, d, source, channels)

    audit.require(d.weights >= 0, "operands", "a convolution needs weights")
    for index, constant in enumerate(constants, 1):
        require_constant(audit, constant, ENGINE_ALIGNMENT)
        if index == d.weights:
            audit.require(constant.order == NCHW, "orders", "its weights must be plain and of rank 4")
            require_dims(audit, constant, (_OUTPUT_GROUP, taps, channels, -(-outputs // _OUTPUT_GROUP)))
        else:
            require_dims(audit, constant, (align(outputs, _OUTPUT_GROUP),))
        require_finite(audit, constant, normal=index != d.biases)

    if width > 507 and 1 < height < 64:
        is_picture = channels == align(3, lanes) and not weighted_channels(audit, constants[0])[3:].any()
        audit.require(is_picture, "engine-wide-tile", "a tile over 507 wide and under 64 high needs 3 channels")

    out_width, out_height = _output_size(d, source)
    if d.op == EngineOp.CONV_POOL:
        out_width, out_height = out_width // 2, out_height // 2
        _check_fused_pool(audit, d, source)
    require_dims(audit, result, (out_width, out_height, outputs, 1))


def _check_fused_pool(audit: Audit, d: EngineDescriptor, source: Buffer) -> None:
    rule = "engine-fused-pool"
    width, height, channels, _ = source.dims
    shape = (d.kernel_x, d.kernel_y, d.stride, d.pad, d.pool_size)
    audit.require(shape == (3, 3, 1, PAD_ZEROS, (2, 2)), rule, "only a 2x2 pool after a padded 3x3 at stride 1 fuses")
    audit.require(
        height % 2 == 0 and width % 4 == 0 and min(width, height) > 4,
        rule,
        "the height must be even, the width a multiple of 4, and both above 4",
    )
    if _lines(width, align(channels, 16)) < 7:
        audit.require(not 16 < channels <= 128, rule, "the line buffer holds fewer than 7 of its rows")
        audit.note(True, rule, "the line buffer holds fewer than 7 of its rows, which fails at 17 to 128 channels")


def _check_pool(audit: Audit, d: EngineDescriptor, source: Buffer, result: Buffer) -> None:
    width, height = source.dims[:2]
    is_average = d.pool_type == PoolType.AVERAGE
    audit.require(d.mode == _POOL_MODE, "engine-descriptors", "a pool runs in mode 4")
    audit.require(max(d.weights, d.biases, d.scales) < 0, "operands", "a pool has no weights, biases or scales")
    audit.require(
        d.pad is None or (d.pad == PAD_ZEROS if is_average else 0 < d.pad < 2 * PAD_LEFT),
        "engine-padding",
        "an average pads with zeros, and a maximum repeats the edge",
    )
    require_dims(audit, result, (*_output_size(d, source), *source.dims[2:]))
    _check_line_buffer(audit, d, source, 16)
    audit.require(height >= d.kernel_y, "engine-line-buffer", "a pool's tile must be as high as its kernel")

    left, _, top, _ = d.pads()
    tile_bytes = align(2 * width, ENGINE_ALIGNMENT) * (height + d.kernel_y - 2)
    if (result.dims[1] - 1) * d.stride + d.kernel_y - top > height:
        audit.require(tile_bytes <= 2048, "engine-padded-pool", "a tile padded below ends at 2048 bytes a channel")
    elif left or (result.dims[0] - 1) * d.stride + d.kernel_x > width:
        audit.require(tile_bytes <= 4096, "engine-padded-pool", "a tile padded at a side ends at 4096 bytes a channel")
    _check_faulty_pools(audit, d, source)


def _check_faulty_pools(audit: Audit, d: EngineDescriptor, source: Buffer) -> None:
    """The vendor judges these on the whole layer, of which a blob shows only tiles."""
    rule = "engine-faulty-pool"
    width, height = source.dims[:2]
    window = (d.kernel_x, d.kernel_y, d.stride)
    has_even_side = d.kernel_x % 2 == 0 or d.kernel_y % 2 == 0
    is_average = d.pool_type == PoolType.AVERAGE
    if is_average:
        faulty = window[:2] == (1, 1) or window in ((3, 3, 2), (5, 5, 3))
        audit.require(not faulty, rule, "averages of 1x1, 3x3 at stride 2 and 5x5 at stride 3 fail or hang")
    else:
        audit.avoid((*window, width, height) == (2, 2, 2, 382, 214), rule, "this pool hangs under load")
    audit.note(has_even_side and (width > 1000 or height > 700), rule, "the SHAVEs run so large a pool faster")

    left, _, top, _ = d.pads()
    for size, kernel, before in ((width, d.kernel_x, left), (height, d.kernel_y, top)):
        if size % 2 and (has_even_side if is_average else kernel % 2 == 0):
            # Cutting an even layer at an even kernel and stride gives even tiles, so then the layer itself is odd.
            is_certain = kernel % 2 == d.stride % 2 == before == 0
            (audit.avoid if is_certain else audit.note)(True, rule, "an even kernel fails on a layer of odd size")
