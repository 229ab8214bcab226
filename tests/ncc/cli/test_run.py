"""`ncc run` feeds a picture as the blob asks, judged by onnxruntime on pixels that the test prepares."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import ncc
from ncc.backends.myriad.format import decode, encode
from ncc.backends.myriad.format.description import Description
from tests.ncc import models
from tests.ncc.models import distance, node
from tests.onnx_reference import run_onnxruntime

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))
STRETCHED = np.float32(PHOTO.resize((24, 16), Image.Resampling.BILINEAR))
CROPPED = np.float32(ImageOps.fit(PHOTO, (24, 16), Image.Resampling.BILINEAR))
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
NORMALISED = (CROPPED / 255 - MEAN) / STD


def error_of_run(run, model, seen, *flags):
    """Return how far the blob's result for the photograph is from the model's for the pixels `seen`."""
    PHOTO.save("photo.png")
    assert run("run", "convnet.blob", "--input", "photo.png", "--device", "sim", "-o", "out.npy", *flags).status == 0
    expected = run_onnxruntime(model, {"image": np.float32(seen).transpose(2, 0, 1)[None].copy()})["last"]
    return distance(np.load("out.npy"), expected)


@pytest.mark.parametrize(
    ("flags", "seen"),
    [
        ("--scale 255", STRETCHED / 255),
        ("--scale 255 --target oak --swap-rb", STRETCHED / 255),
        ("--scale 255 --swap-rb", STRETCHED[..., ::-1] / 255),
        ("--scale 255 --swap-rb --input-order bgr", STRETCHED / 255),
        ("--scale 255 --target oak --input-order bgr --resize crop", CROPPED[..., ::-1] / 255),
        ("--preprocess imagenet", NORMALISED),
        ("--preprocess ImageNet --target oak", NORMALISED),
        ("--preprocess imagenet --input-order bgr --input-layout interleaved", NORMALISED),
        ("--preprocess imagenet --swap-rb", NORMALISED),
        ("--preprocess inception --resize stretch --scale 100", (STRETCHED - 127.5) / 100),
        ("--preprocess caffe --input-order rgb", CROPPED[..., ::-1] - [103.939, 116.779, 123.68]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_model_sees_the_picture_as_it_was_trained_to(run, convnet, flags, seen):
    assert run("compile", convnet, *flags.split()).err == ""

    assert error_of_run(run, convnet, seen) < 0.005


@pytest.mark.parametrize(
    ("config", "seen"),
    [
        ({"do_normalize": True, "image_mean": MEAN, "image_std": STD, "size": 224, "crop_pct": 0.875}, NORMALISED),
        ({"image_mean": MEAN, "image_std": STD, "do_center_crop": True, "size": {"shortest_edge": 9}}, NORMALISED),
        ({"image_mean": [0.5] * 3, "image_std": 0.5, "size": {"height": 9, "width": 9}}, STRETCHED / 127.5 - 1),
        ({"do_normalize": False, "image_mean": MEAN, "rescale_factor": 0.01}, STRETCHED / 100),
        ({"do_resize": True, "do_flip_channel_order": True, "do_center_crop": True}, CROPPED[..., ::-1] / 255),
        ({"rescale_factor": 1 / 127.5, "rescale_offset": True}, STRETCHED / 127.5 - 1),
    ],
    ids=["ResNet", "CLIP", "ViT", "no normalising", "MobileViT", "an offset"],
)
def test_a_hugging_face_processor_sets_it_all(run, convnet, tmp_path, config, seen):
    Path("preprocessor_config.json").write_text(json.dumps(config), encoding="utf-16" if "size" in config else "utf-8")

    assert run("compile", convnet, "--preprocess", tmp_path).status == 0

    assert error_of_run(run, convnet, seen) < 0.005
    assert tmp_path.name.encode() not in Path("convnet.blob").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "imagenet, inception"),
        ("<html>", "not JSON"),
        ('{"architectures": ["ResNet"]}', "image processor"),
        ('{"image_mean": [0.5]}', "no image_std"),
        ('{"image_mean": "grey", "image_std": 1}', "image_mean must hold numbers"),
        ('{"image_mean": 0, "image_std": 0}', "is 0"),
    ],
)
def test_a_wrong_processor_is_named(run, convnet, content, message):
    if content:
        Path("config.json").write_text(content)

    outcome = run("compile", convnet, "--preprocess", "config.json")

    assert outcome.status in (1, 2) and "config.json" in outcome.err and message in outcome.err


def test_a_preset_suits_a_grey_camera_and_needs_a_picture(tmp_path):
    grey = models.save(tmp_path / "grey.onnx", [node("Relu", "y", "x")], {"x": (1, 1, 8, 8)})

    said = ncc.compile(grey, preprocess="yolo", target="oak").description.inputs["x"]

    assert (said.order, said.swap_rb, said.scale, said.resize) == (None, False, (255,), "letterbox")
    with pytest.raises(ncc.ModelError, match="--preprocess needs a picture"):
        ncc.compile(models.dense(tmp_path / "dense.onnx"), preprocess="yolo")


def test_another_compilers_blob_takes_the_flags_and_the_run_says_how_it_fed(run, convnet):
    executable, constants = decode(bytes(ncc.compile(convnet, scale=255)))
    weights = np.frombuffer(constants[: executable.constants_bytes], np.uint8)
    Path("convnet.blob").write_bytes(encode(executable._replace(description=Description()), [(0, weights)]))

    assert error_of_run(run, convnet, STRETCHED / 255) < 0.005
    assert error_of_run(run, convnet, CROPPED[..., ::-1] / 255, "--input-order", "bgr", "--resize", "crop") < 0.005
    said = run("run", "convnet.blob", "--input", "photo.png", "--device", "sim", "--input-order", "bgr").err
    assert "fed photo.png as BGR from 0 to 255, stretched from 40x40 to 24x16" in said
    assert "does not describe itself" in run("inspect", "convnet.blob").out


def test_compile_and_inspect_say_what_the_blob_takes(run, convnet):
    assumed = run("compile", convnet, "--swap-rb").out
    camera = run("compile", convnet, "--swap-rb", "--target", "oak", "--mean", "1,2,3", "--scale", 255).out
    inspected = run("inspect", "convnet.blob").out

    assert "takes RGB" in assumed and "--input-order bgr" in assumed and "--input-order" not in camera
    for text in (camera, inspected):
        assert "'image' takes BGR pictures, stretched" in text
        assert "the model sees (x - [1, 2, 3]) / 255, where x is the input with red and blue swapped" in text
    assert json.loads(run("inspect", "convnet.blob", "--json").out)["description"]["target"] == "oak"


@pytest.mark.parametrize(
    ("flags", "right"),
    [
        (
            "--mean 0.485,0.456,0.406 --scale 0.229,0.224,0.225",
            "--mean 123.675,116.28,103.53 --scale 58.395,57.12,57.375",
        ),
        ("--mean 0.5", "--mean 127.5 --scale 255"),
        ("--mean 0.5 --scale 255", "--mean 127.5 --scale 255"),
        ("--mean 127.5 --scale 0.0078125", "--mean 127.5 --scale 128"),
    ],
)
def test_constants_that_are_not_meant_for_bytes_get_the_right_ones(run, convnet, flags, right):
    PHOTO.save("photo.png")

    assert f"compile with {right}\n" in run("compile", convnet, "--input-type", "u8", *flags.split()).err
    assert run("compile", convnet, "--input-type", "u8", *right.split()).err == ""
    assert run("compile", convnet, *flags.split()).err == ""
    assert right in run("run", "convnet.blob", "--input", "photo.png", "--device", "sim").err


def test_outputs_are_float32_so_that_areas_are_finite(tmp_path):
    model = models.save(tmp_path / "m.onnx", [node("Relu", "sides", "x")], {"x": (1, 2)})

    width, height = models.simulate(ncc.compile(model), [[640, 480]])["sides"][0]

    assert width * height == 307200


def test_a_mask_of_0_and_255_is_false_and_true(tmp_path):
    path = models.save(tmp_path / "m.onnx", [node("Cast", "y", "mask", to=1)], {"mask": (3,)})
    model = models.onnx.load(path)
    model.graph.input[0].type.tensor_type.elem_type = models.TensorProto.BOOL
    models.onnx.save(model, path)

    assert models.simulate(ncc.compile(path), np.uint8([255, 0, 1]))["y"].tolist() == [1, 0, 1]


def test_the_suffix_chooses_the_form_of_the_file(run, tmp_path):
    run("compile", models.save(tmp_path / "m.onnx", [node("Reciprocal", "y", "x")], {"x": (2, 2)}))
    np.save("x.npy", [[2, 4], [0, 0.5]])
    words = ["run", "m.blob", "--input", "x.npy", "--device", "sim"]
    expected = [[0.5, 0.25], [np.inf, 2]]

    outcomes = [run(*words, "-o", f"out.{suffix}", "--json") for suffix in ("npz", "NPY", "csv", "json")]

    assert np.load("out.npz")["y"].tolist() == np.load("out.NPY").tolist() == expected
    assert np.loadtxt("out.csv", delimiter=",").tolist() == expected
    report = json.loads(outcomes[0].out)
    assert report == json.loads(Path("out.json").read_text())
    assert (report["finite"], report["outputs"][0]["values"]) == (False, [[0.5, 0.25], [None, 2]])
    assert "output 'y' is not finite: 1 of 4" in outcomes[0].err
    assert run(*words, "-o", "out.mat").status == run(*words, "--input", "x.npy", "-o", "two.npz").status == 2
