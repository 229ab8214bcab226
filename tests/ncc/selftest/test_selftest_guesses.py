"""`ncc selftest` on virtual sticks whose arithmetic, speeds and hangs are known."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ncc.backends.myriad.cost.work import count_stage
from ncc.backends.myriad.format import MYRIAD_X
from ncc.backends.myriad.verifier import verify
from ncc.runtime.simulator import COARSE_ENGINE, EXACT_ENGINE, EngineModel
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.virtual import Failure, Faults, VirtualStick, graphs
from ncc.selftest import arithmetic, timing, unproven
from tests.runtime.standin import attach
from tests.runtime.usb.deadlines import NO_IDLING, PATIENT, shorten


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for name, seconds in (NO_IDLING | PATIENT).items():
        monkeypatch.setattr(DEADLINES, name, seconds)


def selftest(run, stick, *words):
    with attach(stick):
        outcome = run("selftest", *words)
    report = json.loads(Path("ncc-selftest.json").read_text())
    return outcome, report, {guess["name"]: guess["answer"] for guess in report["guesses"]}


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        (EXACT_ENGINE, ["exact", "reads every scale"]),
        (COARSE_ENGINE, ["coarse", "reads every scale"]),
        (EngineModel(first_scale_only=True), ["exact", "reads only a stage's first scale"]),
    ],
)
def test_it_tells_the_engines_apart(run, engine, expected):
    outcome, report, answers = selftest(run, VirtualStick(Faults(engine=engine)), "--only", "arithmetic")

    assert (outcome.status, report["engine"]) == (0, expected)
    assert "; ".join(expected) in outcome.out.rpartition("Summary")[2]
    assert answers["arithmetic: overflow"]["verdict"] == "confirmed"
    if engine.product_step:
        assert "rounded down to a multiple of 2^-14" in outcome.out


@pytest.mark.parametrize(
    ("largest", "words"), [(4096, "of 4,096 is right, and one of 5,120 is not, so ncc may"), (1e9, "which is safe")]
)
def test_it_finds_where_sums_overflow(run, largest, words):
    stick = VirtualStick(Faults(engine=EngineModel(largest_sum=largest)))
    answer = selftest(run, stick, "--only", "overflow")[2]["arithmetic: overflow"]

    assert answer["verdict"] == "refuted" and words in answer["detail"]


@pytest.mark.parametrize(
    ("add_up", "kind", "words"),
    [
        (lambda p: (np.floor(p * 2**14) / 2**14).sum(axis=1), "coarse", "down to a multiple of 2^-14"),
        (lambda p: (np.trunc(p * 2**10) / 2**10).sum(axis=1), "coarse", "towards zero to a multiple of 2^-10"),
        (lambda p: (np.round(p * 2**13) / 2**13).sum(axis=1), "coarse", "nearest multiple of 2^-13"),
        (lambda p: p.astype(np.float16).cumsum(axis=1)[:, -1], "floating-point", "as it sums"),
        (lambda p: p.astype(np.float32).sum(axis=1), "exact", "only error"),
        (lambda p: p[:, 0] * np.nan, "wrong", "far off"),
    ],
)
def test_rounding_that_is_done_product_by_product(monkeypatch, add_up, kind, words):
    def convolve(bench, x, weights):
        return add_up(weights[:, :, None] * x).astype(np.float16).astype(np.float64)

    monkeypatch.setattr(arithmetic, "_convolve", convolve)
    answer = arithmetic.GUESSES[0].settle(SimpleNamespace())

    assert answer.engine == kind and words in answer.detail


def test_it_recovers_the_constants_of_a_stick_that_follows_the_formula(run, monkeypatch):
    truth = {"permute_element_seconds": 16e-9, "depthwise_factor": 5, "copy_run_seconds": 45e-9, "hidden": 0.5}
    rates = timing.ALONE._replace(**truth)

    def stage_times(graph):
        return [1e3 * count_stage(stage).seconds(rates) for stage in graph.simulator.executable.stages]

    monkeypatch.setattr(graphs, "_stage_times", stage_times)
    outcome, _, answers = selftest(run, VirtualStick(), "--only", "time of")

    assert outcome.status == 0
    for answer in answers.values():
        fitted = {name: value for name, value in answer["figures"].items() if name in rates._fields}
        assert fitted == pytest.approx({name: getattr(rates, name) for name in fitted}, rel=0.01)
        assert answer["verdict"] == ("refuted" if fitted.keys() & truth.keys() else "confirmed")
    assert truth.keys() < {name for answer in answers.values() for name in answer["figures"]}


def test_the_simulator_leaves_times_open(run):
    assert "Left open" in run("selftest", "--device", "sim", "--only", "time of a").out


def test_the_probes_that_always_run_are_inside_the_envelope():
    sums = arithmetic.pointwise(np.ones((16, 32)), np.ones((64, 16)), np.ones(64))
    for probe in (sums, timing.overlap_probe(), *(timed.build() for timed in timing.TIMED)):
        assert verify(probe.blob, MYRIAD_X) == []


@pytest.mark.parametrize("form", unproven.FORMS)
def test_an_unproven_probe_breaks_one_rule(form):
    assert len(verify(unproven.probe_of(form).blob, MYRIAD_X)) == 1


def test_unproven_forms_run_only_when_asked_for(run):
    with attach(VirtualStick()):
        assert run("selftest", "--only", "unproven").status == 2


@pytest.mark.parametrize("failure", [Failure("hang", "RESULT", 4), Failure("refuse", "ALLOCATE", 2)])
def test_a_form_that_hangs_is_refuted_and_the_rest_run(run, monkeypatch, failure):
    shorten(monkeypatch, "inference", seconds=1.5)
    stick = VirtualStick(Faults((failure,)))
    outcome, _, answers = selftest(run, stick, "--unproven", "--only", "unproven")

    verdicts = [answer["verdict"] for answer in answers.values()]
    assert verdicts == ["confirmed", "refuted", *["confirmed"] * (len(unproven.FORMS) - 2)]
    assert (outcome.status, len(stick.record.images)) == (0, 2)
    assert "it runs a leaky ReLU" in outcome.out.partition("Refuted on 1.5-ma2480")[2]


def test_a_stick_that_ignores_the_reset_is_waited_for(run, monkeypatch):
    """Its watchdog reboots it, once the host has stopped feeding that."""
    shorten(monkeypatch, "discovery", "boot_rom")
    stick = VirtualStick(Faults((Failure("refuse", "ALLOCATE"),), watchdog_s=1))
    write = stick.write
    stick.write = lambda data: write(data) if stick.record.watchdog_reboots or data[4:8] != b"\7\0\0\0" else None
    outcome, _, answers = selftest(run, stick, "--only", "arithmetic")

    assert [answer["verdict"] for answer in answers.values()] == ["open", "confirmed", "confirmed"]
    assert (outcome.status, stick.record.watchdog_reboots) == (1, 1)
