import numpy as np
import pytest

from ncc.compiler import ops
from tests.passes.graphs import SAME, Model, kinds, optimized


def batch_norm(m, x):
    mean, deviation, gamma, beta = (m.rng.uniform(0.5, 2, (x.shape[1], 1, 1)) for _ in range(4))
    return m.add(m.mul(m.div(m.sub(x, mean), deviation), gamma), beta)


def test_batch_norm_and_relu_join_the_convolution_which_keeps_its_name():
    m = Model()
    x = m.named("conv").conv(m.feed(1, 4, 6, 6), 6, 3, groups=2)
    x = batch_norm(m.named("norm"), x)
    (node,) = optimized(m.finish(m.named("act").relu(x))).nodes
    assert [origin.name for origin in node.origins] == ["conv", "norm", "act"]
    assert node.op.activation == ops.RELU


def test_a_result_that_is_also_an_output_is_not_folded_into():
    m = Model()
    x = m.conv(m.feed(1, 4, 6, 6), 6)
    assert kinds(optimized(m.finish(batch_norm(m, x), x))) == ["Conv", "ScaleShift"]


def test_a_scale_folds_even_when_the_shift_is_a_whole_map():
    m = Model()
    x = m.add(batch_norm(m, m.conv(m.feed(1, 4, 6, 6), 6)), m.random(1, 6, 6, 6))
    assert kinds(optimized(m.finish(x))) == ["Conv", "ADD"]


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize(
    ("before", "pads", "expected"),
    [
        (batch_norm, ((0, 0), (0, 0)), ["Conv"]),
        (batch_norm, SAME, ["ScaleShift", "Conv"]),
        (lambda m, x: m.mul(x, m.random(4, 1, 1)), SAME, ["Conv"]),
        (lambda m, x: m.mul(x, m.random(6, 1)), SAME, ["MUL", "Conv"]),
        (lambda m, x: m.mul(x, 1e7), SAME, ["Power", "Conv"]),
    ],
    ids=["unpadded", "shift at a border", "scale at a border", "by row", "weights would overflow"],
)
def test_arithmetic_before_a_convolution_folds_only_where_exact(before, pads, expected, groups):
    m = Model()
    assert kinds(optimized(m.finish(m.conv(before(m, m.feed(1, 4, 6, 6)), 8, 3, pads=pads, groups=groups)))) == expected


@pytest.mark.parametrize(
    ("pad", "expected"),
    [
        (ops.Pad(((0, 0), (0, 0), (1, 2), (0, 3))), ["Conv"]),
        (ops.Pad(((0, 0), (0, 0), (1, 2), (0, 3)), value=1), ["Pad", "Conv"]),
        (ops.Pad(((0, 0), (0, 0), (1, 2), (0, 3)), ops.PadMode.EDGE), ["Pad", "Conv"]),
        (ops.Pad(((0, 0), (1, 0), (0, 0), (0, 0))), ["Pad", "Conv"]),
    ],
    ids=["zeros", "ones", "edge", "channels"],
)
def test_only_zeros_round_the_picture_fold(pad, expected):
    m = Model()
    assert kinds(optimized(m.finish(m.conv(m.emit(pad, m.feed(1, 3, 7, 9)), 4, 3, pads=SAME)))) == expected


def shuffled(m, x):
    n, c, h, w = x.shape
    return m.reshape(m.transpose(m.reshape(x, (n, 2, c // 2, h, w)), (0, 2, 1, 3, 4)), x.shape)


@pytest.mark.parametrize("reorder", [shuffled, lambda m, x: m.slice(x, 1, None, None, -1)])
def test_an_order_of_channels_folds_into_the_weights_on_either_side(reorder):
    m = Model()
    x = m.feed(2, 6, 4, 5)
    assert kinds(optimized(m.finish(m.conv(reorder(m, x), 4, 3)))) == ["Conv"]
    assert kinds(optimized(m.finish(reorder(m, m.conv(x, 12, groups=2))))) == ["Conv"]
    assert len(kinds(optimized(m.finish(m.conv(reorder(m, x), 6, 3, groups=6))))) == 2


@pytest.mark.parametrize(("size", "folds"), [(8, True), (9, False)])
def test_yolo_focus_is_a_strided_convolution(size, folds):
    m = Model()
    x = m.feed(1, 3, size, size)
    parts = [m.slice(m.slice(x, 2, top, 8, 2), 3, left, 8, 2) for left in (0, 1) for top in (0, 1)]
    assert (kinds(optimized(m.finish(m.conv(m.concat(parts, 1), 8, 3, pads=SAME)))) == ["Conv"]) == folds


def test_weights_that_nothing_folds_into_are_not_copied():
    m = Model()
    conv = m.conv(m.feed(1, 4, 6, 6), 6, 3)
    (node,) = optimized(m.finish(m.relu(m.add(conv, m.random(6, 1, 1))))).nodes
    assert np.shares_memory(node.inputs[1].data, conv.inputs[1].data)


@pytest.mark.parametrize(("sign", "expected"), [(1, ["ADD", "Conv"]), (-1, ["ScaleShift", "RELU", "Conv"])])
def test_batch_norm_before_a_relu_takes_one_stage_if_its_scales_are_positive(sign, expected):
    m = Model()
    x = m.relu(m.mul(batch_norm(m, m.feed(1, 4, 6, 6)), np.reshape([1, 1, 1, sign], (4, 1, 1))))
    assert kinds(optimized(m.finish(m.conv(x, 4, 3, pads=SAME)))) == expected
