"""Names, layouts, weights and refusals."""

import numpy as np
import pytest

import ncc
from ncc.compiler import limits
from ncc.compiler.errors import ModelError, UnsupportedError
from ncc.compiler.frontends.formats import load_model, open_model
from ncc.compiler.frontends.request import ImportRequest
from tests.compiler.frontends.loading import imported, run
from tests.compiler.frontends.openvino.models import Ir


def scaled(folder, version=11):
    ir = Ir(version)
    gains = ir.layer("Convert", ir.constant([2, 3], np.float16), destination_type="f32")
    product = ir.layer("Multiply", ir.input("?, 2"), gains, name="mul", names=r"a\,b,other")
    return ir.save(folder, ir.layer("ReLU", product, name="é"))


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, {"é": [0, 3]}),
        ({"outputs": ("mul",)}, {"a,b": [-2, 3]}),
        ({"outputs": ("other",)}, {"other": [-2, 3]}),
        ({"inputs": ("mul",)}, {"é": [0, 1]}),
    ],
)
def test_cuts_take_tensors_and_layers(tmp_path, request_, expected):
    assert run(scaled(tmp_path), [-1, 1], **request_) == expected


def test_outputs_have_the_names_that_their_results_give(tmp_path):
    ir = Ir()
    x = ir.input("2", names="copy,x")
    y = ir.layer("ReLU", x, name="inner", names="inner,out:0")
    ir.layer("Result", y, name="out:0", extra='output_names="inner,out:0"')
    ir.layer("Result", x, name="copy/sink_port_0", extra='output_names="copy,x"')
    path = ir.save(tmp_path)

    assert imported(path).inputs[0].name == "x"
    assert run(path, [-1, 1]) == {"out:0": [0, 1], "copy": [-1, 1]}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_xml_is_read_as_editors_save_it(tmp_path, encoding, newline):
    path = scaled(tmp_path, version=10)
    path.write_text("\n" + path.read_text("utf-8").replace("<net", "<!-- a note -->\n<net"), encoding, newline=newline)
    assert run(path, [-1, 1]) == {"é": [0, 3]}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("<net", '<!DOCTYPE net [<!ENTITY a SYSTEM "net.bin">]>\n<net', "DOCTYPE"),
        ('version="11"', 'version="7"', "version 7.*10 and 11"),
        ("</edges>", "", "mismatched tag, in line"),
        ('to-layer="3"', 'to-layer="8"', "no edge leads to an input of 'mul'"),
        ('from-layer="2"', 'from-layer="4"', "cycle"),
        ('id="4"', 'id="3"', "one id"),
        ('size="4"', 'size="2"', "do not agree"),
        ('offset="0"', 'offset="-4"', "do not agree"),
        ('shape="?, 2"', 'shape="1, two"', "'x': its shape"),
        ('shape="?, 2"', 'shape="1, 1..8"', "--input-shape"),
        ('element_type="f16"', 'element_type="nf4"', "nf4"),
        ("<edges>", "<edges>" + "<a/>" * limits.MAX_XML_TAGS, "limit"),
    ],
    ids=lambda value: value[:16],
)
def test_a_broken_file_is_refused(tmp_path, old, new, words):
    path = scaled(tmp_path)
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(ModelError, match=words):
        imported(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "net.bin' is missing"),
        (b"\0\0\0", "net.bin' is truncated"),
        (np.float32([2, 3]).tobytes(), "net.bin' belongs to another model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
    ],
    ids=["missing", "short", "other-precision", "pointer"],
)
def test_bad_weights_are_named_and_the_network_is_still_described(tmp_path, content, words):
    path = scaled(tmp_path)
    (tmp_path / "net.bin").unlink()
    if content:
        (tmp_path / "net.bin").write_bytes(content)
    with pytest.raises(ModelError, match=words):
        imported(path)
    assert "Multiply" in str(ncc.inspect(path))


