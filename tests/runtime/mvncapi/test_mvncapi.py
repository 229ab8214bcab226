"""Scripts in the style of NCSDK 1 and 2, on the virtual stick. The references are TensorFlow's and onnxruntime's."""

import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ncc
from ncc.cli.legacy import compile_main
from ncc.runtime import mvncapi as mvnc
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.virtual import Failure, Faults, VirtualStick
from tests.onnx_reference import run_onnxruntime
from tests.runtime.simulator.sketch import Sketch
from tests.runtime.standin import attach
from tests.runtime.usb.deadlines import NO_IDLING, PATIENT, SHORT_S

DATA = Path(__file__).parents[2] / "cases" / "data"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for name, seconds in (NO_IDLING | PATIENT | {"discovery": SHORT_S}).items():
        monkeypatch.setattr(DEADLINES, name, seconds)


@pytest.fixture(scope="module")
def graph_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "graph"
    flags = ["-in", "import/Placeholder", "-on", "import/Reshape_2", "-s", "12", "-o", str(path)]
    assert compile_main([str(DATA / "tf_upsample_concat.pb"), *flags]) == 0
    return path.read_bytes()


@pytest.fixture(scope="module")
def reference():
    """The image as HWC, and TensorFlow's result."""
    with np.load(DATA / "tf_upsample_concat.npz") as arrays:
        return arrays["in:Placeholder"][0], arrays["out:Reshape_2"][0]


@pytest.fixture(scope="module")
def planar_model(tmp_path_factory):
    sketch = Sketch("planar")
    model = sketch.model(sketch.conv(sketch.input([1, 3, 6, 7]), 3, 2))
    path = tmp_path_factory.mktemp("planar") / "model.onnx"
    path.write_bytes(model)
    (expected,) = run_onnxruntime(model, sketch.feeds).values()
    return bytes(ncc.compile(path)), sketch.feeds["in0"][0], expected[0]


@pytest.fixture
def stick():
    stick = VirtualStick()
    with attach(stick):
        yield stick


def opened(handle="sim"):
    device = mvnc.Device(handle)
    device.open()
    return device


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected.ravel(), atol=0.01 * np.abs(expected).max())


def status_of(function, *arguments):
    with pytest.raises(Exception, match=r"^Status\.") as caught:
        function(*arguments)
    (status,) = caught.value.args
    return status


def test_a_version_1_script(stick, graph_file, reference):
    image, expected = reference

    mvnc.SetGlobalOption(mvnc.GlobalOption.LOG_LEVEL, 2)
    devices = mvnc.EnumerateDevices()
    device = mvnc.Device(devices[0])
    device.OpenDevice()
    options = device.GetDeviceOption(mvnc.DeviceOption.OPTIMISATION_LIST)
    graph = device.AllocateGraph(graph_file)
    graph.SetGraphOption(mvnc.GraphOption.ITERATIONS, 1)
    assert graph.LoadTensor(image.astype(np.float16), "first")
    assert graph.LoadTensor(np.zeros_like(image, np.float16), "second")
    output, userobj = graph.GetResult()
    _, second = graph.GetResult()
    times = graph.GetGraphOption(mvnc.GraphOption.TIME_TAKEN)
    thermal = device.GetDeviceOption(mvnc.DeviceOption.THERMAL_STATS)
    graph.DeallocateGraph()
    device.CloseDevice()

    assert (output.dtype, userobj, second, options) == (np.float16, "first", "second", [])
    assert_close(output, expected)
    assert times.dtype == np.float32 and list(times) == [0.25 * (n + 1) for n in range(len(times))] != []
    assert thermal[0] == stick.faults.temperature_c
    assert (stick.record.phases["RESULT"], stick.record.commands[-1]) == (2, "RESET")


