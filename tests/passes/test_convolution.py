import numpy as np
import pytest

from ncc.compiler import ops
from tests.passes.graphs import SAME, TO_NHWC, Model, kinds, nodes_of, optimized


def convolved(shape, outputs, kernel, has_engine=True, **attributes):
    m = Model()
    return optimized(m.finish(m.relu(m.conv(m.feed(*shape), outputs, kernel, **attributes))), has_engine=has_engine)


def kernels(graph):
    return [node.inputs[1].shape[2:] for node in nodes_of(graph, ops.Conv)]


def test_a_small_dilation_spreads_the_kernel():
    after = convolved((1, 8, 12, 12), 8, 3, dilations=(2, 2), pads=((2, 2), (2, 2)))
    assert (kinds(after), kernels(after)) == (["Conv"], [(5, 5)])


@pytest.mark.parametrize("pads", [((6, 6), (6, 6)), ((0, 0), (3, 7))])
def test_a_large_dilation_convolves_one_mosaic_of_sub_pictures(pads):
    after = convolved((1, 32, 41, 43), 32, 3, dilations=(6, 6), pads=pads, groups=32)
    assert (kinds(after), kernels(after)) == (["Pad", "Transpose", "Conv", "Transpose", "Slice"], [(3, 3)])


def test_a_large_dilation_with_a_stride_unfolds():
    assert kernels(convolved((1, 4, 30, 30), 6, 3, dilations=(9, 9), strides=(2, 2), groups=2)) == [(1, 1)]


def test_taps_that_only_meet_padding_are_dropped():
    after = convolved((1, 4, 9, 9), 6, 3, dilations=(12, 12), pads=((12, 12), (12, 12)))
    assert (kinds(after), kernels(after)) == (["Conv"], [(1, 1)])


def test_large_patches_move_into_the_channels():
    after = convolved((1, 3, 32, 48), 8, 16, strides=(16, 16))
    assert (kinds(after), kernels(after)) == (["Transpose", "Conv"], [(1, 1)])


@pytest.mark.parametrize("strides", [(2, 1), (1, 2), (4, 2), (3, 10), (12, 12)])
@pytest.mark.parametrize("kernel", [1, 3, (5, 2)])
def test_any_strides_are_one_convolution(strides, kernel):
    assert len(kernels(convolved((2, 4, 25, 26), 6, kernel, strides=strides, pads=SAME, groups=2))) == 1


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "attributes"),
    [
        ((1, 1, 1, 4000), 64, (1, 80), {"strides": (4, 4)}),
        ((2, 64, 1, 256), 64, (1, 33), {"groups": 64, "pads": ((0, 0), (16, 16))}),
        ((1, 4, 40, 41), 64, (17, 19), {"groups": 2, "pads": ((8, 3), (0, 9))}),
    ],
    ids=["audio", "depthwise", "both axes"],
)
def test_a_large_kernel_on_few_inputs_is_one_convolution_of_shifted_copies(shape, outputs, kernel, attributes):
    assert len(kernels(convolved(shape, outputs, kernel, **attributes))) == 1


@pytest.mark.parametrize(("size", "parts"), [((20, 20), 9), ((10, 20), 3)])
def test_a_dilation_near_the_size_of_the_map_works_each_tap_only_where_it_meets_the_map(size, parts):
    after = convolved((1, 960, *size), 128, 3, dilations=(12, 12), pads=((12, 12), (12, 12)))
    pixels = [conv.size // 128 for conv in nodes_of(after, ops.Conv)]
    assert (len(pixels), sum(pixels)) == (parts, 36 * 36 if parts == 9 else 10 * 36)


def test_a_large_kernel_is_split_with_bias_and_activation_applied_once():
    after = convolved((1, 512, 20, 30), 16, (1, 17), pads=((0, 0), (8, 8)))
    assert kernels(after) == [(1, 8), (1, 8), (1, 1)]
    assert [node.op for node in after.nodes if getattr(node.op, "activation", None)] == [
        ops.Binary(ops.BinaryFn.ADD, ops.RELU)
    ]


def test_without_an_engine_a_convolution_keeps_its_form():
    assert kinds(convolved((1, 2, 40, 40), 3, 17, has_engine=False, strides=(2, 1), dilations=(1, 2))) == ["Conv"]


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


@pytest.mark.parametrize(
    ("batch", "stride", "pads", "channels"),
    [(1, 1, (1, 1), [32, 48, 48, 32]), (2, 2, (2, 1), [16, 48, 32] * 2), (1, 1, (0, 0), [48, 48])],
)
def test_large_frames_are_convolved_where_they_lie_and_padding_frames_are_skipped(batch, stride, pads, channels):
    after = convolved((batch, 16, 4, 32, 32), 16, 3, strides=(stride, 1, 1), pads=(pads, *SAME))
    assert [conv.inputs[0].shape[1] for conv in nodes_of(after, ops.Conv)] == channels
    assert (kinds(after).count("Concat"), kinds(after).count("Pad")) == (1, 0)
