"""Convolutions on channel-minor data, with as few transposes between them as the other ops allow."""

from __future__ import annotations

from dataclasses import replace

from ncc.backends.myriad.format import Code
from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Graph, Op, Shape, Value
from ncc.compiler.ops.channels_last import TO_NCHW, TO_NHWC, ChannelsLast, EitherLayout
from ncc.compiler.records import frozen
from ncc.passes import dense, views
from ncc.passes.axis_order import choose_layouts
from ncc.passes.driver import PassOptions, Rewriter, rewrite, rule

_FEW_PAIRS = 256  # of an input and an output channel


@frozen
class LateBias(Op):
    """The stage that ends a convolution, apart from it. Operands: an NHWC picture, and the bias."""

    activation: ops.Activation | None

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return inputs[0].shape, inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        biased = inputs[0] + inputs[1]
        return self.activation.evaluate(biased) if self.activation else biased


def is_dense_layer(op: ops.Conv, x: Shape, weights: Shape) -> bool:
    """Such a convolution is an FC stage, and its data has no layout."""
    is_plain = (op.strides, op.dilations, op.groups) == ((1, 1), (1, 1), 1) and not any(map(any, op.pads))
    return is_plain and x[2:] == weights[2:] == (1, 1)


def channel_minor_kernel(op: ops.Conv, weights: Shape) -> tuple[Code, tuple[int, ...]]:
    """Return the stage, and the order of the weights' axes, that the firmware expects for these parameters."""
    outputs, inputs, height, width = weights
    if op.groups > 1:
        return Code.DEPTH_CONV, (2, 3, 0, 1)
    if width in (3, 5, 7, 9, 11) and height > 1 and inputs * outputs <= _FEW_PAIRS:
        return Code.CONV, (2, 3, 1, 0)
    if (height, width, *op.dilations) == (1, 1, 1, 1) or (height == width == 3 and inputs > 3):
        return Code.CONV, (2, 3, 0, 1)
    return Code.IM2COL_CONV, (0, 2, 3, 1)


def make_channel_minor(graph: Graph, options: PassOptions) -> Graph:
    """Every convolution takes that layout. Other ops on pictures take the one that spares transposes."""
    graph = rewrite(graph, [_convolve_channels_last, _offer_either_layout, *views.RULES], options)
    graph = choose_layouts(graph, options)
    return rewrite(graph, [_stay_planar, _pool_before_bias, dense.dense_on_map, *views.RULES], options)


@rule(ops.Conv)
def _convolve_channels_last(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    if is_dense_layer(op, x.shape, weights.shape):
        return None
    return b.transpose(b.emit(ChannelsLast(op), b.transpose(x, TO_NHWC), weights, bias), TO_NCHW)


@rule(ops.Pool, ops.Resize, ops.Lrn, ops.Mvn, ops.PRelu, ops.ScaleShift)
def _offer_either_layout(b: Rewriter, op: Op, *operands: Value) -> Value:
    return b.emit(EitherLayout(op), *operands)


@rule(ChannelsLast)
def _pool_before_bias(b: Rewriter, op: ChannelsLast, x: Value, *_: Value) -> Value | None:
    """A bias and a ReLU keep the order of numbers, so they can wait for the smaller result of a max pool."""
    match op.op, x:
        case ops.Pool(ops.PoolFn.MAX), Value(ChannelsLast(ops.Conv() as conv), [source, weights, bias]):
            activation = conv.activation
        case _:
            return None
    is_idle = activation is None and not b.known(bias, "bias").any()
    folds_over = isinstance(activation, ops.LeakyRelu) and activation.slope < 0
    if is_idle or folds_over or not b.used_once(x) or b.node.size >= x.size:
        return None
    origins, b.origins = b.origins, x.origins
    sums = b.emit(ChannelsLast(replace(conv, activation=None)), source, weights, b.zeros(bias.shape))
    b.origins = origins
    return b.emit(LateBias(activation), b.emit(op, sums), bias)


@rule(EitherLayout)
def _stay_planar(b: Rewriter, op: EitherLayout, *operands: Value) -> Value:
    return b.emit(op.op, *operands)
