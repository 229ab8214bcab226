"""The importers against results that OpenVINO computed. tools/make_openvino_references.py writes them."""

import os
from pathlib import Path

import numpy as np
import pytest

from ncc.compiler.evaluator import evaluate
from tests.compiler.frontends.loading import imported
from tests.compiler.frontends.recorded import assert_blob_matches, assert_graph_matches, is_first_of_kind, written
from tests.compiler.frontends.tensorflow.references import read_cases, tensors

CASES = read_cases(os.environ.get("NCC_OPENVINO_REFERENCES") or Path(__file__).with_name("references.npz"))
SSDS = [name for name in CASES if name.startswith("ssd_")]
OTHERS = [name for name in CASES if name not in SSDS]


@pytest.mark.parametrize("name", OTHERS)
def test_graph_computes_what_openvino_does(name, tmp_path):
    assert_graph_matches(written(CASES[name], tmp_path, "xml", "bin"), CASES[name])


@pytest.mark.parametrize("name", [*filter(is_first_of_kind, OTHERS)])
def test_blob_computes_what_openvino_does(name, tmp_path):
    assert_blob_matches(written(CASES[name], tmp_path, "xml", "bin"), CASES[name])


def detections(table):
    """Rows come in no fixed order, and one that starts with -1 ends them."""
    rows = table[0, 0][np.logical_and.accumulate(table[0, 0, :, 0] >= 0)]
    return rows[np.argsort(rows[:, 2])]


@pytest.mark.parametrize("name", SSDS)
def test_ssd_finds_what_openvino_does(name, tmp_path):
    case = CASES[name]
    found = evaluate(imported(written(case, tmp_path, "xml", "bin")), tensors(case, "in:"))["y0"]
    assert found.shape == case["out:y0"].shape
    np.testing.assert_allclose(detections(found), detections(case["out:y0"]), atol=1e-5)
