"""Every form of an SSD's tail, against the simulator's stage, which knows the forms that ncc never emits."""

import numpy as np
import pytest

from ncc.backends.myriad.format import Area, Code, decode
from ncc.backends.myriad.format.detection_params import DetectionOutputParams
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.recipes.decoders import ctc_greedy, region_yolo
from ncc.compiler.frontends.recipes.ssd import SsdSettings, detection_output, lite_postprocess
from ncc.compiler.frontends.recipes.variable_shapes import with_real_shapes
from ncc.compiler.graph import DType, Graph, Origin, Port
from ncc.pipeline import compile_graph
from tests.compiler.frontends.recipes.detectors import Tail, infer
from tests.compiler.frontends.tensorflow import text_graphs as text
from tests.runtime.simulator.rig import Rig, tensor

PRIORS, CLASSES = 24, 4
PROVEN = SsdSettings(0.29, 0.3, CLASSES, top_k=9, keep_top_k=20)
FORMS = {
    "proven": ({}, True),
    "full": ({"keep_top_k": 3}, True),
    "nothing found": ({"threshold": 2.0}, True),
    "clipped": ({"clip_before": True, "overlap": 0.7}, True),
    "no background": ({"background": -1, "clip_after": True}, True),
    "another background": ({"background": 2}, True),
    "no variances": ({"variance_in_offsets": True}, True),
    "priors in pixels": ({"picture": (32, 64)}, True),
    "no limits": ({"top_k": -1, "keep_top_k": -1}, True),
    "many rows": ({"keep_top_k": 201}, False),
    "corners": ({"centre_size": False, "clip_after": True}, False),
    "boxes for each class": ({"share_location": False, "background": 1}, False),
    "best class": ({"best_class_only": True}, False),
    "best class with its own box": ({"best_class_only": True, "share_location": False}, False),
    "two pictures": ({"keep_top_k": 7}, False),
    "refined": ({"objectness": 0.4}, False),
}


def drawn(name):
    """Return the settings, and the operands in the stage's order. Offsets move boxes by whole steps of their grid."""
    t, settings = Tail(name), PROVEN._replace(**FORMS[name][0])
    pictures = 1 + (name == "two pictures")
    corners = np.sort(t.boxes(PRIORS, unit=1 / 16).reshape(-1, 2, 2), 1).reshape(-1, 4)
    variances = np.full((1, PRIORS, 1, 4), 1 if settings.variance_in_offsets else 0.25)
    steps = np.tile(corners[:, 2:] - corners[:, :2], 2)[:, None] if settings.centre_size else 1

    def offsets():
        moves = t.rng.integers(-1, 2, (pictures, PRIORS, 1 if settings.share_location else CLASSES, 2)) / 16
        return (np.concatenate([moves, moves * (not settings.centre_size)], 3) / steps / variances).reshape(
            pictures, -1
        )

    if settings.picture:
        corners = np.hstack([np.zeros((PRIORS, 1)), corners * np.tile(settings.picture[::-1], 2)])
    priors = np.stack([corners.ravel(), np.resize(variances, corners.size)])[None, : 2 - settings.variance_in_offsets]
    refining = [t.scores(pictures, PRIORS * 2), offsets()] if name == "refined" else []
    return settings, [np.float16(x) for x in (offsets(), t.scores(pictures, PRIORS * CLASSES), priors, *refining)]


def by_the_stage(s, operands, rows):
    rig, (height, width) = Rig(), s.picture or (1, 1)
    params = DetectionOutputParams(
        *(CLASSES, s.share_location, s.background, s.overlap, s.top_k, 1 + s.centre_size, s.keep_top_k, s.threshold),
        *(s.variance_in_offsets, PRIORS, s.clip_before, s.clip_after, s.best_class_only, width, height),
        *(not s.picture, len(operands[0]), s.objectness, len(operands) > 3),
    )
    buffers = *map(rig.input, operands), rig.output((1, 1, rows, 7)), tensor([64], Area.BSS, dtype=np.uint8)
    rig.add(Code.DETECTION_OUTPUT, params, *buffers)
    return rig.run()[0]


def listed(table):
    rows = table.reshape(-1, 7)
    rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0)]
    return rows[np.argsort(-rows[:, 2])]


def built(recipe, *arrays):
    """Return the graph of a recipe on inputs like these, and its feeds."""
    b = Builder()
    b.origins = (Origin("tail", "Test"),)
    inputs = [Port(f"in{index}", b.input(x.shape, DType.of(x.dtype))) for index, x in enumerate(arrays)]
    results = recipe(b, *(port.value for port in inputs))
    outputs = (Port(f"out{index}", value) for index, value in enumerate(results))
    return with_real_shapes(Graph(tuple(inputs), tuple(outputs))), {port.name: x for port, x in zip(inputs, arrays)}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_stages_rows_and_only_the_proven_one_is_emitted(name):
    settings, operands = drawn(name)
    offsets, scores, priors, *refining = operands
    graph, feeds = built(
        lambda b, x, y, *rest: [detection_output(b, x, y, b.constant(priors), settings, *rest)],
        offsets,
        scores,
        *refining,
    )
    blob = compile_graph(graph)
    (table,) = infer(blob, feeds).values()
    expected = listed(by_the_stage(settings, operands, table.shape[2]))

    assert len(expected) > 2 or name == "nothing found"
    np.testing.assert_allclose(listed(table), expected, atol=0.002)
    np.testing.assert_allclose(listed(evaluate(graph, feeds)["out0"]), expected, atol=0.002)
    assert not table.ravel()[expected.size + 1 :].any()
    assert any(stage.code == Code.DETECTION_OUTPUT for stage in decode(bytes(blob))[0].stages) == FORMS[name][1]


