"""The envelope of each software stage. Every group of cases starts with a sound one."""

import numpy as np
import pytest

from ncc.backends.myriad.format import ABSENT, MYRIAD_X, NCHW, NHWC, Code
from ncc.backends.myriad.format import params as p
from ncc.backends.myriad.verifier import verify
from tests.backends.myriad.verifier.blobs import FP32, S32, U8, Draft, window


def given(*shape, **options):
    return lambda d: d.input(*shape, **options)


def made(*shape, **options):
    return lambda d: d.bss(*shape, **options)


def gapped(*shape, dim=0, **options):
    """A written window that leaves out the last index of one stored dim."""
    whole = list(shape)
    whole[-1 - dim] += 1
    return lambda d: d.filled(window(d.bss(*whole, **options), dim, 0, shape[-1 - dim]))


def const(values):
    return lambda d: d.constant(values)


def ones(*shape):
    return const(np.ones(shape))


def absent(d):
    return ABSENT


SHAPE = (1, 4, 6, 8)
X, Y = given(*SHAPE), made(*SHAPE)
X_MINOR, Y_MINOR = given(*SHAPE, order=NHWC), made(*SHAPE, order=NHWC)
X_INT, Y_INT = given(*SHAPE, dtype=S32), made(*SHAPE, dtype=S32)
CONV_3X3 = p.ConvParams(3, 3, pad_left=1, pad_top=1)
CONV_2X2 = p.ConvParams(2, 2)
SLICE = (const([0, 1]), const([1, 3]), absent)
TOP_2 = (const([2]), made(1, 4, 6, 2))

