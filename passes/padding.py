"""Pads that the Pad stage cannot do, as concats and gathers."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.graph import DType, Value, with_item
from ncc.passes.driver import Rewriter, rule
from ncc.passes.windows import positions


@rule(ops.Pad)
def lower_pad(b: Rewriter, op: ops.Pad, x: Value) -> Value | None:
    """The stage lacks integers, wrapping, and more than one reflection."""
    spare = {ops.PadMode.REFLECT: 1, ops.PadMode.SYMMETRIC: 0}.get(op.mode)
    too_wide = spare is not None and any(max(pair) > dim - spare for pair, dim in zip(op.widths, x.shape))
    if x.dtype is not DType.INT and op.mode is not ops.PadMode.WRAP and not too_wide:
        return None
    for axis, (before, after) in enumerate(op.widths):
        size = x.shape[axis]
        if op.mode is ops.PadMode.CONSTANT:
            value = b.constant(op.value, x.dtype)
            head, tail = (b.broadcast(value, with_item(x.shape, axis, width)) for width in (before, after))
            x = b.concat([head, x, tail], axis)
        elif op.mode is ops.PadMode.WRAP and max(before, after) <= size:
            x = b.concat([b.slice(x, axis, size - before, None), x, b.slice(x, axis, 0, after)], axis)
        elif before or after:
            x = b.emit(ops.Gather(axis), x, b.emit(ops.Pad(((before, after),), op.mode), positions(b, size)))
    return x
