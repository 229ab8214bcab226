"""Recognising activations that a model spells out in smaller ops, by what they compute and not by their spelling.

An expression of one tensor is compared with each known function at every fp16 number, so a match is a proof.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate_from
from ncc.compiler.graph import Array, DType, Op, Value
from ncc.compiler.ops import UnaryFn
from ncc.passes.affine import Affine, affine, scalar, terms
from ncc.passes.driver import Rewriter, rule

_ELEMENTWISE = (ops.Activation, ops.Binary, ops.Select, ops.PRelu, Affine)
_EXP = ops.Unary(UnaryFn.EXP)
_MOST_NODES = 12
_TOLERANCE = 5e-4  # half an fp16 step, and the distance of Gelu's tanh form from Gelu
_FAR = 4096.0
_FEW_POINTS = np.array([-_FAR, -5, -2, -1, -0.25, 0, 0.25, 1, 2, 5, _FAR])

# Each op in turn, with its operands: the position of an earlier result (the source is 0), or a constant in a tuple.
_Program = tuple[tuple[Op, tuple[int | tuple[float], ...]], ...]


@rule(ops.Binary, ops.Select)
def recognize_activation(b: Rewriter, op: Op, *operands: Value) -> Value | None:
    computed = [operand for operand in operands if operand.data is None]
    if len(computed) < 2 or b.node.dtype is not DType.FLOAT:
        return None
    source = computed[0]
    for _ in range(_MOST_NODES):
        if source.dtype is DType.FLOAT and source.shape == b.node.shape and (nodes := _expression(b.node, source)):
            return _as_prelu(b, source, nodes) or _as_function(b, source, nodes)
        if not isinstance(source.op, _ELEMENTWISE):
            break
        source = next(operand for operand in source.inputs if operand.data is None)
    return None


@rule(ops.Unary)
def recognize_softplus(b: Rewriter, op: ops.Unary, x: Value) -> Value | None:
    """Spelt out, it overflows fp16 from 11.1 on."""
    if op.fn is UnaryFn.LOG and isinstance(x.op, Affine) and all((data == 1).all() for data in terms(x)):
        x = x.inputs[0]
    elif op.fn is not UnaryFn.LOG1P:
        return None
    return b.unary(UnaryFn.SOFTPLUS, *x.inputs) if x.op == _EXP else None


@rule(ops.Power)
def recognize_sigmoid(b: Rewriter, op: ops.Power, x: Value) -> Value | None:
    is_sigmoid = op == ops.Power(1, 1, -1) and x.op == _EXP
    return b.unary(UnaryFn.SIGMOID, affine(b, x.inputs[0], -1)) if is_sigmoid else None


@rule(ops.Binary)
def recognize_softmax(b: Rewriter, op: ops.Binary, powers: Value, total: Value) -> Value | None:
    """The stage subtracts the maximum itself."""
    if op != ops.Binary(ops.BinaryFn.DIV) or powers.op != _EXP or total.inputs != (powers,):
        return None
    if not isinstance(total.op, ops.Reduce) or total.op.fn is not ops.ReduceFn.SUM or len(total.op.axes) > 1:
        return None
    (x,) = powers.inputs
    if x.op == ops.Binary(ops.BinaryFn.SUB) and x.inputs[1].op == ops.Reduce(ops.ReduceFn.MAX, total.op.axes):
        x = x.inputs[0] if x.inputs[0].shape == x.shape else x
    return b.emit(ops.Softmax(*total.op.axes), x)


def _expression(result: Value, source: Value) -> list[Value] | None:
    """Return the nodes that compute `result` from `source` and constants alone, each after its operands."""
    nodes: list[Value] = []
    return nodes if _collect(result, source, nodes, 0) else None


def _collect(value: Value, source: Value, nodes: list[Value], depth: int) -> bool:
    if value is source or value.data is not None or value in nodes:
        return True
    if depth + len(nodes) >= _MOST_NODES or not isinstance(value.op, _ELEMENTWISE):
        return False
    found = all(_collect(operand, source, nodes, depth + 1) for operand in value.inputs)
    nodes.append(value)
    return found


def _as_prelu(b: Rewriter, source: Value, nodes: list[Value]) -> Value | None:
    """A function that scales with its argument is two straight lines, which its values at 1 and -1 give."""
    if not all(map(_scales_with_operands, nodes)):
        return None
    ones = np.ones((1,) * source.rank, np.float32)
    above, below = (evaluate_from({source: sign * ones}, nodes[-1:])[0] * sign for sign in (1, -1))
    if not above.all() or not np.isfinite(above + below).all():
        return None
    return affine(b, b.emit(ops.PRelu(), source, b.constant(below / above)), above)


def _scales_with_operands(node: Value) -> bool:
    constants = [operand.data for operand in node.inputs if operand.data is not None]
    match node.op:
        case ops.Unary(UnaryFn.RELU | UnaryFn.ABS) | ops.LeakyRelu():
            return True
        case ops.Clip(low, high):
            return low in (0, -math.inf) and high in (0, math.inf)
        case Affine():
            return not constants[1].any()
        case ops.Binary(fn, None) if fn in ops.COMPARISONS or fn.name in ("ADD", "SUB", "MAX", "MIN"):
            return not any(data.any() for data in constants)
    return isinstance(node.op, ops.Select) and not any(data.any() for data in constants)


def _as_function(b: Rewriter, source: Value, nodes: list[Value]) -> Value | None:
    positions = {value: position for position, value in enumerate([source, *nodes])}
    program = []
    for node in nodes:
        operands: list[int | tuple[float]] = []
        for operand in node.inputs:
            if operand.data is None:
                operands.append(positions[operand])
            elif operand.dtype is DType.FLOAT and (number := scalar(operand)) is not None:
                operands.append((number,))
            else:
                return None
        assert node.op is not None
        program.append((node.op, tuple(operands)))
    match = _identify(tuple(program))
    return match and affine(b, b.emit(match[0], source), match[1])


@lru_cache(maxsize=256)
def _identify(program: _Program) -> tuple[ops.Activation, float] | None:
    """Return the activation that the program is a multiple of, and the multiple."""
    minus_far, one, far = _run(program, np.array([-_FAR, 1, _FAR]))
    gain = float(far / _FAR)
    if not gain or not math.isfinite(gain):
        return None
    for activation in _suspects(float(minus_far / gain), float(one / gain)):
        if all(_agrees(program, activation, gain, points) for points in _points()):
            return activation, gain
    return None


def _suspects(at_minus_far: float, at_one: float) -> Iterator[ops.Activation]:
    if 0.5 < at_one < 1:
        yield ops.Swish(round(math.log(at_one / (1 - at_one)), 6))
    if at_minus_far < 0:
        yield ops.Elu(-at_minus_far)
    yield from map(ops.Unary, (UnaryFn.HSWISH, UnaryFn.GELU, UnaryFn.MISH, UnaryFn.SOFTPLUS))


def _agrees(program: _Program, activation: ops.Activation, gain: float, points: Array) -> bool:
    expected = activation.evaluate(points)
    error = np.abs(_run(program, points) / gain - expected)
    return bool((error <= _TOLERANCE * np.maximum(np.abs(expected), np.minimum(np.abs(points) + 1e-6, 1))).all())


def _run(program: _Program, points: Array) -> Array:
    results = [points]
    for op, operands in program:
        results.append(op.evaluate(*(results[x] if isinstance(x, int) else np.array(x) for x in operands)))
    return results[-1]


def _points() -> Iterator[Array]:
    """Yield a few numbers that dismiss most suspects, and then every fp16 number, in parts that stay in the cache."""
    yield _FEW_POINTS
    for codes in np.arange(0x7C00, dtype=np.uint16).reshape(4, -1):
        positive = codes.view(np.float16).astype(np.float64)
        yield from (positive, -positive)


RULES = (recognize_activation, recognize_softplus, recognize_sigmoid, recognize_softmax)
