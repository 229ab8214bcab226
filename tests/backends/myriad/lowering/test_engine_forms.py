import pytest

from ncc.compiler import ops
from tests.passes.graphs import SAME, convolved, kernels, kinds, nodes_of


def test_a_small_dilation_spreads_the_kernel():
    after = convolved((1, 8, 12, 12), 8, 3, dilations=(2, 2), pads=((2, 2), (2, 2)))
    assert (kinds(after), kernels(after)) == (["Conv"], [(5, 5)])


@pytest.mark.parametrize("pads", [((8, 8), (8, 8)), ((8, 8), (7, 9))])
def test_a_large_dilation_convolves_one_mosaic_of_sub_pictures(pads):
    after = convolved((1, 32, 62, 63), 32, 3, dilations=(8, 8), pads=pads, groups=32)
    moves = [kind for kind in kinds(after) if kind not in ("Pad", "Slice")]
    assert (moves, kernels(after)) == (["Transpose", "Conv", "Transpose"], [(3, 3)])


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
