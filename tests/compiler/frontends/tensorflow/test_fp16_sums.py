"""Results that fit in fp16 must come out right, though the plain sum behind them would overflow."""

import math

import numpy as np
import pytest

import ncc
from ncc.runtime import Device
from tests.compiler.frontends.tensorflow.text_graphs import const, node, placeholder


@pytest.mark.parametrize(
    ("x", "nodes", "expected"),
    [
        (np.full((1, 8), 300.0), [const("axis", [1]), node("y", "EuclideanNorm", "x", "axis")], 300 * math.sqrt(8)),
        (np.zeros((1, 70_000)), [node("y", "LogSoftmax", "x")], -math.log(70_000)),
    ],
    ids=["EuclideanNorm", "LogSoftmax"],
)
def test_the_sum_does_not_overflow(tmp_path, x, nodes, expected):
    model = tmp_path / "model.pbtxt"
    model.write_text(placeholder("x", list(x.shape)) + "".join(nodes))
    with Device.open("sim") as device:
        result = device.load(ncc.compile(model)).infer({"x": x})["y"]
    np.testing.assert_allclose(result.astype(np.float32), expected, rtol=2e-3)
