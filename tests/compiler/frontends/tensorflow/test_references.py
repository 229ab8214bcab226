"""The importers against results that TensorFlow computed."""

from pathlib import Path

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.tensorflow import import_model
from tests.compiler.frontends.tensorflow.references import CASES, tensors


def imported(case):
    return import_model(
        ModelFile(Path("case.pb"), case["graph"].tobytes()), ImportRequest(outputs=tuple(tensors(case, "out:")))
    ).graph


@pytest.mark.parametrize("name", CASES)
def test_graph_computes_what_tensorflow_does(name):
    case = CASES[name]
    outputs = evaluate(imported(case), tensors(case, "in:"))
    for name, want in tensors(case, "out:").items():
        assert (outputs[name].shape, outputs[name].dtype.kind) == (want.shape, want.dtype.kind), name
        np.testing.assert_allclose(outputs[name], want, rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("dilated", "blocks", "keras_causal"))])
def test_space_to_batch_becomes_a_dilation_only_where_that_is_the_same(name):
    graph = imported(CASES[name])

    convs = [node for node in graph.nodes if isinstance(node.op, ops.Conv)]
    dilated = not name.startswith("blocks")
    assert {max(conv.op.dilations) > 1 for conv in convs} == {dilated}
    assert {conv.shape[0] == graph.inputs[0].value.shape[0] for conv in convs} == {dilated}


@pytest.mark.parametrize(("name", "expected"), [("channels_first", False), ("dilated_plain", True)])
def test_ports_have_the_layout_that_the_graph_shows(name, expected):
    graph = imported(CASES[name])

    assert [port.channels_last for port in graph.inputs + graph.outputs] == [expected, expected]
