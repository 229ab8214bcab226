"""`ncc run` on folders, on models, and on blobs that say nothing of themselves."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import ncc
from ncc.backends.myriad.format import decode, encode
from ncc.backends.myriad.format.description import Description
from tests.folders import ROOT

CAMERAS = ROOT / "tests" / "cases" / "cameras"
CASES = {case["name"]: case for case in json.loads((CAMERAS / "cases.json").read_text())}
PICTURE, EXPECTED = CAMERAS / "detect.png", CASES["detect"]["detections"]


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    path = tmp_path_factory.mktemp("blobs") / "detect.blob"
    ncc.compile(CAMERAS / "detect.onnx", head="auto").save(path)
    return path


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos" / "more").mkdir(parents=True)
    shutil.copy(PICTURE, tmp_path / "photos" / "a.png")
    Image.open(PICTURE).save(tmp_path / "photos" / "more" / "b.bmp")
    return "photos"


def boxes(report):
    return [each["box"] for each in report["detections"]]


def test_a_folder_gives_a_list_and_a_drawing_of_each_picture(detector, photos, run, tmp_path):
    outcome = run("run", detector, "--device", "sim", "--input", photos, "--json", "-o", "drawn/")

    reports = json.loads(outcome.out)
    assert [report["input"] for report in reports] == ["photos/a.png", "photos/more/b.bmp"]
    for report in reports:
        np.testing.assert_allclose(boxes(report), [each["box"] for each in EXPECTED], atol=1)
    assert (tmp_path / "drawn" / "a.png").read_bytes() == (tmp_path / "drawn" / "more" / "b.png").read_bytes()


def test_one_bad_picture_does_not_lose_the_others(detector, photos, run, tmp_path):
    (tmp_path / photos / "0.jpg").write_text("no picture")

    outcome = run("run", detector, "--device", "sim", "--input", photos, "-o", "all.json")

    assert (outcome.status, len(json.loads((tmp_path / "all.json").read_text()))) == (1, 2)
    assert "0.jpg" in outcome.err
    assert "photos/a.png: 4 detections" in outcome.out


@pytest.mark.parametrize(("output", "message"), [("photos", "would overwrite an input"), ("one.png", "several inputs")])
def test_no_picture_is_overwritten(output, message, detector, photos, run, tmp_path):
    outcome = run("run", detector, "--device", "sim", "--input", photos, "-o", output)

    assert (outcome.status, (tmp_path / photos / "a.png").read_bytes()) == (2, PICTURE.read_bytes())
    assert message in outcome.err


def test_the_limits_choose_the_detections(detector, run):
    def count(*words):
        return len(boxes(json.loads(run("run", detector, "--device", "sim", "--input", PICTURE, "--json", *words).out)))

    assert count("--min-score", 0.85) == sum(each["score"] > 0.85 for each in EXPECTED)
    assert count("--max-overlap", 1) == len(EXPECTED) + 1  # the first has a twin
    assert run("run", detector, "--device", "sim", "--input", PICTURE, "--min-score", 50).status == 2


def test_a_model_keeps_its_own_outputs_when_they_are_saved(run, tmp_path):
    run("run", CAMERAS / "detect.onnx", "--device", "sim", "--input", PICTURE, "-o", "out.npz")

    assert list(np.load(tmp_path / "out.npz")) == ["output0"]


def test_a_silent_blob_is_decoded_by_the_names_of_its_ports(detector, run, tmp_path):
    executable, constants = decode(detector.read_bytes())
    weights = [(0, np.frombuffer(constants, np.uint8, executable.constants_bytes))]
    (tmp_path / "silent.blob").write_bytes(encode(executable._replace(description=Description()), weights))
    (tmp_path / "names.txt").write_text("<b>\x1b[31m\nsecond\nthird\n")
    words = ("run", "silent.blob", "--device", "sim", "--input", PICTURE)

    assert "output1_yolov6r2" in run(*words).out
    assert "<b>\\x1b[31m  from (8, 10) to (38, 36)" in run(*words, "--labels", "names.txt").out
    assert "no ssd head" in run(*words, "--head", "ssd").err


def test_decoding_needs_neither_pillow_nor_the_compiler(detector):
    program = f"""
import sys
sys.modules.update(PIL=None, onnx=None, google=None)
import numpy as np
from ncc.runtime import Device, decode_results
with Device.open("sim") as device:
    network = device.load({str(detector)!r})
    frame = np.frombuffer(sys.stdin.buffer.read(), np.uint8).reshape(network.inputs[0].shape)
    print(*(each.name for each in decode_results(network, network.infer(frame)).detections))
"""
    pixels = np.asarray(Image.open(PICTURE)).transpose(2, 0, 1).tobytes()

    done = subprocess.run([sys.executable, "-c", program], input=pixels, capture_output=True, check=True)

    assert done.stdout.decode().split() == [each["name"] for each in EXPECTED]


def test_a_sample_outside_the_ports_range_is_named(detector, photos, run, tmp_path):
    np.save(tmp_path / photos / "loud.npy", np.full(ncc.Blob(detector.read_bytes()).inputs[0].shape, 1e6))

    outcome = run("run", detector, "--device", "sim", "--input", photos)

    assert outcome.status == 1 and "photos/loud.npy: input 'images' holds 1000000" in outcome.err
