"""Eighteen real networks, compiled unedited. They are too large to keep here, so NCC_ZOO names their folder."""

import numpy as np
import pytest

import ncc
from ncc.backends.myriad.cost.work import engine_share
from ncc.backends.myriad.format import decode, read_outline
from tests.ncc.models import distance, simulate

# The most relative L2 error, and the least share of MACs on the engine. fp16 itself moves some by a few percent.
NETWORKS = {
    "deeplab_v3_mnv2.pb": (0.02, 0.5),
    "facemask_ssd.pb": (0.02, 0.8),
    "fsrcnn_x2.pb": (0.02, 0.5),
    "inception_v3.pb": (0.06, 0.5),
    "mobilenet_v1.pb": (0.06, 0.5),
    "mobilenet_v2.pb": (0.06, 0.8),
    "pose_cpm.pb": (0.02, 0.5),
    "ppocr_v4_det.onnx": (0.06, 0.5),
    "resnet18.onnx": (0.02, 0.8),
    "resnet50.onnx": (0.02, 0.5),
    "sinet_320.onnx": (0.02, 0.5),
    "squeezenet.onnx": (0.02, 0.5),
    "tiny_yolo_v3.pb": (0.02, 0.8),
    "ultraface_rfb_320.onnx": (0.02, 0.5),
    "unet.pb": (0.02, 0.8),
    "vit_tiny.onnx": (0.02, 0.8),
    "yolov8n.onnx": (0.02, 0.5),
    "yunet_n_320.onnx": (0.06, 0.8),
}

each_network = pytest.mark.parametrize("name", NETWORKS)


class Network:
    def __init__(self, folder, name):
        self.path = folder / name
        if not self.path.exists():
            pytest.skip(f"{folder} has no {name}")
        with np.load(self.path.with_suffix(".npz")) as arrays:
            self.inputs = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
            self.outputs = {key[4:]: arrays[key] for key in arrays if key.startswith("out:")}
        shapes = {name: array.shape for name, array in self.inputs.items()}
        self.options = {"inputs": list(self.inputs), "outputs": list(self.outputs), "input_shapes": shapes}

    def assert_results(self, found, most_error):
        assert {key: array.shape for key, array in found.items()} == {k: a.shape for k, a in self.outputs.items()}
        for key, expected in self.outputs.items():
            if expected.dtype.kind == "f":
                assert distance(found[key], expected) <= most_error, key
            else:
                assert np.mean(found[key] == expected) >= 0.995, key


@each_network
def test_it_gives_the_frameworks_results_on_the_engine_in_the_estimated_memory(zoo, name):
    network = Network(zoo, name)
    most_error, least_share = NETWORKS[name]

    blob = ncc.compile(network.path, **network.options)
    found = simulate(blob, network.inputs)
    report = ncc.estimate(network.path, **network.options)

    network.assert_results(found, most_error)
    assert engine_share(*decode(bytes(blob))) >= least_share
    assert (report.ddr.blob_bytes, report.ddr.scratch_bytes) == (len(blob), read_outline(bytes(blob)).header.bss_bytes)


@each_network
def test_it_gives_the_same_results_on_the_first_stick(zoo, name):
    network = Network(zoo, name)

    blob = ncc.compile(network.path, target="ncs", **network.options)

    network.assert_results(simulate(blob, network.inputs), NETWORKS[name][0])
    assert read_outline(bytes(blob)).header.format.version == (5, 0)


@each_network
def test_it_compiles_for_a_camera(zoo, name):
    network = Network(zoo, name)

    blob = ncc.compile(network.path, target="oak", **network.options)

    assert [(port.name, port.dtype, port.layout) for port in blob.inputs] == [(*network.inputs, np.uint8, "NCHW")]
    assert [port.name for port in blob.outputs] == list(network.outputs)


@each_network
@pytest.mark.parametrize("seeded", [False, True], ids=["picture", "seeded"])
def test_it_passes_the_check(zoo, name, seeded):
    network = Network(zoo, name)

    report = ncc.check(network.path, input=None if seeded else network.inputs, **network.options)

    assert report.passed, str(report)


def test_yolo_v1_is_too_large_by_its_dense_layer(zoo):
    report = ncc.estimate(Network(zoo, "yolo_v1.pb").path)

    heaviest = max(report.layers, key=lambda layer: layer.weight_bytes)
    assert (report.fits, heaviest.op_type) == (False, "MatMul")
    assert heaviest.name in report.suggestions[-1].text
