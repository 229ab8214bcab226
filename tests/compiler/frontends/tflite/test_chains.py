"""TFLite ops that make sense only among others, and that a converter folds away where it knows the shapes."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import ncc
from ncc.compiler.evaluator import evaluate
from ncc.runtime import Device
from tests.compiler.frontends.stored_models import load
from tests.compiler.frontends.tensorflow.references import CASES
from tests.compiler.frontends.tflite.flatbuffer_models import Op, Tensor, constant, model_of

X, Y = Tensor("x", (2, 3)), Tensor("y")
GIVEN = np.float32([[1, -2, 3], [-4, 5, -6]])


def integers(name, values=None):
    return Tensor(name, dtype="int32") if values is None else constant(name, values, "int32")


RANK, AXES, SHAPE, BOTH = map(integers, ("rank", "axes", "shape", "both"))
POSITIVE, OTHERS, DENSE = Tensor("positive", dtype="bool"), Tensor("others", dtype="bool"), Tensor("dense")
NOT_POSITIVE = [Op("GREATER", [X, constant("zero", 0)], [POSITIVE]), Op("LOGICAL_NOT", [POSITIVE], [OTHERS])]
SQUARED = Tensor("squared")

CHAINS = {
    "RANK and RANGE": (
        [
            Op("RANK", [X], [RANK]),
            Op("RANGE", [integers("start", 1), RANK, integers("step", 1)], [AXES]),
            Op("SUM", [X, AXES], [Y], "ReducerOptions"),
        ],
        GIVEN.sum(1),
    ),
    "RANGE downwards": (
        [
            Op("RANGE", [constant("start", 1), constant("limit", -0.25), constant("step", -0.5)], [DENSE]),
            Op("ADD", [X, DENSE], [Y]),
        ],
        GIVEN + np.arange(1, -0.25, -0.5),
    ),
    "BROADCAST_ARGS": (
        [
            Op("SHAPE", [X], [SHAPE], "ShapeOptions", OutType=2),
            Op("BROADCAST_ARGS", [SHAPE, integers("other", [4, 1, 3])], [BOTH]),
            Op("BROADCAST_TO", [X, BOTH], [Y]),
        ],
        np.broadcast_to(GIVEN, (4, 2, 3)),
    ),
    "LOGICAL_NOT and WHERE": (
        [*NOT_POSITIVE, Op("WHERE", [OTHERS], [Tensor("y", dtype="int64")])],
        np.argwhere(GIVEN <= 0),
    ),
    "SPARSE_TO_DENSE": (
        [
            Op("SUM", [X, integers("axis", [1])], [DENSE], "ReducerOptions"),
            Op(
                "SPARSE_TO_DENSE",
                [integers("at", [[0, 1], [1, 2]]), integers("size", [2, 3]), DENSE, constant("rest", 7)],
                [Y],
                "SparseToDenseOptions",
                ValidateIndices=True,
            ),
        ],
        [[7, 2, 7], [7, 7, -5]],
    ),
}


def simulated(model, x):
    with Device.open("sim") as device:
        return device.load(ncc.compile(model)).infer({"x": x})["y"]


@pytest.mark.parametrize("name", CHAINS)
def test_blob_computes_the_chain(name):
    ops, expected = CHAINS[name]
    assert simulated(model_of(ops), GIVEN).tolist() == np.asarray(expected).tolist()


def test_composite_op_is_its_decomposition():
    call = Op("STABLEHLO_COMPOSITE", [X], [Y], "StableHLOCompositeOptions", DecompositionSubgraphIndex=2, Version=1)
    decomposition = [Op("MUL", [X, X], [SQUARED]), Op("SUB", [SQUARED, X], [Y])]

    model = model_of([call], [Op("NEG", [X], [Y])], decomposition)
    assert simulated(model, GIVEN).tolist() == (GIVEN**2 - GIVEN).tolist()


def test_cepstrum_is_tensorflows():
    case, power = CASES["sound_features"], Tensor("power")
    frames = flexbuffers.Dumps({"window_size": 24, "stride": 10, "magnitude_squared": True})
    band = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000}
    bands = flexbuffers.Dumps({**band, "filterbank_channel_count": 5, "dct_coefficient_count": 4})
    ops = [
        Op("AudioSpectrogram", [Tensor("x", case["in:x0"].shape)], [power], custom=bytes(frames)),
        Op("Mfcc", [power, integers("rate", [8000])], [Y], custom=bytes(bands)),
    ]

    found = evaluate(load(model_of(ops)), {"x": case["in:x0"]})["y"]
    np.testing.assert_allclose(found, case["out:y1"], atol=1e-4)
