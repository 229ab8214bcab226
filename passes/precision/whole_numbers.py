"""Whole numbers that a model holds in floats: indices and sensor values. fp16 has no odd number above 2,048.

They stay in 32-bit integers for as long as the arithmetic allows, and become floats only once they are scaled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Graph, Port, Value, ancestors
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.compiler.packing import EXACT_INTEGERS
from ncc.compiler.records import NamedTuple
from ncc.passes.affine import ROUNDINGS, Affine, affine, terms
from ncc.passes.driver import PassOptions
from ncc.passes.fp16 import S32_MAX
from ncc.passes.precision.following import Rebuilder, is_move
from ncc.passes.precision.joined_indices import flattens, is_index, makes_indices, refuse_rounded_indices

_EXACT_IN_FLOAT32 = 2.0**24  # which a model that computes on an integer as a float must keep to
_ROUNDS_TO_LARGEST = 2**16  # a number up to this is within one rounding of fp16's largest
_DENOMINATOR_LIMITS = (2**4, 2**8, 2**12, 2**16, 2**20)  # tried in turn, so that the simplest fraction wins
_MOST_FRACTIONS = 16  # different ones in a constant
_DIVISIONS = (BinaryFn.FLOOR_DIV, BinaryFn.FLOOR_MOD, BinaryFn.TRUNC_MOD)
_ON_FRACTIONS = {*_DIVISIONS, *ops.COMPARISONS, BinaryFn.ADD, BinaryFn.SUB, BinaryFn.MAX, BinaryFn.MIN}
_ONE, _ZERO = np.ones(()), np.zeros(())


class _Scaled(NamedTuple):
    """`integers * scale + shift`. `peak` is the largest of the integers that arithmetic on them must allow for."""

    integers: Value
    peak: float
    scale: Array = _ONE
    shift: Array = _ZERO


def keep_whole_numbers(graph: Graph, options: PassOptions) -> Graph:
    seeds = _inexact(graph)
    if not seeds:
        return graph
    follower = _Follower(seeds, _indices(graph))
    rebuilt = follower.b.rebuild(graph, follower.visit)
    outputs = tuple(map(follower.output, graph.outputs, rebuilt.outputs))
    for old, new in zip(graph.outputs, outputs):
        if new.value.dtype is DType.FLOAT:
            refuse_rounded_indices(old)
    return replace(rebuilt, outputs=outputs)


def _inexact(graph: Graph) -> set[Value]:
    """Return the casts of large integers, and the large whole results that are cast, rounded or divided with a rest."""

    def operands(node: Value) -> Sequence[Value]:
        is_small = isinstance(node.op, ops.Clip) and node.bounds.peak <= EXACT_INTEGERS
        passes = is_move(node) or isinstance(
            node.op, Affine | ops.Binary | ops.Clip | ops.Select | ops.Concat | ops.Reduce
        )
        return node.inputs if passes and node.dtype is DType.FLOAT and not is_small else ()

    casts = [node for node in graph.nodes if node.op == ops.Cast(DType.FLOAT) and node.inputs[0].dtype is DType.INT]
    discrete = (ops.Cast(DType.INT), *ROUNDINGS, *map(ops.Binary, _DIVISIONS))
    flat = filter(flattens, graph.nodes) if any(map(makes_indices, graph.nodes)) else ()
    before = ancestors([*(node.inputs[0] for node in graph.nodes if node.op in discrete), *flat], operands)
    results = [node for node in before if operands(node) and not is_move(node) and node.bounds.whole]
    return {node for node in (*casts, *results) if node.bounds.peak > EXACT_INTEGERS}


def _indices(graph: Graph) -> set[Value]:
    """Return the values from which the indices of gathers are computed."""
    indices = (node.inputs[1] for node in graph.nodes if isinstance(node.op, ops.Gather))
    return set(ancestors(indices, lambda x: x.inputs if x.dtype is DType.INT or x.bounds.whole else ()))


def _denominator(*constants: Array) -> int | None:
    """Return the least number that makes the constants whole, allowing for their rounding to float32."""
    from fractions import Fraction  # slow to load, and few models get here

    numbers = np.unique(np.concatenate([data[data % 1 != 0] for data in constants]))
    if numbers.size > _MOST_FRACTIONS or not np.isfinite(numbers).all():
        return None
    common = 1
    for number in numbers.tolist():
        nearest = (Fraction(number).limit_denominator(most) for most in _DENOMINATOR_LIMITS)
        fraction = next((near for near in nearest if math.isclose(near, number, rel_tol=2**-22)), None)
        if fraction is None:
            return None
        common = math.lcm(common, fraction.denominator)
    return common if common <= _DENOMINATOR_LIMITS[-1] else None


class _Follower:
    def __init__(self, seeds: set[Value], indices: set[Value]) -> None:
        self.b = Rebuilder()
        self._seeds, self._indices = seeds, indices
        self._is_index = False  # of the node at hand
        self._forms: dict[Value, _Scaled] = {}

    def visit(self, node: Value) -> Value | None:
        if node not in self._seeds and not any(x in self._forms for x in node.inputs):
            return None
        self._is_index = node in self._indices
        form = self._follow(node)
        if form is None or node.dtype is not DType.FLOAT:
            return form and form.integers
        self._forms[node] = form._replace(integers=self.b.broadcast(form.integers, node.shape))
        return self._as_float(self._forms[node])

    def output(self, old: Port, new: Port) -> Port:
        """An index too large for fp16 leaves as an integer."""
        if (
            old.value not in self._forms
            or not old.value.bounds.whole
            or not EXACT_INTEGERS < old.value.bounds.peak < math.inf
        ):
            return new
        sources = ancestors([self._forms[old.value].integers], lambda x: x.inputs if x.dtype is DType.INT else ())
        form = self._on_fractions([old.value], lambda n: n)
        counts = any(map(makes_indices, sources)) or is_index(old.value)
        return replace(new, value=form.integers, wire_type=None) if form and counts and form.scale == 1 else new

    def _form(self, x: Value) -> _Scaled | None:
        if x.data is not None:
            return _Scaled(self.b.zeros(x.shape, DType.INT), 0, _ZERO, x.data.astype(np.float64))
        if x in self._forms or not x.bounds.whole:
            return self._forms.get(x)
        return _Scaled(self.b.cast(self.b.copy_of(x), DType.INT), min(x.bounds.peak, FP16_MAX))

    def _follow(self, node: Value) -> _Scaled | None:
        b, (x, *others) = self.b, node.inputs
        match node.op:
            case ops.Cast(DType.FLOAT):
                return _Scaled(b.copy_of(x), x.bounds.peak if x.bounds.peak < math.inf else _EXACT_IN_FLOAT32)
            case Affine() if form := self._form(x):
                scale, shift = terms(node)
                return form._replace(scale=form.scale * scale.astype(np.float64), shift=form.shift * scale + shift)
            case ops.Binary(BinaryFn.DIV) if others[0].data is not None and (form := self._form(x)):
                divisor = others[0].data.astype(np.float64)
                return form._replace(scale=form.scale / divisor, shift=form.shift / divisor)
            case ops.Binary(BinaryFn.MUL):
                return self._product(x, *others)
            case ops.Binary(fn) if fn in _ON_FRACTIONS:
                form = self._on_fractions(node.inputs, lambda left, right: self._binary(fn, left, right))
                return form._replace(scale=_ONE) if form and fn is BinaryFn.FLOOR_DIV else form
            case ops.Cast(DType.INT) | ops.Unary(UnaryFn.FLOOR | UnaryFn.CEIL | UnaryFn.ROUND | UnaryFn.ROUND_AWAY):
                return self._rounded(x, node.op)
            case ops.Clip(low, high):
                bounds = {
                    fn: b.constant(end) for fn, end in ((BinaryFn.MAX, low), (BinaryFn.MIN, high)) if abs(end) < S32_MAX
                }
                return self._on_fractions(
                    [x, *bounds.values()], lambda n, *ends: self._clipped(n, dict(zip(bounds, ends)))
                )
            case ops.Unary(UnaryFn.RELU | UnaryFn.ABS) as unary:
                return self._on_fractions([x], lambda n: b.emit(unary, n))
            case ops.Select():
                return self._on_fractions(others, lambda left, right: b.select(b.copy_of(x), left, right))
            case ops.Pad(_, ops.PadMode.CONSTANT, value) as pad if abs(value) < S32_MAX:
                return self._on_fractions(
                    [x, b.constant(float(value))], lambda n, fill: b.emit(replace(pad, value=fill.bounds.low), n)
                )
            case ops.Concat(axis):
                return self._on_fractions(node.inputs, lambda *parts: b.concat(parts, axis))
            case ops.Reduce(ReduceFn.SUM | ReduceFn.MAX | ReduceFn.MIN as total, axes):
                count = x.size // node.size if total is ReduceFn.SUM else 1
                return self._on_fractions([x], lambda n: b.reduce(total, n, axes), count)
            case op if op and is_move(node) and (form := self._form(x)):
                if form.scale.size == form.shift.size == 1:
                    integers = b.emit(op, form.integers, *map(b.copy_of, others))
                    return _Scaled(integers, form.peak, form.scale.reshape(()), form.shift.reshape(()))
                return self._on_fractions([x], lambda n: b.emit(op, n, *map(b.copy_of, others)))
        return None

    def _on_fractions(self, operands: Sequence[Value], apply: Callable[..., Value], growth: int = 1) -> _Scaled | None:
        """Bring the operands to one denominator, and apply a function that scales with them to the numerators."""
        forms = [form for x in operands if (form := self._form(x))]
        common = len(forms) == len(operands) and _denominator(*(data for f in forms for data in (f.scale, f.shift)))
        if not common:
            return None
        total = growth * sum(form.peak * np.abs(form.scale).max() + np.abs(form.shift).max() for form in forms)
        peak = self._capped(total) if common == 1 else common * total
        if not peak <= S32_MAX:
            return None
        numerators = (self._integers(f.integers, np.rint(f.scale * common), np.rint(f.shift * common)) for f in forms)
        result = apply(*numerators)
        return _Scaled(result, min(peak, result.bounds.peak), _ONE / common)

    def _capped(self, peak: float) -> float:
        """An index that a model computes in float32 is one that float32 holds."""
        return min(peak, _EXACT_IN_FLOAT32) if self._is_index else peak

    def _integers(self, n: Value, scale: Array, shift: Array) -> Value:
        n = self.b.mul(n, scale) if (scale != 1).any() else n
        return self.b.add(n, shift) if shift.any() else n

    def _binary(self, fn: BinaryFn, left: Value, right: Value) -> Value:
        """Division towards zero is one stage, and the same as rounding down where nothing is negative."""
        if min(left.bounds.low, right.bounds.low) >= 0:
            fn = {BinaryFn.FLOOR_DIV: BinaryFn.DIV, BinaryFn.FLOOR_MOD: BinaryFn.TRUNC_MOD}.get(fn, fn)
        return self.b.binary(fn, left, right)

    def _clipped(self, n: Value, ends: dict[BinaryFn, Value]) -> Value:
        for fn, end in ends.items():
            n = self.b.binary(fn, n, end)
        return n

    def _product(self, *operands: Value) -> _Scaled | None:
        left, right = (self._on_fractions([x], lambda n: n) for x in operands)
        if not left or not right or (peak := self._capped(left.peak * right.peak)) > S32_MAX:
            return None
        return _Scaled(self.b.mul(left.integers, right.integers), peak, left.scale * right.scale)

    def _rounded(self, x: Value, op: ops.Cast | ops.Unary) -> _Scaled | None:
        form = self._on_fractions([x], lambda n: n)
        if form is None or form.scale == 1:
            return form
        n, divisor = form.integers, round(1 / form.scale.item())
        if op in (ops.Unary(UnaryFn.ROUND), ops.Unary(UnaryFn.ROUND_AWAY)):
            return _Scaled(self._nearest(n, divisor, op == ops.Unary(UnaryFn.ROUND)), form.peak / divisor + 1)
        n = self.b.add(n, divisor - 1) if op == ops.Unary(UnaryFn.CEIL) else n
        fn = BinaryFn.DIV if isinstance(op, ops.Cast) else BinaryFn.FLOOR_DIV
        return _Scaled(self._binary(fn, n, self.b.constant(divisor)), form.peak / divisor + 1)

    def _nearest(self, n: Value, divisor: int, ties_to_even: bool) -> Value:
        b, size = self.b, self.b.unary(UnaryFn.ABS, n)
        half = b.constant(divisor // 2)
        if ties_to_even and divisor % 2 == 0:
            half = b.add(b.binary(BinaryFn.TRUNC_MOD, b.div(size, divisor), 2), divisor // 2 - 1)
        return b.mul(b.div(b.add(size, half), divisor), b.unary(UnaryFn.SIGN, n))

    def _as_float(self, form: _Scaled) -> Value:
        """A shift is taken off as an integer, in case it cancels. Integers beyond fp16 are converted in two parts."""
        b, (n, _, scale, shift) = self.b, form
        steps = np.rint(shift / scale)
        if n.bounds.peak > EXACT_INTEGERS and np.abs(steps).max() < S32_MAX - form.peak:
            n, shift = self._integers(n, _ONE, steps), shift - steps * scale
        if FP16_MAX < n.bounds.peak <= _ROUNDS_TO_LARGEST:
            n = b.binary(
                BinaryFn.MIN, n if n.bounds.low >= -FP16_MAX else b.binary(BinaryFn.MAX, n, -FP16_MAX), FP16_MAX
            )
        reach = min(n.bounds.peak, FP16_MAX / np.abs(scale).min(), S32_MAX)  # the result has to fit
        if reach <= FP16_MAX:
            return affine(b, b.cast(n, DType.FLOAT), scale, shift)
        base = 2 ** math.ceil(math.log2(reach / FP16_MAX))
        high = b.div(n, base)
        low = b.sub(n, b.mul(high, base))
        if base > FP16_MAX:
            low, scale, base = b.div(low, 4), scale * 4, base // 4
        return b.add(
            affine(b, b.cast(high, DType.FLOAT), scale * base), affine(b, b.cast(low, DType.FLOAT), scale, shift)
        )
