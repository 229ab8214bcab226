import math

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.ops import BinaryFn, UnaryFn
from tests.passes.graphs import Model, kinds, optimized


def clip(m, x, low, high):
    return m.emit(ops.Clip(low, high), x)


def gelu_by_tanh(m, x, cube=0.044715):
    inner = m.mul(m.add(x, m.mul(m.binary(BinaryFn.POW, x, 3), cube)), math.sqrt(2 / math.pi))
    return m.mul(m.mul(x, 0.5), m.add(m.unary(UnaryFn.TANH, inner), 1))


def softplus(m, x):
    return m.unary(UnaryFn.LOG, m.add(m.unary(UnaryFn.EXP, x), 1))


def slopes(m):
    return m.random(3, 1, 1)


SPELLINGS = {
    "swish": (lambda m, x: m.mul(m.unary(UnaryFn.SIGMOID, x), x), "Swish"),
    "quick gelu": (lambda m, x: m.mul(x, m.unary(UnaryFn.SIGMOID, m.mul(x, 1.702))), "Swish"),
    "swish by exp": (lambda m, x: m.div(x, m.add(m.unary(UnaryFn.EXP, m.unary(UnaryFn.NEG, x)), 1)), "Swish"),
    "hswish": (lambda m, x: m.div(m.mul(x, clip(m, m.add(x, 3), 0, 6)), 6), "HSWISH"),
    "hard sigmoid": (lambda m, x: m.mul(x, clip(m, m.add(m.mul(x, 1 / 6), 0.5), 0, 1)), "HSWISH"),
    "gelu": (lambda m, x: m.mul(m.mul(x, m.add(m.unary(UnaryFn.ERF, m.div(x, 2**0.5)), 1)), 0.5), "GELU"),
    "gelu by tanh": (gelu_by_tanh, "GELU"),
    "softplus": (softplus, "SOFTPLUS"),
    "mish": (lambda m, x: m.mul(x, m.unary(UnaryFn.TANH, softplus(m, x))), "MISH"),
    "elu": (lambda m, x: m.select(m.binary(BinaryFn.GREATER, x, 0), x, m.unary(UnaryFn.EXPM1, x)), "Elu"),
    "leaky by max": (lambda m, x: m.binary(BinaryFn.MAX, m.mul(x, 0.1), x), "LeakyRelu"),
    "leaky by select": (lambda m, x: m.select(m.binary(BinaryFn.LESS, x, 0), m.mul(x, 0.2), x), "LeakyRelu"),
    "prelu by abs": (
        lambda m, x: m.add(m.relu(x), m.mul(m.mul(slopes(m), m.sub(x, m.unary(UnaryFn.ABS, x))), 0.5)),
        "PRelu",
    ),
    "prelu by relus": (lambda m, x: m.add(m.relu(x), m.mul(slopes(m), m.relu(m.unary(UnaryFn.NEG, x)))), "PRelu"),
    "relu6": (lambda m, x: m.binary(BinaryFn.MIN, m.relu(x), 6), "Clip"),
    "relu": (lambda m, x: m.binary(BinaryFn.MAX, 0, x), "RELU"),
}
LOOKALIKES = {
    "steeper hswish": lambda m, x: m.mul(x, clip(m, m.add(m.mul(x, 0.2), 0.5), 0, 1)),
    "other cube": lambda m, x: gelu_by_tanh(m, x, 0.05),
    "capped far out": lambda m, x: m.mul(clip(m, x, -math.inf, 9000), m.unary(UnaryFn.SIGMOID, x)),
    "other gate": lambda m, x: m.mul(x, m.unary(UnaryFn.SIGMOID, m.feed(*x.shape))),
    "gate by channel": lambda m, x: m.mul(x, m.unary(UnaryFn.SIGMOID, m.mul(x, slopes(m)))),
    "bent off zero": lambda m, x: m.binary(BinaryFn.MAX, m.add(m.mul(x, 0.1), 0.01), x),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelt_out_activation_is_one_op(name):
    build, expected = SPELLINGS[name]
    m = Model()
    tolerance = 5e-4 if build is gelu_by_tanh else 1e-6  # the tanh form is itself that far from Gelu
    assert kinds(optimized(m.finish(build(m, m.feed(1, 3, 8, 8))), tolerance=tolerance)) == [expected]


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_different_function_is_left_as_written(name):
    m = Model()
    assert kinds(optimized(m.finish(LOOKALIKES[name](m, m.feed(1, 3, 8, 8)))))[-1] in ("MUL", "MAX")


@pytest.mark.parametrize("host", [lambda m, x: m.conv(x, 4), lambda m, x: m.add(x, m.feed(*x.shape))])
@pytest.mark.parametrize(
    ("op", "shared", "fused"),
    [
        (ops.RELU, False, True),
        (ops.LeakyRelu(0.1), False, True),
        (ops.Clip(0, 6), False, True),
        (ops.Elu(), False, False),
        (ops.RELU, True, False),
    ],
)
def test_fusion_takes_the_simple_activations_of_results_that_nothing_else_reads(host, op, shared, fused):
    m = Model()
    x = host(m, m.feed(1, 3, 4, 4))
    after = optimized(m.finish(m.emit(op, x), *[x] * shared))
    assert after.nodes[0].op.activation == (op if fused else None)


@pytest.mark.parametrize(("inner", "outer"), [((0, 6), (1, 9)), ((0, 1), (2, 3)), ((2, 3), (-1, 0)), ((3, 1), (0, 2))])
def test_two_clips_are_one(inner, outer):
    m = Model()
    assert kinds(optimized(m.finish(clip(m, clip(m, m.feed(50), *inner), *outer)))) == ["Clip"]


@pytest.mark.parametrize(
    ("slope", "expected"),
    [
        (lambda m: m.constant(np.full((1, 3, 1), 0.2)), ["LeakyRelu"]),
        (lambda m: m.random(1, 1, 4), ["PRelu"]),
        (lambda m: m.random(1, 3, 4), ["RELU", "Clip", "MUL", "ADD"]),
        (lambda m: m.feed(1, 3, 1), ["RELU", "Clip", "MUL", "ADD"]),
    ],
)
def test_any_slopes(slope, expected):
    m = Model()
    assert kinds(optimized(m.finish(m.emit(ops.PRelu(), m.feed(2, 3, 4), slope(m))))) == expected


@pytest.mark.parametrize(("high", "expected"), [(3, ["Conv", "ROUND"]), (2.5, ["Conv", "ROUND", "Clip"])])
def test_a_clip_to_whole_bounds_passes_a_rounding_and_fuses(high, expected):
    m = Model()
    rounded = m.unary(UnaryFn.ROUND, m.conv(m.feed(1, 3, 4, 4), 5))
    assert kinds(optimized(m.finish(m.emit(ops.Clip(0, high), rounded)))) == expected
