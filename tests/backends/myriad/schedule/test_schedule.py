"""Bands, residency and injection: what they save, and that they keep the numbers."""

import pytest

from ncc.backends.myriad.cost.work import count
from ncc.backends.myriad.emitter import emit
from ncc.backends.myriad.format import Area, Code
from ncc.backends.myriad.lowering import lower
from ncc.backends.myriad.planner import plan
from ncc.backends.myriad.targets import resolve_target
from ncc.compiler import ops
from ncc.compiler.ops import BinaryFn, PoolFn, UnaryFn
from tests.backends.myriad.nets import Net, all_stages, codes


def test_a_wide_tensor_between_narrow_ones_never_reaches_ddr():
    net = Net()
    wide = net.conv(net.feed(1, 8, 96, 96), 96, 1, activation=ops.RELU)
    planned = net.check(net.conv(net.conv(wide, 96, groups=96), 8, 1))
    assert 2 * wide.size > planned.target.cmx_bytes
    assert planned.executable.bss_bytes == 0


def test_activations_run_beside_the_next_tile():
    net = Net()
    planned = net.check(net.emit(ops.Swish(), net.conv(net.feed(1, 32, 96, 96), 64)))
    stages = planned.executable.stages
    assert sum(stage.code == Code.SWISH for stage in stages) == 1
    assert sum(stage.guest is not None and stage.guest.code == Code.SWISH for stage in stages) >= 3


def test_a_concat_of_convolutions_is_written_in_place():
    net = Net()
    x = net.conv(net.feed(1, 8, 16, 16), 16)
    joined = net.concat([x, net.conv(x, 24, 1), net.conv(x, 8)], 1)
    planned = net.check(net.conv(net.slice(joined, 1, 8, 48), 8))
    assert all(stage.buffers[1].area is Area.OUTPUT for stage in all_stages(planned) if stage.code == Code.COPY)


@pytest.mark.parametrize("order", [1, -1])
def test_growing_concats_share_one_buffer(order):
    net = Net()
    pieces = [net.conv(net.feed(1, 16, 16, 16), 16)]
    for _ in range(5):
        pieces.append(net.conv(net.concat(pieces[::order], 1), 16))
    assert codes(net.check(net.conv(net.concat(pieces[::order], 1), 8))).count(Code.COPY) == 1


@pytest.mark.parametrize("width", [7, 16])
def test_a_relu_rides_on_a_sum_of_padded_rows(width):
    net = Net()
    x = net.conv(net.feed(1, 16, 7, width), 16)
    planned = net.check(net.conv(net.emit(ops.Binary(BinaryFn.ADD, ops.RELU), x, net.conv(x, 16)), 16))
    assert [stage.params.post_op for stage in all_stages(planned) if stage.code == Code.SUM] == [Code.RELU]
    assert Code.RELU not in codes(planned)


def test_heavy_weights_are_read_once():
    net = Net()
    y = net.conv(net.feed(1, 256, 13, 13), 2048, 1)
    assert count(net.check(y, slices=3).executable).ddr_bytes < 2 * (y.inputs[1].size + y.size) * 1.6


def test_a_batch_needs_no_more_scratch_than_one_item():
    def scratch(batch):
        net = Net()
        x = net.conv(net.transpose(net.feed(batch, 64, 64, 3), (0, 3, 1, 2)), 48, activation=ops.RELU)
        x = net.mul(x, net.unary(UnaryFn.SIGMOID, net.conv(net.reduce(ops.ReduceFn.MEAN, x, (2, 3)), 48, 1)))
        scores = net.reshape(net.conv(x, 2, stride=8), (batch, -1))
        mixed = net.sub(scores, net.reduce(ops.ReduceFn.MAX, scores, [0]))
        return net.check(scores, mixed).executable.bss_bytes

    assert scratch(4) == scratch(1)


def test_a_picture_beyond_any_device_still_gets_a_plan():
    net = Net()
    x = net.input((1, 64, 30_000, 30_000))
    net.ports.append(net.graph(x).outputs[0])
    assert plan(lower(net.graph(net.conv(net.conv(x, 64), 1)), resolve_target())).executable.bss_bytes > 2**36


@pytest.mark.parametrize("mode", list(ops.PadMode)[:4])
@pytest.mark.parametrize("slices", [2, 9])
def test_bands_pass_through_a_pad(mode, slices):
    net = Net()
    padded = net.emit(ops.Pad(((0, 0), (0, 0), (3, 2), (1, 2)), mode, 2), net.conv(net.feed(1, 4, 130, 75), 64, 1))
    planned = net.check(net.conv(padded, 3, pads=((0, 0), (0, 0))), slices=slices)
    assert Code.PAD not in codes(planned) and (slices == 2 or planned.executable.bss_bytes == 0)


def test_bands_of_a_wide_first_layer_are_low_enough_for_one_descriptor():
    net = Net()
    first = net.conv(net.feed(1, 3, 224, 224), 96, 7, 2, ((0, 0), (0, 0)), activation=ops.RELU)
    stages = net.check(net.conv(net.pool(first, 3, 2), 16, 1)).executable.stages
    descriptors = [each for stage in stages if stage.code == Code.ENGINE for each in stage.params.descriptors]
    assert {each.channel_count for each in descriptors if each.kernel_x == 7} == {96}


def test_a_residual_is_added_beside_the_parts_of_a_deep_layer():
    net = Net()
    x = net.conv(net.feed(1, 8, 14, 14), 256, 1)
    planned = net.check(net.conv(net.emit(ops.Binary(BinaryFn.ADD, ops.RELU), net.conv(x, 256), x), 8, 1))
    assert codes(planned).count(Code.SUM) >= 3
    assert sum(stage.code == Code.SUM for stage in planned.executable.stages) == 1


