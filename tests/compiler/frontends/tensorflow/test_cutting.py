"""Choosing a graph's inputs and outputs, and their shapes."""

import numpy as np
import pytest

from ncc.compiler.errors import ModelError, UnsupportedError
from ncc.compiler.frontends.formats import describe_model, load_model, open_model
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import TensorSummary
from ncc.compiler.graph import DType
from tests.compiler.frontends.tensorflow.text_graphs import (
    Raw,
    const,
    dims,
    dtype,
    load,
    node,
    placeholder,
    run,
    shapes,
    tensor,
)
from tests.folders import DATA

X = placeholder("x", [2])
DROPOUT = (
    placeholder("keep_prob", None),
    node("size", "Shape", "x"),
    node("noise", "RandomUniform", "size"),
    node("sum", "Add", "keep_prob", "noise"),
    node("mask", "Floor", "sum"),
    node("y", "Mul", "x", "mask"),
)
SCALED = const("gain", 255.0), node("scaled", "RealDiv", "x", "gain")
GREY_CONV = (
    tensor("w", "float", [3, 3, 1, 2]),
    node("read", "Identity", "w"),
    node("y", "Conv2D", "scaled", "read", strides=[1, 1, 1, 1], padding="SAME"),
)
BRANCHES = (
    placeholder("training", None, "bool"),
    placeholder("labels", None),
    node("switch", "Switch", "x", "training"),
    node("trained", "Mystery", "switch:1", "labels"),
    node("inferred", "Neg", "switch"),
    node("y", "Merge", "trained", "inferred"),
)


def case_graph(name, **request):
    return load_model(open_model(DATA / f"{name}.pb"), ImportRequest(**request)).graph


def test_default_outputs_are_the_unread_tensors_that_depend_on_an_input():
    clutter = const("axis", 0), const("unused", 1.0), node("copy", "Identity", "unused"), placeholder("spare", None)
    checks = node("ok", "Relu", "x"), node("group", "NoOp", "^ok")

    graph = load(X, *clutter, *checks, node("halves", "Split", "axis", "x", num_split=2))

    assert shapes(graph.inputs) == {"x": (2,)}
    assert run(graph, x=[1, 2]) == {"halves": [1], "halves:1": [2]}


def test_cut_takes_an_inferred_shape_and_ignores_what_lies_before():
    assert shapes(case_graph("tf_jpeg_cut", inputs=("Mul",)).inputs) == {"Mul": (1, 12, 10, 3)}
    assert shapes(case_graph("tf_iterator_cut", inputs=("IteratorGetNext",)).inputs) == {
        "IteratorGetNext": (1, 14, 14, 3)
    }


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("tf_jpeg_whole", "-in Mul"),
        ("tf_iterator_cut", "name it with -in"),
        ("tf_training_leftovers", "outputs with -on"),
    ],
)
def test_graph_that_needs_a_cut_says_only_where(name, fix):
    with pytest.raises(UnsupportedError) as caught:
        case_graph(name)
    assert all(fix in refusal.fix for refusal in caught.value.refusals)


def test_cut_takes_a_recorded_shape_and_type():
    recorded = Raw(f"list {{ shape {{ {dims([-1, 3])} }} }}")
    source = node("ids", "Mystery", T=dtype("int64"), _output_shapes=recorded)

    (port,) = load(source, node("y", "Identity", "ids"), inputs=("ids",)).inputs

    assert (port.value.shape, port.value.dtype) == ((1, 3), DType.INT)


def test_cut_does_not_invent_a_size_that_is_open():
    with pytest.raises(ModelError, match=r"'Relu' has the shape \[1, \?, \?, 4\]"):
        case_graph("tf_unknown_size_missing", inputs=("Relu",))


def test_image_size_is_width_first_in_either_layout():
    last, first = placeholder("last", [-1, -1, -1, 3]), placeholder("first", [1, 3, -1, -1])

    graph = load(last, first, node("y", "IdentityN", "last", "first"), image_size=(20, 10))

    assert shapes(graph.inputs) == {"last": (1, 10, 20, 3), "first": (1, 3, 10, 20)}


def test_image_size_leaves_a_flag_and_a_setting_alone():
    graph = load(placeholder("x", [1, -1, -1, 1]), *DROPOUT, image_size=(3, 2), fixed={"keep_prob": np.array(1)})

    assert shapes(graph.inputs) == {"x": (1, 2, 3, 1)}


def test_input_that_the_outputs_do_not_need_is_an_error():
    with pytest.raises(ModelError, match="'z', which the outputs do not depend on"):
        load(X, placeholder("z", [1]), node("y", "Neg", "x"), inputs=("x", "z"), outputs=("y",))


def test_output_index_that_the_node_lacks_is_an_error():
    with pytest.raises(UnsupportedError, match=r"'y' .*output 1"):
        load(X, node("y", "Neg", "x"), outputs=("y:1",))


def test_graph_whose_only_input_has_a_default_asks_for_in():
    with pytest.raises(ModelError, match="-in image"):
        case_graph("tf_default_as_input")