def test_a_version_2_script(stick, graph_file, reference):
    image, expected = reference

    mvnc.global_set_option(mvnc.GlobalOption.RW_LOG_LEVEL, mvnc.LogLevel.ERROR)
    device = mvnc.Device(mvnc.enumerate_devices()[0])
    device.open()
    graph = mvnc.Graph("upsample")
    fifo_in, fifo_out = graph.allocate_with_fifos(device, graph_file)
    graph.queue_inference_with_fifo_elem(fifo_in, fifo_out, image.astype(np.float32), "user object")
    output, user_obj = fifo_out.read_elem()
    options = {
        option.name: device.get_option(option)
        for option in mvnc.DeviceOption
        if option.name.startswith("RO_") and option.name not in ("RO_FW_VERSION", "RO_MVTENSOR_VERSION")
    }
    times = graph.get_option(mvnc.GraphOption.RO_TIME_TAKEN)
    times_bytes = graph.get_option(mvnc.GraphOption.RO_TIME_TAKEN_ARRAY_SIZE)
    fifo_in.destroy()
    fifo_out.destroy()
    graph.destroy()
    device.close()
    device.destroy()

    assert (output.dtype, user_obj, times.nbytes) == (np.float32, "user object", times_bytes)
    assert_close(output, expected)
    assert mvnc.global_get_option(mvnc.GlobalOption.RW_LOG_LEVEL) == 3
    assert options.pop("RO_THERMAL_STATS").shape == (25,)
    assert len(graph_file) < options.pop("RO_CURRENT_MEMORY_USED") < options["RO_MEMORY_SIZE"]
    assert options == {
        "RO_THERMAL_THROTTLING_LEVEL": 0,
        "RO_DEVICE_STATE": mvnc.DeviceState.OPENED.value,
        "RO_MEMORY_SIZE": stick.faults.memory_bytes,
        "RO_MAX_FIFO_NUM": 20,
        "RO_ALLOCATED_FIFO_NUM": 2,
        "RO_MAX_GRAPH_NUM": 10,
        "RO_ALLOCATED_GRAPH_NUM": 1,
        "RO_CLASS_LIMIT": 1,
        "RO_DEBUG_INFO": "",
        "RO_DEVICE_NAME": "1.5-ma2480",
        "RO_MAX_EXECUTORS_NUM": 3,
        "RO_HW_VERSION": mvnc.DeviceHwVersion.MA2480.value,
    }


def test_a_producer_and_a_consumer_share_fifos_made_by_hand(stick, graph_file, reference):
    image, expected = reference
    device, graph = opened(mvnc.enumerate_devices()[0]), mvnc.Graph("graph")
    graph.allocate(device, graph_file)
    fifo_in, fifo_out = mvnc.Fifo("in", mvnc.FifoType.HOST_WO), mvnc.Fifo("out", mvnc.FifoType.HOST_RO)
    fifo_in.set_option(mvnc.FifoOption.RW_DATA_TYPE, mvnc.FifoDataType.FP16)
    fifo_in.allocate(device, graph.get_option(mvnc.GraphOption.RO_INPUT_TENSOR_DESCRIPTORS)[0], 2)
    fifo_out.allocate(device, graph.get_option(mvnc.GraphOption.RO_OUTPUT_TENSOR_DESCRIPTORS)[0], 2)

    def produce():
        for index in range(30):
            fifo_in.write_elem(image.astype(np.float16) * (index % 2), index)
            graph.queue_inference(fifo_in, fifo_out)

    with ThreadPoolExecutor(1) as pool:
        producer = pool.submit(produce)
        results = [fifo_out.read_elem() for _ in range(30)]
        producer.result()
    device.close()

    assert [index for _, index in results] == list(range(30))
    for output, _ in results[1::2]:
        assert_close(output, expected)
    assert not np.allclose(results[0][0], results[1][0])


def test_images_are_channel_minor_even_for_a_planar_model(planar_model):
    blob, image, expected = planar_model
    graph = opened().AllocateGraph(blob)

    graph.LoadTensor(image.transpose(1, 2, 0).astype(np.float16), None)

    assert_close(graph.GetResult()[0], expected.transpose(1, 2, 0))
    (descriptor,) = graph.get_option(mvnc.GraphOption.RO_INPUT_TENSOR_DESCRIPTORS)
    assert descriptor == mvnc.TensorDescriptor(n=1, c=3, w=7, h=6, totalSize=252, cStride=2, wStride=6, hStride=42)


@given(st.permutations("chw"))
def test_a_host_descriptor_gives_any_order_of_axes(planar_model, order):
    blob, image, expected = planar_model
    graph = mvnc.Graph("graph")
    fifos = graph.allocate_with_fifos(opened(), blob)
    arrays = [np.ascontiguousarray(array.transpose(["chw".index(a) for a in order])) for array in (image, expected)]
    for fifo, array in zip(fifos, arrays):
        strides = {f"{axis}Stride": stride for axis, stride in zip(order, array.strides)}
        option = mvnc.FifoOption.RW_HOST_TENSOR_DESCRIPTOR
        fifo.set_option(option, replace(fifo.get_option(option), **strides))

    graph.queue_inference_with_fifo_elem(*fifos, arrays[0], None)

    assert_close(fifos[1].read_elem()[0], arrays[1])


def test_dont_block(planar_model):
    blob, image, _ = planar_model
    graph = opened().AllocateGraph(blob)
    graph.SetGraphOption(mvnc.GraphOption.DONT_BLOCK, 1)

    assert graph.GetResult() == (None, None)
    assert [graph.LoadTensor(image.astype(np.float16), n) for n in range(3)] == [True, True, False]
    assert [graph.GetResult()[1] for _ in range(3)] == [0, 1, None]


