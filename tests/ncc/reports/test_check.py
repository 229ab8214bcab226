"""`check` passes sound models, and fails real faults by the name of the layer."""

import json
import re

import numpy as np
import pytest
from PIL import Image

import ncc
from ncc import pipeline
from ncc.runtime import Device
from ncc.runtime.virtual import VirtualStick
from tests.folders import DATA
from tests.ncc import models
from tests.ncc.models import node, random
from tests.onnx_reference import run_onnxruntime
from tests.runtime.standin import attach


def test_the_error_is_the_distance_from_the_framework(convnet):
    inputs = {"image": random(1, 3, 16, 24)}
    found = models.simulate(ncc.compile(convnet), inputs)["last"]

    report = ncc.check(convnet, input=inputs)

    assert (report.passed, report.layers) == (True, ())
    expected = models.distance(found, run_onnxruntime(convnet, inputs)["last"])
    assert report.outputs[0].error == pytest.approx(expected, rel=0.01)


def test_inputs_come_from_an_archive_an_array_a_picture_or_a_seed(run, convnet):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
    Image.fromarray(pixels).save("x.png")
    np.save("x.npy", pixels.transpose(2, 0, 1))
    np.savez("x.npz", image=pixels.transpose(2, 0, 1)[None])

    def outputs(*flags):
        outcome = run("check", convnet, "--target", "oak", "--scale", 255, "--json", *flags)
        assert outcome.status == 0
        return [output | {"input": ""} for output in json.loads(outcome.out)["outputs"]]

    assert outputs("--input", "x.png") == outputs("--input", "x.npy") == outputs("--input", "x.npz") != outputs()
    assert outputs() == outputs()


def test_an_overflow_in_the_middle_is_named_with_its_peak(run, tmp_path):
    model = models.convnet(tmp_path / "m.onnx", gains=(1000, 1000, 1))
    np.savez("x.npz", image=random(1, 3, 16, 24))
    peak = _peak_of(model, "relu1", {"image": random(1, 3, 16, 24)})

    outcome = run("check", model, "--input", "x.npz")
    report = json.loads(run("check", model, "--input", "x.npz", "--json").out)

    assert outcome.status == 3
    assert all(word in outcome.out.splitlines()[0] for word in ("'middle'", "overflows", "65504"))
    assert (report["passed"], report["layers"][0]["kind"]) == (False, "overflow")
    assert report["layers"][0]["peak"] == pytest.approx(peak, rel=1e-3)


def test_a_sum_that_only_its_scaled_weights_overflow_is_named_and_calibration_mends_it(tmp_path):
    weights = {"w": np.full((8, 64, 9, 9), 1 / (64 * 81))}
    model = models.save(tmp_path / "m.onnx", [node("Conv", "y", "x", "w")], {"x": (1, 64, 16, 16)}, weights)
    bright = np.full((1, 64, 16, 16), 60_000, np.float32)

    with pytest.warns(UserWarning, match="beyond which the runtime refuses it"):
        report = ncc.check(model, input=bright)

    assert not report.passed
    assert [(trouble.kind, trouble.layer) for trouble in report.layers] == [("scaling", "y")]
    assert "--calibrate" in str(report)
    assert ncc.check(model, input=bright, calibrate=bright).passed


def _peak_of(path, tensor, inputs):
    model = models.onnx.load(path)
    model.graph.output[0].name = tensor
    return np.abs(run_onnxruntime(model.SerializeToString(), inputs)[tensor]).max()


def test_an_overflow_fails_even_where_the_output_hides_it(tmp_path):
    nodes = [node("Exp", "grow", "x"), node("Tanh", "y", "grow")]

    report = ncc.check(models.save(tmp_path / "m.onnx", nodes, {"x": (1, 4)}), input=np.float32([[0, 1, 2, 20]]))

    assert not report.passed
    assert (report.layers[0].kind, report.layers[0].layer) == ("overflow", "grow")


def test_an_underflow_is_named(tmp_path):
    report = ncc.check(models.convnet(tmp_path / "m.onnx", gains=(1e-3, 1e-5, 100)))

    assert not report.passed
    assert (report.layers[0].kind, report.layers[0].layer) == ("underflow", "middle")


