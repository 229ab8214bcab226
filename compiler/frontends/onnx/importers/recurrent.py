"""LSTM, GRU and RNN, unrolled over their steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.importers.elementwise import named_activation
from ncc.compiler.frontends.onnx.importers.linear import swapped
from ncc.compiler.frontends.onnx.importers.movement import split_by
from ncc.compiler.frontends.onnx.node import Node, check_unrolling, importer
from ncc.compiler.frontends.onnx.operands import require_rank
from ncc.compiler.graph import Shape, Value
from ncc.compiler.ops import BinaryFn

_Function = Callable[[Value], Value]
_Step = Callable[..., list[Value]]  # from one step's projected input and the states, to the new states
_NODES_PER_STEP = 16


class _Cell(NamedTuple):
    """One direction's parameters."""

    direction: int
    recurrence: Value  # [hidden, gates * hidden]
    recurrence_bias: Value
    functions: Sequence[_Function]
    clip: _Function


def _functions(b: Builder, node: Node, usual: Sequence[str]) -> list[_Function]:
    """Only the activations that take a parameter use up an entry of its list."""
    names = node.texts("activations", usual)
    if len(names) < len(usual):
        raise NodeError(f"it lists {len(names)} activations, and needs {len(usual)}")
    supplies = [iter(node.reals(f"activation_{name}", ())) for name in ("alpha", "beta")]

    def bound(name: str) -> _Function:
        function, defaults = named_activation(name)
        parameters = [next(supply, default) for supply, default in zip(supplies, defaults)]
        return lambda x: function(b, x, *parameters)

    return [bound(name) for name in names]


def _row(b: Builder, x: Value, index: int) -> Value:
    return b.reshape(b.slice(x, 0, index, index + 1), x.shape[1:])


def _checked(b: Builder, operand: Value | None, shape: Shape, role: str) -> Value:
    if operand and operand.shape != shape:
        raise NodeError(f"its {role} has the shape {list(operand.shape)}, and must have {list(shape)}")
    return operand or b.zeros(shape)


def _unroll(
    b: Builder,
    node: Node,
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    gates: int,
    usual_functions: Sequence[str],
    make_step: Callable[[_Cell], tuple[_Step, Value]],
) -> list[Value]:
    """`make_step` returns the step, and the part of the recurrence's bias that can join the input's."""
    x, weights, recurrence, biases, lengths = operands
    require_rank(x, "input", 3, 3)
    require_rank(recurrence, "R", 3, 3)
    order = (1, 0, 2) if node.flag("layout") else (0, 1, 2)
    way = node.choice("direction", ("forward", "reverse", "bidirectional"), "forward")
    backwards = [False, True] if way == "bidirectional" else [way == "reverse"]
    x, hidden, count = b.transpose(x, order), node.integer("hidden_size", recurrence.shape[2]), len(backwards)
    steps, batch, features = x.shape
    check_unrolling(steps * count * _NODES_PER_STEP)
    weights = _checked(b, weights, (count, gates * hidden, features), "W")
    recurrence = _checked(b, recurrence, (count, gates * hidden, hidden), "R")
    biases = _checked(b, biases, (count, 2 * gates * hidden), "B")
    starts = [_checked(b, state and b.transpose(state, order), (count, batch, hidden), "state") for state in initial]
    functions, share = _functions(b, node, [*usual_functions] * count), len(usual_functions)
    limit = ops.Clip(-node.real("clip"), node.real("clip")) if node.has("clip") else None

    outputs, finals = [], []
    for index, backward in enumerate(backwards):
        input_bias, recurrence_bias = split_by(b, _row(b, biases, index), 0, [gates * hidden] * 2)
        own = functions[index * share : (index + 1) * share]
        matrix = swapped(b, _row(b, recurrence, index))
        step, joined = make_step(_Cell(index, matrix, recurrence_bias, own, lambda v: b.emit(limit, v) if limit else v))
        projected = b.matmul(b.reshape(x, (-1, features)), swapped(b, _row(b, weights, index)))
        projected = b.add(projected, b.add(input_bias, joined))
        states, made = [_row(b, state, index) for state in starts], {}
        for time in reversed(range(steps)) if backward else range(steps):
            new = step(b.slice(projected, 0, time * batch, (time + 1) * batch), *states)
            running = lengths and b.binary(BinaryFn.GREATER, b.reshape(lengths, (batch, 1)), time)
            if running and (running.data is None or not running.data.all()):
                made[time] = b.select(running, new[0], 0)
                states = [b.select(running, after, before) for after, before in zip(new, states)]
            else:
                made[time], states = new[0], new
        outputs.append(made)
        finals.append(states)

    sequence = b.concat([made[time] for time in range(steps) for made in outputs], 0)
    sequence = b.reshape(sequence, (steps, count, batch, hidden))
    ends = [b.transpose(b.reshape(b.concat(states, 0), (count, batch, hidden)), order) for states in zip(*finals)]
    return [b.transpose(sequence, (2, 0, 1, 3)) if order[0] else sequence, *ends]


