"""Differences of running sums, and variances from raw moments."""

import numpy as np
import pytest

from ncc.compiler.errors import UnsupportedError
from tests.passes.precision.formulas import Formula, uniform, whole


def integral_image(x):
    s = x.Reshape([40, 100]).CumSum(0).CumSum(1).Pad([1, 1, 0, 0])
    low, high = s.cut(0, 0, -3), s.cut(0, 3)
    return high.cut(1, 3) - low.cut(1, 3) - high.cut(1, 0, -3) + low.cut(1, 0, -3)


PLACES = np.array([0, 7, 300, 305, 1900, 1903])
EDGE = np.float32([-1, -0.5, 0, 0, 1.5])
WINDOWS = {
    "padded": lambda x, i: (c := x.CumSum(1)) - c.Pad([0, 7, 0, -7]),
    "strided and scaled": lambda x, i: (c := x.CumSum(1).Transpose()).cut(0, 9, step=4) / 9 - c.cut(0, 0, -9, 4) / 9,
    "exclusive": lambda x, i: x.CumSum(1).cut(1, 4) - x.CumSum(1, exclusive=1).cut(1, 0, -4),
    "reversed": lambda x, i: (c := x.CumSum(1, reverse=1)).cut(1, 0, -4) - c.cut(1, 4),
    "integral image": lambda x, i: integral_image(x),
    "uneven": lambda x, i: (c := x.CumSum(1)).Gather(PLACES[::-1] % 9 + PLACES, axis=1) - c.Gather(PLACES + 3, axis=1),
    "at run time": lambda x, i: (c := x.CumSum(1)).Gather(i.Add(6), axis=1) - c.Gather(i, axis=1),
    "by a convolution": lambda x, i: x.Reshape([2, 1, 2000]).CumSum(2).Conv(EDGE[None, None], pads=[2, 0]),
    "by a convolution of an integral image": lambda x, i: (
        x.Reshape([1, 1, 40, 100]).CumSum(2).CumSum(3).Conv(np.outer(EDGE, EDGE)[None, None], strides=[2, 3])
    ),
    "under a root": lambda x, i: ((c := ((x * 900) ** 2).CumSum(1)).cut(1, 16) - c.cut(1, 0, -16)).Sqrt(),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_difference_of_running_sums_is_as_exact_as_its_window(name):
    assert Formula(WINDOWS[name], uniform(0, 1, 2, 2000), PLACES).error() < 0.003


def filtered(x, kernel, **attributes):
    return x.Conv(np.float32(kernel)[None, None], **attributes)


CORNERS = [[1, -1], [-1, 1]]
FILTERS = {
    "dilated": lambda x: filtered(x.CumSum(3), [[-1, 1]], dilations=[1, 7]),
    "dilated and strided": lambda x: filtered(x.CumSum(3), [EDGE], dilations=[1, 3], strides=[1, 2], pads=[0, 5, 0, 0]),
    "dilated corners": lambda x: filtered(x.CumSum(2).CumSum(3), CORNERS, dilations=[5, 5]),
    "padded at the end": lambda x: filtered(x.CumSum(3), [EDGE], pads=[0, 2, 0, 2]),
    "padded corners": lambda x: filtered(x.CumSum(2).CumSum(3), CORNERS, dilations=[4, 4], pads=[2, 2, 2, 6]),
    "padded first": lambda x: filtered(x.CumSum(3).Pad([0, 0, 0, 3] * 2), [[-1, 1]], dilations=[1, 6]),
    "reversed": lambda x: filtered(x.CumSum(3, reverse=1), [[1, -1]], dilations=[1, 4], pads=[0, 2, 0, 2]),
}


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
@pytest.mark.parametrize("name", FILTERS)
def test_a_convolution_of_running_sums_is_exact_beside_its_large_borders(name, target):
    formula = Formula(FILTERS[name], uniform(0, 1, 1, 1, 24, 400))
    np.testing.assert_allclose(formula.result(target), formula.expected(), rtol=0.004, atol=0.004)


BELL = np.array([1, 4, 6, 4, 1]) / 16
DISC = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]]) / 5


def blur(x, kernel, pad=0):
    return x.Conv(np.tile(kernel, (2, 1, 1, 1)), group=2, pads=[pad] * 4)


