"""HDF5 files and zips that are incomplete, damaged, oversized or point elsewhere."""

import os
import signal
import sys
import zipfile

import h5py
import numpy as np
import pytest

from ncc.compiler import limits
from ncc.compiler.errors import ModelError
from ncc.compiler.frontends.keras import hdf5
from tests.compiler.frontends.keras.references import CASES
from tests.compiler.frontends.stored_models import assert_matches, count_refusals_of_damage, load, unpack

CASE, BIAS = CASES["sequential_h5_2"], "model_weights/scores/scores/bias:0"


@pytest.fixture
def model(tmp_path):
    return unpack(CASE, tmp_path)


def replace_bias(path, make):
    with h5py.File(path, "r+") as file:
        bias = file.pop(BIAS)[()]
        make(file, bias)


def test_compressed_weights_are_read(model):
    replace_bias(model, lambda file, bias: file.create_dataset(BIAS, data=bias, compression="gzip"))
    assert_matches(load(model), CASE)


def link_elsewhere(file, bias):
    file[BIAS] = h5py.ExternalLink("other.h5", "/bias")


def borrow_elsewhere(file, bias):
    layout = h5py.VirtualLayout(bias.shape, bias.dtype)
    layout[:] = h5py.VirtualSource("other.h5", "bias", bias.shape)
    file.create_virtual_dataset(BIAS, layout)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (link_elsewhere, "in another file"),
        (borrow_elsewhere, "in another file"),
        (lambda file, bias: file.create_dataset(BIAS, (3,), "f4", external=[("other.bin", 0, 12)]), "in another file"),
        (lambda file, bias: file.create_dataset(BIAS, (2**28,), "f4", compression="gzip"), "unpacks to 1,07"),
        (lambda file, bias: file.create_dataset(BIAS, (3,), "f4"), "damaged"),
        (lambda file, bias: None, "'scores' .Dense.: the file's weights"),
    ],
)
def test_weights_that_are_not_in_the_file_are_refused(model, make, words):
    replace_bias(model, make)
    with pytest.raises(ModelError, match=words):
        load(model)


def test_weights_alone_are_refused_but_serve_with_their_json(tmp_path):
    config = unpack(CASES["json_2"], tmp_path)
    weights = (tmp_path / "model.h5").rename(tmp_path / "best.h5")

    with pytest.raises(ModelError, match="no Keras model"):
        load(weights)
    with pytest.raises(ModelError, match=r"'model\.h5', which is missing"):
        load(config)
    assert_matches(load(config, weights), CASES["json_2"])


def test_zip_that_was_packed_again_is_read_within_the_limit(tmp_path, monkeypatch):
    case, packed = CASES["sequential_keras_3"], tmp_path / "packed.keras"
    with zipfile.ZipFile(unpack(case, tmp_path)) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in sorted(old.namelist()):
            new.writestr(name, old.read(name))
    assert_matches(load(packed), case)

    monkeypatch.setattr(limits, "FREELY_UNPACKED_BYTES", 5000)
    monkeypatch.setattr(limits, "MAX_UNPACKING_RATIO", 1)
    with pytest.raises(ModelError, match="the limit for its size is 5,000"):
        load(packed)


def test_without_h5py_the_error_names_the_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ModelError, match=r"ncc-myriad\[keras\]"):
        load(model)


def spin(_):
    while True:
        np.zeros(1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the library then works in the same process")
@pytest.mark.parametrize("fault", [spin, lambda _: signal.raise_signal(signal.SIGKILL)], ids=["hang", "crash"])
def test_a_fault_in_the_library_is_a_clean_error(model, fault, monkeypatch):
    monkeypatch.setattr(hdf5, "_SECONDS", 0.1)
    monkeypatch.setattr(hdf5._Listing, "read", fault)
    with pytest.raises(ModelError, match="damaged"):
        load(model)


def test_damaged_models_give_a_result_or_a_clean_error(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_SECONDS", 0.5)
    cases = [CASES[name] for name in ("sequential_h5_2", "sequential_keras_3", "json_2")]
    assert count_refusals_of_damage(cases, tmp_path, 40) > 10
