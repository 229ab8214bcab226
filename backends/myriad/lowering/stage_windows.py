"""Rewrites that leave every convolution and pool in a form that one kind of stage can run."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ncc.backends.myriad.cost.biases import BAND_BYTES
from ncc.backends.myriad.engine.descriptors import engine_activation
from ncc.backends.myriad.engine.forms import (
    FUSED_POOL,
    conv_geometry,
    engine_stride,
    pool_geometry,
    prefers_shaves,
    reached_pads,
)
from ncc.backends.myriad.engine.tiling import can_tile
from ncc.backends.myriad.lowering.input_parts import add_residual_first, summed_over_inputs
from ncc.compiler import ops
from ncc.compiler.graph import Shape, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import PoolFn
from ncc.passes.activations import fuse_activation
from ncc.passes.driver import Rewriter, rule
from ncc.passes.prices import price_of_conv

_NO_PADS = ((0, 0), (0, 0))
_MOST_GROUP_OUTPUTS = 64  # a stage makes whole groups, and its tile has to fit in CMX
_LARGEST_AVERAGE_AS_CONV = 49  # taps


@rule(ops.Conv)
def convolution_for_engine(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    kernel = weights.shape[2:]
    if prefers_shaves(op, x.shape, weights.shape) and isinstance(op.activation, ops.Clip):
        unbiased = b.emit(replace(op, activation=None), x, weights, b.zeros(bias.shape))
        return b.emit(ops.Binary(ops.BinaryFn.ADD, op.activation), unbiased, b.reshape(bias, (1, -1, 1, 1)))
    if engine_stride(op, x.shape, kernel) is None or prefers_shaves(op, x.shape, weights.shape):
        return convolution_for_shaves.apply(b, op, x, weights, bias)
    if op.activation and engine_activation(op.activation) is None:
        return _activation_apart(b, op, x, weights, bias)
    geometry = conv_geometry(op, x.shape, weights.shape)
    if geometry is None or _junk_costs_more(b, op, x, kernel):
        return b.emit(replace(op, pads=_NO_PADS), _padded(b, x, reached_pads(op, x.shape, kernel), 0), weights, bias)
    if op.groups > 1:
        fits = can_tile(geometry) and geometry.outputs // op.groups <= _MOST_GROUP_OUTPUTS
        return None if fits else _group_by_group(b, op, x, weights, bias)
    return summed_over_inputs(b, op, geometry, x, weights, bias)


def _junk_costs_more(b: Rewriter, op: ops.Conv, x: Value, kernel: Shape) -> bool:
    """A padded tile makes junk rows. Where bands are thin and the input is narrow, padding that first is cheaper."""
    if not any(op.pads[0]) or x.shape[0] > 1 or any(reader.op == FUSED_POOL for reader in b.readers()):
        return False
    bands = 2 * b.node.size // (BAND_BYTES // 2)
    junk = (kernel[0] - 1) / op.strides[0] * (bands - 1) / b.node.shape[2]
    return 16 * x.size < b.node.size and junk * price_of_conv(b.prices, b.node) > 2 * b.prices.software(x.size)


def _activation_apart(b: Rewriter, op: ops.Conv, *operands: Value) -> Value:
    assert op.activation is not None
    return b.emit(op.activation, b.emit(replace(op, activation=None), *operands))


def _padded(b: Rewriter, x: Value, pads: ops.Pads, value: float) -> Value:
    return b.emit(ops.Pad((*_NO_PADS, *pads), value=value), x)


def _group_by_group(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value:
    def share(value: Value, axis: int, group: int) -> Value:
        size = value.shape[axis] // op.groups
        return b.slice(value, axis, group * size, (group + 1) * size)

    dense = replace(op, groups=1)
    return b.concat(
        [b.emit(dense, share(x, 1, g), share(weights, 0, g), share(bias, 0, g)) for g in range(op.groups)], 1
    )


@rule(ops.Conv)
def convolution_for_shaves(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """The software stages are dense or depthwise, and the bias stage after them can apply a ReLU."""
    if op.activation and not (op.activation == ops.RELU or isinstance(op.activation, ops.LeakyRelu)):
        return _activation_apart(b, op, x, weights, bias)
    batch, channels, *size = x.shape
    outputs = weights.shape[0]
    if op.groups == 1:
        return _around_failed_tests(b, op, x, weights, bias)
    if op.groups == channels == outputs:
        return None
    if op.groups < channels:
        return _group_by_group(b, op, x, weights, bias)
    repeated = b.emit(ops.Tile((1, outputs // channels, 1)), b.reshape(x, (batch * channels, 1, -1)))
    return b.emit(replace(op, groups=outputs), b.reshape(repeated, (batch, outputs, *size)), weights, bias)


def _around_failed_tests(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Intel's device tests leave out a few shapes as failed. All have 8 input channels, or a 5x5 kernel padded by 1."""
    outputs, inputs, *kernel = weights.shape
    if kernel == [5, 5] and op.pads[0][0] == op.pads[1][0] == 1:
        return b.emit(replace(op, pads=_NO_PADS), _padded(b, x, op.pads, 0), weights, bias)
    if inputs == 8 and (kernel in ([5, 5], [7, 7]) or (kernel, op.strides, outputs) == ([3, 3], (2, 2), 20)):
        one_more = ops.Pad(((0, 0), (0, 1), *_NO_PADS))
        return b.emit(op, b.emit(one_more, x), b.emit(one_more, weights), bias)
    return None


