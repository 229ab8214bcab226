"""Weights are scaled far enough for the coarse engine, and never so far that raw pixels overflow."""

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.recipes.normalization import batch_norm
from ncc.compiler.graph import DType
from ncc.pipeline import compile_graph
from ncc.runtime.simulator import COARSE_ENGINE, EXACT_ENGINE, EngineModel
from tests.backends.myriad.nets import Net
from tests.ncc.models import distance, simulate_on

SHAPE = (1, 3, 24, 24)
RNG = np.random.default_rng(0)
UNIT = RNG.standard_normal(SHAPE).astype(np.float32)
PIXELS = {
    "noise": RNG.integers(0, 256, SHAPE),
    "white": np.full(SHAPE, 255),
    "stripes": np.indices(SHAPE)[3] % 2 * 255,
    "ramp": np.indices(SHAPE)[2] * 11,
}


def error(graph, x, engine=EXACT_ENGINE, **options):
    inputs = {"in0": np.float32(x)}
    found = simulate_on(engine, compile_graph(graph, **options), inputs)
    return distance(found["out0"], evaluate(graph, inputs)["out0"])


def chain(net, x, depth, gain=1.4):
    for _ in range(depth):
        x = net.conv(x, 48, activation=ops.RELU, gain=gain)
    return x


def test_a_deep_chain_is_accurate_on_the_coarse_engine_and_more_so_with_a_sample():
    net = Net()
    graph = net.graph(chain(net, net.feed(*SHAPE), 8))
    assert error(graph, UNIT, COARSE_ENGINE) < 0.015
    assert error(graph, UNIT, COARSE_ENGINE, calibrate=UNIT[..., ::-1]) < 0.004


def test_uneven_channels_need_only_the_first_scale():
    net, gains = Net(), 2.0 ** RNG.integers(-12, 12, (1, 48, 1, 1))
    x = net.emit(ops.RELU, net.mul(net.conv(net.feed(*SHAPE), 48), gains))
    graph = net.graph(net.conv(net.div(x, gains), 8))
    assert error(graph, UNIT, EngineModel(product_step=2.0**-14, first_scale_only=True)) < 0.01


def averaging(net, x):
    return net.emit(ops.Conv(), x, net.constant(np.full((8, x.shape[1], 7, 7), 0.02)), net.zeros((8,)))


def detail(net, x):
    return chain(net, net.sub(x, net.pool(x, 3, 1, ((1, 1), (1, 1)), ops.PoolFn.MEAN_WITH_PADS)), 2, gain=4)


def gradient(net, x):
    return chain(net, net.sub(net.slice(x, 3, 1, None), net.slice(x, 3, 0, -1)), 2, gain=4)


def dark_parts(net, x):
    return chain(net, net.emit(ops.RELU, net.sub(128, averaging(net, net.mul(x, 0.9)))), 2, gain=8)


def with_untrained_statistics(net, x):
    one, zero = net.constant(np.ones(48)), net.zeros((48,))
    return chain(net, batch_norm(net, net.conv(x, 48), one, zero, zero, one, 1e-5), 2, gain=3)


def middle_tones(net, x):
    return chain(net, net.mul(net.mul(x, 1 / 32), net.sub(255, x)), 2)


