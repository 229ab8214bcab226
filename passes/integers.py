"""Integer ops, exactly, from the few that the device has for S32. Bytes are widened, and wrap as they should."""

from __future__ import annotations

from functools import reduce

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import DType, Op, Value
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.passes.driver import Rewriter, rule
from ncc.passes.fp16 import S32_MAX, S32_MIN
from ncc.passes.windows import positions

_EXPONENT_BITS = 5  # any higher power overflows 32 bits, unless its base is 0, 1 or -1


def _not(b: Builder, x: Value) -> Value:
    return b.unary(UnaryFn.NOT, x)


@rule(ops.Unary)
def lower_integer_unary(b: Rewriter, op: ops.Unary, x: Value) -> Value | None:
    if x.dtype is not DType.INT:
        return None
    if op.fn is UnaryFn.RELU:
        return b.binary(BinaryFn.MAX, x, 0)
    if op.fn is UnaryFn.SIGN:
        return b.binary(BinaryFn.MIN, b.binary(BinaryFn.MAX, x, -1), 1)
    return b.sub(0, x) if op.fn is UnaryFn.NEG else b.binary(BinaryFn.MAX, x, b.sub(0, x))


@rule(ops.Binary)
def lower_integer_binary(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    if left.dtype is not DType.INT:
        return None
    match op.fn:
        case BinaryFn.NOT_EQUAL:
            return _not(b, b.binary(BinaryFn.EQUAL, left, right))
        case BinaryFn.LESS:
            return _not(b, b.binary(BinaryFn.GREATER_EQUAL, left, right))
        case BinaryFn.GREATER:
            return b.binary(BinaryFn.LESS, right, left)
        case BinaryFn.LESS_EQUAL:
            return b.binary(BinaryFn.GREATER_EQUAL, right, left)
        case BinaryFn.SQUARED_DIFF:
            difference = b.sub(left, right)
            return b.mul(difference, difference)
        case BinaryFn.TRUNC_MOD:
            return b.sub(left, b.mul(b.div(left, right), right))
        case BinaryFn.FLOOR_MOD | BinaryFn.FLOOR_DIV:
            rest = b.binary(BinaryFn.TRUNC_MOD, left, right)
            # 1 where the remainder and the divisor differ in sign, so that the quotient was rounded up; else 0.
            rounded_up = b.unary(
                UnaryFn.RELU, b.mul(b.unary(UnaryFn.SIGN, rest), b.sub(0, b.unary(UnaryFn.SIGN, right)))
            )
            if op.fn is BinaryFn.FLOOR_DIV:
                return b.sub(b.div(left, right), rounded_up)
            return b.add(rest, b.mul(rounded_up, right))
        case BinaryFn.POW:
            return b.broadcast(_power(b, left, right), b.node.shape)
    return None


def _power(b: Builder, base: Value, exponent: Value) -> Value:
    """Square and multiply. The steps that a constant exponent does not need fold away."""
    size = b.unary(UnaryFn.ABS, exponent)
    odd = b.binary(BinaryFn.TRUNC_MOD, size, 2)
    rest = b.binary(BinaryFn.MIN, size, b.add(odd, 2**_EXPONENT_BITS - 2))
    factors, square = [], base
    for _ in range(_EXPONENT_BITS):
        is_set = b.binary(BinaryFn.EQUAL, b.binary(BinaryFn.TRUNC_MOD, rest, 2), 1)
        if is_set.data is None or is_set.data.any():
            factors.append(b.select(is_set, square, 1))
        rest, square = b.div(rest, 2), b.mul(square, square)
    result = reduce(b.mul, factors) if factors else b.constant(1)
    negative = b.binary(BinaryFn.LESS, exponent, 0)
    fraction = b.select(b.binary(BinaryFn.EQUAL, b.unary(UnaryFn.ABS, base), 1), result, 0)
    return b.select(negative, fraction, result)


@rule(ops.Binary, ops.Reduce, ops.MatMul)
def widen_bytes(b: Rewriter, op: Op, *operands: Value) -> Value | None:
    """Bytes live on the device as fp16, which orders them exactly. Arithmetic is done in 32 bits."""
    if operands[0].dtype is not DType.UINT8:
        return None
    fn = op.fn if isinstance(op, ops.Binary | ops.Reduce) else None
    if fn in ops.COMPARISONS or fn in (BinaryFn.MAX, BinaryFn.MIN, ReduceFn.MAX, ReduceFn.MIN):
        return b.cast(b.emit(op, *(b.cast(x, DType.FLOAT) for x in operands)), b.node.dtype)
    if fn is BinaryFn.POW:
        return _byte_power(b, *operands)
    if fn is ReduceFn.PROD:
        return None  # becomes products of two, each of which wraps
    return b.cast(b.emit(op, *(b.cast(x, DType.INT) for x in operands)), DType.UINT8)


def _byte_power(b: Builder, base: Value, exponent: Value) -> Value:
    result = b.constant(1, DType.UINT8)
    for bit in range(8):
        is_set = b.binary(BinaryFn.EQUAL, b.binary(BinaryFn.TRUNC_MOD, b.div(exponent, 1 << bit), 2), 1)
        result, base = b.select(is_set, b.mul(result, base), result), b.mul(base, base)
    return result


@rule(ops.Cast)
def wrap_to_byte(b: Rewriter, op: ops.Cast, x: Value) -> Value | None:
    if (x.dtype, op.to) != (DType.INT, DType.UINT8):
        return None
    low_byte = b.binary(BinaryFn.TRUNC_MOD, b.add(b.binary(BinaryFn.TRUNC_MOD, x, 256), 256), 256)
    return b.cast(b.cast(low_byte, DType.FLOAT), DType.UINT8)


@rule(ops.MatMul)
def lower_integer_matmul(b: Rewriter, op: ops.MatMul, left: Value, right: Value) -> Value | None:
    if left.dtype is DType.FLOAT:
        return None
    rows = b.reshape(b.cast(left, DType.INT), (*left.shape, 1))
    columns = b.reshape(b.cast(right, DType.INT), (*right.shape[:-2], 1, *right.shape[-2:]))
    return b.cast(b.reduce(ReduceFn.SUM, b.mul(rows, columns), [-2], keep_dims=False), left.dtype)


@rule(ops.TopK)
def lower_integer_top_k(b: Rewriter, op: ops.TopK, x: Value) -> Value | None:
    """The stage sorts fp16, which is exact only to 2048. So integers are picked one at a time."""
    if x.dtype is DType.FLOAT:
        return None
    if x.dtype is not DType.INT:
        return b.cast(b.emit(op, b.cast(x, DType.FLOAT)), b.node.dtype)
    size = x.shape[op.axis]
    every = b.reshape(positions(b, size), (size, *[1] * (x.rank - op.axis - 1)))
    free = every  # with `size` in place of each position already picked
    picks = []
    for _ in range(op.k):
        best = b.reduce(ReduceFn.MAX if op.largest else ReduceFn.MIN, x, [op.axis])
        index = b.reduce(ReduceFn.MIN, b.select(b.binary(BinaryFn.EQUAL, x, best), free, size), [op.axis])
        picks.append(index if op.indices else best)
        picked = b.binary(BinaryFn.EQUAL, every, index)
        x, free = b.select(picked, S32_MIN if op.largest else S32_MAX, x), b.select(picked, size, free)
    return b.concat(picks, op.axis)


RULES = (
    lower_integer_unary,
    lower_integer_binary,
    widen_bytes,
    wrap_to_byte,
    lower_integer_matmul,
    lower_integer_top_k,
)
