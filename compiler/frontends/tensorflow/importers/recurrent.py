"""The fused recurrent cells of TensorFlow 1. Other cells are made of plain ops."""

from __future__ import annotations

import math
from functools import partial

from ncc.compiler import limits
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integer, require_rank
from ncc.compiler.frontends.recipes.recurrent import gru_output, lstm_step
from ncc.compiler.frontends.recipes.shapes import padded, stack, unstack
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value
from ncc.compiler.ops import UnaryFn


@importer("LSTMBlockCell")
def lstm_cell(b: Builder, node: Node, x: Value, state: Value, hidden: Value, *weights: Value) -> list[Value]:
    """Return the input gate, the new state, the forget and output gates, the candidate, tanh(state) and the output."""
    kernel, input_peephole, forget_peephole, output_peephole, bias = weights
    newer = node.op == "BlockLSTMV2"
    peepholes = [input_peephole, output_peephole, forget_peephole] if node.flag("use_peephole") else []
    clip = node.real("cell_clip", 0.0 if newer else 3.0)
    require_rank(x, "input", 2)
    totals = b.add(b.matmul(b.concat([x, hidden], 1), kernel), bias)
    entering, candidate, forgetting, leaving = unstack(b, b.reshape(totals, (x.shape[0], 4, state.shape[1])), 1)
    if newer:
        candidate, forgetting = forgetting, candidate
    elif forget_bias := node.real("forget_bias", 1.0):
        forgetting = b.add(forgetting, forget_bias)
    sigmoid, tanh = partial(b.unary, UnaryFn.SIGMOID), partial(b.unary, UnaryFn.TANH)
    gates, limit = (entering, leaving, forgetting), clip if clip > 0 else math.inf
    step = lstm_step(b, gates, tanh(candidate), state, sigmoid, tanh, peepholes, state_limit=limit)
    return [step.admit, step.state, step.forget, step.emit, step.candidate, step.squashed, step.output]


@importer("BlockLSTM", "BlockLSTMV2")
def lstm(b: Builder, node: Node, length: Value, x: Value, state: Value, hidden: Value, *weights: Value) -> list[Value]:
    """The cell's results for every step of a time-major input. Steps past `length` are zeros."""
    require_rank(x, "input", 3)
    steps, most = known_integer(b, length, "sequence length"), min(x.shape[0], limits.MAX_LOOP_ITERATIONS)
    if not 1 <= steps <= most:
        raise NodeError(f"it runs {steps:,} steps, and must run between 1 and {most:,}")
    history = []
    for item in unstack(b, b.slice(x, 0, 0, steps), 0):
        history.append(lstm_cell(b, node, item, state, hidden, *weights))
        state, hidden = history[-1][1], history[-1][-1]
    results = [stack(b, list(series), 0) for series in zip(*history)]
    rest = (0, x.shape[0] - steps), (0, 0), (0, 0)
    return [padded(b, series, rest) for series in results]


@importer("GRUBlockCell")
def gru_cell(b: Builder, node: Node, x: Value, hidden: Value, *weights: Value) -> list[Value]:
    """Return the reset and update gates, the candidate and the output."""
    gate_kernel, kernel, gate_bias, bias = weights
    require_rank(x, "input", 2)
    gates = b.unary(UnaryFn.SIGMOID, b.add(b.matmul(b.concat([x, hidden], 1), gate_kernel), gate_bias))
    reset, update = unstack(b, b.reshape(gates, (x.shape[0], 2, hidden.shape[1])), 1)
    candidate = b.unary(UnaryFn.TANH, b.add(b.matmul(b.concat([x, b.mul(hidden, reset)], 1), kernel), bias))
    return [reset, update, candidate, gru_output(b, hidden, candidate, update)]
