"""Stages whose times settle the constants that the cost model guesses, and the prices that it has no evidence for."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ncc.backends.myriad.cost.formula import YARDSTICK
from ncc.backends.myriad.cost.work import StageWork, count_stage
from ncc.backends.myriad.format import ABSENT, Area, Code, decode
from ncc.backends.myriad.format import params as p
from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.pipeline import compile_graph
from ncc.selftest.assembly import Assembly, Probe
from ncc.selftest.bench import Bench, Guess
from ncc.selftest.case import Case, Sketch
from ncc.selftest.report import Answer

ALONE = YARDSTICK._replace(stage_seconds=0, slow=1)  # gives the firmware's timers for a stream that runs alone
_CLOSE = 1.3  # a time within this factor confirms its price
_SEARCHED = 1000  # a constant is looked for within this factor of the guess
_SHAPE = (1, 32, 64, 64)  # large enough that a stage's fixed time does not count
_NO_TIMERS = Answer("open", "the device has no timers")


class Timed(NamedTuple):
    """The last stage with this code is timed. `constant` is the field of the model's rates that decides its price."""

    name: str
    code: Code
    build: Callable[[], Probe]
    constant: str | None = None


def _assembled(name: str, code: Code, add: Callable[[Assembly], object], constant: str | None = None) -> Timed:
    def build() -> Probe:
        assembly = Assembly(name)
        add(assembly)
        return assembly.finish()

    return Timed(name, code, build, constant)


def _compiled(name: str, code: Code, draw: Callable[[Sketch], Value]) -> Timed:
    def build() -> Probe:
        graph, inputs = Case(name, draw).draw()
        return Probe(bytes(compile_graph(graph, target="ncs2")), inputs)

    return Timed(name, code, build)


def _unary(name: str, code: Code, constant: str | None, **settings: Any) -> Timed:
    return _assembled(name, code, lambda a: a.unary(code, a.floats(*_SHAPE), **settings), constant)


def _permute(a: Assembly) -> None:
    result = a.tensor(Area.OUTPUT, 1, 64, 64, 32)
    a.stage(Code.PERMUTE, a.floats(*_SHAPE), result, params=p.PermuteParams.of((2, 0, 1, 3)))


def _software_conv(code: Code, dilation: int, a: Assembly) -> None:
    weights = a.constant(a.random.uniform(0.25, 1, (32, 1 if code == Code.DEPTH_CONV else 32, 9)))
    a.unary(code, a.floats(*_SHAPE), Area.OUTPUT, weights, params=p.ConvParams(3, 3, 1, 1, *[dilation] * 4))


def _column_copy(a: Assembly) -> None:
    a.copy(a.floats(1, 128, 128, 8)._replace(dims=(1, 128, 128, 1)))


def _division(a: Assembly) -> None:
    a.unary(Code.DIV, a.floats(*_SHAPE), Area.OUTPUT, a.floats(*_SHAPE), ABSENT)


def _sum_in_cmx(a: Assembly) -> None:
    x = a.conv(a.floats(1, 8, 64, 64), a.random.uniform(1, 2, (32, 8, 1, 1)))
    a.copy(a.unary(Code.SUM, x, Area.CMX, x, ABSENT, shaves=5))


def _strided_engine(a: Assembly) -> None:
    x = a.copy(a.floats(1, 16, 128, 128), Area.CMX)
    a.copy(a.conv(x, a.random.uniform(0.25, 1, (64, 16, 7, 7)), stride=4))


def _narrow_engine(a: Assembly) -> None:
    x = a.copy(a.floats(1, 64, 256, 8), Area.CMX)._replace(dims=(3, 256, 64, 1))
    a.copy(a.conv(x, a.random.uniform(0.25, 1, (128, 64, 1, 1))))


