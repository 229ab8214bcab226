"""The commands on models that are made of several files, or of a folder."""

import numpy as np
import pytest

import ncc
from ncc.runtime import Device
from ncc.runtime.pictures import prepare_picture
from tests.compiler.frontends.stored_models import unpack
from tests.compiler.frontends.tensorflow.references import read_cases, tensors
from tests.folders import ROOT

FRONTENDS = ROOT / "tests" / "compiler" / "frontends"
MODELS = {
    "tflite": ("tflite/references.npz", "quantized_uint8"),
    "checkpoint": ("checkpoint/references.npz", "resources"),
    "saved_model": ("saved_model/references.npz", "keras"),
    "keras": ("keras/references_3.npz", "json"),
}


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    archive, name = MODELS[request.param]
    return read_cases(FRONTENDS / archive)[name]


@pytest.mark.parametrize(
    "command", ["compile", "inspect", "estimate", "check", "run --device sim", "profile --device sim"]
)
def test_every_command_takes_it(run, case, command, tmp_path):
    outcome = run(*command.split(), str(unpack(case, tmp_path / "model")))
    assert outcome.status == 0, outcome.err + outcome.out


def test_the_output_never_overwrites_any_of_its_files(run, case, tmp_path):
    model = unpack(case, tmp_path / "model")
    for name, data in tensors(case, "file:").items():
        outcome = run("compile", str(model), "-o", str(tmp_path / "model" / name))

        assert (outcome.status, "would overwrite" in outcome.err) == (2, True), name
        assert (tmp_path / "model" / name).read_bytes() == data.tobytes()


@pytest.mark.parametrize("options", [{}, {"input_type": "u8"}, {"target": "oak", "input_order": "rgb"}])
def test_a_picture_reaches_an_int8_model_as_its_codes(options, tmp_path):
    case = read_cases(FRONTENDS / MODELS["tflite"][0])["quantized_int8"]
    blob = ncc.compile(unpack(case, tmp_path), **options)

    picture = prepare_picture(blob, (case["in:image"][0].astype(int) + 128).astype(np.uint8))
    with Device.open("sim") as device:
        scores = device.load(blob).infer(picture.array)["scores"]

    assert blob.inputs[0].dtype == (np.uint8 if options else np.int32)
    np.testing.assert_allclose(scores, case["out:scores"], atol=0.03)


def test_the_blob_of_the_current_folder_has_its_name(run, tmp_path, monkeypatch):
    archive, name = MODELS["saved_model"]
    monkeypatch.chdir(folder := unpack(read_cases(FRONTENDS / archive)[name], tmp_path / "model"))

    assert run("compile", ".").status == 0
    assert (folder / f"{folder.name}.blob").is_file()