def test_fill_levels(planar_model):
    blob, image, _ = planar_model
    graph = mvnc.Graph("graph")
    fifo_in, fifo_out = graph.allocate_with_fifos(opened(), blob)

    def levels():
        waiting = fifo_in.get_option(mvnc.FifoOption.RO_WRITE_FILL_LEVEL)
        return waiting, fifo_out.get_option(mvnc.FifoOption.RO_READ_FILL_LEVEL)

    fifo_in.write_elem(image, None)
    assert levels() == (1, 0)
    graph.queue_inference(fifo_in, fifo_out)
    assert levels() == (0, 1)
    fifo_out.read_elem()
    assert levels() == (0, 0)


def test_closing_the_device_ends_a_read_that_waits(planar_model):
    device = opened()
    graph = device.AllocateGraph(planar_model[0])
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(status_of, graph.GetResult)
        threading.Event().wait(0.02)
        device.CloseDevice()

    assert reader.result() is mvnc.Status.NOT_ALLOCATED


def test_misuse_raises_a_status(planar_model):
    blob, image, _ = planar_model
    device, graph, status = opened(), mvnc.Graph("graph"), mvnc.Status
    assert status_of(graph.allocate, mvnc.Device("sim"), blob) is status.UNAUTHORIZED
    assert status_of(graph.get_option, mvnc.GraphOption.RO_INPUT_COUNT) is status.NOT_ALLOCATED
    fifo_in, fifo_out = graph.allocate_with_fifos(device, blob)
    old_graph = device.AllocateGraph(blob)
    too_small = replace(fifo_in.get_option(mvnc.FifoOption.RW_HOST_TENSOR_DESCRIPTOR), totalSize=8)

    assert status_of(fifo_in.write_elem, image.astype(np.float16), None) is status.INVALID_DATA_LENGTH
    assert status_of(old_graph.LoadTensor, image, None) is status.INVALID_PARAMETERS
    assert status_of(fifo_in.read_elem) is status.UNAUTHORIZED
    assert status_of(graph.queue_inference, fifo_in, fifo_out) is status.UNAUTHORIZED
    assert status_of(fifo_in.set_option, mvnc.FifoOption.RW_DATA_TYPE, 0) is status.UNAUTHORIZED
    assert status_of(fifo_in.set_option, 11, too_small) is status.INVALID_PARAMETERS
    assert status_of(fifo_out.remove_elem) is status.UNSUPPORTED_FEATURE
    assert status_of(old_graph.SetGraphOption, mvnc.GraphOption.ITERATIONS, 5) is status.UNSUPPORTED_FEATURE
    assert status_of(device.SetDeviceOption, mvnc.DeviceOption.TEMP_LIM_LOWER, 70) is status.UNSUPPORTED_FEATURE
    assert status_of(device.get_option, mvnc.FifoOption.RO_NAME) is status.INVALID_PARAMETERS


@pytest.mark.parametrize(
    "old_file",
    [bytes(32) + struct.pack("<II", 400, 2) + bytes(360), b"\x7felf".ljust(34, b"\0") + struct.pack("<I400x", 8708)],
    ids=["NCSDK 1", "NCSDK 2"],
)
def test_an_old_graph_file_must_be_recompiled(old_file):
    with pytest.raises(Exception, match=r"(?s)NCSDK.*recompile") as caught:
        opened().AllocateGraph(old_file)

    assert caught.value.args == (mvnc.Status.UNSUPPORTED_GRAPH_FILE,)


def test_an_empty_bus_has_no_devices():
    with attach():
        assert mvnc.EnumerateDevices() == []
        assert status_of(mvnc.Device("1.5-ma2480").OpenDevice) is mvnc.Status.DEVICE_NOT_FOUND


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        (Failure("refuse", "ALLOCATION_VERIFY", status=10), mvnc.Status.OUT_OF_MEMORY),
        (Failure("refuse", "VERIFY"), mvnc.Status.MYRIAD_ERROR),
        (Failure("unplug", "RESULT"), mvnc.Status.ERROR),
    ],
)
def test_a_stick_that_fails_raises_a_status(planar_model, failure, status):
    blob, image, _ = planar_model

    def script(device):
        graph = device.AllocateGraph(blob)
        graph.LoadTensor(image.astype(np.float16), None)
        graph.GetResult()

    with attach(VirtualStick(Faults((failure,)))):
        device = opened(mvnc.EnumerateDevices()[0])
        assert status_of(script, device) is status
        device.CloseDevice()


def test_old_spellings_warn():
    with pytest.deprecated_call(match="TIME_TAKEN"):
        assert mvnc.GraphOption.TIMETAKEN is mvnc.GraphOption.TIME_TAKEN
    assert not hasattr(mvnc.GraphOption, "LOGLEVEL")
