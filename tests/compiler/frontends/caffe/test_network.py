"""Names, phases, spellings, weights and refusals."""

import numpy as np
import pytest

import ncc
from ncc.compiler import limits
from ncc.compiler.errors import ModelError, UnsupportedError
from tests.compiler.frontends.caffe.models import blob, caffemodel, declared, field, layer, save
from tests.compiler.frontends.loading import imported, run

IN_PLACE = (
    declared(1, 2),
    layer("double", "Power", "data", "data", "power_param { scale: 2 }"),
    layer("shift", "Power", "data", "x", "power_param { shift: 1 }"),
    layer("early", "AbsVal", "x", "seen"),
    layer("relu", "ReLU", "x", "x"),
)
DENSE = declared(1, 2), layer("fc", "InnerProduct", "data", "y", "inner_product_param { num_output: 2 }")
MATRIX, BIAS = [[1, 2], [3, 4]], [10, 20]


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, {"seen": [5, 9], "x": [0, 9]}),
        ({"outputs": ("x", "data")}, {"x": [0, 9], "data": [-6, 8]}),
        ({"outputs": ("shift",)}, {"x": [-5, 9]}),
        ({"outputs": ("shift", "relu")}, {"x@shift": [-5, 9], "x": [0, 9]}),
        ({"inputs": ("data",), "outputs": ("relu",)}, {"x": [0, 9]}),
        ({"inputs": ("input",), "outputs": ("relu",)}, {"x": [0, 9]}),
        ({"inputs": ("shift",)}, {"seen": [3, 4], "x": [0, 4]}),
    ],
)
def test_a_top_means_its_last_writer_and_a_layer_its_own_result(tmp_path, request_, expected):
    assert run(save(tmp_path, *IN_PLACE), [-3, 4], **request_) == expected


def test_a_training_file_names_the_cut_that_keeps_its_test_phase(tmp_path):
    path = save(
        tmp_path,
        layer("feed", "Data", "", "data label", "include { phase: TRAIN } data_param { batch_size: 64 }"),
        layer("feed", "Data", "", "data label", "include { phase: TEST } transform_param { scale: 0.5 }"),
        layer("noise", "Mystery", "data", "data", "exclude { phase: TEST }"),
        layer("staged", "Mystery", "data", "data", 'include { stage: "val" }'),
        layer("relu", "ReLU", "data", "scores"),
        layer("loss", "SoftmaxWithLoss", "scores label", "loss"),
    )
    with pytest.raises(ModelError, match=r"(?s)for training.*-on scores and"):
        imported(path)
    assert run(path, [-1, 2, 3], outputs=("scores",), image_size=(1, 1)) == {"scores": [0, 2, 3]}


@pytest.mark.parametrize(
    "text",
    [
        "input: 'data' input_dim: 1 input_dim: 1 input_dim: 1 input_dim: 2\n"
        'layers { name: "r" type: RELU bottom: "data" top: "y" blobs_lr: 1 relu_param { negative_slope: .5 } }',
        '# é\nlayer: < name: "in", type: "Input"; top: ["data"] input_param { shape: { dim: [1, 2] } } > # input\n'
        'layer{type:"Re" "LU" bottom:"data" top:"y" relu_param{negative_slope:5e-1f engine:CUDNN}}',
    ],
    ids=["old", "free"],
)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_every_spelling_of_the_text_is_read(tmp_path, text, encoding, newline):
    (tmp_path / "deploy.txt").write_text(text, encoding, newline=newline)
    assert run(tmp_path / "deploy.txt", [-2, 3]) == {"y": [-1, 3]}


def _old_blob(array, *dims):
    return b"".join(map(field, range(1, 5), dims)) + b"".join(b"\x2d" + x.tobytes() for x in np.float32(array).flat)


def _doubles(array):
    return field(7, field(1, bytes(np.shape(array)))) + field(8, np.asarray(array, "<f8").tobytes())


@pytest.mark.parametrize(
    "content",
    [
        caffemodel(other=[[1]], fc=[MATRIX, BIAS]),
        field(2, field(4, b"fc") + field(5, 14) + field(6, _old_blob(MATRIX, 1, 1, 2, 2)) + field(6, blob(BIAS))),
        field(2, field(1, field(1, b"fc") + field(50, blob(MATRIX)) + field(50, blob(BIAS)))),
        field(100, field(1, b"fc") + field(7, _doubles(MATRIX)) + field(7, _doubles(BIAS))),
    ],
    ids=["current", "old-and-unpacked", "oldest", "doubles"],
)
def test_every_form_of_the_weights_is_read(tmp_path, content):
    (tmp_path / "net.caffemodel").write_bytes(content)
    assert run(save(tmp_path, *DENSE), [1, -1]) == {"y": [9, 19]}


def test_large_weights_are_read_in_place(tmp_path):
    matrix = np.random.default_rng(0).integers(-3, 4, (9000, 2))
    dense = layer("fc", "InnerProduct", "data", "y", "inner_product_param { num_output: 9000 bias_term: false }")
    assert run(save(tmp_path, declared(1, 2), dense, fc=[matrix]), [1, -1]) == {"y": (matrix @ [1, -1]).tolist()}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, r"net.caffemodel' is missing"),
        (b"", "no weights for the layer 'fc'"),
        (caffemodel(fc7=[MATRIX, BIAS]), "no weights for the layer 'fc'"),
        (caffemodel(fc=[MATRIX]), r"'fc'.*\[2, 2\] and \[2\].*net.caffemodel"),
        (caffemodel(fc=[[1, 2, 3, 4], BIAS]), r"are \[4\] and \[2\]"),
        (caffemodel(fc=[MATRIX, BIAS])[:-3], "net.caffemodel.*truncated"),
        (field(100, field(1, b"fc") + field(7, blob(MATRIX)[:6]) + field(7, blob(BIAS))), "holds 0 numbers"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
    ],
    ids=["missing", "empty", "renamed", "no-bias", "other-shape", "cut", "no-numbers", "pointer"],
)
def test_bad_weights_are_named(tmp_path, content, words):
    if content is not None:
        (tmp_path / "net.caffemodel").write_bytes(content)
    with pytest.raises(ModelError, match=words):
        imported(save(tmp_path, *DENSE))


