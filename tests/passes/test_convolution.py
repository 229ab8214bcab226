import numpy as np
import pytest

from ncc.compiler import ops
from tests.passes.graphs import SAME, TO_NHWC, Model, convolved, kernels, kinds, nodes_of, optimized


@pytest.mark.parametrize(("shape", "strides"), [((2, 4, 20), (3,)), ((2, 4, 5, 6, 7), (2, 1, 1))])
def test_one_and_three_dimensions_are_one_convolution(shape, strides):
    assert len(kernels(convolved(shape, 6, 3, strides=strides, pads=((1, 1),) * len(strides), groups=2))) == 1


@pytest.mark.parametrize("computed", ["weights", "bias"])
@pytest.mark.parametrize("op", [ops.Conv((2, 1), SAME, (1, 2), 2), ops.ConvTranspose((2, 2), SAME, groups=2)])
def test_computed_parameters(op, computed):
    m = Model()
    weights = (m.feed if computed == "weights" else m.random)(4, 2, 3, 3)
    bias = (m.feed if computed == "bias" else m.random)(4)
    after = optimized(m.finish(m.emit(op, m.feed(2, 4, 6, 7), weights, bias)))
    assert ("MatMul" in kinds(after)) == (computed == "weights")


@pytest.mark.parametrize(
    ("channels", "kernel", "crops", "taps", "cropped"),
    [(4, 2, (0, 0), 1, False), (4, 3, (0, 1), 2, False), (4, 4, (1, 1), 3, False), (64, 4, (1, 1), 2, True)],
)
def test_deconvolution_is_a_convolution_that_absorbs_its_tail_and_a_shuffle(channels, kernel, crops, taps, cropped):
    m = Model()
    op = ops.ConvTranspose((2, 2), (crops, crops))
    x = m.emit(op, m.feed(1, channels, 5, 6), m.random(channels, 3, kernel, kernel), m.random(3))
    after = optimized(m.finish(m.relu(m.mul(x, m.random(3, 1, 1)))))
    assert (kinds(after), kernels(after)) == (["Conv", "Transpose"] + ["Slice"] * cropped, [(taps, taps)])


@pytest.mark.parametrize(("rows", "picture"), [((1, 197), (1, 197)), ((4, 100), (10, 40)), ((1, 5, 6), (5, 6))])
def test_a_matmul_takes_all_its_rows_in_one_picture(rows, picture):
    m = Model()
    after = optimized(m.finish(m.relu(m.add(m.matmul(m.feed(*rows, 12), m.random(12, 7)), m.random(7)))))
    assert kinds(after) == ["Transpose", "Conv", "Transpose"]
    assert nodes_of(after, ops.Conv)[0].shape == (1, 7, *picture)


def test_a_constant_on_the_left_needs_no_transpose_and_one_for_each_head_makes_groups():
    m = Model()
    after = optimized(m.finish(m.matmul(m.random(3, 5, 4), m.feed(3, 4, 9))))
    assert kinds(after) == ["Conv"]
    assert nodes_of(after, ops.Conv)[0].op.groups == 3


def test_products_with_one_constant_share_its_weights():
    m = Model()
    x, weights = m.feed(1, 6), m.random(6, 6)
    for _ in range(3):
        x = m.unary(ops.UnaryFn.TANH, m.matmul(x, weights))
    convs = nodes_of(optimized(m.finish(x)), ops.Conv)
    assert [np.shares_memory(conv.inputs[1].data, weights.data) for conv in convs] == [True] * 3


@pytest.mark.parametrize(("size", "kernel", "copied"), [(3, (3, 3), False), (16, (1, 1), True)])
def test_a_dense_layer_takes_the_transpose_before_a_flatten_into_its_weights(size, kernel, copied):
    m = Model()
    weights = m.random(size * size * 8, 5)
    after = optimized(m.finish(m.matmul(m.reshape(m.transpose(m.feed(1, 8, size, size), TO_NHWC), (1, -1)), weights)))
    assert (kinds(after), kernels(after)) == (["Conv"], [kernel])
    assert np.shares_memory(nodes_of(after, ops.Conv)[0].inputs[1].data, weights.data) != copied
