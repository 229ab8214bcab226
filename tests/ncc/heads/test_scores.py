"""Classifiers and semantic segmentation, against onnxruntime."""

import numpy as np
import onnx
import pytest

import ncc
from ncc.runtime import Device
from tests.ncc.heads.yolos import Sketch, blocks
from tests.onnx_reference import run_onnxruntime

SIZE = (64, 32)
PICTURE = blocks(SIZE)


def predicted(build, folder, metadata=None, **options):
    """Return the results, or None if no head is found, and the model's own output."""
    s = Sketch(1)
    model = s.model(SIZE, {"y": build(s, s.Tanh(s.project("images", 3, 8, 4)))}, metadata)
    onnx.save(model, folder / "m.onnx")
    expected = run_onnxruntime(model, {"images": PICTURE.transpose(2, 0, 1)[None].astype(np.float32) / 255})["y"]
    blob = ncc.compile(folder / "m.onnx", **{"head": "auto", "scale": 255} | options)
    with Device.open("sim") as device:
        return (device.load(blob).predict(PICTURE) if blob.description.head else None), expected


def logits(s, x):
    return s.Gemm(s.Flatten(s.GlobalAveragePool(x)), s.random.standard_normal((8, 6)), np.arange(6) / 9)


def embedding(s, x):
    return s.LpNormalization(logits(s, x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


@pytest.mark.parametrize(
    ("build", "finish"),
    [
        (logits, softmax),
        (lambda s, x: s.Softmax(s.Flatten(s.project(s.GlobalAveragePool(x), 8, 6))), np.asarray),
        (lambda s, x: s.Softmax(logits(s, x)), np.asarray),
        (lambda s, x: s.LogSoftmax(logits(s, x)), np.exp),
        (lambda s, x: s.Sigmoid(logits(s, x)), np.asarray),
    ],
    ids=["logits", "convolution", "softmax", "log-softmax", "sigmoid"],
)
def test_a_classifier_gives_probabilities_once(build, finish, tmp_path):
    results, expected = predicted(build, tmp_path, labels=list("abcdef"))

    assert [each.name for each in results.classes] == ["abcdef"[label] for label in np.argsort(-expected[0])]
    np.testing.assert_allclose([each.score for each in sorted(results.classes)], finish(expected[0]), atol=2e-3)


def test_an_embedding_is_no_classifier_unless_asked(tmp_path):
    assert predicted(embedding, tmp_path)[0] is None
    assert len(predicted(embedding, tmp_path, head="classifier")[0].classes) == 6


def test_names_come_from_the_metadata_unless_the_user_gives_others(tmp_path):
    metadata = {"names": repr(dict(enumerate(["o'clock", *"bcdef"])))}

    assert min(predicted(logits, tmp_path, metadata)[0].classes).name == "o'clock"
    assert min(predicted(logits, tmp_path, metadata, labels=list("uvwxyz"))[0].classes).name == "u"
    assert min(predicted(logits, tmp_path, {"labels": "hot_dog b c d e f"})[0].classes).name == "hot dog"
    assert min(predicted(logits, tmp_path, {"names": "__import__('os')"})[0].classes).name == "0"


def halved(s, x):
    return s.project(s.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 8, 5, 3)


@pytest.mark.parametrize(
    ("build", "labels_of"),
    [
        (lambda s, x: s.Softmax(halved(s, x), axis=1), lambda y: y[0].argmax(0).repeat(2, 0).repeat(2, 1)),
        (lambda s, x: s.Resize(halved(s, x), "", [1.0, 1.0, 2.0, 2.0]), lambda y: y[0].argmax(0)),
        (lambda s, x: s.Softmax(s.Transpose(s.project(x, 8, 5), perm=[0, 2, 3, 1])), lambda y: y[0].argmax(2)),
        (lambda s, x: s.ArgMax(s.project(x, 8, 5), axis=1, keepdims=0), lambda y: y[0]),
        (
            lambda s, x: s.Sigmoid(s.Conv("images", np.eye(1, 3).reshape(1, 3, 1, 1), [-0.5])),
            lambda y: np.where(y[0, 0] > 0.5, 0, -1),
        ),
    ],
    ids=["softmax", "enlarged", "interleaved", "argmax", "one-class"],
)
def test_a_segmentation_labels_each_pixel(build, labels_of, tmp_path):
    results, expected = predicted(build, tmp_path)

    labels = labels_of(expected)
    assert len(np.unique(labels)) > 1
    np.testing.assert_array_equal(results.mask, labels)
    assert {each.label: each.score for each in results.segments} == {
        label: (labels == label).mean() for label in np.unique(labels[labels >= 0])
    }


def test_a_picture_is_no_segmentation(tmp_path):
    assert predicted(lambda s, x: s.Resize(s.project(x, 8, 3), "", [1.0, 1.0, 2.0, 2.0]), tmp_path)[0] is None


def test_ultralytics_classifier_of_many_bands_is_not_fed_as_a_picture():
    s = Sketch(1)
    model = s.model(SIZE, {"y": logits(s, s.project("images", 6, 8))}, {"task": "classify"})
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 6

    assert ncc.compile(model, head="classifier").description.input("images").scale == ()
