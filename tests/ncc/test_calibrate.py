"""`--calibrate` makes networks right that leave fp16's range, and refuses by name those that it cannot."""

import numpy as np
import pytest
from PIL import Image

import ncc
from ncc.compiling import compile_model
from ncc.options import Options
from tests.ncc import models
from tests.ncc.models import node, random
from tests.onnx_reference import run_onnxruntime

SHAPE = (1, 3, 16, 24)


def peaking(path, activation, *constants):
    """A layer that peaks near 100,000 on inputs of deviation 100, and an activation that no gain passes for free."""
    nodes = [
        node("Conv", "loud", "image", "w0", pads=[1] * 4),
        node(activation, "curve", "loud", *constants),
        node("Add", "join", "curve", "loud"),
        node("Conv", "last", "join", "w1"),
    ]
    weights = {"w0": random(8, 3, 3, 3) * 50, "w1": random(2, 8, 1, 1) / 100, "low": -9e4, "high": 7e4}
    return models.save(path, nodes, {"image": SHAPE}, weights)


def error(model, inputs, **options):
    expected = next(iter(run_onnxruntime(model, inputs).values()))
    return models.distance(next(iter(models.simulate(ncc.compile(model, **options), inputs).values())), expected)


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
@pytest.mark.parametrize("activation", ["Relu", "Elu", "Softplus", "Tanh", "Softmax", "Clip low high"])
def test_another_sample_makes_an_overflowing_network_right(tmp_path, activation, target):
    model, inputs = peaking(tmp_path / "m.onnx", *activation.split()), {"image": random(*SHAPE) * 100}
    assert error(model, inputs, target=target, calibrate=random(*SHAPE, seed=1) * 100) < 2e-3


def test_the_largest_of_several_samples_sets_the_range(tmp_path):
    model, inputs = models.convnet(tmp_path / "m.onnx"), {"image": random(*SHAPE) * 5000}
    assert error(model, inputs, calibrate=[random(*SHAPE), inputs, random(*SHAPE)]) < 2e-3


def test_pictures_arrays_archives_and_folders_are_read_alike(run, tmp_path):
    model = models.convnet(tmp_path / "m.onnx", gains=(10, 1, 1))
    pixels = np.random.default_rng(0).integers(0, 4, (16, 24, 3), np.uint8)
    (tmp_path / "folder").mkdir()
    Image.fromarray(pixels).save(tmp_path / "folder" / "x.png")
    np.save("x.npy", pixels.transpose(2, 0, 1))
    np.savez("x.npz", image=pixels.transpose(2, 0, 1)[None])

    def blob(*samples):
        flags = [word for sample in samples for word in ("--calibrate", sample)]
        assert run("compile", model, "-o", "m.blob", *flags).status == 0
        return (tmp_path / "m.blob").read_bytes()

    assert blob("folder/x.png") == blob("x.npy") == blob("x.npz") == blob("folder", "x.npy") != blob()


def test_progress_counts_the_samples(tmp_path):
    steps = []
    options = Options.of({"calibrate": [random(*SHAPE), random(*SHAPE, seed=1)]})
    compile_model(models.convnet(tmp_path / "m.onnx"), options, steps.append)
    assert [step for step in steps if "Calibrating" in step][:2] == [f"Calibrating: sample {n} of 2" for n in (1, 2)]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Exp", "grow", "x"), node("Sin", "y", "grow")], "'grow' .*reaches"),
        ([node("Mul", "y", "x", "x"), node("Mul", "cube", "y", "y")], "'cube' .*output, which reaches 1.6e\\+05"),
        ([node("Mul", "y", "x", "tiny")], "'y' .*output, which stays under 2e-08"),
        (
            [node("Div", "big", "x", "tiny"), node("Floor", "whole", "big"), node("Less", "y", "whole", "bound")],
            "'big' .*reaches 2e\\+10",
        ),
    ],
    ids=["inside", "large output", "small output", "saturated bound"],
)
def test_what_nothing_helps_is_refused_by_name(tmp_path, nodes, words):
    model = models.save(tmp_path / "m.onnx", nodes, {"x": (1, 4)}, {"tiny": 1e-9, "bound": 1.5e9})
    with pytest.raises(ncc.UnsupportedError, match=words):
        ncc.compile(model, calibrate=np.float32([[0, 1, 2, 20]]))


@pytest.mark.parametrize("samples", [None, np.float32([[0, 1, 2, 20]])], ids=["no sample", "one sample"])
def test_a_comparison_with_a_bound_past_fp16_is_right(tmp_path, samples):
    nodes = [node("Div", "big", "x", "tiny"), node("Less", "y", "big", "bound")]
    model = models.save(tmp_path / "m.onnx", nodes, {"x": (1, 4)}, {"tiny": 1e-9, "bound": 1.5e9})
    found = models.simulate(ncc.compile(model, calibrate=samples), {"x": np.float32([[0, 1, 2, 20]])})
    assert found["y"].tolist() == [[1, 1, 0, 0]]


def test_an_overflow_that_no_output_feels_is_not_refused(tmp_path):
    model = models.save(tmp_path / "m.onnx", [node("Exp", "grow", "x"), node("Tanh", "y", "grow")], {"x": (1, 4)})
    inputs = {"x": np.float32([[0, 1, -2, 20]])}
    assert error(model, inputs, calibrate=inputs) < 1e-3


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        (np.zeros(SHAPE), "only zeros"),
        (np.full(SHAPE, np.nan), "NaN"),
        (np.ones((1, 3, 5, 5)), "shape"),
        (np.full(SHAPE, 1e6), "'image'.*this input reaches 1e\\+06"),
        ("missing.png", "missing.png"),
        ([], "empty"),
    ],
    ids=["zeros", "nan", "shape", "too large", "missing", "none"],
)
def test_a_bad_sample_is_a_clear_error(tmp_path, sample, words):
    with pytest.raises(ncc.NccError, match=words):
        ncc.compile(models.convnet(tmp_path / "m.onnx"), calibrate=sample)
