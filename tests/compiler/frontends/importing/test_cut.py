"""Matching the user's names, shapes and values to a model's."""

import numpy as np
import pytest

from ncc.compiler.errors import ModelError, UsageError
from ncc.compiler.frontends.importing.cut import fixed_value, input_shapes, resolve_request
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import TensorSummary
from ncc.compiler.graph import DType

NAMES = ["frames", "import/kept", "converted:0", "net/head/Softmax"]


def resolved(**request):
    return resolve_request(ImportRequest(**request), NAMES, ["frames"], [])


@pytest.mark.parametrize(
    ("typed", "name"),
    [("frames:0", "frames"), ("import/frames:0", "frames"), ("kept", "import/kept"), ("converted", "converted:0")],
)
def test_spellings_of_a_name(typed, name):
    assert resolved(outputs=(typed,)).outputs == (name,)


@pytest.mark.parametrize(("typed", "offered"), [("farmes", "frames"), ("softmax", "net/head/Softmax")])
def test_unknown_name_gets_a_suggestion(typed, offered):
    with pytest.raises(ModelError, match=f"did you mean '{offered}'"):
        resolved(outputs=(typed,))


@pytest.mark.parametrize(
    "asked", [{"inputs": ("frames", "frames:0")}, {"inputs": ("frames",), "fixed": {"frames": 1}}, {"outputs": ("",)}]
)
def test_contradictory_names_are_wrong_usage(asked):
    with pytest.raises(UsageError):
        resolved(**asked)


@pytest.mark.parametrize(
    ("declared", "asked", "expected"),
    [
        ((None, 5), {}, (1, 5)),
        ((1, 3, 8, 8), {"input_shapes": {"": (2, 3, 4, 4)}}, (2, 3, 4, 4)),
        ((None, 1, None, None), {"image_size": (20, 10)}, (1, 1, 10, 20)),
        (None, {"image_size": (20, 10)}, (1, 3, 10, 20)),
    ],
)
def test_shapes_are_closed(declared, asked, expected):
    assert input_shapes(ImportRequest(**asked), {"x": TensorSummary("x", declared, "")}) == {"x": expected}


@pytest.mark.parametrize(
    ("declared", "asked", "message"),
    [
        ({"x": (None, 3, None, None)}, {}, "--input-shape x=1,3,224,224"),
        ({"x": (1, 5)}, {"input_shapes": {"x": (5,)}}, "another rank"),
        ({"x": (1, 5)}, {"input_shapes": {"y": (5,)}}, "-in y"),
        ({"x": (1, 5)}, {"image_size": (4, 4)}, "rank 4"),
        ({"x": (1, 0)}, {}, "no elements"),
        ({"x": None, "y": None}, {"input_shapes": {"": (5,)}}, "2 inputs"),
    ],
)
def test_shapes_that_cannot_be_closed(declared, asked, message):
    with pytest.raises(ModelError, match=message):
        input_shapes(ImportRequest(**asked), {name: TensorSummary(name, shape, "") for name, shape in declared.items()})


def test_fixed_value_takes_the_declared_type_and_shape():
    assert fixed_value("x", np.array(2), (None, 2), DType.FLOAT).tolist() == [[2.0, 2.0]]
    assert fixed_value("x", np.array(0.0), (), DType.BOOL).item() is False
    with pytest.raises(ModelError, match="cannot hold"):
        fixed_value("x", np.array(0.5), (), DType.INT)
    with pytest.raises(ModelError, match="3 value"):
        fixed_value("x", np.ones(3), (2,), DType.FLOAT)
