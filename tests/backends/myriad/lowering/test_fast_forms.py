"""The forms that exist only for speed: each is chosen where it pays, and keeps the numbers."""

import numpy as np
import pytest

from ncc.backends.myriad.format import Code, EngineOp
from ncc.backends.myriad.lowering.row_folding import FACTORS, on_folded
from ncc.compiler import ops
from tests.backends.myriad.nets import Net, all_stages, codes
from tests.passes.graphs import SAME, Model, assert_same_outputs, kinds, nodes_of, optimized


def engine_outputs(planned):
    return {stage.buffers[-1].size("C") for stage in all_stages(planned) if stage.code == Code.ENGINE}


@pytest.mark.parametrize("seed", range(60))
def test_a_convolution_means_the_same_with_its_rows_folded(seed):
    m = Model(seed)
    rng, factor = m.rng, FACTORS[seed % len(FACTORS)]
    rows, columns, stride, groups = (int(rng.integers(1, most)) for most in (8, 5, 4, 3))
    top = int(rng.choice([0, rows // 2, rng.integers(rows)]))
    pads = ((top, rows - 1 - top), (columns // 2, (columns - 1) // 2))
    x = m.feed(1, 2 * groups, 3 * factor * stride, 7)
    conv = m.conv(x, 3 * groups, (rows, columns), strides=(stride, stride), pads=pads, groups=groups)
    assert_same_outputs(m.finish(conv), m.finish(on_folded(m, conv, factor, None)))


@pytest.mark.parametrize(("channels", "height", "folds"), [(8, 96, True), (64, 96, False), (8, 97, False)])
def test_a_narrow_chain_is_folded_once(channels, height, folds):
    m = Model()
    x = m.feed(1, channels, height, 96)
    for _ in range(4):
        x = m.add(x, m.emit(ops.PRelu(), m.conv(x, channels, 3, pads=SAME), m.random(1, channels, 1, 1)))
    after = optimized(m.finish(x))
    assert {conv.shape[1] > channels for conv in nodes_of(after, ops.Conv)} == {folds}
    assert kinds(after).count("Transpose") == 2 * folds


@pytest.mark.parametrize("height", [60, 98, 130])
def test_a_narrow_first_layer_and_its_pool_run_on_stacked_bands(height):
    net = Net()
    x = net.transpose(net.feed(1, height, 256, 3), (0, 3, 1, 2))
    planned = net.check(net.pool(net.conv(x, 8, activation=ops.RELU), 2, 2))
    descriptors = [stage.params.descriptors[0] for stage in all_stages(planned) if stage.code == Code.ENGINE]
    assert {d.op for d in descriptors} == {EngineOp.CONV_POOL}
    assert min(engine_outputs(planned)) > 8


def test_a_small_pointwise_layer_regroups_its_pixels_without_a_copy():
    net = Net()
    y = net.conv(net.conv(net.feed(1, 64, 48, 40), 64, activation=ops.RELU), 6, 1)
    planned = net.check(net.emit(ops.PRelu(), y, net.vector(y)))
    assert 6 not in engine_outputs(planned)
    assert set(codes(planned)) == {Code.ENGINE, Code.PRELU}


@pytest.mark.parametrize(("size", "sums"), [(14, 0), (112, 1)])
def test_a_small_residual_is_added_by_its_convolution(size, sums):
    m = Model()
    x = m.conv(m.feed(1, 8, size, size), 64, 3, pads=SAME)
    after = optimized(m.finish(m.add(x, m.conv(m.relu(m.conv(x, 384)), 64))))
    assert kinds(after).count("ADD") == sums


@pytest.mark.parametrize(("size", "on_shaves"), [(7, True), (28, False)])
@pytest.mark.parametrize("activation", [None, ops.RELU, ops.Clip(0, 6)])
def test_a_depthwise_layer_on_a_very_small_map_leaves_the_engine(size, on_shaves, activation):
    net = Net()
    x = net.conv(net.feed(1, 8, size, size), 512, 1, activation=ops.RELU)
    planned = net.check(net.conv(net.conv(x, 512, groups=512, activation=activation), 8, 1))
    assert (Code.DEPTH_CONV in codes(planned)) == on_shaves


def test_a_gate_is_computed_before_the_widening_layer_that_it_scales():
    m = Model()
    wide = m.conv(m.relu(m.feed(1, 24, 64, 64)), 96)
    gate = m.unary(ops.UnaryFn.SIGMOID, m.reduce(ops.ReduceFn.MEAN, wide, (2, 3)))
    assert {pool.shape[1] for pool in nodes_of(optimized(m.finish(m.mul(wide, gate))), ops.Pool)} == {24}


@pytest.mark.parametrize(
    ("size", "bias", "is_output", "left"),
    [(1e-30, -1, False, 5), (0, 0, False, 5), (1e-30, 1, False, 8), (1e-5, -1, False, 8), (1e-30, -1, True, 8)],
    ids=["switched off", "all zero", "constant", "only small", "an output"],
)
def test_only_channels_that_are_zero_for_every_input_are_dropped(size, bias, is_output, left):
    m = Model()
    weights, offsets = m.rng.standard_normal((8, 3, 3, 3)), np.zeros(8)
    weights[[1, 4, 5]] *= size
    offsets[[1, 4, 5]] = bias
    x = m.relu(m.emit(ops.Conv(), m.feed(1, 3, 9, 9), m.constant(weights), m.constant(offsets)))
    pooled = m.emit(ops.Pool(ops.PoolFn.MAX, (3, 3)), x)
    after = optimized(m.finish(m.conv(pooled, 4, 3, pads=SAME), m.conv(x, 2, 2), *[x] * is_output))
    assert nodes_of(after, ops.Conv)[0].shape[1] == left


@pytest.mark.parametrize(("groups", "width"), [(2, 14), (2, 16), (3, 28)])
def test_the_engine_writes_its_group_of_a_channel_shuffle_into_place(groups, width):
    net = Net()
    x = net.conv(net.feed(1, 8, 14, width), 116 * groups, 1, activation=ops.RELU)
    joined = net.concat([net.slice(x, 1, 116, None), net.conv(net.slice(x, 1, 0, 116), 116, 1)], 1)
    mixed = net.transpose(net.reshape(joined, (1, groups, 116, 14, width)), (0, 2, 1, 3, 4))
    planned = net.check(net.conv(net.reshape(mixed, x.shape), x.shape[1], groups=x.shape[1]))
    assert set(codes(planned)) == {Code.ENGINE, Code.COPY}


def narrow_block(net, x):
    rng, channels = net.rng, x.shape[1]
    outputs, kernel = int(rng.choice([4, 8, 12, 16])), int(rng.choice([1, 3, 3, 5]))
    match rng.integers(9 if min(x.shape[2:]) >= 24 else 7):
        case 0:
            return net.conv(x, outputs, kernel, activation=ops.RELU)
        case 1:
            y = net.conv(x, outputs, kernel)
            return net.emit(ops.PRelu(), y, net.vector(y))
        case 2:
            return net.add(x, net.conv(net.conv(x, 48, 1, activation=ops.Clip(0, 6)), channels, 1))
        case 3:
            return net.conv(x, channels, kernel, groups=channels, activation=ops.RELU)
        case 4:
            joined = net.concat([net.conv(x, outputs, 1), net.conv(net.slice(x, 1, 1, None), 8, kernel)], 1)
            return net.emit(ops.Swish(), joined)
        case 5:
            mean = net.reduce(ops.ReduceFn.MEAN, x, (2, 3))
            return net.mul(x, net.unary(ops.UnaryFn.SIGMOID, net.conv(mean, channels, 1)))
        case 6:
            return net.emit(ops.Binary(ops.BinaryFn.ADD, ops.RELU), x, net.conv(x, channels))
        case 7:
            return net.conv(x, outputs, stride=2, pads=((0, 1), (0, 1)) if rng.random() < 0.5 else None)
    return net.pool(net.conv(x, outputs, activation=ops.RELU), 2, 2)


def check_narrow_network(seed):
    net = Net(seed)
    rng = net.rng
    shape = int(rng.choice([3, 8])), int(rng.choice([24, 36, 48, 72, 96])), int(rng.choice([24, 50, 64, 102]))
    values = [net.feed(1, *shape)]
    for _ in range(rng.integers(2, 6)):
        values.append(narrow_block(net, values[-1]))
    slices = int(rng.choice([1, 2, 3, 4, 6, 9]))
    outputs = [values[-1], *(value for value in values[1:-1] if rng.random() < 0.15)]
    net.check(*outputs, slices=slices, shaves=int(rng.integers(1, min(slices, 7) + 1)))


@pytest.mark.parametrize("seed", range(40))
def test_random_narrow_networks_in_little_cmx(seed):
    check_narrow_network(seed)


def test_a_widening_layer_reads_both_terms_of_a_sum_which_then_finds_a_host():
    net = Net()
    x = net.conv(net.feed(1, 8, 12, 12), 32, 1, activation=ops.RELU)
    for _ in range(3):
        x = net.add(x, net.conv(net.conv(x, 128, 1, activation=ops.RELU), 32, 1, activation=ops.RELU))
    planned = net.check(net.conv(x, 128, 1))
    assert codes(planned).count(Code.SUM) == 2
    assert any(stage.guest and stage.guest.code == Code.SUM for stage in planned.executable.stages)


def test_the_scores_of_each_scale_take_their_sigmoid_before_they_are_joined():
    m = Model()
    pictures = m.feed(1, 16, 40, 40), m.feed(1, 16, 20, 20)
    scales = [
        m.reshape(m.concat([m.conv(x, 16, 3, pads=SAME), m.conv(m.relu(x), 80)], 1), (1, 96, -1)) for x in pictures
    ]
    joined = m.concat(scales, 2)
    after = optimized(m.finish(m.slice(joined, 1, 0, 16), m.unary(ops.UnaryFn.SIGMOID, m.slice(joined, 1, 16, 96))))
    sigmoids = [node for node in after.nodes if node.op == ops.Unary(ops.UnaryFn.SIGMOID)]
    assert [type(node.inputs[0].op) for node in sigmoids] == [ops.Conv, ops.Conv]


def test_the_border_of_a_mean_is_corrected_and_activated_in_one_stage():
    net = Net()
    pooled = net.pool(net.feed(1, 32, 17, 17), 3, 1, SAME, ops.PoolFn.MEAN)
    planned = net.check(net.emit(ops.RELU, pooled))
    assert Code.PROD in codes(planned) and Code.RELU not in codes(planned)
