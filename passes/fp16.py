"""Constants that the device's number types cannot hold: masks and bounds saturate, and any other is refused."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.errors import NodeError, UnsupportedError
from ncc.compiler.graph import Array, DType, Graph, Op, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.passes.driver import PassOptions, Rewriter, refusal, rewrite, rule

FP16_MIN = 2.0**-24
S32_MIN, S32_MAX = -(2**31), 2**31 - 1

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MASK = 30000.0  # silences any score, yet two masks and a score still add up to a finite number
_HUGE = 60000.0
_HUGE_GAIN = 1e8
_LEAST_MASK_GAIN = 2.0**-8
_MOVES = (ops.Reshape, ops.Transpose, ops.Slice, ops.Concat, ops.Tile, ops.Gather, ops.Pad, ops.Select)
_LESS = (BinaryFn.LESS, BinaryFn.LESS_EQUAL)
_MIRRORED = {
    BinaryFn.GREATER: BinaryFn.LESS,
    BinaryFn.GREATER_EQUAL: BinaryFn.LESS_EQUAL,
    BinaryFn.LESS: BinaryFn.GREATER,
    BinaryFn.LESS_EQUAL: BinaryFn.GREATER_EQUAL,
}


def fits(data: Array) -> bool:
    return bool(data.min() >= -FP16_MAX and data.max() <= FP16_MAX)


def is_exact(data: Array) -> bool:
    return bool((data.astype(np.float16) == data).all())


def saturate_masks(graph: Graph, options: PassOptions) -> Graph:
    """Shrink the huge constants that only serve to hide scores from a softmax, or values from a maximum."""
    outputs = {port.value for port in graph.outputs}
    hidden: set[Value] = set()  # nodes in which one hugely negative number does as well as another
    for node in reversed(graph.nodes):
        ignored = all(reader in hidden or _ignores_low(reader) for reader in graph.readers[node])
        if ignored and node not in outputs and _passes_masks(node):
            hidden.add(node)

    @rule(*_MOVES, ops.AddN, ops.Binary)
    def saturate(b: Rewriter, op: Op, *operands: Value) -> Value | None:
        if b.found not in hidden:
            return None
        if isinstance(op, ops.Pad):
            return b.emit(replace(op, value=-_MASK), *operands) if op.value < -_HUGE else None
        shrunk = list(operands)
        for position, operand in enumerate(operands):
            if operand.data is not None and operand.dtype is DType.FLOAT:
                huge = _mask_entries(b, op, position, operand.data)
                if huge.any():
                    shrunk[position] = b.constant(np.where(huge, np.copysign(_MASK, operand.data), operand.data))
        return b.emit(op, *shrunk) if tuple(shrunk) != operands else None

    return rewrite(graph, [saturate], options) if hidden else graph


def _passes_masks(node: Value) -> bool:
    if node.dtype is not DType.FLOAT:
        return False
    match node.op:
        case ops.Binary(BinaryFn.MUL | BinaryFn.DIV as fn):
            factors = [np.abs(x.data[x.data != 0]) for x in node.inputs[fn is BinaryFn.DIV :] if x.data is not None]
            gains = [1 / factor if fn is BinaryFn.DIV else factor for factor in factors]
            return bool(gains) and bool((gains[0] >= _LEAST_MASK_GAIN).all())
        case ops.Binary(fn):
            return fn in (BinaryFn.ADD, BinaryFn.SUB, BinaryFn.MIN, BinaryFn.MAX)
    return isinstance(node.op, (*_MOVES, ops.AddN))


def _ignores_low(node: Value) -> bool:
    match node.op:
        case ops.Softmax() | ops.Reduce(ReduceFn.MAX) | ops.TopK(largest=True, indices=True):
            return True
        case ops.Unary(UnaryFn.EXP | UnaryFn.SIGMOID | UnaryFn.TANH):
            return True
    return False


def _mask_entries(b: Rewriter, op: Op, position: int, data: Array) -> Array:
    """Tell a mask from a true offset, which moves every score, and from a true gain, which scales the scores."""
    if op == ops.Binary(BinaryFn.MUL):
        # The forms are `scores + hidden * -1e9`, `scores - hidden * 1e9` and `scores + (shown - 1) * 1e9`.
        return ((data < -_HUGE) | (data >= _HUGE_GAIN)) & (not any(map(_ignores_low, b.readers())))
    huge = data > _HUGE if op == ops.Binary(BinaryFn.SUB) and position else data < -_HUGE
    is_offset = not isinstance(op, _MOVES) and huge.all() and np.abs(data).min() < _HUGE_GAIN
    return huge & (not is_offset)


@rule(ops.Binary)
def saturate_bounds(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """Compare with the largest number that the device has, in place of a bound that none of its numbers reach."""
    x, bound = (left, right) if right.data is not None else (right, left)
    if bound.data is None or x.dtype not in (DType.FLOAT, DType.INT):
        return None
    if op.fn not in ops.COMPARISONS and op.fn not in (BinaryFn.MAX, BinaryFn.MIN):
        return None
    low, high = (-FP16_MAX, FP16_MAX) if x.dtype is DType.FLOAT else (S32_MIN, S32_MAX)
    above, below = bound.data > high, bound.data < low
    if not (above.any() or below.any()):
        return None
    clipped = b.constant(np.clip(bound.data, low, high))
    if op.fn not in ops.COMPARISONS:
        return None if (above if op.fn is BinaryFn.MAX else below).any() else b.emit(op, x, clipped)
    # Only an infinity lies beyond the largest number, and it stands for every bound out there.
    fn = op.fn if x is left else _MIRRORED.get(op.fn, op.fn)
    result = b.binary(fn, x, clipped)
    for beyond, past, within in (
        (above, BinaryFn.GREATER, BinaryFn.LESS_EQUAL),
        (below, BinaryFn.LESS, BinaryFn.GREATER_EQUAL),
    ):
        if beyond.any():
            holds_past = fn is BinaryFn.EQUAL or (fn in _MIRRORED and (fn in _LESS) == (past in _LESS))
            answer = b.binary(past if holds_past or fn is BinaryFn.NOT_EQUAL else within, x, clipped)
            answer = b.unary(UnaryFn.NOT, answer) if fn is BinaryFn.NOT_EQUAL else answer
            result = answer if beyond.all() else b.select(b.constant(beyond), answer, result)
    return result


@rule(ops.Binary)
def compare_with_tiny(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """A bound too small for fp16 becomes 0, with the comparison that leaves 0 itself on the right side of it."""
    x, bound = (left, right) if right.data is not None else (right, left)
    if op.fn not in _MIRRORED or bound.data is None or bound.size > 1 or not 0 < abs(bound.data.item()) < FP16_MIN:
        return None
    is_less = (op.fn if x is left else _MIRRORED[op.fn]) in _LESS
    if bound.data.item() > 0:
        return b.binary(BinaryFn.LESS_EQUAL if is_less else BinaryFn.GREATER, x, 0)
    return b.binary(BinaryFn.LESS if is_less else BinaryFn.GREATER_EQUAL, x, 0)


@rule(ops.Select)
def saturate_extremes(b: Rewriter, op: ops.Select, condition: Value, *branches: Value) -> Value | None:
    """Float32's largest number, which `nan_to_num` chooses, stands for the largest that there is."""

    def saturated(x: Value) -> Value:
        if x.data is None or x.size > 1 or abs(x.data.item()) != _FLOAT32_MAX:
            return x
        return b.constant(np.copysign(FP16_MAX, x.data))

    chosen = tuple(map(saturated, branches))
    return b.emit(op, condition, *chosen) if chosen != branches else None


