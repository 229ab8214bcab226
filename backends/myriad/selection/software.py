"""Layers for the windows, products and reductions that run on the SHAVEs. Their pictures are planar."""

from __future__ import annotations

import math
from typing import Any

from ncc.backends.myriad.format import Code, DataType
from ncc.backends.myriad.format import params as p
from ncc.backends.myriad.lowering.channel_minor import is_dense_layer
from ncc.backends.myriad.program.pointwise import Pointwise
from ncc.backends.myriad.program.views import View, row_major_strides
from ncc.backends.myriad.selection.context import Context, batch_items
from ncc.compiler import ops
from ncc.compiler.graph import DType, Op, Value
from ncc.compiler.ops import PoolFn, ReduceFn, ResizeMode

_REDUCTIONS = {
    ReduceFn.SUM: Code.REDUCE_SUM,
    ReduceFn.MEAN: Code.REDUCE_MEAN,
    ReduceFn.MAX: Code.REDUCE_MAX,
    ReduceFn.MIN: Code.REDUCE_MIN,
}
_RESIZES = {
    ResizeMode.NEAREST_FLOOR: (Code.RESAMPLE, p.ResampleParams()),
    ResizeMode.NEAREST_HALF_PIXEL: (
        Code.RESAMPLE,
        p.ResampleParams(coordinates=p.Coordinates.HALF_PIXEL, rounding=p.Rounding.TIES_UP),
    ),
    ResizeMode.LINEAR_ASYMMETRIC: (Code.INTERP, p.InterpParams()),
    ResizeMode.LINEAR_ALIGN_CORNERS: (Code.INTERP, p.InterpParams(1, coordinates=p.Coordinates.ALIGN_CORNERS)),
}
_MOST_POOLED_PIXELS = 2049  # the vendor averages a larger picture by ReduceMean
_BY_VALUE = 1  # TopK's sort order


def select_conv(c: Context, node: Value, op: ops.Conv) -> None:
    x, weights, bias = node.inputs
    assert weights.data is not None
    last = bias_kernel(c, op.activation, bias)
    if op.groups > 1 and c.target.chip.has_engine:  # it takes any strides, and so the rows of its neighbours
        source = c.view(x)
        output = (
            c.scratch(node.shape, aligned=True)
            if last
            else c.result(node, lambda view: view.suits_engine, aligned=True)
        )
    else:
        source, output = c.compact(c.view(x)), c.scratch(node.shape) if last else c.compact_result(node)

    outputs, per_group, *kernel = weights.shape
    is_dense = is_dense_layer(op, x.shape, weights.shape)
    # FC takes [input][output]; the others take [ky][kx][output][input], whatever their descriptor says.
    stored = weights.data.transpose((1, 0, 2, 3) if is_dense else (2, 3, 0, 1))
    packed = c.constant(stored, DataType.FP16, (outputs, per_group, math.prod(kernel)))

    for written, read in zip(batch_items(output), batch_items(source)):
        if is_dense:
            c.stage(
                Code.FC, p.NoParams(), written.without_gaps((1, outputs)), read.without_gaps((1, per_group)), packed
            )
        else:
            c.stage(Code.DEPTH_CONV if op.groups > 1 else Code.CONV, conv_params(op, weights), written, read, packed)

    if last:
        c.pointwise(last, c.result(node), output)


def conv_params(op: ops.Conv, weights: Value) -> p.ConvParams:
    (top, _), (left, _) = op.pads
    return p.ConvParams._make((*weights.shape[:1:-1], *op.strides[::-1], left, top, *op.dilations[::-1]))


def bias_kernel(c: Context, activation: ops.Activation | None, bias: Value) -> Pointwise | None:
    """Return the stage that follows a convolution, if it needs one."""
    assert bias.data is not None
    if isinstance(activation, ops.LeakyRelu):
        return Pointwise(Code.BIAS_LEAKY_RELU, p.ReluParams(1, activation.slope), c.origin, (bias.data,))
    if activation:
        return Pointwise(Code.BIAS_RELU, p.ReluParams(1), c.origin, (bias.data,))
    return Pointwise(Code.BIAS, p.NoParams(), c.origin, (bias.data,)) if bias.data.any() else None


