"""Convolutions as sums over parts of their input channels.

The engine's coefficient store and line buffer limit the inputs of a stage. Fewer also allow a mode with fewer lanes,
which pays the toll less often, and the sum of each part but the last runs beside the next.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np

from ncc.backends.myriad.cost.biases import BAND_BYTES, SECONDS_PER_OPERAND_BYTE
from ncc.backends.myriad.engine.axes import spans
from ncc.backends.myriad.engine.geometry import ConvGeometry, most_inputs
from ncc.backends.myriad.engine.limits import COEFFICIENT_STORE
from ncc.backends.myriad.engine.tile_prices import Tail
from ncc.backends.myriad.engine.tiling import TYPICAL, can_tile, tiler
from ncc.backends.myriad.format import Code, align
from ncc.backends.myriad.program.views import aligned_pitch
from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.compiler.numerics import ceil_div
from ncc.passes.driver import Rewriter, rule

_WIDTHS_TRIED = 4
_PARTIAL_SUM_BYTES = BAND_BYTES // 2  # three are alive at a time
_MOST_BLOCKS = 4
_MOST_PARTS_REGROUPED = 16  # keeps a long chain of sums linear
_MOST_RESIDENT_BYTES = 7 * BAND_BYTES // 5  # a larger input is read from DDR


def summed_over_inputs(b: Rewriter, op: ops.Conv, geometry: ConvGeometry, *operands: Value) -> Value | None:
    """Where the partial sums would crowd CMX, each block of output channels is finished before the next."""
    x, weights, bias = operands
    width = _best_width(geometry)
    if width >= geometry.inputs:
        return None
    pieces = [b.slice(x, 1, first, first + width) for first in range(0, geometry.inputs, width)]
    blocks = []
    for outputs in spans(0, geometry.outputs, _block_outputs(geometry), 64):
        kernel, offsets = b.slice(weights, 0, *outputs), b.slice(bias, 0, *outputs)
        total = b.emit(replace(op, activation=None), pieces[0], b.slice(kernel, 1, 0, width), offsets)
        for index, piece in enumerate(pieces[1:], 1):
            part_weights = b.slice(kernel, 1, index * width, (index + 1) * width)
            part = b.emit(replace(op, activation=None), piece, part_weights, b.constant(np.zeros(offsets.shape)))
            total = b.emit(ops.Binary(ops.BinaryFn.ADD, op.activation if piece is pieces[-1] else None), total, part)
        blocks.append(total)
    return b.concat(blocks, 1)


def _channel_bytes(geometry: ConvGeometry) -> int:
    return geometry.rows.outputs * aligned_pitch(geometry.columns.outputs)


def _block_outputs(geometry: ConvGeometry) -> int:
    count = ceil_div(geometry.outputs * _channel_bytes(geometry), _PARTIAL_SUM_BYTES)
    return (
        min(align(ceil_div(geometry.outputs, count), 64), geometry.outputs)
        if count <= _MOST_BLOCKS
        else geometry.outputs
    )


@lru_cache(maxsize=1024)
def _best_width(geometry: ConvGeometry) -> int:
    """Try even parts, ever more of them, and parts that fill the store of a mode with few lanes."""
    inputs, most = geometry.inputs, min(geometry.inputs, most_inputs(geometry.taps))
    filling = COEFFICIENT_STORE // geometry.taps * 4
    if inputs <= filling and geometry.most_columns(inputs) == geometry.columns.outputs and can_tile(geometry):
        return inputs
    widths: list[int] = []
    while most and len(widths) < _WIDTHS_TRIED:
        multiple = 8 if 8 <= most < inputs else 1
        width = spans(0, inputs, most // multiple * multiple, multiple)[0][1]
        if can_tile(_part(geometry, width)):
            widths.append(width)
        most = min(width - 1, math.ceil(width * 0.85))
    if 8 <= filling < inputs and can_tile(_part(geometry, filling // 8 * 8)):
        widths.append(filling // 8 * 8)
    return min(widths, key=lambda width: _seconds(geometry, width))


def _part(geometry: ConvGeometry, inputs: int) -> ConvGeometry:
    return geometry._replace(inputs=inputs, readable_inputs=align(inputs, 16))


def _seconds(geometry: ConvGeometry, width: int) -> float:
    rows, sums = geometry.rows.outputs, ceil_div(geometry.inputs, width) - 1
    source_bytes = geometry.inputs * geometry.rows.size * aligned_pitch(geometry.columns.size)
    around = TYPICAL._replace(source_in_ddr=source_bytes > _MOST_RESIDENT_BYTES)
    if not sums:
        return tiler(_part(geometry, width)).choose(rows, around).seconds
    block = geometry._replace(outputs=_block_outputs(geometry))
    size_bytes = block.outputs * _channel_bytes(geometry)
    spills = size_bytes > BAND_BYTES
    last = around._replace(tail=Tail((Code.SUM,), 2, meets_ddr=spills), result_in_ddr=spills, in_place_channels=0)
    full, rest = tiler(_part(block, width)), tiler(_part(block, geometry.inputs - sums * width))
    seconds = full.choose(rows, around).seconds + rest.choose(rows, last).seconds
    if sums > 1:
        seconds += (sums - 1) * full.choose(rows, last._replace(has_host_after=True)).seconds
    return (
        (seconds + sums * SECONDS_PER_OPERAND_BYTE * size_bytes * (1 + 2 * spills)) * geometry.outputs / block.outputs
    )


@rule(ops.Binary)
def add_residual_first(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """No part is left to host a sum that follows the last. The residual therefore joins the first."""
    if op.fn is not ops.BinaryFn.ADD or left.shape != right.shape:
        return None
    for total, residual in ((left, right), (right, left)):
        first, *rest = _summands(b, total)
        source = _source_of(first)
        if rest and source and all(_source_of(part) is source for part in rest) and _source_of(residual) is not source:
            return b.emit(op, reduce(b.add, [first, *rest[:-1]], residual), rest[-1])
    return None


def _summands(b: Rewriter, total: Value) -> list[Value]:
    later: list[Value] = []
    while total.op == ops.Binary(ops.BinaryFn.ADD) and b.used_once(total) and len(later) < _MOST_PARTS_REGROUPED:
        total, part = total.inputs
        later.append(part)
    return [total, *reversed(later)]


def _source_of(part: Value) -> Value | None:
    """Return the picture of which a convolution reads a slice."""
    match part:
        case Value(ops.Conv(), [Value(ops.Slice(), [source]), *_]):
            return source
    return None
