"""Initialisers in every encoding, and external data."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ncc.compiler.errors import ModelError
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.onnx import import_model
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.request import ImportRequest
from tests.compiler.frontends.onnx.models import imported, noise, parsed


def holding(tensor):
    model = parsed("test () => (float[] y) { y = Identity(w) }")
    model.graph.initializer.append(tensor)
    return model


def loaded(model, **keywords):
    return imported(model, **keywords).outputs[0].value.data


@pytest.mark.parametrize("element", Element, ids=lambda element: element.label)
@pytest.mark.parametrize("raw", [False, True])
def test_every_type_reads_as_onnx_reads_it(element, raw):
    if element.code not in TensorProto.DataType.values():
        pytest.skip("the installed onnx does not have this type")
    low, high = element.bounds
    values = [low, min(high, 2**63 - 1), 0, 1, low // 2] if element.is_integer else [0.5, 4, 1, 2, 1]
    array = np.array(values).astype(helper.tensor_dtype_to_np_dtype(element.code))
    tensor = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", element.code, [5], array)
    assert loaded(holding(tensor)).tolist() == numpy_helper.to_array(tensor).tolist()


def test_float_weights_are_views_of_the_file():
    data = holding(numpy_helper.from_array(noise(4, 5), "w")).SerializeToString()
    weights = import_model(ModelFile(Path("model.onnx"), data), ImportRequest()).graph.outputs[0].value.data
    assert np.shares_memory(weights, np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initialiser_is_made_dense(indices):
    model = parsed("test () => (float[] y) { y = Identity(w) }")
    parts = numpy_helper.from_array(np.float32([7, 8]), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert loaded(model).tolist() == [[0, 7, 0], [0, 0, 8]]


@pytest.mark.parametrize("dims", [[5], [2**35], [2**40, 2**40], [-4]])
def test_a_shape_that_the_data_does_not_fill_is_refused(dims):
    with pytest.raises(ModelError, match="tensor 'w'"):
        loaded(holding(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims, raw_data=bytes(16))))


def external(**entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL)
    tensor.external_data.extend(onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in entries.items())
    return holding(tensor)


@pytest.fixture
def model_path(tmp_path):
    folder = tmp_path / "modèle 1"
    (folder / "data").mkdir(parents=True)
    for path in (folder / "data" / "w.bin", tmp_path / "outside.bin"):
        np.float32([1, 2, 3]).tofile(path)
    (folder / "inner").symlink_to(folder / "data" / "w.bin")
    (folder / "outer").symlink_to(tmp_path / "outside.bin")
    (folder / "up").symlink_to(tmp_path)
    (folder / "loop").symlink_to(folder / "loop")
    return folder / "model.onnx"


@pytest.mark.parametrize("location", ["data/w.bin", "inner"])
def test_external_data_is_read_at_its_offset(model_path, location):
    assert loaded(external(location=location, offset=4, length=8), path=model_path).tolist() == [2, 3]


@pytest.mark.parametrize("location", ["../outside.bin", "data/../../outside.bin", "outer", "up/outside.bin", None])
def test_external_data_cannot_leave_the_models_folder(model_path, location):
    with pytest.raises(ModelError, match="outside the model's folder"):
        loaded(external(location=location or model_path.parents[1] / "outside.bin"), path=model_path)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "gone.bin"}, "'gone.bin', which is missing"),
        ({"location": "data"}, "missing"),
        ({"location": "loop"}, "'loop'"),
        ({"location": "a\0b"}, "is stored in"),
        ({"location": "inner", "offset": 8}, "truncated"),
        ({"location": "inner", "offset": -4}, "truncated"),
        ({"location": "inner", "length": 12}, "another model"),
        ({"location": "inner", "offset": "x"}, "cannot be read"),
    ],
)
def test_unusable_external_data_is_named(model_path, entries, words):
    with pytest.raises(ModelError, match=words):
        loaded(external(**entries), path=model_path)
