"""Non-maximum suppression against onnxruntime, in each of its lowerings."""

import sys

import numpy as np
import pytest
from onnx import TensorProto, helper

import ncc
from ncc.backends.myriad.format import Code, decode
from ncc.cli import main
from ncc.runtime.side_outputs import shortfalls
from tests.compiler.frontends.recipes.detectors import OVERLAPS, Tail, assert_matches, assert_same, compiled, infer
from tests.onnx_reference import run_onnxruntime

TARGETS = ("ncs2", "ncs")


def stages(blob):
    return decode(bytes(blob))[0].stages


def test_the_overlaps_of_these_tests_are_beyond_doubt():
    boxes = np.sort(Tail("all").boxes(2000).reshape(-1, 2, 2), 1)
    shared = (np.minimum(boxes[:, None, 1], boxes[:, 1]) - np.maximum(boxes[:, None, 0], boxes[:, 0])).clip(0).prod(2)
    areas = (boxes[:, 1] - boxes[:, 0]).prod(1)
    ious = np.unique(shared / (areas[:, None] + areas - shared))
    assert np.abs(ious[1:, None] - OVERLAPS).min() > 0.004


@pytest.mark.parametrize("seed", range(60))
def test_random_suppression_selects_onnxruntimes_rows(seed):
    t = Tail(f"nms {seed}")
    pictures, classes, count, centred = t.pick(1, 1, 2), t.pick(1, 1, 2, 5, 9), t.pick(1, 2, 9, 33, 56), seed % 3 == 0
    boxes = t.feed(t.boxes(pictures, count, unit=t.pick(2.0**-12, 1 / 16, 1, 512), centred=centred))
    scores = t.feed(t.scores(pictures, classes, count) - t.pick(0, 0, 0.5))
    settings = t.pick(1, 3, 20, sys.maxsize), t.pick(*OVERLAPS, 1.0), t.pick(None, 0.0, 0.25, 0.7, 2.0)
    assert_matches(t, t.nms(boxes, scores, *settings, center_point_box=int(centred)), target=TARGETS[seed % 4 == 1])


@pytest.mark.parametrize(("count", "shaves", "has_temporary"), [(3510, 1, 0), (3511, 7, 0), (13150, 7, 1)])
def test_one_class_takes_the_stage_in_its_shipped_forms(count, shaves, has_temporary):
    t = Tail("stage")
    blob, _ = assert_matches(t, t.nms(t.feed(t.boxes(1, count, unit=64)), t.feed(t.scores(1, 1, count)), 300, 0.7, 0.1))
    (stage,) = (stage for stage in stages(blob) if stage.code == Code.STATIC_SHAPE_NMS)

    assert (stage.shaves, stage.params.has_temporary) == (shaves, has_temporary)
    assert stage.operand("output").dims_at
    assert len(decode(bytes(blob))[0].outputs) == 2  # it is exact, so there is no report


def test_a_background_full_of_high_scores_does_not_crowd_out_another_class():
    t = Tail("background")
    scores = np.stack([0.5 + t.scores(900) / 2, t.scores(900) / 2])[None]
    assert_matches(t, t.nms(t.feed(t.boxes(1, 900)), t.feed(scores), 200, 0.7, 0.3))


def test_more_boxes_than_any_shipped_blob_has_take_the_matrix():
    t = Tail("many")
    blob, _ = assert_matches(t, t.nms(t.feed(t.boxes(1, 13151)), t.feed(t.scores(1, 1, 13151)), 50, 0.55, 0.9))
    assert Code.STATIC_SHAPE_NMS not in [stage.code for stage in stages(blob)]


def test_a_score_threshold_may_be_an_input():
    t = Tail("threshold")
    operands = t.feed(t.boxes(1, 30)), t.feed(t.scores(1, 2, 30)), [9], np.float32([0.29]), t.feed(np.float32([0.5]))
    assert_matches(t, t.op("NonMaxSuppression", *operands))


def test_an_overlap_that_is_an_input_is_refused_with_the_option_that_sets_it():
    t = Tail("overlap")
    operands = t.feed(t.boxes(1, 30)), t.feed(t.scores(1, 2, 30)), [9], t.feed(np.float32([0.29]))
    model = t.model(t.op("NonMaxSuppression", *operands))
    with pytest.raises(ncc.ModelError, match="--set in2=VALUE"):
        compiled(model)
    assert_same(
        infer(compiled(model, set={"in2": 0.29}), {name: t.feeds[name] for name in ("in0", "in1")}),
        run_onnxruntime(model, t.feeds),
    )


