"""Checkpoints against TensorFlow's results, and with their files lost or mixed up."""

import shutil
from pathlib import Path

import pytest

from ncc.compiler.errors import ModelError
from ncc.compiler.frontends.checkpoint.bundle import masked_crc
from ncc.compiler.frontends.formats import describe_model, open_model
from tests.compiler.frontends.recorded import assert_blob_matches
from tests.compiler.frontends.stored_models import assert_matches, count_refusals_of_damage, load, unpack
from tests.compiler.frontends.tensorflow.references import read_cases

CASES = read_cases(Path(__file__).with_name("references.npz"))
INDEX, DATA = "model.ckpt.index", "model.ckpt.data-00000-of-00001"


@pytest.fixture
def meta(tmp_path):
    return unpack(CASES["resources"], tmp_path / "model")


@pytest.mark.parametrize("name", ["references", "resources", "text", "crossed_keys", "training", "counting"])
def test_variables_have_their_saved_values(name, tmp_path):
    assert_matches(load(unpack(CASES[name], tmp_path), outputs=("output",)), CASES[name])


def test_prefix_stands_for_the_graph_and_the_saver_is_no_output(meta):
    assert_blob_matches(meta.with_suffix(""), CASES["resources"])


@pytest.mark.parametrize("named", ["model.ckpt", INDEX, DATA])
def test_other_weights_are_named_by_their_prefix_or_any_file(meta, named, tmp_path):
    unpack(CASES["references"], tmp_path / "other")
    assert_matches(load(meta, tmp_path / "other" / named), CASES["references"])


def test_initial_value_is_not_used_for_a_variable_that_was_not_saved(tmp_path):
    with pytest.raises(ModelError, match=r"'net/table'.*does not restore"):
        load(unpack(CASES["partly_saved"], tmp_path))


def test_output_that_changes_a_variable_is_refused(tmp_path):
    with pytest.raises(ModelError, match="changes the variable 'net/bias'"):
        load(unpack(CASES["counting"], tmp_path), outputs=("counted",))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (INDEX, None, "model.ckpt.index', which is missing"),
        (DATA, None, "of-00001', which is missing"),
        (DATA, lambda data: data[:-4], "of-00001' is truncated"),
        (DATA, lambda _: CASES["references"][f"file:{DATA}"].tobytes(), "belongs to another checkpoint"),
        (DATA, lambda _: b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (INDEX, lambda data: data[1:], "index' is damaged"),
    ],
)
def test_lost_or_foreign_file_is_named(meta, name, change, words):
    path = meta.with_name(name)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()

    assert describe_model(open_model(meta)).weight_bytes == 2 * (72 + 4 + 12 + 20)
    with pytest.raises(ModelError, match=words):
        load(meta)


@pytest.mark.parametrize(
    ("other", "words"), [("crossed_keys", r"and the graph needs"), ("partly_saved", "no variable")]
)
def test_weights_of_another_graph_are_refused(meta, other, words, tmp_path):
    with pytest.raises(ModelError, match=f"does not belong to .*{words}"):
        load(meta, unpack(CASES[other], tmp_path / "other"))


def test_a_link_cannot_lead_out_of_the_models_folder(meta, tmp_path):
    meta.with_name(DATA).symlink_to(shutil.move(meta.with_name(DATA), tmp_path))
    with pytest.raises(ModelError, match="outside the model's folder"):
        load(meta)


def test_checksum_is_that_of_the_standards_test_vector():
    crc = 0xE3069283
    assert masked_crc(b"123456789") == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def test_damaged_checkpoints_give_a_result_or_a_clean_error(tmp_path):
    assert count_refusals_of_damage([CASES["resources"], CASES["crossed_keys"]], tmp_path, 60) > 20
