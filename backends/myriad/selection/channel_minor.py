"""Layers for the software stages on channel-minor pictures."""

from __future__ import annotations

import math

from ncc.backends.myriad.format import Code, DataType
from ncc.backends.myriad.lowering.channel_minor import LateBias, channel_minor_kernel
from ncc.backends.myriad.program.pointwise import LONGEST_ROW_BEFORE_GAP, Pointwise
from ncc.backends.myriad.program.views import View
from ncc.backends.myriad.selection.context import Context, batch_items, convertible
from ncc.backends.myriad.selection.kernels import kernel_for
from ncc.backends.myriad.selection.software import bias_kernel, conv_params, picture_stage
from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.compiler.ops.channels_last import ChannelsLast, as_planar

_SPARE_TEMPORARY_BYTES = 64


def select_channel_minor(c: Context, node: Value, op: ChannelsLast) -> None:
    source = c.view(node.inputs[0])
    if isinstance(op.op, ops.Conv):
        _select_conv(c, node, op.op, c.compact(source))
    elif kernel := kernel_for(as_planar(node)):
        _select_per_channel(c, node, kernel, source)
    else:
        source = c.compact(source) if isinstance(op.op, ops.Pool | ops.Lrn) else source
        output = c.compact_result(node) if isinstance(op.op, ops.Lrn) else c.result(node)
        for written, read in zip(batch_items(output), batch_items(source)):
            c.stage(*picture_stage(op.op), written, read, channels_last=True)


def select_late_bias(c: Context, node: Value, op: LateBias) -> None:
    x, bias = node.inputs
    kernel = bias_kernel(c, op.activation, bias)
    assert kernel is not None
    _select_per_channel(c, node, kernel, c.view(x))


def _select_conv(c: Context, node: Value, op: ops.Conv, source: View) -> None:
    _, weights, bias = node.inputs
    assert weights.data is not None
    outputs, inputs, *size = weights.shape
    code, order = channel_minor_kernel(op, weights.shape)
    packed = c.constant(weights.data.transpose(order), DataType.FP16, (outputs, inputs, math.prod(size)))
    last = bias_kernel(c, op.activation, bias)
    output = c.scratch(node.shape) if last else c.compact_result(node)
    for written, read in zip(batch_items(output), batch_items(source)):
        columns = written.size // outputs * inputs * math.prod(size)
        temporary = [_temporary(c, 2 * columns + _SPARE_TEMPORARY_BYTES)] if code is Code.IM2COL_CONV else []
        c.stage_writing(code, conv_params(op, weights), [written, *temporary], read, packed, channels_last=True)
    if last:
        _select_per_channel(c, node, last, output)


def _temporary(c: Context, size_bytes: int) -> View:
    dtype = c.target.chip.format.temporary_type
    return c.temporary(size_bytes // dtype.itemsize, dtype)


def _select_per_channel(c: Context, node: Value, kernel: Pointwise, source: View) -> None:
    """Such a stage allows a gap after each pixel, and nowhere else."""

    def suits(view: View) -> bool:
        return view.is_compact or (convertible(view) and view.shape[-1] <= LONGEST_ROW_BEFORE_GAP)

    output = c.result(node, suits)
    output = output.without_gaps() if output.is_compact else output
    source = source if convertible(source) else c.compact(source)
    vectors = (c.constant(vector, DataType.FP16) for vector in kernel.vectors)
    c.stage(kernel.code, kernel.params, output, source, *vectors, channels_last=True)
