"""Graphs for the hardware stage: its modes, pads and pools, then tiles, bands and injected stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.compiler.ops import RELU, PoolFn, UnaryFn
from ncc.selftest.case import Case, Sketch

_LITTLE_CMX = {"shaves": 2, "slices": 4}  # so that a small picture has to be cut up


def _case(name: str, build: Callable[[Sketch], Value | Sequence[Value]], **options: Any) -> Case:
    return Case(f"engine {name}", build, options, needs_engine=True)


def _conv(name: str, shape: tuple[int, int, int], outputs: int, kernel: int = 3, **attributes: Any) -> Case:
    return _case(f"conv {name}", lambda s: s.conv(s.floats(1, *shape), outputs, kernel, **attributes))


def _pool(name: str, fn: PoolFn, kernel: int, stride: int, pads: tuple[int, int] = (0, 0)) -> Case:
    return _case(name, lambda s: s.pool(s.floats(1, 24, 16, 16), fn, kernel, stride, pads))


def _conv_then_pool(then: ops.Activation | None) -> Callable[[Sketch], Value]:
    return lambda s: s.pool(s.conv(s.floats(1, 128, 12, 12), 96, pad=1, then=then), PoolFn.MAX, 2, 2)


def _chain(s: Sketch) -> Value:
    x = s.conv(s.floats(1, 8, 96, 96), 48, 1, then=RELU)
    return s.conv(s.conv(x, 48, pad=1, groups=48, then=ops.Clip(0, 6)), 8, 1)


def _residual(then: ops.Activation | None) -> Callable[[Sketch], Value]:
    def build(s: Sketch) -> Value:
        x = s.conv(s.floats(1, 8, 48, 48), 64, pad=1, then=RELU)
        total = s.add(s.conv(x, 64, pad=1), x)
        return s.conv(s.emit(then, total) if then else total, 8, 1)

    return build


def _beside_a_conv(work: Callable[[Sketch, Value], Value]) -> Callable[[Sketch], list[Value]]:
    """Independent software work, which can ride with one of the convolutions."""

    def build(s: Sketch) -> list[Value]:
        first = s.unary(UnaryFn.TANH, s.floats(1, 32, 32, 32))  # one of a blob's SHAVE stages has to run alone
        x = s.conv(first, 8, pad=1)
        return [work(s, x), s.conv(s.conv(s.conv(x, 64, pad=1, then=RELU), 64, pad=1, then=RELU), 32, pad=1)]

    return build


def _branches(s: Sketch) -> Value:
    x = s.conv(s.floats(1, 8, 14, 14), 16, 1, then=RELU)
    return s.conv(s.concat([s.conv(x, 12, 1), s.conv(x, 20, pad=1), s.pool(x, PoolFn.MAX, 3, 1, (1, 1))], 1), 8, 1)


_GUESTS: dict[str, Callable[[Sketch, Value], Value]] = {
    "sigmoid": lambda s, x: s.unary(UnaryFn.SIGMOID, x),
    "tanh": lambda s, x: s.unary(UnaryFn.TANH, x),
    "gelu": lambda s, x: s.unary(UnaryFn.GELU, x),
    "elu": lambda s, x: s.emit(ops.Elu(), x),
    "clamp": lambda s, x: s.emit(ops.Clip(-0.5, 0.5), x),
    "swish": lambda s, x: s.emit(ops.Swish(), x),
    "hard swish": lambda s, x: s.unary(UnaryFn.HSWISH, x),
    "leaky relu": lambda s, x: s.emit(ops.LeakyRelu(0.03), x),
    "prelu": lambda s, x: s.emit(ops.PRelu(), x, s.weights(1, 8, 1, 1)),
    "scale and shift": lambda s, x: s.add(s.mul(s.unary(UnaryFn.TANH, x), s.weights(8, 1, 1)), s.weights(8, 1, 1)),
    "sum": lambda s, x: s.add(x, s.floats(*x.shape)),
    "reduce": lambda s, x: s.reduce(ops.ReduceFn.MAX, x, (1,)),
    "product": lambda s, x: s.mul(x, s.floats(1, 8, 1, 1)),
    "permute": lambda s, x: s.transpose(x, (0, 2, 3, 1)),
    "pad": lambda s, x: s.emit(ops.Pad(((0, 0), (0, 0), (1, 1), (1, 1)), ops.PadMode.REFLECT), x),
}

CASES = (
    _conv("of 1 lane", (1, 20, 20), 200, pad=1),
    _conv("of 2 lanes", (2, 20, 20), 128, pad=1),
    _conv("of 4 lanes", (4, 20, 20), 64, pad=1),
    _conv("of 8 lanes", (32, 20, 20), 32, pad=1),
    _conv("of 16 lanes", (128, 12, 12), 16, pad=1),
    _conv("with spare lanes", (3, 32, 32), 21, pad=1),
    _conv("of several descriptors", (64, 8, 8), 300, 1),
    _conv("unpadded", (16, 15, 19), 24),
    _conv("without a bias", (16, 12, 16), 16, pad=1, has_bias=False),
    _conv("5x5", (8, 17, 17), 16, 5, pad=2),
    _conv("7x7 at stride 2", (3, 48, 48), 32, 7, stride=2, pad=3),
    _conv("11x11 at stride 4", (3, 51, 51), 16, 11, stride=4),
    _conv("padded at the end", (16, 16, 16), 16, stride=2, pads=((0, 1), (0, 1))),
    _conv("with relu", (16, 12, 16), 16, pad=1, then=RELU),
    _conv("with leaky relu 1/10", (16, 12, 16), 16, pad=1, then=ops.LeakyRelu(0.1)),
    _conv("with leaky relu 1/5", (16, 12, 16), 16, pad=1, then=ops.LeakyRelu(0.2)),
    _conv("with clamp", (16, 12, 16), 16, pad=1, then=ops.Clip(0, 1.5)),
    _conv("depthwise", (72, 14, 14), 72, pad=1, groups=72),
    _conv("grouped", (32, 14, 14), 64, pad=1, groups=4),
    _conv("split by inputs", (640, 7, 7), 16, pad=1, then=RELU),
    _case("conv and pool", _conv_then_pool(RELU)),
    _case("conv, leaky relu and pool", _conv_then_pool(ops.LeakyRelu(0.1))),
    _case("conv, clamp and pool", _conv_then_pool(ops.Clip(0, 1.5))),
    _case("conv of a batch", lambda s: s.conv(s.floats(2, 8, 10, 16), 16, pad=1)),
    _case("dense", lambda s: s.matmul(s.floats(1, 1024), s.transpose(s.weights(100, 1024), (1, 0)))),
    _case("dense of many rows", lambda s: s.matmul(s.floats(20, 64), s.transpose(s.weights(48, 64), (1, 0)))),
    _case(
        "transposed conv",
        lambda s: s.emit(ops.ConvTranspose((2, 2)), s.floats(1, 16, 8, 8), s.weights(16, 8, 4, 4), s.weights(8)),
    ),
    _pool("max pool", PoolFn.MAX, 2, 2),
    _pool("max pool padded", PoolFn.MAX, 3, 1, (1, 1)),
    _pool("max pool padded at the start", PoolFn.MAX, 3, 2, (1, 0)),
    _pool("max pool padded at the end", PoolFn.MAX, 3, 2, (0, 1)),
    _pool("average pool", PoolFn.MEAN, 2, 2),
    _pool("average pool padded", PoolFn.MEAN_WITH_PADS, 3, 1, (1, 1)),
    _pool("average pool of real pixels", PoolFn.MEAN, 3, 1, (1, 1)),
    _case("global average", lambda s: s.reduce(ops.ReduceFn.MEAN, s.conv(s.floats(1, 16, 7, 7), 64, 1), (2, 3))),
    _case("tiles of rows", lambda s: s.conv(s.floats(1, 8, 96, 96), 32, pad=1), **_LITTLE_CMX),
    _case("tiles of rows at stride 2", lambda s: s.conv(s.floats(1, 3, 192, 192), 32, stride=2, pad=1), **_LITTLE_CMX),
    _case("tiles of columns", lambda s: s.conv(s.floats(1, 64, 8, 600), 8, pad=1)),
    _case("tiles of a pool", lambda s: s.pool(s.floats(1, 16, 112, 112), PoolFn.MAX, 3, 2, (1, 1))),
    _case("chain in CMX", _chain),
    _case("chain in bands", _chain, **_LITTLE_CMX),
    _case("concatenation in place", _branches),
    _case("residual", _residual(None), **_LITTLE_CMX),
    _case("residual with relu", _residual(RELU), **_LITTLE_CMX),
    _case("on one stream", _residual(RELU), streams=1),
    _case("on three streams", _residual(RELU), streams=3),
    *(_case(f"beside {name}", _beside_a_conv(work)) for name, work in _GUESTS.items()),
)
