"""Myriad 2's stand-ins, layouts and pieces, through the verifier and the simulator, against NumPy."""

import math

import numpy as np
import pytest

from ncc.backends.myriad.format import FORMAT_5, NHWC, Code
from ncc.backends.myriad.lowering import lower
from ncc.backends.myriad.planner import plan
from ncc.backends.myriad.targets import resolve_target
from ncc.compiler import ops
from ncc.compiler.errors import DoesNotFitError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import DType, Port
from ncc.compiler.ops import BinaryFn, PoolFn, ReduceFn, ResizeMode, UnaryFn
from ncc.pipeline import compile_graph
from ncc.runtime import Device
from tests.backends.myriad.nets import Net, all_stages, codes

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)
FINITE = EVERY_HALF[np.isfinite(EVERY_HALF)].astype(np.float64)
LEAST, MOST = -(2**31), 2**31 - 1


def on_first_stick(net, result, *arrays):
    blob = compile_graph(net.graph(result), target="ncs")
    with Device.open("sim") as device:
        return device.load(blob).infer(dict(zip(net.feeds, arrays)))["out0"]


def of_every_half(op):
    net = Net()
    return on_first_stick(net, net.emit(op, net.feed(FINITE.size)), FINITE)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (UnaryFn.CEIL, np.ceil(FINITE)),
        (UnaryFn.ROUND, np.rint(FINITE)),
        (UnaryFn.ROUND_AWAY, np.trunc(FINITE + np.copysign(0.5, FINITE))),
    ],
    ids=["ceil", "round", "round away"],
)
def test_rounding_is_exact_on_every_number(fn, expected):
    np.testing.assert_array_equal(of_every_half(ops.Unary(fn)), expected)


@pytest.mark.parametrize(
    ("op", "expected", "floor"),
    [
        (ops.Swish(), FINITE * sigmoid(FINITE), 1e-6),
        (ops.Swish(1.702), FINITE * sigmoid(1.702 * FINITE), 1e-4),
        (ops.Unary(UnaryFn.HSWISH), FINITE * np.clip(FINITE + 3, 0, 6) / 6, 1e-6),
        (ops.Unary(UnaryFn.GELU), FINITE * (1 + np.vectorize(math.erf)(FINITE / 2**0.5)) / 2, 5e-4),
        (ops.Unary(UnaryFn.MISH), FINITE * np.tanh(np.logaddexp(0, FINITE)), 2e-6),
        (ops.Unary(UnaryFn.SOFTPLUS), np.logaddexp(0, FINITE), 1e-6),
    ],
    ids=["swish", "swish with beta", "hswish", "gelu", "mish", "softplus"],
)
def test_smooth_functions_are_within_a_few_roundings_on_every_number(op, expected, floor):
    np.testing.assert_allclose(of_every_half(op), expected, rtol=0.003, atol=floor)


def integers(seed):
    rng = np.random.default_rng(seed)
    spread = rng.integers(LEAST, MOST, 300) >> rng.integers(0, 32, 300)
    return rng.permutation([*spread, *[LEAST, LEAST + 1, MOST, -2, -1, 0, 1, 2, 2049] * 40])