@rule(ops.Clip, ops.Power)
def keep_epsilon(b: Rewriter, op: Op, x: Value) -> Value | None:
    """An epsilon that guards a division or a logarithm must not round to 0."""
    match op:
        case ops.Clip(low) if 0 < low < FP16_MIN:
            return b.emit(replace(op, low=FP16_MIN), x)
        case ops.Power(_, bias, 1) if 0 < abs(bias) < FP16_MIN:
            return b.emit(replace(op, bias=math.copysign(FP16_MIN, bias)), x)
    return None


def check_constants(graph: Graph, options: PassOptions) -> Graph:
    """Refuse every layer with a constant that is NaN or still too large, now that all folding is done."""
    refusals = {}
    faults: dict[Value, NodeError | None] = {}
    for node in (*graph.nodes, *(port.value for port in graph.outputs if port.value.data is not None)):
        error = _parameter_fault(node.op)
        for position, operand in enumerate(node.inputs or (node,)):
            if operand.data is not None and operand not in faults:
                role = ("input", "weights", "bias")[position] if isinstance(node.op, ops.Conv) else "constant"
                faults[operand] = _fault(operand.data, role)
            error = error or faults.get(operand)
        if error:
            refusals[node.name] = refusal(node, error)
    if refusals:
        raise UnsupportedError(refusals.values())
    return graph


def _parameter_fault(op: Op | None) -> NodeError | None:
    match op:
        case ops.Pad(value=value, mode=ops.PadMode.CONSTANT):
            return _fault(np.array(value, float), "pad value")
        case ops.Power(scale, bias, exponent) if not np.isfinite(np.array([scale, bias, exponent], np.float32)).all():
            return _fault(np.array([scale, bias, exponent], float), "constant")
    return None


def _fault(data: Array, role: str) -> NodeError | None:
    if not data.size or data.dtype.kind not in "fi":
        return None
    low, high = data.min().item(), data.max().item()
    worst = low if -low > high else high
    if data.dtype.kind == "i":
        if low < S32_MIN or high > S32_MAX:
            return NodeError(f"its {role} holds {worst}, and the device's integers have 32 bits")
    elif np.isnan(worst):
        return NodeError(
            f"there is a NaN in its {role}; the device needs numbers no larger than {FP16_MAX:.0f}",
            fix="check the training run and the export",
        )
    elif abs(worst) > FP16_MAX:
        return NodeError(
            f"a value of {worst:g} in its {role}, after folding, is beyond {FP16_MAX:.0f}, the largest fp16 number",
            fix="rescale this layer, or normalise the model's input",
        )
    return None


RULES = (saturate_bounds, saturate_extremes, compare_with_tiny, keep_epsilon)
