"""The kit, through a toy format that is only a list of nodes and a few importers."""

import re

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.errors import ModelError, UnsupportedError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.importing.overview import summarize_network
from ncc.compiler.frontends.importing.plain import Node, PlainNetwork, Weight
from ncc.compiler.frontends.importing.ports import import_network
from ncc.compiler.frontends.importing.registry import Importer, Registry
from ncc.compiler.frontends.importing.topology import Topology
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import TensorSummary

IMPORTERS = Registry(Importer)
X = np.array([[-1, 2]], np.float32)


@IMPORTERS.importer("Relu")
def relu(b, node, x):
    return b.emit(ops.RELU, x)


@IMPORTERS.importer("Scale")
def scale(b, node, x, shift=None):
    return b.add(b.mul(x, node.real("by", 1.0)), shift or 0)


class Toy(PlainNetwork):
    framework = "toy"
    importers = IMPORTERS


def unreadable():
    raise ModelError("the weights are lost")


def toy(*nodes):
    weights = {"w": Weight((2,), "float32", lambda: np.array([10, 20])), "lost": Weight((2,), "float32", unreadable)}
    return Toy(Topology(nodes, [TensorSummary("x", (None, 2), "float32")], [TensorSummary("y", None, "")], weights))


def node(op_type, inputs, output, **attributes):
    return Node(f"to_{output}", op_type, inputs.split(","), [output], attributes)


CHAIN = node("Scale", "a,w", "y", by=2), node("Relu", "x", "a"), node("Mystery", "a,lost", "unused")


def test_only_what_the_outputs_need_is_built_or_read():
    assert evaluate(import_network(toy(*CHAIN), ImportRequest()), {"x": X})["y"].tolist() == [[10, 24]]


def test_cuts_take_the_names_of_nodes_and_infer_their_shapes():
    graph = import_network(toy(*CHAIN), ImportRequest(inputs=("to_a",), outputs=("to_y",), fixed={"w": np.array(1)}))
    assert evaluate(graph, {"a": X})["y"].tolist() == [[-1, 5]]


def test_a_misspelt_node_is_suggested():
    with pytest.raises(ModelError, match="did you mean 'to_a'"):
        import_network(toy(*CHAIN), ImportRequest(outputs=("To_a",)))


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (node("Relu", "x", "y", leak=0.1), "attribute 'leak' is not understood"),
        (node("Scale", "x", "y", by="much"), "'by' is not of type float"),
        (node("Relu", "x,x", "y"), "has 2 operand"),
        (node("Scale", ",x", "y"), "left out"),
        (node("Relu", "ghost", "y"), "'ghost'"),
    ],
)
def test_a_node_that_is_not_understood_is_named(subject, reason):
    with pytest.raises(UnsupportedError, match=f"'to_y'.*{reason}"):
        import_network(toy(subject), ImportRequest())


def test_many_alike_make_one_refusal_with_a_cut_that_works():
    chain = [node("Mystery", f"n{i}", f"n{i + 1}") for i in range(6)]
    network = toy(node("Relu", "x", "n0"), *chain, node("Relu", "n6", "y"))
    with pytest.raises(UnsupportedError) as caught:
        import_network(network, ImportRequest())

    (refusal,) = caught.value.refusals
    ends = tuple(re.findall(r"-on (\w+)", refusal.fix))
    assert "5 more: 'to_n2', 'to_n3'" in refusal.reason
    assert evaluate(import_network(network, ImportRequest(outputs=ends)), {"x": X})["n0"].tolist() == [[0, 2]]


def test_a_summary_infers_the_outputs_and_counts_every_node():
    summary = summarize_network(toy(*CHAIN))
    assert summary.outputs == (TensorSummary("y", (1, 2), "float32"),)
    assert (summary.unsupported, sum(summary.op_counts.values()), summary.weight_bytes) == ({"Mystery": 1}, 3, 8)