MEANS = {
    "pool without its padding": lambda x: x.AveragePool(kernel_shape=[5, 5], pads=[2] * 4),
    "blocks": lambda x: x.AveragePool(kernel_shape=[4, 4], strides=[4, 4]),
    "reflected": lambda x: x.Pad([0, 0, 1, 1] * 2, mode="reflect").AveragePool(kernel_shape=[3, 3]),
    "rows then columns": lambda x: blur(blur(x, BELL[None]), BELL[:, None]),
    "not separable": lambda x: blur(x, DISC),
    "sums": lambda x: blur(x, np.ones((3, 3))) / 9,
    "running sums": lambda x: ((c := x.CumSum(3)).cut(3, 5) - c.cut(3, 0, -5)) / 5,
    "across channels": lambda x: x.Conv(np.full((1, 2, 3, 3), 1 / 18)),
    "by a matrix": lambda x: x @ np.kron(np.eye(4), np.full((4, 1), 0.25)),
    "shifted copies": lambda x: (x.cut(3, 2) + x.cut(3, 1, -1) + x.cut(3, 0, -2)) / 3,
    "a kernel for each channel": lambda x: x.Conv(np.stack([DISC, np.ones((3, 3)) / 9])[:, None], group=2),
    "two mixes of channels": lambda x: x.Conv(np.stack([[DISC * 0.25, DISC * 0.75], [DISC / 2] * 2]), pads=[1] * 4),
    "between matrices": lambda x: (
        np.kron(np.eye(4), np.full((1, 3), 1 / 3)) @ x @ (np.eye(16, 15) + np.eye(16, 15, -1)) / 2
    ),
    "shifted both ways": lambda x: (r := x.cut(3, 1) + x.cut(3, 0, -1)).cut(2, 1) * 0.125 + r.cut(2, 0, -1) * 0.375,
    "stacked copies": lambda x: x.cut(3, 2).Concat(x.cut(3, 1, -1), x.cut(3, 0, -2), axis=0).mean(0),
    "resized": lambda x: x.Resize(np.float32([]), np.float32([1, 1, 0.5, 0.5]), mode="linear", antialias=1),
    "uneven running sums": lambda x: (
        ((c := x.CumSum(3)).Gather([3, 7, 15], axis=3) - c.Gather([0, 3, 9], axis=3)) / np.float32([3, 4, 6])
    ),
    "whole planes": lambda x: x.sum(2, 3) / 192,
}
FLAT = [whole(192, 208, 1, 2, 12, 16, seed=seed) for seed in (1, 2)]


@pytest.mark.parametrize("name", MEANS)
def test_a_covariance_is_as_exact_as_with_the_means_subtracted_first(name):
    mean = MEANS[name]
    assert Formula(lambda x, y: mean(x * y) - mean(x) * mean(y), *FLAT).error() < 0.005


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
@pytest.mark.parametrize("name", MEANS)
def test_a_variance_is_exact_in_the_dark_and_the_bright_half_of_a_picture(name, target):
    halves, mean = FLAT[0] - np.float32([190, 0]).repeat(6)[:, None], MEANS[name]
    formula = Formula(lambda x: mean(x * x) - mean(x) ** 2, halves)
    np.testing.assert_allclose(formula.result(target), formula.expected(), rtol=0.005, atol=0.05)


def test_a_covariance_matrix_has_its_means_taken_off():
    def covariance(x):
        return x.Transpose() @ x / 48 - x.mean(0).Transpose() @ x.mean(0)

    assert Formula(covariance, FLAT[0].reshape(48, 8) - np.arange(8, dtype=np.float32) * 25).error() < 0.005


def test_a_local_variance_that_cannot_be_taken_apart_is_refused():
    def mean(x):
        return (blur(x, DISC, 1) + blur(x, np.outer(BELL, BELL), 2)).cut(2, 2, -2).cut(3, 2, -2) / 2

    with pytest.raises(UnsupportedError, match=r"(?s)'Sub_\d+' \(Sub\).*subtract the mean first"):
        Formula(lambda x: mean(x * x) - mean(x) ** 2, FLAT[0]).error()


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_variance_may_have_weights_that_are_computed(is_masked):
    def variance(x, scores):
        def mean(y):
            return (y * scores).sum(3) / scores.sum(3) if is_masked else (scores.Softmax() * y).sum(3)

        return mean(x**2) - mean(x) ** 2

    assert Formula(variance, FLAT[0], uniform(0, 1, 1, 1, 12, 16)).error() < 0.005


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
def test_a_variance_under_attention(target):
    def variance(x, scores):
        return scores.Softmax() @ (x * x) - (scores.Softmax() @ x) ** 2

    assert Formula(variance, FLAT[0], uniform(0, 3, 1, 2, 5, 12)).error(target) < 0.005


@pytest.mark.parametrize("step", [0, 12, 190])
@pytest.mark.parametrize("length", [16, 2000])
def test_a_running_variance(length, step):
    def mean(x):
        return x.CumSum(1) / np.arange(1.0, length + 1)

    x = whole(192, 208, 8, length) - np.float32([step, 0]).repeat(length // 2)
    want = np.stack([x[:, :stop].var(1, dtype=float) for stop in range(1, length + 1)], 1)  # float32 cancels too
    assert np.abs(Formula(lambda x: mean(x * x) - mean(x) ** 2, x).result() - want).max() < 0.005 * want.max()


def test_a_variance_is_exact_at_every_brightness_of_one_picture():
    ramp, mean = FLAT[0] - 192 + np.arange(16, dtype=np.float32) * 15, MEANS["rows then columns"]
    assert Formula(lambda x: (mean(x**2) - mean(x) ** 2).Relu().Sqrt(), ramp).error() < 0.003


@pytest.mark.parametrize("white", [255, 255 / 256])
def test_structural_similarity_of_a_joined_batch_with_dark_borders(white):
    def similarity(x, y):
        blurred = blur(x.Concat(y, x * x, y * y, x * y, axis=0), np.outer(BELL, BELL), pad=2)
        a, b, xx, yy, xy = (blurred.cut(0, index, index + 1) for index in range(5))
        floor = (0.03 * white) ** 2
        return (2 * (xy - a * b) + floor) / (xx - a * a + yy - b * b + floor)

    assert Formula(similarity, *(x * np.float32(white / 255) for x in FLAT)).error() < 0.006


def test_means_over_different_windows_are_no_covariance():
    first, second = MEANS["not separable"], MEANS["sums"]
    assert Formula(lambda x: first(x * x) - second(x) ** 2, uniform(-1, 1, 1, 2, 12, 16)).error() < 0.003
