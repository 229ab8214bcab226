"""Intel's unmodified host library boots the virtual stick with Intel's firmware, and runs blobs on it."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import ncc
from ncc.runtime.virtual import Failure, Faults, VirtualStick
from ncc.runtime.virtual.rom import Image
from tests.onnx_reference import run_onnxruntime
from tests.runtime.simulator.sketch import Sketch
from tests.runtime.standin import attach, commands, transcript

SESSION = Path(__file__).with_name("intel_session.py")
FIRMWARE_SHA256 = "faf33388b88708177a358fcb4704eba04b1cf9e88d6a047f90c833d686140a2e"


def relu():
    sketch = Sketch("relu")
    return sketch, sketch.model(sketch.op("Relu", sketch.input([1, 4, 2, 2])))


def small_network():
    sketch = Sketch("network")
    image, offset = sketch.input([1, 3, 16, 16]), sketch.input([1, 8, 8, 8])
    features = sketch.op("Relu", sketch.conv(image, 3, 8, pads=[1] * 4))
    pooled = sketch.op("Add", sketch.op("MaxPool", features, kernel_shape=[2, 2], strides=[2, 2]), offset)
    scores = sketch.op("Gemm", sketch.op("Flatten", pooled), sketch.weights(10, 512), transB=1)
    return sketch, sketch.model([pooled, sketch.op("Softmax", scores)])


def compile_with_ncc(model, folder):
    (folder / "model.onnx").write_bytes(model)
    return bytes(ncc.compile(folder / "model.onnx"))


def run_session(vendor, stick, blob, sketch, folder):
    frames = {name: sketch.values((4, *array.shape)) for name, array in sketch.feeds.items()}
    files = [folder / name for name in ("model.blob", "inputs.npz", "outputs.npz")]
    files[0].write_bytes(blob)
    np.savez(files[1], **{name: array.astype(np.float16) for name, array in frames.items()})
    with attach(stick):
        done = subprocess.run([vendor.python, "-I", SESSION, *files], capture_output=True, text=True, timeout=120)
    return done, frames


def assert_session_gets_onnxruntime_results(vendor, stick, blob, sketch, model, folder):
    done, frames = run_session(vendor, stick, blob, sketch, folder)
    assert done.returncode == 0, done.stderr
    outputs = np.load(folder / "outputs.npz")
    assert outputs["temperature"] == stick.faults.temperature_c
    for index in range(4):
        for name, expected in run_onnxruntime(model, {name: array[index] for name, array in frames.items()}).items():
            np.testing.assert_allclose(outputs[name][index], expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize("compiler", ["vendor", "ncc"])
def test_its_session_matches_the_transcript(vendor, tmp_path, compiler):
    sketch, model = relu()
    blob = vendor.compile(model) if compiler == "vendor" else compile_with_ncc(model, tmp_path)
    stick = VirtualStick()

    assert_session_gets_onnxruntime_results(vendor, stick, blob, sketch, model, tmp_path)

    assert stick.record.images == [Image(FIRMWARE_SHA256, watchdog=1, ddr_type=0, dialect="B")]
    assert "WATCHDOG_PING" in stick.record.commands
    # The three requests in flight have a thread each, so their inputs and triggers may interleave.
    overlapped = slice(20, 26)
    sent, recorded = commands(stick), transcript(len(blob))
    sent[overlapped], recorded[overlapped] = sorted(sent[overlapped]), sorted(recorded[overlapped])
    assert sent == recorded


@pytest.mark.parametrize(
    "faults",
    [
        Faults(),
        Faults(opens_streams="late", closes_streams="after_host", releases="late", transfer_bytes=1000),
        Faults(opens_streams="reversed", closes_streams="never", releases="early", tight_streams=True),
        Faults(zero_length_packets="after_every_transfer", answers_reset=False, vanishes_during_upload=True, usb2=True),
    ],
    ids=["healthy", "late", "early", "usb"],
)
def test_it_runs_a_blob_made_by_ncc(vendor, tmp_path, faults):
    sketch, model = small_network()
    blob = compile_with_ncc(model, tmp_path)

    assert_session_gets_onnxruntime_results(vendor, VirtualStick(faults), blob, sketch, model, tmp_path)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (Failure("refuse", "ALLOCATION_VERIFY", status=10), "Failed to allocate graph: NC_OUT_OF_MEMORY"),
        (Failure("refuse", "VERIFY"), "Failed to allocate graph: NC_MYRIAD_ERROR"),
    ],
    ids=["out of memory", "refused"],
)
def test_it_understands_a_refusal(vendor, tmp_path, failure, message):
    sketch, model = relu()

    done, _ = run_session(vendor, VirtualStick(Faults((failure,))), vendor.compile(model), sketch, tmp_path)

    assert message in done.stderr
