"""The sine of an input times a constant, as in the encoding of a time step or a position.

At 1,000 radians, fp16 has steps of half a radian. So both factors are cut into parts whose products are exact, and
each product loses its whole turns before they are added.
"""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Graph, Value
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.passes.affine import Affine, terms
from ncc.passes.driver import PassOptions
from ncc.passes.precision.following import Rebuilder, is_move, moved, unmoved

_PERIODIC = {ops.Unary(UnaryFn.SIN), ops.Unary(UnaryFn.COS)}
_SMALL_ANGLE = 16.0  # which rounding moves by no more than the sine's own error
_PART_BITS = 6  # of a constant. The parts of an input have the other 5 of fp16's 11
_DEEPEST = 8


def take_off_turns(graph: Graph, options: PassOptions) -> Graph:
    if not any(node.op in _PERIODIC for node in graph.nodes):
        return graph
    b = Rebuilder()
    angles: dict[Value, Value | None] = {}

    def reduced(x: Value, depth: int) -> Value | None:
        """Return an angle that is whole turns from x, or None if x itself will do."""
        if x in angles or not depth or x.bounds.peak <= _SMALL_ANGLE:
            return angles.get(x)
        if product := _product(x):
            angles[x] = b.broadcast(_angle(b, b.copy_of(product[0]), *product[1:]), x.shape)
        elif is_move(x):
            angles[x] = (part := reduced(x.inputs[0], depth - 1)) and b.broadcast(moved(b, x, part), x.shape)
        elif isinstance(x.op, ops.Concat):
            parts = [reduced(part, depth - 1) for part in x.inputs]
            operands = (part or b.copy_of(old) for part, old in zip(parts, x.inputs))
            angles[x] = b.emit(x.op, *operands) if any(parts) else None
        return angles.get(x)

    def visit(node: Value) -> Value | None:
        angle = reduced(node.inputs[0], _DEEPEST) if node.op in _PERIODIC else None
        return b.emit(node.op, angle) if node.op and angle else None

    return b.rebuild(graph, visit)


def _product(node: Value) -> tuple[Value, Array, Array] | None:
    """Return the input, gain and shift that make up the node. A computed factor has been rounded already."""
    x, gain, shift = node, np.ones(()), np.zeros(())
    while step := _step(x):
        x, gain, shift = step[0], gain * step[1], shift + gain * step[2]
    source = unmoved(x)
    source = unmoved(source.inputs[0]) if isinstance(source.op, ops.Cast) else source
    return (x, gain, shift) if x is not node and source.op is None and np.isfinite(gain).all() else None


def _step(node: Value) -> tuple[Value, Array, Array] | None:
    """Return the operand, gain and shift of arithmetic with constants, which may broadcast the operand."""
    if isinstance(node.op, Affine):
        return node.inputs[0], *terms(node)
    is_outer = isinstance(node.op, ops.MatMul) and node.inputs[0].shape[-1] == 1
    if node.dtype is not DType.FLOAT or not (is_outer or node.op == ops.Binary(BinaryFn.MUL)):
        return None
    x, constant = sorted(node.inputs, key=lambda operand: operand.data is not None)
    return None if constant.data is None else (x, constant.data, np.zeros(()))


def _angle(b: Rebuilder, x: Value, gain: Array, shift: Array) -> Value:
    rate = gain / math.tau
    first = _leading_bits(rate)
    second = _leading_bits(rate - first)
    high = _high_part(b, x)
    low = b.sub(x, high)
    exact = (b.mul(high, first), b.mul(high, second), b.mul(low, first))
    fractions = (b.sub(turns, b.unary(UnaryFn.ROUND, turns)) for turns in exact)
    rest = b.add(b.mul(x, rate - first - second), b.mul(low, second))
    return b.add(b.mul(reduce(b.add, fractions, rest), math.tau), np.fmod(shift, math.tau))


def _leading_bits(numbers: Array) -> Array:
    fraction, exponent = np.frexp(numbers)
    return np.ldexp(np.rint(np.ldexp(fraction, _PART_BITS)), exponent - _PART_BITS)


def _high_part(b: Rebuilder, x: Value) -> Value:
    """Veltkamp's split, which leaves it to rounding to drop the low bits. It works on x / 64, so as not to overflow."""
    step = 2.0**-_PART_BITS
    spread = b.mul(x, 1 + step)
    return b.div(b.add(spread, b.sub(b.mul(x, step), spread)), step)
