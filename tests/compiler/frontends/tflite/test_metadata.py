"""What a TFLite file records of its classes and its picture, and what a head makes of that."""

import io
import json
import zipfile

import flatbuffers
import numpy as np
import pytest

import ncc
from ncc.runtime import Device
from tests.compiler.frontends.tflite.flatbuffer_models import Op, Tensor, constant, model_of

COLOUR = np.uint8([250, 100, 20])
PICTURE = np.broadcast_to(COLOUR, (8, 8, 3))


def classifier(metadata=None, files=None, **codes):
    """Its logits are the colours that it sees."""
    x, logits = Tensor("x", (1, 8, 8, 3), **codes), Tensor("logits")
    ops = [
        Op("MEAN", [x, constant("axes", [1, 2], "int32")], [logits], "ReducerOptions"),
        Op("SOFTMAX", [logits], [Tensor("y")], "SoftmaxOptions", Beta=1),
    ]
    file = io.BytesIO(model_of(ops, metadata=metadata))
    with zipfile.ZipFile(file, "a") as archive:
        for name, text in (files or {}).items():
            archive.writestr(name, text)
    return file.getvalue()


def normalization(mean, deviation):
    b = flatbuffers.Builder()

    def table(fields, kind=0):
        b.StartObject(8)
        b.PrependUint8Slot(0, kind, 0)
        for field, offset in fields.items():
            b.PrependUOffsetTRelativeSlot(field, offset, 0)
        return b.EndObject()

    options = table(dict(enumerate(b.CreateNumpyVector(np.float32(each)) for each in (mean, deviation))))
    inner = table({1: options}, kind=1)
    for field in (4, 2, 3):  # the steps of an input of a subgraph of the model
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(inner)
        inner = table({field: b.EndVector()})
    b.Finish(inner, b"M001")
    return bytes(b.Output())


def classes_of(model, **options):
    with Device.open("sim") as device:
        return sorted(device.load(ncc.compile(model, head="auto", **options)).predict(PICTURE).classes)


def assert_sees(expected, model, **options):
    classes = classes_of(model, **options)
    shares = np.exp(expected - expected.max())
    np.testing.assert_allclose([each.score for each in classes], shares / shares.sum(), atol=3e-3)


@pytest.mark.parametrize(("mean", "deviation"), [([127.5], [127.5]), ([200, 100, 0], [50, 60, 70])])
def test_a_head_feeds_the_picture_as_the_file_says(mean, deviation):
    assert_sees((COLOUR - np.array(mean)) / deviation, classifier(normalization(mean, deviation)))


def test_the_users_scale_comes_first():
    assert_sees(COLOUR / 100, classifier(normalization([0], [255])), scale=100)


def test_codes_are_not_normalised():
    assert_sees(COLOUR / 64, classifier(normalization([128], [128]), dtype="uint8", scales=(1 / 64,), zeros=(0,)))


def test_damaged_metadata_is_left_out():
    whole = normalization([1], [2])
    for metadata in (normalization([0], [0]), normalization([0, 1], [1]), whole[:3], whole[:40], b"\xff" * 40):
        assert ncc.compile(classifier(metadata), head="auto").description.input("x").scale == ()


@pytest.mark.parametrize(
    "files",
    [
        {"labelmap.txt": "cat\r\nsea lion\r\nyak\r\n"},
        {"metadata.json": json.dumps({"names": {0: "cat", 1: "sea lion", 2: "yak"}, "end2end": False})},
        {"temp_meta.txt": "{'stride': 32, 'names': {0: 'cat', 1: 'sea lion', 2: 'yak'}}"},
        {"meta.txt": "[1", "labels.txt": "cat\nsea lion\nyak"},
    ],
)
def test_names_come_from_the_zip_at_the_end(files):
    assert [each.name for each in classes_of(classifier(files=files))] == ["cat", "sea lion", "yak"]


def test_ultralytics_classifier_is_known_by_its_record():
    assert_sees(COLOUR / 255, classifier(normalization([127.5], [127.5]), {"meta.json": '{"task": "classify"}'}))
