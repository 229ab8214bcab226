"""Random YOLOs: what DepthAI and ncc decode from the rewritten head is what onnxruntime gives."""

import json
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from PIL import Image

import ncc
from ncc.compiler.frontends.formats import load_model, open_model
from ncc.compiler.frontends.openvino.document import metadata_of
from ncc.compiler.frontends.request import ImportRequest
from ncc.heads import find_head
from ncc.runtime import Device
from tests.folders import ROOT
from tests.ncc.depthai.parser import parse
from tests.ncc.heads.yolos import Yolo, blocks
from tests.onnx_reference import run_onnxruntime

CAMERAS = ROOT / "tests" / "cases" / "cameras"


def drawn(seed):
    random = np.random.default_rng(seed)
    return Yolo(
        ("distances", "v5", "distances", "v3", "distances", "v6")[seed % 6],
        size=[(128, 64), (64, 128), (128, 128)][random.integers(3)],
        strides=[(8, 16, 32), (16, 32), (8, 16, 32, 64), (4, 8, 16), (16,)][random.integers(5)],
        classes=int(random.choice([1, 2, 4, 7, 32, 64])),
        bins=int(random.choice([1, 8, 16, 17])),
        anchors=int(random.integers(1, 5)),
        corners=bool(random.integers(2)),
        fractions=bool(random.integers(2)),
        rows_first=bool(random.integers(2)),
        divides=bool(random.integers(2)),
        seed=seed,
    )


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def assert_among(found, boxes, scores):
    """Each detection is one of the model's boxes with its score, and the best of those is not missing."""
    for label, score, box in found:
        same = (np.abs(boxes - box).max(1) <= 1) & (np.abs(scores[:, label] - score) <= 0.01)
        assert same.any(), (label, score, box)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
    assert max(score for _, score, _ in found) == pytest.approx(scores[has_area].max(), abs=0.01)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_yolo_decodes_to_its_own_boxes(seed, tmp_path):
    yolo = drawn(seed)
    model, picture, archive = yolo.model(), blocks(yolo.size, seed), tmp_path / "model.tar"
    pixels = picture.transpose(2, 0, 1)[None].astype(np.float32) / (1 if yolo.divides else 255)
    boxes, scores = yolo.table(run_onnxruntime(model, {"images": pixels}))

    ncc.export(saved(model, tmp_path), archive, shaves=6)
    with Device.open("sim") as device:
        network = device.load(archive)
        ours = network.predict(picture, min_score=0.2).detections
        outputs = network.infer(picture[..., ::-1].transpose(2, 0, 1))

    assert_among([(each.label, each.score, each.box) for each in ours], boxes, scores)
    if scores.max() > 0.55:
        assert_among(
            [(each["label"], each["score"], each["box"]) for each in parse(archive, outputs)[0]], boxes, scores
        )


@pytest.mark.parametrize("family", ["distances", "v5"])
@pytest.mark.parametrize("head", ["auto", "yolo"])
def test_a_head_that_decodes_otherwise_is_refused(family, head, tmp_path):
    with pytest.raises(ncc.ModelError, match="'output0' is built like a YOLO's, but no form"):
        ncc.compile(saved(Yolo(family, middle=0.0).model(), tmp_path), head=head)


def test_a_plain_blob_keeps_the_models_outputs():
    blob = ncc.compile(CAMERAS / "detect.onnx", target="oak")

    assert [port.name for port in blob.outputs] == ["output0"]
    assert (blob.description.head, blob.description.input("images").scale) == ({}, ())


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("detect", {}, ("rgb", False, (255,), "letterbox")),
        ("detect", {"target": "oak"}, ("bgr", True, (255,), "letterbox")),
        ("detect", {"target": "oak", "scale": 2, "resize": "crop"}, ("bgr", True, (2,), "crop")),
        ("detect", {"target": "oak", "input_order": "rgb"}, ("rgb", False, (255,), "letterbox")),
        ("detect", {"preprocess": "caffe"}, ("bgr", False, (), "crop")),
        ("undecoded", {"target": "oak"}, ("bgr", False, (), "letterbox")),
        ("undecoded", {"target": "oak", "swap_rb": True}, ("bgr", True, (), "letterbox")),
    ],
)
def test_options_override_the_familys_preprocessing(file, options, expected):
    said = ncc.compile(CAMERAS / f"{file}.onnx", head="auto", **options).description.input("images")

    assert (said.order, said.swap_rb, said.scale, said.resize) == expected


@pytest.mark.parametrize(
    ("settings", "order", "scale"),
    [
        ('<scale_values value="()"/><reverse_input_channels value="False"/>', "rgb", (255,)),
        ('<scale value="255.0"/><reverse_input_channels value="True"/>', "bgr", ()),
    ],
)
def test_what_an_irs_converter_built_in_is_not_done_twice(settings, order, scale):
    net = ElementTree.fromstring(f"<net><meta_data><cli_parameters>{settings}</cli_parameters></meta_data></net>")
    graph = load_model(open_model(CAMERAS / "detect.onnx"), ImportRequest()).graph

    habits = find_head(graph, metadata_of(net), "auto", ()).habits

    assert (habits.order, habits.scale) == (order, scale)


def test_an_end_to_end_head_is_not_suppressed_again(tmp_path):
    picture = np.asarray(Image.open(CAMERAS / "top_k.png"))
    pixels = picture.transpose(2, 0, 1)[None].astype(np.float32) / 255
    rows = run_onnxruntime(CAMERAS / "top_k.onnx", {"images": pixels})["output0"][0]
    rows = rows[rows[:, 4] > 0.5]

    blob = ncc.export(CAMERAS / "top_k.onnx", tmp_path / "m.tar", shaves=6)
    with Device.open("sim") as device:
        found, _ = parse(tmp_path / "m.tar", device.load(blob).infer(picture[..., ::-1].transpose(2, 0, 1)))

    assert [port.name for port in blob.outputs] == [f"output{level}_yolov10" for level in (1, 2, 3)]
    assert blob.description.head["metadata"]["iou_threshold"] == 1
    assert [each["label"] for each in found] == rows[:, 5].tolist()
    np.testing.assert_allclose([each["box"] for each in found], rows[:, :4], atol=1)


def test_depthai_2_gets_the_anchors_that_only_the_graph_holds(run):
    outcome = run("compile", CAMERAS / "anchors.onnx", "--target", "oak", "--head", "yolo")

    calls = dict(line.strip(" )").split("(") for line in outcome.out.splitlines() if line.startswith("  set"))
    assert json.loads(calls["setAnchors"])[:6] == [10, 13, 16, 30, 33, 23]
    assert json.loads(calls["setAnchorMasks"]) == {"side16": [0, 1, 2], "side8": [3, 4, 5], "side4": [6, 7, 8]}
    assert (calls["setNumClasses"], calls["setCoordinateSize"]) == ("3", "4")
