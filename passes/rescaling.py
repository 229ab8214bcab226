"""Holding values that fp16 cannot as multiples of a power of two, which the ops that read them take back out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import DType, Graph, Op, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.compiler.ranges import Peaks
from ncc.compiler.records import NamedTuple
from ncc.passes.rebuilding import rebuild

_LARGE, _SMALL = 2.0**14, 2.0**-9  # a measured peak beyond these is rescaled...
_LARGE_GOAL, _SMALL_GOAL = 2.0**12, 1.0  # ...to these
_OUT_OF_LINE = 2.0**8  # times the values on both sides, from which a gain counts as undone later
_SETTLED = 32.0  # beyond this, to either side, each function below is constant or the identity in fp16
_MOST_STEP = 14
_SATURATING = {ops.Unary(fn) for fn in (UnaryFn.SIGMOID, UnaryFn.TANH, UnaryFn.ERF)}
_RELU_LIKE = {ops.Unary(fn) for fn in (UnaryFn.HSWISH, UnaryFn.MISH, UnaryFn.GELU, UnaryFn.SOFTPLUS)}
_SAME_UNITS = (BinaryFn.ADD, BinaryFn.SUB, BinaryFn.MAX, BinaryFn.MIN)
_PASSING = (ops.Movement, ops.Pool, ops.Resize, ops.Select, ops.TopK, ops.PRelu, ops.LeakyRelu, ops.Clip, ops.Swish)

Exponents = Mapping[Value, int]


class Rescaled(NamedTuple):
    graph: Graph
    peaks: Peaks  # of the new graph's values, as they are held


def fitting_exponents(peaks: Peaks, possible: Peaks) -> Exponents:
    """Bring every value into fp16's range, with room to spare. `peaks` are true ones, and `possible` are estimates."""
    large = {value: _exponent(_LARGE_GOAL / peak) for value, peak in peaks.items() if _LARGE < peak < math.inf}
    raised = {
        value: min(_SMALL_GOAL / peak, _LARGE_GOAL / max(possible[value], peak))
        for value, peak in peaks.items()
        if 0 < peak < _SMALL
    }
    return large | {value: _exponent(factor) for value, factor in raised.items() if factor >= 2}


def undone_gains(graph: Graph, peaks: Peaks) -> Exponents:
    """Bring values that are far larger, or smaller, than those before and after them back into line.

    That does no harm however wrong the guess at the input was, and takes no stage.
    """
    finite = [peak for peak in peaks.values() if 0 < peak < math.inf]
    if not finite or max(finite) < _OUT_OF_LINE * min(finite):
        return {}
    nodes = [value for value in peaks if value.op]
    outputs = {port.value for port in graph.outputs}
    after: dict[Value, tuple[float, float]] = {}  # the least and largest peak of the fixed values that follow
    for node in reversed(nodes):
        readers = graph.readers[node]
        takes_factor = all(_absorbs(reader) or (_passes(reader) and reader in after) for reader in readers)
        if takes_factor and node not in outputs and (_absorbs(node) or _passes(node)):
            after[node] = _span(readers, after, peaks)
    before: dict[Value, tuple[float, float]] = {}
    exponents = {}
    for node in filter(after.__contains__, nodes):
        before[node] = _span([x for x in node.inputs if x.data is None], before, peaks)
        least, largest = min(before[node][0], after[node][0]), max(before[node][1], after[node][1])
        peak = peaks[node]
        if 0 < largest * _OUT_OF_LINE < peak < math.inf:
            exponents[node] = _exponent(largest / peak)
        elif 0 < peak * _OUT_OF_LINE < least < math.inf:
            exponents[node] = _exponent(least / peak)
    return exponents


def _span(values: Sequence[Value], spans: Mapping[Value, tuple[float, float]], peaks: Peaks) -> tuple[float, float]:
    lows, highs = zip(*(spans.get(x) or ((peaks[x],) * 2 if x in peaks else (0, math.inf)) for x in values))
    return min(lows), max(highs)


def _exponent(ratio: float) -> int:
    return math.floor(math.log2(ratio))


