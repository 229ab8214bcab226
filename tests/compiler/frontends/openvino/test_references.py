"""The importers against results that OpenVINO computed. tools/make_openvino_references.py writes them."""

import os
from pathlib import Path

import pytest

from tests.compiler.frontends.recorded import assert_blob_matches, assert_graph_matches, is_first_of_kind, written
from tests.compiler.frontends.tensorflow.references import read_cases

CASES = read_cases(os.environ.get("NCC_OPENVINO_REFERENCES") or Path(__file__).with_name("references.npz"))


@pytest.mark.parametrize("name", CASES)
def test_graph_computes_what_openvino_does(name, tmp_path):
    assert_graph_matches(written(CASES[name], tmp_path, "xml", "bin"), CASES[name])


@pytest.mark.parametrize("name", [*filter(is_first_of_kind, CASES)])
def test_blob_computes_what_openvino_does(name, tmp_path):
    assert_blob_matches(written(CASES[name], tmp_path, "xml", "bin"), CASES[name])
