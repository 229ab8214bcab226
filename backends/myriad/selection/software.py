"""Layers for the windows, products and reductions that run on the SHAVEs. All but Normalize's data is planar."""

from __future__ import annotations

import math

from ncc.backends.myriad.format import Code, DataType
from ncc.backends.myriad.format import params as p
from ncc.backends.myriad.program.pointwise import Pointwise
from ncc.backends.myriad.program.views import View, row_major_strides
from ncc.backends.myriad.selection.context import Context, batch_items
from ncc.compiler import ops
from ncc.compiler.graph import Value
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
_BY_VALUE = 1  # TopK's sort order


def select_conv(c: Context, node: Value, op: ops.Conv) -> None:
    x, weights, bias = node.inputs
    assert weights.data is not None and bias.data is not None
    has_bias = op.activation is not None or bias.data.any()
    if op.groups > 1 and c.target.chip.has_engine:  # it takes any strides, and so the rows of its neighbours
        source = c.view(x)
        output = (
            c.scratch(node.shape, aligned=True)
            if has_bias
            else c.result(node, lambda view: view.suits_engine, aligned=True)
        )
    else:
        source, output = c.compact(c.view(x)), c.scratch(node.shape) if has_bias else c.compact_result(node)

    outputs, per_group, *kernel = weights.shape
    is_dense_layer = op == ops.Conv(activation=op.activation) and x.shape[2:] == weights.shape[2:] == (1, 1)
    # FC takes [input][output]; the others take [ky][kx][output][input], whatever their descriptor says.
    stored = weights.data.transpose((1, 0, 2, 3) if is_dense_layer else (2, 3, 0, 1))
    packed = c.constant(stored, DataType.FP16, (outputs, per_group, math.prod(kernel)))

    (top, _), (left, _) = op.pads
    params = p.ConvParams._make((*kernel[::-1], *op.strides[::-1], left, top, *op.dilations[::-1]))
    for written, read in zip(batch_items(output), batch_items(source)):
        if is_dense_layer:
            c.stage(
                Code.FC, p.NoParams(), written.without_gaps((1, outputs)), read.without_gaps((1, per_group)), packed
            )
        else:
            c.stage(Code.DEPTH_CONV if op.groups > 1 else Code.CONV, params, written, read, packed)

    if has_bias:
        kernel_stage = Pointwise(Code.BIAS, p.NoParams(), c.origin, (bias.data,))
        if isinstance(op.activation, ops.LeakyRelu):
            kernel_stage = Pointwise(Code.BIAS_LEAKY_RELU, p.ReluParams(1, op.activation.slope), c.origin, (bias.data,))
        elif op.activation:
            kernel_stage = Pointwise(Code.BIAS_RELU, p.ReluParams(1), c.origin, (bias.data,))
        c.pointwise(kernel_stage, c.result(node), output)


def select_pool(c: Context, node: Value, op: ops.Pool) -> None:
    (top, _), (left, _) = op.pads
    params = p.PoolParams._make((*op.kernel[::-1], *op.strides[::-1], left, top, op.fn is not PoolFn.MEAN_WITH_PADS))
    c.stage(Code.MAX_POOL if op.fn is PoolFn.MAX else Code.AVG_POOL, params, c.result(node), c.view(node.inputs[0]))


def select_resize(c: Context, node: Value, op: ops.Resize) -> None:
    c.stage(*_RESIZES[op.mode], c.result(node), c.view(node.inputs[0]))


def select_lrn(c: Context, node: Value, op: ops.Lrn) -> None:
    def suits(view: View) -> bool:
        return view.suits_engine and view.strides[1:] == row_major_strides(view.shape, view.dtype, view.strides[2])[1:]

    source = c.view(node.inputs[0])
    source = source if suits(source) else c.copy_of(source, aligned=True)
    for written, read in zip(batch_items(c.result(node, suits, aligned=True)), batch_items(source)):
        c.stage(Code.LRN, p.LrnParams(op.size, op.bias, op.alpha, op.beta), written, read)


def select_mvn(c: Context, node: Value, op: ops.Mvn) -> None:
    params = p.MvnParams(normalize_variance=1, across_channels=0, width_only=0, eps=op.epsilon)
    for written, read in zip(batch_items(c.result(node)), batch_items(c.view(node.inputs[0]))):
        c.stage(Code.MVN, params, written, read)


def select_normalize(c: Context, node: Value, op: ops.Normalize) -> None:
    x, scales = node.inputs
    assert scales.data is not None
    params = p.NormalizeParams(across_spatial=0, shared_scale=0, eps=op.epsilon)
    vector = c.constant(scales.data, DataType.FP16, (scales.size,))
    c.stage(Code.NORMALIZE, params, c.compact_result(node), c.compact(c.view(x)), vector)


def select_matmul(c: Context, node: Value, op: ops.MatMul) -> None:
    c.stage(Code.GEMM, p.GemmParams(), c.result(node), *map(c.view, node.inputs))


def select_softmax(c: Context, node: Value, op: ops.Softmax) -> None:
    c.stage(Code.SOFTMAX, p.AxisParams(node.rank - 1 - op.axis), c.result(node), c.view(node.inputs[0]))


def select_reduce(c: Context, node: Value, op: ops.Reduce) -> None:
    axes = c.constant(sorted(node.rank - 1 - axis for axis in op.axes), DataType.S32)
    c.stage(_REDUCTIONS[op.fn], p.ReduceParams(), c.result(node), c.view(node.inputs[0]), axes)


def select_top_k(c: Context, node: Value, op: ops.TopK, *joined: Value) -> None:
    """`joined` is the other of the values and the indices, if the graph needs both."""
    values, indices = (joined, (node,)) if op.indices else ((node,), joined)
    params = p.TopKParams(node.rank - 1 - op.axis, not op.largest, _BY_VALUE, len(values), len(indices))
    outputs = [c.result(result) for result in (*values, *indices)]
    c.stage_writing(Code.TOP_K, params, outputs, c.view(node.inputs[0]), c.constant([op.k], DataType.S32))
