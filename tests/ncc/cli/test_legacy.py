"""`mvNCCompile`, `mvNCCheck` and `mvNCProfile`."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ncc
from ncc.backends.myriad.format import read_outline
from ncc.cli.legacy import check_main, compile_main, profile_main
from ncc.cli.legacy_input import prepare_inputs
from ncc.runtime import Device, Port
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.virtual import VirtualStick
from tests.folders import DATA
from tests.runtime.simulator.sketch import Sketch
from tests.runtime.standin import attach

UPSAMPLE = str(DATA / "tf_upsample_concat.pb")
CLASSIFIER = str(DATA / "tf_flatten_dense.pb")
COLOUR = (200, 100, 50)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(DEADLINES, "settling", 0.05)


@pytest.fixture
def picture():
    Image.new("RGB", (9, 5), COLOUR).save("picture.png")
    return "picture.png"


@pytest.fixture
def brightest_channel():
    sketch = Sketch("channels")
    means = sketch.op("GlobalAveragePool", sketch.input([1, 3, 4, 4]))
    Path("channels.onnx").write_bytes(sketch.model(sketch.op("Flatten", means)))
    return "channels.onnx"


def header():
    return read_outline(Path("graph").read_bytes()).header


@pytest.mark.parametrize(
    "words",
    [
        [UPSAMPLE, "-in", "import/Placeholder", "-on", "import/Reshape_2"],
        ["-s", "12", "-in=Placeholder", "-on=Reshape_2", UPSAMPLE, "--target", "ncs"],
    ],
)
def test_compile_writes_a_correct_graph(words):
    assert compile_main(words) == 0

    with np.load(DATA / "tf_upsample_concat.npz") as arrays, Device.open("sim") as device:
        expected = arrays["out:Reshape_2"]
        found = device.load("graph").infer(arrays["in:Placeholder"])["Reshape_2"]
    np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("flags", "shaves", "has_engine", "said"),
    [
        ([], 1, True, "NCS2"),
        (["-s", "12", "--ma2480"], 7, True, "7 of the 12 SHAVEs"),
        (["-s", "4", "--new-parser"], 4, True, "NCS2"),
        (["-s", "12", "--target", "ncs"], 12, False, "Myriad 2"),
        (["--target", "ncs"], 1, False, "Myriad 2"),
    ],
)
def test_compile_says_what_it_targets(capsys, flags, shaves, has_engine, said):
    assert compile_main([CLASSIFIER, *flags]) == 0

    assert (header().shaves, header().has_engine_stage) == (shaves, has_engine)
    assert said in capsys.readouterr().err


def test_the_usual_12_shaves_cost_no_throughput():
    rates = []
    for shaves in ("1", "7", "12"):
        assert compile_main([UPSAMPLE, "-s", shaves]) == 0
        rates.append(ncc.estimate("graph"))

    assert rates[0].fps <= rates[1].fps == rates[2].fps
    assert rates[2].target.streams == 2


def test_a_metric_without_a_class_takes_that_of_float32(capsys):
    sketch = Sketch("near tie")
    scores = sketch.op("Add", sketch.input([1, 2]), np.array([8192, 8193.5], np.float32))
    Path("tie.onnx").write_bytes(sketch.model(scores))

    assert [check_main(["tie.onnx", "-metric", metric]) for metric in ("top1", "top5")] == [3, 0]
    assert "Expected class 1 first" in capsys.readouterr().out


def test_the_input_size_is_width_first():
    assert compile_main([str(DATA / "onnx_dynamic_size_missing.onnx"), "-is", "24", "16", "-o", "my.graph"]) == 0

    assert read_outline(Path("my.graph").read_bytes()).inputs[0].shape[2:] == (16, 24)


@pytest.mark.parametrize(
    ("main", "flags"),
    [
        (compile_main, ["-ec"]),
        (compile_main, ["--tf-ssd-config", "ssd.config"]),
        (compile_main, ["--accuracy_adjust=ALL:256"]),
        (compile_main, ["--ma2480", "--target", "ncs"]),
        (compile_main, ["-i", "cat.jpg"]),
        (check_main, ["-o", "graph"]),
        (check_main, ["-cs", "0,1,1"]),
        (check_main, ["-M", "1,2"]),
        (check_main, ["-id", "1000"]),
        (profile_main, ["-S", "255"]),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_by_name(capsys, tmp_path, main, flags):
    assert main([CLASSIFIER, *flags]) == 2

    assert f"error: {flags[0].partition('=')[0]} " in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_caffe_model_is_recognised(capsys):
    Path("deploy.prototxt").write_text('name: "net"\nlayer {\n  name: "data"\n  type: "Input"\n}\n')

    assert compile_main(["deploy.prototxt"]) == 1
    assert "Caffe" in capsys.readouterr().err


def test_check_says_where_it_ran(capsys):
    stick = VirtualStick()
    with attach(stick):
        assert check_main([CLASSIFIER]) == 0
        assert re.search(r"(?s)on the simulator.*Result: Pass", capsys.readouterr().out)
        assert not stick.record.commands

        assert check_main([CLASSIFIER, "--device", "1.5-ma2480"]) == 0
        assert stick.record.phases["RESULT"] == 1


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["-id", "2"], 0),
        (["-id", "0"], 3),
        (["-id", "0", "-cs", "0,1,2"], 0),
        (["-id", "1", "-M", "1,0,1"], 0),
        (["-id", "2", "-metric", "top1"], 0),
        (["-id", "0", "-metric", "top1"], 3),
        (["-id", "0", "-metric=top5"], 0),
        (["-metric", "top1"], 0),
    ],
)
def test_check_compares_the_top_class(capsys, picture, brightest_channel, flags, status):
    assert check_main([brightest_channel, "-i", picture, *flags]) == status

    assert capsys.readouterr().out.endswith("Result: Fail\n" if status else "Result: Pass\n")


@pytest.mark.parametrize(("shape", "layout"), [((1, 4, 6, 3), "NHWC"), ((1, 3, 4, 6), "NCHW")])
@pytest.mark.parametrize(
    ("scale", "order", "mean", "expected"),
    [
        (None, None, None, [50 / 255, 100 / 255, 200 / 255]),
        (255, None, "110", [-60, -10, 90]),
        (2, "0,1,2", "1", [145 / 255, -55 / 255, -155 / 255]),
        (255, None, "mean.npy", [49, 98, 197]),
    ],
)
def test_a_picture_is_scaled_reordered_and_centred(picture, shape, layout, scale, order, mean, expected):
    np.save("mean.npy", np.broadcast_to(np.reshape([1.0, 2.0, 3.0], (3, 1, 1)), (3, 8, 8)))

    inputs = prepare_inputs([Port("x", shape, np.dtype(np.float16), layout)], picture, scale, order, mean)

    pixels = np.moveaxis(inputs["x"], layout.index("C"), -1).reshape(-1, 3)
    np.testing.assert_allclose(pixels, [expected] * 24, rtol=1e-5)


@pytest.mark.parametrize("content", [None, b"", b"\x93NUMPY\x01\x00garbage"])
def test_a_bad_mean_file_is_named(capsys, content):
    if content is not None:
        Path("mean.npy").write_bytes(content)

    assert check_main([CLASSIFIER, "-M", "mean.npy"]) == 1
    assert "-M mean.npy" in capsys.readouterr().err


def profile_of(capsys, words):
    assert profile_main(words) == 0
    title, heading, *rows, total = capsys.readouterr().out.splitlines()
    assert title.startswith("Detailed Per Layer Profile") and "Total inference time" in total
    assert re.split(r"\s\s+", heading.strip()) == ["#", "Name", "MFLOPs", "Bandwidth MB/s", "time(ms)"]
    return title, [row.split() for row in rows], float(total.split()[-1])


def test_profile_estimates_each_layer(capsys):
    sketch = Sketch("profile")
    Path("conv.onnx").write_bytes(sketch.model(sketch.conv(sketch.input([1, 10, 12, 12]), 10, 50)))

    title, rows, total_ms = profile_of(capsys, ["conv.onnx", "-s", "12"])

    assert "not measured" in title
    assert sum(float(row[2]) for row in rows) == 2 * (10 * 10 * 50) * (3 * 3 * 10) / 1e6
    assert total_ms == pytest.approx(sum(float(row[-1]) for row in rows), abs=0.002)
    assert "conv.onnx" in Path("output_report.html").read_text()


def test_profile_measures_on_a_stick(capsys):
    assert compile_main([CLASSIFIER]) == 0
    capsys.readouterr()
    with attach(VirtualStick()):
        title, rows, total_ms = profile_of(capsys, [CLASSIFIER, "--device", "1.5-ma2480"])

    assert "measured on 1.5-ma2480" in title
    assert total_ms == sum(float(row[-1]) for row in rows) == sum(0.25 * (n + 1) for n in range(header().stage_count))
