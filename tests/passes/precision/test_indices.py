"""Whole numbers in floats, and positions in wide pictures."""

import numpy as np
import pytest

from ncc.compiler.errors import UnsupportedError
from tests.passes.precision.formulas import Formula, uniform

OF_PEAKS = {
    "the index itself": lambda i: i,
    "remainder": lambda i: i.Mod(72.0, fmod=1),
    "rest of a division": lambda i: i - (i / 72).Floor() * 72,
    "truncated": lambda i: (i / 72).long().float() * 4 + 0.5,
    "rounded up": lambda i: (i * 0.25).Ceil() * 4 - i,
    "fraction": lambda i: (i / 72 - (i / 72).Floor()) * 72,
    "moved and clipped": lambda i: (i.Tile([1, 2]) + np.array([0, 5])).Clip(100.0, 6000.0).Mod(7.0, fmod=1),
}


@pytest.mark.parametrize("name", OF_PEAKS)
def test_indices_stay_exact(name):
    heat = uniform(0, 1, 9, 96 * 72)
    assert Formula(lambda x: OF_PEAKS[name](x.ArgMax(axis=1).float()), heat).error() < 1e-5


def peak(x):
    return x.ArgMax(axis=1).float()


def flat_peak(x):
    planes = x.Reshape([9, 96, 72])
    return peak(planes.ReduceMax([2], keepdims=0)) * 72 + peak(planes.ReduceMax([1], keepdims=0))


def label(x):
    return x.formula.op("Gather", np.arange(9001, 9011), x.cut(1, 0, 10).ArgMax(axis=1)).float()


INDICES = {
    "flat": peak,
    "counted from 1": lambda x: peak(x) + 1,
    "masked": lambda x: x.ReduceMax([1]).Greater(0.5).Where(peak(x), -1.0),
    "padded": lambda x: peak(x).Pad([0, 0, 0, 1], -1.0),
    "of a row and a column": flat_peak,
    "a label": label,
}
HEAT = uniform(0, 1, 9, 96 * 72)
on_both = pytest.mark.parametrize("target", ["ncs2", "ncs"])


@on_both
@pytest.mark.parametrize("name", INDICES)
def test_a_large_index_is_exact_alone_and_refused_among_floats(name, target):
    assert Formula(INDICES[name], HEAT).error(target) == 0
    with pytest.raises(UnsupportedError, match=r"(?s)'Concat_\d+' \(Concat\): it puts indices up to .* of their own"):
        Formula(lambda x: INDICES[name](x).Concat(x.ReduceMax([1]), axis=1).Transpose(), HEAT).error(target)


@on_both
@pytest.mark.parametrize("stride", [1, 41])
def test_coordinates_may_be_joined_with_scores(stride, target):
    def keypoints(x):
        row = (peak(x) / 72).Floor()
        return (row * stride).Concat((peak(x) - row * 72) * stride, x.ReduceMax([1]), axis=1)

    formula = Formula(keypoints, HEAT)
    np.testing.assert_allclose(formula.result(target), formula.expected(), rtol=2**-10)


def test_a_flat_index_that_is_computed_in_floats():
    def look_up(table, rows, columns):
        return table.Gather((rows.Floor() * 72 + columns.Floor()).long())

    assert Formula(look_up, uniform(0, 1, 96 * 72), uniform(0, 95, 30), uniform(0, 71, 30)).error() == 0


DEEP = np.random.default_rng(0).integers(0, 2**16, (1, 1, 4, 6))
DEEP[0, 0, 0] = 2**16 - 1
SENSORS = {
    "millimetres": (lambda x: x / 1000, DEEP.astype(np.uint16)),
    "in 32 bits": (lambda x: x.Transpose() * 0.001, DEEP.astype(np.int32)),
    "centikelvin": (lambda x: x * 0.01 - 273.15, (DEEP % 300 + 27200).astype(np.uint16)),
    "sound": (lambda x: x / 2**31, (DEEP * 32767 - 2**30).astype(np.int32)),
    "stretched": (
        lambda x: (x - x.ReduceMin()) / (x.ReduceMax() - x.ReduceMin()),
        (DEEP % 200 + 40000).astype(np.uint16),
    ),
    "averaged": (lambda x: x.AveragePool(kernel_shape=[1, 3]) / 1000, DEEP.astype(np.uint16)),
}


@pytest.mark.parametrize("name", SENSORS)
def test_sensor_values_are_scaled_before_they_are_rounded(name):
    scaled, values = SENSORS[name]
    assert Formula(lambda n: scaled(n.float()), values).error() < 0.002


WIDTH = 2600
ACROSS = np.arange(WIDTH)


def sampled(x, across, **attributes):
    grid = across.Reshape([1, 1, WIDTH, 1]).Concat(np.zeros((1, 1, WIDTH, 1)), axis=3)
    return x.Reshape([1, 1, 1, WIDTH]).GridSample(grid, align_corners=1, **attributes)


def by_hand(x, position):
    left = position.Floor().long().Clip(0, WIDTH - 2)
    right = left.Add(1)
    return x.Gather(left) * (right.float() - position) + x.Gather(right) * (position - left.float())


WARPS = {
    "pixels": lambda x, flow: sampled(x, 2 * (ACROSS + flow) / (WIDTH - 1) - 1),
    "clipped shares": lambda x, flow: sampled(x, (np.linspace(-1, 1, WIDTH) - flow / 1299.5).Clip(-1.0, 1.0)),
    "cubic": lambda x, flow: sampled(x, (ACROSS + flow) / 1299.5 - 1, mode="bicubic", padding_mode="reflection"),
    "by hand": lambda x, flow: by_hand(x, ACROSS + flow),
}


@pytest.mark.parametrize("name", WARPS)
def test_a_position_is_as_exact_as_its_offset(name):
    assert Formula(WARPS[name], uniform(0, 1, WIDTH), uniform(-3, 3, WIDTH, seed=1)).error() < 0.005


def test_positions_that_are_all_computed_are_refused_on_a_wide_picture():
    with pytest.raises(UnsupportedError, match=r"GridSample.*2600 elements"):
        Formula(sampled, uniform(0, 1, WIDTH), uniform(-1, 1, WIDTH)).error()
