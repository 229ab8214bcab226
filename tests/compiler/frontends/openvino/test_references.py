"""The importers against results that OpenVINO computed. tools/make_openvino_references.py writes them."""

import os
from pathlib import Path

import pytest

from tests.compiler.frontends.recorded import assert_blob_matches, assert_graph_matches
from tests.compiler.frontends.tensorflow.references import read_cases

CASES = read_cases(os.environ.get("NCC_OPENVINO_REFERENCES") or Path(__file__).with_name("references.npz"))


def written(case, folder):
    for suffix in ("xml", "bin"):
        case[suffix].tofile(folder / f"case.{suffix}")
    return folder / "case.xml"


@pytest.mark.parametrize("name", CASES)
def test_graph_computes_what_openvino_does(name, tmp_path):
    assert_graph_matches(written(CASES[name], tmp_path), CASES[name])


@pytest.mark.parametrize("name", [name for name in CASES if not name[-1].isdigit() or name.endswith("_0")])
def test_blob_computes_what_openvino_does(name, tmp_path):
    assert_blob_matches(written(CASES[name], tmp_path), CASES[name])
