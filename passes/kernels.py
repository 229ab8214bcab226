"""Reading and recasting the constant weights of a two-dimensional convolution."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, Value

_MOST_ONES = 1 << 18  # they are stored in the blob

_MOST_SIZE_RATIO = 64


def parameters(conv: Value) -> tuple[Array, Array]:
    """Return the weights and bias of a convolution, once those with computed ones have been lowered."""
    _, weights, bias = conv.inputs
    assert weights.data is not None and bias.data is not None
    return weights.data, bias.data


def is_pointwise(conv: Value) -> bool:
    op = conv.op
    assert isinstance(op, ops.Conv)
    return conv.inputs[1].shape[2:] == op.strides == (1, 1) and not any(map(any, op.pads))


def is_mixer(x: Value) -> bool:
    """Tell whether x is a dense pointwise convolution, which does not care where its pixels lie."""
    return isinstance(x.op, ops.Conv) and x.op.groups == 1 and is_pointwise(x)


def dense_kernel(kernel: Array, groups: int) -> Array:
    """Return the weights of a grouped convolution as those of one group, with zeros between the blocks."""
    if groups == 1:
        return kernel
    blocks = np.zeros((groups, len(kernel) // groups, groups, *kernel.shape[1:]), np.float32)
    blocks[range(groups), :, range(groups)] = kernel.reshape(groups, -1, *kernel.shape[1:])
    return blocks.reshape(len(kernel), -1, *kernel.shape[2:])


def can_add_ones(x: Value) -> bool:
    return x.size // x.shape[1] <= _MOST_ONES


def ones_channel(b: Builder, x: Value) -> Value:
    return b.constant(np.ones((x.shape[0], 1, *x.shape[2:]), np.float32))


def bias_as_channel(kernel: Array, bias: Array) -> tuple[Array, Array]:
    """Make a pointwise bias the weight of a last channel of ones. Zero padding of the input then gives zeros."""
    return np.hstack([kernel, bias.reshape(-1, 1, 1, 1)]), np.zeros_like(bias)


def are_alike_in_size(kernels: Iterable[Array]) -> bool:
    """Tell whether kernels can share a layer, where one power of two scales them all and must lose none."""
    peaks = [np.abs(kernel).max() for kernel in kernels]
    return bool(max(peaks) <= _MOST_SIZE_RATIO * min(peaks))
