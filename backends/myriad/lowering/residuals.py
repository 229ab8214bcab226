"""Sums that a convolution can do itself, by reading a term as more input channels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ncc.backends.myriad.cost.biases import BAND_BYTES
from ncc.backends.myriad.engine.descriptors import engine_activation
from ncc.backends.myriad.lowering.strides import every_other, reads_single_pixels
from ncc.backends.myriad.program.views import aligned_pitch
from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.passes.driver import Rewriter, rule
from ncc.passes.kernels import are_alike_in_size, is_mixer, parameters
from ncc.passes.prices import price_of_conv


@rule(ops.Binary)
def add_inside_conv(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """The term gets identity weights, or its own if it is a 1x1 convolution too. Both inputs share a buffer.

    That buffer is alive from the making of its first part, so a large one goes to DDR and back.
    """
    if (
        op.fn is not ops.BinaryFn.ADD
        or left.shape != right.shape
        or left is right
        or not engine_activation(op.activation)
    ):
        return None
    conv, term = (left, right) if _is_open(b, left) and is_mixer(left) else (right, left)
    if not (_is_open(b, conv) and is_mixer(conv)) or conv.shape[0] > 1:
        return None
    _, outputs, height, width = conv.shape
    source, (weights, bias) = conv.inputs[0], parameters(conv)
    saved = price_of_conv(b.prices, conv) + b.prices.software(conv.size)
    more_weights, more_bias = None, np.zeros_like(bias)
    if _is_open(b, term) and (is_mixer(term) or reads_single_pixels(term, (2, 2))):
        saved += price_of_conv(b.prices, term)
        (more_weights, more_bias), (read, *_) = parameters(term), term.inputs
        if not is_mixer(term):
            read = every_other(b, read)
            saved -= price_of_conv(b.prices, read)
        term = read

    inputs = source.shape[1] + term.shape[1]
    saved -= sum(b.prices.copy(x.size) for x in (source, term) if not _can_be_placed(x))
    if inputs * height * aligned_pitch(width) > BAND_BYTES:
        saved -= 2 * b.prices.copy(source.size + term.size)
    if source is term or b.prices.convolution(height * width, inputs, outputs, 1) >= saved:
        return None
    if more_weights is None:
        more_weights = np.eye(outputs, dtype=np.float32)[:, :, None, None]
    if not are_alike_in_size([weights, more_weights]):
        return None
    assert isinstance(conv.op, ops.Conv)
    b.credit(conv)
    kernel = b.constant(np.hstack([weights, more_weights]))
    return b.emit(
        replace(conv.op, activation=op.activation), b.concat([source, term], 1), kernel, b.constant(bias + more_bias)
    )


@rule(ops.Conv)
def read_terms_apart(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """A widening layer has time to read both terms of a sum. The sum then holds up nothing, and finds a host."""
    if x.op != ops.Binary(ops.BinaryFn.ADD) or not is_mixer(b.node) or x.shape[0] > 1:
        return None
    left, right = x.inputs
    if left is right or not all(term.shape == x.shape and _can_be_placed(term) for term in x.inputs):
        return None
    if not any(isinstance(term.op, ops.Conv) and b.used_once(term) for term in x.inputs):
        return None
    _, inputs, height, width = x.shape
    added = b.prices.convolution(height * width, 2 * inputs, b.node.shape[1], 1) - price_of_conv(b.prices, b.node)
    if added > b.prices.stage:
        return None
    return b.emit(op, b.concat([left, right], 1), b.concat([weights, weights], 1), bias)


def _is_open(b: Rewriter, x: Value) -> bool:
    return isinstance(x.op, ops.Conv) and x.op.groups == 1 and not x.op.activation and b.used_once(x)


def _can_be_placed(x: Value) -> bool:
    """Whether a stage writes the value, and can do so into a window of channels."""
    return x.op is not None and not isinstance(x.op, ops.Slice | ops.Reshape)
