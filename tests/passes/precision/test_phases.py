"""Sines of large multiples of an input, in the spellings of time steps, rotary positions and Fourier features."""

import numpy as np
import pytest

from tests.passes.precision.formulas import Formula, uniform

RATES = np.float32(10_000 ** -(np.arange(16) / 16))
STEPS = np.float32([[0], [1], [37], [500], [999], [-1999], [2047]])
POINTS = np.float32(np.float16(uniform(-1, 1, 9, 3)))

ENCODINGS = {
    "time step": (lambda t: (t * RATES).Sin().Concat((t * RATES).Cos(), axis=1), STEPS),
    "whole steps": (lambda t: (t.float() * RATES + 0.7).Sin(), np.int64(STEPS)),
    "rotary": (lambda t: (half := (t @ RATES[None]).Transpose()).Concat(half, axis=0).Cos(), STEPS),
    "octaves": (lambda x: ((turn := x * np.pi) * 512).Concat(turn * 64, x, axis=1).Sin(), POINTS),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_large_angle_keeps_its_fraction_of_a_turn(name):
    assert Formula(*ENCODINGS[name]).error() < 0.005
