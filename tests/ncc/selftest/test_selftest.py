"""`ncc selftest`: its cases cover what the backend emits, and it tells a sound stick from a faulty one."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from ncc.backends import myriad
from ncc.backends.myriad.format import Code, decode
from ncc.backends.myriad.targets import TARGETS
from ncc.compiler.evaluator import evaluate
from ncc.pipeline import compile_graph
from ncc.runtime import Device
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.virtual import Failure, Faults, VirtualStick, graphs
from ncc.selftest.comparison import TOLERANCE
from ncc.selftest.forms import forms_of
from ncc.selftest.runner import CASES
from tests.runtime.standin import attach

STAGE_MAKERS = ("selection", "program", "engine", "schedule")
# On Myriad X, every convolution that fits in the device's memory runs on the engine.
NOT_ON = {
    "ncs": {"ENGINE", "ARG_MAX"},
    "ncs2": {"IM2COL_CONV", "CONV", "DEPTH_CONV", "FC", "BIAS", "BIAS_RELU", "BIAS_LEAKY_RELU"},
}
ENGINE_FORMS = {
    *(f"mode {mode}" for mode in range(5)),
    *(
        f"{kind} {trait}"
        for kind in ("CONV", "MAX_POOL", "AVERAGE_POOL")
        for trait in ("padded", "unpadded", "strided", "at stride 1", "of several descriptors")
    ),
    *(f"{kind} {trait}" for kind in ("CONV", "CONV_POOL") for trait in ("relu", "leaky relu", "clamp")),
    *(f"{has} {vector}" for has in ("with", "without") for vector in ("biases", "scales")),
    *(f"reading {source}" for source in ("INPUT", "BSS", "CMX", "a band")),
    *(f"beside {guest}" for guest in ("COPY", "SUM", "PROD", "PERMUTE", "SIGMOID", "PRELU")),
}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for deadline in ("settling", "discovery", "boot_rom_after_failure", "watchdog"):
        monkeypatch.setattr(DEADLINES, deadline, 0.2)


@pytest.fixture(scope="module")
def compiled():
    """The graph, inputs and blob of each case, on each target that runs it."""
    return {
        (target, case.name): (graph, inputs, bytes(compile_graph(graph, **case.options, target=target)))
        for case in CASES
        for graph, inputs in [case.draw()]
        for target in (["ncs2"] if case.needs_engine else ["ncs2", "ncs"])
    }


def forms_on(target, compiled):
    return {form for key, (_, _, blob) in compiled.items() if key[0] == target for form in forms_of(decode(blob)[0])}


def report():
    return json.loads(Path("ncc-selftest.json").read_text())


def outcomes():
    return [case["outcome"] for case in report()["cases"]]


def test_names_are_unique():
    assert len({case.name for case in CASES}) == len(CASES)


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
def test_every_stage_that_the_backend_names_has_a_case(compiled, target):
    sources = [path for folder in STAGE_MAKERS for path in (Path(myriad.__file__).parent / folder).glob("*.py")]
    named = {name for path in sources for name in re.findall(r"\bCode\.([A-Z_0-9]+)\b", path.read_text())}

    assert len(named) > 50
    named = {name for name in named if TARGETS[target].chip.format.has(Code[name])}
    assert named - forms_on(target, compiled) <= NOT_ON[target]


def test_every_form_of_the_hardware_stage_has_a_case(compiled):
    assert {f"ENGINE {form}" for form in ENGINE_FORMS} - forms_on("ncs2", compiled) == set()


def test_the_simulator_is_well_inside_the_tolerance_on_every_case(compiled):
    for key, (graph, inputs, blob) in compiled.items():
        reference = evaluate(
            graph, {port.name: inputs[port.name].astype(port.value.dtype.value) for port in graph.inputs}
        )
        for name, found in Device.open("sim").load(blob).infer(inputs).items():
            expected = reference[name].astype(np.float64)
            assert np.ptp(expected) > 0, key
            np.testing.assert_allclose(found, expected, atol=TOLERANCE / 5 * np.abs(expected).max(), err_msg=str(key))


def test_a_sound_stick_passes(run):
    stick = VirtualStick()
    with attach(stick):
        status, out, err = run("selftest")

    assert (status, out.split(":")[0]) == (0, "Passed"), err
    assert outcomes() == ["passed"] * len(CASES)
    assert stick.record.phases["ALLOCATE"] > len(CASES)
    assert (report()["chip"], report()["temperature_c"]) == ("Myriad X", stick.faults.temperature_c)
    assert all(case["stages_ms"] and case["forms"] for case in report()["cases"])


def test_a_first_generation_stick_gets_blobs_of_its_own(run):
    with attach(VirtualStick(), VirtualStick(myriad_x=False)):
        assert "--target ncs2" in run("selftest", "--target", "ncs", "--device", "1.5").err
        assert run("selftest", "--only", "conv", "--target", "ncs").status == 0

    stages = "CONV DEPTH_CONV IM2COL_CONV BIAS MAX_POOL AVG_POOL GLOBAL_AVG_POOL RESAMPLE INTERP LRN MVN PRELU"
    forms = {form for case in report()["cases"] for form in case["forms"]}
    assert {f"{stage} channel-minor" for stage in stages.split()} <= forms


@pytest.mark.parametrize("wrong", [np.nan, 100])
def test_one_wrong_value_in_one_run_is_found(run, monkeypatch, wrong):
    class Faulty(graphs.Simulator):
        runs = 0

        def run(self, input_area):
            values = np.frombuffer(super().run(input_area), np.float16).copy()
            self.runs += 1
            if self.runs == 2:
                values[-1] = wrong
            return values.tobytes()

    monkeypatch.setattr(graphs, "Simulator", Faulty)
    with attach(VirtualStick()):
        status, out, _ = run("selftest", "--only", "softplus")

    assert (status, outcomes()) == (3, ["differs"])
    assert f"1 of 385 values differ; out0[0, 4, 6, 10] is {wrong}" in out


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (Failure("refuse", "ALLOCATE", 2), ["passed", "device error", "passed", "passed"]),
        (Failure("reboot", "RESULT"), ["device error", "passed", "passed", "passed"]),
        (Failure("unplug", "VERIFY", 2), ["passed", "device error", "not run", "not run"]),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_a_failing_stick_costs_as_few_cases_as_it_can(run, failure, expected):
    with attach(VirtualStick(Faults((failure,)))):
        status, out, _ = run("selftest", "--only", "resize")

    assert (status, outcomes()) == (1, expected)
    assert out.startswith("Failed")


def test_without_a_stick_nothing_is_simulated_in_its_place(run):
    with attach():
        status, _, err = run("selftest")

    assert status == 1 and "no " in err.lower()
    assert not Path("ncc-selftest.json").exists()
