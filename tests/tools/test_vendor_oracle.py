import os
import subprocess
import sys

import pytest

from ncc.backends.myriad.format import DataType, decode
from tests.folders import ROOT
from tests.runtime.simulator.sketch import Sketch
from tools.vendor_oracle import Job, Oracle
from tools.vendor_oracle.__main__ import main

# Stands for the environment's interpreter: it answers each job with the model's bytes, and dies on one of them.
CRASHING_WORKER = f"""#!{sys.executable}
import json, pathlib, sys
for job in json.loads(pathlib.Path(sys.argv[-1]).read_text()):
    model = pathlib.Path(job["model"]).read_bytes()
    if model == b"fatal":
        sys.exit("a fatal model")
    pathlib.Path(job["result"] + ".blob").write_bytes(model)
"""

# Stands for faketime, which the first time finds a semaphore that a killed process left under its process id.
UNLUCKY_FAKETIME = f"""#!{sys.executable}
import os, pathlib, sys
mark = pathlib.Path(sys.argv[0] + ".tried")
if not mark.exists():
    mark.touch()
    sys.exit("faketime: sem_open: File exists")
os.execv(sys.argv[3], sys.argv[3:])
"""


def install(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(script)
    path.chmod(0o755)


def model_of(op_type):
    sketch = Sketch(op_type)
    return sketch.model(sketch.op(op_type, sketch.input([1, 3, 4, 5])))


def test_a_refusal_costs_only_its_own_job(vendor):
    jobs = [Job(model_of("Relu")), Job(model_of("Sin")), Job(model_of("Relu"), chip="2", input_type="U8")]
    myriad_x, refused, myriad_2 = vendor.compile_all(jobs)

    assert refused.blob is None
    assert "Sin" in refused.error
    summaries = [
        (program.shaves, program.inputs[0].dtype) for program, _ in map(decode, [myriad_x.blob, myriad_2.blob])
    ]
    assert summaries == [(7, DataType.FP16), (12, DataType.U8)]


@pytest.mark.skipif(sys.platform != "linux", reason="the oracle runs on Linux")
@pytest.mark.parametrize("path", [os.environ.get("PATH", ""), ""], ids=["as installed", "without faketime"])
def test_a_crash_costs_only_its_own_job(tmp_path, monkeypatch, path):
    oracle = Oracle(tmp_path)
    install(oracle.python, CRASHING_WORKER)
    monkeypatch.setenv("PATH", path)

    outcomes = oracle.compile_all(map(Job, [b"first", b"fatal", b"last"]))

    assert [outcome.blob for outcome in outcomes] == [b"first", None, b"last"]
    assert "a fatal model" in outcomes[1].error


@pytest.mark.skipif(sys.platform != "linux", reason="the oracle runs on Linux")
def test_a_failure_of_faketime_is_not_blamed_on_the_model(tmp_path, monkeypatch):
    oracle = Oracle(tmp_path)
    install(oracle.python, CRASHING_WORKER)
    install(tmp_path / "faketime", UNLUCKY_FAKETIME)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert oracle.compile(b"model") == b"model"
    assert (tmp_path / "faketime.tried").exists()


@pytest.mark.usefixtures("vendor")
def test_command_line(tmp_path, capsys):
    model = tmp_path / "a model.onnx"
    model.write_bytes(model_of("Tanh"))

    status = main(["compile", str(model), str(tmp_path / "missing.onnx"), "--input-shape", "in0=1,2,6,7"])

    executable, _ = decode((tmp_path / "a model.vendor.blob").read_bytes())
    assert executable.outputs[0].shape == (1, 2, 6, 7)
    assert status == 1
    assert "missing.onnx" in capsys.readouterr().err


@pytest.mark.parametrize(("required", "summary"), [("", "1 skipped"), ("1", "1 error")])
def test_a_missing_oracle_skips_unless_it_is_required(tmp_path, required, summary):
    (tmp_path / "file").touch()
    environment = {**os.environ, "NCC_VENDOR_VENV": str(tmp_path / "file" / "venv"), "NCC_REQUIRE_ORACLE": required}
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"{__file__}::test_command_line"]

    report = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False).stdout

    assert summary in report
    assert "the vendor oracle is unavailable" in report
