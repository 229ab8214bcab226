"""What the frontend refuses, and its limits."""

import pytest

from ncc.compiler import limits, ops
from ncc.compiler.errors import ModelError, UnsupportedError
from tests.compiler.frontends.tensorflow.text_graphs import (
    const,
    dtype,
    func,
    function,
    library,
    load,
    node,
    placeholder,
    run,
    tensor,
)

X = placeholder("x", [1, 4, 4, 2])
POOL = {"ksize": [1, 2, 2, 1], "strides": [1, 1, 1, 1], "padding": "SAME"}
BYTES = placeholder("bytes", [2], "uint8")


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ([node("y", "Relu", "x", leak=0.5)], "attribute 'leak' is not understood"),
        ([node("y", "LeakyRelu", "x", alpha="much")], "'alpha' is not of type float"),
        ([node("y", "MaxPool", "x", **POOL, data_format="NCHW_VECT_C")], "NCHW_VECT_C"),
        ([node("y", "MaxPool", "x", **POOL | {"padding": "FULL"})], "FULL"),
        ([node("y", "MaxPool", "x", **POOL | {"strides": [2, 1, 1, 1]})], "1 along the batch"),
        ([node("y", "MaxPool", "x")], "lacks the attribute 'ksize'"),
        ([node("y", "Relu", "x", "x")], "2 operand"),
        ([BYTES, node("y", "Add", "bytes", "bytes", T=dtype("uint8"))], "wrap around"),
        ([placeholder("s", [2], "int16"), node("y", "Square", "s", T=dtype("int16"))], "wrap around"),
        ([placeholder("i", [2], "int32"), node("y", "Cast", "i", SrcT=dtype("int32"), DstT=dtype("int16"))], "wrap"),
        ([node("y", "Cast", "x", DstT=dtype("complex64"))], "complex64"),
        ([placeholder("s", [2], "int32"), node("y", "Reshape", "x", "s")], "shape is computed at run time"),
        ([node("y", "Unique", "x")], "depends on the data"),
        ([node("y", "PartitionedCall", "x", f=func("lost"))], "'lost', which is not in the file"),
        ([const("n", [2]), node("y", "RFFT", "x", "n")], "complex tensor, so it cannot be an output"),
        ([const("n", [2]), node("z", "RFFT", "x", "n"), node("y", "Neg", "z")], "must be a real tensor"),
        ([const("i", [[0], [0]]), node("y", "TensorScatterAdd", "x", "i", "x")], "updates has the shape"),
        ([const("f", [[[0.0, 0]], [[1, 0]]]), node("y", "Dilation2D", "x", "f")], "not flat"),
        ([node("y", "Assert", "x")], "gives no tensor"),
    ],
)
def test_node_that_is_not_understood_is_named(nodes, reason):
    with pytest.raises(UnsupportedError, match=reason) as caught:
        load(X, *nodes, outputs=("y",))
    assert [refusal.node for refusal in caught.value.refusals] == ["y"]


def test_every_unsupported_node_is_reported_in_order_even_inside_functions():
    body = function("f", node("inner", "Second", "arg", field="node_def"), returns="inner:output:0")
    chain = node("a", "First", "x"), node("call", "f", "a"), node("y", "Third", "call", "w")

    with pytest.raises(UnsupportedError) as caught:
        load(X, const("w", [1.0, 2.0, 3.0]), *chain, library(body))

    assert [refusal[:2] for refusal in caught.value.refusals] == [
        ("a", "First"),
        ("call/inner", "Second"),
        ("y", "Third"),
    ]
    assert caught.value.weight_bytes == 6


@pytest.mark.parametrize(
    "moved",
    [
        [const("one", 1), node("moved", "Sub", "flat", "one")],
        [const("axis", [0]), node("moved", "ReverseV2", "flat", "axis")],
        [  # right whenever all windows choose alike, and wrong otherwise
            const("axis", [0]),
            const("corners", [[0], [1], [4], [5], [16], [17], [20], [21]]),
            node("offsets", "Sub", "flat", "corners"),
            node("swapped", "ReverseV2", "offsets", "axis"),
            node("moved", "Add", "swapped", "corners"),
        ],
        [placeholder("other", [8, 1], "int32"), node("moved", "Add", "flat", "other")],
    ],
)
def test_scatter_that_only_resembles_unpooling_is_not_taken_for_it(moved):
    def unpool(*indices):
        pool = node("pool", "MaxPoolWithArgmax", "x", **POOL | {"strides": [1, 2, 2, 1]})
        flat = const("column", [8, 1]), node("flat", "Reshape", "pool:1", "column")
        values = const("row", [8]), node("values", "Reshape", "pool", "row"), const("size", [32])
        graph = load(X, pool, *flat, *values, *indices, node("y", "ScatterNd", "moved", "values", "size"))
        return any(isinstance(value.op, ops.Interpolate) for value in graph.nodes)

    assert unpool(node("moved", "Identity", "flat"))
    assert not unpool(*moved)