@rule(ops.Pool)
def pool_for_engine(b: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    if pool_geometry(op, x.shape):
        return None
    return _pool_on_engine(b, op, x, reached_pads(op, x.shape, op.kernel)) or pool_for_shaves.apply(b, op, x)


@rule(ops.Pool)
def pool_for_shaves(b: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    pads = reached_pads(op, x.shape, op.kernel)
    is_padded = any(map(any, pads))
    if b.node.shape[2:] == (1, 1) and all(
        k - before >= size for k, (before, _), size in zip(op.kernel, pads, x.shape[2:])
    ):
        whole = b.reduce(ops.ReduceFn.MAX if op.fn is PoolFn.MAX else ops.ReduceFn.MEAN, x, (2, 3))
        share = math.prod(x.shape[2:]) / math.prod(op.kernel)
        return b.emit(ops.Power(share), whole) if op.fn is PoolFn.MEAN_WITH_PADS and is_padded else whole
    # The software stage counts padding only if there is some on the left or the top.
    if op.fn is PoolFn.MEAN_WITH_PADS and is_padded and not any(before for before, _ in pads):
        return b.emit(replace(op, pads=_NO_PADS), _padded(b, x, pads, 0))
    return None


def _pool_on_engine(b: Rewriter, op: ops.Pool, x: Value, pads: ops.Pads) -> Value | None:
    is_max = op.fn is PoolFn.MAX
    counting = op if is_max else replace(op, fn=PoolFn.MEAN_WITH_PADS)
    unpadded = replace(counting, pads=_NO_PADS)
    padded_shape = (*x.shape[:2], *(size + sum(pair) for size, pair in zip(x.shape[2:], pads)))
    taps = math.prod(op.kernel)
    if pool_geometry(counting, x.shape):
        result = b.emit(counting, x)
    elif any(map(any, pads)) and pool_geometry(unpadded, padded_shape):
        result = b.emit(unpadded, _padded(b, x, pads, -FP16_MAX if is_max else 0))
    elif not is_max and taps <= _LARGEST_AVERAGE_AS_CONV and engine_stride(op, x.shape, op.kernel):
        channels = x.shape[1]
        weights = b.constant(np.full((channels, 1, *op.kernel), 1 / taps))
        result = b.emit(ops.Conv(op.strides, op.pads, groups=channels), x, weights, b.constant(np.zeros(channels)))
    else:
        return None
    # The engine always divides by the whole window, so the borders of a mean of real pixels need correcting.
    return b.mul(result, taps / op.real_elements(x.shape)) if op.fn is PoolFn.MEAN and any(map(any, pads)) else result


@rule(ops.Activation)
def fuse_into_arithmetic(b: Rewriter, op: ops.Activation, x: Value) -> Value | None:
    """These rules add arithmetic, such as the product that corrects a mean's border. A convolution's form is final."""
    return fuse_activation.apply(b, op, x) if isinstance(x.op, ops.Binary) else None


FOR_ENGINE = (convolution_for_engine, add_residual_first, pool_for_engine, fuse_into_arithmetic)
FOR_SHAVES = (convolution_for_shaves, pool_for_shaves)
