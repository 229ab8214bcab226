"""No output takes the place of a file that the same job reads."""

import shutil
from pathlib import Path

import pytest

import ncc
from tests.folders import ROOT

CAMERAS = ROOT / "tests" / "cases" / "cameras"
MODEL, PICTURE = CAMERAS / "classifier.onnx", CAMERAS / "classifier.png"


@pytest.fixture
def files(run):
    Path("own").mkdir()
    Path("own/labels.json").write_text('["a", "b", "c", "d", "e"]')
    Path("own/preprocessor_config.json").write_text('{"do_rescale": true}')
    shutil.copy(PICTURE, "own")
    return {path: path.read_bytes() for path in Path("own").iterdir()}


@pytest.mark.parametrize(
    ("keyword", "given", "output"),
    [
        ("labels", "own/labels.json", "own/labels.json"),
        ("preprocess", "own/preprocessor_config.json", "own/preprocessor_config.json"),
        ("preprocess", "own", "own/preprocessor_config.json"),
        ("calibrate", "own/classifier.png", "own/classifier.png"),
        ("calibrate", "own", "own/classifier.png"),
    ],
)
def test_a_file_that_an_option_names_is_kept(run, files, keyword, given, output):
    for command, *words in (["compile", "-o"], ["estimate", "--html"], ["run", "--device", "sim", "-o"]):
        outcome = run(command, MODEL, f"--{keyword}", given, *words, output)
        assert (outcome.status, f"of --{keyword}" in outcome.err) == (2, True)
    with pytest.raises(ncc.UsageError, match="would overwrite"):
        ncc.export(MODEL.read_bytes(), output, **{keyword: given})

    assert {path: path.read_bytes() for path in files} == files


def test_a_folder_of_drawings_keeps_the_samples_of_calibration(run, files):
    outcome = run("run", MODEL, "--device", "sim", "--input", PICTURE, "--calibrate", "own", "-o", "own")

    assert (outcome.status, {path: path.read_bytes() for path in files}) == (2, files)


def test_any_other_file_is_replaced(run, files):
    assert run("compile", MODEL, "--calibrate", "own", "-o", "own/labels.json").status == 0
    assert ncc.inspect("own/labels.json").kind == "blob"


def test_an_empty_name_is_wrong_usage(run):
    assert run("run", MODEL, "--device", "sim", "-o", "").status == 2
