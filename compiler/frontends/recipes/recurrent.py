"""Recurrent cells, and their unrolling over the steps of a sequence."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import check_unrolling
from ncc.compiler.frontends.recipes.shapes import split_by
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn
from ncc.compiler.records import NamedTuple

Function = Callable[[Value], Value]
Step = Callable[..., Sequence[Value]]  # from one step's input and the states, to the new states, the output first
_NODES_PER_STEP = 16


class LstmStep(NamedTuple):
    output: Value
    state: Value
    admit: Value
    forget: Value
    emit: Value
    candidate: Value
    squashed: Value


def lstm_step(
    b: Builder,
    gates: Sequence[Value],
    candidate: Value,
    state: Value,
    gate_function: Function,
    squash: Function,
    peepholes: Sequence[Value] = (),
    coupled: bool = False,
    state_limit: float = math.inf,
) -> LstmStep:
    """`gates` and `peepholes` are in the order input, output, forget. The candidate is already squashed."""

    def gate(index: int, seen: Value) -> Value:
        return gate_function(b.add(gates[index], b.mul(seen, peepholes[index])) if peepholes else gates[index])

    admit = gate(0, state)
    forget = b.sub(1, admit) if coupled else gate(2, state)
    state = b.add(b.mul(forget, state), b.mul(admit, candidate))
    if state_limit < math.inf:
        state = b.emit(ops.Clip(-state_limit, state_limit), state)
    emit, squashed = gate(1, state), squash(state)
    return LstmStep(b.mul(emit, squashed), state, admit, forget, emit, candidate, squashed)


def gru_output(b: Builder, previous: Value, candidate: Value, update: Value) -> Value:
    return b.add(candidate, b.mul(update, b.sub(previous, candidate)))


class Cell(NamedTuple):
    """One direction of a layer. Each kind says in which order the columns hold its gates."""

    weights: Value  # [features, gates * hidden]
    recurrence: Value  # [hidden, gates * hidden]
    bias: Value
    recurrence_bias: Value
    functions: Sequence[Function]
    clip: Function = lambda x: x  # applied before each function of a gate or a candidate


class Layer(NamedTuple):
    """A cell, ready to unroll. `bias` is what can be added to the input's projection, for all steps at once."""

    weights: Value
    bias: Value
    step: Step


def rnn(b: Builder, cell: Cell) -> Layer:
    def step(given: Value, h: Value) -> list[Value]:
        return [cell.functions[0](cell.clip(b.add(given, b.matmul(h, cell.recurrence))))]

    return Layer(cell.weights, b.add(cell.bias, cell.recurrence_bias), step)


def gru(b: Builder, cell: Cell, linear_before_reset: bool) -> Layer:
    """The columns are: update, reset, candidate. The functions are the gates' and the candidate's."""
    (f, g), hidden = cell.functions, cell.recurrence.shape[0]
    sizes = [2 * hidden, hidden]
    gate_matrix, own_matrix = split_by(b, cell.recurrence, 1, sizes)

    def step(given: Value, h: Value) -> list[Value]:
        gate_input, own_input = split_by(b, given, 1, sizes)
        if linear_before_reset:
            gated, own = split_by(b, b.add(b.matmul(h, cell.recurrence), cell.recurrence_bias), 1, sizes)
        else:
            gated = b.matmul(h, gate_matrix)
        update, reset = split_by(b, f(cell.clip(b.add(gate_input, gated))), 1, [hidden] * 2)
        recalled = b.mul(reset, own) if linear_before_reset else b.matmul(b.mul(reset, h), own_matrix)
        return [gru_output(b, h, g(cell.clip(b.add(own_input, recalled))), update)]

    return Layer(cell.weights, cell.bias if linear_before_reset else b.add(cell.bias, cell.recurrence_bias), step)


def lstm(
    b: Builder, cell: Cell, peepholes: Sequence[Value] = (), coupled: bool = False, state_limit: float = math.inf
) -> Layer:
    """The columns are: input, output, forget, candidate. The functions are the gates', candidate's and state's."""
    (f, g, squash), hidden = cell.functions, cell.recurrence.shape[1] // 4

    def opened(totals: Value) -> Value:
        return f(cell.clip(totals))

    def step(given: Value, h: Value, c: Value) -> Sequence[Value]:
        gated, candidate = split_by(b, b.add(given, b.matmul(h, cell.recurrence)), 1, [3 * hidden, hidden])
        # Without peepholes, one op opens all three gates.
        gates = split_by(b, gated if peepholes else opened(gated), 1, [hidden] * 3)
        finish: Function = opened if peepholes else lambda gate: gate
        return lstm_step(b, gates, g(cell.clip(candidate)), c, finish, squash, peepholes, coupled, state_limit)[:2]

    return Layer(cell.weights, b.add(cell.bias, cell.recurrence_bias), step)


def lstm_order(b: Builder, gates: Value, order: str, axis: int) -> Value:
    """Reorder the four blocks along an axis for `lstm`. `order` spells theirs with i, o, f, and c for the candidate."""
    blocks = dict(zip(order, split_by(b, gates, axis, [gates.shape[axis] // 4] * 4), strict=True))
    return b.concat([blocks[letter] for letter in "iofc"], axis)


def unroll(
    b: Builder, x: Value, layer: Layer, states: Sequence[Value], backward: bool = False, lengths: Value | None = None
) -> tuple[list[Value], Sequence[Value]]:
    """Run over [steps, batch, features]. Return each step's output in the input's order, and the last states.

    Past an item's length, its output is zero and its states stand still.
    """
    steps, batch, features = x.shape
    check_unrolling(steps * _NODES_PER_STEP)
    projected = b.add(b.matmul(b.reshape(x, (-1, features)), layer.weights), layer.bias)
    made = {}
    for time in reversed(range(steps)) if backward else range(steps):
        new = layer.step(b.slice(projected, 0, time * batch, (time + 1) * batch), *states)
        running = lengths and b.binary(BinaryFn.GREATER, b.reshape(lengths, (batch, 1)), time)
        if running and (running.data is None or not running.data.all()):
            made[time] = b.select(running, new[0], 0)
            states = [b.select(running, after, before) for after, before in zip(new, states)]
        else:
            made[time], states = new[0], new
    return [made[time] for time in range(steps)], states
