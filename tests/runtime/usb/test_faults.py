"""Whatever goes wrong, and whenever, the host ends in a specific error and leaves no thread behind."""

import re
import signal

import numpy as np
import pytest

from ncc.cli import main
from ncc.compiler.errors import BlobError, DeviceError
from ncc.runtime import Device
from ncc.runtime.errors import (
    DeviceLostError,
    DeviceMemoryError,
    DeviceTimeoutError,
    ProtocolError,
    RefusedError,
)
from ncc.runtime.usb.deadlines import Deadlines
from ncc.runtime.virtual import Failure, Faults, VirtualStick
from ncc.runtime.virtual.faults import PHASES
from tests.runtime.blobs import assert_relu_of_frames, frame, relu_blob
from tests.runtime.standin import attach, commands
from tests.runtime.usb.deadlines import PATIENCE_S, SHORT_S, shorten, start, wait_until

BOOT_PHASES = ("FIRMWARE", "BOOT")
LINK_PHASES = [phase for phase in PHASES if phase not in (*BOOT_PHASES, "RESET")]


@pytest.fixture
def run_arguments(tmp_path):
    (tmp_path / "relu.blob").write_bytes(relu_blob())
    np.save(tmp_path / "x.npy", frame(0))
    return [str(tmp_path / "relu.blob"), "--input", str(tmp_path / "x.npy")]


def failing(kind, phase, occurrence=1, status=3, **quirks):
    return VirtualStick(Faults((Failure(kind, phase, occurrence, status),), **quirks))


def command_that_reaches(phase):
    return {"GET_TIMING_DATA": ["profile"], "GET_THERMAL_STATS": ["benchmark", "--count", "1"]}.get(phase, ["run"])


def error_of(arguments, capsys):
    assert main(arguments) == 1
    return capsys.readouterr().err


@pytest.mark.parametrize("phase", [*BOOT_PHASES, *LINK_PHASES])
def test_an_unplug(phase, run_arguments, monkeypatch, capsys):
    if phase in BOOT_PHASES:
        shorten(monkeypatch, "reappearance")
    with attach(failing("unplug", phase)):
        error = error_of([*command_that_reaches(phase), *run_arguments], capsys)
    assert error.startswith("error: stick 1.5-ma2480 was unplugged")


@pytest.mark.parametrize(
    ("kind", "phase"),
    [("stall", phase) for phase in PHASES] + [("hang", phase) for phase in LINK_PHASES if phase != "CLOSE_STREAM"],
)
def test_a_stall(kind, phase, run_arguments, monkeypatch, capsys):
    for seconds in (SHORT_S, 1, 10):  # on a busy machine, a short deadline may pass before the phase is reached
        shorten(monkeypatch, seconds=seconds)
        stick = failing(kind, phase)
        with attach(stick):
            error = error_of([*command_that_reaches(phase), *run_arguments], capsys)
        if stick.record.phases[phase]:
            break
    assert stick.record.phases[phase]
    assert re.match("error: stick 1.5-ma2480 .*stalled", error)


def test_the_deadlines_of_a_stall_add_up_to_less_than_30_s():
    d = Deadlines()
    first_wait = max(d.transfer, d.reappearance, d.response, d.command, d.inference + d.ping_period, d.boot_rom)
    letting_go = d.reset_response + d.read_poll + d.boot_rom_after_failure
    assert d.boot_lock + d.settling + first_wait + letting_go < 26  # the rest is for starting on a busy machine


@pytest.mark.parametrize("phase", ["PING", "BLOB", "RESULT", "DEALLOCATE"])
@pytest.mark.parametrize(("kind", "expected"), [("garble", ProtocolError), ("reboot", DeviceLostError)])
def test_the_stick_can_be_opened_again_after_it_misbehaves(kind, expected, phase):
    with attach(failing(kind, phase)):
        with pytest.raises(expected), Device.open() as device:
            device.load(relu_blob()).infer(frame(0))
        with Device.open() as device:
            assert_relu_of_frames([device.load(relu_blob()).infer(frame(0))], 1)


def test_a_stream_gives_what_was_done_before_the_unplug():
    results = []
    with attach(failing("unplug", "RESULT", 6)), Device.open() as device:
        network = device.load(relu_blob())
        with pytest.raises(DeviceLostError):
            results.extend(network.stream(map(frame, range(100))))
        for later_call in (lambda: network.infer(frame(0)), device.temperature, lambda: device.load(relu_blob())):
            with pytest.raises(DeviceLostError):
                later_call()
    assert_relu_of_frames(results, len(results))
    assert 2 <= len(results) <= 5


def test_the_timeout_of_an_inference_is_the_callers(monkeypatch):
    shorten(monkeypatch, "ping_period")
    with attach(VirtualStick(Faults(inference_s=600))), Device.open(timeout=0.1) as device:
        network = device.load(relu_blob())
        with pytest.raises(DeviceTimeoutError, match=r"waited 0\.1 s for the result"):
            network.infer(frame(0))