def by_constant(t, boxes, labels):
    return t.op("Add", boxes, t.op("Mul", t.floats(labels), 7680.0))


def by_integer(t, boxes, labels):
    return t.op("Add", t.floats(t.op("Mul", labels, np.int64(4096))), boxes)


def by_largest_coordinate(t, boxes, labels):
    step = t.op("Add", t.op("ReduceMax", boxes, keepdims=0), 1.0)
    return t.op("Add", boxes, t.op("Unsqueeze", t.op("Mul", t.floats(t.op("Squeeze", labels, [1])), step), [1]))


def shrunk(t, boxes, labels):
    return t.op("Add", t.op("Div", boxes, 640.0 * 80), t.op("Mul", t.floats(t.op("Expand", labels, [1, 4])), 1 / 80))


def side_by_side(t, boxes, labels):
    shift = t.op("Mul", t.floats(labels), 4096.0)
    return t.op("Concat", *(t.op("Add", side, shift) for side in t.op("Split", boxes, axis=1, outputs=4)), axis=1)


def reordered(t, boxes, labels):
    return t.op("Gather", by_constant(t, boxes, labels), [1, 0, 3, 2], axis=1)


def too_little(t, boxes, labels):
    return t.op("Add", boxes, t.op("Mul", t.floats(labels), 48.0))


@pytest.mark.parametrize("is_filtered", [False, True])
@pytest.mark.parametrize(
    "apart", [by_constant, by_integer, by_largest_coordinate, shrunk, side_by_side, reordered, too_little]
)
def test_boxes_moved_apart_by_class_keep_their_precision(apart, is_filtered):
    t = Tail("apart")
    fields = t.feed(t.boxes(60, unit=48)), t.feed(t.rng.choice([3, 77, 78, 79], (60, 1))), t.feed(t.scores(60))
    boxes, labels, scores = (t.where(x, t.op("Greater", fields[2], 0.2)) if is_filtered else x for x in fields)
    kept = t.kept(apart(t, boxes, labels), scores, sys.maxsize, 0.17)
    assert_matches(t, [kept, t.op("Gather", boxes, kept)])


def test_constant_labels_and_centres_moved_apart():
    t = Tail("centres")
    boxes = t.feed(t.boxes(1, 60, centred=True))
    shift = np.float32(t.rng.choice([1, 40, 41], (1, 60, 1)) * 4096)
    centres, sizes = t.op("Split", boxes, axis=2, outputs=2)
    moved = t.op("Concat", t.op("Add", centres, shift), sizes, axis=2)
    assert_matches(t, t.nms(moved, t.feed(t.scores(1, 1, 60)), 50, 0.17, center_point_box=1))


def test_a_branch_that_skips_suppression_when_no_box_is_left():
    for least in (0.5, 2.0):
        t, empty = Tail("branch"), helper.make_tensor("none", TensorProto.INT64, [0], [])
        scores = t.feed(t.scores(30))
        boxes, scores = (t.where(x, t.op("Greater", scores, least)) for x in (t.feed(t.boxes(30)), scores))
        branches = {
            f"{side}_branch": helper.make_graph(
                [node], side, [], [helper.make_tensor_value_info(side, TensorProto.INT64, None)]
            )
            for side, node in [
                ("then", helper.make_node("Constant", [], ["then"], value=empty)),
                ("else", helper.make_node("Identity", [t.kept(boxes, scores, 9, 0.29)], ["else"])),
            ]
        }
        assert_matches(
            t, t.op("Gather", boxes, t.op("If", t.op("Equal", t.op("Size", boxes), np.int64(0)), **branches))
        )


def class_by_class(t, classes, count, is_filtered):
    """Each class has a suppression of its own, and the best of them all are kept."""
    boxes, scores, parts = t.feed(t.boxes(count)), t.feed(t.scores(count, classes)), []
    for label in range(classes):
        own, column = boxes, t.op("Gather", scores, np.int64(label), axis=1)
        if is_filtered:
            own, column = (t.where(x, t.op("Greater", column, 0.9)) for x in (own, column))
        kept = t.kept(t.op("Clip", own, 0.0, 12.0), column, 3, 0.29, *[0.9] * (not is_filtered))
        column = t.op("Gather", column, kept)
        parts.append((t.op("Gather", own, kept), column, t.op("Expand", np.int64([label]), t.op("Shape", column))))
    fields = [t.op("Concat", *field, axis=0) for field in zip(*parts)]
    _, order = t.op("TopK", fields[1], t.op("Min", t.count(fields[1]), [100]), outputs=2)
    return [fields[2], *(t.op("Gather", field, order) for field in fields)]


