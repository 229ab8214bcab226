"""Arithmetic on numbers of any size, in steps that each stay inside fp16.

A number is a `Term`: a product of tensors that fit fp16, which is not multiplied out. Products, powers and Exp then
cost nothing. A sum first takes out a common factor, which is computed from the data, and so suits any input.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import partial, reduce
from itertools import permutations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Shape, Value
from ncc.compiler.numerics import FP16_MAX, FP16_MIN_NORMAL
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.compiler.records import frozen
from ncc.passes.affine import scalar
from ncc.passes.precision.following import SATURATE

Weighted = Mapping[Value, float]

_NORMAL_EXPONENTS = ops.Clip(-9, 11)  # of e, whose powers are normal fp16 numbers
_FLOAT32_EXPONENTS = ops.Clip(-80, 80)
_EXACT_EXPONENTS = ops.Clip(-1000, 1000)  # whose sums are exact, and which take in the logarithm of 0
_LARGEST_STEP = ops.Clip(-math.inf, 9)  # twice over, it lifts the least fp16 number past 1
_NORMAL = ops.Clip(FP16_MIN_NORMAL, math.inf)
_LEAST_SHARE = 2.0**-6  # of the largest gain in a sum, that another term may have and still be scaled with it
_LEAST_GAIN = 2.0**-8


@frozen
class Term:
    """`gain * product(u ** p for u, p in powers) * exp(sum(v * k for v, k in exponents))`, with broadcasting."""

    gain: float = 1.0
    powers: Weighted = field(default_factory=dict)
    exponents: Weighted = field(default_factory=dict)

    def __mul__(self, other: Term) -> Term:
        return Term(
            self.gain * other.gain, _merged(self.powers, other.powers), _merged(self.exponents, other.exponents)
        )

    def __pow__(self, exponent: float) -> Term:
        """A fractional exponent needs a term without signs, from `magnitude`."""
        powers, exponents = ({x: k * exponent for x, k in part.items()} for part in (self.powers, self.exponents))
        return Term(float(np.float64(self.gain) ** exponent), powers, exponents)

    def __truediv__(self, other: Term) -> Term:
        return self * other**-1

    def mapped(self, move: Callable[[Value], Value]) -> Term:
        powers = [Term(1.0, {move(u): p}) for u, p in self.powers.items()]
        exponents = [Term(exponents={move(v): k}) for v, k in self.exponents.items()]
        return reduce(Term.__mul__, powers + exponents, Term(self.gain))

    @property
    def is_constant(self) -> bool:
        return not self.powers and not self.exponents


def _merged(first: Weighted, second: Weighted) -> Weighted:
    sums = {x: first.get(x, 0) + second.get(x, 0) for x in {**first, **second}}
    return {x: total for x, total in sums.items() if total}


def term_of(b: Builder, x: Value) -> Term:
    if x.data is None:
        return Term(1.0, {x: 1})
    if (number := scalar(x)) is not None:
        return Term(number)
    return Term(x.bounds.peak, {b.div(x, x.bounds.peak): 1})


def magnitude(b: Builder, term: Term) -> Term:
    factors = (Term(1.0, {_abs(b, u): p}) for u, p in term.powers.items())
    return reduce(Term.__mul__, factors, Term(abs(term.gain), exponents=term.exponents))


def _abs(b: Builder, x: Value) -> Value:
    return x if x.bounds.low >= 0 else b.unary(UnaryFn.ABS, x)


def _log(b: Builder, x: Value) -> Value:
    size = b.unary(UnaryFn.LOG, _abs(b, x))
    return size if x.data is None else b.emit(_EXACT_EXPONENTS, size)  # a constant has to be finite


def _power(b: Builder, x: Value, exponent: float = 1, scale: float = 1, bias: float = 0) -> Value:
    op = ops.Power(scale, bias, exponent)
    return x if op == ops.Power() else b.emit(op, x)


def _weighted_sum(b: Builder, parts: Weighted, offset: float = 0) -> Value:
    """Whole numbers are added first, since that is exact."""
    total = None
    for x, weight in sorted(parts.items(), key=lambda part: (not part[0].bounds.whole, part[0].size)):
        if total is None:
            total = _power(b, x, scale=weight, bias=offset)
        else:
            total = b.binary(BinaryFn.ADD if weight > 0 else BinaryFn.SUB, total, _power(b, x, scale=abs(weight)))
    return total or b.constant(float(offset))


def split(b: Builder, term: Term) -> tuple[Value, Value]:
    """Return a mantissa near 1 or -1, or 0, and the exponent of e that goes with it."""
    whole = round(math.log(abs(term.gain))) if term.gain else 0
    mantissas, exponents = [], term.exponents
    for u, p in term.powers.items():
        usable = _NORMAL_EXPONENTS if u.data is None else _FLOAT32_EXPONENTS
        exponent = b.unary(UnaryFn.ROUND, b.emit(usable, _log(b, u)))
        mantissas.append(_power(b, b.div(u, b.unary(UnaryFn.EXP, exponent)), p))
        exponents = _merged(exponents, {exponent: p})
    mantissas.sort(key=lambda x: x.size)
    first = _power(b, mantissas[0] if mantissas else b.constant(1.0), scale=term.gain / math.exp(whole))
    return reduce(b.mul, mantissas[1:], first), _weighted_sum(b, exponents, whole)


def joined(mantissa: Value, exponent: Value) -> Term:
    """The inverse of `split`."""
    return Term(1.0, {mantissa: 1}, {exponent: 1})


def value_of(b: Builder, term: Term) -> Value:
    """Multiply the term out. No step overflows unless the result does."""
    if not term.exponents and (result := _short_product(b, term)):
        return result
    if not term.powers:
        mantissa, exponent = split(b, term)
        return b.mul(b.unary(UnaryFn.EXP, exponent), mantissa)
    # The largest factor is spared the work of splitting, if it can be used as it is.
    spared = max(
        (u for u, p in term.powers.items() if abs(p) <= 1 and u.data is None), key=lambda u: u.size, default=None
    )
    mantissa, exponent = split(b, term / Term(1.0, {spared: term.powers[spared]}) if spared else term)
    step = b.unary(UnaryFn.EXP, b.emit(_LARGEST_STEP, _power(b, exponent, scale=0.5)))
    halfway = step if scalar(mantissa) == 1 else b.emit(SATURATE, b.mul(mantissa, step))
    if spared:  # the clip also keeps two constant steps from being merged
        halfway = b.emit(SATURATE, _times(b, halfway, spared, term.powers[spared]))
    return b.mul(halfway, step)


def _times(b: Builder, x: Value, u: Value, p: float) -> Value:
    return b.binary(BinaryFn.MUL if p > 0 else BinaryFn.DIV, x, _power(b, u, abs(p)))


def _short_product(b: Builder, term: Term) -> Value | None:
    """One rounded product has no step at which it could overflow early."""
    gain, factors = term.gain, list(term.powers.items())
    if not factors or not gain:
        return b.constant(gain)
    if len(factors) == 1:
        ((u, p),) = factors
        if 0 < p <= 1:
            return _power(b, _power(b, u, p), scale=gain)
        return _power(b, _power(b, u, p, abs(gain) ** (1 / p)), scale=math.copysign(1, gain))
    for (u, p), (v, q) in permutations(factors) if len(factors) == 2 else ():
        if 0 < p <= 1 and abs(q) <= 1 and _LEAST_GAIN <= abs(gain) <= max(FP16_MAX / (u.bounds.peak + 1) ** p, 1):
            return _times(b, _power(b, _power(b, u, p), scale=gain), v, q)
    return None


def _rough_log(b: Builder, term: Term) -> Value:
    """The logarithm of the magnitude. Its parts are rounded before they cancel."""
    logs = {_log(b, u): p for u, p in magnitude(b, term).powers.items()}
    return _weighted_sum(b, _merged(logs, term.exponents), math.log(abs(term.gain)) if term.gain else -FP16_MAX)


def log_of(b: Builder, term: Term) -> Value:
    if len(term.powers) <= 1 and term.gain == 1:
        return _rough_log(b, term)
    mantissa, exponent = split(b, magnitude(b, term))
    return b.add(b.unary(UnaryFn.LOG, mantissa), exponent)


def _unit_near(b: Builder, size: Value, margin: int = 0) -> Term:
    """Return a whole power of e, which is `margin` powers below the number whose logarithm is `size`."""
    return Term(exponents={b.unary(UnaryFn.ROUND, b.emit(_EXACT_EXPONENTS, _power(b, size, bias=-margin))): 1})


def combined(b: Builder, fn: BinaryFn, terms: Sequence[Term], by: BinaryFn = BinaryFn.MAX) -> Term:
    """Return the sum, maximum or minimum of any terms, in units of the one whose magnitude `by` picks."""
    unit = _unit_near(b, reduce(partial(b.binary, by), [_rough_log(b, term) for term in terms]))
    return term_of(b, reduce(partial(b.binary, fn), [value_of(b, term / unit) for term in terms])) * unit


def least(b: Builder, term: Term, shape: Shape, axes: Sequence[int]) -> Term:
    """Return the minimum over `axes` of a term that is not negative."""

    def minimum(x: Value) -> Value:
        return b.reduce(ReduceFn.MIN, b.broadcast(x, shape), axes)

    unit = _unit_near(b, minimum(_rough_log(b, term)))
    return term_of(b, minimum(value_of(b, term / unit))) * unit


def total(b: Builder, terms: Sequence[Term]) -> Term:
    terms = [term for term in terms if term.gain] or [Term(0.0)]
    if len(terms) == 1:
        return terms[0]
    shared = Term(1.0, _common([term.powers for term in terms]), _common([term.exponents for term in terms]))
    terms = [term / shared for term in terms]
    return (_total_of_powers(b, terms) or combined(b, BinaryFn.ADD, terms)) * shared


def _common(parts: Sequence[Weighted]) -> Weighted:
    return {x: k for x, k in parts[0].items() if all(part.get(x) == k for part in parts)}


def _total_of_powers(b: Builder, terms: Sequence[Term]) -> Term | None:
    """Add like powers of single tensors, and a constant, in far fewer steps than `combined` takes."""
    offset = sum(term.gain for term in terms if term.is_constant)
    terms = [term for term in terms if not term.is_constant]
    if not terms:
        return Term(offset)
    degrees, gain = {p for term in terms for p in term.powers.values()}, max(abs(term.gain) for term in terms)
    if len(degrees) > 1 or any(t.exponents or len(t.powers) > 1 or abs(t.gain) < gain * _LEAST_SHARE for t in terms):
        return None
    (p,), bases = degrees, [u for term in terms for u in term.powers]
    if p == 1:  # halving is enough
        gain = 2.0 ** math.ceil(math.log2(sum(abs(term.gain) for term in terms) + abs(offset) / FP16_MAX))
    root = abs(offset / gain) ** (1 / p) if offset else 0
    if p < 1 or (offset and not FP16_MIN_NORMAL <= root <= FP16_MAX):
        return None
    if p == 1:
        halves: list[Weighted] = [{u: term.gain / gain} for u, term in zip(bases, terms)]
        return term_of(b, _weighted_sum(b, reduce(_merged, halves), offset / gain)) * Term(gain)
    largest = reduce(partial(b.binary, BinaryFn.MAX), [_abs(b, u) for u in bases])
    unit = b.emit(ops.Clip(root, math.inf) if offset else _NORMAL, largest)
    shares: list[Weighted] = [
        {_power(b, b.emit(ops.Clip(-1, 1), b.div(u, unit)), p): t.gain / gain} for u, t in zip(bases, terms)
    ]
    shares += [{_power(b, unit, -p, 1 / root): math.copysign(1, offset)}] if offset else []
    return term_of(b, _weighted_sum(b, reduce(_merged, shares))) * Term(gain, {unit: p})


def levelled(b: Builder, term: Term, axes: Sequence[int], peak: float) -> tuple[Value, Term]:
    """Return a tensor whose largest magnitude along `axes`, counted from the end, is about `peak`, and its unit.

    The unit is positive and does not vary along the axes, so it passes any sum or maximum over them.
    """

    def varies(x: Value) -> bool:
        return any(dim > 1 for axis, dim in enumerate(x.shape, -x.rank) if axis in axes)

    def largest(x: Value) -> Value:
        return b.reduce(ReduceFn.MAX, x, [axis for axis in axes if axis >= -x.rank])

    powers = {u: p for u, p in term.powers.items() if varies(u) or (p % 2 and u.bounds.low < 0)}
    inner = Term(math.copysign(1, term.gain), powers, {v: k for v, k in term.exponents.items() if varies(v)})
    if inner.exponents or min(powers.values(), default=0) < 0:
        unit = _unit_near(b, largest(_rough_log(b, inner)), max(int(math.log(peak) - 0.5), 0))
        return b.emit(ops.Clip(-2 * peak, 2 * peak), value_of(b, inner / unit)), term / inner * unit
    each = 2.0 ** int(math.log2(peak) / max(sum(powers.values()), 1))
    factors, unit = [], term / inner
    for u, p in powers.items():
        own = b.emit(_NORMAL, _power(b, largest(_abs(b, u)), scale=1 / each))
        factors.append(_power(b, b.emit(ops.Clip(-each, each), b.div(u, own)), p))
        unit *= Term(1.0, {own: p})
    return _power(b, reduce(b.mul, factors) if factors else b.constant(1.0), scale=inner.gain), unit
