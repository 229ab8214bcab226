"""Recurrent layers, unrolled over their steps."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import (
    require_rank,
    require_shape,
)
from ncc.compiler.frontends.importing.refusals import keeps_state
from ncc.compiler.frontends.keras.importers.activations import activation
from ncc.compiler.frontends.keras.importers.windows import enter, leave, window_of
from ncc.compiler.frontends.keras.layers import found
from ncc.compiler.frontends.keras.node import Node, importer, in_ranks
from ncc.compiler.frontends.recipes import (
    convolution,
    recurrent,
    shapes,
)
from ncc.compiler.frontends.recipes.windows import Window
from ncc.compiler.graph import Shape, Value
from ncc.compiler.ops import BinaryFn

_GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}
_JOINS = {"sum": BinaryFn.ADD, "ave": BinaryFn.ADD, "mul": BinaryFn.MUL}


def _starts(b: Builder, node: Node, given: Sequence[Value], shape: Shape) -> list[Value]:
    if node.flag("stateful"):
        raise keeps_state()
    node.accept("unroll", "implementation", "unit_forget_bias", "zero_output_for_mask", "input_dim", "input_length")
    count = 2 if "LSTM" in node.op_type else 1
    states = [*given, *(found(node.stored("initial_state"), Value) if node.has("initial_state") else ())]
    if states and [state.shape for state in states] != [shape] * count:
        raise NodeError(f"its initial state must be {count} tensor(s) of shape {list(shape)}")
    return states or [b.zeros(shape)] * count


def _results(b: Builder, node: Node, outputs: Sequence[Value], states: Sequence[Value], axis: int = 1) -> list[Value]:
    """`outputs` are in the order in which they were made."""
    output = shapes.stack(b, outputs, axis) if node.flag("return_sequences") else outputs[-1]
    return [output, *states] if node.flag("return_state") else [output]


def _layer(b: Builder, node: Node, units: int) -> recurrent.Layer:
    width = units * _GATES[node.op_type]
    kernel, recurrence = node.weight(b, "kernel"), node.weight(b, "recurrent_kernel")
    require_shape(recurrence, "recurrent kernel", (units, width))
    bias, zero = node.optional_weight(b, "bias") or b.zeros([width]), b.constant(0.0)
    squash, gate = activation(b, node), activation(b, node, "recurrent_activation")
    if node.op_type == "SimpleRNN":
        return recurrent.rnn(b, recurrent.Cell(kernel, recurrence, bias, zero, [squash]))
    if node.op_type == "GRU":
        own, recalled = shapes.unstack(b, bias, 0) if bias.rank == 2 else (bias, zero)
        cell = recurrent.Cell(kernel, recurrence, own, recalled, [gate, squash])
        return recurrent.gru(b, cell, node.flag("reset_after"))

    kernel, recurrence, bias = (recurrent.lstm_order(b, x, "ifco", x.rank - 1) for x in (kernel, recurrence, bias))
    cell = recurrent.Cell(kernel, recurrence, bias, zero, [gate, squash, squash])
    return recurrent.lstm(b, cell)


@importer(*_GATES, names=("initial_state",))
def recur(b: Builder, node: Node, x: Value, *given: Value) -> list[Value]:
    require_rank(x, "input", 3)
    units, backward, time_major = node.integer("units"), node.flag("go_backwards"), node.flag("time_major")
    steps = x if time_major else b.transpose(x, (1, 0, 2))
    starts = _starts(b, node, given, (steps.shape[1], units))
    outputs, states = recurrent.unroll(b, steps, _layer(b, node, units), starts, backward)
    return _results(b, node, outputs[::-1] if backward else outputs, states, 0 if time_major else 1)


@importer(*in_ranks("ConvLSTM{}"))
def convolutional_lstm(b: Builder, node: Node, x: Value) -> list[Value]:
    node.option("time_major", (False,), False)
    frames = [enter(b, node, frame) for frame in shapes.unstack(b, x, 1)]
    filters, window = node.integer("filters"), window_of(node, frames[0].shape[2:])
    kernel, _ = convolution.filter_weights(b, node.weight(b, "kernel"), frames[0].shape[1])
    recurrence, _ = convolution.filter_weights(b, node.weight(b, "recurrent_kernel"), filters)
    size, bias = ops.window_counts(frames[0].shape, *window), node.optional_weight(b, "bias")
    output, state = _starts(b, node, (), (x.shape[0], filters, *size))
    if node.has("initial_state"):
        raise NodeError("it is given an initial state, which ncc does not take for this layer")
    squash, gate, outputs = activation(b, node), activation(b, node, "recurrent_activation"), []
    for frame in frames[::-1] if node.flag("go_backwards") else frames:
        recalled = convolution.convolve(b, output, recurrence, None, Window.of(window.kernel).same(size))
        totals = b.add(convolution.convolve(b, frame, kernel, bias, window), recalled)
        admit, forget, candidate, emit = shapes.split_by(b, totals, 1, [filters] * 4)
        output, state = recurrent.lstm_step(b, (admit, emit, forget), squash(candidate), state, gate, squash)[:2]
        outputs.append(leave(b, node, output))
    return _results(b, node, outputs, [outputs[-1], leave(b, node, state)])


@importer("Bidirectional")
def join_directions(b: Builder, node: Node, *results: Value) -> list[Value]:
    """The operands are the results of the forward layer, then those of the backward one."""
    (forward, *states), (backward, *more) = results[: len(results) // 2], results[len(results) // 2 :]
    config = node.layer.parts[0].config
    if config.get("return_sequences"):
        backward = b.slice(backward, 0 if config.get("time_major") else 1, None, None, -1)
    if not node.has("merge_mode"):
        return [forward, backward, *states, *more]
    mode = node.choice("merge_mode", ("concat", *_JOINS))
    joined = b.concat([forward, backward], -1) if mode == "concat" else b.binary(_JOINS[mode], forward, backward)
    return [b.mul(joined, 0.5) if mode == "ave" else joined, *states, *more]
