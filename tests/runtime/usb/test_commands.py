"""`ncc run`, `devices`, `benchmark` and `profile`, and the examples."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ncc.cli import main
from ncc.runtime import Device
from ncc.runtime.virtual import Faults, VirtualStick
from tests.runtime.blobs import assert_relu_of_frames, frame, relu_blob
from tests.runtime.standin import attach, commands, fake_firmware

EXAMPLES = Path(__file__).parents[3] / "examples"
CLASSIFIER = EXAMPLES / "classifier.pb"


@pytest.fixture
def ncc(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds relu.blob and in.npz. Return its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    Path("relu.blob").write_bytes(relu_blob())
    np.savez("in.npz", x=frame(0).astype(np.float32))
    return lambda line, *words: (main([*line.split(), *map(str, words)]), *capsys.readouterr())


@pytest.mark.parametrize(("option", "place"), [("--device sim", "the simulator"), ("", "stick 1.5-ma2480 (Myriad X)")])
def test_run_saves_the_outputs_and_says_where_it_ran(ncc, option, place):
    with attach(VirtualStick()):
        status, output, errors = ncc(f"run relu.blob --input in.npz --output out.npz {option}")

    assert (status, errors) == (0, f"ran on {place}; wrote out.npz\n")
    assert output == "  y  [1, 4, 2, 2]  float32  from 0 to 7, mean 1.75\n"
    with np.load("out.npz") as saved:
        assert_relu_of_frames([saved], 1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-1, 2], "0, 2"),
        ([1, 9, 3, 8, 5, 7, 2], "largest: [1] 9, [3] 8, [5] 7, [4] 5, [2] 3"),
        ([1, 2, 3, 4, 5, np.inf], "1 of 6 values are NaN or infinite"),
    ],
)
def test_run_summarises_a_vector(ncc, values, expected):
    Path("vector.blob").write_bytes(relu_blob((1, len(values))))
    np.save("in.npy", values)

    assert expected in ncc("run vector.blob --input in.npy --device sim")[1]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run relu.blob --input big.npy", 1, "outside the range of float16"),
        ("run relu.blob --input missing.npz", 1, "cannot read missing.npz: No such file"),
        ("run in.npz --input in.npz", 1, "'in.npz' is a zip archive"),
        ("run relu.blob --input in.npz --output in.npz", 2, "would overwrite"),
        ("run relu.blob --input in.npz --output no/out.npz", 1, "folder does not exist"),
        ("run relu.blob --input in.npz --timeout nan", 2, "seconds above 0"),
        ("benchmark relu.blob --count 0", 2, "above 0"),
        ("profile relu.blob --scale 2", 2, "needs --model"),
        ("firmware", 2, "ACTION"),
    ],
)
def test_a_mistake_is_found_before_a_stick_is_booted(ncc, line, status, message):
    np.save("big.npy", np.full((1, 4, 2, 2), 1e6))
    stick = VirtualStick()
    with attach(stick):
        result = ncc(line)

    assert result[:2] == (status, "") and message in result[2]
    assert not stick.record.images


def test_devices_lists_each_state_and_boots_nothing(ncc):
    sticks = VirtualStick(), VirtualStick(Faults(no_permission=True), myriad_x=False), VirtualStick(booted=True)
    with attach(*sticks):
        status, output, errors = ncc("devices")

    assert status == 0
    assert [" ".join(line.split())[:33] for line in output.splitlines()[:3]] == [
        "1.5-ma2480 Myriad X ready",
        "1.6-ma2450 Myriad 2 no permission",
        "2.3 Myriad busy: booted by a prog",
    ]
    assert 'ATTRS{idProduct}=="2150|2485|f63b"' in errors and "udevadm control --reload-rules" in errors
    assert not any(commands(stick) or stick.record.images for stick in sticks)


def test_devices_gives_every_fix_at_once(ncc, monkeypatch):
    with attach(VirtualStick(Faults(no_permission=True))), monkeypatch.context() as patch:
        patch.delenv("NCC_FIRMWARE")
        status, _, errors = ncc("devices")
    assert status == 1 and "ncc firmware install" in errors and "udev" in errors

    with attach():
        status, _, errors = ncc("devices")
    assert status == 1 and "no stick is attached" in errors

    monkeypatch.setattr("usb.backend.libusb1.get_backend", lambda **_: None)
    status, _, errors = ncc("devices")
    assert status == 1 and "apt install libusb-1.0-0" in errors and "ncc firmware install" in errors


@pytest.mark.parametrize("dialect", "AB")
def test_devices_resets_a_stick_that_was_left_booted_but_none_in_use(ncc, dialect):
    with attach(VirtualStick(booted=True, dialect=dialect), firmware=fake_firmware(dialect)):
        assert ncc("devices")[0] == 1
        assert ncc("devices --reset 2.1")[0] == 0
        with Device.open():
            status, _, errors = ncc("devices --reset 2.1")
    assert status == 1 and "busy" in errors


def test_benchmark_runs_what_it_reports(ncc):
    sticks = VirtualStick(Faults(inference_s=0.01, throttling_level=1)), VirtualStick()
    with attach(*sticks):
        single = json.loads(ncc("benchmark relu.blob --count 5 --json")[1])
        assert sticks[0].record.phases["RESULT"] == 11
        pooled = ncc("benchmark relu.blob --count 5 --device all --streams 1")[1]

    assert (single["streams"], single["temperature_c"], single["throttling"]) == (2, 41.5, 1)
    assert single["latency_min_ms"] >= 10 and single["fps"] <= 100
    assert pooled.startswith("Measured on the pool of 1.5-ma2480, 1.6-ma2480") and "5 on 2 streams" in pooled


@pytest.mark.parametrize("command", ["benchmark --count 1", "profile"])
def test_times_on_the_simulator_are_labelled(ncc, command):
    assert ncc(f"{command} relu.blob --device sim")[1].startswith("Not measured on a device")
    assert json.loads(ncc(f"{command} relu.blob --device sim --json")[1])["measured_on_device"] is False


def test_profile_shows_the_sticks_timers_under_the_models_layers(ncc):
    assert ncc("compile --input-type u8 -o classifier.blob", CLASSIFIER)[0] == 0
    with attach(VirtualStick()):
        bare = json.loads(ncc("profile classifier.blob --json")[1])
        named = json.loads(ncc("profile classifier.blob --json --input-type u8 --model", CLASSIFIER)[1])
        text = ncc("profile", CLASSIFIER)[1]
        status, _, errors = ncc("profile classifier.blob --model", CLASSIFIER)

    for report in (bare, named):  # the virtual stick says that stage n takes n / 4 ms
        assert [stage["measured_ms"] * 4 for stage in report["stages"]] == list(range(1, len(report["stages"]) + 1))
    assert report["estimated_ms"] == json.loads(ncc("estimate classifier.blob --json")[1])["device_ms"]
    assert bare["stages"][0]["layer"] is None
    assert all(stage["layer"].encode() in CLASSIFIER.read_bytes() for stage in named["stages"])
    assert "(Conv2D)" in text and "by its own timers" in text
    assert status == 1 and "give the options that it was compiled with" in errors


@pytest.mark.parametrize(
    ("example", "expected"),
    [("classify_picture.py", "circle"), ("stream_frames.py", "30 of 30 frames classified rightly")],
)
def test_the_examples_run_on_the_simulator(example, expected):
    done = subprocess.run([sys.executable, EXAMPLES / example, "--device", "sim"], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(expected)
