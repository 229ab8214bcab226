"""The simulator, the verifier and the format against blobs that Intel's compiler made."""

import struct

import numpy as np
import pytest

from ncc.backends.myriad.format import FORMAT_6, Code, EngineOp, decode
from ncc.backends.myriad.format.reader import Reader
from ncc.backends.myriad.format.writer import RecordWriter
from ncc.backends.myriad.targets import MYRIAD_2, MYRIAD_X
from ncc.backends.myriad.verifier import verify
from tests.onnx_reference import run_onnxruntime
from tests.runtime.simulator.miscompiles import MISCOMPILES
from tests.runtime.simulator.ports import simulate
from tests.runtime.simulator.sketch import draw_case
from tests.runtime.simulator.small_models import FAMILIES
from tools.vendor_oracle import Job

CHIPS = {"x": MYRIAD_X, "2": MYRIAD_2}

# Of the largest expected magnitude. One rounding to fp16 is up to 2**-11, and a small model makes a few.
TOLERANCE = 2**-9

# Relative L2. The vendor flushes subnormal weights, which moves YuNet by 3.9% in onnxruntime too.
NETWORKS = dict.fromkeys(("squeezenet", "resnet18", "resnet50", "sinet_320", "ultraface_rfb_320", "yolov8n"), 0.005)
NETWORKS["yunet_n_320"] = 0.06

NOT_FROM_ONNX = {
    *(Code.NONE, Code.REORG_YOLO, Code.HW_FC_RELAYOUT, Code.CONCAT, Code.BROADCAST, Code.INNER_LRN, Code.REDUCE_AND),
    *(Code.SQUARED_DIFF, Code.FLOOR_MOD, Code.NOT_EQUAL, Code.GREATER_EQUAL, Code.LESS_EQUAL),
    *(Code.LOGICAL_OR, Code.LOGICAL_XOR),
}
TESTED_WITH_DETECTORS = {
    *(Code.DETECTION_OUTPUT, Code.STATIC_SHAPE_NMS, Code.REGION_YOLO, Code.ROI_ALIGN, Code.GRN, Code.ONE_HOT),
    *(Code.GATHER_ELEMENTS, Code.GATHER_ND, Code.SCATTER_UPDATE, Code.SCATTER_ELEMENTS_UPDATE, Code.NON_ZERO),
    *(Code.CTC_GREEDY_DECODER, Code.CTC_DECODER, Code.LSTM_CELL, Code.OUT_SHAPE_OF_RESHAPE),
}


@pytest.fixture(scope="module")
def cases():
    sound = {name: draw_case(name, *family) for name, family in FAMILIES.items()}
    return sound | {draw.__name__: draw_case(draw.__name__, draw, False) for draw in MISCOMPILES}


@pytest.fixture(scope="module")
def blobs(vendor, cases):
    jobs = {(name, chip): Job(case.model, chip, **case.options) for name, case in cases.items() for chip in CHIPS}
    outcomes = dict(zip(jobs, vendor.compile_all(jobs.values())))
    assert {key: outcome.error for key, outcome in outcomes.items() if outcome.error} == {}
    return {key: outcome.blob for key, outcome in outcomes.items()}


def distance(actual, expected):
    return np.abs(actual.reshape(expected.shape).astype(np.float64) - expected).max() / np.abs(expected).max()


def breaches(blob, chip):
    return [str(finding) for finding in verify(blob, CHIPS[chip], strict=False) if finding.severity == "breach"]


def assert_reencodes(blob):
    """Where a shape table lies is the writer's choice, so the vendor's choices are replayed."""
    placed = []

    class RecordingReader(Reader):
        def table(self, offset, rank):
            placed.append((offset, super().table(offset, rank)))
            return placed[-1][1]

    reader = RecordingReader(blob)
    executable, header = reader.executable(), reader.outline.header
    replay = iter(placed)

    def locate(table):
        offset, original = next(replay)
        assert table == original
        return offset

    starts = header[-4:]
    for words, start, end in zip(RecordWriter(executable, locate).sections(), starts, starts[1:]):
        assert struct.pack(f"<{len(words)}I", *words).ljust(end - start, b"\0") == blob[start:end]


@pytest.mark.parametrize("name", FAMILIES)
def test_small_model_matches_onnxruntime_on_both_chips(cases, blobs, name):
    model, feeds, _ = cases[name]
    expected = run_onnxruntime(model, feeds)
    for chip in CHIPS:
        actual = simulate(blobs[name, chip], feeds)
        for output, values in expected.items():
            if values.dtype.kind == "i":
                np.testing.assert_array_equal(actual[output].reshape(values.shape), values)
            else:
                assert distance(actual[output], values) <= TOLERANCE, CHIPS[chip].name


@pytest.mark.parametrize("draw", MISCOMPILES, ids=lambda draw: draw.__name__)
def test_miscompiled_blob_computes_the_known_wrong_model(cases, blobs, draw):
    model, feeds, _ = cases[draw.__name__]
    (actual,) = simulate(blobs[draw.__name__, "x"], feeds).values()
    (asked_for,) = run_onnxruntime(model, feeds).values()
    (as_compiled,) = run_onnxruntime(draw_case(draw.__name__, draw, True).model, feeds).values()

    assert distance(actual, as_compiled) <= TOLERANCE
    assert actual.size != asked_for.size or distance(actual, asked_for) > 20 * TOLERANCE


def test_small_models_cover_every_stage_that_onnx_leads_to(blobs):
    executables = [decode(blob)[0] for blob in blobs.values()]
    stages = [stage for executable in executables for stage in executable.stages]
    hardware = [stage for stage in stages if stage.code == Code.ENGINE]

    assert len(FAMILIES) >= 300
    seen = {part.code for stage in stages for part in stage.parts}
    assert set(FORMAT_6.families) - TESTED_WITH_DETECTORS - seen == NOT_FROM_ONNX
    assert {stage.params.descriptors[0].op for stage in hardware} == {EngineOp.CONV, EngineOp.CONV_POOL, EngineOp.POOL}
    assert {stage.guest.shaves > 0 for stage in hardware if stage.guest} == {False, True}
    assert any(executable.batch > 1 for executable in executables)


@pytest.mark.parametrize("chip", CHIPS)
def test_verifier_passes_the_small_models(blobs, chip):
    assert {name: found for name in FAMILIES if (found := breaches(blobs[name, chip], chip))} == {}


def test_decoding_and_encoding_gives_the_same_records(blobs):
    for blob in blobs.values():
        assert_reencodes(blob)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", NETWORKS)
def test_network_matches_onnxruntime(zoo, vendor, name, chip):
    blob = vendor.compile(zoo / f"{name}.onnx", chip=chip)
    with np.load(zoo / f"{name}.npz") as recorded:
        feeds, expected = (
            {key.removeprefix(prefix): recorded[key] for key in recorded if key.startswith(prefix)}
            for prefix in ("in:", "out:")
        )

    actual = simulate(blob, feeds)

    errors = [
        np.linalg.norm(actual[key].ravel() - value.ravel()) / np.linalg.norm(value) for key, value in expected.items()
    ]
    print(f"{name} on {CHIPS[chip].name}: relative L2 error {np.max(errors):.2%}")
    assert np.max(errors) <= NETWORKS[name]
    assert breaches(blob, chip) == []
    assert_reencodes(blob)
