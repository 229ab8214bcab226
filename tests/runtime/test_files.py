"""Tensors and pictures in files, and writing a file whole or not at all."""

import io
import os
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ncc.backends.myriad.format.description import Description
from ncc.compiler.errors import InputError, NccError
from ncc.runtime import Port
from ncc.runtime.files import write_atomically
from ncc.runtime.samples import Feed, read_sample
from ncc.runtime.tensor_files import archive_bytes

VALUES = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
X = Port("x", (1, 2, 3), np.dtype("f2"), "CHW")
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def image_port(shape, layout=""):
    return [Port("image", shape, np.dtype("u1"), layout)]


def saved(save, *arguments, **keywords):
    content = io.BytesIO()
    save(content, *arguments, **keywords)
    return content.getvalue()


@pytest.fixture
def read(tmp_path):
    def read_content(content, ports=(X,)):
        (tmp_path / "input").write_bytes(content)
        return read_sample(tmp_path / "input", Feed(ports, Description())).inputs

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        saved(np.savez, x=VALUES),
        saved(np.savez_compressed, **{"in:x": VALUES, "out:y": VALUES[0, 0]}),
        saved(np.savez, VALUES),
        saved(np.save, VALUES[0]),
        saved(np.save, np.asfortranarray(VALUES).astype(">f8")),
    ],
    ids=["npz", "prefixed", "unnamed", "npy without a batch", "npy in another order"],
)
def test_arrays_are_read(read, content):
    np.testing.assert_array_equal(read(content)["x"], VALUES)
    assert read(content)["x"].shape == X.shape


class Unpickled(Exception):
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"1,2,3\n", "not an .npz or .npy file, nor a picture"),
        (saved(np.savez, y=VALUES), "there is no input 'y'"),
        (saved(np.savez, x=np.full((2, 3), Unpickled())), "got Python objects"),
        (saved(np.save, np.full((2, 3), Unpickled())), "got Python objects"),
        (saved(np.savez, x=VALUES)[:-30], "damaged"),
        (saved(np.save, VALUES)[:-1], "damaged"),
        (saved(np.save, VALUES).replace(b"(1, 2, 3), }         ", b"(9999999999, 2, 3), }"), "got .9999999999"),
    ],
    ids=["empty", "text", "name", "pickle in npz", "pickle", "cut npz", "cut npy", "huge"],
)
def test_a_wrong_file_is_named(read, content, message):
    with pytest.raises(InputError, match=f"input.*{message}"):
        read(content)


def test_damaged_files_give_a_result_or_a_clean_error(read):
    rng, picture, errors = random.Random(0), Image.fromarray(PIXELS), 0
    arrays = [saved(save, PIXELS) for save in (np.save, np.savez, np.savez_compressed)]
    for content in [*arrays, *(saved(picture.save, kind) for kind in ("PNG", "JPEG", "GIF"))] * 40:
        damaged = bytearray(content[: rng.choice([None, rng.randrange(1, len(content))])])
        damaged[rng.randrange(len(damaged))] ^= 1 << rng.randrange(8)
        errors += 1
        with suppress(InputError):
            assert read(damaged, image_port((6, 8, 3), "HWC"))["image"].shape == (6, 8, 3)
            errors -= 1
    assert 0 < errors < 240


@pytest.mark.parametrize(
    ("shape", "layout", "expected"),
    [
        ((1, 6, 8, 3), "NHWC", PIXELS[None]),
        ((1, 6, 8, 3), "NCHW", PIXELS[None]),
        ((2, 3, 6, 8), "NCHW", np.stack([PIXELS.transpose(2, 0, 1)] * 2)),
        ((1, 6, 8, 1), "NHWC", (PIXELS @ [0.299, 0.587, 0.114])[None, :, :, None]),
        ((6, 8), "NC", PIXELS @ [0.299, 0.587, 0.114]),
    ],
)
def test_a_picture_takes_the_ports_layout(read, shape, layout, expected):
    found = read(saved(Image.fromarray(PIXELS).save, "PNG"), image_port(shape, layout))["image"]

    assert (found.shape, found.dtype) == (shape, np.uint8)
    np.testing.assert_allclose(found, expected, atol=0.51)


@pytest.mark.parametrize(
    ("picture", "options"),
    [
        (Image.new("L", (9, 5), 200), {}),
        (Image.new("LA", (9, 5), (145, 128)), {}),
        (Image.new("RGBA", (9, 5), (145, 145, 145, 128)), {}),
        (Image.new("I;16", (9, 5), 200 * 257), {}),
        (Image.new("RGB", (9, 5), (145, 145, 145)).quantize(), {"transparency": b"\x80"}),
    ],
    ids=["grey", "grey and alpha", "alpha", "16 bits", "palette"],
)
def test_any_kind_of_picture_becomes_rgb_of_the_ports_size(read, picture, options):
    found = read(saved(picture.save, "PNG", **options), image_port((1, 3, 4, 7), "NCHW"))["image"]

    assert np.array_equal(found, np.full((1, 3, 4, 7), 200))


def test_a_photograph_is_turned_upright(read):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    content = saved(Image.fromarray(np.rot90(PIXELS)).save, "PNG", exif=exif)

    assert np.array_equal(read(content, image_port((6, 8, 3), "HWC"))["image"], PIXELS)


def test_a_picture_needs_an_image_port_and_pillow(read, monkeypatch):
    content = saved(Image.fromarray(PIXELS).save, "PNG")
    with pytest.raises(InputError, match="not an image"):
        read(content, image_port((1, 1000), "NC"))
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(InputError, match="pip install pillow"):
        read(content)


def test_any_tensor_name_is_a_key(tmp_path):
    names = ["file", "allow_pickle", "a/b:1", "/abs/../x", "x.npy", "größe"]

    (tmp_path / "out").write_bytes(archive_bytes({name: VALUES + index for index, name in enumerate(names)}))

    with np.load(tmp_path / "out") as found:
        assert list(found) == names
        assert [found[name].min() for name in names] == list(range(len(names)))


def test_a_write_keeps_links_and_modes_and_follows_the_umask(tmp_path):
    old, link, new = (tmp_path / name for name in ("old", "link", "n" * 255))
    old.touch(0o600)
    link.symlink_to(old)
    umask = os.umask(0o027)
    try:
        write_atomically(link, b"through")
        write_atomically(new, b"new")
    finally:
        os.umask(umask)

    assert (link.is_symlink(), old.read_bytes(), new.read_bytes()) == (True, b"through", b"new")
    assert [path.stat().st_mode & 0o777 for path in (old, new)] == [0o600, 0o640]


@pytest.mark.parametrize(("fault", "expected"), [(OSError(28, "Full"), NccError), (KeyboardInterrupt,) * 2])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, fault, expected):
    def fail(*_):
        raise fault

    (tmp_path / "out").write_bytes(b"old")
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(expected):
        write_atomically(tmp_path / "out", b"new")

    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("out", b"old")]


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(NccError, match="out: its folder does not exist"):
        write_atomically(tmp_path / "missing" / "out", b"")
    with pytest.raises(NccError, match="Is a directory"):
        write_atomically(tmp_path, b"")


def test_standard_output_is_written_where_the_shell_left_it(tmp_path):
    script = "from ncc.runtime.files import write_atomically; write_atomically('/dev/stdout', b'new')"
    (tmp_path / "log").write_bytes(b"old ")
    with (tmp_path / "log").open("ab") as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, check=True)

    assert (tmp_path / "log").read_bytes() == b"old new"
