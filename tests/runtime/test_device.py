"""The API, on the simulator."""

import subprocess
import sys

import numpy as np
import pytest

from ncc.compiler.errors import BlobError, DeviceError, InputError, UsageError
from ncc.runtime import Device
from tests.runtime.blobs import SHAPE, assert_relu_of_frames, frame, relu_blob

pytestmark = pytest.mark.usefixtures("host")


@pytest.fixture
def device():
    with Device.open("sim") as opened:
        yield opened


def test_a_blob_loads_from_bytes_a_path_or_an_object(device, tmp_path):
    class Compiled:
        def __bytes__(self):
            return relu_blob()

    path = tmp_path / "modèle 1.blob"
    path.write_bytes(relu_blob())
    for source in (relu_blob(), bytearray(relu_blob()), memoryview(relu_blob()), path, str(path), Compiled()):
        network = device.load(source)
        assert (network.inputs, network.outputs[0].name) == ((("x", SHAPE, np.float16, "NCHW"),), "y")
        assert_relu_of_frames([network.infer(frame(0))], 1)


@pytest.mark.parametrize(
    ("source", "message"),
    [(7, "got int"), (b"", "empty"), ("missing.blob", "cannot read missing.blob"), (__file__, "not a Myriad blob")],
)
def test_what_is_no_blob_is_refused(device, source, message):
    with pytest.raises(BlobError, match=message):
        device.load(source)


def test_a_header_batch_is_one_array(device):
    batch = np.concatenate([frame(n) for n in range(3)])

    assert np.array_equal(device.load(relu_blob(batch=3)).infer(batch)["y"], np.maximum(batch, 0))


def test_a_stream_copes_with_a_camera_that_reuses_its_buffer(device):
    def camera(buffer):
        for number in range(5):
            buffer[...] = frame(number)
            yield buffer

    assert_relu_of_frames(list(device.load(relu_blob()).stream(camera(frame(0)))), 5)


def test_a_stream_reports_a_wrong_frame_in_its_place(device):
    network, results = device.load(relu_blob()), []
    with pytest.raises(InputError, match="shape"):
        results.extend(network.stream([frame(0), frame(1), np.zeros(3), frame(3)]))
    assert_relu_of_frames(results, 2)
    with pytest.raises(InputError, match="use infer"):
        network.stream({"x": frame(0)})


def test_a_stream_hands_back_each_frames_tag(device):
    network = device.load(relu_blob())

    tags, results = zip(*network.stream(((f"frame {n}", frame(n)) for n in range(3)), tagged=True))

    assert tags == ("frame 0", "frame 1", "frame 2")
    assert_relu_of_frames(results, 3)
    with pytest.raises(InputError, match="pairs"):
        list(network.stream([frame(0)], tagged=True))


def test_the_simulator_claims_no_measurement(device):
    network = device.load(relu_blob())
    with pytest.raises(DeviceError, match="before the first inference"):
        network.timings()
    network.submit(frame(0)).result()

    assert (network.timings().stages_ms, network.timings().measured) == ((), False)
    assert (device.temperature(), device.throttling(), device.memory()) == (None, 0, None)


def test_nothing_works_once_closed(device):
    network = device.load(relu_blob())
    device.close()
    for call in (lambda: network.infer(frame(0)), lambda: device.load(relu_blob()), device.temperature):
        with pytest.raises(DeviceError, match="is closed"):
            call()


def test_wrong_settings_are_refused(device):
    with pytest.raises(UsageError):
        Device.open("sim", timeout=0)
    with pytest.raises(UsageError):
        device.load(relu_blob(), streams=0)


def test_the_runtime_loads_only_what_it_needs():
    script = """if True:
        import sys
        def loaded():
            return [name for name in "onnx google.protobuf jinja2 rich PIL usb ncc.runtime.simulator ncc.passes".split()
                    if name in sys.modules]
        from ncc.runtime import *
        print(loaded())
        import ncc.runtime.usb.stick
        print(loaded())
        Device.open("sim")
        print(loaded())"""

    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert done.stdout.splitlines() == ["[]", "['usb']", "['usb', 'ncc.runtime.simulator']"]