@importer("RNN")
def rnn(
    b: Builder,
    node: Node,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
) -> list[Value]:
    def make_step(cell: _Cell) -> tuple[_Step, Value]:
        def step(given: Value, h: Value) -> list[Value]:
            return [cell.functions[0](cell.clip(b.add(given, b.matmul(h, cell.recurrence))))]

        return step, cell.recurrence_bias

    return _unroll(b, node, (x, w, r, bias, lengths), [initial_h], 1, ["Tanh"], make_step)


@importer("GRU")
def gru(
    b: Builder,
    node: Node,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
) -> list[Value]:
    linear_first = node.integer("linear_before_reset", 0)

    def make_step(cell: _Cell) -> tuple[_Step, Value]:
        (f, g), hidden = cell.functions, cell.recurrence.shape[0]
        sizes = [2 * hidden, hidden]
        gate_matrix, own_matrix = split_by(b, cell.recurrence, 1, sizes)

        def step(given: Value, h: Value) -> list[Value]:
            gate_input, own_input = split_by(b, given, 1, sizes)
            if linear_first:
                gated, own = split_by(b, b.add(b.matmul(h, cell.recurrence), cell.recurrence_bias), 1, sizes)
            else:
                gated = b.matmul(h, gate_matrix)
            update, reset = split_by(b, f(cell.clip(b.add(gate_input, gated))), 1, [hidden] * 2)
            recalled = b.mul(reset, own) if linear_first else b.matmul(b.mul(reset, h), own_matrix)
            candidate = g(cell.clip(b.add(own_input, recalled)))
            return [b.add(candidate, b.mul(update, b.sub(h, candidate)))]

        return step, b.constant(0.0) if linear_first else cell.recurrence_bias

    return _unroll(b, node, (x, w, r, bias, lengths), [initial_h], 3, ["Sigmoid", "Tanh"], make_step)


@importer("LSTM")
def lstm(
    b: Builder,
    node: Node,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
) -> list[Value]:
    coupled = node.flag("input_forget")

    def make_step(cell: _Cell) -> tuple[_Step, Value]:
        (f, g, squash), hidden = cell.functions, cell.recurrence.shape[0]
        peeps = split_by(b, _row(b, peepholes, cell.direction), 0, [hidden] * 3) if peepholes else []

        def step(given: Value, h: Value, c: Value) -> list[Value]:
            gated, candidate = split_by(b, b.add(given, b.matmul(h, cell.recurrence)), 1, [3 * hidden, hidden])
            gates = split_by(b, gated if peeps else f(cell.clip(gated)), 1, [hidden] * 3)  # input, output, forget

            def gate(index: int, state: Value) -> Value:
                return f(cell.clip(b.add(gates[index], b.mul(state, peeps[index])))) if peeps else gates[index]

            admit = gate(0, c)
            c = b.add(b.mul(b.sub(1, admit) if coupled else gate(2, c), c), b.mul(admit, g(cell.clip(candidate))))
            return [b.mul(gate(1, c), squash(c)), c]

        return step, cell.recurrence_bias

    operands = (x, w, r, bias, lengths)
    return _unroll(b, node, operands, [initial_h, initial_c], 4, ["Sigmoid", "Tanh", "Tanh"], make_step)