@pytest.mark.parametrize(
    ("stick", "blob", "needed"),
    [
        ({}, {"weights_bytes": 12_000_000}, "12.0"),
        ({}, {"bss_bytes": 48_000_000}, "48.0"),
        ({"failures": (Failure("refuse", "CREATE_STREAM", 3),)}, {"bss_bytes": 3_200_000}, "6.4"),
        ({"failures": (Failure("refuse", "ALLOCATION_VERIFY", status=10),)}, {"weights_bytes": 2_000_000}, "2.0"),
        ({"failures": (Failure("refuse", "BUFFER_ALLOCATE", 2, status=10),)}, {"bss_bytes": 3_200_000}, "6.4"),
    ],
    ids=["weights", "scratch", "stream refused", "scratch refused", "FIFO refused"],
)
def test_out_of_memory_gives_needed_and_free(stick, blob, needed, run_arguments, tmp_path, capsys):
    (tmp_path / "relu.blob").write_bytes(relu_blob(**blob))
    with attach(VirtualStick(Faults(memory_bytes=10_000_000, **stick))):
        error = error_of(["run", *run_arguments], capsys)
    assert re.search(f"out of memory: the network needs {needed} MB .* (10.0|3.6) MB are free", error)


def test_the_free_memory_counts_the_other_networks():
    with attach(VirtualStick(Faults(memory_bytes=10_000_000))), Device.open() as device:
        first = device.load(relu_blob(bss_bytes=3_200_000))
        with pytest.raises(DeviceMemoryError, match=r"needs 6\.4 MB for 2 stream\(s\), and 3\.6 MB are free"):
            device.load(relu_blob(bss_bytes=3_200_000), streams=2)
        first.close()
        assert device.load(relu_blob(bss_bytes=3_200_000)).streams == 2


@pytest.mark.parametrize("describes", [True, False])
@pytest.mark.parametrize("phase", ["VERIFY", "ALLOCATE", "ALLOCATION_VERIFY"])
def test_a_refused_blob(phase, describes, run_arguments, capsys):
    with attach(failing("refuse", phase, describes_refused_blob=describes)):
        error = error_of(["run", *run_arguments], capsys)
    assert f"refused the blob at {phase}: status 3, UNSUPPORTED_NETWORK_ELEMENT" in error


def test_the_stick_works_on_after_a_refusal_and_is_never_sent_a_damaged_blob():
    damaged = relu_blob().replace(bytes.fromhex("19ff837f"), bytes(4))
    stick = failing("refuse", "ALLOCATE", status=77)
    with attach(stick), Device.open() as device:
        with pytest.raises(BlobError, match="damaged"):
            device.load(damaged)
        assert stick.record.phases["VERIFY"] == 0
        with pytest.raises(RefusedError, match="status 77"):
            device.load(relu_blob())
        assert_relu_of_frames([device.load(relu_blob()).infer(frame(0))], 1)


def test_a_refused_trigger_never_pairs_a_result_with_the_wrong_input():
    with attach(failing("refuse", "TRIGGER", status=9)), Device.open() as device:
        network = device.load(relu_blob())
        for number in range(2):
            with pytest.raises(DeviceError, match="refused TRIGGER: status 9, INTERNAL_ERROR"):
                network.infer(frame(number))


@pytest.mark.parametrize(
    ("sticks", "words", "expected"),
    [
        ([], [], "no stick is attached"),
        ([{}], ["--device", "3.1"], "no stick named '3.1'\n  fix: choose one of 1.5-ma2480"),
        ([{"faults": Faults(no_permission=True)}], [], "no permission to open stick 1.5-ma2480\n  fix: add a udev"),
        ([{"faults": Faults(no_permission_once_booted=True)}], [], "no permission to open stick 1.5-ma2480"),
        ([{"faults": Faults(busy=True)}], [], "stick 1.5-ma2480 is busy"),
        ([{"booted": True}], [], "ncc devices --reset 2.1"),
    ],
    ids=["none", "misnamed", "no permission", "no permission once booted", "busy", "booted"],
)
def test_a_stick_that_cannot_be_had(sticks, words, expected, run_arguments, monkeypatch, capsys):
    shorten(monkeypatch, "discovery", "permission")
    shorten(monkeypatch, "reappearance", seconds=1)
    sticks = [VirtualStick(**settings) for settings in sticks]
    with attach(*sticks):
        assert expected in error_of(["run", *run_arguments, *words], capsys)
    assert not any(commands(stick) for stick in sticks)


@pytest.mark.parametrize(
    ("phase", "inference_s"), [("FIRMWARE", 0), ("PING", 0), ("VERIFY", 0), ("RESULT", 0), ("TRIGGER", 600)]
)
def test_after_ctrl_c_the_stick_can_be_opened_again(phase, inference_s, run_arguments):
    stick = VirtualStick(Faults(inference_s=inference_s))
    script = "import sys, ncc.cli; sys.exit(ncc.cli.main())"
    with attach(stick), start(script, "benchmark", "--count", "1000000", *run_arguments) as child:
        wait_until(lambda: stick.record.phases[phase] or child.poll() is not None)
        child.send_signal(signal.SIGINT)

        assert (child.communicate(timeout=PATIENCE_S)[1], child.returncode) == ("interrupted\n", 130)
        with Device.open() as device:
            assert device.temperature() == 41.5
    assert (stick.record.phases["RESET"], stick.record.watchdog_reboots) == (2, 0)


def test_a_program_that_forgets_to_close_still_resets_the_stick(run_arguments):
    stick = VirtualStick()
    script = "import sys, ncc.runtime; ncc.runtime.Device.open().load(sys.argv[1])"
    with attach(stick), start(script, *run_arguments) as child:
        assert (child.communicate(timeout=PATIENCE_S)[1], child.returncode) == ("", 0)
    assert "DEALLOCATE id=0" in commands(stick)
    assert commands(stick)[-1] == "RESET"