LITE = {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 2, "nms_iou_threshold": 0.5}
LITE |= {"nms_score_threshold": 0.25, **dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 4.0)}


@pytest.mark.parametrize(
    ("options", "count", "boxes", "labels", "scores"),
    [
        ({}, 2, [0, 2], [0, 1], [0.875, 0.25]),
        ({"max_classes_per_detection": 2}, 2, [0, 0, 2, 2], [0, 1, 1, 0], [0.875, 0.5, 0.25, 0.125]),
        ({"use_regular_nms": True}, 3, [0, 1, 2], [0, 1, 1], [0.875, 0.75, 0.25]),
        ({"use_regular_nms": True, "detections_per_class": 1}, 2, [0, 1], [0, 1], [0.875, 0.75]),
    ],
    ids=["best class", "two classes a box", "within each class", "one a class"],
)
def test_the_modes_of_tflites_tail(options, count, boxes, labels, scores):
    """The first two boxes overlap. The third has just the least score, which passes."""
    anchors = np.float32([[0.25, 0.25, 0.5, 0.5], [0.25, 0.25, 0.5, 0.625], [0.5, 0.75, 0.25, 0.25]])
    corners = np.float32([[0, 0, 0.5, 0.5], [0, -0.0625, 0.5, 0.5625], [0.5, 0.625, 0.75, 0.875]])
    encodings, table = (
        np.float32([[[0] * 4, [0] * 4, [2, 0, 0, 0]]]),
        np.float32([[[9, 7, 4], [9, 3, 6], [9, 1, 2]]]) / 8,
    )
    graph, feeds = built(lambda b, *x: lite_postprocess(b, *x, b.constant(anchors), LITE | options), encodings, table)
    *fields, found = infer(compile_graph(graph), feeds).values()

    assert found.tolist() == [count]
    for field, expected in zip(fields, (corners[boxes], labels, scores)):
        np.testing.assert_array_equal(field[0, : len(boxes)], expected)
        assert not field[0, len(boxes) :].any()


def test_a_function_that_stands_for_tflites_tail_is_that_tail():
    """TensorFlow 2 exports it so, with a body that gives zeros."""
    options = " ".join(f'attr {{ key: "{key}" value {{ {text.attribute(value)} }} }}' for key, value in LITE.items())
    mark = f'attr {{ key: "_implements" value {{ func {{ name: "TFLite_Detection_PostProcess" {options} }} }} }}'
    ports = [f'input_arg {{ name: "in{slot}" }}' for slot in range(3)]
    ports += [f'output_arg {{ name: "out{slot}" }}' for slot in range(4)]
    graph = text.load(
        text.const("boxes", np.zeros((1, 2, 4))),
        text.placeholder("scores", (1, 2, 2)),
        text.const("anchors", [[[0.25, 0.25, 0.5, 0.5], [0.75, 0.75, 0.5, 0.5]]]),
        text.node("tail", "PartitionedCall", "boxes", "scores", "anchors", f=text.func("dummy")),
        text.library(f'function {{ signature {{ name: "dummy" {" ".join(ports)} }} {mark} }}'),
        outputs=("tail", "tail:1", "tail:3"),
    )
    boxes, labels, count = text.run(with_real_shapes(graph), scores=np.float32([[[0.1, 0.2], [0.3, 0.9]]])).values()

    assert (boxes[0][0], labels[0][0], count) == ([0.5, 0.5, 1, 1], 1, [1])


@pytest.mark.parametrize(("options", "words"), [(LITE | {"soft": 1}, "'soft' is not understood"), ({}, "is missing")])
def test_an_option_of_tflites_tail_is_never_guessed(options, words):
    with pytest.raises(NodeError, match=words):
        built(
            lambda b, *x: lite_postprocess(b, *x, options), np.zeros((1, 3, 4)), np.zeros((1, 3, 2)), np.zeros((3, 4))
        )


@pytest.mark.parametrize(("target", "has_stage"), [("ncs2", True), ("ncs", False)])
@pytest.mark.parametrize(("merge", "spelt"), [(True, [[0, 0, 1, 3], [3, 1]]), (False, [[0, 0, 0, 1, 1, 3], [3, 3, 1]])])
def test_greedy_decoding_drops_blanks_and_stops_at_the_length(target, has_stage, merge, spelt):
    scores = np.eye(4, dtype=np.float32)[[[0, 0, 2, 0, 1, 1, 3], [2, 3, 3, 1, 2, 0, 0]]]
    graph, feeds = built(lambda b, *x: ctc_greedy(b, *x, blank=2, merge_repeats=merge), scores, np.int32([7, 5]))
    blob = compile_graph(graph, target=target)
    labels, counts = infer(blob, feeds).values()

    assert labels.tolist() == [row + [-1] * (7 - len(row)) for row in spelt]
    assert counts.tolist() == list(map(len, spelt))
    assert any(stage.code == Code.CTC_GREEDY_DECODER for stage in decode(bytes(blob))[0].stages) == has_stage


@pytest.mark.parametrize("softmax", [True, False])
def test_region_yolo_squashes_all_but_the_sizes_of_each_picture(softmax):
    x = Tail("region").values([2, 3 * 7, 4, 5])
    graph, feeds = built(lambda b, x: [region_yolo(b, x, 3, 2, 4, softmax)], x)
    found, raw = infer(compile_graph(graph), feeds)["out0"].reshape(6, 7, -1), x.reshape(6, 7, -1)
    logits = np.concatenate([raw[:, :5], raw[:, 5:] - softmax * raw[:, :4:-1]], 1)  # of two classes, against each other

    np.testing.assert_array_equal(found[:, 2:4], raw[:, 2:4])
    np.testing.assert_allclose(np.delete(found - 1 / (1 + np.exp(-logits)), [2, 3], 1), 0, atol=0.001)
