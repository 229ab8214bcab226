"""The detection, indexing and sequence stages, and run-time dims, in blobs that Intel's compiler made."""

import numpy as np
import pytest

from ncc.backends.myriad.format import decode
from ncc.backends.myriad.format.listing import describe_stages, list_stages
from ncc.compiler import ops
from tests.onnx_reference import run_onnxruntime
from tests.runtime.simulator.one_layer_ir import Const, write_ir
from tests.runtime.simulator.ports import simulate
from tests.runtime.simulator.sketch import Sketch
from tests.runtime.simulator.test_vendor_blobs import CHIPS, TESTED_WITH_DETECTORS, assert_reencodes, breaches
from tools.vendor_oracle import Job


def scattered_boxes(s, *lead):
    low = s.rng.integers(0, 12, (*lead, 2)) / 16
    return np.concatenate([low, low + s.rng.integers(3, 6, (*lead, 2)) / 16], -1).astype(np.float32)


def distinct_scores(s, *shape):
    return (s.rng.permutation(int(np.prod(shape))).reshape(shape) / 512).astype(np.float32)


def nms(s, pictures=1, classes=1, threshold=0.01, **attributes):
    boxes, scores = s.feed(scattered_boxes(s, pictures, 30)), s.feed(distinct_scores(s, pictures, classes, 30))
    limits = [7], np.float32([0.27]), np.float32([threshold])
    return boxes, s.op("NonMaxSuppression", boxes, scores, *limits, **attributes)


def kept_boxes(s, **options):
    boxes, selected = nms(s, **options)
    return s.op("Relu", s.op("Gather", boxes, s.op("Gather", selected, np.int64(2), axis=1), axis=1))


def roi_align(s, width, samples):
    regions = s.feed(np.float32([[0, 0, 9, 7], [2.5, 1, 4, 6.25], [-3, 5, 30, 5.5]]))
    options = {"output_height": 2, "output_width": 3, "sampling_ratio": samples, "spatial_scale": 0.5}
    return s.op("RoiAlign", s.input([1, 8, 6, width]), regions, np.int64([0, 0, 0]), **options)


def lstm(s, steps):
    weights = s.weights(1, 16, 5), s.weights(1, 16, 4), s.weights(1, 32)
    states = s.input([1, 1, 4]), s.input([1, 1, 4])
    return s.op("LSTM", s.input([steps, 1, 5]), *weights, "", *states, outputs=3, hidden_size=4)


FROM_ONNX = {
    "nms": lambda s: s.op("Reshape", nms(s)[1], [-1]),
    "nms of classes": lambda s: s.op("Transpose", nms(s, 2, 3, center_point_box=1)[1]),
    "kept boxes": kept_boxes,
    "no kept boxes": lambda s: kept_boxes(s, threshold=0.9),
    "non zero": lambda s: s.op("NonZero", s.whole_input([3, 7], -1, 1)),
    "roi align": lambda s: roi_align(s, 9, 2),
    "roi align by size": lambda s: roi_align(s, 9, 0),
    "wide roi align": lambda s: roi_align(s, 200, 2),
    "gather elements": lambda s: s.op("GatherElements", s.input([3, 5]), s.rng.integers(0, 5, (3, 2)), axis=1),
    "gather outer elements": lambda s: s.op("GatherElements", s.input([3, 5]), s.rng.integers(0, 3, (2, 5)), axis=0),
    "gather nd": lambda s: s.op("GatherND", s.input([3, 4, 5]), s.rng.integers(0, 3, (6, 2))),
    "scatter elements": lambda s: s.op("ScatterElements", s.input([2, 5]), [[4, 0], [1, 2]], s.input([2, 2]), axis=1),
    "one hot": lambda s: s.op(
        "OneHot", s.whole_input([2, 3], 0, 3, np.int64), np.int64(4), np.float32([-1, 2]), axis=1
    ),
    "lstm step": lambda s: lstm(s, 1),
    "lstm": lambda s: lstm(s, 3),
}


def detection_output(s):
    offsets, scores = s.values([1, 30 * 4]), distinct_scores(s, 1, 30 * 3)
    priors = np.stack([scattered_boxes(s, 30).ravel(), np.tile(np.float32([0.125, 0.125, 0.25, 0.25]), 30)])[None]
    table = ops.DetectionOutput(0.25, 0.05, 12, 40, clip_after=True).evaluate(offsets, scores, priors)
    attributes = {"num_classes": 3, "background_label_id": 0, "top_k": 12, "keep_top_k": 40, "normalized": 1}
    attributes |= {"nms_threshold": 0.25, "confidence_threshold": 0.05, "clip_after_nms": 1, "share_location": 1}
    attributes |= {"code_type": "caffe.PriorBoxParameter.CENTER_SIZE"}
    return "DetectionOutput", 1, attributes, [offsets, scores, Const(priors)], [np.float32(table)]


