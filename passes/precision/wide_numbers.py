"""Computing a root, a logarithm or a ratio without the squares, sums and powers before it that would leave fp16."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from ncc.compiler import ops
from ncc.compiler.graph import DType, Graph, Op, Value
from ncc.compiler.numerics import FP16_MAX, FP16_MIN_NORMAL
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.passes.affine import Affine, scalar
from ncc.passes.driver import PassOptions
from ncc.passes.precision import terms
from ncc.passes.precision.following import Rebuilder, is_move, moved, stacked, unmoved
from ncc.passes.precision.regions import degree, filter_gain, find_region, is_exponential, is_logarithm
from ncc.passes.precision.terms import Term
from ncc.passes.windows import pad_axes, windows

_PEAK = 2.0**10  # of what is summed, which leaves room both for the sum and for its small terms
_LARGEST_SUM = 2.0**14
_NO_EXPONENT = -1000.0  # of a padding of zeros
_MOST_FACTORS = 6
_MOST_TAPS = 49
_LIMB = 40_000  # a 32-bit integer's quotient by it, and the rest, both fit fp16
_FLOAT32_LIMIT = 1e38  # a bound this large is only there to fill an attribute
_FAR_FROM_ONE = 2.0**11  # beyond it, adding 1 changes no fp16 number
_SIGMOID = ops.Unary(UnaryFn.SIGMOID)


def keep_in_range(graph: Graph, options: PassOptions) -> Graph:
    region, ends = find_region(graph)
    if not region:
        return graph
    follower = _Follower(region, ends)
    return follower.b.rebuild(graph, follower.visit)


class _Follower:
    """Holds each node of the region as a list of terms, which are added only when an op needs their total."""

    def __init__(self, region: set[Value], ends: set[Value]) -> None:
        self.b = Rebuilder()
        self._region = region
        self._ends = ends
        self._sums: dict[Value, list[Term]] = {}

    def visit(self, node: Value) -> Value | None:
        if node not in self._region or node.dtype is DType.BOOL:
            return self._compared(node)
        if isinstance(node.op, ops.TopK) and node.op.indices:
            (x,) = node.inputs
            return self.b.emit(node.op, self._levelled(self._term(x), x, [node.op.axis], _PEAK)[0])
        if is_logarithm(node):
            return self._logarithm(node)
        self._sums[node] = self._follow(node)
        return terms.value_of(self.b, self._term(node)) if node in self._ends else None

    def _sum(self, x: Value) -> list[Term]:
        return self._sums.get(x) or [terms.term_of(self.b, self.b.copy_of(x))]

    def _unrounded(self, x: Value) -> list[Term]:
        """Terms that may cancel are best not rescaled, which rounds them. A length or a ratio need not be: it fits."""
        fits = unmoved(x) in self._ends and degree(x, self._region) <= 1
        return [terms.term_of(self.b, self.b.copy_of(x))] if fits else self._sum(x)

    def _term(self, x: Value) -> Term:
        term = terms.total(self.b, self._sum(x))
        if len(term.powers) > _MOST_FACTORS:
            term = terms.joined(*terms.split(self.b, term))
        if x in self._sums:
            self._sums[x] = [term]
        return term

    def _follow(self, node: Value) -> list[Term]:
        b, (x, *others) = self.b, node.inputs
        match node.op:
            case Affine() if x.op == _SIGMOID and scalar(others[0]) == -1:  # 1 - sigmoid(x) is sigmoid(-x)
                return [self._sigmoid(b.copy_of(x.inputs[0]), -1), terms.term_of(b, b.sub(others[1], 1))]
            case Affine():
                return self._scaled(self._sum(x), self._term(others[0])) + self._sum(others[1])
            case ops.Power(scale, bias, exponent):
                base = terms.total(b, [*self._scaled(self._sum(x), Term(scale)), Term(bias)])
                return [(terms.magnitude(b, base) if exponent % 1 else base) ** exponent]
            case ops.Binary(BinaryFn.POW) if not is_exponential(node):
                return [Term(exponents={b.mul(terms.log_of(b, self._term(x)), b.copy_of(others[0])): 1})]
            case ops.Binary(BinaryFn.POW):
                return [Term(exponents={b.copy_of(others[0]): math.log(x.bounds.low)})]
            case ops.Binary(fn):
                return self._binary(fn, x, *others)
            case ops.Unary(UnaryFn.EXP):
                return [Term(exponents={b.copy_of(x): 1})]
            case ops.Unary(UnaryFn.SIGMOID):
                return [self._sigmoid(b.copy_of(x), 1)]
            case ops.Softmax(axis):
                powers = Term(exponents={b.copy_of(x): 1})
                return [powers / self._reduced(powers, x, ReduceFn.SUM, [axis])]
            case ops.Standardize(axes, epsilon):
                power = self._reduced(self._term(x) ** 2, x, ReduceFn.MEAN, axes)
                return [self._term(x) * terms.magnitude(b, terms.total(b, [power, Term(epsilon)])) ** -0.5]
            case ops.Unary(UnaryFn.ABS):
                return [terms.magnitude(b, self._term(x))]
            case ops.Unary(UnaryFn.SIGN):
                return [terms.term_of(b, b.unary(UnaryFn.SIGN, terms.split(b, self._term(x))[0]))]
            case ops.Cast():
                return self._integer(b.copy_of(x))
            case ops.Unary(UnaryFn.RELU):
                return [self._clipped(x, 0, math.inf)]
            case ops.Clip(low, high):
                return [self._clipped(x, low, high)]
            case ops.Select():
                return [self._picked(others, lambda parts: b.select(b.copy_of(x), *parts))]
            case ops.Concat(axis):
                return [self._picked(node.inputs, lambda parts: b.concat(parts, axis))]
            case ops.Reduce(ReduceFn.PROD, axes):
                return [self._multiplied(x, axes)]
            case ops.Reduce(ReduceFn.MIN, axes) if x.bounds.low >= 0:
                return [terms.least(b, self._term(x), x.shape, axes)]
            case ops.Reduce(fn, axes):
                return [self._reduced(self._term(x), x, fn, axes)]
        return [term.mapped(partial(moved, b, node)) for term in self._sum(x)] if is_move(node) else self._linear(node)

    @staticmethod
    def _scaled(parts: Sequence[Term], factor: Term) -> list[Term]:
        return [term * factor for term in parts]

    def _integer(self, n: Value) -> list[Term]:
        b = self.b
        high = b.div(n, _LIMB)
        parts = {n: 1} if n.bounds.peak <= FP16_MAX else {high: _LIMB, b.sub(n, b.mul(high, _LIMB)): 1}
        return [Term(gain, {b.cast(part, DType.FLOAT): 1}) for part, gain in parts.items()]

    def _multiplied(self, x: Value, axes: Sequence[int]) -> Term:
        b = self.b
        mantissa, exponent = (b.broadcast(part, x.shape) for part in terms.split(b, self._term(x)))
        logs = exponent, b.unary(UnaryFn.LOG, b.unary(UnaryFn.ABS, mantissa))
        sign = b.reduce(ReduceFn.PROD, b.unary(UnaryFn.SIGN, mantissa), axes)
        return Term(1.0, {sign: 1}, {b.reduce(ReduceFn.SUM, part, axes): 1 for part in logs})

    def _sigmoid(self, x: Value, sign: int) -> Term:
        return Term(exponents={self.b.unary(UnaryFn.SOFTPLUS, self.b.mul(x, -sign)): -1})

    def _binary(self, fn: BinaryFn, left: Value, right: Value) -> list[Term]:
        b = self.b
        if fn is BinaryFn.ADD:
            return self._sum(left) + self._sum(right)
        if fn in (BinaryFn.SUB, BinaryFn.SQUARED_DIFF):
            difference = self._unrounded(left) + self._scaled(self._unrounded(right), Term(-1.0))
            return difference if fn is BinaryFn.SUB else [terms.total(b, difference) ** 2]
        first, second = self._term(left), self._term(right)
        if fn in (BinaryFn.MUL, BinaryFn.DIV):
            return [first * second if fn is BinaryFn.MUL else first / second]
        is_positive = min(left.bounds.low, right.bounds.low) >= 0
        return [terms.combined(b, fn, [first, second], fn if is_positive else BinaryFn.MAX)]

    def _clipped(self, x: Value, low: float, high: float) -> Term:
        b, term, least = self.b, self._term(x), x.bounds.low
        if low >= 0 > least:
            term, least = self._through(term, x, [], lambda y: b.emit(ops.RELU, y)), 0
        if low > max(least, -_FLOAT32_LIMIT):
            term = terms.combined(b, BinaryFn.MAX, [term, Term(low)])
        if high < min(x.bounds.high, _FLOAT32_LIMIT):
            by = BinaryFn.MIN if min(least, high) >= 0 else BinaryFn.MAX
            term = terms.combined(b, BinaryFn.MIN, [term, Term(high)], by)
        return term

    def _picked(self, operands: Sequence[Value], pick: Callable[[list[Value]], Value]) -> Term:
        """Follow an op that takes each element from one of its operands."""
        pairs = [terms.split(self.b, self._term(x)) for x in operands]
        sides = ([self.b.broadcast(part, x.shape) for part, x in zip(side, operands)] for side in zip(*pairs))
        return terms.joined(*map(pick, sides))

    def _levelled(self, term: Term, x: Value, axes: Sequence[int], peak: float) -> tuple[Value, Term]:
        mantissa, unit = terms.levelled(self.b, term, [axis % x.rank - x.rank for axis in axes], peak)
        return self.b.broadcast(mantissa, x.shape), unit

    def _through(
        self, term: Term, x: Value, axes: Sequence[int], apply: Callable[[Value], Value], peak: float = _PEAK
    ) -> Term:
        """Follow an op whose result scales with its operand `x`, and that mixes elements only along `axes`."""
        mantissa, unit = self._levelled(term, x, axes, peak)
        return terms.term_of(self.b, apply(mantissa)) * unit

    def _reduced(self, term: Term, x: Value, fn: ReduceFn, axes: Sequence[int]) -> Term:
        count = math.prod(x.shape[axis] for axis in axes)
        if term.exponents and count <= _LARGEST_SUM:  # Exp is most exact near 1
            return self._through(term, x, axes, lambda y: self.b.reduce(fn, y, axes), peak=1)
        if fn is ReduceFn.SUM:
            term, fn = term * Term(count), ReduceFn.MEAN
        return self._through(term, x, axes, lambda y: self.b.reduce(fn, y, axes))

    def _linear(self, node: Value) -> list[Term]:
        b, op, x = self.b, node.op, node.inputs[0]
        assert op is not None
        match op:
            case ops.Conv() if node.inputs[2].bounds.peak:
                bias = b.reshape(node.inputs[2], (1, -1, *[1] * (node.rank - 2)))
                return [self._product(node, op), terms.term_of(b, bias)]
            case ops.MatMul() | ops.Conv():
                return [self._product(node, op)]
            case ops.Pad(widths, value=value):
                axes, zeros = [axis for axis, pair in enumerate(widths) if any(pair)], ops.Pad(widths)
                border = b.emit(
                    ops.Pad(widths, value=value), b.zeros([x.shape[a] if a in axes else 1 for a in range(x.rank)])
                )
                return [self._through(self._term(x), x, axes, lambda y: b.emit(zeros, y)), terms.term_of(b, border)]
            case ops.Pool(ops.PoolFn.MEAN | ops.PoolFn.MEAN_WITH_PADS, kernel) if (
                math.prod(kernel) <= _MOST_TAPS and self._term(x).exponents
            ):
                return [self._pooled(x, op)]
            case ops.CumSum(axis) if self._term(x).exponents:
                return [self._scanned(x, axis)]
            case ops.TopK(axis):
                return [self._through(self._term(x), x, [axis], lambda y: b.emit(op, y))]
            case ops.LeakyRelu():
                return [self._through(self._term(x), x, [], lambda y: b.emit(op, y))]
            case ops.CumSum(axis):
                peak = max(_LARGEST_SUM / x.shape[axis], 1)
                return [self._through(self._term(x), x, [axis], lambda y: b.emit(op, y), peak)]
        axes = [table.axis for table in op.tables] if isinstance(op, ops.Interpolate) else list(range(2, x.rank))
        return [self._through(self._term(x), x, axes, lambda y: b.emit(op, y))]

    def _scanned(self, x: Value, axis: int) -> Term:
        """Add what lies 1, 2, 4 and so on places earlier, so that each running sum of exponentials has its own unit."""
        b, term = self.b, self._term(x)
        for distance in (2**power for power in range((x.shape[axis] - 1).bit_length())):
            mantissa, exponent = (b.broadcast(part, x.shape) for part in terms.split(b, term))
            shift = {axis: (distance, -distance)}
            earlier = terms.joined(pad_axes(b, mantissa, shift), pad_axes(b, exponent, shift, _NO_EXPONENT))
            term = terms.total(b, [terms.joined(mantissa, exponent), earlier])
        return term

    def _pooled(self, x: Value, op: ops.Pool) -> Term:
        """Exponentials differ too much for one unit a plane, so each window gets its own."""
        b, slides = self.b, windows(op, x, op.kernel)
        mantissa, exponent = (b.broadcast(part, x.shape) for part in terms.split(b, self._term(x)))
        taps = stacked(b, mantissa, slides)
        total = self._reduced(terms.joined(taps, stacked(b, exponent, slides, _NO_EXPONENT)), taps, ReduceFn.SUM, [0])
        count = op.real_elements(x.shape) if op.fn is ops.PoolFn.MEAN else float(taps.shape[0])
        return total.mapped(lambda y: b.reshape(y, y.shape[-x.rank :])) / terms.term_of(b, b.constant(count))

    def _product(self, node: Value, op: Op) -> Term:
        b, (left, right, *bias) = self.b, node.inputs
        bias = [b.zeros(each.shape) for each in bias]
        axes = _mixed_axes(node, op) if isinstance(op, ops.Conv) else [-1]
        if left.data is None and right.data is None:
            count = math.prod(right.shape[1:]) if bias else left.shape[-1]
            peak = max(math.sqrt(_LARGEST_SUM / count), 1)
            rows, row_unit = self._levelled(self._term(left), left, axes, peak)
            columns, column_unit = self._levelled(self._term(right), right, range(right.rank) if bias else [-2], peak)
            return terms.term_of(b, b.emit(op, rows, columns, *bias)) * row_unit * column_unit
        gain = 2.0 ** math.ceil(math.log2(filter_gain(node) * _PEAK / _LARGEST_SUM))
        if left.data is not None:
            return self._through(self._term(right), right, [-2], lambda y: b.emit(op, b.div(left, gain), y)) * Term(
                gain
            )
        return self._through(self._term(left), left, axes, lambda y: b.emit(op, y, b.div(right, gain), *bias)) * Term(
            gain
        )

    def _logarithm(self, node: Value) -> Value:
        b, parts = self.b, self._sum(node.inputs[0])
        if node.op == ops.Unary(UnaryFn.LOG):
            if sum(term.gain for term in parts if term.is_constant) != 1:
                return terms.log_of(b, self._term(node.inputs[0]))
            parts = [term for term in parts if not term.is_constant]
        term = terms.total(b, parts)
        near = b.unary(UnaryFn.LOG1P, b.emit(ops.Clip(-1, _FAR_FROM_ONE), terms.value_of(b, term)))
        return b.add(near, b.emit(ops.RELU, b.sub(terms.log_of(b, term), math.log(_FAR_FROM_ONE))))

    def _compared(self, node: Value) -> Value | None:
        """Compare two wide numbers, or one with 0 or a bound that fp16 lacks, by the sign of the difference."""
        if not isinstance(node.op, ops.Binary) or node.op.fn not in ops.COMPARISONS:
            return None
        left, right = node.inputs
        bound = scalar(right) if left in self._sums else scalar(left) if right in self._sums else None
        is_held = bound is None or FP16_MIN_NORMAL <= abs(bound) <= FP16_MAX or not math.isfinite(bound)
        if is_held and node not in self._ends:
            return None
        difference = terms.total(self.b, self._binary(BinaryFn.SUB, left, right))
        return self.b.binary(node.op.fn, terms.split(self.b, difference)[0], 0)


def _mixed_axes(node: Value, op: ops.Conv) -> list[int]:
    x, weights, _ = node.inputs
    spatial = enumerate(zip(weights.shape[2:], op.strides, op.pads), 2)
    channels = [] if op.groups == x.shape[1] == node.shape[1] else [1]
    return channels + [axis for axis, window in spatial if window != (1, 1, (0, 0))]