def picture_stage(op: Op) -> tuple[Code, Any]:
    """Return the stage of an op that has no operand but a picture, in either layout."""
    match op:
        case ops.Pool(fn, kernel, strides, [(top, _), (left, _)]):
            params = p.PoolParams._make((*kernel[::-1], *strides[::-1], left, top, fn is not PoolFn.MEAN_WITH_PADS))
            return Code.MAX_POOL if fn is PoolFn.MAX else Code.AVG_POOL, params
        case ops.Lrn():
            return Code.LRN, p.LrnParams(op.size, op.bias, op.alpha, op.beta)
        case ops.Mvn():
            return Code.MVN, p.MvnParams(normalize_variance=1, across_channels=0, width_only=0, eps=op.epsilon)
    assert isinstance(op, ops.Resize)
    return _RESIZES[op.mode]


def select_resampling(c: Context, node: Value, op: ops.Pool | ops.Resize) -> None:
    c.stage(*picture_stage(op), c.result(node), c.view(node.inputs[0]))


def select_lrn(c: Context, node: Value, op: ops.Lrn) -> None:
    def suits(view: View) -> bool:
        return view.suits_engine and view.strides[1:] == row_major_strides(view.shape, view.dtype, view.strides[2])[1:]

    source = c.view(node.inputs[0])
    source = source if suits(source) else c.copy_of(source, aligned=True)
    for written, read in zip(batch_items(c.result(node, suits, aligned=True)), batch_items(source)):
        c.stage(*picture_stage(op), written, read)


def select_mvn(c: Context, node: Value, op: ops.Mvn) -> None:
    for written, read in zip(batch_items(c.result(node)), batch_items(c.view(node.inputs[0]))):
        c.stage(*picture_stage(op), written, read)


def select_normalize(c: Context, node: Value, op: ops.Normalize) -> None:
    x, scales = node.inputs
    assert scales.data is not None
    params = p.NormalizeParams(across_spatial=0, shared_scale=0, eps=op.epsilon)
    vector = c.constant(scales.data, DataType.FP16, (scales.size,))
    c.stage(Code.NORMALIZE, params, c.compact_result(node), c.compact(c.view(x)), vector, channels_last=True)


def select_matmul(c: Context, node: Value, op: ops.MatMul) -> None:
    c.stage(Code.GEMM, p.GemmParams(), c.result(node), *map(c.view, node.inputs))


def select_softmax(c: Context, node: Value, op: ops.Softmax) -> None:
    c.stage(Code.SOFTMAX, p.AxisParams(node.rank - 1 - op.axis), c.result(node), c.view(node.inputs[0]))


def select_reduce(c: Context, node: Value, op: ops.Reduce) -> None:
    (x,) = node.inputs
    is_average = (op.fn, op.axes, x.rank, x.dtype) == (ReduceFn.MEAN, (1, 2), 4, DType.FLOAT)
    if is_average and c.target.chip.format.has(Code.GLOBAL_AVG_POOL) and x.size <= _MOST_POOLED_PIXELS * node.size:
        whole = p.PoolParams(x.shape[2], x.shape[1])
        c.stage(Code.GLOBAL_AVG_POOL, whole, c.result(node), c.view(x), channels_last=True)
        return
    axes = c.constant(sorted(node.rank - 1 - axis for axis in op.axes), DataType.S32)
    c.stage(_REDUCTIONS[op.fn], p.ReduceParams(), c.result(node), c.view(x), axes)


def select_top_k(c: Context, node: Value, op: ops.TopK, *joined: Value) -> None:
    """`joined` is the other of the values and the indices, if the graph needs both."""
    values, indices = (joined, (node,)) if op.indices else ((node,), joined)
    outputs = [c.result(result) for result in (*values, *indices)]
    if op.largest and not indices and c.target.chip.format.has(Code.ARG_MAX):  # else it would be that stage
        outputs.append(c.scratch(node.shape, DataType.S32))
    params = p.TopKParams(node.rank - 1 - op.axis, not op.largest, _BY_VALUE, len(values), len(outputs) - len(values))
    c.stage_writing(Code.TOP_K, params, outputs, c.view(node.inputs[0]), c.constant([op.k], DataType.S32))
