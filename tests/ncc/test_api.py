"""`ncc.compile` and its options, judged by what the blob computes."""

import pickle
import subprocess
import sys
from io import BytesIO, StringIO
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ncc
from ncc import pipeline
from ncc.backends.myriad.format import Code, decode, encode
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Graph, Port
from tests.folders import DATA
from tests.ncc import models
from tests.ncc.models import distance, node, random, simulate
from tests.onnx_reference import run_onnxruntime


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
def test_a_saved_blob_computes_the_model(convnet, tmp_path, target):
    inputs = {"image": random(1, 3, 16, 24)}

    ncc.compile(str(convnet), target=target).save(tmp_path / "a.blob")

    assert distance(simulate(tmp_path / "a.blob", inputs)["last"], run_onnxruntime(convnet, inputs)["last"]) < 0.005


def test_a_blob_knows_its_ports_and_compiles_to_the_same_bytes_again(convnet):
    blob = ncc.compile(convnet)

    assert [tuple(port) for port in blob.inputs] == [("image", (1, 3, 16, 24), np.float16, "NCHW")]
    assert [(port.name, port.shape) for port in blob.outputs] == [("last", (1, 2, 16, 24))]
    assert blob == ncc.compile(convnet) == ncc.Blob(bytes(blob))
    assert len(blob) == len(bytes(blob))


def test_the_cut_and_the_shape_options(convnet):
    blob = ncc.compile(convnet, inputs="relu0", outputs=["middle"], input_shapes={"relu0": [1, 8, 5, 7]})

    assert [(port.name, port.shape) for port in blob.inputs + blob.outputs] == [
        ("relu0", (1, 8, 5, 7)),
        ("middle", (1, 8, 5, 7)),
    ]
    assert ncc.compile(convnet, input_size=(10, 6)).inputs[0].shape == (1, 3, 6, 10)


def test_set_turns_an_input_into_a_constant(tmp_path):
    model = models.save(tmp_path / "m.onnx", [node("Mul", "y", "x", "keep")], {"x": (1, 4), "keep": ()})

    outputs = simulate(ncc.compile(model, set={"keep": 0.5}), {"x": [[2.0, 4, 6, 8]]})

    assert outputs["y"].tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("options", "shaves", "slices"),
    [({}, 7, 9), ({"target": "oak"}, 6, 6), ({"target": "ncs"}, 12, 12), ({"shaves": 4, "slices": 5}, 4, 5)],
)
def test_the_header_asks_for_the_targets_share(convnet, options, shaves, slices):
    assert np.frombuffer(bytes(ncc.compile(convnet, **options)), "<u4", 2, 96).tolist() == [slices, shaves]


def test_upsampling_by_pad_and_add_gives_the_same_result():
    model = DATA / "tf_resize_nearest_plain.pb"
    native, lowered = ncc.compile(model), ncc.compile(model, lower={"upsample": "pad-add"})
    inputs = {port.name: random(*port.shape) for port in native.inputs}

    assert Code.PAD in {stage.code for stage in decode(bytes(lowered))[0].stages}
    np.testing.assert_equal(simulate(lowered, inputs), simulate(native, inputs))


@settings(max_examples=25)
@given(
    target=st.sampled_from(["ncs2", "oak", "ncs"]),
    input_type=st.sampled_from([None, "u8", "fp16", "fp32"]),
    input_layout=st.sampled_from([None, "planar", "interleaved"]),
    mean=st.sampled_from([None, 128, (123.5, 104, 90)]),
    scale=st.sampled_from([None, 255, (58, -64, 48)]),
    swap_rb=st.booleans(),
)
def test_preprocessing_matches_numpy_up_to_the_padded_border(convnet, **options):
    pixels = np.random.default_rng(1).integers(0, 256, (1, 16, 24, 3), np.uint8)
    seen = pixels[..., ::-1] if options["swap_rb"] else pixels
    seen = (seen - np.float32(options["mean"] or 0)) / np.float32(options["scale"] or 1)
    expected = run_onnxruntime(convnet, {"image": seen.transpose(0, 3, 1, 2).copy()})["last"]

    blob = ncc.compile(convnet, **options)
    found = simulate(blob, pixels if options["input_layout"] == "interleaved" else pixels.transpose(0, 3, 1, 2))["last"]

    wire_type = options["input_type"] or ("u8" if options["target"] == "oak" else "fp16")
    assert blob.inputs[0].dtype == {"u8": np.uint8, "fp16": np.float16, "fp32": np.float32}[wire_type]
    np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


