"""`inspect`, and DepthAI as a second reader of our blobs."""

import json

import pytest

import ncc
from tests.folders import DATA
from tests.ncc import models


def test_a_model_shows_its_ports_and_ops(run, convnet):
    report = json.loads(run("inspect", convnet, "--json").out)

    assert report["inputs"] == [{"name": "image", "shape": [1, 3, 16, 24], "dtype": "float32"}]
    assert [output["name"] for output in report["outputs"]] == ["last"]
    assert report["op_counts"] == {"Conv": 3, "Relu": 2}
    assert report["weight_bytes"] == 2 * 9 * (3 * 8 + 8 * 8 + 8 * 2)


def test_a_model_that_cannot_be_compiled_is_still_shown(run):
    unsupported, open_size = (
        run("inspect", DATA / "tf_one_unsupported.pb"),
        run("inspect", DATA / "tf_unknown_size_missing.pb"),
    )

    assert (unsupported.status, open_size.status) == (0, 0)
    assert "MatrixInverse not supported" in " ".join(unsupported.out.split())
    assert "?, ?, 3]" in open_size.out


def test_a_blob_shows_its_resources_and_on_request_its_stages(run, convnet):
    run("compile", convnet, "--target", "oak")

    brief = json.loads(run("inspect", "convnet.blob", "--json").out)
    full = json.loads(run("inspect", "convnet.blob", "--json", "--stages").out)

    assert brief["inputs"] == [{"name": "image", "shape": [1, 3, 16, 24], "dtype": "uint8", "layout": "NCHW"}]
    assert (brief["shaves"], brief["slices"]) == (6, 6)
    assert len(full.pop("stages")) == brief["stage_count"]
    assert full == brief
    assert "CONV 3x3" in run("inspect", "convnet.blob", "--stages").out
    assert run("inspect", convnet, "--stages").status == 2


def test_a_cut_off_blob_is_named_as_one(run, convnet, tmp_path):
    (tmp_path / "cut.blob").write_bytes(bytes(ncc.compile(convnet))[:300])

    for command in ("inspect", "estimate"):
        outcome = run(command, "cut.blob")
        assert outcome.status == 1
        assert "cut short" in outcome.err


@pytest.mark.parametrize(
    ("options", "dims", "dtype", "order"),
    [
        ({}, [24, 16, 3, 1], "FP16", "NCHW"),
        ({"target": "oak"}, [24, 16, 3, 1], "U8F", "NCHW"),
        ({"input_type": "fp32", "input_layout": "interleaved"}, [3, 24, 16, 1], "FP32", "NHWC"),
    ],
)
def test_depthai_reads_our_ports(convnet, tmp_path, options, dims, dtype, order):
    depthai = pytest.importorskip("depthai")
    ncc.compile(convnet, outputs=["middle", "last"], shaves=5, slices=6, **options).save(tmp_path / "m.blob")

    blob = depthai.OpenVINO.Blob(tmp_path / "m.blob")

    def facts(ports):
        return {name: (port.dims, port.dataType.name, port.order.name) for name, port in ports.items()}

    assert facts(blob.networkInputs) == {"image": (dims, dtype, order)}
    assert facts(blob.networkOutputs) == {
        "middle": ([24, 16, 8, 1], "FP16", "NCHW"),
        "last": ([24, 16, 2, 1], "FP16", "NCHW"),
    }
    assert (blob.numShaves, blob.numSlices) == (5, 6)


def test_depthai_reads_a_tensorflow_image_as_interleaved_and_integers_as_such(tmp_path):
    depthai = pytest.importorskip("depthai")
    nodes = [models.node("ArgMax", "best", "scores", axis=1, keepdims=0)]
    ncc.compile(models.save(tmp_path / "m.onnx", nodes, {"scores": (5, 7)})).save(tmp_path / "a.blob")
    ncc.compile(models.CLASSIFIER).save(tmp_path / "b.blob")

    best = depthai.OpenVINO.Blob(tmp_path / "a.blob").networkOutputs["best"]
    (image,) = depthai.OpenVINO.Blob(tmp_path / "b.blob").networkInputs.values()

    assert (best.dims, best.dataType.name) == ([5], "INT")
    assert (image.order.name, image.dims[0]) == ("NHWC", 3)