def test_many_variables_make_one_refusal():
    names = [f"v{i}" for i in range(50)]
    with pytest.raises(UnsupportedError, match=r"(?s)49 more.*freeze") as caught:
        load(X, *(node(name, "VariableV2") for name in names), node("y", "AddN", "x", *names))
    assert len(caught.value.refusals) == 1


def test_names_cannot_drive_the_terminal():
    with pytest.raises(UnsupportedError) as caught:
        load(X, node(r"\033[2J", r"Op\007", "x"))
    assert str(caught.value).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("a", "Add", "x", "y"), node("y", "Relu", "a")], "cycle"),
        ([node("a", "Add", "x", "y"), node("y", "Merge", "a", "x")], "cycle"),
        ([node("y", "Relu", "gone")], r"(?s)'y' \(Relu\).*reads 'gone', which is not in the file"),
        ([node("y", "Relu", "x"), node("y", "Neg", "x")], "two nodes named 'y'"),
        ([node("y", "f", "x"), library(function("f", node("n", "f", "arg", field="node_def"), returns="n"))], "nested"),
        ([placeholder("z", [2**20] * 3), node("y", "Relu", "z")], "limit"),
        ([tensor("c", "float", [2**17, 2**17], "float_val: 1"), node("y", "Add", "x", "c")], "limit"),
        ([tensor("c", "float", [2**40, 2**40]), node("y", "Add", "x", "c")], "limit"),
        ([tensor("c", "float", [-2]), node("y", "Add", "x", "c")], "shape"),
        ([tensor("c", "float", [2], 'tensor_content: "abc"'), node("y", "Add", "x", "c")], "3 bytes"),
        ([const("n", [2**30, 8]), const("v", 1.0), node("y", "Fill", "n", "v")], "limit"),
        ([const("a", 0), const("b", 2**30), const("c", 1), node("y", "Range", "a", "b", "c")], "limit"),
        ([const("size", [2**30, 1]), node("y", "ResizeBilinear", "x", "size")], "between 1 and"),
        ([const("axis", 0), node("y", "Split", "axis", "x", num_split=2**40)], "between 1 and"),
    ],
)
def test_broken_or_huge_graph_is_refused(nodes, message):
    with pytest.raises(ModelError, match=message):
        load(X, *nodes, outputs=("y",))


def test_functions_that_multiply_stop_at_the_node_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 2000)

    def twice(name):
        return node("a", name, "arg", field="node_def"), node("b", name, "a:out:0", field="node_def")

    functions = [function(f"f{i}", *twice(f"f{i + 1}"), returns="b:out:0") for i in range(40)]
    with pytest.raises(ModelError, match="limit of 2,000 nodes"):
        load(X, node("y", "f0", "x"), library(*functions, function("f40", returns="arg")))


def test_chain_of_large_constants_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDED_TOTAL_ELEMENTS", 100_000)
    chain = [node(f"n{i + 1}", "Neg", f"n{i}") for i in range(10)]

    with pytest.raises(ModelError, match="100,000 elements"):
        load(X, tensor("n0", "float", [50_000]), *chain, outputs=("n10",))


def test_endless_loop_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOOP_ITERATIONS", 50)
    loop = node("y", "While", "go", cond=func("same"), body=func("same"))

    with pytest.raises(UnsupportedError, match="50 iterations"):
        load(const("go", True), loop, library(function("same", returns="arg")), outputs=("y",))


def test_deep_graph_needs_no_recursion():
    chain = [node(f"n{i + 1}", "Neg", f"n{i}") for i in range(3001)]
    branch = const("go", False), node("switch", "Switch", "n3001", "go"), node("y", "Merge", "switch", "switch:1")

    assert run(load(placeholder("n0", [1]), *chain, *branch), n0=[2]) == {"y": [-2]}