def test_a_cancellation_is_named_as_a_divergence(tmp_path):
    nodes = [node("Add", "lift", "x", "big"), node("Sub", "cancel", "lift", "big"), node("Tanh", "y", "cancel")]
    model = models.save(tmp_path / "m.onnx", nodes, {"x": (1, 64), "big": (1, 64)})

    report = ncc.check(model, input={"x": random(1, 64), "big": np.full((1, 64), 4096.0)})

    assert not report.passed
    assert [(trouble.kind, trouble.layer) for trouble in report.layers] == [("divergence", "cancel")]


@pytest.mark.parametrize("case", ["tf_overflow_folds_away.pb", "onnx_attention_mask.onnx", "tf_embedding_lookup.pb"])
def test_large_numbers_that_do_no_harm_pass(case):
    assert ncc.check(DATA / case).passed


def test_the_seeded_input_takes_its_range_from_the_first_batch_norm(tmp_path):
    nodes = [
        node("BatchNormalization", "norm", "x", "one", "zero", "zero", "variance", epsilon=0.0),
        node("Exp", "y", "norm"),
    ]
    weights = {"one": [1, 1], "zero": [0, 0], "variance": [1e-6, 1e-6]}
    model = models.save(tmp_path / "m.onnx", nodes, {"x": (1, 2, 8, 8)}, weights)

    report = ncc.check(model)

    assert report.passed
    assert re.match(r"a seeded input from -0.00\d+ to 0.00\d+ .*'norm'", report.input)
    assert not ncc.check(model, input=np.ones((1, 2, 8, 8))).passed


def test_a_blob_that_is_five_percent_wrong_fails_with_no_layer_blamed(convnet, tmp_path, monkeypatch):
    other = bytes(ncc.compile(models.convnet(tmp_path / "other.onnx", gains=(1, 1.05, 1))))
    monkeypatch.setattr(pipeline, "emit", lambda plan: other)

    report = ncc.check(convnet)

    assert (report.passed, report.layers) == (False, ())
    assert report.outputs[0].error == pytest.approx(0.05, abs=0.005)
    assert "'last'" in str(report).splitlines()[0]


def test_a_stick_is_used_only_when_it_is_named(run, convnet):
    with attach(VirtualStick()):
        (name,) = Device.names()
        on_stick, by_default = run("check", convnet, "--device", name), run("check", convnet)

    assert (on_stick.status, by_default.status) == (0, 0)
    assert on_stick.out.replace(name, "the simulator") == by_default.out != on_stick.out


def test_a_wrong_input_or_a_blob_is_refused(run, convnet):
    np.savez("x.npz", picture=random(1, 3, 16, 24))
    run("compile", convnet)

    assert run("check", convnet, "--input", "x.npz").status == 1
    assert "is a compiled blob" in run("check", "convnet.blob").err


def test_a_layer_built_from_several_ops_is_judged_by_its_result(tmp_path):
    nodes = [node("Add", "lift", "x", "k"), node("Abs", "size", "lift"), node("Sin", "sine", "size")]

    report = ncc.check(models.save(tmp_path / "m.onnx", nodes, {"x": (1, 64)}, {"k": 3000}), device=None)

    assert [(layer.kind, layer.layer) for layer in report.layers] == [("divergence", "sine")]
    assert report.layers[0].error == pytest.approx(report.outputs[0].rounding_error, rel=0.01)


def test_an_input_of_nan_does_not_pass(convnet):
    with pytest.raises(ncc.InputError, match="'image' holds NaN"):
        ncc.check(convnet, input=np.full((1, 3, 16, 24), np.nan))


def test_bytes_cast_from_floats_may_be_off_by_one(tmp_path):
    nodes = [node("Sigmoid", "unit", "x"), node("Mul", "scaled", "unit", "top"), node("Cast", "bytes", "scaled", to=2)]
    model = models.save(tmp_path / "m.onnx", nodes, {"x": [1, 4000]}, {"top": 255})

    report = ncc.check(model)

    assert report.passed and (report.outputs[0].error, report.outputs[0].largest_difference) == (0, 1)
