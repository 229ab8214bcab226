"""`mean(x * y) - mean(x) * mean(y)` cancels most of fp16's digits. Subtracting the means first does not.

The mean may be any weighted one: a pool, a blur, a reduction, or several in a row.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Graph, Value
from ncc.compiler.ops import BinaryFn
from ncc.compiler.records import NamedTuple
from ncc.passes import views
from ncc.passes.affine import Affine, affine, terms
from ncc.passes.driver import PassOptions
from ncc.passes.precision.averages import Average, Covariances, averages_into, is_averaging, is_step
from ncc.passes.precision.following import Rebuilder
from ncc.passes.precision.levels import subtracts_product, without_levels
from ncc.passes.precision.mixes import as_mix

_Polynomial = dict[tuple[Value, ...], Array]  # the constant factor of each product of at most two tensors
_SUMS = (ops.Binary(BinaryFn.ADD), ops.Binary(BinaryFn.SUB))
_DEEPEST = 8
_NOISE = 2e-6  # of weights that float32 has normalised
_CANCELS = 0.1  # the share of a product of means that may be left


class _Moment(NamedTuple):
    """A tensor that is an average of products, one of which is `factor * x * y`."""

    average: Average
    x: Value
    y: Value
    factor: float


def subtract_means_first(graph: Graph, options: PassOptions) -> Graph:
    candidates, others = _sums_of_moments(graph), set(filter(subtracts_product, graph.nodes))
    if not candidates and not others:
        return graph
    b = Rebuilder()
    covariances = Covariances(b)

    def visit(node: Value) -> Value | None:
        exact = _centred(b, covariances, node) if node in candidates else None
        return exact or (without_levels(b, node) if node in others else None)

    return b.rebuild(graph, visit)


def _sums_of_moments(graph: Graph) -> set[Value]:
    """Return the sums and differences that read an average of a product."""
    products, moments = set[Value](), set[Value]()
    for node in graph.nodes:
        is_joint = node.op in _SUMS or isinstance(node.op, ops.Concat | Affine)
        if _is_product(node):
            products.add(node)
        elif not moments.isdisjoint(node.inputs) and (is_joint or is_step(node) or as_mix(node)):
            moments.add(node)
        elif not products.isdisjoint(node.inputs):
            if is_averaging(node) or as_mix(node):
                moments.add(node)
            elif is_joint or is_step(node):
                products.add(node)
    return {node for node in moments if node.op in _SUMS}


def _is_product(node: Value) -> bool:
    is_square = isinstance(node.op, ops.Power) and (node.op.bias, node.op.exponent) == (0, 2)
    return is_square or (node.op == ops.Binary(BinaryFn.MUL) and node.dtype is DType.FLOAT)


def _polynomial(node: Value, depth: int = _DEEPEST) -> _Polynomial:
    """A reshape is looked through, which is right if the tensors that are found have one shape."""
    itself: _Polynomial = {(node,): np.ones(())}
    if node.data is not None or not depth:
        return itself if node.data is None else {(): node.data}
    match node.op:
        case Affine():
            scale, shift = terms(node)
            return _sum(
                {key: factor * scale for key, factor in _polynomial(node.inputs[0], depth - 1).items()}, {(): shift}
            )
        case ops.Reshape():
            inner = _polynomial(node.inputs[0], depth - 1)
            fits = all(x.size == node.size for key in inner for x in key) and all(c.size == 1 for c in inner.values())
            is_formula = sum(map(len, inner)) > 1
            return {key: factor.reshape(()) for key, factor in inner.items()} if fits and is_formula else itself
        case op if op in _SUMS and not (as_mix(node) and depth < _DEEPEST):
            left, right = (_polynomial(x, depth - 1) for x in node.inputs)
            return _sum(left, right if op == _SUMS[0] else {key: -factor for key, factor in right.items()})
    if not _is_product(node):
        return itself
    (x, p), (y, q) = (_multiple(operand) for operand in (node.inputs[0], node.inputs[-1]))
    return {(x, y): p * q * (node.op.scale**2 if isinstance(node.op, ops.Power) else 1)}


def _multiple(x: Value) -> tuple[Value, Array]:
    factor = np.ones(())
    while isinstance(x.op, Affine) and not terms(x)[1].any():
        x, factor = x.inputs[0], factor * terms(x)[0]
    return x, factor


def _sum(first: _Polynomial, second: _Polynomial) -> _Polynomial:
    total = dict(first)
    for key, factor in second.items():
        key = key if key in total else key[::-1]
        total[key] = total.get(key, 0) + factor
    return {key: factor for key, factor in total.items() if factor.any()}


def _moments(node: Value) -> list[_Moment]:
    for average in averages_into(node):
        parts = _polynomial(average.source) if not isinstance(average.source.op, ops.Reshape) else {}
        if parts and all(len(key) == 2 and factor.size == 1 for key, factor in parts.items()):
            return [_Moment(average, key[0], key[1], factor.item()) for key, factor in parts.items()]
    return []


def _centred(b: Rebuilder, covariances: Covariances, node: Value) -> Value | None:
    rest, found = _polynomial(node), list[tuple[Value, Array]]()
    for key, factor in list(rest.items()):
        moments = _moments(key[0]) if len(key) == 1 else []
        left: _Polynomial | None = rest
        for moment in moments:
            left = left and _cancelled(left, moment, factor, node)
        if moments and left is not None:
            rest = {other: c for other, c in left.items() if other != key}
            for average, x, y, share in moments:
                mass = _shaped(average.mass, node)
                found.append((covariances.of(average, b.copy_of(x), b.copy_of(y)), factor * share * mass))
    if not found:
        return None
    parts = [_times(b, factor, [x], node) for x, factor in found]
    parts += [_times(b, c, list(map(b.copy_of, key)), node) for key, c in rest.items() if key and c.any()]
    return affine(b, b.broadcast(reduce(b.add, parts), node.shape), shift=rest.get((), 0))


def _shaped(data: Array, node: Value) -> Array:
    return data.reshape(node.shape) if data.size == node.size else data


def _times(b: Rebuilder, factor: Array, operands: list[Value], node: Value) -> Value:
    """The constant is applied first, since it may be 0 where the product would overflow."""
    first, *others = (b.reshape(x, node.shape) if x.size == node.size else x for x in operands)
    factor = views.compact(np.array(factor, np.float32, ndmin=node.rank))
    return reduce(b.mul, others, affine(b, b.broadcast(first, factor.shape), factor))


def _cancelled(rest: _Polynomial, moment: _Moment, factor: Array, node: Value) -> _Polynomial | None:
    """Find the product of the two means, and return the polynomial once the moment's own such product is added."""
    for key, product_factor in rest.items():
        for means in (key, key[::-1]) if len(key) == 2 else ():
            first, second = (moment.average.ratio(x, mean) for x, mean in zip((moment.x, moment.y), means))
            if first is not None and second is not None:
                own = _shaped(np.nan_to_num(1 / (first * second * moment.average.mass), posinf=0), node)
                left = product_factor + factor * moment.factor * own
                share = np.abs(left / product_factor)
                return {**rest, key: np.where(share < _NOISE, 0, left)} if share.min() < _CANCELS else None
    return None
