"""Compile each case, run it on a device, and compare with the simulator."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ncc._version import VERSION
from ncc.backends.myriad.format import decode
from ncc.backends.myriad.targets import MYRIAD_2
from ncc.compiler.errors import DeviceError
from ncc.compiler.graph import Array
from ncc.pipeline import compile_graph
from ncc.runtime import Device
from ncc.runtime.device import SIMULATOR
from ncc.runtime.ports import Outputs
from ncc.selftest import engine_cases, software_cases
from ncc.selftest.case import Case
from ncc.selftest.forms import forms_of
from ncc.selftest.report import CaseResult, Difference, Selftest

CASES = (*software_cases.CASES, *engine_cases.CASES)
# Of an output's largest value. The firmware sums in fp16 and approximates functions, and the simulator does neither.
TOLERANCE = 0.02
_RUNS = 3  # in flight together, so that every stream runs the blob, and one finds the memory that another left


def run_selftest(name: str | None, cases: Sequence[Case], progress: Callable[[str], None]) -> Selftest:
    """After a device error the stick is booted afresh. If that fails, or on Ctrl-C, the other cases are not run."""
    device = Device.open(name)
    name, chip, temperature_c = device.name, device.chip, None
    target = "ncs" if chip == MYRIAD_2.name else "ncs2"
    cases = [case for case in cases if target == "ncs2" or not case.needs_engine]
    results: list[CaseResult] = []
    reason = ""
    try:
        for index, case in enumerate(cases):
            progress(f"Case {index + 1} of {len(cases)}: {case.name}")
            results.append(_run_case(device, case, target))
            if results[-1].outcome == "device error":
                with suppress(DeviceError):
                    device.close()
                device = Device.open(name)
        temperature_c = device.temperature()
    except DeviceError as error:
        reason = f"not run, nor were the cases after it: {error}"
    except KeyboardInterrupt:
        reason = "not run, nor were the cases after it: interrupted"
    finally:
        with suppress(DeviceError):
            device.close()
    rest = cases[len(results) :]
    results += [CaseResult(case.name, "not run", "" if index else reason) for index, case in enumerate(rest)]
    passed = all(result.outcome == "passed" for result in results)
    system = f"Python {platform.python_version()} on {platform.system()} {platform.release()} {platform.machine()}"
    return Selftest(passed, name, chip, temperature_c, VERSION, system, tuple(results))


def _run_case(device: Device, case: Case, target: str) -> CaseResult:
    graph, inputs = case.draw()
    blob = bytes(compile_graph(graph, **{**case.options, "target": target}))
    with Device.open(SIMULATOR) as simulator:
        expected = simulator.load(blob).infer(inputs)
    forms = tuple(sorted(forms_of(decode(blob)[0])))
    result = CaseResult(case.name, "passed", forms=forms, blob_sha256=hashlib.sha256(blob).hexdigest())
    try:
        with device.load(blob) as network:
            runs = list(network.stream([inputs] * _RUNS))
            timings = network.timings()
    except DeviceError as error:
        return replace(result, outcome="device error", detail=str(error))
    worst = max((_difference(expected, found) for found in runs), key=_severity)
    result = replace(result, difference=worst, stages_ms=timings.stages_ms if timings.measured else ())
    if worst.elements_off:
        detail = (
            f"{worst.elements_off:,} of {worst.elements:,} values differ; "
            f"{worst.output}{list(worst.index)} is {worst.found:.4g}, not {worst.expected:.4g}"
        )
        return replace(result, outcome="differs", detail=detail)
    return result


def _difference(expected: Outputs, found: Outputs) -> Difference:
    return max((_compare(name, expected[name], found[name]) for name in expected), key=_severity)


def _severity(difference: Difference) -> tuple[bool, float]:
    return difference.elements_off > 0, difference.error


def _compare(name: str, expected: Array, found: Array) -> Difference:
    """Integers must be equal. The largest error decides, since an average would hide one wrong border."""
    tolerance = TOLERANCE if expected.dtype.kind == "f" else 0
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    errors = np.nan_to_num(np.abs(found - expected), nan=np.inf, posinf=np.inf) / (np.abs(expected).max() or 1)
    index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    elements_off = int((errors > tolerance).sum())
    return Difference(
        name, index, expected.item(index), found.item(index), errors.item(index), elements_off, errors.size
    )
