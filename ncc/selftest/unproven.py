"""Forms that fit the format and that ncc avoids, since nothing shows that they run. Each may hang a stick."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import numpy as np

from ncc.backends.myriad.format import Area, Code, EngineDescriptor, EngineOp, PoolType
from ncc.backends.myriad.format import params as p
from ncc.selftest.assembly import Assembly, Probe
from ncc.selftest.bench import Bench, Guess, simulate
from ncc.selftest.comparison import worst_difference
from ncc.selftest.report import Answer


def _large_output(a: Assembly) -> None:
    a.copy(a.conv(a.floats(1, 8, 64, 64), a.random.uniform(1, 2, (96, 8, 1, 1))))


def _all_shaves_write_cmx(a: Assembly) -> None:
    shares = a.unary(Code.SOFTMAX, a.floats(1, 8, 16, 16), Area.CMX, params=p.AxisParams(2))
    a.copy(a.conv(shares, a.random.uniform(1, 8, (8, 8, 1, 1))))


def _activation_on_long_rows(a: Assembly) -> None:
    whole = a.copy(a.floats(1, 1, 8, 2048), Area.BSS)
    x = a.floats(1, 1, 8, 1024)
    a.stage(Code.SIGMOID, x, whole._replace(dims=x.dims))
    a.copy(whole)


def _strided_average(a: Assembly) -> None:
    pool = EngineDescriptor(EngineOp.POOL, 4, 0, 16, 5, 5, 5, pool_type=PoolType.AVERAGE)
    a.copy(a.engine(pool, 16, a.floats(1, 16, 40, 40)))


def _planar_normalize(a: Assembly) -> None:
    scales = a.constant(a.random.uniform(1, 2, 16))
    a.unary(Code.NORMALIZE, a.floats(1, 16, 7, 11), Area.OUTPUT, scales, params=p.NormalizeParams(0, 0, 1e-5))


def _half_pixel_bilinear(a: Assembly) -> None:
    params = p.InterpParams(coordinates=p.Coordinates.HALF_PIXEL)
    a.stage(Code.INTERP, a.floats(1, 5, 7, 11), a.tensor(Area.OUTPUT, 1, 5, 17, 25), params=params)


def _subnormal_weights(a: Assembly) -> None:
    x = a.feed(a.random.uniform(2**12, 2**14, (1, 8, 8, 8)))
    a.copy(a.conv(x, a.random.uniform(2**-18, 2**-15, (8, 8, 1, 1))))


def _slight_leak(a: Assembly) -> None:
    """Half of the channels are negative, and as large as the others once they have leaked."""
    weights = a.random.uniform(1, 2, (8, 8, 1, 1)) * np.repeat([1, -300], 4)[:, None, None, None]
    a.copy(a.conv(a.floats(1, 8, 8, 8), weights, np.full(8, 1 / 300), relu=(0, 1, 300)))


# The likeliest to hang comes last.
FORMS: dict[str, Callable[[Assembly], None]] = {
    "subnormal weights on the engine": _subnormal_weights,
    "a leaky ReLU of 1/300 on the engine": _slight_leak,
    "half-pixel bilinear Interp": _half_pixel_bilinear,
    "Normalize on planar data": _planar_normalize,
    "an activation that writes long rows with gaps": _activation_on_long_rows,
    "a stage on all SHAVEs that writes CMX": _all_shaves_write_cmx,
    "an engine output above half of CMX": _large_output,
    "an average pool at stride 5": _strided_average,
}


def probe_of(form: str) -> Probe:
    assembly = Assembly(form)
    FORMS[form](assembly)
    return assembly.finish()


def _try(form: str, bench: Bench) -> Answer:
    probe = probe_of(form)
    runs, _ = bench.run(probe)
    worst = worst_difference(simulate(probe), runs)
    if worst.elements_off:
        return Answer("refuted", str(worst), asdict(worst))
    return Answer("confirmed", "it agrees with the simulator", asdict(worst))


GUESSES = tuple(Guess(f"unproven: {form}", f"it runs {form}", partial(_try, form), may_hang=True) for form in FORMS)