# A rule in a tuple is one that the vendor breaks, so it is a breach only in our blobs.
CASES = [
    (Code.COPY, None, (X, Y), None),
    (Code.COPY, None, (X, Y_INT), "types"),
    (Code.COPY, None, (X, Y_MINOR), "orders"),
    (Code.COPY, None, (X, made(1, 4, 8, 6)), "shapes"),
    (Code.PERMUTE, p.PermuteParams.of([2, 0, 1, 3]), (X, made(1, 6, 8, 4, order=NHWC)), None),
    (Code.PERMUTE, p.PermuteParams.of([1, 2, 0, 3]), (X, made(1, 6, 8, 4)), "shapes"),
    (Code.PERMUTE, p.PermuteParams.of([0, 1, 1, 3]), (X, Y), "params"),
    (Code.CONVERT, None, (gapped(*SHAPE, dtype=U8), Y), None),
    (Code.CONVERT, None, (X, made(*SHAPE, dtype=U8)), "types"),
    (Code.CONVERT, None, (gapped(*SHAPE, dim=1, dtype=FP32), Y), "gaps"),
    (Code.CONVERT, p.ConvertParams(scale=2), (X, Y_INT), "params"),
    (Code.PAD, p.PadParams((7, 0, 0, 1, 0, 0, 0, 0), mode=2), (X, made(1, 4, 7, 15)), None),
    (Code.PAD, p.PadParams((8, 0, 0, 0, 0, 0, 0, 0), mode=2), (X, made(1, 4, 6, 16)), "params"),
    (Code.PAD, p.PadParams((1, 0, 0, 0, 0, 0, 0, 0)), (X, Y), "shapes"),
    (Code.PAD, p.PadParams((0,) * 8), (given(2, 4, 6, 8), made(2, 4, 6, 8)), "batch"),
    (Code.PAD, p.PadParams((0,) * 8), (given(6, 8), made(6, 8)), "orders"),
    (Code.TILE, p.TileParams(1, 2), (X, made(1, 4, 12, 8)), None),
    (Code.TILE, p.TileParams(4, 1), (X, Y), "params"),
    (Code.GATHER, p.AxisParams(0), (X, made(1, 4, 6, 2), const([7, 0])), None),
    (Code.GATHER, p.AxisParams(0), (X, made(1, 4, 6, 2), const([8, 0])), "indices"),
    (Code.GATHER, p.AxisParams(0), (X, made(1, 4, 6, 2), const([-1, 0])), ("indices",)),
    (Code.GATHER, p.AxisParams(0), (gapped(*SHAPE), made(1, 4, 6, 2), const([7, 0])), "gaps"),
    (Code.GATHER, p.AxisParams(1), (X, made(1, 4, 6, 2), const([1, 0])), "shapes"),
    (Code.STRIDED_SLICE, p.StridedSliceParams(3, 3), (X, *SLICE, made(1, 2, 6, 8)), None),
    (Code.STRIDED_SLICE, p.StridedSliceParams(0, 0), (X, *SLICE, made(1, 2, 6, 8)), "shapes"),
    (Code.STRIDED_SLICE, p.StridedSliceParams(3, 3), (X_MINOR, *SLICE, made(1, 2, 4, 6)), ("orders",)),
    (Code.UPSAMPLING, p.UpsamplingParams(2, 2), (X, made(1, 4, 11, 15, pitch=16)), None),
    (Code.UPSAMPLING, p.UpsamplingParams(2, 2), (X, made(1, 4, 11, 15)), "gaps"),
    (Code.UPSAMPLING, p.UpsamplingParams(1, 1, pad_top=15), (X, made(1, 4, 21, 8)), "params"),
    (Code.REORG_YOLO, p.ReorgYoloParams(2), (X, made(1, 16, 3, 4)), None),
    (Code.REORG_YOLO, p.ReorgYoloParams(0), (X, Y), "shapes"),
    (Code.HW_FC_RELAYOUT, None, (X, made(1, 192, 1, 1, pitch=8)), None),
    (Code.HW_FC_RELAYOUT, None, (X, made(1, 192, 1, 1)), "gaps"),
    (Code.CONCAT, p.ConcatParams(2, 2), (X, X, made(1, 8, 6, 8)), None),
    (Code.CONCAT, p.ConcatParams(2, 2), (X, X, Y), "shapes"),
    (Code.BROADCAST, p.BroadcastParams(0), (given(8), const(SHAPE), Y), None),
    (Code.BROADCAST, p.BroadcastParams(0), (given(8), ones(4), Y), "types"),
    (Code.SUM, p.EltwiseParams(1, -1, Code.RELU), (X, Y, given(1, 4, 1, 1)), None),
    (Code.SUM, None, (X, Y), "operands"),
    (Code.SUM, None, (X, Y, given(1, 2, 1, 1)), "shapes"),
    (Code.SUM, None, (X, Y, X_MINOR), "orders"),
    (Code.SUM, None, (X, Y, given(8)), ("shapes",)),
    (Code.SUM, None, (X_MINOR, Y_MINOR, given(8)), "orders"),
    (Code.SUM, p.EltwiseParams(post_op=Code.TANH), (X, Y, X), "params"),
    (Code.SUM, p.EltwiseParams(post_op=Code.RELU), (X_INT, Y_INT, X_INT), "params"),
    (Code.PROD, p.EltwiseParams(2, 1), (X, Y, X), "params"),
    (Code.GREATER, None, (X, Y_INT, X), None),
    (Code.GREATER, None, (X_INT, Y_INT, X_INT), "types"),
    (Code.SELECT, None, (X_INT, Y, X, X), None),
    (Code.SELECT, p.EltwiseParams(post_op=Code.RELU), (X, Y, X, X), "params"),
    (Code.RELU, None, (gapped(*SHAPE), Y), None),
    (Code.RELU, None, (gapped(*SHAPE, dim=2), Y), None),
    (Code.RELU, None, (gapped(*SHAPE, dim=1), Y), "gaps"),
    (Code.RELU, None, (X_INT, Y_INT), "types"),
    (Code.RELU, p.ReluParams(1), (X, Y), "params"),
    (Code.ROUND, p.RoundParams(2), (X, Y), "params"),
    (Code.BIAS, None, (X_MINOR, Y_MINOR, ones(8)), None),
    (Code.BIAS, None, (X, Y, ones(8)), "shapes"),
    (Code.BIAS, None, (X, Y, given(4)), "constants"),
    (Code.BIAS, None, (X, Y, lambda d: window(d.constant(np.ones(12)), 0, 8, 4)), "constants"),
    (Code.SCRELU, p.SCReluParams(0, 2), (X, made(1, 8, 6, 8), absent, ones(8)), None),
    (Code.SCRELU, p.SCReluParams(0, 2), (X, Y, absent, ones(8)), "shapes"),
    (Code.CONV, CONV_3X3, (X, Y, ones(4, 4, 9)), None),
    (Code.CONV, CONV_3X3, (gapped(*SHAPE), Y, ones(4, 4, 9)), "gaps"),
    (Code.CONV, CONV_3X3, (X, Y, ones(9, 4, 4)), "shapes"),
    (Code.CONV, CONV_3X3, (X, made(1, 4, 4, 8), ones(4, 4, 9)), "shapes"),
    (Code.CONV, CONV_3X3._replace(stride_x=0), (X, Y, ones(4, 4, 9)), "params"),
    (Code.CONV, CONV_3X3, (given(*SHAPE, order=0x4231), made(*SHAPE, order=0x4231), ones(6, 6, 9)), "orders"),
    (Code.CONV, CONV_3X3, (X, Y, const(np.full((4, 4, 9), np.inf))), "weight-values"),
    (Code.CONV, CONV_2X2, (X_MINOR, Y_MINOR, ones(8, 8, 4)), "kernel-choice"),
    (Code.CONV, p.ConvParams(1, 1), (given(1, 4, 1, 1), made(1, 4, 1, 1), ones(4, 4, 1)), "kernel-choice"),
    (Code.IM2COL_CONV, CONV_2X2, (X_MINOR, Y_MINOR, ones(8, 8, 4), made(1600, dtype=U8)), None),
    (Code.IM2COL_CONV, CONV_2X2, (X_MINOR, Y_MINOR, ones(8, 8, 4), made(1536, dtype=U8)), "shapes"),
    (Code.IM2COL_CONV, CONV_2X2, (X, Y, ones(4, 4, 4), made(1600, dtype=U8)), "kernel-choice"),
    (Code.DEPTH_CONV, CONV_3X3, (gapped(*SHAPE), Y, ones(4, 1, 9)), None),
    (Code.DEPTH_CONV, CONV_3X3, (X, made(1, 8, 6, 8), ones(8, 1, 9)), "shapes"),
    (Code.DEPTH_DECONV, p.DeconvParams(1, 1), (gapped(*SHAPE), Y, ones(4, 1, 1)), None),
    (Code.DEPTH_DECONV, p.DeconvParams(1, 1), (gapped(*SHAPE, order=NHWC), Y_MINOR, ones(8, 1, 1)), "gaps"),
    (Code.MAX_POOL, p.PoolParams(1, 1), (gapped(*SHAPE), Y), None),
    (Code.MAX_POOL, p.PoolParams(1, 1), (gapped(*SHAPE, order=NHWC), Y_MINOR), "gaps"),
    (Code.GLOBAL_MAX_POOL, p.PoolParams(8, 6), (X, Y), "shapes"),
    (Code.FC, None, (given(1, 8), made(1, 3), ones(3, 8, 1)), None),
    (Code.FC, None, (given(2, 8), made(2, 3), ones(3, 8, 1)), "batch"),
    (Code.FC, None, (X, made(1, 3), ones(3, 4, 48)), "orders"),
    (Code.GEMM, p.GemmParams(transpose_b=1), (X, given(5, 8), made(1, 4, 6, 5)), None),
    (Code.GEMM, None, (X, given(5, 8), made(1, 4, 6, 5)), "shapes"),
    (Code.GEMM, p.GemmParams(transpose_a=1), (given(4, 4), given(4, 4), made(4, 4)), "params"),
    (Code.GEMM, None, (given(1, 1, 1, 4, 4), given(4, 4), made(1, 1, 1, 4, 4)), "orders"),
    (Code.SOFTMAX, p.AxisParams(3), (X, Y), None),
    (Code.SOFTMAX, p.AxisParams(-1), (X, Y), "params"),
    (Code.LRN, p.LrnParams(3, 1, 1, 1), (X, Y), None),
    (Code.LRN, p.LrnParams(3, 1, 1, 1), (gapped(*SHAPE), Y), "gaps"),
    (Code.LRN, p.LrnParams(1, 1, 1, 1), (X, Y), ("params",)),
    (Code.MVN, p.MvnParams(1, 0, 1, 0), (X, Y), None),
    (Code.MVN, p.MvnParams(1, 0, 1, 0), (given(2, 4, 6, 8), made(2, 4, 6, 8)), "batch"),
    (Code.NORMALIZE, p.NormalizeParams(0, 0, 0), (given(*SHAPE, order=NHWC), made(*SHAPE, order=NHWC), ones(8)), None),
    (Code.NORMALIZE, p.NormalizeParams(0, 0, 0), (X, Y, ones(1)), "shapes"),
    (Code.REDUCE_SUM, None, (X, made(1, 1, 6, 1), const([0, 2])), None),
    (Code.REDUCE_SUM, None, (X, made(1, 1, 6, 1), const([2, 0])), "params"),
    (Code.REDUCE_SUM, p.ReduceParams(0), (X, made(1, 1, 6, 1), const([0, 2])), "shapes"),
    (Code.REDUCE_SUM, None, (X_MINOR, made(1, 8, 4, 1, order=NCHW), const([1])), ("orders",)),
    (Code.TOP_K, p.TopKParams(0, 0, 1, 1, 0), (X, *TOP_2), None),
    (Code.TOP_K, p.TopKParams(0, 0, 1, 0, 1), (X, *TOP_2), "types"),
    (Code.TOP_K, p.TopKParams(0, 0, 0, 1, 0), (X, *TOP_2), ("params",)),
    (Code.TOP_K, p.TopKParams(0, 1, 2, 1, 0), (X, *TOP_2), ("untested",)),
    (Code.TOP_K, p.TopKParams(0, 0, 1, 1, 0), (given(4, 6, 8), const([2]), made(4, 6, 2)), ("untested",)),
    (Code.RESAMPLE, None, (X, made(1, 4, 9, 9)), None),
    (Code.RESAMPLE, p.ResampleParams(coordinates=3, rounding=0), (X, made(1, 4, 12, 16)), None),
    (Code.RESAMPLE, p.ResampleParams(coordinates=3, rounding=0), (X, made(1, 4, 12, 15)), ("resize-mode",)),
    (Code.RESAMPLE, p.ResampleParams(antialias=1), (X, Y), "params"),
    (Code.INTERP, p.InterpParams(1, 3, 4), (X, Y), None),
    (Code.INTERP, p.InterpParams(0, 3, 4), (X, Y), "params"),
    (Code.INTERP, p.InterpParams(0, 3, 0), (X, Y), ("resize-mode",)),
    (Code.INTERP, None, (X, made(1, 5, 6, 8)), "shapes"),
]