def _absorbs(node: Value) -> bool:
    """Tell whether the node has constants that can take any factor from its operand, and give its result any."""
    match node.op:
        case ops.Conv() | ops.ScaleShift():
            return True
        case ops.Power(exponent=exponent):
            return exponent != 0
        case ops.MatMul() | ops.Binary(BinaryFn.MUL):
            return node.dtype is DType.FLOAT and any(x.data is not None for x in node.inputs)
    return False


def _passes(node: Value) -> bool:
    """Tell whether one factor on the node's data is the same factor on its result."""
    match node.op:
        case _ if node.dtype is not DType.FLOAT:
            return False
        case ops.Binary(fn):
            return fn in _SAME_UNITS
        case ops.Reduce(fn):
            return fn is not ops.ReduceFn.PROD
    return isinstance(node.op, _PASSING) or node.op == ops.RELU


def _in_units(op: Op, factor: float) -> Op:
    """Return the op whose parameters suit values that are held times `factor`."""
    match op:
        case ops.Clip(low, high):
            return ops.Clip(low * factor, high * factor)
        case ops.Swish(beta):
            return ops.Swish(beta / factor)
        case ops.Pad(value=value) if value > -FP16_MAX:  # which only has to lose against any other number
            return replace(op, value=value * factor)
        case ops.Mvn(epsilon):
            return ops.Mvn(epsilon * factor)
        case ops.Normalize(epsilon):
            return ops.Normalize(epsilon * factor**2)
        case ops.Conv(activation=ops.Clip() as clip) | ops.Binary(activation=ops.Clip() as clip):
            return replace(op, activation=ops.Clip(clip.low * factor, clip.high * factor))
    return op


def rescale(graph: Graph, peaks: Peaks, wanted: Exponents) -> Rescaled:
    """Hold each value times 2 to its `wanted` power, as far as its op allows. Ports keep their true values."""
    if not wanted:
        return Rescaled(graph, peaks)
    rescaler = _Rescaler(peaks, wanted)
    held = rebuild(graph, rescaler.build)
    b, outputs = Builder(), []
    for port in held.outputs:
        b.origins = port.value.origins
        outputs.append(replace(port, value=rescaler.at(b, port.value, 0)))
    return Rescaled(Graph(graph.inputs, tuple(outputs)), rescaler.held_peaks)


