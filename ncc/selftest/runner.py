"""Put the cases and the guesses to a device, and keep going when it fails."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from ncc._version import VERSION
from ncc.backends.myriad.format import MYRIAD_2, decode
from ncc.backends.myriad.targets import TARGETS
from ncc.compiler.errors import DeviceError, UsageError
from ncc.pipeline import compile_graph
from ncc.runtime.device import SIMULATOR
from ncc.runtime.usb.listing import find_sticks
from ncc.selftest import (
    arithmetic,
    channel_minor_cases,
    detection_cases,
    engine_cases,
    software_cases,
    timing,
    unproven,
)
from ncc.selftest.assembly import Probe
from ncc.selftest.bench import Bench, Guess, simulate
from ncc.selftest.case import Case
from ncc.selftest.comparison import worst_difference
from ncc.selftest.forms import forms_of
from ncc.selftest.report import Answer, CaseResult, GuessResult, Selftest

CASES = (*software_cases.CASES, *channel_minor_cases.CASES, *detection_cases.CASES, *engine_cases.CASES)
GUESSES = (*arithmetic.GUESSES, *timing.GUESSES, *unproven.GUESSES)


def run_selftest(
    name: str | None,
    cases: Sequence[Case],
    guesses: Sequence[Guess],
    progress: Callable[[str], None],
    target: str | None = None,
) -> Selftest:
    """After a device error the stick is booted afresh. If that fails, or on Ctrl-C, the rest is not run."""
    results: list[CaseResult] = []
    answers: list[Answer] = []
    temperature_c, stopped_by = None, ""

    def reboot() -> None:
        progress("Booting the stick afresh; replug it if this lasts")
        bench.reboot()

    with closing(Bench(name or _free_stick_for(target))) as bench:
        name, chip = bench.device.name, bench.device.chip
        target = _target_of(name, chip, target)
        if target == "ncs":
            cases, guesses = [case for case in cases if not case.needs_engine], []
        try:
            for number, case in enumerate(cases, 1):
                progress(f"Case {number} of {len(cases)}: {case.name}")
                results.append(_run_case(bench, case, target))
                if results[-1].outcome == "device error":
                    reboot()
            temperature_c = bench.device.temperature()
            for number, guess in enumerate(guesses, 1):
                progress(f"Guess {number} of {len(guesses)}: {guess.name}")
                answers.append(_settle(bench, guess))
                if answers[-1].is_device_error:
                    reboot()
        except DeviceError as error:
            stopped_by = str(error)
        except KeyboardInterrupt:
            stopped_by = "interrupted"
    results += [CaseResult(case.name, "not run") for case in cases[len(results) :]]
    answers += [Answer("not run", "")] * (len(guesses) - len(answers))
    return Selftest(
        passed=all(result.outcome == "passed" for result in results),
        device=name,
        chip=chip,
        temperature_c=temperature_c,
        ncc_version=VERSION,
        system=f"Python {platform.python_version()} on {platform.system()} {platform.release()} {platform.machine()}",
        cases=tuple(results),
        engine=tuple(answer.engine for answer in answers if answer.engine),
        guesses=tuple(GuessResult(guess.name, guess.claim, answer) for guess, answer in zip(guesses, answers)),
        stopped_by=stopped_by,
    )


def _free_stick_for(target: str | None) -> str | None:
    """If there is none, any stick is opened, so that the error says what is wrong."""
    return target and next((stick.name for stick in find_sticks() if stick.chip is TARGETS[target].chip), None)


def _target_of(name: str, chip: str, wanted: str | None) -> str:
    own = "ncs" if chip == MYRIAD_2.name else "ncs2"
    if wanted not in (None, own) and name != SIMULATOR:
        raise UsageError(f"stick {name} is a {chip}, which --target {wanted} does not suit", fix=f"use --target {own}")
    return wanted or own


def _run_case(bench: Bench, case: Case, target: str) -> CaseResult:
    graph, inputs = case.draw()
    probe = Probe(bytes(compile_graph(graph, **{**case.options, "target": target})), inputs)
    forms = tuple(sorted(forms_of(decode(probe.blob)[0])))
    result = CaseResult(case.name, "passed", forms=forms, blob_sha256=hashlib.sha256(probe.blob).hexdigest())
    try:
        runs, stages_ms = bench.run(probe)
    except DeviceError as error:
        return replace(result, outcome="device error", detail=str(error))
    worst = worst_difference(simulate(probe), runs)
    result = replace(result, difference=worst, stages_ms=stages_ms)
    return replace(result, outcome="differs", detail=str(worst)) if worst.elements_off else result


def _settle(bench: Bench, guess: Guess) -> Answer:
    try:
        return guess.settle(bench)
    except DeviceError as error:
        return Answer("refuted" if guess.may_hang else "open", error.message, is_device_error=True)
