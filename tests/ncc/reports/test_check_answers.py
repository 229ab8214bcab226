"""`check` judges answers: each part on its own scale, on every sample, and never on nothing."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ncc
from ncc import pipeline
from ncc.checking import check_model
from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.recipes.suppression import Rule, padded_detections
from ncc.compiler.graph import Graph, Port
from ncc.options import Options
from ncc.reports.judging import Judge, Results
from tests.folders import ROOT
from tests.ncc import models
from tests.ncc.models import node, random
from tests.onnx_reference import run_onnxruntime

CAMERAS = ROOT / "tests" / "cases" / "cameras"
DETECTION = CAMERAS.with_name("detection")
CASES = [case for case in json.loads((CAMERAS / "cases.json").read_text()) if case["expect"] == "check"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_camera_cases(run, case):
    outcome = run("check", CAMERAS / case["file"], *case["args"], "--input", CAMERAS / case["picture"])

    assert outcome.status == case["status"], outcome.out
    assert "fed as RGB from 0 to 255" in outcome.out


def verdict(outputs, x, change):
    """Judge a blob that gives the float32 results of `outputs(b, x)`, after `change` has been at them."""
    b = Builder()
    value = b.input(x.shape)
    graph = Graph((Port("x", value),), tuple(Port(f"y{n}", y) for n, y in enumerate(outputs(b, value))))
    exact = evaluate(graph, {"x": x})
    found = {name: array.copy() for name, array in exact.items()}
    change(*found.values())
    findings = Judge(graph).judge({"x": x}, Results(found, exact, None, {})).findings
    return all(finding.passed for finding in findings.values())


def joined(b, x):
    return [b.transpose(b.concat([b.mul(x, 640), b.unary(ops.UnaryFn.SIGMOID, x)], 1), (0, 2, 1))]


def scaled(b, x):
    return [b.transpose(b.mul(b.concat([x, x], 1), np.repeat([640, 1], 4).reshape(1, 8, 1)), (0, 2, 1))]


@pytest.mark.parametrize("outputs", [joined, scaled])
def test_scores_are_judged_apart_from_the_boxes_beside_them(outputs):
    def flatten_scores(y):
        y[..., 4:] = 0.5

    def nudge_boxes(y):
        y[..., :4] += 1

    assert not verdict(outputs, random(1, 4, 100), flatten_scores)
    assert verdict(outputs, random(1, 4, 100), nudge_boxes)


def best_rows(b, x):
    """The boxes and the scores of the six best of rows whose first column is the score."""
    scores = b.reshape(b.slice(x, 1, 0, 1), (-1,))
    best, places = (b.emit(ops.TopK(0, 6, True, indices), scores) for indices in (False, True))
    return [b.emit(ops.Gather(0), b.slice(x, 1, 1, 5), places), best]


ROWS = np.column_stack([[0.9, 0.7, 0.699, 0.4, 0.1, 0.0999, 0.0998, 0.01], 300 + 100 * random(8, 4)]).astype("f4")


@pytest.mark.parametrize(
    ("order", "passes"),
    [
        ([0, 2, 1, 3, 4, 5], True),
        ([0, 1, 2, 3, 6, 4], True),
        ([1, 0, 2, 3, 4, 5], False),
        ([0, 1, 1, 3, 4, 5], False),
        ([0, 2, 1, 7, 4, 5], False),
    ],
    ids=["a tie swaps", "a tie at the cut", "no tie swaps", "a tied row is lost", "a firm row is lost"],
)
def test_only_near_ties_excuse_other_rows(order, passes):
    def reorder(boxes, scores):
        boxes[...] = ROWS[order, 1:]

    assert verdict(best_rows, ROWS, reorder) is passes


@pytest.mark.parametrize(("box", "passes"), [([0.14, 0.12, 0.43, 0.44], True), ([0.1, 0.5, 0.4, 0.8], False)])
def test_a_tie_between_two_boxes_on_one_object_excuses_only_a_box_on_that_object(box, passes):
    def suppressed(b, x):
        corners, scores = b.reshape(b.slice(x, 1, 1, 5), (1, -1, 1, 4)), b.reshape(b.slice(x, 1, 0, 1), (1, -1, 1))
        return padded_detections(b, corners, scores, Rule(0.5, 0.1), 3)[:1]

    def replace(boxes):
        boxes[0, 0] = box

    x = np.float32([[0.9001, 0.1, 0.1, 0.4, 0.4], [0.9, 0.14, 0.12, 0.43, 0.44], [0.6, 0.6, 0.6, 0.9, 0.9]])
    assert verdict(suppressed, x, replace) is passes


def test_tied_rows_do_not_excuse_wrong_scores():
    def spoil(boxes, scores):
        boxes[...] = ROWS[[0, 2, 1, 3, 4, 5], 1:]
        scores[4:] = 0.3

    assert not verdict(best_rows, ROWS, spoil)


@pytest.mark.parametrize(("chosen", "passes"), [(1, True), (2, False)])
def test_an_index_may_go_to_a_class_that_nearly_ties(chosen, passes):
    def choose(y):
        y[...] = chosen

    x = np.float32([[5.001, 5, 3]])
    assert verdict(lambda b, x: [b.emit(ops.TopK(1, 1, True, True), x)], x, choose) is passes


def test_a_classifier_that_puts_another_class_first_fails_though_the_norm_is_close():
    x = np.float32([[10] * 4000])
    x[0, 7] = 13

    def demote(y):
        y[0, 7] = 9

    assert not verdict(lambda b, x: [b.mul(x, 2.0)], x / 2, demote)


@pytest.mark.parametrize(
    ("op", "value", "words"),
    [("Log", -1, "not finite"), ("Sigmoid", -18.5, "peaks at only 9.24e-09"), ("Relu", -1, "all zeros")],
)
def test_nothing_to_compare_is_no_pass_until_another_sample_has_something(tmp_path, op, value, words):
    model = models.save(tmp_path / "m.onnx", [node(op, "y", "x")], {"x": (1, 8)})
    empty = np.full((1, 8), value, np.float32)

    report = ncc.check(model, input=empty)

    assert not report.passed and not report.outputs[0].compared
    assert words in str(report).splitlines()[0]
    assert ncc.check(model, input=[empty, np.full((1, 8), 2.0)]).passed


def test_a_detector_that_finds_nothing_is_not_tested(run):
    model, nothing = DETECTION / "onnx_yolov7_end2end.onnx", DETECTION / "onnx_yolov7_nothing_found.npz"

    outcome = run("check", model, "--input", nothing)

    assert outcome.status == 3 and "nothing to compare" in outcome.out
    assert run("check", model, "--input", nothing, "--input", model.with_suffix(".npz")).status == 0


def test_every_input_is_checked_and_the_worst_is_named(run, tmp_path):
    model = models.save(tmp_path / "m.onnx", [node("Exp", "y", "x")], {"x": (1, 4)})
    Path("more").mkdir()
    for name, peak in (("bad.npy", 20), ("more/a.npy", 1), ("more/b.npy", 2)):
        np.save(name, np.float32([[0, 1, 0, peak]]))
    steps = []

    outcome = run("check", model, "--input", "bad.npy", "--input", "more")
    report = check_model(model, Options.of({}), "more", "sim", steps.append)

    assert outcome.status == 3 and outcome.out.startswith("Failed on bad.npy: 'y' (Exp) overflows")
    assert "1 of 3 samples failed" in outcome.out
    assert (report.passed, report.samples) == (True, 2) and "Running the blob: sample 2 of 2" in steps


def test_a_classifiers_agreement_is_counted(tmp_path, monkeypatch):
    def model(name, weights):
        nodes = [node("MatMul", "logits", "x", "w"), node("Softmax", "y", "logits")]
        return models.save(tmp_path / name, nodes, {"x": (1, 8)}, {"w": weights})

    weights = np.eye(8) * 6 + np.arange(8) / 10
    broken = weights.copy()
    broken[0, 0], broken[7, 7] = -1, 0.45  # the first class drops to the last place, and the last to the third
    other = bytes(ncc.compile(model("other.onnx", broken)))
    monkeypatch.setattr(pipeline, "emit", lambda plan: other)

    report = ncc.check(model("m.onnx", weights), input=list(np.eye(8)))

    assert (report.outputs[0].top1, report.outputs[0].top5, report.failed) == (6 / 8, 7 / 8, ("input 1", "input 8"))
    assert "top-1 75.0%, top-5 87.5%" in str(report)


def test_the_frameworks_outputs_are_compared_where_they_are_given(run, convnet):
    image = random(1, 3, 16, 24)
    recorded = run_onnxruntime(convnet, {"image": image})["last"]
    np.savez("right.npz", **{"in:image": image, "out:last": recorded, "out:gone": 0})
    np.savez("wrong.npz", **{"in:image": image, "out:last": recorded * 1.25})
    np.savez("turned.npz", **{"in:image": image, "out:last": recorded.transpose(0, 2, 3, 1)})

    right, wrong = ncc.check(convnet, input="right.npz"), ncc.check(convnet, input="wrong.npz")

    assert right.passed and 0 < right.outputs[0].framework_error < 0.005 and "'out:gone'" in right.notes[0]
    assert str(wrong).startswith("Failed: output 'last' is 20.0")
    assert "turned.npz: 'out:last' has the shape" in run("check", convnet, "--input", "turned.npz").err


def test_a_picture_is_fed_as_the_options_say(run, convnet):
    Image.new("RGB", (50, 20), "red").save("red.png")
    flags = ["--input-order", "bgr", "--resize", "letterbox", "--mean", 0.5, "--scale", 0.5]

    outcome = run("check", convnet, "--input", "red.png", *flags)

    assert "fed as BGR from 0 to 255, letterboxed from 50x20 to 24x16" in outcome.out
    assert "compile with --mean 127.5 --scale 127.5" in outcome.err


def test_a_seeded_check_says_what_it_left_out(tmp_path):
    path = models.save(tmp_path / "m.onnx", [node("Neg", "y", "ids")], {"ids": (9,)})
    model = models.onnx.load(path)
    model.graph.input[0].type.tensor_type.elem_type = models.TensorProto.INT64

    text = str(ncc.check(model))

    assert "'ids' got only 0 or 1" in text and "real data" in text


def test_the_coarse_engine_is_shown_and_does_not_decide(convnet):
    (output,) = ncc.check(convnet).outputs

    assert output.passed and output.coarse_error > output.error
    assert ncc.check(convnet, target="ncs").outputs[0].coarse_error is None


def test_a_check_needs_little_more_memory_than_a_compile(tmp_path):
    nodes = [node("MatMul", f"x{n + 1}", f"x{n}", f"w{n}") for n in range(8)]
    weights = {f"w{n}": random(600, 600, seed=n) / 25 for n in range(8)}
    model = models.save(tmp_path / "m.onnx", nodes, {"x0": (1, 600)}, weights)

    def peak_bytes(call):
        tracemalloc.start()
        call(model)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(ncc.check) < 1.25 * peak_bytes(ncc.compile)
