"""Detectors as their exporters write them, from the command line to the simulator. See detection/README.md."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from ncc.cli import main
from ncc.runtime import Device
from tests.runtime.simulator.ports import simulate

FOLDER = Path(__file__).with_name("detection")
CASES = {case["name"]: case for case in json.loads((FOLDER / "cases.json").read_text())}
MATCHING = [name for name, case in CASES.items() if case["expect"] == "match"]


def command(verb, name, *options):
    return main([verb, str(FOLDER / CASES[name]["file"]), *CASES[name]["args"], *map(str, options)])


def recorded(name, prefix):
    with np.load(FOLDER / f"{name}.npz") as arrays:
        return {key.removeprefix(prefix): np.atleast_1d(arrays[key]) for key in arrays if key.startswith(prefix)}


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
@pytest.mark.parametrize("name", MATCHING)
def test_blob_gives_the_frameworks_rows_in_their_order(name, target, tmp_path, capsys):
    case, blob, wanted = CASES[name], tmp_path / "model.blob", recorded(name, "out:")
    assert command("compile", name, "--target", target, "-o", blob) == 0
    assert "warning" not in capsys.readouterr().err

    with Device.open("sim") as device:
        outputs = device.load(blob).infer(recorded(name, "in:"))
    ports = simulate(blob.read_bytes(), recorded(name, "in:"))

    assert outputs.keys() == wanted.keys()
    assert ports.keys() == {*wanted, *(f"{port}@shape" for port in case["variable"])}
    for port, expected in wanted.items():
        peaks = np.abs(expected).max(case["axis"] if port in case["rows"] else None, keepdims=True, initial=0)
        assert outputs[port].shape == expected.shape
        assert (np.abs(outputs[port] - expected) <= (0.01 * peaks if expected.dtype.kind == "f" else 0)).all()
        assert np.count_nonzero(ports[port]) == np.count_nonzero(outputs[port])  # the unused rows are zeros


@pytest.mark.parametrize("name", [name for name in MATCHING if CASES[name]["found"]])
def test_check_passes_on_the_recorded_input(name, capsys):
    assert command("check", name, "--input", FOLDER / f"{name}.npz") == 0, capsys.readouterr()


def test_soft_suppression_is_refused_with_a_cut_that_works(tmp_path, capsys):
    blob = tmp_path / "model.blob"
    assert command("compile", "tf_decaying_scores", "-o", blob) == 1
    message = capsys.readouterr().err

    assert all(word in message for word in CASES["tf_decaying_scores"]["mentions"])
    assert not blob.exists()
    assert (
        command("compile", "tf_decaying_scores", "-o", blob, *shlex.split(re.search("(-on .*), and", message)[1])) == 0
    )


def test_run_prints_an_output_without_rows(tmp_path, capsys):
    name, blob = "onnx_yolov7_nothing_found", tmp_path / "model.blob"
    command("compile", name, "-o", blob)
    run = ["run", str(blob), "--device", "sim", "--input", str(FOLDER / f"{name}.npz")]

    assert main([*run, "--output", str(tmp_path / "out.npz")]) == 0
    assert "no rows" in capsys.readouterr().out
    assert {key: array.shape for key, array in np.load(tmp_path / "out.npz").items()} == {"output": (0, 7)}
