"""Opsets 1 to 6 and the experimental ops, against NumPy: onnxruntime runs few of them."""

import numpy as np
import pytest

from ncc.compiler.evaluator import evaluate
from tests.compiler.frontends.onnx.models import Live, floats, imported, noise, one_node

X, GAINS = noise(2, 3, 4, 3), floats(0.5, -2, 3)
BY_CHANNEL = GAINS[:, None, None]
CENTRED = X - X.mean((1, 2, 3), keepdims=True)

CASES = [
    ("Mul", 1, [GAINS], {"broadcast": 1, "axis": 1, "consumed_inputs": [0, 0]}, X * BY_CHANNEL),
    ("Sub", 6, [GAINS], {"broadcast": 1}, X - GAINS),
    ("Greater", 1, [X[0, :, :, 0]], {"broadcast": 1, "axis": 1}, X[0, :, :, :1] < X),
    ("PRelu", 6, [GAINS], {}, np.where(X < 0, X * BY_CHANNEL, X)),
    ("Cast", 1, [], {"to": "BOOL"}, X != 0),
    ("Concat", 1, [X], {}, np.concatenate([X, X], 1)),
    ("Reshape", 1, [], {"shape": [0, -1]}, X.reshape(2, -1)),
    ("Pad", 1, [], {"paddings": [0, 0, 1, 0, 0, 0, 0, 2]}, np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
    ("Tile", 1, [2.0, 3.0], {}, np.tile(X, 2)),
    ("Upsample", 1, [], {"height_scale": 2.0, "width_scale": 1.0}, X.repeat(2, 2)),
    ("GlobalLpPool", 1, [], {"p": 1.0}, np.abs(X).sum((2, 3), keepdims=True)),
    ("Dropout", 6, [], {"is_test": 1, "ratio": 0.5}, X),
    ("ImageScaler", 7, [], {"scale": 2.0, "bias": GAINS.tolist()}, 2 * X + BY_CHANNEL),
    ("Scale", 7, [], {"scale": 3.0}, 3 * X),
    ("Affine", 7, [], {"alpha": 3.0, "beta": 1.0}, 3 * X + 1),
    ("ScaledTanh", 7, [], {"alpha": 3.0, "beta": 0.5}, 3 * np.tanh(X / 2)),
    ("ParametricSoftplus", 7, [], {"alpha": 3.0, "beta": 0.5}, 3 * np.log1p(np.exp(X / 2))),
    ("Crop", 7, [], {"border": [1, 2, 0, 1]}, X[:, :, 2:3, 1:]),
    ("Crop", 7, [], {"border": [0, 1, 0, 0], "scale": [2, 2]}, X[:, :, 1:3, :2]),
    ("DynamicSlice", 9, [[1], [3], [2]], {}, X[:, :, 1:3]),
    ("FC", 1, [noise(3, 36), GAINS], {}, X.reshape(2, -1) @ noise(3, 36).T + GAINS),
    ("ConstantFill", 7, [], {"value": 2.0, "extra_shape": [2]}, np.full((*X.shape, 2), 2)),
    ("MeanVarianceNormalization", 8, [], {"across_channels": 1}, CENTRED / CENTRED.std((1, 2, 3), keepdims=True)),
    ("MeanVarianceNormalization", 8, [], {"normalize_variance": 0}, X - X.mean((2, 3), keepdims=True)),
]


@pytest.mark.parametrize(("op_type", "opset", "others", "attributes", "want"), CASES, ids=[case[0] for case in CASES])
def test_an_old_node_has_its_old_meaning(op_type, opset, others, attributes, want):
    model, inputs = one_node(op_type, opset, Live(X), *others, **attributes)
    got = evaluate(imported(model), inputs)["out0"]
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_file_from_before_opsets_is_opset_1():
    model, inputs = one_node("Reshape", 1, Live(X), shape=[-1])
    model.ir_version = 2
    del model.opset_import[:]
    assert evaluate(imported(model), inputs)["out0"].shape == (X.size,)
