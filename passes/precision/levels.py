"""Differences of products that do not change when a level is added to their operand, however they are spelt.

Taking the operand's mean off first leaves less to cancel. That suits a covariance matrix, or the distances among
points. A local variance that `averages` could not take apart would still cancel, and is refused.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.errors import NodeError
from ncc.compiler.evaluator import evaluate_from
from ncc.compiler.graph import Array, DType, Value, ancestors
from ncc.compiler.ops import BinaryFn, ReduceFn
from ncc.passes.affine import Affine
from ncc.passes.precision.averages import is_averaging
from ncc.passes.precision.following import Rebuilder, unmoved

_MOST_NODES = 48
_TOLERANCE = 1e-4
_NOTHING_LEFT = 1e-8  # the square of a mean that is 0 but for float32's rounding
_ARITHMETIC = tuple(ops.Binary(fn) for fn in (BinaryFn.ADD, BinaryFn.SUB, BinaryFn.MUL))


def without_levels(b: Rebuilder, difference: Value) -> Value | None:
    sources = {unmoved(x) for product in _first_products(difference) for x in product.inputs}
    nodes = ancestors([difference], lambda node: () if node in sources or not _is_polynomial(node) else node.inputs)
    steps = [node for node in nodes if node.data is None and node not in sources]
    if not sources or len(steps) > _MOST_NODES or not all(map(_is_polynomial, steps)):
        return None
    rng = np.random.default_rng(0)
    probes = {x: rng.uniform(-1, 1, x.shape).astype(np.float32) for x in nodes if x in sources}
    (plain,) = evaluate_from(probes, [difference])

    def is_blind_to(x: Value, shape: Sequence[int]) -> bool:
        (moved,) = evaluate_from({**probes, x: probes[x] + rng.uniform(1, 2, shape).astype(np.float32)}, [difference])
        return bool(np.abs(moved - plain).max() <= _TOLERANCE * np.abs(plain).max())

    copies, levelled = {x: b.copy_of(x) for x in nodes}, {}
    for x in probes:
        if not is_blind_to(x, ()):
            return None
        shared = [axis for axis, dim in enumerate(x.shape) if not is_blind_to(x, [dim, *[1] * (x.rank - axis - 1)])]
        copies[x] = b.sub(copies[x], b.reduce(ReduceFn.MEAN, copies[x], shared))
        levelled[x] = probes[x] - probes[x].mean(tuple(shared), keepdims=True)
    if _has_local_means(difference, steps, levelled):
        raise NodeError(
            "it takes a variance as a difference of large means, which cancels fp16's digits, "
            "and ncc cannot take these means apart",
            fix="subtract the mean first, as in mean((x - mean(x)) ** 2), or take the means by a pool or a convolution",
        )
    for node in steps:
        assert node.op is not None
        copies[node] = b.emit(node.op, *(copies[x] for x in node.inputs))
    return copies[difference]


def _has_local_means(difference: Value, steps: Sequence[Value], levelled: Mapping[Value, Array]) -> bool:
    """Tell whether a product of means is left to cancel. A running mean ends at the level, and so stays near it."""
    product = _subtracted(difference)
    if any(unmoved(x) in levelled for x in product.inputs) or any(isinstance(x.op, ops.CumSum) for x in steps):
        return False
    left, whole = evaluate_from(levelled, difference.inputs[::-1])
    return bool(np.abs(left).max() > _NOTHING_LEFT * np.abs(whole).max())


def subtracts_product(node: Value) -> bool:
    return node.op == ops.Binary(BinaryFn.SUB) and _multiplies(_subtracted(node))


def _subtracted(difference: Value) -> Value:
    x = unmoved(difference.inputs[1])
    return unmoved(x.inputs[0]) if isinstance(x.op, Affine) else x


def _multiplies(node: Value) -> bool:
    is_product = node.op == ops.Binary(BinaryFn.MUL) or isinstance(node.op, ops.MatMul)
    is_square = isinstance(node.op, ops.Power) and node.op.exponent == 2
    return is_square or (is_product and node.dtype is DType.FLOAT and all(x.data is None for x in node.inputs))


def _first_products(difference: Value) -> list[Value]:
    """Return the products that the first operand is a sum of."""
    nodes = ancestors(
        difference.inputs[:1], lambda node: node.inputs if _is_polynomial(node) and not _multiplies(node) else ()
    )
    return list(filter(_multiplies, nodes))


def _is_polynomial(node: Value) -> bool:
    match node.op:
        case ops.Conv() | ops.MatMul():
            return all(x.bounds.low >= 0 for x in node.inputs if x.data is not None)
        case ops.Reduce() | ops.Pool():
            return is_averaging(node)
    is_linear = node.op in _ARITHMETIC or isinstance(node.op, Affine | ops.Movement | ops.CumSum | ops.Interpolate)
    return node.dtype is DType.FLOAT and (is_linear or _multiplies(node))
