"""Finding the values that may leave fp16 on their way to a root, a logarithm or a ratio, which brings them back.

A value that a layer reads, or that is an output, has to fit anyway. So a region never reaches far into a network.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Flag, auto
from functools import reduce
from operator import or_

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import DType, Graph, Op, Value, ancestors
from ncc.compiler.numerics import FP16_MAX, FP16_MIN_NORMAL
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.passes import views
from ncc.passes.affine import Affine, scalar
from ncc.passes.precision.following import SATURATE, is_move, unmoved

_LARGE_GAIN = 4.0
_SMALL_GAIN = 2.0**-8
_FILTER_BANK_GAIN = 16.0  # more than an edge filter has
_SAFE_FLOOR = 2.0**-10  # beside which an underflow is lost in the rounding
_SAFE_PEAK = 65_200  # leaves room for rounding
_LONGEST_SUM = 2**15  # of numbers up to 1
_BYTE_PLACES = (2**8, 2**16, 2**24)
_EXP = ops.Unary(UnaryFn.EXP)
_SIGN = ops.Unary(UnaryFn.SIGN)
_SUMS = (ops.Binary(BinaryFn.ADD), ops.Binary(BinaryFn.SUB))
_ARITHMETIC = {BinaryFn[name] for name in ("ADD", "SUB", "MUL", "DIV", "MAX", "MIN", "SQUARED_DIFF")}


class Risk(Flag):
    NONE = 0
    OVERFLOW = auto()
    UNDERFLOW = auto()
    VANISHING = auto()  # a gate or an epsilon that rounds to 0, which only a logarithm notices


def find_region(graph: Graph) -> tuple[set[Value], set[Value]]:
    """Return the nodes to follow as terms, and those among them at which the numbers are back inside fp16."""
    ends = {node for node in graph.nodes if _brings_back(node)}
    if not ends:
        return set(), set()
    unseen = _unseen(graph, ends)
    risks: dict[Value, Risk] = {}
    for node in graph.nodes:
        if node in unseen:
            risks[node] = _risk(node, risks)
        elif is_exponential(node):
            risks[node] = Risk.VANISHING
    region: set[Value] = set()
    needed = {end: mended for end in ends if (mended := _risks_to_mend(end, risks))}
    for kind in set(needed.values()):
        roots = [end for end, mended in needed.items() if mended == kind]
        region.update(ancestors(roots, lambda node, kind=kind: _at_risk(node, risks, kind)))  # type: ignore[misc]
    return region, ends & region


def _at_risk(node: Value, risks: dict[Value, Risk], kind: Risk) -> list[Value]:
    return [] if is_exponential(node) else [x for x in node.inputs if risks.get(x, Risk.NONE) & kind]


def is_exponential(node: Value) -> bool:
    if node.op == ops.Binary(BinaryFn.POW):
        return (scalar(node.inputs[0]) or 0) > 0
    return node.op in (_EXP, ops.Unary(UnaryFn.SIGMOID)) or isinstance(node.op, ops.Softmax)


def is_logarithm(node: Value) -> bool:
    return node.op in (ops.Unary(UnaryFn.LOG), ops.Unary(UnaryFn.LOG1P))


def degree(node: Value, region: set[Value]) -> float:
    """Return the power to which the node raises the values that enter its region, where they are large."""
    degrees: dict[Value, float] = {}
    for x in ancestors([node], lambda y: y.inputs if y in region else ()):
        own = [degrees[y] for y in x.inputs] if x in region else [float(x.data is None)]
        if x in region and isinstance(x.op, ops.Power):
            own = [own[0] * x.op.exponent]
        elif x in region and (x.op == ops.Binary(BinaryFn.MUL) or isinstance(x.op, ops.MatMul | ops.Conv)):
            own = [sum(own)]
        elif x in region and x.op == ops.Binary(BinaryFn.DIV):
            own = [own[0] - own[1]]
        degrees[x] = max(own) * (2 if x in region and x.op == ops.Binary(BinaryFn.SQUARED_DIFF) else 1)
    return degrees[node]


def _brings_back(node: Value) -> bool:
    if node.dtype is not DType.FLOAT:
        return _ranks_wide_numbers(node)
    match node.op:
        case ops.Standardize(center=False):
            return _is_sum_of_products(node.inputs[0], ops.MatMul())
        case ops.Power(exponent=exponent):
            found = exponent < 1
        case ops.Binary(BinaryFn.DIV):
            found = True
        case ops.Binary(BinaryFn.POW):
            found = not is_exponential(node) and node.inputs[1].bounds.peak < 1
        case ops.Binary(BinaryFn.MUL):
            found = any(_is_power(x, -math.inf, 0) for x in node.inputs)
        case Affine():
            x, gain = node.inputs[0], abs(node.inputs[1].bounds)
            is_small = gain.high <= _SMALL_GAIN and _is_total(x)
            found = is_small or (gain.low < 1 and (_is_power(x, 0, 1) or isinstance(x.op, ops.CumSum)))
        case ops.Reduce(ReduceFn.MEAN) | ops.Pool(ops.PoolFn.MEAN | ops.PoolFn.MEAN_WITH_PADS):
            found = _is_power(node.inputs[0], 1, math.inf)
        case _:
            return is_logarithm(node)
    return found and _can_follow(node)


def _ranks_wide_numbers(node: Value) -> bool:
    """An order among areas or squared distances fits any type, and so does their comparison with a large bound."""
    match node.op:
        case ops.TopK():
            return _is_sum_of_products(node.inputs[0])
        case ops.Binary(fn) if fn in ops.COMPARISONS and node.inputs[0].dtype is DType.FLOAT:
            bounds = [x.bounds.peak for x in node.inputs if x.data is not None]
            return FP16_MAX < bounds[0] < math.inf if bounds else all(map(_is_sum_of_products, node.inputs))
    return False


def _is_sum_of_products(x: Value, *other_products: Op) -> bool:
    """Tell an area, a squared distance or a cross product from a layer's result, or one that is masked or gated."""

    def summands(node: Value) -> Sequence[Value]:
        if node.op in _SUMS or isinstance(node.op, ops.Concat):
            return node.inputs
        if node.op == ops.Binary(BinaryFn.MUL):
            return [y for y, gate in (node.inputs, node.inputs[::-1]) if gate.bounds.peak <= 1][:1]
        is_linear = is_move(node) or isinstance(node.op, Affine | ops.Reduce | ops.Pool | ops.Clip)
        return node.inputs[:1] if is_linear or node.op in (ops.RELU, ops.Unary(UnaryFn.ABS)) else ()

    def is_product(node: Value) -> bool:
        multiplies = node.op in (ops.Binary(BinaryFn.MUL), *other_products)
        return _is_power(node, 1, math.inf) or (multiplies and all(y.data is None for y in node.inputs))

    return all(node.data is not None or summands(node) or is_product(node) for node in ancestors([x], summands))


