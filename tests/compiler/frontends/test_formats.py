"""Telling files apart by their contents."""

import gzip
import io
import pickle
import subprocess
import sys
import tarfile
import zipfile

import onnx
import pytest

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, UsageError
from ncc.compiler.frontends.formats import describe_model, load_model, model_files, open_model
from ncc.compiler.frontends.request import ImportRequest
from tests.folders import DATA

GRAPH = (DATA / "tf_elu.pb").read_bytes()


def zipped(member):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(member, GRAPH)
    return buffer.getvalue()


def field(number, payload):
    assert len(payload) < 128
    return bytes([number << 3 | 2, len(payload)]) + payload


WRONG_FILES = {
    "blank": (b" \r\n", "empty"),
    "gzip": (gzip.compress(GRAPH), "gzip archive"),
    "tar": (tarfile.TarInfo("model.pb").tobuf() + GRAPH, "archive"),
    "zip": (zipped("model.pb"), "zip archive"),
    "torch": (zipped("archive/data.pkl"), "PyTorch"),
    "pickle": (pickle.dumps({"weights": [1.0]}, 2), "PyTorch"),
    "tensorflow.js": (b'{"modelTopology": {"class_name": "Sequential"}}', "TensorFlow.js"),
    "checkpoint list": (b'model_checkpoint_path: "model.ckpt"\n', "checkpoint"),
    "checkpoint index": (b"\0\0\6" + bytes(40) + bytes.fromhex("57fb808b247547db"), "checkpoint"),
    "solver": (b'net: "train.prototxt"\nbase_lr: 0.01\n', "Caffe solver"),
    "caffemodel": (field(1, b"LeNet") + b"\xa2\x06\x06" + field(1, b"data"), "Caffe"),
    "openvino": (b'<?xml version="1.0" ?>\n<net name="m" version="10">', "OpenVINO IR"),
    "blob": (b"\x7fELF" + bytes(100), "compiled blob"),
    "picture": (b"\x89PNG\r\n", "picture"),
    "label map": (b"item {\n  id: 1\n}", "label map"),
    "prose": (b"Not Found", "not a model"),
    "zeros": (bytes(1000), "not a model"),
    "zero tail": (GRAPH + bytes(1000), "damaged"),
    "few bytes": (GRAPH[:6], "truncated"),
}


@pytest.mark.parametrize("kind", WRONG_FILES)
def test_wrong_file_is_named_with_the_next_step(kind, tmp_path):
    data, expected = WRONG_FILES[kind]
    (tmp_path / "model.pb").write_bytes(data)

    with pytest.raises(ModelError) as caught:
        describe_model(open_model(tmp_path / "model.pb"))

    assert expected in caught.value.message.replace(str(tmp_path), "")
    assert caught.value.fix


@pytest.mark.parametrize(
    ("present", "given", "expected"),
    [
        (["m.ckpt.index", "m.ckpt.meta"], ".", "such as .*m.ckpt.meta"),
        (["frozen.pb", "m.ckpt.index"], ".", "such as .*frozen.pb"),
        (["m.ckpt.index"], ".", "holds a TensorFlow checkpoint"),
        (["m.ckpt.index"], "m.ckpt", "prefix of a TensorFlow checkpoint"),
        (["m.data-00000-of-00001"], "m.data-00000-of-00001", "part of a TensorFlow checkpoint"),
        (["keras_metadata.pb"], "keras_metadata.pb", "part of a TensorFlow SavedModel"),
        (["m.xml", "m.bin"], "m.bin", "OpenVINO IR"),
        ([], ".", "is a folder"),
        ([], "lost.pb", "no such file"),
        (["file"], "file/model.pb", "cannot read"),
    ],
)
def test_wrong_path_is_explained(present, given, expected, tmp_path):
    for name in present:
        (tmp_path / name).write_bytes(bytes(16))
    with pytest.raises(ModelError, match=expected):
        describe_model(open_model(tmp_path / given))


def test_file_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    with pytest.raises(ModelError, match="the limit is 100"):
        describe_model(open_model(DATA / "tf_elu.pb"))


def test_graph_def_loads_without_onnx():
    script = (
        "import sys, pathlib; from ncc.compiler.frontends.formats import describe_model, open_model;"
        "print(describe_model(open_model(pathlib.Path(sys.argv[1]))).framework, 'onnx' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, DATA / "tf_elu.pb"], text=True)
    assert output.split() == ["tensorflow", "False"]


def test_metadata_comes_with_the_graph_of_a_model_in_memory():
    model = onnx.load(DATA / "onnx_external_data.onnx")
    onnx.helper.set_model_props(model, {"names": "{0: 'café'}"})

    loaded = load_model(open_model(model.SerializeToString()), ImportRequest())

    assert loaded.metadata == {"names": "{0: 'café'}"}
    assert [port.name for port in loaded.graph.outputs] == [port.name for port in model.graph.output]


def test_a_model_in_memory_cannot_name_files(monkeypatch):
    monkeypatch.chdir(DATA)
    with pytest.raises(ModelError, match="given as bytes"):
        load_model(open_model((DATA / "onnx_external_data.onnx").read_bytes()), ImportRequest())


def test_a_models_files_include_its_external_weights():
    path = DATA / "onnx_external_data_lost.onnx"
    assert model_files(path) == [path, DATA / "left_behind.bin"]


def test_weights_are_refused_for_a_format_that_holds_its_own():
    with pytest.raises(UsageError, match="no use for the weights"):
        load_model(open_model(DATA / "tf_elu.pb", DATA / "other.bin"), ImportRequest())
