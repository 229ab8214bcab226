"""Software stages at the ranks, types and strides that need a special description."""

import numpy as np
import pytest

from ncc.backends.myriad.cost.prices import prices_for
from ncc.backends.myriad.format import Code, DataType
from ncc.backends.myriad.targets import resolve_target
from ncc.compiler import ops
from ncc.compiler.errors import ModelError
from ncc.compiler.graph import DType
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.passes import PassOptions, optimize
from tests.backends.myriad.nets import Net, codes


def rearrange(net, x):
    rng = net.rng
    axis = int(rng.integers(x.rank))
    size = x.shape[axis]
    match rng.integers(11):
        case 0:
            return net.transpose(x, rng.permutation(x.rank))
        case 1:
            step = int(rng.choice([1, 1, 2, -1, -2]))
            return net.slice(x, axis, int(rng.integers(size)), None, step)
        case 2:
            return net.concat([x, net.unary(UnaryFn.TANH, x), x][: rng.integers(2, 4)], axis)
        case 3:
            return net.emit(ops.Tile(tuple(int(rng.choice([1, 1, 1, 2])) for _ in x.shape)), x)
        case 4:
            mode = list(ops.PadMode)[rng.integers(4)]
            widths = tuple(tuple(int(rng.random() < 0.3 and dim > 1) for _ in range(2)) for dim in x.shape)
            return net.emit(ops.Pad(widths, mode, 0.25), x)
        case 5:
            return net.emit(ops.Gather(axis), x, net.constant(rng.integers(0, size, 3)))
        case 6:
            return net.reshape(x, rng.permutation(x.shape))
        case 7:
            other = net.constant(net.numbers([dim if rng.random() < 0.5 else 1 for dim in x.shape]))
            return net.emit(ops.Binary(BinaryFn.SUB, ops.LeakyRelu(0.5) if rng.random() < 0.5 else None), other, x)
        case 8:
            return net.reduce(rng.choice([ReduceFn.MAX, ReduceFn.MEAN]), x, [axis, int(rng.integers(x.rank))])
        case 9:
            return net.emit(ops.TopK(axis, (size + 1) // 2, bool(rng.integers(2)), False), x)
    return net.emit(ops.Softmax(axis), x) if rng.random() < 0.5 else net.emit(ops.Elu(), x)


@pytest.mark.parametrize("seed", range(150))
def test_chains_of_views_at_any_rank(seed):
    net = Net(seed)
    rank = 1 + seed % 8
    values = [net.feed(*net.rng.integers(1, 3 + 8 // rank, rank))]
    for _ in range(5):
        values.append(rearrange(net, values[-1]) if values[-1].size < 20_000 else values[-1])
    net.check(values[-1], values[2], target="ncs" if seed % 3 == 0 else "ncs2")


@pytest.mark.parametrize("dtype", [DType.INT, DType.UINT8])
@pytest.mark.parametrize("rank", [1, 3, 6])
def test_integers_move_like_floats(dtype, rank):
    net = Net(rank)
    x = net.feed(*(3, 1, 2, 4, 2, 3)[:rank], dtype=dtype)
    x = net.emit(ops.Tile((2, *[3] * (rank > 1), *[1] * (rank - 2))), net.slice(x, rank - 1, None, None, -1))
    x = net.transpose(net.concat([x, net.slice(x, 0, 1, None, 2)], 0), range(rank)[::-1])
    net.check(net.emit(ops.Gather(0), x, net.constant([1, 0])), net.reduce(ReduceFn.MAX, x, [0]))


def test_ranks_beyond_the_format_are_merged():
    net = Net()
    x = net.reshape(net.feed(1024), (2,) * 10)
    y = net.add(net.transpose(x, (9, 0, 7, 2, 5, 4, 3, 6, 1, 8)), net.numbers((2, 1) * 5))
    net.check(net.reshape(net.unary(UnaryFn.RELU, y), (-1,)))


@pytest.mark.parametrize(
    "shapes", [((2, 1, 3, 4, 5), (1, 3, 3, 5, 2)), ((3, 4, 5), (1, 5, 6)), ((2, 2, 2, 3, 4), (1, 1, 1, 4, 3))]
)
def test_matrix_batches_broadcast(shapes):
    net = Net()
    net.check(net.matmul(*(net.feed(*shape) for shape in shapes)))


def test_integers_booleans_and_bytes_cross_the_ports():
    net = Net()
    counts, pixels, x = net.feed(3, 5, dtype=DType.INT), net.feed(3, 5, dtype=DType.UINT8), net.feed(3, 5)
    large = net.binary(BinaryFn.GREATER_EQUAL, counts, 50)
    planned = net.check(
        net.select(large, net.sub(7, net.mul(counts, 100_000)), net.cast(pixels, DType.INT)),
        net.binary(BinaryFn.XOR, large, net.cast(net.unary(UnaryFn.RELU, x), DType.BOOL)),
        net.cast(net.emit(ops.Power(3, 20.25), net.unary(UnaryFn.FLOOR, x)), DType.UINT8),
    )
    assert [port.dtype for port in planned.executable.inputs] == [DataType.S32, DataType.U8, DataType.FP16]
    assert {port.dtype for port in planned.executable.outputs} == {DataType.S32}


def test_outputs_that_no_node_writes_are_copied():
    net = Net()
    x = net.feed(2, 3)
    y = net.unary(UnaryFn.EXP, x)
    assert codes(net.check(x, net.constant(np.float32(2)), y, y)).count(Code.COPY) == 3


@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "settings", "stage"),
    [
        (6, 10, 9, {"activation": ops.RELU}, Code.CONV),
        (6, 10, 9, {"dilation": 2, "stride": 2, "activation": ops.Clip(0, 1)}, Code.CONV),
        (6, 6, 9, {"groups": 6, "activation": ops.LeakyRelu(0.3)}, Code.DEPTH_CONV),
        (6, 12, 9, {"groups": 6}, Code.DEPTH_CONV),
        (6, 4, 9, {"groups": 2, "pads": ((0, 2), (3, 0))}, Code.CONV),
        (8, 20, 9, {"stride": 2}, Code.PAD),
        (8, 4, 9, {"kernel": 7}, Code.PAD),
        (3, 4, 9, {"kernel": 5, "pads": ((1, 1), (1, 1))}, Code.PAD),
        (30, 7, 1, {"kernel": 1}, Code.FC),
    ],
)
def test_myriad_2_convolves_on_the_shaves(inputs, outputs, size, settings, stage):
    net = Net()
    assert stage in codes(net.check(net.conv(net.feed(2, inputs, size, size), outputs, **settings), target="ncs"))


@pytest.mark.parametrize("mode", ops.ResizeMode)
def test_resize_and_lrn_take_one_item_at_a_time(mode):
    net = Net()
    net.check(net.emit(ops.Lrn(3, 0.5, 0.75, 2), net.emit(ops.Resize(mode, (12, 10)), net.feed(2, 4, 3, 5))))


@pytest.mark.parametrize("factor", [2, 3])
@pytest.mark.parametrize("shape", [(1, 3, 4, 5), (1, 16, 32, 32)])
def test_upsampling_by_pad_and_add_is_made_of_those_stages(shape, factor):
    net = Net()
    tables = tuple(ops.ResizeMode.NEAREST_FLOOR.taps(axis, shape[axis], factor * shape[axis]) for axis in (2, 3))
    options = PassOptions(prices_for(resolve_target()), upsample_by_pad_add=True)
    graph = optimize(net.graph(net.emit(ops.Interpolate(tables), net.feed(*shape))), options)
    assert set(codes(net.check(graph.outputs[0].value))) == {Code.PAD, Code.SUM}


def test_a_huge_batch_is_refused_before_it_is_planned():
    net = Net()
    with pytest.raises(ModelError, match="smaller batch"):
        net.check(net.conv(net.feed(20_000, 1, 1, 1), 1, 1))


def test_an_empty_output_is_refused_by_name():
    net = Net()
    with pytest.raises(ModelError, match="output 'out0' is empty"):
        net.check(net.slice(net.feed(2, 3), 1, 0, 0))
