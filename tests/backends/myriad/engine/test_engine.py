"""Convolutions and pools on the engine: the right numbers, in the form that should be chosen."""

import numpy as np
import pytest

from ncc.backends.myriad.cost.work import count
from ncc.backends.myriad.format import Code, EngineOp
from ncc.compiler import ops
from ncc.compiler.errors import NodeError
from tests.backends.myriad.nets import Net, all_stages, codes

SAME_AFTER = ((0, 1), (0, 1))
SOFTWARE_WINDOWS = {Code.CONV, Code.DEPTH_CONV, Code.FC, Code.MAX_POOL, Code.AVG_POOL}


def descriptors(planned):
    return [stage.params.descriptors[0] for stage in all_stages(planned) if stage.code == Code.ENGINE]


def random_resources(rng):
    slices = int(rng.choice([1, 2, 3, 6, 9]))
    return {"slices": slices, "shaves": int(rng.integers(1, min(slices, 7) + 1))}


@pytest.mark.parametrize("seed", range(40))
def test_any_window_and_padding_stays_on_the_engine(seed):
    net = Net(seed)
    rng = net.rng
    kernel = tuple(int(rng.choice([1, 2, 3, 3, 4, 5, 7, 15])) for _ in range(2))
    pads = tuple(tuple(map(int, rng.integers(0, k + 1, 2))) for k in kernel) if rng.random() < 0.5 else None
    groups = int(rng.choice([1, 1, 3, 20]))
    x = net.feed(
        1, groups * int(rng.integers(1, 2 + 40 // groups)), int(rng.integers(15, 30)), int(rng.choice([15, 61, 530]))
    )
    stride = int(rng.choice([1, 1, 2, 3, 8]))
    y = net.conv(x, groups * int(rng.integers(1, 2 + 24 // groups)), kernel, stride, pads, groups)

    assert not SOFTWARE_WINDOWS & set(codes(net.check(y, **random_resources(rng))))


@pytest.mark.parametrize("seed", range(60))
def test_any_pool_gives_the_right_borders(seed):
    net = Net(seed)
    rng = net.rng
    kernel = (int(rng.integers(2, 6)),) * 2 if rng.random() < 0.7 else tuple(map(int, rng.integers(1, 9, 2)))
    choices = [
        [(0, 0)] * 2,
        [(k // 2, (k - 1) // 2) for k in kernel],
        [tuple(map(int, rng.integers(0, k, 2))) for k in kernel],
    ]
    x = net.feed(
        int(rng.choice([1, 1, 2])),
        int(rng.integers(1, 36)),
        int(rng.integers(8, 50)),
        int(rng.choice([8, 21, 112, 700])),
    )
    y = net.pool(x, kernel, int(rng.integers(1, 4)), tuple(choices[rng.integers(3)]), list(ops.PoolFn)[seed % 3])
    net.check(y, **({"target": "ncs"} if seed % 7 == 0 else random_resources(rng)))


@pytest.mark.parametrize(("inputs", "kernel", "size"), [(1000, 3, 5), (5000, 1, 1), (200, 7, 9), (300, 3, 64)])
def test_too_many_input_channels_are_summed_in_parts(inputs, kernel, size):
    net = Net()
    planned = net.check(net.conv(net.feed(1, inputs, size, size), 24, kernel, activation=ops.RELU))
    assert not SOFTWARE_WINDOWS & set(codes(planned))


def test_depthwise_takes_the_cheapest_slices():
    net = Net()
    planned = net.check(net.conv(net.feed(1, 64, 40, 40), 64, groups=64))
    assert count(planned.executable).cycles == 2 * 55 * 40 * 40  # two slices of 32 channels in mode 3


def test_small_groups_share_a_stage():
    net = Net()
    assert len(descriptors(net.check(net.conv(net.feed(1, 128, 28, 28), 128, groups=32)))) == 4


@pytest.mark.parametrize(
    ("height", "width", "fused"), [(24, 32, True), (120, 200, True), (24, 31, False), (24, 30, True), (4, 32, False)]
)
def test_a_pool_fuses_where_the_envelope_allows(height, width, fused):
    net = Net()
    planned = net.check(net.pool(net.conv(net.feed(1, 8, height, width), 32, activation=ops.RELU), 2, 2), slices=2)
    assert {d.op for d in descriptors(planned)} == ({EngineOp.CONV_POOL} if fused else {EngineOp.CONV, EngineOp.POOL})


@pytest.mark.parametrize(
    ("activation", "stage"),
    [
        (ops.RELU, None),
        (ops.LeakyRelu(0.1), None),
        (ops.Clip(0, 6), None),
        (ops.LeakyRelu(0.01), Code.LEAKY_RELU),
        (ops.LeakyRelu(0.3), Code.LEAKY_RELU),
        (ops.Clip(-1, 1), Code.CLAMP),
    ],
)
def test_activations_fuse_only_where_the_engine_has_them(activation, stage):
    net = Net()
    planned = net.check(net.conv(net.feed(1, 8, 9, 11), 8, activation=activation, gain=4))
    assert set(codes(planned)) - {Code.ENGINE, Code.COPY} == ({stage} if stage else set())


@pytest.mark.parametrize("gain", [1e-2, 1e-3, 1e-4])
def test_tiny_weights_are_scaled_before_they_are_rounded(gain):
    net = Net()
    net.check(net.conv(net.emit(ops.Power(1000), net.feed(1, 64, 6, 8)), 16, gain=gain))


def test_scaling_leaves_room_for_large_sums():
    net = Net()
    y = net.conv(net.emit(ops.Power(4000), net.feed(1, 16, 6, 8)), 16)
    planned = net.check(y)
    assert descriptors(planned)[0].scales == -1


@pytest.mark.parametrize("spread", [0, 1])
def test_an_averaging_kernel_is_not_scaled_into_overflow(spread):
    net = Net()
    weights = (1 + spread * net.rng.uniform(-1, 1, (8, 2048, 1, 1))) / 2048
    level = net.emit(ops.Power(bias=1000), net.feed(1, 2048, 1, 1))
    net.check(net.emit(ops.Conv(), level, net.constant(weights), net.constant(np.zeros(8))))


def test_same_padding_at_stride_two_needs_no_pad_stage():
    net = Net()
    x = net.conv(net.feed(1, 16, 56, 56), 48, 1)
    planned = net.check(net.conv(x, 48, stride=2, pads=SAME_AFTER, groups=48))
    assert set(codes(planned)) == {Code.ENGINE, Code.COPY}


def test_a_layer_used_twice_stores_its_weights_once():
    net = Net()
    once = net.conv(net.feed(1, 96, 4, 8), 96)
    twice = net.emit(once.op, once, *once.inputs[1:])
    assert net.check(twice).executable.constants_bytes < 1.1 * 2 * once.inputs[1].size


def test_a_kernel_larger_than_its_input_is_refused_when_built():
    net = Net()
    with pytest.raises(NodeError, match="larger than its padded input"):
        net.conv(net.feed(1, 1, 2, 2), 1, 5, pads=((0, 0), (1, 1)))


def test_max_pool_of_negative_numbers_ignores_the_padding():
    net = Net()
    x = net.feed(1, 20, 41, 301)
    net.feeds["in0"] = -np.abs(net.feeds["in0"]) - 1
    assert Code.MAX_POOL not in codes(net.check(net.pool(x, 2, 2, SAME_AFTER)))
