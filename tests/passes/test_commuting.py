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


def test_a_pointwise_layer_runs_before_the_pixel_shuffle_that_feeds_it():
    m = Model()
    x = m.emit(ops.ConvTranspose((2, 2)), m.feed(1, 4, 5, 8), m.random(4, 6, 2, 2), m.random(6))
    assert kinds(optimized(m.finish(m.conv(m.relu(x), 2)))) == ["Conv", "Conv", "Transpose"]


@pytest.mark.parametrize(
    ("fn", "pads", "first"),
    [(PoolFn.MEAN, ((0, 0), (0, 0)), "Pool"), (PoolFn.MEAN_WITH_PADS, SAME, "Conv"), (PoolFn.MAX, SAME, "Conv")],
)
def test_a_strided_mean_moves_before_a_linear_convolution(fn, pads, first):
    m = Model()
    y = m.emit(ops.Pool(fn, (2, 2), (2, 2), pads), m.conv(m.feed(1, 256, 28, 28), 128))
    assert kinds(optimized(m.finish(y)))[0] == first


@pytest.mark.parametrize(
    ("op", "slopes", "moves"),
    [
        (ops.Elu(1), None, True),
        (ops.Elu(-1), None, False),
        (ops.Unary(ops.UnaryFn.TANH), None, True),
        (ops.Swish(), None, False),
        (ops.PRelu(), [0, 0.5, 2], True),
        (ops.PRelu(), [0.1, -0.5, 2], False),
    ],
)
def test_only_a_function_that_never_falls_moves_after_a_max_pool(op, slopes, moves):
    m = Model()
    constants = [m.reshape(m.constant([float(slope) for slope in slopes]), (1, 3, 1, 1))] if slopes else []
    y = m.emit(ops.Pool(PoolFn.MAX, (3, 3), (2, 2), SAME), m.emit(op, m.feed(1, 3, 9, 10), *constants))
    assert (kinds(optimized(m.finish(y)))[0] == "Pool") == moves


@pytest.mark.parametrize(("side", "resizes"), [(1, 0), (2, 1)])
def test_one_pixel_that_is_spread_over_a_map_is_convolved_once(side, resizes):
    m = Model()
    spread = m.emit(ops.Resize(ResizeMode.NEAREST_FLOOR, (32, 32)), m.feed(1, 128, side, side))
    y = m.relu(m.conv(m.concat([m.feed(1, 16, 32, 32), spread, m.feed(1, 8, 32, 32)], 1), 32))
    assert kinds(optimized(m.finish(y))).count("Resize") == resizes


@pytest.mark.parametrize(("gating", "side"), [(ops.UnaryFn.SIGMOID, 4), (ops.UnaryFn.TANH, 9)])
def test_only_a_gate_that_is_never_negative_moves_after_a_max_pool(gating, side):
    m = Model()
    gated = m.mul(m.unary(gating, m.feed(1, 8, 1, 1)), m.feed(1, 8, 9, 9))
    (product,) = nodes_of(optimized(m.finish(m.emit(ops.Pool(PoolFn.MAX, (3, 3), (2, 2)), gated))), ops.Binary)
    assert product.shape[3] == side


@pytest.mark.parametrize("is_joined", [True, False])
@pytest.mark.parametrize("gates", [(3, 16, 1, 1), (1, 16, 1, 1), (3, 1, 40, 40)])
def test_split_attention_is_products_and_adds_of_pictures(is_joined, gates):
    m = Model()
    stack = m.concat([m.feed(1, 1, 16, 40, 40) for _ in range(3)], 1) if is_joined else m.feed(1, 3, 16, 40, 40)
    after = optimized(m.finish(m.reduce(ops.ReduceFn.SUM, m.mul(stack, m.feed(1, *gates)), (1,))))
    assert [node.rank for node in nodes_of(after, ops.Binary)] == [4] * 5