class _Rescaler:
    """`exponents` and `held_peaks` are those of the new values."""

    def __init__(self, peaks: Peaks, wanted: Exponents) -> None:
        self._peaks, self._wanted = peaks, wanted
        self._converted: dict[tuple[Value, int], Value] = {}
        self.exponents: dict[Value, int] = {}
        self.held_peaks = {value: peak for value, peak in peaks.items() if value.op is None}

    def build(self, b: Builder, node: Value, new: Mapping[Value, Value]) -> Value:
        operands = [new[x] for x in node.inputs]
        if node in self._wanted or any(map(self._of, operands)):
            result, exponent = self._rescaled(b, node, operands)
        else:
            result, exponent = replace(node, inputs=tuple(operands)), 0
        self.exponents[result] = exponent
        if node in self._peaks:
            self.held_peaks[result] = math.ldexp(self._peaks[node], exponent)
        return result

    def at(self, b: Builder, x: Value, exponent: int) -> Value:
        """Return x held at another exponent. Layers that share a constant still share it."""
        change = exponent - self._of(x)
        if not change or x.dtype is not DType.FLOAT:
            return x
        if (x, change) not in self._converted:
            result = b.emit(ops.Power(2.0**change), x) if x.data is None else b.constant(np.ldexp(x.data, change))
            self._converted[x, change], self.exponents[result] = result, exponent
            if x in self.held_peaks:
                self.held_peaks[result] = math.ldexp(self.held_peaks[x], change)
        return self._converted[x, change]

    def _of(self, x: Value) -> int:
        return self.exponents.get(x, 0)

    def _rescaled(self, b: Builder, node: Value, operands: list[Value]) -> tuple[Value, int]:
        op, x, wanted = node.op, operands[0], self._wanted.get(node, 0)
        assert op is not None
        held = self._of(x)
        match op:
            case ops.Conv() | ops.ScaleShift():
                constants = self.at(b, operands[1], wanted - held), self.at(b, operands[2], wanted)
                return b.emit(_in_units(op, 2.0**wanted), x, *constants), wanted
            case ops.Power(scale, bias, power) if power:
                root = 2.0 ** (wanted / power)
                return b.emit(ops.Power(math.ldexp(scale * root, -held), bias * root, power), x), wanted
            case ops.MatMul() | ops.Binary(BinaryFn.MUL | BinaryFn.DIV) if node.dtype is DType.FLOAT:
                return self._product(b, node, *operands)
            case ops.Binary(BinaryFn.SQUARED_DIFF):
                half = self._shared(node, operands, wanted // 2, keep=False)
                return b.emit(_in_units(op, 4.0**half), *(self.at(b, each, half) for each in operands)), 2 * half
            case ops.Mvn() | ops.Normalize():
                return b.emit(_in_units(op, 2.0**held), *operands), 0
            case ops.Unary(UnaryFn.LOG) if held:
                return b.emit(ops.Power(1, -held * math.log(2)), b.emit(op, x)), 0
            case ops.Softmax(axis) if held < 0:
                below_top = b.sub(x, b.reduce(ops.ReduceFn.MAX, x, [axis]))
                return b.emit(op, _settled(b, below_top, held)), 0
            case _ if held < 0 and op in _SATURATING:
                return b.emit(op, _settled(b, x, held)), 0
            case _ if held < 0 and (op in _RELU_LIKE or isinstance(op, ops.Elu)):
                curve = b.emit(ops.Power(2.0**held), b.emit(op, _settled(b, x, held)))
                return b.add(curve, b.emit(ops.RELU, b.emit(ops.Power(1, -math.ldexp(_SETTLED, held)), x))), held
        compares = isinstance(op, ops.TopK) or (isinstance(op, ops.Binary) and op.fn in ops.COMPARISONS)
        data = operands[:1] if isinstance(op, ops.PRelu) else operands
        shared = self._shared(node, data, wanted) if compares or _passes(node) else 0
        converted = (self.at(b, each, shared if each in data else 0) for each in operands)
        return b.emit(_in_units(op, 2.0**shared), *converted), shared if node.dtype is DType.FLOAT else 0

    def _shared(self, node: Value, operands: Sequence[Value], wanted: int, keep: bool = True) -> int:
        """Return one exponent for all operands: their own if the result fits, or else `wanted` if they fit that."""
        computed = [x for x in operands if x.data is None and x.dtype is DType.FLOAT]
        own = {self._of(x) for x in computed}
        if keep and len(own) == 1 and math.ldexp(self._peaks.get(node, 0), min(own)) <= _LARGE:
            return min(own)
        crowded = (x for x in computed if math.ldexp(self.held_peaks.get(x, 0), wanted - self._of(x)) > _LARGE)
        return min([wanted, *map(self._of, crowded)])

    def _product(self, b: Builder, node: Value, left: Value, right: Value) -> tuple[Value, int]:
        """A constant takes the change that is needed, or else the two factors share it so that they end up alike."""
        assert node.op is not None
        divides = isinstance(node.op, ops.Binary) and node.op.fn is BinaryFn.DIV
        sign, wanted = -1 if divides else 1, self._wanted.get(node, 0)
        natural = self._of(left) + sign * self._of(right)
        is_computed = left.data is None and right.data is None
        if is_computed and _SMALL <= math.ldexp(self._peaks.get(node, 1), natural) <= _LARGE:
            wanted = natural
        change = wanted - natural
        on_left = 0 if right.data is not None else change
        if is_computed and not divides and all(0 < self.held_peaks.get(x, 0) < math.inf for x in (left, right)):
            even = (change + _exponent(self.held_peaks[right] / self.held_peaks[left])) // 2
            on_left = min(max(even, min(change, 0)), max(change, 0))
        left, right = (
            self.at(b, left, self._of(left) + on_left),
            self.at(b, right, self._of(right) + sign * (change - on_left)),
        )
        return b.emit(_in_units(node.op, 2.0**wanted), left, right), wanted


def _settled(b: Builder, x: Value, held: int) -> Value:
    """Return the true value of x, clipped where no function that reads it here changes any more."""
    while held < 0:  # in steps, so that each bound is a normal fp16 number
        step = min(-held, _MOST_STEP)
        bound = math.ldexp(_SETTLED, -step)
        x, held = b.emit(ops.Power(2.0**step), b.emit(ops.Clip(-bound, bound), x)), held + step
    return x
