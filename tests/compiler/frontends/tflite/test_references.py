"""The importers against results that TFLite's interpreter computed."""

from pathlib import Path

import pytest

from ncc.compiler.errors import UnsupportedError
from ncc.compiler.frontends.formats import describe_model, open_model
from ncc.compiler.graph import DType
from tests.compiler.frontends.recorded import assert_blob_matches
from tests.compiler.frontends.stored_models import assert_matches, count_refusals_of_damage, load, unpack
from tests.compiler.frontends.tensorflow.references import read_cases

CASES = read_cases(Path(__file__).with_name("references.npz"))
WITH_TENSOR_LISTS = CASES.pop("keras_gru_while")


@pytest.mark.parametrize("name", CASES)
def test_graph_computes_what_the_interpreter_does(name, tmp_path):
    # The interpreter rounds each quantised tensor to one of 256 levels, and ncc does not.
    tolerance = 0.03 if name.startswith("quantized") else 2e-5
    assert_matches(load(unpack(CASES[name], tmp_path)), CASES[name], tolerance)


@pytest.mark.parametrize(
    "name", ["weights_fp16", "weights_sparse", "sequence_lstm", "suppression_v5", "branch_on_data"]
)
def test_blob_computes_what_the_interpreter_does(name, tmp_path):
    assert_blob_matches(unpack(CASES[name], tmp_path), CASES[name])


@pytest.mark.parametrize(("name", "dtype"), [("quantized_uint8", DType.UINT8), ("quantized_int8", DType.INT)])
def test_quantised_picture_is_taken_as_codes_under_the_signatures_key(name, dtype, tmp_path):
    graph = load(unpack(CASES[name], tmp_path), outputs=("features",), input_shapes={"image": (1, 8, 10, 3)})

    (image,), (features,) = graph.inputs, graph.outputs
    assert (image.name, image.value.dtype, image.value.shape, image.channels_last) == (
        "image",
        dtype,
        (1, 8, 10, 3),
        True,
    )
    assert (features.name, features.value.dtype) == ("features", DType.FLOAT)


def test_inspection_lists_ports_and_ops(tmp_path):
    summary = describe_model(open_model(unpack(CASES["quantized_int8"], tmp_path)))

    assert [(port.name, port.shape, port.dtype) for port in summary.inputs] == [("image", (1, 8, 9, 3), "int8")]
    assert (summary.op_counts["CONV_2D"], summary.unsupported) == (2, {})


def test_tensor_lists_left_to_tensorflow_are_refused_with_the_way_round(tmp_path):
    with pytest.raises(UnsupportedError, match=r"(?s)FlexTensorListReserve.*SavedModel"):
        load(unpack(WITH_TENSOR_LISTS, tmp_path))


def test_damaged_models_give_a_result_or_a_clean_error(tmp_path):
    assert count_refusals_of_damage(list(CASES.values()), tmp_path, 150) > 50
