"""How the engine rounds, where its sums overflow, and which scales it reads. The references are plain NumPy."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ncc.compiler.graph import Array
from ncc.selftest.assembly import Assembly, Probe
from ncc.selftest.bench import Bench, Guess
from ncc.selftest.comparison import TOLERANCE
from ncc.selftest.report import Answer

_PRODUCTS = 16  # in each sum
_GAIN = 32
_LARGEST_FP16 = float(np.finfo(np.float16).max)
_SIGNS = np.repeat([1, -1], 8)[:, None]  # of the output channels
_LADDER = np.outer(2.0 ** np.arange(7, 23), [1, 1.25, 1.5, 2 - 2**-10]).ravel()  # the sums that are tried
_LADDER_SHIFT = 8


def pointwise(x: Array, weights: Array, scales: Array | None = None) -> Probe:
    """A 1x1 convolution of `x`, which is [channels, pixels], by `weights`, which is [outputs, channels]."""
    a = Assembly("pointwise")
    a.copy(a.conv(a.feed(x.reshape(1, len(x), -1, 32)), weights[:, :, None, None], scales))
    return a.finish()


def _convolve(bench: Bench, x: Array, weights: Array, scales: Array | None = None) -> Array:
    runs, _ = bench.run(pointwise(x, weights, scales))
    return runs[-1]["out0"].reshape(len(weights), -1).astype(np.float64)


def _draw(low: float, high: float, *shape: int) -> Array:
    """Seeded numbers that are exact in fp16."""
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float16).astype(np.float64)


class _Errors(NamedTuple):
    """Of sums whose products all have one sign."""

    mean_if_positive: float
    mean_if_negative: float
    rms: float
    rms_of_one_rounding: float  # what an exact sum loses as it is stored in fp16
    mean_sum: float


def _errors(bench: Bench, gain: int) -> _Errors:
    x, weights = _draw(2**-5, 2**-3, _PRODUCTS, 1024), gain * _SIGNS * _draw(2**-6, 2**-4, len(_SIGNS), _PRODUCTS)
    exact = weights @ x
    errors = _convolve(bench, x, weights) - exact
    rms, floor = (math.sqrt(np.mean(np.square(each))) for each in (errors, exact.astype(np.float16) - exact))
    if_positive, if_negative = errors.reshape(2, -1).mean(axis=1).tolist()
    return _Errors(if_positive, if_negative, rms, floor, float(np.abs(exact).mean()))


def _rounding(bench: Bench) -> Answer:
    """An error of fixed size stays as the weights grow, and one of floating point grows with them."""
    small, large = _errors(bench, 1), _errors(bench, _GAIN)
    figures = {"small_weights": small._asdict(), "large_weights": large._asdict()}
    if not (math.isfinite(small.rms) and large.rms < 0.1 * large.mean_sum):
        return Answer("refuted", "its sums are far off, even with large weights", figures, "wrong")
    if small.rms < 1.25 * small.rms_of_one_rounding:
        return Answer("confirmed", "its only error is that of storing the sum in fp16", figures, "exact")
    if large.rms > small.rms * _GAIN / 4:
        detail = f"its error is {small.rms / small.rms_of_one_rounding:.1f} times that, however large the weights"
        return Answer("refuted", f"it rounds as it sums: {detail}", figures, "floating-point")
    bias = abs(small.mean_if_positive)
    if bias < small.rms / 2:
        way, step = "to the nearest", small.rms * math.sqrt(12 / _PRODUCTS)
    else:
        ways = {(-1, -1): "down to a", (-1, 1): "towards zero to a", (1, 1): "up to a"}
        signs = int(np.sign(small.mean_if_positive)), int(np.sign(small.mean_if_negative))
        way, step = ways.get(signs, "away from zero to a"), 2 * bias / _PRODUCTS
    detail = f"each product is rounded {way} multiple of 2^{math.log2(step):.0f}, so weights need scaling up"
    return Answer("refuted", detail, figures | {"step": step}, "coarse")


def _overflow(bench: Bench) -> Answer:
    """The scale brings every sum back inside fp16, so a wrong result has overflowed before it."""
    gain = 2.0**_LADDER_SHIFT
    x, weights = np.tile(_LADDER / (gain * _PRODUCTS), (_PRODUCTS, 1)), np.tile(gain * _SIGNS, _PRODUCTS)
    found = _convolve(bench, x, weights, np.full(len(weights), 1 / gain)) * gain * _SIGNS
    wrong = np.flatnonzero(~np.isclose(found, _LADDER, rtol=TOLERANCE / 4).all(axis=0))
    figures = {"sums": _LADDER.tolist(), "found": found[0].tolist(), "found_if_negative": found[-1].tolist()}
    if not wrong.size:
        return Answer("refuted", f"they hold up to {_LADDER[-1]:,.0f} at least, which is safe", figures)
    if wrong[0] == 0:
        return Answer("open", f"even a sum of {_LADDER[0]:.0f} is wrong", figures)
    right, failed = _LADDER[wrong[0] - 1 : wrong[0] + 1]
    detail = f"a sum of {right:,.0f} is right, and one of {failed:,.0f} is not"
    if right < _LARGEST_FP16:
        return Answer("refuted", f"{detail}, so ncc may scale weights too far for this stick", figures)
    # An engine that saturates stays within the tolerance for one more step.
    return Answer("confirmed" if failed <= 1.25 * 2**16 else "refuted", detail, figures)


def _scales(bench: Bench) -> Answer:
    """The stage is a proven one, and only its constants are not, so it cannot hang where that one runs."""
    x, weights, scales = _draw(0.5, 1, _PRODUCTS, 32), _draw(4, 8, 64, _PRODUCTS), np.arange(64, 0, -1) / 64
    applied = (_convolve(bench, x, weights, scales) / (weights @ x)).mean(axis=1)
    figures = {"scales": scales.tolist(), "applied": applied.tolist()}
    if np.allclose(applied, scales, rtol=TOLERANCE / 4):
        return Answer("confirmed", "all 64 channels got theirs", figures, "reads every scale")
    for owner, expected in (("stage", scales[0]), ("descriptor", np.repeat(scales[::32], 32))):
        if np.allclose(applied, expected, rtol=TOLERANCE / 4):
            detail = f"every channel gets the first of its {owner}; ncc gives a stage one scale"
            return Answer("refuted", detail, figures, f"reads only a {owner}'s first scale")
    return Answer("refuted", "the channels get neither their own nor the first", figures, "misreads scales")


GUESSES = (
    Guess("arithmetic: rounding", "the engine sums as the simulator does", _rounding),
    Guess("arithmetic: overflow", f"the engine's sums overflow past {_LARGEST_FP16:,.0f}", _overflow),
    Guess("arithmetic: scales", "each channel can have a scale of its own", _scales),
)