def towards_zero(left, right):
    return np.sign(left) * np.sign(right) * (np.abs(left) // np.abs(right))


@pytest.mark.parametrize(
    ("fn", "reference"),
    [
        (BinaryFn.MAX, np.maximum),
        (BinaryFn.MIN, np.minimum),
        (BinaryFn.EQUAL, np.equal),
        (BinaryFn.DIV, towards_zero),
        (BinaryFn.FLOOR_MOD, np.mod),
    ],
)
@pytest.mark.parametrize("constant", [None, 7, -256, LEAST])
def test_integer_ops_are_exact_in_all_32_bits(fn, reference, constant):
    net, left, right = Net(), integers(0), integers(1)
    right[(right == 0) | ((left == LEAST) & (right == -1))] = 3
    x = net.feed(left.size, dtype=DType.INT)
    y = net.binary(fn, x, constant or net.feed(left.size, dtype=DType.INT))

    np.testing.assert_array_equal(on_first_stick(net, y, left, right), reference(left, constant or right))


def test_a_bounded_quotient_takes_only_its_own_bits():
    net = Net()
    small = net.binary(BinaryFn.MIN, net.binary(BinaryFn.MAX, net.feed(50, dtype=DType.INT), 0), 63)
    assert codes(net.check(net.div(small, 8), target="ncs")).count(Code.GREATER_EQUAL) == 2 + 3


@pytest.mark.parametrize("seed", range(12))
def test_slices_with_steps(seed):
    net = Net(seed)
    x = net.feed(*net.rng.integers(2, 8, net.rng.integers(1, 6)), dtype=[DType.FLOAT, DType.INT][seed % 2])
    ranges = [range(size)[:: net.rng.choice([1, 2, 3, -1, -2])] for size in x.shape]
    net.check(net.slice_ranges(x, ranges), target="ncs")


@pytest.mark.parametrize(("size", "code"), [((15, 21), Code.RESAMPLE), ((10, 21), Code.GATHER), ((3, 9), Code.GATHER)])
@pytest.mark.parametrize("mode", [ResizeMode.NEAREST_FLOOR, ResizeMode.NEAREST_HALF_PIXEL])
def test_resample_serves_only_one_whole_factor(mode, size, code):
    net = Net()
    stages = all_stages(net.check(net.emit(ops.Resize(mode, size), net.feed(1, 2, 5, 7)), target="ncs"))

    assert {stage.code for stage in stages} == {code}
    assert code is Code.GATHER or stages[0].params.factor == 3


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "dilation", "code"),
    [
        (20, 30, 1, 1, Code.CONV),
        (16, 16, (2, 5), 1, Code.CONV),
        (4, 65, 3, 2, Code.CONV),
        (3, 86, 3, 1, Code.IM2COL_CONV),
        (16, 17, 5, 1, Code.IM2COL_CONV),
        (4, 5, (1, 3), 1, Code.IM2COL_CONV),
        (4, 5, 2, 1, Code.IM2COL_CONV),
    ],
)
def test_each_kernel_gets_its_own_layout_of_weights(inputs, outputs, kernel, dilation, code):
    net = Net()
    planned = net.check(net.conv(net.feed(2, inputs, 7, 9), outputs, kernel, dilation=dilation), target="ncs")

    assert codes(planned) == [Code.PERMUTE, code, code, Code.BIAS, Code.PERMUTE]
    assert (planned.executable.format, all_stages(planned)[1].buffers[0].order) == (FORMAT_5, NHWC)


def test_a_network_is_transposed_once_and_its_dense_layer_takes_the_map_as_it_lies():
    net = Net()
    x = net.pool(net.conv(net.feed(1, 3, 16, 16), 8, activation=ops.RELU), 2, 2)
    x = net.emit(ops.PRelu(), net.add(x, net.conv(x, 8, groups=8)), net.vector(x))
    gate = net.unary(UnaryFn.SIGMOID, net.conv(net.reduce(ReduceFn.MEAN, x, (2, 3)), 8, 1))
    x = net.concat([net.mul(x, gate), net.conv(x, 600, 1, activation=ops.LeakyRelu(0.1))], 1)
    x = net.conv(net.emit(ops.Resize(ResizeMode.LINEAR_ASYMMETRIC, (6, 5)), x), 4, 1)

    found = codes(net.check(net.conv(net.reshape(x, (1, -1, 1, 1)), 5, 1), target="ncs"))

    assert (found.count(Code.PERMUTE), found.count(Code.GLOBAL_AVG_POOL)) == (1, 1)


