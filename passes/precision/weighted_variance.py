"""Variances under weights that are computed at run time, as in attentive pooling or under a mask."""

from __future__ import annotations

from collections import Counter

from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn, ReduceFn
from ncc.compiler.records import NamedTuple
from ncc.passes.driver import Rewriter, rule
from ncc.passes.views import unshaped

_MOST_FACTORS = 3  # a weight, and two values
_MOST_DEVIATIONS = 2**20  # under attention, where each query has its own


class _Mean(NamedTuple):
    """The mean over `axes` of a product of `factors`, under `weights`. `divisor` is their sum, unless that is 1."""

    weights: Value
    factors: list[Value]
    axes: tuple[int, ...]
    divisor: Value | None
    is_matrix_product: bool = False


@rule(ops.Binary)
def centre_weighted_moments(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """`mean(x * y) - mean(x) * mean(y)` cancels most of fp16's digits. Subtracting the means first does not."""
    if op != ops.Binary(BinaryFn.SUB) or left.shape != right.shape or not (moment := _weighted_mean(left)):
        return None
    means = [mean for factor in _factors(right) if (mean := _weighted_mean(factor))]
    is_alike = all((mean.weights, mean.axes) == (moment.weights, moment.axes) for mean in means)
    if not len(_factors(right)) == len(means) == len(moment.factors) == 2 or not is_alike:
        return None
    if Counter(moment.factors) != Counter(factor for mean in means for factor in mean.factors):
        return None

    weights, factors = moment.weights, moment.factors
    if moment.is_matrix_product:
        weights = b.reshape(weights, (*weights.shape, 1))
        factors = [b.reshape(x, (*x.shape[:-2], 1, *x.shape[-2:])) for x in factors]

    def mean_of(x: Value) -> Value:
        total = b.reduce(ReduceFn.SUM, b.mul(x, weights), moment.axes)
        return b.div(total, b.reduce(ReduceFn.SUM, weights, moment.axes)) if moment.divisor else total

    def centred(x: Value) -> Value:
        return b.sub(x, mean_of(x))

    x, y = (centred(centred(factor)) for factor in factors)  # twice, since the first mean is rounded
    return b.reshape(mean_of(b.mul(x, y)), b.node.shape)


def _weighted_mean(value: Value) -> _Mean | None:
    value, divisor = unshaped(value), None
    if isinstance(value.op, ops.MatMul):
        (weights, x), last = value.inputs, value.rank - 1
        is_attention = weights.op == ops.Softmax(last) and value.size * weights.shape[last] <= _MOST_DEVIATIONS
        return _Mean(weights, _factors(x, 2), (last,), None, is_matrix_product=True) if is_attention else None
    if value.op == ops.Binary(BinaryFn.DIV):
        value, divisor = map(unshaped, value.inputs)
    if not isinstance(value.op, ops.Reduce) or value.op.fn is not ReduceFn.SUM:
        return None
    factors, axes = _factors(value.inputs[0]), value.op.axes
    for weights in factors:
        is_normalised = divisor is None and len(axes) == 1 and weights.op == ops.Softmax(axes[0])
        if is_normalised or (divisor and (divisor.op, divisor.inputs) == (value.op, (weights,))):
            spans_axes = all(weights.shape[axis] == value.inputs[0].shape[axis] for axis in axes)
            factors.remove(weights)
            return _Mean(weights, factors, axes, divisor) if spans_axes else None
    return None


def _factors(x: Value, most: int = _MOST_FACTORS) -> list[Value]:
    if most > 1 and x.op in (ops.Binary(BinaryFn.MUL), ops.Power(exponent=2)):
        return _factors(x.inputs[0], most - 1) + _factors(x.inputs[-1], most - 1)
    return [x]