def test_oak_makes_a_tensorflow_image_planar():
    usual, camera = ncc.compile(models.CLASSIFIER), ncc.compile(models.CLASSIFIER, target="oak")
    pixels = np.random.default_rng(2).integers(0, 256, usual.inputs[0].shape, np.uint8)

    assert (usual.inputs[0].layout, camera.inputs[0].layout, camera.inputs[0].dtype) == ("NHWC", "NCHW", np.uint8)
    for found, expected in zip(
        simulate(camera, pixels.transpose(0, 3, 1, 2)).values(), simulate(usual, pixels).values()
    ):
        np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"target": "ncs3"}, "ncs2"),
        ({"shaves": "4"}, "whole number"),
        ({"shaves": 17}, "16"),
        ({"streams": True}, "whole number"),
        ({"memory": "lots"}, "100MB"),
        ({"memory": "0.5"}, "100MB"),
        ({"memory": 0}, "at least 1"),
        ({"inputs": [1]}, "names"),
        ({"input_shapes": {0: (1, 3, 8, 8)}}, "dict"),
        ({"input_shapes": {"image": (1, 3, -1, 8)}}, "at least 1"),
        ({"input_shapes": {"image": "1,3,8,8"}}, "whole numbers"),
        ({"input_size": (8,)}, "width"),
        ({"input_type": "int8"}, "u8"),
        ({"input_layout": "NHWC"}, "interleaved"),
        ({"mean": "128"}, "number"),
        ({"scale": 0}, "other than 0"),
        ({"swap_rb": "no"}, "True"),
        ({"set": {"keep": "one"}}, "numbers"),
        ({"lower": {"upsample": "concat"}}, "pad-add"),
        ({"dump_passes": 1}, "folder"),
    ],
    ids=str,
)
def test_a_wrong_option_says_what_would_be_right(convnet, options, word):
    with pytest.raises(ncc.UsageError, match=word):
        ncc.compile(convnet, **options)


def test_a_misspelt_keyword_gets_a_hint(convnet):
    with pytest.raises(TypeError, match="did you mean 'outputs'"):
        ncc.compile(convnet, output="last")


@pytest.mark.parametrize(
    ("model", "words"), [(None, "not NoneType"), ("", "path of a file"), ("a\0b", "path of a file"), (StringIO(), "rb")]
)
def test_what_cannot_be_a_model_is_named(model, words):
    with pytest.raises(ncc.UsageError, match=words):
        ncc.compile(model)


@pytest.mark.parametrize("given", [onnx.load, Path.read_bytes, lambda path: BytesIO(path.read_bytes())])
def test_a_model_in_memory_is_as_good_as_its_file(convnet, given):
    assert ncc.compile(given(convnet)) == ncc.compile(convnet)
    assert ncc.estimate(given(convnet)).layers == ncc.estimate(convnet).layers
    assert ncc.check(given(convnet)).passed
    assert ncc.inspect(given(convnet)).op_counts == {"Conv": 3, "Relu": 2}


def test_a_blob_in_memory_is_inspected_and_not_compiled_again(convnet):
    blob = ncc.compile(convnet, target="oak")

    report = ncc.inspect(blob, stages=True)

    assert isinstance(report, ncc.BlobInspection) and report.description.target == "oak"
    assert len(report.to_dict()["stages"]) == report.stage_count
    with pytest.raises(ncc.ModelError, match="is a compiled blob"):
        ncc.compile(bytes(blob))


def test_constants_for_0_to_1_on_bytes_get_a_warning(convnet):
    with pytest.warns(UserWarning, match=r"--mean 127\.5 --scale 127\.5"):
        ncc.compile(convnet, input_type="u8", mean=0.5, scale=0.5)


def test_a_graph_built_in_memory_compiles():
    b = Builder()
    x = b.input((2, 3))

    blob = pipeline.compile_graph(Graph((Port("x", x),), (Port("y", b.mul(x, x)),)), target="ncs")

    assert simulate(blob, np.arange(6.0).reshape(2, 3))["y"].tolist() == [[0, 1, 4], [9, 16, 25]]


def test_a_blob_that_fails_the_verifier_is_our_bug_and_is_not_written(convnet, run, monkeypatch, tmp_path):
    def emit_without_slices(plan):
        return encode(plan.executable._replace(slices=0), [])

    monkeypatch.setattr(pipeline, "emit", emit_without_slices)

    outcome = run("compile", convnet)

    assert (outcome.status, outcome.out) == (70, "")
    assert "bug in ncc" in outcome.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from ncc.runtime import Device", "onnx google.protobuf jinja2 rich ncc.passes ncc.compiler.ops ncc.pipeline"),
        ("import ncc.cli; ncc.cli.main(['compile', '--help'])", "numpy"),
        (
            f"import ncc.cli; assert not ncc.cli.main(['compile', {str(models.CLASSIFIER)!r}])",
            "onnx jinja2 rich usb ncc.runtime.simulator ncc.reports.estimate",
        ),
        (
            "from ncc.compiler.frontends.onnx.node import IMPORTERS; IMPORTERS['Conv']",
            "ncc.compiler.frontends.onnx.importers.recurrent ncc.compiler.frontends.recipes.quantization",
        ),
    ],
    ids=["runtime", "help", "compile", "importers"],
)
def test_only_what_is_needed_is_imported(code, unwanted, tmp_path):
    script = f"{code}\nimport sys; print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)

    assert set(loaded.stderr.split()) & {*unwanted.split(), "ncc"} == {"ncc"}


def test_errors_survive_the_way_back_from_a_worker_process(tmp_path):
    with pytest.raises(ncc.UnsupportedError) as caught:
        ncc.compile(models.save(tmp_path / "m.onnx", [models.node("Det", "y", "x")], {"x": (2, 2)}))

    for error in (caught.value, ncc.ModelError("wrong", fix="mend it")):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
