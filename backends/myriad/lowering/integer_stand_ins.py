"""Integer ops, exactly, from the four that format 5.0 has for S32: sums, products, one comparison and a choice."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.builder import Builder
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn
from ncc.passes.driver import Rewriter, rule
from ncc.passes.fp16 import S32_MAX, S32_MIN


def _at_least(b: Builder, left: Value, right: Value | int) -> Value:
    return b.binary(BinaryFn.GREATER_EQUAL, left, right)


@rule(ops.Binary)
def replace_integer_binary(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    if left.dtype is not DType.INT:
        return None
    match op.fn:
        case BinaryFn.MAX:
            return b.select(_at_least(b, left, right), left, right)
        case BinaryFn.MIN:
            return b.select(_at_least(b, left, right), right, left)
        case BinaryFn.EQUAL:
            return b.binary(BinaryFn.AND, _at_least(b, left, right), _at_least(b, right, left))
        case BinaryFn.DIV:
            return _quotient(b, left, right, *(x.bounds for x in b.found.inputs))  # stand-ins prove less
    return None


def _negative_sign(b: Builder, x: Value, bounds: Bounds) -> Value:
    """Return the factor that makes a number negative."""
    if bounds.low >= 0:
        return b.constant(-1)
    return b.select(_at_least(b, x, 0), b.constant(-1), 1)


def _quotient(b: Builder, left: Value, right: Value, left_bounds: Bounds, right_bounds: Bounds) -> Value:
    """Long division, with as many bits as the bounds leave possible.

    It works on negative numbers, since the least integer has no opposite.
    """
    least_divisor = 1 if right.data is None else max(int(abs(right.data).min()), 1)
    bits = (int(min(left_bounds.peak, -S32_MIN)) // least_divisor).bit_length()
    signs = _negative_sign(b, left, left_bounds), _negative_sign(b, right, right_bounds)
    rest, divisor = b.mul(left, signs[0]), b.mul(right, signs[1])
    quotient = b.constant(0)
    for bit in reversed(range(max(bits, 1))):
        step, fits = _shifted(b, divisor, bit, right_bounds.peak)
        is_set = _at_least(b, step, rest)
        is_set = b.binary(BinaryFn.AND, is_set, fits) if fits else is_set
        taken = b.select(is_set, b.constant(-1), 0)
        quotient = b.add(b.add(quotient, quotient), taken)
        rest = b.add(rest, b.mul(taken, step))
    return b.mul(quotient, b.mul(b.mul(*signs), -1))


def _shifted(b: Builder, divisor: Value, bit: int, peak: float) -> tuple[Value, Value | None]:
    """Return a negative divisor times `2 ** bit` and, if that can overflow, where it does not."""
    least, fits = S32_MIN >> bit, None
    if peak > -least:
        fits = _at_least(b, divisor, least)
        divisor = b.select(fits, divisor, 0)
    if 2**bit > S32_MAX:  # only its opposite can be a constant
        return b.mul(b.mul(divisor, -1), S32_MIN), fits
    return b.mul(divisor, 2**bit), fits


RULES = (replace_integer_binary,)
