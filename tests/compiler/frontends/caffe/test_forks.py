"""Layers that neither Caffe 1.0 nor OpenCV computes, against their definitions in NumPy."""

import numpy as np
import pytest

import ncc
from ncc.compiler.evaluator import evaluate
from tests.compiler.frontends.caffe.models import declared, layer, save
from tests.compiler.frontends.loading import imported
from tests.ncc.models import random, simulate

X = 2 * random(2, 14, 3, 5)
GAIN, SHIFT = random(1, 14, 1, 1), random(1, 14, 1, 1, seed=1)


def regions(anchors, softmax):
    """Each anchor has x, y, width, height, its objectness and then its classes. Only the sizes stay raw."""
    raw = X.reshape(2, anchors, -1, 3, 5)
    squashed = 1 / (1 + np.exp(-raw))
    squashed[:, :, 2:4] = raw[:, :, 2:4]
    if softmax:
        squashed[:, :, 5:] = np.exp(raw[:, :, 5:]) / np.exp(raw[:, :, 5:]).sum(2, keepdims=True)
    return squashed.reshape(X.shape)


CASES = {
    "segnet-bn": ("BN", "bn_param { bn_mode: INFERENCE scale_filler { value: 1 } }", X * GAIN + SHIFT),
    "clip": ("Clip", "clip_param { min: -0.5 max: 1.25 }", np.clip(X, -0.5, 1.25)),
    "grn": ("GRN", "grn_param { bias: 30 }", X / np.sqrt(np.square(X).sum(1, keepdims=True) + 30)),
    "reverse": ("Reverse", "", X[::-1]),
    "reverse-columns": ("Reverse", "reverse_param { axis: -1 }", X[..., ::-1]),
    "yolov2": ("RegionYolo", "region_yolo_param { num: 2 classes: 2 coords: 4 }", regions(2, True).reshape(2, -1)),
    "yolov2-planes": (
        "RegionYolo",
        "region_yolo_param { classes: 9 } flatten_param { axis: 2 }",
        regions(1, True).reshape(2, 14, -1),
    ),
    "yolov3": (
        "RegionYolo",
        "region_yolo_param { num: 6 classes: 2 do_softmax: false mask: 3 mask: 4 anchors: 10 anchors: 14 }",
        regions(2, False),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_graph_and_the_blob_compute_the_definition(tmp_path, case):
    op_type, options, expected = CASES[case]
    weights = {"subject": [GAIN, SHIFT]} if op_type == "BN" else {}
    path = save(tmp_path, declared(*X.shape), layer("subject", op_type, "data", "y", options), **weights)

    np.testing.assert_allclose(evaluate(imported(path), {"data": X})["y"], expected, 1e-5, 1e-6)
    np.testing.assert_allclose(simulate(ncc.compile(path), X)["y"], expected, 4e-3, 4e-3)
