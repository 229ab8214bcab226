"""Hue, saturation and value, each from 0 to 1, of pictures whose last axis holds red, green and blue."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.recipes.activations import quotient_or_zero
from ncc.compiler.frontends.recipes.shapes import split_by
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn, ReduceFn


def to_hsv(b: Builder, x: Value) -> list[Value]:
    red, green, blue = split_by(b, x, -1, [1] * 3)
    value = b.reduce(ReduceFn.MAX, x, [-1])
    spread = b.sub(value, b.reduce(ReduceFn.MIN, x, [-1]))

    def sixths(ahead: Value, behind: Value, start: int) -> Value:
        return b.add(quotient_or_zero(b, b.sub(ahead, behind), spread), start)

    hue = b.select(b.binary(BinaryFn.EQUAL, green, value), sixths(blue, red, 2), sixths(red, green, 4))
    hue = b.div(b.select(b.binary(BinaryFn.EQUAL, red, value), sixths(green, blue, 0), hue), 6)
    saturation = b.select(b.binary(BinaryFn.GREATER, value, 0), b.div(spread, value), 0)
    return [b.select(b.binary(BinaryFn.LESS, hue, 0), b.add(hue, 1), hue), saturation, value]


def from_hsv(b: Builder, hue: Value, saturation: Value, value: Value) -> Value:
    """The hue may have gone round the circle."""
    sixths = b.binary(BinaryFn.FLOOR_MOD, b.add(b.mul(hue, 6), [5, 3, 1]), 6)
    lacking = b.emit(ops.Clip(0, 1), b.binary(BinaryFn.MIN, sixths, b.sub(4, sixths)))
    return b.mul(value, b.sub(1, b.mul(saturation, lacking)))
