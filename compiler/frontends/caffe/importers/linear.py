"""Matrix products, and the recurrent layers that are built from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.frontends.caffe.layer import Layer, importer
from ncc.compiler.frontends.importing.operands import check_table, check_unrolling, require_least_rank
from ncc.compiler.frontends.recipes import recurrent
from ncc.compiler.frontends.recipes.gather import take
from ncc.compiler.frontends.recipes.shapes import flattened, merged, stack, swapped, unstack
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import UnaryFn

_NODES_PER_STEP = 20


@importer("InnerProduct")
def inner_product(b: Builder, node: Layer, x: Value) -> Value:
    axis, outputs = normalize_axis(node.integer("axis", 1), x.rank), node.integer("num_output")
    depth, is_transposed = math.prod(x.shape[axis:]), node.flag("transpose")
    weights, bias = node.weights_and_bias(b, (depth, outputs) if is_transposed else (outputs, depth), outputs)
    product = b.matmul(flattened(b, x, axis), weights if is_transposed else swapped(b, weights))
    return b.reshape(b.add(product, bias) if bias else product, (*x.shape[:axis], outputs))


@importer("Embed")
def embed(b: Builder, node: Layer, x: Value) -> Value:
    outputs = node.integer("num_output")
    table, bias = node.weights_and_bias(b, (node.integer("input_dim"), outputs), outputs)
    return take(b, b.add(table, bias) if bias else table, b.cast(x, DType.INT), 0)


@importer("Parameter")
def parameter(b: Builder, node: Layer) -> Value:
    return node.weights(b, node.dims())[0]


@importer("ContinuationIndicator")
def continuation_indicator(b: Builder, node: Layer) -> Value:
    """Warp-CTC's fork makes the second bottom of a recurrent layer with this: 0 at the first step, and then 1."""
    steps, batch = node.integer("time_step"), node.integer("batch_size")
    check_table(steps)
    return b.broadcast(b.constant(np.arange(steps)[:, None] > 0, DType.FLOAT), (steps, batch))


def _unrolled(b: Builder, x: Value, continues: Value, layer: recurrent.Layer, states: Sequence[Value]) -> Value:
    """A 0 in `continues` starts a new sequence, by clearing the states."""
    check_unrolling(x.shape[0] * _NODES_PER_STEP)
    projected = b.add(b.matmul(x, layer.weights), layer.bias)
    outputs: list[Value] = []
    for given, kept in zip(unstack(b, projected, 0), unstack(b, b.reshape(continues, (*x.shape[:2], 1)), 0)):
        goes_on = kept.data is not None and (kept.data == 1).all()
        states = layer.step(given, *(state if goes_on or not outputs else b.mul(state, kept) for state in states))
        outputs.append(states[0])
    return stack(b, outputs, 0)


@importer("LSTM", "RNN", blocks=("recurrent_param",))
def recurrent_layer(b: Builder, node: Layer, x: Value, continues: Value) -> Value:
    """The input is [steps, batch, ...]. Caffe carries the states on to its next call; a blob starts from zeros."""
    require_least_rank(x, "input", 3)
    node.accept("debug_info")
    node.choice("expose_hidden", ["false"], "false")
    x, hidden = merged(b, x, 2, -1), node.integer("num_output")
    sigmoid, tanh = (partial(b.unary, fn) for fn in (UnaryFn.SIGMOID, UnaryFn.TANH))
    rows, zeros = hidden * (4 if node.op_type == "LSTM" else 1), b.zeros((x.shape[1], hidden))
    shapes = (rows, x.shape[2]), (rows,), (rows, hidden)
    if node.op_type == "LSTM":
        weights, bias, recurrence = (recurrent.lstm_order(b, each, "ifoc", 0) for each in node.weights(b, *shapes))
        cell = recurrent.Cell(swapped(b, weights), swapped(b, recurrence), bias, b.zeros([1]), (sigmoid, tanh, tanh))
        return _unrolled(b, x, continues, recurrent.lstm(b, cell), [zeros, zeros])
    weights, bias, recurrence, to_output, output_bias = node.weights(b, *shapes, (hidden, hidden), (hidden,))
    cell = recurrent.Cell(swapped(b, weights), swapped(b, recurrence), bias, b.zeros([1]), [tanh])
    states = _unrolled(b, x, continues, recurrent.rnn(b, cell), [zeros])
    return tanh(b.add(b.matmul(states, swapped(b, to_output)), output_bias))
