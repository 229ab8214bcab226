"""Reading GraphDefs as they are saved, and damaged ones."""

import codecs
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

from ncc.compiler.errors import ModelError, NccError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.formats import describe_model, load_model, open_model
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.tensorflow import import_model
from ncc.compiler.frontends.tensorflow.reader import parse_message
from ncc.compiler.frontends.tensorflow.schema import GraphDef
from tests.compiler.frontends.stored_models import damaged
from tests.compiler.frontends.tensorflow.references import CASES
from tests.compiler.frontends.tensorflow.text_graphs import (
    load,
    node,
    placeholder,
    run,
    tensor,
)
from tests.folders import DATA

TEXT = (DATA / "tf_text_format.pbtxt").read_text()


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode(),
        ("# old Mac\n" + TEXT).replace("\n", "\r").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-16-le"),
        ("# modèle\n\n" + TEXT).encode("cp1252"),
        TEXT.replace("\n", " ").encode(),
        TEXT.replace("  op:", '  experimental_debug_info {\n original_node_names: "}" }\n op:').encode(),
    ],
    ids=["crlf", "cr", "bom", "utf16", "utf16be", "utf16 unmarked", "cp1252", "one line", "debug info"],
)
def test_text_graph_reads_however_it_was_saved(saved, tmp_path):
    path = tmp_path / "mon modèle.txt"
    path.write_bytes(saved)

    with np.load(DATA / "tf_text_format.npz") as reference:
        outputs = evaluate(load_model(open_model(path), ImportRequest()).graph, {"input": reference["in:input"]})
        np.testing.assert_allclose(outputs["output"], reference["out:output"], atol=1e-5)


def test_misspelt_field_is_an_error_with_its_line():
    with pytest.raises(ModelError, match=r"line 2.*flaot_val"):
        load(placeholder("x", [1]), tensor("c", "float", [1], "flaot_val: 1"))


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("float", "", [0, 0, 0]),
        ("float", "float_val: [1, 2]", [1, 2, 2]),
        ("half", "half_val: [15360, 49152]", [1, -2, -2]),
        ("float_ref", "float_val: 4", [4, 4, 4]),
    ],
)
def test_value_lists(kind, values, expected):
    graph = load(placeholder("x", [3]), tensor("c", kind, [3], values), node("y", "Add", "x", "c"))

    assert run(graph, x=[0, 0, 0]) == {"y": expected}


@pytest.mark.parametrize("binary", [True, False])
def test_large_weights_are_read_and_stay_views_of_a_binary_file(binary):
    weights = np.arange(200 * 100, dtype="<f4").reshape(200, 100)
    text = tensor("w", "float", weights.shape) + placeholder("x", [1, 200]) + node("y", "MatMul", "x", "w")
    proto = text_format.Parse(text, GraphDef())
    proto.node[0].attr[1].value.tensor.tensor_content = weights.tobytes()
    data = proto.SerializeToString() if binary else text_format.MessageToString(proto).encode()

    found = import_model(ModelFile(Path("model.pb"), data), ImportRequest()).graph.outputs[0].value.inputs[1].data

    np.testing.assert_array_equal(found, weights)
    assert np.shares_memory(found, np.frombuffer(data, np.uint8)) == binary


@pytest.mark.filterwarnings("ignore:invalid .*escape sequence")
def test_damaged_graphs_give_a_result_or_a_clean_error(tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "damaged.pb", 0
    graphs = [case["graph"].tobytes() for case in CASES.values() if case["graph"].size < 6000]
    for data in [*graphs * 5, *[TEXT.encode()] * 60]:
        path.write_bytes(damaged(rng, data))
        try:
            describe_model(open_model(path))
            assert load_model(open_model(path), ImportRequest()).graph.outputs
        except NccError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("form", ['"{}{}"', "'{}{}'", '"{}"\n  "{}"'], ids=["double", "single", "two strings"])
def test_long_strings_on_one_line_take_little_memory(form):
    weights = np.random.default_rng(0).standard_normal((200, 200), np.float32)
    halves = ["".join(f"\\{byte:03o}" for byte in half.tobytes()) for half in np.split(weights, 2)]
    strings = form.format(*halves)
    text = tensor("w", "float", weights.shape, "tensor_content:@") + tensor("notes", "string", [], "string_val: @")
    text = (text + placeholder("x", [1, 200]) + node("y", "MatMul", "x", "w")).replace("\n", " ")
    file = ModelFile(Path("model.pbtxt"), (text.replace("@", strings) + " # it's the end").encode())

    tracemalloc.start()
    message, contents = parse_message(file, "GraphDef", "a graph")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert contents == message.node[1].attr[1].value.tensor.string_val[0] == weights.tobytes()
    assert peak < 10 * len(file.data)
