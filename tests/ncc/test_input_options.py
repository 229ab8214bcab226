"""Which inputs an option changes, and the ports for 16-bit numbers, indices and bytes."""

import numpy as np
import pytest

import ncc
from ncc.cli import main
from ncc.compiler.errors import InputError, ModelError, UsageError
from ncc.runtime import Device
from tests.compiler.frontends.onnx.models import parsed

RNG = np.random.default_rng(0)
DEPTH = np.array([0, 255, 256, 2049, 40001, 65535], np.uint16).reshape(1, 1, 2, 3)


def compiled(text, **options):
    return ncc.compile(parsed(text).SerializeToString(), **options)


def infer(blob, inputs):
    with Device.open("sim") as device:
        return device.load(blob).infer(inputs)


def negations(**shapes):
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    outputs = ", ".join(f"float[] minus_{name}" for name in shapes)
    return f"test ({inputs}) => ({outputs}) {{ {' '.join(f'minus_{name} = Neg({name})' for name in shapes)} }}"


COLOUR, GREY, VECTOR = (1, 3, 2, 4), (1, 1, 2, 4), (1, 5)


@pytest.mark.parametrize(
    ("shapes", "options", "changed"),
    [
        ({"x": VECTOR}, {"scale": 2}, {"x"}),
        ({"x": COLOUR, "k": VECTOR}, {"scale": 2}, {"x"}),
        ({"x": COLOUR, "depth_image": GREY}, {"scale": 2}, {"x"}),
        ({"leftImg": GREY, "rightImg": GREY, "rays": COLOUR}, {"scale": 2}, {"leftImg", "rightImg"}),
        ({"a": COLOUR, "b": GREY}, {"scale": (2, 2, 2)}, {"a"}),
        ({"a": COLOUR, "b": COLOUR}, {"scale": {"b:0": 2}}, {"b"}),
        ({"a": COLOUR, "b": COLOUR}, {"scale": {"": 2, "b": 1}}, None),
        ({"a": COLOUR, "b": COLOUR}, {"scale": 2, "input_type": {"a": "u8", "b": "fp16"}}, {"a"}),
        ({"a": COLOUR, "b": COLOUR}, {"scale": 2}, None),
        ({"image": COLOUR, "b": GREY}, {"mean": 2}, None),
        ({"image": COLOUR, "b": GREY}, {"input_type": "u8"}, None),
        ({"image": COLOUR, "b": COLOUR}, {"target": "oak"}, None),
        ({"a": VECTOR, "b": VECTOR}, {"scale": 2}, None),
        ({"depth": GREY, "k": VECTOR}, {"scale": 2}, None),
    ],
)
def test_an_option_changes_only_what_is_surely_meant(shapes, options, changed):
    if changed is None:
        with pytest.raises(ModelError, match=r"(?s)unclear.*fix: .*\w="):
            compiled(negations(**shapes), **options)
        return
    outputs = infer(compiled(negations(**shapes), **options), {name: np.full(s, 8) for name, s in shapes.items()})
    assert {name: outputs[f"minus_{name}"].mean() for name in shapes} == {n: -4 if n in changed else -8 for n in shapes}


def test_a_camera_sends_bytes_only_to_pictures():
    blob = compiled(negations(rgb=COLOUR, depth=GREY, ray_dirs=COLOUR), target="oak")
    assert [port.dtype.name for port in blob.inputs] == ["uint8", "float16", "float16"]


def test_a_named_scale_leaves_the_presets_for_the_picture():
    blob = compiled(negations(rgb=COLOUR, depth=GREY), preprocess="imagenet", scale={"depth": 1000})
    assert [len(blob.description.input(name).scale) for name in ("rgb", "depth")] == [3, 1]


def test_an_unknown_name_lists_the_inputs():
    with pytest.raises(ModelError, match=r"--mean names 'rbg'.*'rgb'"):
        compiled(negations(rgb=COLOUR), mean={"rbg": 1})


METRES = """test (uint16[1,1,2,3] mm) => (float[] y) <float k = {1000}> { f = Cast<to=1>(mm) y = Div(f, k) }"""


@pytest.mark.parametrize("given", [DEPTH, DEPTH.view(np.uint8), DEPTH.astype(">u2"), DEPTH.tolist()])
def test_sixteen_bits_arrive_as_two_bytes(given):
    blob = compiled(METRES, input_type="u16")
    assert [(port.dtype.name, port.shape) for port in blob.inputs] == [("uint8", (1, 1, 2, 6))]
    np.testing.assert_allclose(infer(blob, given)["y"], DEPTH / 1000, 1e-3)


def test_a_mean_cancels_exactly_on_sixteen_bits():
    blob = compiled(negations(heat=DEPTH.shape), input_type="u16", mean=40000, scale=4)
    assert infer(blob, DEPTH)["minus_heat"][0, 0, 1, 1] == -0.25
    with pytest.raises(InputError, match="70000"):
        infer(blob, np.full(DEPTH.shape, 70000))


def test_check_and_calibration_take_sixteen_bit_samples(tmp_path):
    model, sample = tmp_path / "depth.onnx", tmp_path / "depth.npy"
    model.write_bytes(parsed(METRES).SerializeToString())
    np.save(sample, DEPTH)
    assert (
        main(["check", str(model), "--input-type", "mm=u16", "--input", str(sample), "--calibrate", str(sample)]) == 0
    )


def test_ids_in_floats_get_an_integer_port_though_a_mask_reads_them():
    text = """test (float[2,2] ids) => (int64[] y, bool[] padding, float[] z) <float zero = {0}, float[1] table = {5}> {
        turned = Transpose(ids) y = Cast<to=7>(turned) padding = Equal(ids, zero)
        none = Sub(y, y) z = Gather(table, none) }"""
    outputs = infer(compiled(text), np.float32([[0, 70001], [2049.5, -3.5]]))
    assert (outputs["y"].tolist(), outputs["padding"].tolist()) == ([[0, 2049], [70001, -3]], [[1, 0], [0, 0]])


def test_a_float_that_is_also_computed_on_keeps_its_port():
    blob = compiled("test (float[4] x) => (int64[] y, float[] z) { y = Cast<to=7>(x) z = Neg(x) }")
    assert blob.inputs[0].dtype == np.float16


def test_bytes_leave_as_bytes():
    text = """test (float[1,3,2,5] x) => (uint8[] y, float[] z) <float low = {0}, float high = {255}> {
        z = Clip(x, low, high) y = Cast<to=2>(z) }"""
    x = RNG.integers(-40, 300, (1, 3, 2, 5))
    outputs = infer(compiled(text, output_type="u8"), x)
    np.testing.assert_array_equal(outputs["y"], x.clip(0, 255).astype(np.uint8), strict=True)
    assert outputs["z"].dtype == np.float32
    with pytest.raises(ModelError, match="'z' may hold others"):
        compiled(text, output_type={"z": "u8"})
    with pytest.raises(UsageError, match="ncs has no stage that writes bytes"):
        compiled(text, output_type="u8", target="ncs")
