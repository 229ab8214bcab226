"""Models that people bring, from the command line to the simulator. data/README.md describes them."""

import json

import numpy as np
import pytest

from ncc.cli import main
from ncc.runtime import Device
from tests.cases.tolerance import assert_close
from tests.folders import DATA

CASES = json.loads((DATA / "cases.json").read_text())

pytestmark = pytest.mark.parametrize("target", ["ncs2", "ncs"])


def cases(expect):
    return pytest.mark.parametrize("case", [pytest.param(c, id=c["name"]) for c in CASES if c["expect"] == expect])


def compile_case(case, target, blob):
    return main(["compile", str(DATA / case["file"]), *case["args"], "--target", target, "-o", str(blob)])


def reference(case, prefix):
    with np.load(DATA / f"{case['name']}.npz") as arrays:
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


@cases("match")
def test_blob_gives_the_frameworks_outputs(case, target, tmp_path, capsys):
    blob = tmp_path / "model.blob"
    assert compile_case(case, target, blob) == 0, capsys.readouterr().err

    with Device.open("sim") as device:
        network, given = device.load(blob), reference(case, "in:")
        as_bytes = {port.name: given[port.name].astype(np.uint8) for port in network.inputs if port.dtype == np.uint8}
        outputs = network.infer(given | as_bytes)

    assert_close(outputs, reference(case, "out:"))


@cases("error")
def test_refusal_names_the_cause_and_leaves_no_blob(case, target, tmp_path, capsys):
    status = compile_case(case, target, tmp_path / "model.blob")

    message = capsys.readouterr().err.replace(str(DATA), "")
    assert status == (3 if case["name"] == "tf_too_large" else 1), message
    assert [word for word in case["mentions"] if word.lower() not in message.lower()] == [], message
    assert "Traceback" not in message
    assert list(tmp_path.iterdir()) == []