def _is_power(x: Value, above: float, below: float) -> bool:
    x = unmoved(x)
    if x.op == ops.Binary(BinaryFn.SQUARED_DIFF) or (x.op == ops.Binary(BinaryFn.MUL) and x.inputs[0] is x.inputs[1]):
        return above < 2 < below
    if x.op == ops.Binary(BinaryFn.DIV) and x.inputs[0].data is not None:
        return above < -1 < below
    return isinstance(x.op, ops.Power) and above < x.op.exponent < below


def _is_total(x: Value, depth: int = 2) -> bool:
    """Tell a product, a long sum or a number made of bytes from a box that is divided by a size."""
    x = unmoved(x)
    if x.op in _SUMS:
        return depth > 0 and any(_is_total(term, depth - 1) for term in x.inputs)
    if isinstance(x.op, Affine):
        return scalar(x.inputs[1]) in _BYTE_PLACES
    sums = ops.Reduce | ops.MatMul | ops.Conv | ops.Pool | ops.Interpolate | ops.CumSum
    return isinstance(x.op, sums) or x.op == ops.Binary(BinaryFn.MUL) or _is_power(x, 1, math.inf)


def _unseen(graph: Graph, ends: set[Value]) -> set[Value]:
    """Return the nodes whose values reach the outputs only through an end, a comparison or their sign."""
    outputs = {port.value for port in graph.outputs}
    hiding, unseen = set(ends), set()
    for node in reversed(graph.nodes):
        readers = [x for x in graph.readers[node] if x in hiding or (x.dtype is not DType.BOOL and x.op != _SIGN)]
        if readers and hiding.issuperset(readers) and node not in outputs and _can_follow(node):
            unseen.add(node)
            if not is_exponential(node):
                hiding.add(node)
    return unseen


