"""Random graphs of integers, bytes, booleans and whole floats. fp16 holds all their values, so results are exact."""

import contextlib

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.errors import NodeError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import DType
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.pipeline import compile_graph
from ncc.runtime import Device
from tests.backends.myriad.nets import Net

LARGEST = 1000
DIVISIONS = (BinaryFn.DIV, BinaryFn.FLOOR_DIV, BinaryFn.FLOOR_MOD, BinaryFn.TRUNC_MOD)


def cast(net, x, dtype):
    """The frameworks leave a float outside 0 to 255 undefined as a byte, but wrap an integer."""
    return net.cast(net.cast(x, DType.INT) if dtype is DType.UINT8 else x, dtype)


def step(net, x, values):
    rng = net.rng

    def pick(choices):
        return list(choices)[rng.integers(len(choices))]

    def partner(dtype):
        if rng.random() < 0.5:
            return cast(net, pick(values), dtype)
        shape = [dim if rng.random() < 0.5 else 1 for dim in x.shape]
        return net.constant(rng.integers(0 if dtype is DType.UINT8 else -4, 5, shape), dtype)

    x = x if x.rank else net.reshape(x, (1,))
    axis = int(rng.integers(x.rank))
    size = x.shape[axis]
    match rng.integers(17):
        case 0:
            return cast(net, x, pick(DType))
        case 1:
            return net.unary(pick([UnaryFn.NOT, UnaryFn.NEG, UnaryFn.ABS, UnaryFn.SIGN, UnaryFn.RELU]), x)
        case 2 | 3 | 4:
            fn = pick(BinaryFn)
            other = pick([2, 3, 4]) if fn in (*DIVISIONS, BinaryFn.POW) else partner(x.dtype)
            return net.binary(fn, x, 2 if x.dtype is DType.FLOAT and isinstance(other, int) else other)
        case 5:
            return net.select(partner(DType.BOOL), x, partner(x.dtype))
        case 6:
            fns = [ReduceFn.MAX, ReduceFn.MIN] + [ReduceFn.SUM, ReduceFn.PROD] * (x.dtype is not DType.BOOL)
            return net.reduce(pick(fns), x, [axis], keep_dims=bool(rng.integers(2)))
        case 7:
            return net.transpose(x, rng.permutation(x.rank))
        case 8:
            return net.slice(x, axis, int(rng.integers(size)), None, pick([1, 2, -1]))
        case 9:
            return net.concat([x, net.broadcast(partner(x.dtype), x.shape)], axis)
        case 10:
            return net.emit(ops.Tile(tuple(pick([1, 1, 2]) for _ in x.shape)), x)
        case 11:
            widths = tuple(pick([(0, 0), (0, 0), (1, 0), (2, 3)]) for _ in x.shape)
            return net.emit(ops.Pad(widths, pick(ops.PadMode), 1), x)
        case 12:
            indices = net.binary(BinaryFn.FLOOR_MOD, partner(DType.INT), size)
            return net.emit(ops.Gather(axis), x, indices)
        case 13 if x.dtype is not DType.BOOL:
            return net.emit(ops.TopK(axis, int(rng.integers(size)) + 1, pick([True, False]), pick([True, False])), x)
        case 14 if x.dtype is not DType.BOOL:
            return net.emit(ops.CumSum(axis), x)
        case 15 if x.dtype in (DType.INT, DType.FLOAT):
            return net.matmul(x, net.constant(rng.integers(-2, 3, (x.shape[-1], 2)), x.dtype))
    return net.reshape(x, pick([(-1,), (1, *x.shape), x.shape[::-1]]))


def is_exact(net, value):
    result = evaluate(net.graph(value), net.feeds)["out0"]
    return np.abs(result.astype(float)).max() <= LARGEST and not (result % 1).any()


@pytest.mark.parametrize("seed", range(120))
def test_mixed_types_are_exact(seed):
    net = Net(seed)
    shape = net.rng.integers(1, 5, net.rng.integers(1, 5))
    values = []
    for dtype in net.rng.choice(list(DType), 2):
        values.append(net.feed(*shape, dtype=dtype))
        low = 0 if dtype is DType.UINT8 else -6
        net.feeds[net.ports[-1].name] = net.rng.integers(low, 7, shape).astype(dtype.value)
    for _ in range(10):
        with contextlib.suppress(NodeError):
            value = step(net, values[-1], values)
            if value.size < 2000 and value.rank < 7 and value.data is None and is_exact(net, value):
                values.append(value)
    graph = net.graph(values[-1], values[len(values) // 2])

    with Device.open("sim") as device:
        results = device.load(compile_graph(graph, target=("ncs2", "ncs")[seed % 2])).infer(net.feeds)

    for name, expected in evaluate(graph, net.feeds).items():
        np.testing.assert_array_equal(results[name].reshape(expected.shape), expected)
