"""What folding an op would cost, known before it is evaluated. A step is about the time to compute one element."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ncc.compiler import ops
from ncc.compiler.graph import Array, Op, Shape

_PRODUCTS_IN_A_STEP = 64  # of floats, which BLAS multiplies
_STEPS_TO_START_A_TAP = 1000  # each position of a kernel is a turn of a Python loop
_STEPS_TO_SORT_AN_ELEMENT = 16


def fold_steps(op: Op, operands: Sequence[Array], shape: Shape) -> int:
    """Return the steps that `op.evaluate` takes to make a result of this shape."""
    x, size = operands[0], math.prod(shape)
    match op:
        case ops.Transpose() | ops.Slice():
            return 0
        case ops.Reshape():
            return 0 if x.flags.c_contiguous else size
        case ops.Binary() | ops.Unary() | ops.Gather():
            return size
        case ops.TopK():
            return _STEPS_TO_SORT_AN_ELEMENT * x.size
        case ops.MatMul():
            products = size * x.shape[-1]
            return size + x.size + operands[1].size + products // (_PRODUCTS_IN_A_STEP if x.dtype.kind == "f" else 1)
        case ops.Conv():
            weights = operands[1]
            each = size + size // shape[1] * x.shape[1] + size * weights.shape[1] // _PRODUCTS_IN_A_STEP
            return _padded_size(x.shape, op.pads) + weights.size + _windows(weights.shape[2:], each)
        case ops.ConvTranspose():
            weights, spread = operands[1], x.size // x.shape[1] * shape[1]
            each = spread + x.size * weights.shape[1] // _PRODUCTS_IN_A_STEP
            return _padded_size(shape, op.crops) + weights.size + _windows(weights.shape[2:], each)
        case ops.Pool():
            return _padded_size(x.shape, op.pads) + _windows(op.kernel, size)
        case ops.Lrn():
            return _windows((op.size,), size + size // shape[1])
        case ops.Interpolate():
            largest = math.prod(map(max, x.shape, shape))
            return sum(_windows(table.indices.shape[1:], largest) for table in op.tables)
    return max(size, *(operand.size for operand in operands))


def _windows(kernel: Shape, steps_of_a_tap: int) -> int:
    return math.prod(kernel) * (_STEPS_TO_START_A_TAP + steps_of_a_tap)


def _padded_size(shape: Shape, pads: Sequence[tuple[int, int]]) -> int:
    return shape[0] * shape[1] * math.prod(dim + abs(a) + abs(b) for dim, (a, b) in zip(shape[2:], pads))
