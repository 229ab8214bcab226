import pytest

from ncc.compiler import ops
from ncc.compiler.ops import PoolFn, ResizeMode
from tests.passes.graphs import SAME, Model, kinds, nodes_of, optimized


@pytest.mark.parametrize(
    ("fn", "outputs", "expected"),
    [
        (PoolFn.MEAN, 4, ["Conv", "Pool", "RELU"]),
        (PoolFn.MEAN_WITH_PADS, 4, ["Conv", "Pool", "ADD"]),
        (PoolFn.MEAN, 16, ["Pool", "Conv"]),
        (PoolFn.MAX, 4, ["Pool", "Conv"]),
    ],
)
def test_a_mean_pool_moves_after_a_narrowing_convolution(fn, outputs, expected):
    m = Model()
    pooled = m.emit(ops.Pool(fn, (3, 3), pads=SAME), m.feed(1, 16, 6, 6))
    assert kinds(optimized(m.finish(m.relu(m.conv(pooled, outputs))))) == expected


@pytest.mark.parametrize(
    ("mode", "expected"),
    [(ResizeMode.NEAREST_FLOOR, ["Conv", "Resize"]), (ResizeMode.LINEAR_ASYMMETRIC, ["Conv", "Resize", "RELU"])],
)
@pytest.mark.parametrize("conv_first", [True, False])
def test_work_moves_before_an_upsampling_but_an_activation_only_before_a_nearest_one(mode, expected, conv_first):
    m = Model()
    x, resize = m.feed(1, 16, 4, 4), ops.Resize(mode, (8, 8))
    x = m.emit(resize, m.conv(x, 4)) if conv_first else m.conv(m.emit(resize, x), 4)
    assert kinds(optimized(m.finish(m.relu(m.add(x, m.random(4, 1, 1)))))) == expected


@pytest.mark.parametrize(("all_convs", "tail"), [(True, "Conv"), (False, "RELU")])
def test_batch_norm_after_a_concat_folds_into_its_convolutions(all_convs, tail):
    m = Model()
    x = m.feed(1, 3, 5, 5)
    joined = m.concat([m.conv(x, 4, 3, pads=SAME), m.conv(x, 3) if all_convs else x], 1)
    assert kinds(optimized(m.finish(m.relu(m.add(m.mul(joined, m.random(7, 1, 1)), 1)))))[-1] == tail


def test_attention_scales_the_queries():
    m = Model()
    assert kinds(optimized(m.finish(m.mul(m.matmul(m.feed(9, 4), m.feed(4, 9)), 0.5)))) == ["Power", "MatMul"]


@pytest.mark.parametrize(("gate", "expected"), [((1, 3, 1, 1), ["Power", "MUL"]), ((1, 3, 4, 4), ["MUL", "ADD"])])
def test_a_residual_gate_takes_one_pass_over_the_picture(gate, expected):
    m = Model()
    x = m.feed(1, 3, 4, 4)
    assert kinds(optimized(m.finish(m.add(x, m.mul(x, m.feed(*gate)))))) == expected


@pytest.mark.parametrize(("activation", "padded_channels"), [(ops.Clip(0, 6), 8), (ops.Clip(1, 6), 48)])
def test_a_dilated_bottleneck_moves_its_pixels_on_the_narrow_sides(activation, padded_channels):
    m = Model()
    wide = m.emit(activation, m.conv(m.feed(1, 8, 45, 45), 48))
    dilated = m.relu(m.conv(wide, 48, 3, dilations=(4, 4), pads=((4, 4), (4, 4)), groups=48))
    after = optimized(m.finish(m.conv(dilated, 8)))
    assert nodes_of(after, ops.Pad)[0].shape[1] == padded_channels
    assert nodes_of(after, ops.Transpose)[-1].size == 8 * 52 * 52


def test_a_pointwise_layer_runs_before_the_pixel_shuffle_that_feeds_it():
    m = Model()
    x = m.emit(ops.ConvTranspose((2, 2)), m.feed(1, 4, 5, 8), m.random(4, 6, 2, 2), m.random(6))
    assert kinds(optimized(m.finish(m.conv(m.relu(x), 2)))) == ["Conv", "Conv", "Transpose"]