@pytest.mark.parametrize(
    ("activation", "fn", "position"),
    [
        (ops.RELU, PoolFn.MAX, 2),
        (ops.LeakyRelu(0.1), PoolFn.MAX, 2),
        (None, PoolFn.MAX, 2),
        (ops.LeakyRelu(-1), PoolFn.MAX, 3),
        (ops.RELU, PoolFn.MEAN, 3),
    ],
)
def test_a_pool_goes_before_the_bias_only_if_that_changes_nothing(activation, fn, position):
    net = Net()
    y = net.pool(net.conv(net.feed(1, 3, 9, 9), 4, activation=activation), 3, 2, ((1, 1), (1, 1)), fn)
    assert codes(net.check(y, target="ncs"))[position] in (Code.MAX_POOL, Code.AVG_POOL)


def test_a_pool_alone_is_not_transposed():
    net = Net()
    assert codes(net.check(net.pool(net.feed(1, 3, 8, 8), 2, 2), target="ncs")) == [Code.MAX_POOL]


def check_pieces(net, result):
    """The verifier, which `compile_graph` runs, holds the pieces to their limits."""
    found = on_first_stick(net, result, *net.feeds.values())
    expected = evaluate(net.graph(result), net.feeds)["out0"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.005 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(24))
def test_long_windows_are_made_in_pieces(seed):
    net = Net(seed)
    choose = net.rng.choice
    side, is_pool = seed % 2, seed % 3 == 0
    taps, dilation = (choose([2, 9, 1100]), 1) if is_pool else [(1, 1), (33, 1), (2, 2100), (1100, 1)][choose(4)]
    stride = int(choose([1, 2, 5]) if taps < 1000 else 500)
    pads = tuple(int(choose([0, taps // 2, taps - 1 if is_pool else 3000])) for _ in "ab")
    shape, kernel, both_pads = [1, 1], [1, 1], [(0, 0), (0, 0)]
    shape[side], kernel[side], both_pads[side] = int(net.rng.integers(3100, 5000)), int(taps), pads
    x = net.feed(1, 3, *shape)
    if is_pool:
        y = net.pool(x, tuple(kernel), stride, tuple(both_pads), list(PoolFn)[seed // 3 % 3])
    else:
        y = net.conv(x, 3, kernel, stride, tuple(both_pads), int(choose([1, 3])), ops.RELU, dilation=dilation)
    check_pieces(net, y)


def test_the_pieces_of_a_sequence_need_no_copy():
    net = Net()
    y = net.conv(net.conv(net.feed(1, 4, 1, 5000), 6, (1, 5), activation=ops.RELU), 4, (1, 3))
    found = codes(net.check(y, target="ncs"))

    assert (found.count(Code.IM2COL_CONV), found.count(Code.COPY)) == (6, 0)


def test_the_temporary_buffer_of_a_large_picture_is_bounded():
    net = Net()
    planned = plan(lower(net.graph(net.conv(net.feed(1, 32, 360, 640), 32, 5)), resolve_target("ncs")))
    assert planned.executable.bss_bytes < 2**24 + 3 * 2 * 32 * 360 * 640


@pytest.mark.parametrize(
    ("left", "right"), [((8, 2), (2, 25_000)), ((12_000, 2), (2, 3)), ((2, 3, 300, 2), (1, 3, 2, 400))]
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_large_products_are_made_in_pieces(left, right, is_constant):
    net = Net()
    x = net.feed(*left)
    check_pieces(net, net.matmul(x, net.constant(net.numbers(right)) if is_constant else net.feed(*right)))


def test_a_layer_that_no_blob_can_hold_is_left_whole():
    net = Net()
    net.ports.append(Port("x", net.input((1, 3, 100_000, 100_000))))
    with pytest.raises(DoesNotFitError):
        compile_graph(net.graph(net.conv(net.ports[0].value, 4, 4)), target="ncs")


@pytest.mark.parametrize("seed", range(16))
def test_broadcasts_of_any_rank(seed):
    net = Net(seed)
    shape = net.rng.integers(2, 4, seed % 8 + 1)
    x, y, z = (net.feed(*np.where(net.rng.random(shape.size) < 0.6, shape, 1)) for _ in range(3))
    net.check(net.select(net.cast(net.unary(UnaryFn.RELU, z), DType.BOOL), net.mul(x, y), y), target="ncs")
