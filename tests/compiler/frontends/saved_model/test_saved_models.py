"""SavedModels against TensorFlow's results, and their signatures."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from ncc.compiler.errors import ModelError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.formats import describe_model, open_model
from tests.compiler.frontends.recorded import assert_blob_matches
from tests.compiler.frontends.stored_models import assert_matches, count_refusals_of_damage, load, unpack
from tests.compiler.frontends.tensorflow.references import read_cases

CASES = read_cases(Path(__file__).with_name("references.npz"))


@pytest.fixture
def folder(tmp_path):
    return unpack(CASES["keras"], tmp_path)


@pytest.mark.parametrize("name", ["version_1", "version_1_text", "keras", "default_of_two"])
def test_ports_are_the_signatures_keys(name, tmp_path):
    assert_matches(load(unpack(CASES[name], tmp_path)), CASES[name])


def test_the_file_stands_for_its_folder(folder):
    assert_blob_matches(folder / "saved_model.pb", CASES["keras"])


def test_one_output_needs_only_its_own_input_which_goes_by_its_key(folder):
    graph = load(folder, outputs=("output_0",), input_shapes={"image": (2, 5, 6, 2)})
    assert [(port.name, port.value.shape[0]) for port in graph.inputs + graph.outputs] == [
        ("image", 2),
        ("output_0", 2),
    ]


def test_the_graph_can_be_cut_inside_its_functions(folder):
    case = CASES["keras"]

    ((name, middle),) = evaluate(load(folder, outputs=("conv/Relu",)), {"image": case["in:image"]}).items()
    rest = evaluate(load(folder, inputs=("conv/Relu",), outputs=("output_0",)), {name: middle})

    assert name.startswith("StatefulPartitionedCall") and middle.min() == 0
    np.testing.assert_allclose(rest["output_0"], case["out:output_0"], atol=1e-5)


def test_without_a_default_the_user_names_the_signature(tmp_path):
    folder = unpack(CASES["no_default"], tmp_path)

    with pytest.raises(ModelError, match="signatures 'add', 'scale'"):
        load(folder)
    assert_matches(load(folder, outputs=("scale",)), CASES["no_default"])


def test_wrong_name_is_answered_with_the_keys(folder):
    with pytest.raises(ModelError, match="its outputs are 'output_0', 'output_1'"):
        load(folder, outputs=("scores",))


def test_model_that_keeps_a_state_is_refused(tmp_path):
    with pytest.raises(ModelError, match="changes the variable"):
        load(unpack(CASES["stateful"], tmp_path))


def test_without_its_variables_it_can_only_be_inspected(folder):
    shutil.rmtree(folder / "variables")

    summary = describe_model(open_model(folder))
    assert [(port.name, port.shape) for port in summary.inputs] == [("image", (None, 5, 6, 2)), ("steps", (None, 3, 2))]
    assert (summary.op_counts["Conv2D"], summary.unsupported) == (1, {})
    with pytest.raises(ModelError, match=r"variables/variables\.index', which is missing"):
        load(folder)


def test_damaged_models_give_a_result_or_a_clean_error(tmp_path):
    assert count_refusals_of_damage([CASES["version_1"], CASES["default_of_two"]], tmp_path, 60) > 20