@pytest.mark.parametrize("is_filtered", [False, True])
@pytest.mark.parametrize(("classes", "target"), [(3, "ncs2"), (9, "ncs"), (90, "ncs2")])
def test_a_suppression_for_each_class_runs_as_one(classes, target, is_filtered):
    t = Tail("classes")
    blob, _ = assert_matches(t, class_by_class(t, classes, 300, is_filtered), target=target)
    assert len(stages(blob)) <= 200


@pytest.fixture
def crowd(tmp_path):
    """Two classes of 300 candidates, none of which overlap."""
    t = Tail("crowd")
    low = np.stack(np.divmod(np.arange(300), 20), 1)
    model = t.model(t.nms(t.feed(np.float32(np.hstack([low, low + 1])[None])), t.feed(t.scores(1, 2, 300)), 300, 0.5))
    (tmp_path / "crowd.onnx").write_bytes(model)
    np.savez(tmp_path / "in.npz", **t.feeds)
    return model, t.feeds


@pytest.mark.parametrize("target", TARGETS)
def test_past_the_candidates_only_the_weakest_rows_are_lost_and_that_is_said(crowd, caplog, target):
    model, feeds = crowd
    with pytest.warns(UserWarning, match="past 256 candidates"):
        outputs = infer(ncc.compile(model, target=target), feeds)
    (found,), (whole,) = outputs.values(), run_onnxruntime(model, feeds).values()
    least = np.sort(feeds["in1"], None)[-257]

    np.testing.assert_array_equal(found, whole[feeds["in1"][tuple(whole.T)] > least])
    assert f"bound of 256 candidates, so detections that score {least:.3g} or less" in caplog.text
    assert len(shortfalls(outputs)) == 1


def test_more_candidates_give_every_row(crowd):
    model, feeds = crowd
    outputs = infer(compiled(model, nms_candidates=600), feeds)
    assert_same(outputs, run_onnxruntime(model, feeds))
    assert shortfalls(outputs) == []


def test_compile_run_and_check_all_name_the_bound(crowd, tmp_path, capsys):
    model, blob, sample = (str(tmp_path / name) for name in ("crowd.onnx", "crowd.blob", "in.npz"))
    for words in (
        ["compile", model, "-o", blob],
        ["run", blob, "--device", "sim", "--input", sample],
        ["check", model, "--input", sample],
    ):
        main(words)
        printed = capsys.readouterr()
        assert printed.err.count("--nms-candidates") == 1

    assert printed.out.startswith("Failed: suppression reached a bound")
    assert main([*words, "--nms-candidates", "600"]) == 0


@pytest.mark.parametrize("target", TARGETS)
def test_one_class_without_a_limit_says_when_rows_are_left_out(target):
    t = Tail("unlimited")
    low = np.stack(np.divmod(np.arange(600), 20), 1)
    kept = t.kept(t.feed(np.float32(np.hstack([low, low + 1]))), t.feed(t.scores(600)), sys.maxsize, 0.5, 0.5)
    blob = compiled(t.model(kept), target=target)

    assert "bound of 256 candidates" in shortfalls(infer(blob, t.feeds))[0]
    assert shortfalls(infer(blob, t.feeds | {"in1": t.feeds["in1"] - 0.25})) == []


def test_a_chain_of_boxes_needs_its_rounds_and_too_few_only_keep_extra_boxes():
    t = Tail("chain")
    chain = np.float32([[0, 2 * step, 1, 2 * step + 3] for step in range(40)])
    model = t.model(t.kept(t.feed(chain), t.feed(np.float32(1 - np.arange(40) / 64)), 40, 0.1))
    (exact,) = infer(compiled(model, target="ncs"), t.feeds).values()
    hurried = infer(compiled(model, target="ncs", nms_rounds=5), t.feeds)

    assert exact.tolist() == list(range(0, 40, 2))
    assert set(exact) < {box for boxes in hurried.values() for box in boxes}
    assert "did not settle in 6 rounds" in shortfalls(hurried)[0]
