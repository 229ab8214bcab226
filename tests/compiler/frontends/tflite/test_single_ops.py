"""Forms of TFLite files that are written here, with results worked out by hand."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

from ncc.compiler.errors import ModelError
from ncc.compiler.evaluator import evaluate
from tests.compiler.frontends.stored_models import load
from tests.compiler.frontends.tflite.flatbuffer_models import Tensor, constant, one_op

X, Y = Tensor("x", (1, 2)), Tensor("y")


def run(model, **inputs):
    return {name: array.tolist() for name, array in evaluate(load(model), inputs).items()}


def test_a_results_range_is_its_activation():
    codes = Tensor("x", (4,), "int8", scales=(0.5,), zeros=(-2,))
    model = one_op(
        "MUL", [codes, constant("gain", 2, "int8", scales=(1,))], [Tensor("y", (4,), "uint8", scales=(1 / 32,))]
    )

    assert run(model, x=np.int8([-9, -2, 1, 100])) == {"y": [0, 0, 3, 255 / 32]}


@pytest.mark.parametrize(
    "weights",
    [
        constant("w", [[1, -2], [3, -4]], "int8", scales=(0.5, 0.25), zeros=(0, 0)),
        constant("w", [[2, -4], [3, -4]], "int8", scales=(0.25,))._replace(dtype="uint8"),
        Tensor("w", (2, 2), "int4", bytes([0xE1, 0xC3]), scales=(0.5, 0.25)),
        Tensor("w", (2, 2), "bfloat16", np.float32([0.5, -1, 0.75, -1]).view("<u2")[1::2].tobytes()),
    ],
    ids=["by channel", "signed though marked uint8", "int4", "bfloat16"],
)
def test_weights_of_a_float_layer_are_dequantised(weights):
    assert run(one_op("FULLY_CONNECTED", [X, weights], [Y]), x=np.float32([[4, 1]])) == {"y": [[1, 2]]}


def test_cast_of_a_quantised_tensor_gives_its_codes():
    codes = Tensor("x", (3,), "uint8", scales=(1 / 127.5,), zeros=(127,))
    assert run(one_op("CAST", [codes], [Y]), x=np.uint8([0, 127, 255])) == {"y": [0, 127, 255]}


def test_tensors_without_names_of_their_own_stay_apart():
    model = one_op("SUB", [X._replace(name=""), constant("y", [1, 2])], [Y])
    assert run(model, **{"tensor#0": np.float32([[5, 5]])}) == {"y": [[4, 3]]}


def test_mediapipes_transposed_convolution():
    operands = [Tensor("x", (1, 1, 2, 1)), constant("w", np.reshape([1, 2, 3, 4], (1, 2, 2, 1))), constant("b", [0.5])]
    model = one_op("Convolution2DTransposeBias", operands, [Y], custom=struct.pack("<3i", 2, 2, 1))

    result = np.squeeze(run(model, x=np.float32([1, 10]).reshape(1, 1, 2, 1))["y"])
    assert result.tolist() == [[1.5, 2.5, 10.5, 20.5], [3.5, 4.5, 30.5, 40.5]]


def test_mediapipes_unpooling_puts_maxima_back():
    options, x = (
        struct.pack("<10i", 1, 2, 2, 2, 2, *[0] * 5),
        np.float32([[1, 5, 2, 0], [3, 4, 8, 6]]).reshape(1, 2, 4, 1),
    )
    small = [Tensor(name, (1, 1, 2, 1)) for name in ("maxima", "places")]

    pooled = run(one_op("MaxPoolingWithArgmax2D", [Tensor("x", x.shape)], small, custom=options), x=x)
    spread = run(one_op("MaxUnpooling2D", small, [Y], custom=options), **{k: np.float32(v) for k, v in pooled.items()})

    np.testing.assert_allclose(np.ravel(pooled["places"]), [1.1, 2.1], rtol=1e-6)
    assert np.squeeze(spread["y"]).tolist() == [[0, 5, 0, 0], [0, 0, 8, 0]]


def test_spectrogram_of_one_frame():
    options = bytes(flexbuffers.Dumps({"window_size": 4, "stride": 4, "magnitude_squared": True}))
    x = np.float32([[1], [2], [-1], [3]])

    result = run(one_op("AudioSpectrogram", [Tensor("x", x.shape)], [Y], custom=options), x=x)["y"]
    np.testing.assert_allclose(np.ravel(result), abs(np.fft.rfft(x[:, 0] * [0, 0.5, 1, 0.5])) ** 2, atol=1e-5)


def test_detection_keeps_the_better_of_two_overlapping_boxes():
    settings = {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 1, "nms_score_threshold": 0.1}
    settings |= {"nms_iou_threshold": 0.5, **{f"{part}_scale": 1.0 for part in "yxhw"}}
    anchors = constant("anchors", [[0.5, 0.5, 0.5, 0.5], [0.5, 0.5, 0.5, 0.75]])
    operands = [Tensor("offsets", (1, 2, 4)), Tensor("scores", (1, 2, 1)), anchors]
    results = [Tensor(name) for name in ("boxes", "classes", "best", "count")]
    model = one_op("TFLite_Detection_PostProcess", operands, results, custom=bytes(flexbuffers.Dumps(settings)))

    found = run(model, offsets=np.zeros((1, 2, 4), np.float32), scores=np.float32([[[0.5], [0.75]]]))
    assert (found["count"], found["best"][0][0], found["boxes"][0][0]) == ([1], 0.75, [0.25, 0.125, 0.75, 0.875])


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (one_op(999, [X], [Y]), "builtin 999"),
        (one_op("Mystery", [X], [Y], custom=b""), "'y' .Mystery.: it is a custom op"),
        (one_op("edgetpu-custom-op", [X], [Y], custom=b""), "before the Edge TPU compiler"),
        (one_op("SVDF", [X], [Y]), "keeps a state"),
        (one_op("SOFTMAX", [X], [Y], "SoftmaxOptions", Beta=1, slot1=7), "'field 1' is not understood"),
        (one_op("RELU", [X], [Y], "SoftmaxOptions", Beta=1), "'beta' is not understood"),
        (one_op("ADD", [X, X._replace(name="z")], [Y], "AddOptions", FusedActivationFunction=5), "fused_activation"),
        (one_op("ADD", [X._replace(dtype="uint8"), constant("c", 1, "uint8")], [Y._replace(dtype="uint8")]), "wrap"),
        (one_op("ADD", [X, Tensor("c", (1, 2), data=bytes(4))], [Y]), "'c' is damaged"),
        (one_op("ADD", [X, constant("c", [1, 2])], [Y])[:-120], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_its_cause(model, words):
    with pytest.raises(ModelError, match=words):
        load(model)
