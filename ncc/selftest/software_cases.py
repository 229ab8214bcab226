"""Graphs for the stages that run on the SHAVEs or by DMA. Most compile to one stage, so that a fault has one name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import DType, Op, Value
from ncc.compiler.ops import RELU, BinaryFn, PadMode, PoolFn, ReduceFn, ResizeMode, UnaryFn
from ncc.selftest.case import Case, Sketch

_SHAPE = (1, 5, 7, 11)  # odd, so that no row fills a vector register
_Draw = Callable[..., Value]


def _positive(s: Sketch, *shape: int) -> Value:
    return s.floats(*shape, low=0.25, high=3)


def _positive_steps(s: Sketch, *shape: int) -> Value:
    return s.steps(*shape, low=1)


def _positive_integers(s: Sketch, *shape: int) -> Value:
    return s.integers(*shape, low=1)


def _one(name: str, op: Op, *operands: _Draw) -> Case:
    return Case(name.lower(), lambda s: s.emit(op, *(draw(s, *_SHAPE) for draw in operands or [Sketch.floats])))


def _activations() -> Iterator[Case]:
    smooth = "RELU SIGMOID TANH EXP ERF SOFTPLUS HSWISH MISH GELU"
    yield from (_one(name, ops.Unary(UnaryFn[name])) for name in smooth.split())
    yield from (_one(name, ops.Unary(UnaryFn[name]), Sketch.steps) for name in ("FLOOR", "CEIL", "ROUND", "ROUND_AWAY"))
    yield _one("log", ops.Unary(UnaryFn.LOG), _positive)
    yield _one("leaky relu", ops.LeakyRelu(0.3))
    yield _one("elu", ops.Elu(0.7))
    yield _one("swish", ops.Swish(1.5))
    yield _one("clamp", ops.Clip(-0.5, 1))
    yield _one("power 1", ops.Power(1.5, 0.25))
    yield from (_one(f"power {exponent}", ops.Power(1, 0, exponent), _positive) for exponent in (2, 0.5, -1, -0.5))
    yield Case("prelu", lambda s: s.emit(ops.PRelu(), s.floats(*_SHAPE), s.weights(1, 5, 1, 1)))
    yield Case("scale and shift", lambda s: s.add(s.mul(s.floats(*_SHAPE), s.weights(5, 1, 1)), s.weights(5, 1, 1)))


def _binaries() -> Iterator[Case]:
    for names, prefix, operands in (
        ("ADD SUB MUL MAX MIN SQUARED_DIFF", "", (Sketch.floats, Sketch.floats)),
        ("DIV POW", "", (_positive, _positive)),
        ("FLOOR_MOD", "", (Sketch.steps, _positive_steps)),
        ("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL", "", (Sketch.steps, Sketch.steps)),
        ("AND OR XOR", "", (Sketch.booleans, Sketch.booleans)),
        ("ADD SUB MUL MAX MIN EQUAL GREATER_EQUAL", "integer ", (Sketch.integers, Sketch.integers)),
        ("DIV", "integer ", (Sketch.integers, _positive_integers)),
    ):
        yield from (_one(prefix + name, ops.Binary(BinaryFn[name]), *operands) for name in names.split())
    for name, activation in (("relu", RELU), ("leaky relu", ops.LeakyRelu(0.3)), ("clamp", ops.Clip(0, 1))):
        for fn in (BinaryFn.ADD, BinaryFn.MUL):
            yield _one(f"{fn.name} with {name}", ops.Binary(fn, activation), Sketch.floats, Sketch.floats)
    yield Case("broadcast", lambda s: s.add(s.floats(1, 5, 1, 11), s.floats(1, 1, 7, 11)))
    yield _one("not", ops.Unary(UnaryFn.NOT), Sketch.booleans)
    yield _one("select", ops.Select(), Sketch.booleans, Sketch.floats, Sketch.floats)
    yield _one("integer select", ops.Select(), Sketch.booleans, Sketch.integers, Sketch.integers)


def _conversions() -> Iterator[Case]:
    yield _one("to integers", ops.Cast(DType.INT), lambda s, *shape: s.mul(s.steps(*shape), 2))
    yield _one("from integers", ops.Cast(DType.FLOAT), Sketch.integers)
    yield Case("from bytes", lambda s: s.cast(s.feed(s.random.integers(0, 256, _SHAPE, np.uint8)), DType.FLOAT))
    yield Case("from float32", lambda s: s.emit(RELU, s.floats(*_SHAPE)), {"input_type": "fp32"})


def _movement() -> Iterator[Case]:
    widths = ((0, 0), (0, 0), (1, 2), (3, 1))
    yield Case("concat", lambda s: s.concat([s.floats(*_SHAPE), s.floats(1, 5, 7, 2)], 3))
    yield Case("slice", lambda s: s.slice(s.floats(*_SHAPE), 2, 1, 5))
    yield Case("strided slice", lambda s: s.slice(s.floats(*_SHAPE), 3, 1, None, 2))
    yield Case("reversed slice", lambda s: s.slice(s.floats(*_SHAPE), 3, None, None, -1))
    yield _one("permute", ops.Transpose((0, 2, 3, 1)))
    yield Case("permute of rank 5", lambda s: s.transpose(s.floats(2, 3, 4, 5, 6), (4, 2, 0, 3, 1)))
    yield _one("integer permute", ops.Transpose((0, 3, 2, 1)), Sketch.integers)
    yield Case("integer concat", lambda s: s.concat([s.integers(3, 4), s.integers(3, 5)], 1))
    yield _one("pad constant", ops.Pad(((0, 0), (1, 2), *widths[2:]), value=1.5))
    yield from (_one(f"pad {m.value}", ops.Pad(widths, m)) for m in (PadMode.EDGE, PadMode.REFLECT, PadMode.SYMMETRIC))
    yield _one("tile", ops.Tile((1, 1, 3, 1)))
    yield Case("gather", lambda s: s.emit(ops.Gather(0), s.floats(10, 7), s.integers(6, low=0)))
    yield Case("integer gather", lambda s: s.emit(ops.Gather(1), s.integers(3, 10), s.integers(6, low=0)))
    for mode in ResizeMode:
        yield _one(f"resize {mode.name}", ops.Resize(mode, (14, 22)))


def _windows() -> Iterator[Case]:
    """Unequal strides keep the pools off the engine. The convolutions are software stages only on Myriad 2."""
    strides, pads = (2, 1), ((1, 1), (1, 1))

    def conv(name: str, outputs: int, then: ops.Activation | None, groups: int = 1) -> Case:
        return Case(
            name, lambda s: s.conv(s.floats(*_SHAPE), outputs, pad=1, strides=strides, then=then, groups=groups)
        )

    yield conv("conv", 6, None)
    yield conv("conv with relu", 6, RELU)
    yield conv("conv with leaky relu", 6, ops.LeakyRelu(0.1))
    yield conv("depthwise conv", 5, None, groups=5)
    yield Case("dilated conv", lambda s: s.conv(s.floats(*_SHAPE), 6, pad=2, dilations=(2, 2)))
    yield Case("dense", lambda s: s.matmul(s.floats(1, 37), s.transpose(s.weights(13, 37), (1, 0))))
    yield from (_one(f"pool {fn.name}", ops.Pool(fn, (3, 3), strides, pads)) for fn in PoolFn)
    yield _one("lrn", ops.Lrn(3, 0.5, 0.75, 1))


def _reductions() -> Iterator[Case]:
    yield Case("matrix product", lambda s: s.matmul(s.floats(3, 7, 9), s.floats(3, 9, 5)))
    yield from (_one(f"softmax on axis {axis}", ops.Softmax(axis)) for axis in (1, 3))
    # The squares of these values are beyond fp16, as those of a real layer may be.
    large = partial(Sketch.floats, low=-1000, high=1000)
    yield _one("instance norm", ops.Standardize((2, 3), 1e-5), large)
    yield _one("rms norm", ops.Standardize((1,), 1e-5, center=False), large)
    for fn in (ReduceFn.SUM, ReduceFn.MEAN, ReduceFn.MAX, ReduceFn.MIN):
        yield _one(f"reduce {fn.name}", ops.Reduce(fn, (1, 3)))
    for fn in (ReduceFn.SUM, ReduceFn.MAX, ReduceFn.MIN):
        yield _one(f"integer reduce {fn.name}", ops.Reduce(fn, (3,)), Sketch.integers)
    for end, largest in (("largest", True), ("smallest", False)):
        yield _one(f"{end} values", ops.TopK(3, 3, largest, indices=False), Sketch.distinct)
        yield _one(f"{end} indices", ops.TopK(3, 3, largest, indices=True), Sketch.distinct)


CASES = (*_movement(), *_conversions(), *_activations(), *_binaries(), *_reductions(), *_windows())
