"""LSTM, GRU and RNN, unrolled over their steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import require_rank, require_shape
from ncc.compiler.frontends.onnx.importers.elementwise import named_activation
from ncc.compiler.frontends.onnx.node import Node, importer
from ncc.compiler.frontends.recipes import recurrent
from ncc.compiler.frontends.recipes.recurrent import Cell, Function, Layer, unroll
from ncc.compiler.frontends.recipes.shapes import split_by, swapped
from ncc.compiler.graph import Shape, Value


def _functions(b: Builder, node: Node, usual: Sequence[str]) -> list[Function]:
    """Only the activations that take a parameter use up an entry of its list."""
    names = node.texts("activations", usual)
    if len(names) < len(usual):
        raise NodeError(f"it lists {len(names)} activations, and needs {len(usual)}")
    supplies = [iter(node.reals(f"activation_{name}", ())) for name in ("alpha", "beta")]

    def bound(name: str) -> Function:
        function, defaults = named_activation(name)
        parameters = [next(supply, default) for supply, default in zip(supplies, defaults)]
        return lambda x: function(b, x, *parameters)

    return [bound(name) for name in names]


def _row(b: Builder, x: Value, index: int) -> Value:
    return b.reshape(b.slice(x, 0, index, index + 1), x.shape[1:])


def _checked(b: Builder, operand: Value | None, shape: Shape, role: str) -> Value:
    if operand:
        require_shape(operand, role, shape)
    return operand or b.zeros(shape)


def _unroll(
    b: Builder,
    node: Node,
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    gates: int,
    usual_functions: Sequence[str],
    make_layer: Callable[[Cell, int], Layer],
) -> list[Value]:
    """`make_layer` is given a direction's cell and number."""
    x, weights, recurrence, biases, lengths = operands
    require_rank(x, "input", 3)
    require_rank(recurrence, "R", 3)
    order = (1, 0, 2) if node.flag("layout") else (0, 1, 2)
    way = node.choice("direction", ("forward", "reverse", "bidirectional"), "forward")
    backwards = [False, True] if way == "bidirectional" else [way == "reverse"]
    x, hidden, count = b.transpose(x, order), node.integer("hidden_size", recurrence.shape[2]), len(backwards)
    steps, batch, features = x.shape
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
        matrices = swapped(b, _row(b, weights, index)), swapped(b, _row(b, recurrence, index))
        cell = Cell(*matrices, input_bias, recurrence_bias, own, lambda v: b.emit(limit, v) if limit else v)
        first_states = [_row(b, state, index) for state in starts]
        made, states = unroll(b, x, make_layer(cell, index), first_states, backward, lengths)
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
    return _unroll(b, node, (x, w, r, bias, lengths), [initial_h], 1, ["Tanh"], lambda cell, _: recurrent.rnn(b, cell))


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
    linear_first = bool(node.integer("linear_before_reset", 0))

    def make_layer(cell: Cell, direction: int) -> Layer:
        return recurrent.gru(b, cell, linear_first)

    return _unroll(b, node, (x, w, r, bias, lengths), [initial_h], 3, ["Sigmoid", "Tanh"], make_layer)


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

    def make_layer(cell: Cell, direction: int) -> Layer:
        peeps = split_by(b, _row(b, peepholes, direction), 0, [cell.recurrence.shape[0]] * 3) if peepholes else []
        return recurrent.lstm(b, cell, peeps, coupled)

    operands = (x, w, r, bias, lengths)
    return _unroll(b, node, operands, [initial_h, initial_c], 4, ["Sigmoid", "Tanh", "Tanh"], make_layer)