def _can_follow(node: Value) -> bool:
    if node.dtype is not DType.FLOAT or node.op == SATURATE:
        return False
    match node.op:
        case ops.Cast():
            return node.inputs[0].dtype is DType.INT
        case ops.Conv() | ops.MatMul():
            return _is_plain_sum(node)
        case ops.Pad(mode=ops.PadMode.CONSTANT, value=value):
            return math.isfinite(value)
        case ops.Reduce():
            return not _is_shifted_total(node)
        case ops.Binary(fn):
            known = fn in _ARITHMETIC or (fn is BinaryFn.POW and node.inputs[0].bounds.low >= 0)
        case ops.Unary(fn):
            known = fn in (UnaryFn.RELU, UnaryFn.ABS, UnaryFn.SIGN) or is_exponential(node)
        case ops.TopK() | ops.LeakyRelu() | ops.Standardize(center=False):
            return True
        case ops.Power(exponent=exponent):
            known = exponent != 0
        case op:
            others = Affine | ops.Clip | ops.Select | ops.Concat | ops.Pool | ops.CumSum | ops.Interpolate | ops.Softmax
            known = is_move(node) or isinstance(op, others)
    return known and all(np.isfinite(x.data).all() for x in node.inputs if x.data is not None)


def filter_gain(node: Value) -> float:
    """Return the largest sum of the weights' magnitudes in a convolution, or in a product with a constant."""
    if isinstance(node.op, ops.Conv):
        weights, axes = node.inputs[1], tuple(range(1, node.rank))
    else:
        weights, axes = (node.inputs[1], (-2,)) if node.inputs[1].data is not None else (node.inputs[0], (-1,))
    assert weights.data is not None
    return float(np.abs(weights.data).sum(axes).max())


def _is_plain_sum(node: Value) -> bool:
    """Tell a formula's sum from a learnt layer: its weights have one sign, or it is a bank of filters on the input."""
    computed = [x for x in node.inputs if x.data is None]
    if len(computed) > 1:
        return all(bias.data is not None for bias in node.inputs[2:])
    if isinstance(node.op, ops.Conv) and (computed[0] is not node.inputs[0] or node.inputs[2].bounds.low < 0):
        return False
    if not 0 < filter_gain(node) < math.inf:
        return False
    if all(x.bounds.low >= 0 for x in node.inputs if x.data is not None):
        return True
    if isinstance(node.op, ops.Conv) and node.inputs[2].bounds.peak:
        return False
    is_first = not any(isinstance(x.op, ops.Conv | ops.MatMul) for x in ancestors(computed))
    return is_first and filter_gain(node) > _FILTER_BANK_GAIN


def _is_shifted_total(node: Value) -> bool:
    """`sum(exp(x - max(x)))` lies between 1 and the count, which bounds alone cannot show."""
    match node:
        case Value(ops.Reduce(ReduceFn.SUM, axes), [Value(op, [Value(ops.Binary(BinaryFn.SUB), [x, top])])]):
            while isinstance(top.op, ops.Clip) and top.op.low < -FP16_MAX and top.op.high > FP16_MAX:
                top = top.inputs[0]
            is_shifted = op == _EXP and (top.op, top.inputs) == (ops.Reduce(ReduceFn.MAX, axes), (x,))
            return is_shifted and x.size // node.size <= _LONGEST_SUM
    return False


