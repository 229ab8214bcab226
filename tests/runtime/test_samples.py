"""Samples from folders, lists and archives with recorded outputs."""

import numpy as np
import pytest
from PIL import Image

import ncc
from ncc.backends.myriad.format.description import Description
from ncc.runtime import Port
from ncc.runtime.samples import Feed, Samples

FEED = Feed([Port("x", (1, 1, 2, 2), np.dtype("f2"), "NCHW")], Description(), [Port("y", (1, 3), np.dtype("f2"), "NC")])


def filled(value):
    return np.full((2, 2), value, np.uint8)


def values(given):
    return [sample.inputs["x"].max() for sample in Samples(given, FEED)]


def test_a_folder_gives_its_samples_in_order_and_leaves_other_files_alone(tmp_path):
    for folder in ("cats", ".cache"):
        (tmp_path / folder).mkdir()
        Image.fromarray(filled(3)).save(tmp_path / folder / "c.PNG")
    np.save(tmp_path / "a.npy", filled(1))
    np.savez(tmp_path / "b.npz", x=filled(2))
    for name in ("labels.txt", "._a.png"):
        (tmp_path / name).write_text("not a sample")

    assert values([tmp_path, str(tmp_path / "a.npy"), {"x": filled(4)}, filled(5)]) == [1, 2, 3, 1, 4, 5]


def test_nested_lists_are_one_array():
    assert values([[1, 2], [3, 4]]) == values([np.array([1, 2]), np.array([3, 4])]) == [4]


def test_what_is_missing_is_found_before_any_file_is_read(tmp_path):
    for given, message in ((tmp_path, "holds no picture"), (tmp_path / "no", "No such file"), ([], "empty")):
        with pytest.raises(ncc.InputError, match=message):
            Samples(given, FEED)


@pytest.mark.parametrize(("source", "result"), [("in:x", "out:y"), ("x", "out:y:0"), ("in:x:0", "out:y")])
def test_an_archive_may_hold_the_frameworks_outputs(tmp_path, source, result):
    np.savez(tmp_path / "a.npz", **{source: filled(1), result: [1, 2, 3], "out:other": 0})

    (sample,) = Samples(tmp_path, FEED)

    assert (sample.expected["y"].tolist(), sample.unmatched) == ([1, 2, 3], ("other",))


def test_a_recorded_output_that_is_too_large_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", **{"x": filled(1), "out:y": np.zeros(4)})

    with pytest.raises(ncc.InputError, match=r"a.npz: 'out:y' is float64 \[4\]"):
        list(Samples(tmp_path, FEED))
