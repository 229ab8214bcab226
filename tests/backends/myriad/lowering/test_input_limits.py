"""A float input of any size gives the right result or is refused, and a sample then makes room for it."""

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.errors import InputError
from ncc.compiler.evaluator import evaluate
from ncc.pipeline import compile_graph
from ncc.runtime import Device
from tests.backends.myriad.nets import Net
from tests.ncc.models import distance, simulate

SHAPE = (1, 3, 16, 16)
NOISE = np.random.default_rng(0).random(SHAPE, np.float32)


def chain(net, x, depth, gain=1.4):
    for _ in range(depth):
        x = net.conv(x, 24, activation=ops.RELU, gain=gain)
    return x


def deep():
    net = Net()
    return net.graph(chain(net, net.feed(*SHAPE), 18))


def error(graph, blob, **inputs):
    return distance(simulate(blob, inputs)["out0"], evaluate(graph, inputs)["out0"])


@pytest.mark.parametrize("seed", range(12))
def test_an_input_at_its_limit_is_right(seed):
    net = Net(seed)
    x = chain(net, net.feed(*SHAPE), net.rng.choice([3, 6, 20]), net.rng.uniform(1.2, 1.5))
    if seed % 3 == 0:
        x = net.conv(net.mul(net.mul(x, 2.0**-10), x), 8)
    graph = net.graph(x)
    blob = compile_graph(graph)
    limit = blob.description.input("in0").limit or 1023  # with no scaled layer, the model's own values set one
    assert limit > 500
    for x in (NOISE, 2 * NOISE - 1, np.ones(SHAPE), np.indices(SHAPE)[2] / 15):
        assert error(graph, blob, in0=np.float32(x * np.floor(limit * 0.999))) < 0.01


@pytest.mark.parametrize("input_type", ["fp16", "fp32"])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_input_that_would_overflow_is_refused_until_it_is_a_sample(input_type, sign):
    graph, depth = deep(), sign * 10_000 * NOISE
    blob = compile_graph(graph, input_type=input_type)
    with Device.open("sim") as device:
        network = device.load(blob)
        with pytest.raises(InputError, match=r"input 'in0' reaches 9,9\d\d.*scaled for values up to") as raised:
            network.infer(depth)
        assert "--calibrate" in raised.value.fix
        network.input_limits.clear()
        assert not np.isfinite(network.infer(depth)["out0"]).all()
    assert error(graph, compile_graph(graph, input_type=input_type, calibrate=depth[..., ::-1]), in0=depth) < 0.005


def test_a_faint_sample_gives_a_low_limit():
    with pytest.raises(InputError, match="scaled for values up to"):
        simulate(compile_graph(deep(), calibrate=NOISE / 4), 255 * NOISE)


def test_nan_hides_no_large_value_and_is_not_refused_itself():
    blob, x = compile_graph(deep()), NOISE.copy()
    x[0, 0, 0, 0] = np.nan
    assert np.isnan(simulate(blob, x)["out0"]).any()
    with pytest.raises(InputError, match="scaled for values up to"):
        simulate(blob, 10_000 * x)


def test_a_network_that_was_made_for_millimetres_takes_them():
    net = Net()
    graph = net.graph(chain(net, net.mul(net.feed(*SHAPE), 1 / 5000), 18))
    assert error(graph, compile_graph(graph), in0=60_000 * NOISE) < 0.005


def test_each_input_has_a_limit_of_its_own():
    net = Net()
    picture, depth = net.feed(*SHAPE), net.feed(*SHAPE)
    graph = net.graph(chain(net, net.add(chain(net, picture, 1), chain(net, net.mul(depth, 1 / 5000), 1)), 18))
    blob = compile_graph(graph)
    assert error(graph, blob, in0=255 * NOISE, in1=20_000 * NOISE) < 0.005
    with pytest.raises(InputError, match="input 'in0'"):
        simulate(blob, {"in0": 20_000 * NOISE, "in1": NOISE})


@pytest.mark.parametrize("options", [{"input_type": "u8"}, {"target": "ncs"}])
def test_bytes_and_unscaled_blobs_have_none(options):
    assert compile_graph(deep(), **options).description.input("in0").limit is None
