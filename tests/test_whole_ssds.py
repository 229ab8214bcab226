"""Four published SSDs, compiled whole. They cannot be kept here, so NCC_FORMATS names their folder."""

import os
from pathlib import Path

import numpy as np
import pytest

import ncc
from ncc.runtime import Device

FOLDER = Path(os.environ.get("NCC_FORMATS", ""))
MODELS = ("ir_face_0004.xml", "ir_pedestrian_0002.xml", "caffe_face_0044.prototxt", "tflite_ssd.tflite")
LEAST_SCORE, TOLERANCE = 0.5, 0.05

pytestmark = [
    pytest.mark.skipif("NCC_FORMATS" not in os.environ, reason="NCC_FORMATS names no folder of models"),
    pytest.mark.filterwarnings("ignore:suppression in"),
]


def detections(outputs):
    """Return rows of label, score and corners, from DetectionOutput's table or TensorFlow Lite's four outputs."""
    if len(outputs) == 1:
        (table,) = (array.reshape(-1, 7) for array in outputs.values())
        return table[np.logical_and.accumulate(table[:, 0] >= 0), 1:]
    boxes, labels, scores, count = (outputs[name][0] for name in sorted(outputs))
    return np.column_stack([labels, scores, boxes])[: int(count)]


def assert_finds_the_recorded_objects(blob, name):
    with np.load((FOLDER / name).with_suffix(".npz")) as arrays:
        inputs, outputs = (
            {key.removeprefix(side): arrays[key] for key in arrays if key.startswith(side)} for side in ("in:", "out:")
        )
    with Device.open("sim") as device:
        found, wanted = detections(device.load(blob).infer(inputs)), detections(outputs)
    for rows, others in ((wanted, found), (found, wanted)):
        strong = rows[rows[:, 1] >= LEAST_SCORE]
        assert len(strong) and np.abs(strong[:, None] - others).max(2).min(1).max() <= TOLERANCE


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
@pytest.mark.parametrize("name", MODELS)
def test_blob_finds_the_frameworks_objects(name, target):
    assert_finds_the_recorded_objects(ncc.compile(FOLDER / name, target=target), name)


def test_intels_blob_finds_them_in_the_simulator(vendor):
    assert_finds_the_recorded_objects(vendor.compile((FOLDER / MODELS[0]).absolute()), MODELS[0])