def _risk(node: Value, risks: dict[Value, Risk]) -> Risk:
    """Return what may go wrong at the node or before it, less what its bounds rule out."""
    own = _own_risk(node)
    if own & (Risk.OVERFLOW | Risk.UNDERFLOW):
        own &= ~Risk.OVERFLOW if node.bounds.peak <= _SAFE_PEAK else own
        own &= ~Risk.UNDERFLOW if node.bounds.whole else own
    return own if is_exponential(node) else own | _inherited(node, risks)


def _inherited(node: Value, risks: dict[Value, Risk]) -> Risk:
    return reduce(or_, (risks.get(x, Risk.NONE) for x in node.inputs))


def _own_risk(node: Value) -> Risk:
    both = Risk.OVERFLOW | Risk.UNDERFLOW
    match node.op:
        case ops.Binary(BinaryFn.MUL | BinaryFn.DIV | BinaryFn.POW | BinaryFn.SQUARED_DIFF):
            return both
        case ops.Unary(UnaryFn.EXP) | ops.Reduce(ReduceFn.PROD):
            return both
        case ops.Softmax():
            return Risk.UNDERFLOW
        case ops.Unary(UnaryFn.SIGMOID):
            return Risk.VANISHING
        case ops.Power(scale, bias, exponent):
            return _gain_risk(abs(scale), abs(bias)) | (Risk.NONE if 0 < exponent < 1 else both)
        case Affine():
            return _gain_risk(node.inputs[1].bounds.peak, node.inputs[2].bounds.peak)
        case ops.Clip(low):
            return _gain_risk(1, low)
        case ops.MatMul() | ops.Conv() if all(x.data is None for x in node.inputs[:2]):
            return both
        case ops.MatMul() | ops.Conv():
            return _gain_risk(filter_gain(node), 0)
        case ops.Reduce(ReduceFn.SUM) | ops.CumSum() | ops.Cast() | ops.Binary(BinaryFn.ADD | BinaryFn.SUB):
            return Risk.OVERFLOW
    return Risk.NONE


def _gain_risk(gain: float, floor: float) -> Risk:
    risk = Risk.OVERFLOW if gain > _LARGE_GAIN or floor > FP16_MAX else Risk.NONE
    risk |= Risk.UNDERFLOW if gain <= _SMALL_GAIN else Risk.NONE
    return risk | Risk.VANISHING if 0 < floor < FP16_MIN_NORMAL else risk


def _risks_to_mend(end: Value, risks: dict[Value, Risk]) -> Risk:
    """Return the kinds of risk that an end is sensitive to, or none if its operands run none of them."""
    kinds = Risk.OVERFLOW | Risk.UNDERFLOW | (Risk.VANISHING if end.op == ops.Unary(UnaryFn.LOG) else Risk.NONE)
    found = _inherited(end, risks) & kinds
    return kinds if found & Risk.OVERFLOW or (found and _magnifies_underflow(end)) else Risk.NONE


def _magnifies_underflow(end: Value) -> bool:
    match end.op:
        case ops.Power(scale, bias, exponent):
            base = ops.Power(scale, bias).image(end.inputs[0].bounds)
            # The root of a product of scores is off by 0.0003 at worst.
            return base.low < _SAFE_FLOOR and (exponent < 0 or base.high < 1)
        case ops.Binary(BinaryFn.DIV) | ops.Unary(UnaryFn.LOG):
            return abs(end.inputs[-1].bounds).low < _SAFE_FLOOR
        case ops.Binary(BinaryFn.POW):
            return True
        case ops.Standardize(epsilon=epsilon):
            return epsilon < _SAFE_FLOOR**2
        case ops.Binary(BinaryFn.MUL) | Affine():
            return any(isinstance(views.unshaped(x).op, ops.Power | ops.Binary) for x in end.inputs)
    return False
