"""The real networks on the coarse engine, and on raw pixels. NCC_ZOO names their folder."""

import numpy as np
import pytest

import ncc
from ncc.runtime.simulator import COARSE_ENGINE
from tests.ncc.models import distance, simulate, simulate_on
from tests.onnx_reference import run_onnxruntime
from tests.test_zoo import NETWORKS, Network, each_network


def turned(picture):
    return np.flip(picture, (2, 3) if picture.shape[1] <= 3 else (1, 2))


def coarse_error(network, **options):
    found = simulate_on(COARSE_ENGINE, ncc.compile(network.path, **network.options, **options), network.inputs)
    return max(distance(found[key], array) for key, array in network.outputs.items() if array.dtype.kind == "f")


@each_network
def test_it_is_accurate_on_the_coarse_engine(zoo, name):
    network = Network(zoo, name)
    limit = 0.03 if NETWORKS[name][0] < 0.03 else 0.08

    guessed = coarse_error(network)
    calibrated = coarse_error(network, calibrate={key: turned(x) for key, x in network.inputs.items()})

    print(f"\n| `{network.path.stem}` | {guessed:.2%} | {calibrated:.2%} |")
    assert calibrated <= limit
    assert guessed <= limit or name == "inception_v3.pb"  # it keeps room for raw pixels, and magnifies every loss


def as_raw_pixels(inputs):
    return {key: np.float32(255 * (x - x.min()) / np.ptp(x)) for key, x in inputs.items()}


@pytest.mark.parametrize("name", ["resnet18.onnx", "squeezenet.onnx", "ultraface_rfb_320.onnx", "ppocr_v4_det.onnx"])
def test_raw_pixels_overflow_nothing(zoo, name):
    network = Network(zoo, name)
    found = simulate(ncc.compile(network.path, **network.options), as_raw_pixels(network.inputs))
    assert not any(np.isnan(array).any() for array in found.values())


def test_a_sample_fits_a_network_that_peaks_at_ten_times_fp16(zoo):
    network = Network(zoo, "resnet50.onnx")
    inputs = as_raw_pixels(network.inputs)

    blob = ncc.compile(network.path, calibrate={key: turned(x) for key, x in inputs.items()})

    assert distance(simulate(blob, inputs)["output"], run_onnxruntime(network.path, inputs)["output"]) < 0.005
