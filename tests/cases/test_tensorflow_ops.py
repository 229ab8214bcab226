"""The graphs that test the TensorFlow importers, taken on through the whole compiler to the simulator."""

import pytest

import ncc
from ncc.runtime import Device
from tests.cases.tolerance import assert_close
from tests.compiler.frontends.tensorflow.references import CASES, tensors


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
@pytest.mark.parametrize("name", CASES)
def test_blob_gives_tensorflows_outputs(name, target, tmp_path):
    case, path = CASES[name], tmp_path / "model.pb"
    path.write_bytes(case["graph"].tobytes())
    expected = tensors(case, "out:")

    with Device.open("sim") as device:
        outputs = device.load(ncc.compile(path, outputs=list(expected), target=target)).infer(tensors(case, "in:"))

    assert_close(outputs, expected)