@pytest.mark.parametrize(("code", "params", "makers", "rule"), CASES, ids=[f"{c[0].name}-{c[3]}" for c in CASES])
def test_envelope(code, params, makers, rule):
    d = Draft()
    d.drain(d.input(1))
    d.add(code, *(make(d) for make in makers), params=params)

    always = [rule] if isinstance(rule, str) else []
    assert d.breaches(strict=False) == always
    assert d.breaches() == (list(rule) if isinstance(rule, tuple) else always)


PIXEL = made(1, 4, 1, 1)
WARNINGS = [
    (Code.SUM, p.EltwiseParams(1, -1), (X, Y, X), None),
    (Code.SUM, p.EltwiseParams(1, -1), (X_INT, Y_INT, X_INT), "untested"),
    (Code.CONVERT, p.ConvertParams(has_batch=0), (X, made(*SHAPE, dtype=FP32)), None),
    (Code.CONVERT, None, (X, made(*SHAPE, dtype=FP32)), "params"),
    (Code.CONV, p.ConvParams(1, 1), (given(1, 4608, 1, 2), made(1, 1, 1, 2), ones(1, 4608, 1)), None),
    (Code.CONV, p.ConvParams(1, 1), (given(1, 4609, 1, 2), made(1, 1, 1, 2), ones(1, 4609, 1)), "untested"),
    (Code.CONV, p.ConvParams(5, 5, 1, 1, 1, 1), (X, made(1, 4, 4, 6), ones(4, 4, 25)), "untested"),
    (Code.MAX_POOL, p.PoolParams(7, 6, 2, 2), (X, PIXEL), None),
    (Code.MAX_POOL, p.PoolParams(8, 6), (X, PIXEL), "kernel-choice"),
    (Code.AVG_POOL, p.PoolParams(9, 7, 1, 1, 1, 1, exclude_pad=0), (X, PIXEL), None),
    (Code.AVG_POOL, p.PoolParams(9, 7, 1, 1, 1, 1), (X, PIXEL), "kernel-choice"),
    (Code.AVG_POOL, p.PoolParams(8, 6, exclude_pad=0), (X, PIXEL), "kernel-choice"),
    (Code.SOFT_PLUS, None, (X, Y), "untested"),
]


@pytest.mark.parametrize(("code", "params", "makers", "rule"), WARNINGS, ids=[f"{c[0].name}-{c[3]}" for c in WARNINGS])
def test_warnings(code, params, makers, rule):
    d = Draft()
    d.drain(d.input(1))
    d.add(code, *(make(d) for make in makers), params=params)

    found = [(finding.rule, finding.severity) for finding in verify(d.blob(), MYRIAD_X)]
    assert found == ([(rule, "warning")] if rule else [])


def test_a_blob_without_inputs_gets_a_warning():
    d = Draft()
    d.drain(d.constant(np.ones(4)))
    assert [(finding.rule, finding.severity) for finding in verify(d.blob(), MYRIAD_X)] == [("ports", "warning")]
