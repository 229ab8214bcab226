"""Recurrent layers over a whole sequence. Their states start at zero in every run."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import (
    require_rank,
)
from ncc.compiler.frontends.recipes import (
    normalization,
    recurrent,
    shapes,
)
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.frontends.tflite.registry import activated, activation_of, importer
from ncc.compiler.graph import Value
from ncc.compiler.ops import UnaryFn

Operands = Sequence[Value | None]


def _function(b: Builder, node: Node) -> recurrent.Function:
    activation = activation_of(node)
    return lambda x: activated(b, x, activation)


def _needed(operands: Operands) -> list[Value]:
    if None in operands:
        raise NodeError("an operand that it needs is left out")
    return [operand for operand in operands if operand]


def _run(b: Builder, node: Node, x: Value, layer: recurrent.Layer, states: Operands, backward: bool = False) -> Value:
    require_rank(x, "input", 3)
    time_major = node.flag("time_major")
    steps = x if time_major else b.transpose(x, (1, 0, 2))
    starts = [b.reshape(state, (steps.shape[1], -1)) for state in _needed(states)]
    return shapes.stack(b, recurrent.unroll(b, steps, layer, starts, backward)[0], 0 if time_major else 1)


def _both_ways(b: Builder, node: Node, forward: Value, backward: Value, auxiliary: Operands) -> list[Value]:
    if any(operand and operand.size for operand in auxiliary):
        raise NodeError("it has an auxiliary input, which ncc does not take")
    return [b.concat([forward, backward], 2)] if node.flag("merge_outputs") else [forward, backward]


def _rnn(b: Builder, node: Node, parameters: Operands) -> recurrent.Layer:
    weights, recurrence, bias = _needed(parameters)
    matrices = shapes.swapped(b, weights), shapes.swapped(b, recurrence)
    return recurrent.rnn(b, recurrent.Cell(*matrices, bias, b.constant(0.0), [_function(b, node)]))


@importer("UNIDIRECTIONAL_SEQUENCE_RNN", most_operands=5)
def rnn(b: Builder, node: Node, x: Value, *given: Value | None) -> Value:
    return _run(b, node, x, _rnn(b, node, given[:3]), [given[3]])


@importer("BIDIRECTIONAL_SEQUENCE_RNN", most_operands=12)
def bidirectional_rnn(b: Builder, node: Node, x: Value, *given: Value | None) -> list[Value]:
    forward = _run(b, node, x, _rnn(b, node, given[:3]), [given[3]])
    backward = _run(b, node, x, _rnn(b, node, given[4:7]), [given[7]], backward=True)
    return _both_ways(b, node, forward, backward, given[8:])


def _lstm(b: Builder, node: Node, parameters: Operands) -> recurrent.Layer:
    """The 17 parameters are 4 input matrices, 4 recurrent ones, 3 peepholes, 4 biases, and a projection with its bias.

    Their gates are in the order input, forget, candidate, output. Without an input gate, it is 1 - forget.
    """
    node.option("diagonal_recurrent_tensors", (False,), False)
    coupled = parameters[0] is None

    def ordered(first: int, places: Sequence[int] = (3, 1, 2)) -> list[Value]:
        admit, *rest = _needed([parameters[first + place] for place in (int(coupled), *places)])
        return [b.unary(UnaryFn.NEG, admit) if coupled else admit, *rest]  # 1 - sigmoid(x) is sigmoid(-x)

    weights, recurrence = (shapes.swapped(b, b.concat(ordered(first), 0)) for first in (0, 4))
    functions = [lambda x: b.unary(UnaryFn.SIGMOID, x), _function(b, node), _function(b, node)]
    cell = recurrent.Cell(weights, recurrence, b.concat(ordered(11), 0), b.constant(0.0), functions)
    peepholes = ordered(8, (2, 1)) if parameters[9] else []
    layer = recurrent.lstm(b, cell, peepholes, state_limit=node.real("cell_clip", 0) or math.inf)
    limit, (projection, bias) = node.real("proj_clip", 0) or math.inf, parameters[15:17]
    if projection is None:
        return layer
    matrix = shapes.swapped(b, projection)

    def step(*given: Value) -> list[Value]:
        output, state = layer.step(*given)
        projected = normalization.scale_and_shift(b, b.matmul(output, matrix), None, bias)
        return [activated(b, projected, (-limit, limit)), state]

    return layer._replace(step=step)


@importer("UNIDIRECTIONAL_SEQUENCE_LSTM", most_operands=24)
def lstm(b: Builder, node: Node, x: Value, *given: Value | None) -> Value:
    if len(given) > 19:
        raise NodeError("it normalises its gates, which ncc does not do in this op")
    return _run(b, node, x, _lstm(b, node, given[:17]), [given[17], given[18]])


@importer("BIDIRECTIONAL_SEQUENCE_LSTM", most_operands=48)
def bidirectional_lstm(b: Builder, node: Node, x: Value, *given: Value | None) -> list[Value]:
    forward = _run(b, node, x, _lstm(b, node, given[:17]), [given[34], given[35]])
    backward = _run(b, node, x, _lstm(b, node, given[17:34]), [given[36], given[37]], backward=True)
    return _both_ways(b, node, forward, backward, given[38:])
