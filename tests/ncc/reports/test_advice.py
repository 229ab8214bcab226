"""`estimate`'s advice is combined, holds on its target, and gives what it promises when it is followed."""

import json
import re

import pytest

import ncc
from tests.ncc import models
from tests.ncc.models import node, random


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return models.wide_skip(tmp_path_factory.mktemp("models") / "wide.onnx")


@pytest.fixture(scope="module")
def thin(tmp_path_factory):
    """A large picture and little work, so that USB sets the rate."""
    nodes = [node("Conv", "y", "image", "w", strides=[8, 8])]
    path = tmp_path_factory.mktemp("models") / "thin.onnx"
    return models.save(path, nodes, {"image": (1, 3, 512, 512)}, {"w": random(4, 3, 1, 1)})


def estimated(run, *words):
    outcome = run("estimate", *words, "--json")
    return outcome.status, json.loads(outcome.out)


@pytest.mark.parametrize(
    ("model", "flags", "gain", "first"),
    [
        ("thin", [], 1.2, "--input-type"),
        ("thin", ["-is", 512, 512], 2.5, "--input-type"),
        ("wide", ["--shaves", 1], 1.5, "--shaves"),
        ("wide", ["--target", "oak", "--shaves", 2], 6, "--"),
        ("wide", ["--target", "ncs"], 2, "--"),
    ],
    ids=str,
)
def test_every_suggestion_reaches_the_rate(run, request, model, flags, gain, first):
    words = [request.getfixturevalue(model), *flags]
    wanted = round(gain * estimated(run, *words)[1]["fps"], 1)

    status, report = estimated(run, *words, "--fps", wanted)

    assert (status, report["fits"], report["fast_enough"]) == (3, True, False)
    assert report["verdict"].startswith("Too slow") and f"({1 - report['fps'] / wanted:.1%}) short" in report["verdict"]
    assert report["suggestions"][0]["flags"][0].startswith(first)
    for suggestion in report["suggestions"]:
        status, again = estimated(run, *words, "--fps", wanted, *suggestion["flags"])
        assert (status, again["fps"], again["ddr"]["used_bytes"]) == (0, suggestion["fps"], suggestion["used_bytes"])


def test_a_rate_that_is_reached_or_out_of_reach(run, convnet):
    reached, beyond = ncc.estimate(convnet, fps=1), ncc.estimate(convnet, fps=1e6)

    assert (reached.fast_enough, reached.suggestions) == (True, ()) and "reaches the 1 wanted" in reached.verdict
    assert [each.flags for each in beyond.suggestions] == [()] and "USB" in beyond.suggestions[0].text
    assert "What would reach" in beyond.to_html()
    assert [run("estimate", convnet, "--fps", fps).status for fps in ("0", "nan", "fast")] == [2, 2, 2]


def test_the_largest_input_is_also_sought_with_the_other_advice(wide):
    memory = ncc.estimate(wide).ddr.used_bytes // 4

    combined, alone, _ = ncc.estimate(wide, memory=memory).suggestions

    assert combined.options["streams"] == 1 and [*alone.options] == ["input_shapes"]
    assert combined.options["input_shapes"]["image"] > alone.options["input_shapes"]["image"]
    assert ncc.estimate(wide, memory=memory, **combined.options).fits


def test_advice_for_a_camera_holds_on_a_camera(run, wide):
    memory = ncc.estimate(wide, target="oak").ddr.used_bytes * 2 // 3

    advice = ncc.estimate(wide, target="oak", memory=memory).suggestions

    assert advice[0].flags == ("--streams", "1") and "setNumInferenceThreads(1)" in advice[0].text
    assert not any("--input-type" in each.flags for each in advice)
    for command in ("compile", "estimate"):
        assert "setNumInferenceThreads(1)" in run(command, wide, "--target", "oak", "--streams", 1).out


def test_a_cameras_frames_cost_no_usb_time(thin):
    stick, camera = ncc.estimate(thin, input_type="u8"), ncc.estimate(thin, target="oak")

    assert stick.usb_ms > 1 and (camera.usb_ms, camera.latency_ms) == (0, camera.device_ms)
    assert camera.bound != "USB"


def test_a_blob_is_estimated_for_the_target_and_streams_that_it_names(wide):
    of_model = ncc.estimate(wide, target="oak", streams=1)
    blob = ncc.compile(wide, target="oak", streams=1)

    of_blob = ncc.estimate(blob)

    assert (of_blob.ddr, of_blob.fps) == (of_model.ddr, pytest.approx(of_model.fps))
    assert ncc.estimate(blob, target="ncs2", streams=2).target.name == "ncs2"


def test_the_layer_tables_show_shapes_and_kernels(tmp_path):
    nodes = [
        node("Conv", "first", "image", "w", strides=[2, 2], pads=[1, 2, 1, 2]),
        node("Relu", "relu", "first"),
        node("Softmax", "spread", "relu", axis=1),
    ]
    model = models.save(tmp_path / "m.onnx", nodes, {"image": (1, 16, 32, 48)}, {"w": random(8, 16, 3, 5)})

    report = ncc.estimate(model)

    forms = {layer.name: (layer.shape, layer.kernel, layer.strides) for layer in report.layers}
    assert (forms["first"], forms["spread"]) == (((1, 8, 16, 24), (3, 5), (2, 2)), ((1, 8, 16, 24), (), ()))
    for text in (str(report), report.to_html()):
        assert re.search(r"(?s)1x8x16x24.{1,60}3x5/2", text)
    assert (3, 5) in [layer.kernel for layer in ncc.estimate(ncc.compile(model)).layers]