@pytest.mark.parametrize("make", [averaging, detail, gradient, dark_parts, middle_tones, with_untrained_statistics])
def test_raw_pixels_never_overflow(make):
    net = Net()
    graph = net.graph(make(net, net.feed(*SHAPE)))
    for x in (*PIXELS.values(), PIXELS["noise"] // 16):
        assert error(graph, x) < 0.01


def test_a_token_that_wakes_a_rare_neuron_has_room():
    """As in trained transformers, one token gives a result many times larger than the others do."""
    rng, net = np.random.default_rng(1), Net()
    table, up, down = (rng.standard_normal(shape) for shape in [(1000, 256), (256, 64), (64, 256)])
    bias = np.zeros(64)
    up[:, 0], bias[0], down[0, 0] = table[500], -100, 400
    x = net.emit(ops.Gather(0), net.constant(table), net.feed(64, dtype=DType.INT))
    x = net.emit(ops.RELU, net.add(net.emit(ops.MatMul(), x, net.constant(up)), bias))
    graph = net.graph(net.emit(ops.MatMul(), x, net.constant(down / 64)))
    inputs = {"in0": np.arange(480, 544, dtype=np.int32)}
    found = simulate_on(EXACT_ENGINE, compile_graph(graph), inputs)
    assert distance(found["out0"], evaluate(graph, inputs)["out0"]) < 2e-3


def test_a_blur_takes_a_depth_map_in_millimetres():
    net = Net()
    graph = net.graph(
        net.emit(ops.Conv(), net.feed(1, 1, 24, 24), net.constant(np.full((1, 1, 3, 3), 1 / 9)), net.zeros((1,)))
    )
    assert error(graph, RNG.uniform(30_000, 60_000, (1, 1, 24, 24))) < 0.002


def test_a_small_matrix_takes_coordinates_in_the_thousands():
    net = Net()
    graph = net.graph(net.matmul(net.feed(40, 6), net.constant(RNG.uniform(0, 0.5, (6, 6)))))
    assert error(graph, RNG.uniform(0, 16_000, (40, 6))) < 0.002


@pytest.mark.parametrize("channels", [1, 3])
def test_a_small_network_takes_a_map_in_millimetres(channels):
    net = Net()
    graph = net.graph(chain(net, net.feed(1, channels, 24, 24), 3))
    assert error(graph, PIXELS["ramp"][:, :channels] * 40) < 0.002
    assert error(graph, UNIT[:, :channels], COARSE_ENGINE) < 0.015


def test_a_dark_sample_leaves_room_for_a_bright_input():
    net, bright = Net(), np.float32(PIXELS["noise"] * 16)
    assert error(net.graph(chain(net, net.feed(*SHAPE), 2)), bright, calibrate=bright / 32) < 0.002


@pytest.mark.parametrize(
    ("sample", "input_type"),
    [(PIXELS["noise"] // 200, "u8"), (PIXELS["white"] // 2, "u8"), (PIXELS["white"], "fp16")],
    ids=["dark", "flat", "flat floats"],
)
def test_a_poor_sample_leaves_room_for_any_bytes(sample, input_type):
    net = Net()
    edges = net.numbers((48, 3, 3, 3))
    edges -= edges.mean((2, 3), keepdims=True)
    x = net.emit(ops.Conv(activation=ops.RELU), net.feed(*SHAPE), net.constant(edges), net.zeros((48,)))
    graph = net.graph(chain(net, x, 3))
    blob = compile_graph(graph, input_type=input_type, calibrate=np.uint8(sample))
    found = simulate_on(EXACT_ENGINE, blob, {"in0": np.uint8(PIXELS["noise"])})
    assert distance(found["out0"], evaluate(graph, {"in0": np.float32(PIXELS["noise"])})["out0"]) < 0.002


def test_tiny_weights_are_raised_though_a_sample_makes_their_sums_large():
    net, depth = Net(), np.float32(np.float16(RNG.uniform(30_000, 60_000, (1, 1, 24, 24))))
    weights = net.constant(RNG.uniform(1e-5, 2e-4, (8, 1, 3, 3)))
    graph = net.graph(net.emit(ops.Conv(), net.feed(1, 1, 24, 24), weights, net.zeros((8,))))
    assert error(graph, depth, calibrate=depth[..., ::-1]) < 0.002


def test_a_faint_output_beside_a_strong_one_keeps_its_weights():
    net, units = Net(), np.float32([1e-4, 1, 3000, 2e-4]).reshape(1, 4, 1, 1)
    graph = net.graph(net.slice(net.mul(net.conv(net.feed(*SHAPE), 4), units), 1, 0, None, 3))
    assert error(graph, UNIT) < 0.005


def test_summed_branches_may_read_different_units():
    def branch(x, unit):
        return net.emit(ops.Conv(), x, net.constant(net.numbers((16, 3, 1, 1), 0.5) / unit), net.zeros((16,)))

    net = Net()
    colour, depth = (net.emit(ops.RELU, net.slice(x, 1, at, at + 3)) for x in [net.feed(1, 6, 24, 24)] for at in (0, 3))
    graph = net.graph(net.add(branch(colour, 0.01), branch(depth, 10_000)))
    assert error(graph, np.concatenate([UNIT * 0.01, UNIT[:, ::-1] * 10_000], 1)) < 0.005


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
@pytest.mark.parametrize("is_folded", [False, True])
def test_features_may_come_in_any_units(is_folded, target):
    net, units = Net(), np.float32([1, 30_000, 0.01, 2000, 5, 80, 0.5, 20_000])
    x, weights = net.feed(20, 8), net.numbers((8, 32), 0.1)
    hidden = net.matmul(x, net.constant(weights / units[:, None])) if is_folded else net.div(x, units)
    hidden = hidden if is_folded else net.matmul(hidden, net.constant(weights))
    graph = net.graph(net.matmul(net.emit(ops.RELU, hidden), net.constant(net.numbers((32, 4), 0.2))))
    assert error(graph, RNG.uniform(0, 2, (20, 8)) * units, target=target) < 0.002


@pytest.mark.parametrize("deviation", [np.float32([7, 3, 0.3, 11]), 7])
def test_features_may_lie_far_from_zero(deviation):
    net, mean = Net(), np.float32([1013.2, 15, 36.8, 2004.5])
    standardised = net.div(net.sub(net.feed(20, 4), mean), deviation)
    graph = net.graph(net.matmul(standardised, net.constant(net.numbers((4, 32), 0.3))))
    assert error(graph, np.float16(mean + RNG.standard_normal((20, 4)) * deviation)) < 0.002


@pytest.mark.parametrize("gains", [(1e3, 1e3, 1e-6), (1e-3, 1e-4, 1e7), (1e6, 1, 1e-6)])
@pytest.mark.parametrize("target", ["ncs2", "ncs"])
def test_a_gain_that_is_undone_two_layers_later_is_right_on_any_input(gains, target):
    net = Net()
    x, level = net.feed(*SHAPE), 1
    for gain in gains:
        level *= gain
        weights = net.constant(net.rng.standard_normal((8, x.shape[1], 3, 3)) * gain / 6)
        x = net.emit(ops.RELU, net.emit(ops.Conv(), x, weights, net.constant(net.numbers((8,), 0.2) * level)))
    for inputs in (UNIT, PIXELS["noise"]):
        assert error(net.graph(x), inputs, target=target) < 0.005


def test_trained_statistics_show_that_the_input_is_small():
    net = Net()
    smooth = np.repeat(np.repeat(UNIT[..., ::8, ::8], 8, 2), 8, 3) / 50
    first = net.conv(net.feed(*SHAPE), 48)
    trained = evaluate(net.graph(first), {"in0": smooth})["out0"]
    statistics = (net.constant(statistic(trained, (0, 2, 3))) for statistic in (np.mean, np.var))
    x = batch_norm(net, first, None, None, *statistics, 0)
    assert error(net.graph(chain(net, x, 6)), smooth, COARSE_ENGINE) < 0.01
