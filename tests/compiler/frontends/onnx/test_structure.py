"""Functions, control flow, cuts, refusals and limits."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from ncc.compiler.errors import ModelError, UnsupportedError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.onnx import summarize
from ncc.compiler.frontends.summary import TensorSummary
from ncc.compiler.graph import DType, Origin
from tests.compiler.frontends.onnx.models import assert_matches_onnxruntime, imported, noise, parsed

LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
CHAIN = """test (float[N,3] x, float[3] unused) => (float[N,3] y) {
    a = Relu(x)
    [middle] b = Neg(a)
    y = Exp(b)
}"""
DETECTOR = """test (float[1,5,4] x, float[1,1,5] s) => (float[] y) <float[4] w = {1,2,3,4}> {
    boxes = Mul(x, w)
    scores = Sigmoid(s)
    [nms] kept = local.SoftNms(boxes, scores)
    f = Cast<to = 1>(kept)
    [later] y = local.Mystery(f)
}"""


def test_local_functions_bind_attributes_and_optional_inputs():
    model = parsed(f"""
        test (float[2,3] x) => (float[] y, float[] z) {{
            [first] y = local.Outer<slope = 0.3>(x)
            z = local.Inner(x)
        }}
        {LOCAL} Outer<slope>(a) => (b) {{
            t = Constant<value_float = 0.1>()
            b = local.Inner<alpha: float = @slope>(a, t)
        }}
        {LOCAL} Inner<alpha: float = 0.7>(a, top) => (b) {{
            c = LeakyRelu<alpha: float = @alpha>(a)
            b = Clip(c, , top)
        }}
    """)
    assert_matches_onnxruntime(model, {"x": noise(2, 3)})
    assert imported(model).outputs[0].value.origins == (Origin("first/b/b", "Clip"),)


def test_every_value_names_the_users_node():
    graph = imported(parsed("test (float[3] x) => (float[] y) { [shrunk] a = Shrink(x) y = Relu(a) }"))
    assert {node.origins for node in graph.nodes} == {(Origin("shrunk", "Shrink"),), (Origin("y", "Relu"),)}


def test_only_the_branch_taken_has_to_compile():
    model = parsed("""test (float[2,2] x, bool flag) => (float[] y) {
        a = Relu(x)
        y = If(flag) <then_branch = yes () => (float[] t) { t = Neg(a) },
                      else_branch = no () => (float[] e) { e = Det(x) }>
    }""")
    graph = imported(model, fixed={"flag": np.array(True)})
    np.testing.assert_array_equal(evaluate(graph, {"x": noise(2, 2)})["y"], -np.maximum(noise(2, 2), 0))
    with pytest.raises(UnsupportedError, match="--set"):
        imported(model)


def test_a_counted_loop_is_unrolled():
    model = parsed("""test (float[3,2] x) => (float[] y, float[] all) <int64 n = {3}, float[2] zero = {0, 0}> {
        y, all = Loop(n, , zero) <
        body = step (int64 i, bool go, float[2] sum) => (bool on, float[2] next, float[2] row) {
            on = Identity(go)
            row = Gather(x, i)
            next = Add(sum, row)
        }>
    }""")
    assert_matches_onnxruntime(model, {"x": noise(3, 2)})


def test_nodes_may_come_in_any_order():
    model = parsed("test (float[3] x) => (float[] y) { y = Add(a, b) b = Neg(a) a = Relu(x) }")
    np.testing.assert_array_equal(evaluate(imported(model), {"x": noise(3)})["y"], np.zeros(3))


def test_inputs_are_those_that_the_outputs_need():
    graph = imported(parsed(CHAIN))
    assert [(port.name, port.value.shape) for port in graph.inputs] == [("x", (1, 3))]


def test_a_cut_infers_its_shape_and_takes_a_nodes_name():
    graph = imported(parsed(CHAIN), inputs=("a",), outputs=("middle",))
    assert [(port.name, port.value.shape) for port in graph.inputs] == [("a", (1, 3))]
    np.testing.assert_array_equal(evaluate(graph, {"a": noise(1, 3)})["b"], -noise(1, 3))


def test_a_cut_leaves_an_unsupported_op_behind_and_takes_the_recorded_shape():
    model = parsed("test (float[3] x) => (float[] y) <float[5] a> { a = local.Mystery(x) y = Relu(a) }")
    assert imported(model, inputs=("a",)).outputs[0].value.shape == (5,)


def test_ports_have_the_types_and_layout_of_the_file():
    model = parsed("""test (uint8[1,8,8,3] x, int8[2] n) => (uint8[] y, int8[] m) {
        y = Transpose<perm = [0, 3, 1, 2]>(x)
        m = Abs(n)
    }""")
    graph = imported(model)
    assert [(port.value.dtype, port.channels_last) for port in graph.inputs] == [
        (DType.UINT8, True),
        (DType.INT, False),
    ]
    assert [port.value.dtype for port in graph.outputs] == [DType.INT, DType.INT]


@pytest.mark.parametrize(
    ("shape", "body", "expected"),
    [
        (
            "1,6,8,3",
            "s = Squeeze(x, first) p = Pad(s, pads) u = Unsqueeze(p, first) t = Transpose<perm=[0,3,1,2]>(u)",
            True,
        ),
        ("1,6,8,3", "s = Squeeze(x, first) p = Transpose<perm = [2, 0, 1]>(s) t = Unsqueeze(p, first)", True),
        ("1,h,w,3", "t = Relu(x)", True),
        ("1,6,8,1", "t = Reshape(x, plane)", True),
        ("1,6,8,1", "t = Relu(x)", False),
        ("1,6,8,3", "p = MaxPool<kernel_shape = [1, 1]>(x) t = Transpose<perm = [0, 3, 1, 2]>(p)", False),
    ],
    ids=["padded", "squeezed", "open-size", "one-channel", "narrow-nchw", "pooled-as-nchw"],
)
def test_a_picture_is_nhwc_if_its_channels_move_before_the_first_layer(shape, body, expected):
    model = parsed(f"""test (float[{shape}] x) => (float[] y)
    <int64[1] first = {{0}}, int64[6] pads = {{1, 1, 0, 1, 1, 0}}, int64[4] plane = {{1, 1, 6, 8}}> {{
        {body}
        y = MaxPool<kernel_shape = [1, 1]>(t)
    }}""")
    (port,) = imported(model, image_size=(8, 6) if "h" in shape else None).inputs
    assert port.channels_last == expected
    assert port.value.shape[:3] == (1, 6, 8)


def suggested_ends(model):
    with pytest.raises(UnsupportedError) as caught:
        imported(model)
    (fix,) = (refusal.fix for refusal in caught.value.refusals if refusal.fix)
    return set(re.findall(r"-on (\w+)", fix))


def test_the_suggested_cut_keeps_all_that_the_host_needs():
    model = parsed("""test (float[9] x) => (float[] kept, float[] extra) <float least = {0.5}> {
        boxes = Exp(x)
        scores = Sigmoid(x)
        extra = Neg(x)
        good = Greater(scores, least)
        places = Unique(good)
        kept = Gather(boxes, places)
    }""")
    assert suggested_ends(model) == {"good", "boxes", "extra"}


def test_the_suggested_cut_comes_before_a_fan_out_by_class():
    classes = "\n".join(
        f"""i{n} = Constant<value_int = {n}>()
        s{n} = Gather<axis = 1>(scores, i{n})
        g{n} = Greater(s{n}, least)
        p{n} = Unique(g{n})
        k{n} = Gather(boxes, p{n})"""
        for n in range(6)
    )
    model = parsed(f"""test (float[9,6] x, float[6,6] w) => (float[] kept) <float least = {{0.5}}> {{
        features = Relu(x)
        boxes = MatMul(features, w)
        logits = Gemm(features, w)
        scores = Softmax(logits)
        {classes}
        kept = Concat<axis = 1>(k0, k1, k2, k3, k4, k5)
    }}""")
    assert suggested_ends(model) == {"boxes", "scores"}


def test_all_refusals_come_at_once_with_a_cut_that_works():
    with pytest.raises(UnsupportedError) as caught:
        imported(parsed(DETECTOR))
    nms, later = caught.value.refusals
    assert (nms.node, nms.op_type, later.node, later.op_type) == ("nms", "local.SoftNms", "later", "local.Mystery")
    assert "-on boxes -on scores" in nms.fix
    assert caught.value.weight_bytes == 8
    assert len(imported(parsed(DETECTOR), outputs=("boxes", "scores")).outputs) == 2


def test_refusals_inside_a_function_behind_another_are_found():
    model = parsed(f"""test (float[2,2] x) => (float[] y) {{ a = Det(x) [call] y = local.F(a) }}
        {LOCAL} F(a) => (b) {{ b = Unique(a) }}""")
    with pytest.raises(UnsupportedError) as caught:
        imported(model)
    assert [refusal.node for refusal in caught.value.refusals] == ["a", "call/b"]


def test_a_summary_needs_no_compilable_model():
    summary = summarize(ModelFile(Path("model.onnx"), parsed(DETECTOR).SerializeToString()))
    assert summary.inputs[0] == TensorSummary("x", (1, 5, 4), "float32")
    assert summary.unsupported == {"local.SoftNms": 1, "local.Mystery": 1}
    assert (summary.version, sum(summary.op_counts.values()), summary.weight_bytes) == ("opset 18", 5, 8)


def _calls(levels, body):
    functions = (f"{LOCAL} F{i}(a) => (b) {{ {body.format(callee=f'local.F{i + 1}')} }}" for i in range(levels))
    last = f"{LOCAL} F{levels}(a) => (b) {{ b = Relu(a) }}"
    return "\n".join(["test (float[3] x) => (float[] y) { y = local.F0(x) }", *functions, last])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("test (float[3] x) => (float[] y) { a = Add(x, y) y = Relu(a) }", "cycle"),
        ("test (float[3] x) => (float[] y) { y = Relu(x) y = Neg(x) }", "twice"),
        ("test (float[3] x) => (float[] y) { y = Relu(ghost) }", "ghost"),
        ("test (float[3] x) => (float[] ghost) { y = Relu(x) }", "ghost"),
        ("test (float[1000000,1000000,1000000] x) => (float[] y) { y = Relu(x) }", "limit"),
        ("test (string[3] x) => (string[] y) { y = Identity(x) }", "string"),
        (_calls(1, "b = local.F0(a)"), "recursive"),
        (_calls(40, "t = {callee}(a) b = {callee}(t)"), "200,000 nodes"),
        (_calls(70, "b = {callee}(a)"), "nest deeper"),
        (
            """test (float[3] x) => (float[] y) <int64 n = {1000000000000}, bool yes = {1}> {
                y = Loop(n, yes, x) <
                body = step (int64 i, bool go, float[3] a) => (bool go, float[3] b) { b = Relu(a) }>
            }""",
            "limit",
        ),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_broken_and_oversized_graphs_are_refused(text, words):
    with pytest.raises(ModelError, match=words):
        imported(parsed(text))


@pytest.mark.parametrize("opset", [0, 1000])
def test_an_opset_out_of_range_is_named(opset):
    with pytest.raises(ModelError, match=f"opset {opset}"):
        imported(parsed(CHAIN, opset))


def test_names_from_the_file_cannot_drive_the_terminal():
    model = parsed(CHAIN)
    model.graph.node[0].CopyFrom(helper.make_node("Relu", ["x"], ["a"], name="\x1b[2J", **{"\x07": 1}))
    with pytest.raises(UnsupportedError) as caught:
        imported(model)
    assert str(caught.value).replace("\n", "").isprintable()


def test_a_plain_model_loads_without_onnx_or_protobuf(tmp_path):
    (tmp_path / "model.onnx").write_bytes(parsed(CHAIN).SerializeToString())
    script = """
import pathlib, sys
from ncc.compiler.frontends.formats import load_model, open_model
from ncc.compiler.frontends.request import ImportRequest
load_model(open_model(pathlib.Path("model.onnx")), ImportRequest())
print([name for name in ("onnx", "google.protobuf") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "[]"
