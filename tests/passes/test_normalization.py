import math

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from tests.passes.graphs import Model, evaluate_in_fp16, kinds, optimized


def mean(m, x, axis=1):
    return m.reduce(ReduceFn.MEAN, x, [axis])


def as_pytorch(m, x, axis=1):
    d = m.sub(x, mean(m, x))
    return m.div(d, m.unary(UnaryFn.SQRT, m.add(mean(m, m.binary(BinaryFn.POW, d, 2), axis), 1e-5)))


def as_tensorflow(m, x):
    variance = mean(m, m.binary(BinaryFn.SQUARED_DIFF, x, mean(m, x)))
    factor = m.mul(m.unary(UnaryFn.RSQRT, m.add(variance, 1e-3)), m.random(x.shape[1]))
    return m.add(m.mul(x, factor), m.sub(m.random(x.shape[1]), m.mul(mean(m, x), factor)))


def rms(m, x):
    return m.mul(x, m.div(1, m.unary(UnaryFn.SQRT, m.add(mean(m, m.mul(x, x)), 1e-6))))


def l2_as_tensorflow(m, x):
    total = m.binary(BinaryFn.MAX, m.reduce(ReduceFn.SUM, m.mul(x, x), [1]), 1e-12)
    return m.mul(x, m.unary(UnaryFn.RSQRT, total))


def l2_as_pytorch(m, x):
    norm = m.unary(UnaryFn.SQRT, m.reduce(ReduceFn.SUM, m.mul(x, x), [1]))
    return m.div(x, m.broadcast(m.emit(ops.Clip(1e-12, math.inf), norm), x.shape))


@pytest.mark.parametrize("spelling", [as_pytorch, as_tensorflow, rms, l2_as_tensorflow, l2_as_pytorch])
def test_a_spelt_out_normalisation_survives_values_whose_squares_overflow(spelling):
    m = Model()
    graph = m.finish(spelling(m, m.feed(4, 64)))
    inputs = {"x0": (m.rng.standard_normal((4, 64)) * 3000).astype(np.float16)}
    actual = evaluate_in_fp16(optimized(graph), inputs)["y0"]
    np.testing.assert_allclose(actual, evaluate(graph, inputs)["y0"], 5e-3, 5e-3)


def test_a_variance_along_another_axis_is_no_layer_norm_over_the_first():
    m = Model()
    assert kinds(optimized(m.finish(as_pytorch(m, m.feed(6, 6), axis=0)))).count("SUB") == 1


@pytest.mark.parametrize("epsilon", [1e-12, 1e-5, 0.01])
@pytest.mark.parametrize("spread", [0, 1e-3, 1, 8000])
@pytest.mark.parametrize("count", [8, 50_000])
def test_standardize_is_accurate_in_fp16_at_any_scale(count, spread, epsilon):
    m = Model()
    after = optimized(m.finish(m.emit(ops.Standardize((1,), epsilon), m.feed(2, count))))
    x = (m.rng.standard_normal((2, count)) * spread).astype(np.float16).astype(float)
    x[1, 1:] = 0  # one outlier holds all the variance
    expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
    np.testing.assert_allclose(evaluate_in_fp16(after, {"x0": x})["y0"], expected, 5e-3, 5e-3)


@pytest.mark.parametrize(
    ("shape", "size", "bias", "native"),
    [((1, 8, 3, 3), 5, 2, True), ((2, 8, 3), 3, 1, True), ((1, 8, 3, 3), 4, 1, False), ((1, 8, 3, 3), 5, 1.5, False)],
)
def test_lrn_stays_one_stage_only_in_its_tested_forms(shape, size, bias, native):
    m = Model()
    after = optimized(m.finish(m.emit(ops.Lrn(size, 0.01, 0.75, bias), m.feed(*shape))))
    assert (kinds(after) == ["Lrn"]) == native
