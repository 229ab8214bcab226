"""Constants, and ops that read or fill a shape."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import limits
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integer, known_integers
from ncc.compiler.frontends.recipes import tensorflow_ops
from ncc.compiler.frontends.recipes.shapes import counting
from ncc.compiler.frontends.recipes.variable_shapes import filled_like, nonzero, shape_of, size_of
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import Complex, importer
from ncc.compiler.graph import DType, Value


@importer("Const", "HostConst")
def const(b: Builder, node: Node) -> Value | Complex:
    if node.dtype("dtype", "") != "complex64":
        return node.tensor(b, "value")
    return Complex(*node.complex_tensor(b, "value"))


@importer("Shape")
def shape(b: Builder, node: Node, x: Value) -> Value:
    return shape_of(b, x)


@importer("ShapeN")
def shape_n(b: Builder, node: Node, *operands: Value) -> list[Value]:
    return [shape(b, node, x) for x in operands]


@importer("Size", "Rank")
def count(b: Builder, node: Node, x: Value) -> Value:
    return size_of(b, x) if node.op == "Size" else b.constant(x.rank)


@importer("ZerosLike", "OnesLike")
def zeros_or_ones(b: Builder, node: Node, x: Value) -> Value:
    return filled_like(b, x, node.op == "OnesLike")


@importer("Fill")
def fill(b: Builder, node: Node, dims: Value, value: Value) -> Value:
    return tensorflow_ops.fill(b, dims, value)


@importer("RandomUniform")
def random_bounds(b: Builder, node: Node, dims: Value) -> list[Value]:
    """Return the least and greatest draws. The walk refuses the node unless both lead to the same result."""
    node.accept("seed", "seed2")
    size = b.input(known_integers(b, dims, "shape")).shape
    if math.prod(size) > limits.MAX_FOLDED_ELEMENTS:
        raise NodeError(f"it draws more than the limit of {limits.MAX_FOLDED_ELEMENTS:,} elements")
    return [b.constant(np.broadcast_to(np.float32(end), size)) for end in (0, 1 - 2**-23)]


@importer("Range")
def arange(b: Builder, node: Node, start: Value, limit: Value, delta: Value) -> Value:
    return tensorflow_ops.arange(b, start, limit, delta)


@importer("LinSpace")
def linspace(b: Builder, node: Node, start: Value, stop: Value, num: Value) -> Value:
    steps = known_integer(b, num, "count")
    return b.add(b.mul(b.cast(counting(b, (steps,)), DType.FLOAT), b.div(b.sub(stop, start), max(steps - 1, 1))), start)


@importer("BroadcastArgs")
def broadcast_args(b: Builder, node: Node, first: Value, second: Value) -> Value:
    return tensorflow_ops.broadcast_args(b, first, second)


@importer("InvertPermutation")
def invert_permutation(b: Builder, node: Node, perm: Value) -> Value:
    return b.constant(np.argsort(known_integers(b, perm, "permutation")))


@importer("ListDiff")
def list_diff(b: Builder, node: Node, x: Value, y: Value) -> list[Value]:
    values = b.known(x, "first operand").ravel()
    kept = np.flatnonzero(~np.isin(values, b.known(y, "second operand")))
    return [b.constant(values[kept]), b.constant(kept)]


@importer("Where")
def where(b: Builder, node: Node, condition: Value) -> Value:
    return nonzero(b, condition)
