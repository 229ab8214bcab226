"""The importers against results that Keras computed, and layers that are refused."""

import json

import numpy as np
import pytest

from ncc.compiler.errors import ModelError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.formats import describe_model, open_model
from tests.compiler.frontends.keras.references import CASES
from tests.compiler.frontends.recorded import assert_blob_matches
from tests.compiler.frontends.stored_models import assert_matches, load, unpack


@pytest.mark.parametrize("name", CASES)
def test_graph_computes_what_keras_does(name, tmp_path):
    assert_matches(load(unpack(CASES[name], tmp_path)), CASES[name])


@pytest.mark.parametrize("name", ["convolutions_h5_2", "attention_keras_3", "nested_keras_3"])
def test_blob_computes_what_keras_does(name, tmp_path):
    assert_blob_matches(unpack(CASES[name], tmp_path), CASES[name])


def test_layer_inside_a_model_is_cut_at_by_its_own_name(tmp_path):
    path, case = unpack(CASES["nested_h5_2"], tmp_path), CASES["nested_h5_2"]

    middle = evaluate(load(path, outputs=("head",)), {"x0": case["in:x0"]})
    rest = evaluate(load(path, inputs=("deferred/head",), outputs=("deferred",)), middle)

    np.testing.assert_allclose(rest["deferred"], case["out:deferred"], atol=1e-5)


def test_inspection_infers_the_outputs(tmp_path):
    summary = describe_model(open_model(unpack(CASES["sequential_keras_3"], tmp_path)))

    assert [(port.name, port.shape) for port in summary.inputs + summary.outputs] == [
        ("image", (None, 5, 6, 4)),
        ("scores", (1, 3)),
    ]
    assert (summary.op_counts, summary.weight_bytes) == ({"Conv2D": 1, "Flatten": 1, "Dense": 1}, 2 * (74 + 75))


def edited(folder, change):
    """Return the JSON of a Sequential, after a change to its list of an input, a Conv2D, a Flatten and a Dense."""
    path = unpack(CASES["json_2"], folder)
    model = json.loads(path.read_text())
    change(model["config"]["layers"])
    path.write_text(json.dumps(model))
    return path


def layer(kind, **config):
    return lambda layers: layers.append({"class_name": kind, "config": {"name": "last", **config}})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (layer("Lambda", function=["4wEAAAA=", None, None]), "'last' .Lambda.: it holds Python code.*SavedModel"),
        (layer("LayerScale"), "'last' .LayerScale.: it is a custom layer"),
        (lambda layers: layers[3].update(module="my_layers"), "'scores' .Dense.: it is a custom layer"),
        (layer("Activation", activation="hard_swish"), "'hard_swish' is a custom function"),
        (layer("Masking"), "masks steps"),
        (lambda layers: layers[1]["config"].update(novelty=1), "'novelty' is not understood"),
        (lambda layers: layers[1]["config"].update(use_bias=False), "'conv' .*weights for it are missing"),
        (lambda layers: layers[1]["config"].update(kernel_size=[2, 2]), "'conv' .*kernel_size"),
        (lambda layers: layers[3]["config"].update(units=4), "'scores' .*units"),
        (lambda layers: layers.clear(), "does not describe a graph"),
    ],
)
def test_refusal_names_the_layer_and_the_cause(change, words, tmp_path):
    with pytest.raises(ModelError, match=f"(?s){words}"):
        load(edited(tmp_path, change))


def test_op_layer_of_early_tensorflow_2(tmp_path):
    node = {"name": "sub", "op": "Sub", "input": ["a", "b"], "attr": {"T": {"type": "DT_FLOAT"}}}
    graph = load(edited(tmp_path, layer("TensorFlowOpLayer", node_def=node, constants={"0": 3.0})))

    result = evaluate(graph, {"image": CASES["json_2"]["in:image"]})["last"]
    np.testing.assert_allclose(result, 3 - CASES["json_2"]["out:scores"], atol=1e-5)