TIMED = (
    _assembled("Permute", Code.PERMUTE, _permute, "permute_element_seconds"),
    *(
        _assembled(name, code, partial(_software_conv, code, dilation), constant)
        for name, code, dilation, constant in (
            ("depthwise on SHAVEs", Code.DEPTH_CONV, 1, "depthwise_factor"),
            ("dilated depthwise on SHAVEs", Code.DEPTH_CONV, 2, "depthwise_factor"),
            ("dense 3x3 on SHAVEs", Code.CONV, 1, "macs_per_second"),
        )
    ),
    *(
        _unary(code.name.capitalize(), code, "function_element_seconds")
        for code in (Code.SIGMOID, Code.TANH, Code.EXP, Code.ERF, Code.GELU)
    ),
    _unary("SoftMax", Code.SOFTMAX, "function_element_seconds", params=p.AxisParams(2)),
    _assembled("a Copy of 2-byte runs", Code.COPY, _column_copy, "copy_run_seconds"),
    _assembled("a tiny Relu", Code.RELU, lambda a: a.unary(Code.RELU, a.floats(1, 8)), "software_start_seconds"),
    _assembled("Div", Code.DIV, _division),
    _unary("a square root", Code.POWER, None, params=p.PowerParams(exponent=0.5)),
    _assembled("five SHAVEs on CMX", Code.SUM, _sum_in_cmx),
    _assembled("the engine at stride 4", Code.ENGINE, _strided_engine),
    _assembled("an engine tile 3 wide", Code.ENGINE, _narrow_engine),
    _compiled("GEMM", Code.GEMM, lambda s: s.matmul(s.floats(3, 128, 64), s.floats(3, 64, 128))),
    _compiled("TopK", Code.TOP_K, lambda s: s.emit(ops.TopK(1, 100, True, indices=False), s.floats(1, 8192))),
    _compiled("Gather", Code.GATHER, lambda s: s.emit(ops.Gather(0), s.floats(4096, 4), s.integers(1024, low=0))),
    _compiled("StridedSlice", Code.STRIDED_SLICE, lambda s: s.slice(s.floats(*_SHAPE), 3, None, None, -1)),
)


def _price(timed: Timed, bench: Bench) -> Answer:
    probe = timed.build()
    stages, times = decode(probe.blob)[0].stages, bench.time(probe)
    index = max(index for index, stage in enumerate(stages) if stage.code == timed.code)
    if len(times) != len(stages) or not times[index] > 0:
        return _NO_TIMERS
    work, measured = count_stage(stages[index]), times[index]
    predicted = work.seconds(ALONE)
    figures: dict[str, object] = {"measured_ms": 1e3 * measured, "predicted_ms": 1e3 * predicted}
    detail = f"it took {1e3 * measured:.3g} ms, against {1e3 * predicted:.3g}"
    if timed.constant and (fitted := _fit(work, timed.constant, measured)):
        figures[timed.constant] = fitted
        detail += f"; {timed.constant} is {fitted:.3g}, against {getattr(ALONE, timed.constant):.3g}"
    return Answer("confirmed" if 1 / _CLOSE <= measured / predicted <= _CLOSE else "refuted", detail, figures)


def _fit(work: StageWork, constant: str, measured: float) -> float | None:
    """Return the value of a constant at which the model gives the measured time, if it has one."""

    def is_too_slow(value: float) -> bool:
        return work.seconds(ALONE._replace(**{constant: value})) > measured

    low, high = getattr(ALONE, constant) / _SEARCHED, getattr(ALONE, constant) * _SEARCHED
    if is_too_slow(low) == is_too_slow(high):
        return None
    while high > 1.001 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if is_too_slow(middle) == is_too_slow(low) else (low, middle)
    return low


def overlap_probe() -> Probe:
    """Its stages 2 to 4 are a host, a guest of about the same length, and the two together. All work in CMX."""
    a = Assembly("overlap")
    x, y = a.copy(a.floats(1, 64, 18, 32), Area.CMX), a.copy(a.floats(1, 48, 32, 32), Area.CMX)
    weights = a.random.uniform(0.25, 1, (96, 64, 3, 3))
    for is_guest in (False, True):
        results = a.conv(x, weights), a.unary(Code.SWISH, y, Area.CMX)
        if is_guest:
            a.inject()
    for result in results:
        a.copy(result)
    return a.finish()


def _overlap(bench: Bench) -> Answer:
    times = bench.time(overlap_probe())[2:5]
    if not times or not min(times) > 0:
        return _NO_TIMERS
    host, guest, together = times
    hidden = (host + guest - together) / min(host, guest)
    figures = {"host_ms": 1e3 * host, "guest_ms": 1e3 * guest, "together_ms": 1e3 * together, "hidden": hidden}
    detail = f"{1e3 * host:.3g} and {1e3 * guest:.3g} ms took {1e3 * together:.3g} together; hidden is {hidden:.2f}"
    return Answer("confirmed" if hidden >= 1 / _CLOSE else "refuted", detail, figures)


GUESSES = (
    Guess("time of a guest", "a hardware stage hides its SHAVE guest", _overlap),
    *(Guess(f"time of {timed.name}", f"the price of {timed.name}", partial(_price, timed)) for timed in TIMED),
)