@pytest.mark.parametrize(
    ("op_type", "settings", "words"),
    [
        ("ReLU", {"leak": 1}, "'leak' is not understood"),
        ("ReLU", {"opset": "extension"}, "extension"),
        ("ReadValue", {}, "keeps a state"),
        ("Elu", {"alpha": "much"}, "'alpha' is not of type float"),
        ("MaxPool", {"kernel": "1,1", "strides": "2,2", "rounding_type": "ceil"}, "outside its input"),
    ],
)
def test_a_layer_that_is_not_understood_is_named_with_a_cut(tmp_path, op_type, settings, words):
    ir = Ir()
    subject = ir.layer(op_type, ir.layer("Tanh", ir.input("1,1,4,4")), name="subject", **settings)
    with pytest.raises(UnsupportedError, match=f"'subject'.*{words}"):
        imported(ir.save(tmp_path, subject))


def test_four_bit_weights_are_read_only_where_their_order_is_known(tmp_path):
    ir = Ir()
    ir.weights, packed = b"\xf2\x07", ir.layer("Const", element_type="i4", shape=3, offset=0, size=2)
    total = ir.layer("Add", ir.input("3"), ir.layer("Convert", packed, destination_type="f32"), name="y")
    with pytest.raises(UnsupportedError, match="4 bits"):
        imported(ir.save(tmp_path, total))

    ir.tail = '<rt_info><Runtime_version value="2024.1.0-15008"/></rt_info>'
    assert run(ir.save(tmp_path), [0, 0, 0]) == {"y": [2, -1, 7]}


def test_arithmetic_that_could_wrap_round_is_refused(tmp_path):
    ir = Ir()
    total = ir.layer("Add", ir.input("2", "u8"), ir.constant([200, 1], np.uint8), precision="U8")
    with pytest.raises(UnsupportedError, match="wrap around"):
        imported(ir.save(tmp_path, total))


@pytest.mark.parametrize(
    ("source", "target", "levels", "expected"),
    [
        ((0, 0), (-1, 1), 2, [-1, -1, 1, 1]),
        ((2, 0), (0, 4), 5, [4, 4, 1, 0]),
        (([0, 0, 2, 0], [0, 2, 2, 2]), (0, 4), 5, [0, 0, 0, 4]),
        ((0, 2.55), (0, 2.55), 256, [0, 0, 1.404, 2.55]),
    ],
    ids=["binary", "reversed", "some-binary", "only-clamped"],
)
def test_fake_quantize_takes_unusual_ranges(tmp_path, source, target, levels, expected):
    ir = Ir()
    result = ir.layer("FakeQuantize", ir.input("4"), *map(ir.constant, (*source, *target)), name="y", levels=levels)
    assert run(ir.save(tmp_path, result), [-1, 0, 1.404, 3])["y"] == pytest.approx(expected)


def test_a_softmax_that_is_masked_whole_can_be_told_from_the_others(tmp_path):
    ir = Ir()
    scores = ir.layer("Add", ir.input("2,2"), ir.constant([[0, -np.inf], [-np.inf, -np.inf]]))
    weights = ir.layer("SoftMax", scores, axis=1)
    result = ir.layer("Select", ir.layer("IsNaN", weights), ir.constant(0), weights, name="y")
    with ncc.runtime.Device.open("sim") as device:
        found = device.load(ncc.compile(ir.save(tmp_path, result))).infer(np.ones((2, 2), np.float32))
    assert found["y"].tolist() == [[1, 0], [0, 0]]


def test_an_input_that_is_transposed_first_is_nhwc(tmp_path):
    ir = Ir()
    pixels = ir.layer("Convert", ir.input("1,5,6,3", "u8"), destination_type="f32")
    path = ir.save(tmp_path, ir.layer("Transpose", pixels, ir.constant([0, 3, 1, 2], np.int64)))
    (port,) = imported(path, image_size=(8, 7)).inputs
    assert (port.channels_last, port.value.shape) == (True, (1, 7, 8, 3))


@pytest.mark.parametrize(
    ("framework", "reverse", "order"),
    [("caffe", False, "bgr"), ("tf", True, "bgr"), ("tf", False, None), ("caffe", True, None)],
)
def test_the_converters_settings_show_the_colour_order(tmp_path, framework, reverse, order):
    ir = Ir(10)
    settings = f'<framework value="{framework}"/><reverse_input_channels value="{reverse}"/>'
    ir.tail = f"<meta_data><cli_parameters>{settings}</cli_parameters></meta_data>"
    loaded = load_model(open_model(ir.save(tmp_path, ir.layer("ReLU", ir.input("1,3,2,2")))), ImportRequest())
    assert loaded.metadata.get("ncc.input_order") == order
