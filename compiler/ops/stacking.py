"""Running an op on many tensors at once."""

from __future__ import annotations

from dataclasses import replace

from ncc.compiler.graph import Op
from ncc.compiler.ops.activations import Activation
from ncc.compiler.ops.elementwise import AddN, Binary, Cast, PRelu, Select
from ncc.compiler.ops.movement import Concat, Gather, Pad, Reshape, Slice, Tile, Transpose
from ncc.compiler.ops.reduction import CumSum, Reduce, Softmax, TopK

ELEMENTWISE = (Activation, AddN, Binary, Cast, PRelu, Select)


def stacked(op: Op, count: int) -> Op | None:
    """Return the op for operands with a new first axis of `count`. A Gather's indices do not get that axis."""
    match op:
        case Reshape(shape):
            return Reshape((count, *shape))
        case Transpose(perm):
            return Transpose((0, *(axis + 1 for axis in perm)))
        case Slice(ranges):
            return Slice((range(count), *ranges))
        case Tile(repeats):
            return Tile((1, *repeats))
        case Pad(widths):
            return replace(op, widths=((0, 0), *widths))
        case Reduce(fn, axes):
            return Reduce(fn, tuple(axis + 1 for axis in axes))
        case Concat() | CumSum() | Gather() | Softmax() | TopK():
            return replace(op, axis=op.axis + 1)
    return op if isinstance(op, ELEMENTWISE) else None
