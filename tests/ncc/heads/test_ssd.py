"""Detectors that suppress their own boxes: DepthAI finds in the rewritten outputs what the framework gave."""

from dataclasses import replace

import numpy as np
import pytest

import ncc
from ncc.compiler.builder import Builder
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.formats import load_model, open_model
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.graph import Graph
from ncc.heads.ssd import find_ssd
from ncc.runtime import Device, decode_results
from ncc.runtime.results.ssd import defined_part
from tests.cases.test_detection import CASES, FOLDER, recorded
from tests.ncc.depthai.parser import parse

NAMES = ["one", "two", "three"]


def through_depthai(name, archive, **options):
    """Return what DepthAI and what ncc find on the case's input, and its size. The picture arrives as it is."""
    ((port, pixels),) = recorded(name, "in:").items()
    raw = {
        "input_type": "u8" if pixels.dtype == np.uint8 else "fp16",
        "swap_rb": False,
        "input_shapes": {port: pixels.shape},
    }
    blob = ncc.export(FOLDER / CASES[name]["file"], archive, shaves=6, labels=NAMES, **raw, **options)
    with Device.open("sim") as device:
        outputs = device.load(blob).infer(pixels if pixels.shape[1] == 3 else pixels.transpose(0, 3, 1, 2))
    ours = [each._asdict() for each in decode_results(blob, outputs).detections]
    return parse(archive, outputs)[0], ours, blob.inputs[0].shape[:1:-1]


@pytest.mark.parametrize(("name", "first_label"), [("tf_object_detection_api", 1), ("tf_lite_postprocess", 0)])
def test_four_outputs_become_one_table(name, first_label, tmp_path):
    wanted = recorded(name, "out:")
    if first_label:
        boxes, labels, scores = (wanted[f"detection_{part}"][0] for part in ("boxes", "classes", "scores"))
        options = {}
    else:
        boxes, labels, scores = (wanted[part][0] for part in CASES[name]["rows"])
        options = {"outputs": list(wanted)[::-1], "mean": 0, "scale": 1}
    kept = scores >= 0.5

    theirs, ours, size = through_depthai(name, tmp_path / "m.tar", **options)

    assert kept.any()
    assert [each["name"] for each in ours] == [NAMES[int(label) - first_label] for label in labels[kept]]
    for found in (theirs, ours):
        assert [each["label"] for each in found] == labels[kept].tolist()
        np.testing.assert_allclose([each["score"] for each in found], scores[kept], atol=0.01)
        places = np.clip(np.array([each["box"] for each in found]) / np.tile(size, 2), 0, 1)
        np.testing.assert_allclose(places, boxes[kept][:, [1, 0, 3, 2]].clip(0, 1), atol=0.01)


API = "tf_object_detection_api"


def api_detector(name, change):
    """Return the case's graph with one of its outputs changed."""
    request = ImportRequest(input_shapes={port: pixels.shape for port, pixels in recorded(API, "in:").items()})
    graph = load_model(open_model(FOLDER / CASES[API]["file"]), request).graph
    outputs = (replace(x, value=change(Builder(), x.value)) if x.name == name else x for x in graph.outputs)
    return Graph(graph.inputs, tuple(outputs))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("detection_boxes", lambda b, x: b.concat([x, x], 2)),
        ("detection_boxes", lambda b, x: b.transpose(x, (0, 2, 1))),
        ("detection_scores", lambda b, x: b.slice(x, 1, 0, 1)),
        ("num_detections", lambda b, x: b.concat([x, x], 0)),
    ],
)
def test_the_apis_names_alone_make_no_detector(name, change):
    assert find_ssd(api_detector(name, change)) is None


def test_boxes_in_pixels_become_shares_of_the_picture():
    (pixels,) = recorded(API, "in:").values()
    graph = api_detector("detection_boxes", lambda b, x: b.mul(x, np.tile(np.float32(pixels.shape[1:3]), 2)))

    (table,) = evaluate(find_ssd(graph).graph, recorded(API, "in:")).values()

    wanted = recorded(API, "out:")["detection_boxes"][0]
    np.testing.assert_allclose(table[0, 0, :, 3:], wanted[:, [1, 0, 3, 2]], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "columns"), [("onnx_yolov8_nms", range(6)), ("onnx_yolov7_end2end", [1, 2, 3, 4, 6, 5])]
)
def test_a_yolos_own_suppression_gives_way_to_the_decoders(name, columns, tmp_path):
    (rows,) = recorded(name, "out:").values()
    rows = rows.reshape(-1, rows.shape[-1])[:, columns]
    best = rows[rows[:, 4].argmax()]

    theirs, ours, size = through_depthai(name, tmp_path / "m.tar", scale=1)

    for first in (theirs[0], ours[0]):
        assert (first["label"], first["score"]) == (best[5], pytest.approx(best[4], abs=0.01))
        np.testing.assert_allclose(first["box"], best[:4].clip(0, np.tile(size, 2)), atol=0.5)


def test_what_follows_the_end_of_a_table_is_no_part_of_it():
    table = np.full((1, 1, 4, 7), np.nan, np.float32)
    table[0, 0, 0], table[0, 0, 1, 0] = [0, 1, 0.75, 0, 0, 1, 1], -1

    assert defined_part(table).tolist() == [[0, 1, 0.75, 0, 0, 1, 1]]
    assert defined_part(table[0]).shape == (1, 4, 7)
