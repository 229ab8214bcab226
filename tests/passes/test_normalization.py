import math

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from tests.backends.myriad.nets import Net
from tests.passes.graphs import SAME, Model, evaluate_in_fp16, kinds, optimized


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


def l2_as_ssd(m, x):
    return m.div(x, m.add(m.unary(UnaryFn.SQRT, m.reduce(ReduceFn.SUM, m.mul(x, x), [1])), 1e-10))


def as_jax(m, x):
    average, square = (m.mul(m.reduce(ReduceFn.SUM, y, [1], keep_dims=False), 1 / 64) for y in (x, m.mul(x, x)))
    variance = m.binary(BinaryFn.MAX, m.sub(square, m.mul(average, average)), 0)
    factor = m.reshape(m.unary(UnaryFn.RECIPROCAL, m.unary(UnaryFn.SQRT, m.add(variance, 1e-6))), (-1, 1))
    return m.mul(m.sub(x, m.reshape(average, (-1, 1))), m.mul(factor, m.random(x.shape[1])))


SPELLINGS = [as_pytorch, as_tensorflow, as_jax, rms, l2_as_tensorflow, l2_as_pytorch, l2_as_ssd]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelt_out_normalisation_survives_values_whose_squares_overflow(spelling):
    m = Model()
    graph = m.finish(spelling(m, m.feed(4, 64)))
    inputs = {"x0": (m.rng.standard_normal((4, 64)) * 3000).astype(np.float16)}
    actual = evaluate_in_fp16(optimized(graph), inputs)["y0"]
    np.testing.assert_allclose(actual, evaluate(graph, inputs)["y0"], 5e-3, 5e-3)


def test_a_deviation_that_is_reshaped_onto_another_axis_is_no_normalisation():
    m = Model()
    x = m.feed(6, 6)
    root = m.reshape(m.unary(UnaryFn.SQRT, mean(m, m.mul(x, x))), (1, 6))
    assert "Normalize" not in kinds(optimized(m.finish(m.div(x, root))))


def test_a_variance_along_another_axis_is_no_layer_norm_over_the_first():
    m = Model()
    assert kinds(optimized(m.finish(as_pytorch(m, m.feed(6, 6), axis=0)))).count("SUB") == 1


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("axes", [(0,), (1,), (3,), (2, 3), (1, 2), (1, 3), (0, 2, 3), (0, 1, 2, 3)])
@pytest.mark.parametrize("shape", [(1, 6, 5, 7), (3, 4, 1, 2), (40, 3, 2, 1)])
def test_any_axes_take_one_stage_with_epsilon_inside_the_root(shape, axes, center):
    m = Model()
    found = kinds(optimized(m.finish(m.emit(ops.Standardize(axes, 0.5, center), m.feed(*shape)))))
    assert found.count("Mvn") + found.count("Normalize") == 1


def test_the_scale_of_a_layer_norm_takes_no_stage():
    m = Model()
    normal = m.emit(ops.Standardize((1,), 1e-5), m.feed(1, 24, 5, 7))
    after = optimized(m.finish(m.add(m.mul(normal, m.random(24, 1, 1)), m.random(24, 1, 1))))
    assert kinds(after) == ["Transpose", "Reduce", "SUB", "Normalize", "Transpose", "ADD"]


@pytest.mark.parametrize(("pad", "folds"), [({"mode": ops.PadMode.REFLECT}, True), ({"value": 1}, False)])
def test_the_scale_of_an_instance_norm_passes_a_relu_and_a_pad(pad, folds):
    m = Model()
    rectified = m.relu(m.emit(ops.Standardize((2, 3), 1e-5), m.feed(1, 4, 5, 7)))
    after = optimized(m.finish(m.conv(m.emit(ops.Pad(((0, 0), (0, 0), *SAME), **pad), rectified), 6, 3, groups=2)))
    assert ("Power" not in kinds(after)) == folds


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
def test_the_stages_compute_what_their_ops_mean(target):
    net = Net()
    x = net.conv(net.feed(2, 5, 9, 11), 6)
    scales = net.constant(np.arange(1.0, 7).reshape(1, 1, 1, 6))
    normal = net.emit(ops.Normalize(0.5), net.transpose(net.slice(x, 0, 0, 1), (0, 2, 3, 1)), scales)
    net.check(net.conv(net.emit(ops.Mvn(0.5), x), 4), normal, target=target)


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


def test_long_rows_take_two_columns_for_their_epsilon_and_not_another_row():
    m = Model()
    after = optimized(m.finish(m.emit(ops.Standardize((2, 3), 0.5), m.feed(1, 2, 3, 500))))
    assert [node.shape for node in after.nodes if isinstance(node.op, ops.Mvn)] == [(1, 2, 3, 502)]