def test_a_shift_before_a_relu_is_one_per_channel_stage():
    net = Net()
    x = net.feed(1, 24, 20, 20)
    planned = net.check(net.conv(net.emit(ops.Binary(BinaryFn.ADD, ops.RELU), x, net.vector(x)), 8, 1))
    assert Code.BIAS_RELU in codes(planned) and Code.SUM not in codes(planned)


def pixel_shuffle(net, x, rows, columns):
    _, _, height, width = x.shape
    blocks = net.transpose(net.reshape(x, (-1, rows, columns, height, width)), (0, 3, 1, 4, 2))
    return net.reshape(blocks, (1, -1, height * rows, width * columns))


def test_bands_pass_through_a_pixel_shuffle():
    net = Net()
    wide = pixel_shuffle(net, net.conv(net.feed(1, 8, 90, 64), 128, 1), 2, 2)
    assert net.check(net.conv(wide, 32, 1)).executable.bss_bytes == 0


def grow(net, x):
    """Add one block of a kind that real networks have."""
    rng, (_, channels, height, width) = net.rng, x.shape
    outputs, can_shrink = int(rng.choice([5, 16, 24, 40])), min(height, width) > 12
    if rng.random() < 0.15 and x.shape[0] == 1 and height * width < 3000:
        return pixel_shuffle(net, net.conv(x, 6 * 5, 1), *((2, 3) if rng.random() < 0.5 else (3, 2)))
    if rng.random() < 0.15 and x.shape[0] == 1 and can_shrink and height % 2 == width % 2 == 0:
        blocks = net.transpose(net.reshape(x, (channels, height // 2, 2, width // 2, 2)), (0, 2, 4, 1, 3))
        return net.conv(net.reshape(blocks, (1, -1, height // 2, width // 2)), outputs, 1)
    match rng.integers(13 if can_shrink else 9):
        case 0:
            return net.conv(x, outputs, int(rng.choice([1, 3, 5])), activation=ops.LeakyRelu(0.1))
        case 1:
            return net.emit(ops.Binary(BinaryFn.ADD, ops.RELU), x, net.conv(net.conv(x, outputs), channels, 1))
        case 2:
            y = net.conv(x, outputs)
            return net.emit(ops.PRelu(), y, net.vector(y))
        case 3:
            return net.concat([x, net.emit(ops.Swish(), net.conv(x, 12))], 1)
        case 4:
            y = net.conv(x, 16, 1)
            half = net.slice(y, 1, 8, None)
            return net.concat([y, net.add(half, net.conv(half, 8))], 1)
        case 5:
            return net.concat(
                [net.pool(x, 3, 1, ((1, 1), (1, 1)), list(PoolFn)[rng.integers(3)]), net.conv(x, 7, (1, 7))], 1
            )
        case 6:
            gate = net.unary(UnaryFn.SIGMOID, net.conv(net.reduce(ops.ReduceFn.MEAN, x, (2, 3)), channels, 1))
            return net.emit(ops.ScaleShift(), net.mul(x, gate), net.vector(x), net.vector(x))
        case 7:
            widths = tuple(tuple(map(int, rng.integers(0, 4, 2))) for _ in range(2))
            return (
                net.emit(ops.Pad(((0, 0), (0, 0), *widths), list(ops.PadMode)[rng.integers(4)], 0.5), x)
                if x.shape[0] == 1
                else x
            )
        case 8:
            axis = int(rng.integers(2, 4))
            return net.concat([net.conv(net.slice(x, axis, *part), outputs) for part in ((None, 3), (2, None))], axis)
        case 9:
            return net.conv(x, channels, stride=2, pads=((0, 1), (0, 1)), groups=channels, activation=ops.Clip(0, 6))
        case 10:
            return net.pool(net.conv(x, outputs, activation=ops.RELU), 2, 2)
        case 11:
            return net.pool(x, 3, 2, ((int(rng.integers(2)), 1),) * 2)
    return net.conv(
        net.slice(net.slice(x, 2, 1, -2), 3, int(rng.choice([0, 3, 8])), None), outputs, 5, 2, ((1, 2), (1, 2))
    )


def random_network(seed):
    net = Net(seed)
    rng = net.rng
    shape = (
        int(rng.choice([1, 1, 1, 2])),
        int(rng.integers(20, 72)),
        int(rng.choice([24, 52, 64, 97])),
        int(rng.choice([3, 16])),
    )
    values = [net.transpose(net.feed(*shape), (0, 3, 1, 2))]
    for _ in range(rng.integers(2, 7)):
        values.append(grow(net, values[-1]))
    outputs = [net.transpose(values[-1], (0, 2, 3, 1)) if rng.random() < 0.5 else values[-1]]
    outputs += [net.conv(value, 4, 1) for value in values[1:-1] if rng.random() < 0.25]
    slices = int(rng.integers(1, 6))
    return net, outputs, {"slices": slices, "shaves": int(rng.integers(1, slices + 1))}


@pytest.mark.parametrize("seed", range(80))
def test_random_networks_in_little_cmx(seed):
    net, outputs, resources = random_network(seed)
    net.check(*outputs, **resources)


def test_compiling_twice_gives_the_same_bytes():
    for seed in range(8):
        twins = [random_network(seed) for _ in range(2)]
        first, second = (
            emit(plan(lower(net.graph(*outputs), resolve_target(**given)))) for net, outputs, given in twins
        )
        assert first == second
