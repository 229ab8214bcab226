"""Constants that the device's number types cannot hold: masks and bounds saturate, and any other is refused."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.errors import NodeError, UnsupportedError
from ncc.compiler.graph import Array, DType, Graph, Op, Value
from ncc.compiler.ops import BinaryFn, ReduceFn
from ncc.passes.driver import PassOptions, Rewriter, refusal, rewrite, rule

FP16_MAX = 65504.0
FP16_MIN_NORMAL = 2.0**-14
FP16_MIN = 2.0**-24
S32_MIN, S32_MAX = -(2**31), 2**31 - 1

_MASK = 30000.0  # silences any score, yet two masks and a score still add up to a finite number
_MOVES = (ops.Reshape, ops.Transpose, ops.Slice, ops.Concat, ops.Tile, ops.Gather, ops.Pad, ops.Select, ops.AddN)
_MASK_ARITHMETIC = (BinaryFn.ADD, BinaryFn.SUB, BinaryFn.MUL, BinaryFn.MIN, BinaryFn.MAX)
_MIRRORED = {
    BinaryFn.GREATER: BinaryFn.LESS,
    BinaryFn.GREATER_EQUAL: BinaryFn.LESS_EQUAL,
    BinaryFn.LESS: BinaryFn.GREATER,
    BinaryFn.LESS_EQUAL: BinaryFn.GREATER_EQUAL,
}


def is_exact(data: Array) -> bool:
    return bool((data.astype(np.float16) == data).all())


def saturate_masks(graph: Graph, options: PassOptions) -> Graph:
    """Shrink the huge constants that only serve to hide scores from a softmax, or values from a maximum."""
    outputs = {port.value for port in graph.outputs}
    masked: set[Value] = set()
    for node in reversed(graph.nodes):
        passes_on = isinstance(node.op, _MOVES) or (isinstance(node.op, ops.Binary) and node.op.fn in _MASK_ARITHMETIC)
        readers = graph.readers[node]
        if passes_on and node not in outputs and all(each in masked or _ignores_low(each.op) for each in readers):
            masked.add(node)

    @rule(*_MOVES, ops.Binary)
    def saturate(b: Rewriter, op: Op, *operands: Value) -> Value | None:
        if b.found not in masked or b.node.dtype is not DType.FLOAT:
            return None
        if isinstance(op, ops.Pad):
            return b.emit(replace(op, value=-_MASK), *operands) if op.value < -FP16_MAX else None
        # A product may be a mask of either sign, as in `scores - 1e9 * hidden`, but not if it scales the scores.
        product = op == ops.Binary(BinaryFn.MUL)
        if product and not all(isinstance(reader.op, ops.Binary | ops.AddN | ops.Reshape) for reader in b.readers()):
            return None
        shrunk = []
        for position, operand in enumerate(operands):
            data = operand.data
            subtracted = op == ops.Binary(BinaryFn.SUB) and position == 1
            if data is not None and operand.dtype is DType.FLOAT:
                huge = np.abs(data) > _MASK if product else data > _MASK if subtracted else data < -_MASK
                if huge.any() and (not product or np.abs(data).max() > FP16_MAX):
                    operand = b.constant(np.where(huge, np.copysign(np.float32(_MASK), data), data))
            shrunk.append(operand)
        return b.emit(op, *shrunk) if tuple(shrunk) != operands else None

    return rewrite(graph, [saturate], options) if masked else graph


def _ignores_low(op: Op | None) -> bool:
    match op:
        case ops.Softmax() | ops.Reduce(ReduceFn.MAX) | ops.TopK(largest=True, indices=True):
            return True
    return False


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
    for beyond, past, short in ((above, BinaryFn.GREATER, BinaryFn.LESS), (below, BinaryFn.LESS, BinaryFn.GREATER)):
        if beyond.any():
            infinite = b.binary(past, x, clipped)
            holds_short = fn is BinaryFn.NOT_EQUAL or fn.name.startswith(short.name)
            answer = b.unary(ops.UnaryFn.NOT, infinite) if holds_short else infinite
            result = answer if beyond.all() else b.select(b.constant(beyond), answer, result)
    return result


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