def test_a_network_is_described_without_its_weights(tmp_path):
    report = ncc.inspect(save(tmp_path, *DENSE, layer("odd", "Mystery", "y", "z")))
    assert "InnerProduct" in str(report) and "Mystery" in str(report)


@pytest.mark.parametrize(
    ("op_type", "rest", "words"),
    [
        ("Python", "python_param { module: 'os' }", "runs none"),
        ("ReLU", "relu_param { ceiling: 6 }", "'ceiling' is not understood"),
        ("ReLU", "quantization_param { bits: 8 }", "'quantization_param.bits' is not understood"),
        ("ReLU", "relu_param { negative_slope: 1 negative_slope: 2 }", "'negative_slope' is not of type"),
        ("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }", "STOCHASTIC"),
        ("Pooling", "pooling_param { kernel_size: 2 kernel_h: 2 }", "both kernel_size"),
        ("Pooling", "pooling_param { kernel_size: 1 stride: 2 }", "outside its input"),
        ("BN", "", "bn_mode"),
    ],
)
def test_a_layer_that_is_not_understood_is_named(tmp_path, op_type, rest, words):
    with pytest.raises(UnsupportedError, match=f"'subject'.*{words}"):
        imported(save(tmp_path, declared(1, 1, 4, 4), layer("subject", op_type, "data", "y", rest)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (declared(1, 2) + 'layer { name: "a"', "cut short.*line 3"),
        (declared(1, 2) + "layer { name: }", "line 3 at column 15"),
        (declared(1, 2) + "layer {" * 5000, "too deeply"),
        (declared(1, 2) + layer("a", "ReLU", "ghost", "y"), "layer 'a'.*'ghost'"),
        (declared(1, 2) + "precision: HALF " + layer("a", "ReLU", "data", "y"), "'precision'"),
        ('input: "data" input_dim: 1 ' + layer("a", "ReLU", "data", "y"), "four input_dim"),
        ('layers { layer { name: "a" } }', "upgrade_net_proto_text"),
        (declared(1, 2) + " " * limits.MAX_PROTOTXT_BYTES, "limit"),
    ],
    ids=lambda value: value if len(value) < 25 else "",
)
def test_a_broken_network_is_refused(tmp_path, text, words):
    with pytest.raises(ModelError, match=words):
        imported(save(tmp_path, text))


def test_axpy_scales_its_second_bottom(tmp_path):
    parts = layer("cut", "Slice", "data", "a x y"), layer("sum", "Axpy", "a x y", "z")
    assert run(save(tmp_path, declared(1, 3, 1, 1), *parts), [2, 3, 10]) == {"z": [16]}


def test_upsample_repeats_pixels_or_puts_maxima_back(tmp_path):
    path = save(
        tmp_path,
        declared(1, 1, 2, 3),
        layer("pool", "Pooling", "data", "small mask", "pooling_param { kernel_size: 2 stride: 2 }"),
        layer("darknet", "Upsample", "small", "repeated", "upsample_param { scale: 2 }"),
        layer("segnet", "Upsample", "small mask", "placed", "upsample_param { upsample_h: 2 upsample_w: 3 }"),
    )
    assert run(path, [1, 2, 5, 4, 3, 0]) == {"repeated": [4, 4, 5, 5] * 2, "placed": [0, 0, 5, 4, 0, 0]}


def test_interp_zooms_between_its_corners(tmp_path):
    path = save(tmp_path, declared(1, 1, 1, 2), layer("zoom", "Interp", "data", "y", "interp_param { zoom_factor: 4 }"))
    assert run(path, [0, 8]) == {"y": [0, 2, 4, 6, 8]}


def test_ctc_counts_the_first_step_though_its_indicator_is_zero(tmp_path):
    indicator = "continuation_indicator_param { time_step: 4 batch_size: 1 }"
    layers = layer("on", "ContinuationIndicator", "", "on", indicator), layer("ctc", "CTCGreedyDecoder", "data on", "y")
    assert run(save(tmp_path, declared(4, 1, 3), *layers), np.eye(3)[[1, 1, 2, 0]]) == {"y": [1, 0, -1, -1]}


def test_an_ssd_ends_in_its_detections(tmp_path):
    nms = "num_classes: 2 code_type: CENTER_SIZE keep_top_k: 3 confidence_threshold: 0.1 nms_param { top_k: 2 }"
    path = save(
        tmp_path,
        declared(1, 6, 1, 2),
        layer("heads", "Slice", "data", "offsets scores", "slice_param { slice_point: 4 }"),
        layer("cells", "Permute", "scores", "scores", "permute_param { order: [0, 2, 3, 1] }"),
        layer("priors", "PriorBox", "data data", "priors", "prior_box_param { min_size: 10 img_h: 20 img_w: 40 }"),
        layer("out", "DetectionOutput", "offsets scores priors", "out", f"detection_output_param {{ {nms} }}"),
    )
    rows = run(path, [*[0] * 8, 1, 0.25, 0, 0.75])["out"]
    assert rows[:8] == [0, 1, 0.75, 0.625, 0.25, 0.875, 0.75, -1]
