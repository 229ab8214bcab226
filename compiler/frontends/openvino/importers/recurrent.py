"""Recurrent cells, and whole sequences of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.attributes import one_of
from ncc.compiler.frontends.importing.operands import require_rank, require_shape
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.recipes import recurrent
from ncc.compiler.frontends.recipes.shapes import split_by, stack, swapped, unstack
from ncc.compiler.graph import Value
from ncc.compiler.ops import UnaryFn

_FUNCTIONS = {"sigmoid": UnaryFn.SIGMOID, "tanh": UnaryFn.TANH, "relu": UnaryFn.RELU}
_USUAL_FUNCTIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _kind(node: Layer) -> str:
    return node.op_type.removesuffix("Cell").removesuffix("Sequence")


def _layer(b: Builder, node: Layer, weights: Value, recurrence: Value, bias: Value | None) -> recurrent.Layer:
    """Return one direction, given matrices that have a row for each unit of each gate."""
    kind, hidden, limit = _kind(node), node.integer("hidden_size"), node.real("clip", 0.0)
    node.accept("activations_alpha", "activations_beta")  # which none of the functions takes
    names = node.texts("activations", ()) or _USUAL_FUNCTIONS[kind]
    functions = [partial(b.unary, _FUNCTIONS[one_of("activations", name.lower(), _FUNCTIONS)]) for name in names]
    rows, linear_first = _GATES[kind] * hidden, kind == "GRU" and node.flag("linear_before_reset")
    require_shape(recurrence, "R", (rows, hidden))
    require_shape(weights, "W", (rows, weights.shape[-1]))
    bias, late_bias = bias or b.zeros([rows + hidden * linear_first]), b.zeros([rows])
    if linear_first:
        bias, last = split_by(b, bias, 0, [rows, hidden])
        late_bias = b.concat([b.zeros([rows - hidden]), last], 0)
    require_shape(bias, "B", (rows,))
    clip = partial(b.emit, ops.Clip(-limit, limit)) if limit else lambda x: x
    if kind == "LSTM":
        order = node.choice("weights_format", ("fico", "icof", "ifco", "ifoc", "iofc"), "fico")
        weights, recurrence, bias = (recurrent.lstm_order(b, each, order, 0) for each in (weights, recurrence, bias))
    cell = recurrent.Cell(swapped(b, weights), swapped(b, recurrence), bias, late_bias, functions, clip)
    if kind == "LSTM":
        return recurrent.lstm(b, cell, coupled=node.flag("input_forget"))
    return recurrent.gru(b, cell, linear_first) if kind == "GRU" else recurrent.rnn(b, cell)


def _operands(node: Layer, operands: Sequence[Value], counts: Sequence[int]) -> tuple[list[Value], list[Value]]:
    """Return the states, which come first, and the rest."""
    states = 2 if _kind(node) == "LSTM" else 1
    if len(operands) - states not in counts:
        raise NodeError(f"it has {len(operands) + 1} operands, and takes {1 + states + counts[-1]}")
    return list(operands[:states]), list(operands[states:])


@importer("RNNCell", "GRUCell", "LSTMCell")
def cell(b: Builder, node: Layer, x: Value, *operands: Value) -> list[Value]:
    require_rank(x, "input", 2)
    states, (weights, recurrence, *bias) = _operands(node, operands, (2, 3))
    key = (node, weights, recurrence, *bias)  # the rounds of a loop share one layer
    if key not in b.notes:
        b.notes[key] = _layer(b, node, weights, recurrence, bias[0] if bias else None)
    return list(recurrent.unroll(b, b.with_rank(x, 3), b.notes[key], states)[1])


@importer("RNNSequence", "GRUSequence", "LSTMSequence")
def sequence(b: Builder, node: Layer, x: Value, *operands: Value) -> list[Value]:
    """The input is [batch, steps, features]. The states and the output have an axis of directions after the batch."""
    require_rank(x, "input", 3)
    states, (lengths, *matrices) = _operands(node, operands, (4,))
    way = node.choice("direction", ("forward", "reverse", "bidirectional"))
    backwards = [False, True] if way == "bidirectional" else [way == "reverse"]
    starts = zip(*(unstack(b, state, 1) for state in states), strict=True)
    layers = [_layer(b, node, *each) for each in zip(*(unstack(b, matrix, 0) for matrix in matrices), strict=True)]
    steps = b.transpose(x, (1, 0, 2))
    runs = [recurrent.unroll(b, steps, *each, lengths) for each in zip(layers, starts, backwards, strict=True)]
    outputs = stack(b, [stack(b, made, 1) for made, _ in runs], 1)
    return [outputs, *(stack(b, finals, 1) for finals in zip(*(last for _, last in runs)))]
