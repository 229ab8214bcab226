"""Proven bounds hold on every input, and are tight where rules need them to be."""

import itertools
import math

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.bounds import Bounds
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.recipes.normalization import batch_norm
from ncc.compiler.graph import DType, Port
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.compiler.ranges import excess_over_training
from tests.passes.graphs import SAME, Model
from tests.passes.test_random_graphs import RandomModel

SPANS = [(-3, 5), (-7, -2), (0, 4), (-4, 0), (0.25, 0.75), (2, 9), (-math.inf, math.inf), (0, math.inf)]
ACTIVATIONS = [
    *(ops.Unary(fn) for fn in UnaryFn if fn is not UnaryFn.NOT),
    *(ops.LeakyRelu(-0.5), ops.Elu(-2), ops.Swish(1.7), ops.Swish(-1), ops.Clip(-1, 2.5), ops.Clip(3, 1)),
    *(ops.Power(-2, 1, exponent) for exponent in (1, 2, 3, 0, 0.5, -0.5, -1, -2)),
    *map(ops.Cast, (DType.INT, DType.BOOL)),
]


class Promising(Model):
    def between_ends(self, span, *shape, dtype=DType.FLOAT):
        self.ports.append(Port(f"x{len(self.ports)}", self.input(shape, dtype, Bounds(*span))))
        return self.ports[-1].value


def assert_bounds_hold(graph, inputs):
    def check(node, result):
        real, bounds = result[np.isfinite(result)].astype(float), node.bounds
        slack = 1e-5 * (1 + np.abs(real))
        assert (real >= bounds.low - slack).all() and (real <= bounds.high + slack).all(), (node, bounds)
        assert not bounds.whole or (real == np.rint(real)).all(), node
        return result

    evaluate(graph, inputs, check)


def sweep(span):
    return np.linspace(*np.clip(span, -30, 30), 241)


@pytest.mark.parametrize("op", ACTIVATIONS, ids=str)
def test_functions_stay_inside_their_bounds(op):
    for span in SPANS:
        b = Promising()
        assert_bounds_hold(b.finish(b.emit(op, b.between_ends(span, 241))), {"x0": sweep(span)})


@pytest.mark.parametrize("dtype", [DType.FLOAT, DType.INT])
@pytest.mark.parametrize("fn", sorted(set(BinaryFn) - ops.LOGICAL, key=str))
def test_arithmetic_stays_inside_its_bounds(fn, dtype):
    spans = [span for span in SPANS if dtype is DType.FLOAT or span != (0.25, 0.75)]
    for left, right in itertools.product(spans, spans):
        b = Promising()
        y = b.binary(fn, b.between_ends(left, 41, 1, dtype=dtype), b.between_ends(right, 1, 41, dtype=dtype))
        divisors = sweep(right)[None, ::6].astype(dtype.value)
        divisors[divisors == 0] = divisors.max() or divisors.min()
        if fn is not BinaryFn.POW or dtype is DType.FLOAT:
            assert_bounds_hold(b.finish(y), {"x0": sweep(left)[::6, None], "x1": divisors})


def test_random_graphs_stay_inside_their_bounds():
    class Bounded(RandomModel, Promising):
        def feed(self, *shape, **_):
            return self.between_ends((-1, 3), *shape)

    for seed in range(300):
        graph = Bounded(seed).grow()
        rng = np.random.default_rng(seed)
        assert_bounds_hold(graph, {port.name: rng.choice([-1, 3, 0.5], port.value.shape) for port in graph.inputs})


def test_bytes_give_tight_bounds_through_an_edge_filter():
    b = Model()
    pixels = b.cast(b.feed(1, 1, 8, 8, dtype=DType.UINT8), DType.FLOAT)
    sobel = b.constant(np.float32([[[[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]]]))
    edges = b.emit(ops.Conv(pads=SAME), pixels, sobel, b.constant(np.float32([5])))

    assert pixels.bounds == Bounds(0, 255, whole=True)
    assert edges.bounds == Bounds(-1015, 1025)
    assert b.mul(edges, edges).bounds == Bounds(0, 1025**2)


def test_a_float_input_is_unbounded_until_an_op_bounds_it():
    b = Model()
    x = b.conv(b.feed(1, 3, 4, 4), 4)
    index = b.cast(b.emit(ops.TopK(1, 1, largest=True, indices=True), x), DType.FLOAT)

    assert x.bounds == Bounds()
    assert b.relu(x).bounds == Bounds(0, math.inf)
    assert b.unary(UnaryFn.SIGMOID, x).bounds == Bounds(0, 1)
    assert b.binary(BinaryFn.FLOOR_MOD, index, 3).bounds == Bounds(0, 2, whole=True)


def test_bytes_that_wrap_around_keep_only_their_type():
    b = Model()
    x = b.feed(4, dtype=DType.UINT8)
    assert b.add(x, x).bounds == Bounds(0, 255, whole=True)


def test_a_long_chain_needs_no_recursion():
    b = Model()
    x = b.unary(UnaryFn.TANH, b.feed(2))
    for _ in range(3000):
        x = b.add(x, 1)
    assert x.bounds == Bounds(2999, 3001)


def test_batch_norm_statistics_are_an_estimate_and_prove_nothing():
    b = Model()
    scale, offset, mean, variance = (b.constant(np.float32([value] * 2)) for value in (3, 1, 0, 1e-4))
    y = batch_norm(b.named("norm"), b.feed(1, 2, 4, 4), scale, offset, mean, variance, 0)

    excess = excess_over_training(b.finish(y), {"x0": np.ones((1, 2, 4, 4), np.float32)})

    assert y.bounds == Bounds()
    assert (excess.node, excess.factor) == ("norm", pytest.approx(100))