def test_set_flag_leaves_the_dead_branch_and_its_inputs_out():
    graph = load(X, *BRANCHES, fixed={"training": np.array(False)})

    assert run(graph, x=[1, 2]) == {"y": [-1, -2]}
    assert shapes(graph.inputs) == {"x": (2,)}


def test_flag_without_a_value_asks_for_set():
    with pytest.raises(UnsupportedError, match="--set training=false") as caught:
        load(X, *BRANCHES)
    assert len(caught.value.refusals) == 1


def test_dropout_goes_away_only_if_it_keeps_everything():
    assert run(load(X, *DROPOUT, fixed={"keep_prob": np.array(1)}), x=[3, 4]) == {"y": [3, 4]}
    with pytest.raises(UnsupportedError, match=r"'noise' .*random"):
        load(X, *DROPOUT, fixed={"keep_prob": np.array(0.999)})
    with pytest.raises(ModelError, match="--set keep_prob=1"):
        load(X, *DROPOUT)


def test_old_placeholder_without_a_shape_takes_the_users():
    nodes = placeholder("x", []), node("y", "LRN", "x")

    assert shapes(load(*nodes, input_shapes={"": (1, 2, 2, 3)}).outputs) == {"y": (1, 2, 2, 3)}
    with pytest.raises(UnsupportedError, match="--input-shape"):
        load(*nodes)


@pytest.mark.parametrize(
    ("layer", "request_", "expected"),
    [
        ([tensor("w", "float", [5, 2]), node("y", "MatMul", "scaled", "w")], {}, (1, 5)),
        ([tensor("w", "float", [5, 2]), node("y", "MatMul", "scaled", "w", transpose_b=True)], {}, (1, 2)),
        ([const("w", [-1, 4, 2]), node("y", "Reshape", "scaled", "w")], {}, (1, 4, 2)),
        ([const("w", [-1, 4, 2]), node("y", "Reshape", "scaled", "w")], {"input_shapes": {"x": (2, 8)}}, (2, 8)),
        (GREY_CONV, {"image_size": (6, 4)}, (1, 4, 6, 1)),
    ],
)
@pytest.mark.parametrize("recorded", [None, []], ids=["unknown", "old scalar"])
def test_first_layer_shows_a_lost_shape(recorded, layer, request_, expected):
    graph = load(placeholder("x", recorded), *SCALED, *layer, **request_)

    assert shapes(graph.inputs) == {"x": expected}


def test_example_shape_has_the_first_layers_channels():
    with pytest.raises(ModelError, match=r"x=1,224,224,1$"):
        load(placeholder("x", None), *SCALED, *GREY_CONV)


def test_image_size_suits_a_picture_without_a_batch_axis():
    nodes = placeholder("x", [-1, -1, 3]), node("y", "Neg", "x")

    assert shapes(load(*nodes, image_size=(6, 4)).inputs) == {"x": (4, 6, 3)}
    with pytest.raises(ModelError, match="x=224,224,3"):
        load(*nodes)


def test_cut_takes_its_shape_from_a_reshape_after_an_unknown_op():
    front = node("features", "Cepstrum", "x"), const("dims", [-1, 7, 2]), node("frames", "Reshape", "features", "dims")

    assert shapes(load(X, *front, node("y", "Neg", "frames"), inputs=("frames",)).inputs) == {"frames": (1, 7, 2)}


@pytest.mark.parametrize(
    "weights",
    [
        [node("passed", "Enter", "w", is_constant=True), node("inner", "Mystery", "x")],
        [node("any", "Mystery", "x"), node("passed", "Switch", "w", "any"), node("inner", "Switch", "x", "any")],
    ],
    ids=["loop", "branch"],
)
def test_network_can_be_cut_out_of_control_flow(weights):
    nodes = X, const("w", [2.0, 3.0]), *weights, node("y", "Mul", "inner", "passed")

    graph = load(*nodes, inputs=("inner",), outputs=("y",), input_shapes={"": (2,)})

    assert shapes(graph.inputs) == {"inner": (2,)}
    assert run(graph, inner=[1, 2]) == {"y": [2, 6]}


def test_loop_variable_is_not_read_from_outside_its_loop():
    with pytest.raises(UnsupportedError, match="outside its loop"):
        load(X, const("start", 1.0), node("counter", "Enter", "start"), node("y", "Mul", "x", "counter"))


def test_summary_works_on_a_graph_that_cannot_be_compiled():
    summary = describe_model(open_model(DATA / "tf_one_unsupported.pb"))

    assert summary.inputs == (TensorSummary("input", (1, 4, 4, 3), "float32"),)
    assert [output.name for output in summary.outputs] == ["output"]
    assert summary.unsupported == {"MatrixInverse": 1}
    assert summary.weight_bytes == 2 * (3 * 3 * 3 + 1)


def test_summary_infers_output_shapes_and_keeps_open_sizes_open():
    assert describe_model(open_model(DATA / "tf_unknown_size_missing.pb")).outputs[0].shape == (None, None, None, 2)