def region_yolo(s, softmax):
    x = s.values([1, 2 * 8, 3, 4])
    attributes = {"classes": 3, "coords": 4, "num": 2 if softmax else 6, "mask": "" if softmax else "0,1"}
    result = ops.RegionYolo(2, 3, 4, softmax).evaluate(x)
    attributes |= {"do_softmax": int(softmax), "axis": 1, "end_axis": 3}
    return "RegionYolo", 1, attributes, [x], [result.reshape(1, -1) if softmax else result]


def grn(s):
    x = s.values([1, 3, 4, 5])
    return "GRN", 1, {"bias": 0.5}, [x], [x / np.sqrt(np.square(x).sum(1, keepdims=True) + 0.5)]


def scatter_update(s):
    x, updates, rows = s.values([5, 3]), s.values([2, 3]), np.int32([3, 1])
    result = x.copy()
    result[rows] = updates
    return "ScatterUpdate", 3, {}, [x, rows, updates, Const(np.int32([0]))], [result]


def ctc(s):
    scores = np.eye(4, dtype=np.float32)[[[0, 0, 3, 0, 1, 1, 2], [3, 2, 2, 1, 3, 0, 0]]]
    results = [np.int32([[0, 0, 1, 2, -1, -1, -1], [2, 1, -1, -1, -1, -1, -1]]), np.int32([4, 2])]
    attributes = {"merge_repeated": "true", "classes_index_type": "i32", "sequence_length_type": "i32"}
    return "CTCGreedyDecoderSeqLen", 6, attributes, [scores, np.int32([7, 5]), Const(np.int32([3]))], results


def masked_ctc(s):
    scores, mask = np.eye(4, dtype=np.float32)[[0, 0, 3, 0, 1, 2], None], np.float32([1, 1, 1, 1, 1, 0])[:, None]
    result = np.float32([0, 0, 1, -1, -1, -1]).reshape(1, 6, 1, 1)
    return "CTCGreedyDecoder", 1, {"ctc_merge_repeated": "true"}, [scores, mask], [result]


FROM_IR = {
    "detection output": detection_output,
    "region": lambda s: region_yolo(s, True),
    "yolo": lambda s: region_yolo(s, False),
    "grn": grn,
    "scatter update": scatter_update,
    "ctc": ctc,
    "masked ctc": masked_ctc,
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """For each name: the model, its feeds, and the right outputs by port."""
    found = {}
    for name, draw in FROM_ONNX.items():
        sketch = Sketch(name)
        model = sketch.model(draw(sketch))
        found[name] = model, sketch.feeds, run_onnxruntime(model, sketch.feeds)
    for name, draw in FROM_IR.items():
        *layer, results = draw(Sketch(name))
        path = tmp_path_factory.mktemp("ir") / "model.xml"
        ports = ["out"] if len(results) == 1 else [f"out.{index}" for index in range(len(results))]
        found[name] = path, write_ir(path, *layer, results), dict(zip(ports, results))
    return found


@pytest.fixture(scope="module")
def blobs(vendor, cases):
    jobs = {(name, chip): Job(model, chip) for name, (model, _, _) in cases.items() for chip in CHIPS}
    outcomes = dict(zip(jobs, vendor.compile_all(jobs.values())))
    assert {key: outcome.error for key, outcome in outcomes.items() if outcome.error} == {}
    return {key: outcome.blob for key, outcome in outcomes.items()}


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", [*FROM_ONNX, *FROM_IR])
def test_blob_is_sound_and_gives_the_right_outputs(cases, blobs, name, chip):
    _, feeds, expected = cases[name]
    actual = simulate(blobs[name, chip], feeds)

    for port, values in expected.items():
        found = actual[port][0]
        if port + "@shape" in actual:
            found = found[tuple(map(slice, actual[port + "@shape"][0]))]
            assert found.shape == values.shape
        defined = 7 * (values[0, 0, :, 0] < 0).argmax() + 1 if name == "detection output" else None
        np.testing.assert_allclose(found.ravel()[:defined], values.ravel()[:defined], atol=0.004)
    assert breaches(blobs[name, chip], chip) == []
    assert_reencodes(blobs[name, chip])


def test_the_blobs_cover_every_stage_of_their_families(blobs):
    codes = {stage.code for blob in blobs.values() for stage in decode(blob)[0].stages}
    assert codes >= TESTED_WITH_DETECTORS


def test_the_listing_shows_where_run_time_dims_lie(blobs):
    executable, _ = decode(blobs["kept boxes", "x"])
    (stage,) = (stage for stage in describe_stages(executable) if stage["name"] == "STATIC_SHAPE_NMS")
    (table,) = (buffer for buffer in stage["buffers"] if buffer["dims_at"])

    assert table["shape"] == [None, None]
    assert any(
        "?x<=3" in line and f"dims at BSS +{table['dims_at']['offset']}" in line for line in list_stages(executable)
    )
