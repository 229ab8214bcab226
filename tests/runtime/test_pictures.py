"""Preparing a picture, against Pillow's own ways of doing each step."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import ncc
from ncc.backends.myriad.format.description import Description, InputDescription
from ncc.runtime import Port, prepare_picture
from ncc.runtime.samples import Feed

PHOTO = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)
RAMP = np.arange(256).reshape(16, 16)


def network(height, width, channels=3, **said):
    port = Port("image", (1, height, width, channels), np.dtype("u1"), "NHWC")
    return Feed([port], Description(inputs={"image": InputDescription(**said)}))


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return io.BytesIO(file.getvalue())


def test_each_rule_of_resizing():
    photo, bilinear = Image.fromarray(PHOTO), Image.Resampling.BILINEAR
    boxed = np.full((20, 20, 3), 114)
    boxed[4:16] = photo.resize((20, 12), bilinear)
    expected = {
        "stretch": photo.resize((20, 20), bilinear),
        "crop": ImageOps.fit(photo, (20, 20), bilinear),
        "letterbox": boxed,
    }

    for rule, pixels in expected.items():
        np.testing.assert_array_equal(prepare_picture(network(20, 20, resize=rule), PHOTO).array[0], pixels)


def test_the_blobs_order_is_followed_unless_it_is_overridden():
    camera = network(30, 50, order="bgr")

    assert np.array_equal(prepare_picture(camera, PHOTO).array[0], PHOTO[..., ::-1])
    assert np.array_equal(prepare_picture(camera, PHOTO, input_order="rgb").array[0], PHOTO)
    assert str(prepare_picture(network(9, 8), PHOTO)) == "as RGB from 0 to 255, stretched from 50x30 to 8x9"


@settings(max_examples=40)
@given(st.tuples(*[st.integers(40, 200)] * 4), st.sampled_from(["stretch", "crop", "letterbox"]))
def test_a_spot_found_in_the_input_maps_back_to_where_it_was_drawn(sizes, rule):
    width, height, input_width, input_height = sizes
    picture = np.zeros((height, width, 3), np.uint8)
    left, top = width // 2 - 1, height // 2 - 3
    picture[top : top + 4, left : left + 4, 0] = 255

    prepared = prepare_picture(network(input_height, input_width), picture, resize=rule)

    red = prepared.array[0, ..., 0].astype(float) - prepared.array[0, ..., 1]
    centre = [np.average(np.arange(len(sums)) + 0.5, weights=sums) for sums in (red.sum(0), red.sum(1))]
    np.testing.assert_allclose(prepared.to_picture([centre * 2]), [[left + 2, top + 2] * 2], atol=1)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_ink_on_a_clear_background_is_laid_on_white(mode):
    ink = Image.new("RGBA", (4, 4), (0, 0, 0, 0))
    ink.putpixel((1, 2), (0, 0, 0, 255))
    expected = np.full((4, 4), 255)
    expected[2, 1] = 0

    prepared = prepare_picture(network(4, 4, 1), saved(ink.convert(mode), "PNG"))

    assert np.array_equal(prepared.array[0, ..., 0], expected)
    assert "laid on white" in str(prepared)


@pytest.mark.parametrize("side", [4, 9])
def test_four_channels_keep_the_colour_under_clear_pixels(side):
    clear = Image.new("RGBA", (side, side), (200, 100, 50, 0))

    assert prepare_picture(network(4, 4, 4, order="bgr"), clear).array[0, 2, 2].tolist() == [50, 100, 200, 0]


@pytest.mark.parametrize(
    "values",
    [np.float32(RAMP / 255), np.float32(RAMP), np.int32(RAMP), np.int32(RAMP * 257), np.uint16(RAMP * 257)],
    ids=["float to 1", "float to 255", "32 bits to 255", "32 bits to 65535", "16 bits"],
)
def test_a_deep_tiff_keeps_its_picture(values):
    prepared = prepare_picture(network(16, 16, 1), saved(Image.fromarray(values), "TIFF"))

    assert np.array_equal(prepared.array[0, ..., 0], RAMP)
    assert f"taking {values.max():,.0f} as white" in str(prepared)


@pytest.mark.parametrize("values", [RAMP / 100, RAMP - 1.0, RAMP * np.nan, RAMP * 4.0], ids=range(4))
def test_a_tiff_of_unknown_range_is_refused(values):
    with pytest.raises(ncc.InputError, match="which is black and which is white"):
        prepare_picture(network(16, 16, 1), saved(Image.fromarray(np.float32(values)), "TIFF"))


def test_a_huge_photograph_is_decoded_small_and_keeps_its_own_size_upright(monkeypatch):
    monkeypatch.setattr("ncc.runtime.picture_files._HUGE_PIXELS", 1000)
    upright = Image.fromarray(PHOTO[:3, :5]).resize((1000, 600), Image.Resampling.BICUBIC)
    exif = Image.Exif()
    exif[0x0112] = 6
    file = saved(upright.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)

    found, expected = (prepare_picture(network(16, 16, resize="crop"), each) for each in (file, upright))

    assert (found.size, found.scale, found.offset) == ((1000, 600), expected.scale, expected.offset)
    np.testing.assert_allclose(found.array, expected.array, atol=4)


@pytest.mark.parametrize(
    ("picture", "options", "message"),
    [
        (PHOTO / 255, {}, "must be uint8"),
        (PHOTO.transpose(2, 0, 1), {}, r"not uint8 \[3, 30, 50\]"),
        (None, {}, "not NoneType"),
        ("missing.png", {}, "cannot read missing.png: No such file"),
        (PHOTO, {"resize": "fit"}, "'letterbox'"),
        (PHOTO, {"input": "other"}, "no input 'other'"),
    ],
    ids=range(6),
)
def test_a_mistake_is_named(picture, options, message):
    with pytest.raises(ncc.NccError, match=message):
        prepare_picture(network(4, 4), picture, **options)
