"""Subscripts, scatters and running totals against NumPy, from the recipes and from TensorFlow's nodes."""

import numpy as np
import pytest

from ncc.compiler.builder import Builder
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.recipes.blocks import shuffle_channels
from ncc.compiler.frontends.recipes.shapes import subscript
from ncc.compiler.graph import Graph, Port
from tests.compiler.frontends.tensorflow.text_graphs import const, load, node, placeholder


def built(recipe, x, *arguments):
    b = Builder()
    value = b.input(x.shape)
    return evaluate(Graph((Port("x", value),), (Port("y", recipe(b, value, *arguments)),)), {"x": x})["y"]


@pytest.mark.parametrize(
    "items", [np.s_[1,], np.s_[..., None, -1], np.s_[::-1, None, 1:3], np.s_[None, 0, ..., 5:0:-2], np.s_[:, -3, :]]
)
def test_subscript_is_numpys(items):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    np.testing.assert_array_equal(built(subscript, x, items), x[items], strict=True)


def test_shuffled_groups_take_turns():
    assert built(shuffle_channels, np.arange(6).reshape(1, 6), 2).tolist() == [[0, 3, 1, 4, 2, 5]]


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("name", "fn"), [("Add", np.add), ("Sub", np.subtract), ("Max", np.maximum), ("Min", np.minimum)]
)
def test_tensorflow_scatters_at_any_indices(name, fn, is_constant):
    rng = np.random.default_rng(0)
    x, new, places = rng.normal(size=(3, 4, 2)), rng.normal(size=(20, 2)), rng.integers(0, (3, 4), (20, 2))
    indices = const("i", places) if is_constant else placeholder("i", places.shape, "int32")
    scatter = node("y", f"TensorScatter{name}", "x", "i", "new")
    graph = load(placeholder("x", x.shape), placeholder("new", new.shape), indices, scatter)

    got = evaluate(graph, {"x": x, "i": places, "new": new})["y"]

    fn.at(x, tuple(places.T), new)
    np.testing.assert_allclose(got, x, atol=1e-5)


def test_tensorflow_multiplies_cumulatively():
    product = node("y", "Cumprod", "x", "axis", exclusive=True, reverse=True)
    graph = load(placeholder("x", [5]), const("axis", -1), product)
    assert evaluate(graph, {"x": np.arange(1, 6)})["y"].tolist() == [120, 60, 20, 5, 1]
