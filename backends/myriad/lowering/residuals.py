"""Sums that a convolution can do itself, by reading the other term as more input channels."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ncc.backends.myriad.cost.biases import BAND_BYTES
from ncc.backends.myriad.engine.descriptors import engine_activation
from ncc.backends.myriad.program.views import aligned_pitch
from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.passes.driver import Rewriter, rule
from ncc.passes.kernels import are_alike_in_size, is_mixer, parameters
from ncc.passes.prices import price_of_conv


@rule(ops.Binary)
def add_inside_conv(b: Rewriter, op: ops.Binary, left: Value, right: Value) -> Value | None:
    """The term gets identity weights, or its own if it is a pointwise convolution too. Both inputs share a buffer.

    That buffer is alive from the making of its first part, so it must be small enough to stay in CMX whole.
    """
    if (
        op.fn is not ops.BinaryFn.ADD
        or left.shape != right.shape
        or left is right
        or not engine_activation(op.activation)
    ):
        return None
    conv, term = (left, right) if _is_open_mixer(b, left) else (right, left)
    if not _is_open_mixer(b, conv):
        return None
    source, (weights, bias) = conv.inputs[0], parameters(conv)
    apart = price_of_conv(b.prices, conv) + b.prices.software(conv.size)
    if _is_open_mixer(b, term):
        apart += price_of_conv(b.prices, term)
        (more_weights, more_bias), term = parameters(term), term.inputs[0]
    else:
        more_weights, more_bias = None, np.zeros_like(bias)

    batch, outputs, height, width = conv.shape
    inputs = source.shape[1] + term.shape[1]
    if batch > 1 or source is term or inputs * height * aligned_pitch(width) > BAND_BYTES:
        return None
    copies = sum(b.prices.copy(x.size) for x in (source, term) if not _can_be_placed(x))
    if b.prices.convolution(math.prod(conv.shape[2:]), inputs, outputs, 1) + copies >= apart:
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


def _is_open_mixer(b: Rewriter, x: Value) -> bool:
    return is_mixer(x) and isinstance(x.op, ops.Conv) and not x.op.activation and b.used_once(x)


def _can_be_placed(x: Value) -> bool:
    """Whether a stage writes the value, and can do so into a window of channels."""
    return x.op is not None and not isinstance(x.op, ops.Slice | ops.Reshape)
