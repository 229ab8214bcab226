"""Habits of NCSDK's public scripts: enumerating again for each stick, and polling the fill levels."""

import random
import time

import numpy as np
import pytest

from ncc.runtime import Device
from ncc.runtime import mvncapi as mvnc
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.virtual import Faults, VirtualStick
from tests.runtime.blobs import relu_blob
from tests.runtime.standin import attach
from tests.runtime.usb.deadlines import NO_IDLING, PATIENT, SHORT_S, hold_inferences, wait_until

WRITE, READ = mvnc.FifoOption.RO_WRITE_FILL_LEVEL, mvnc.FifoOption.RO_READ_FILL_LEVEL


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for name, seconds in (NO_IDLING | PATIENT | {"discovery": SHORT_S}).items():
        monkeypatch.setattr(DEADLINES, name, seconds)


def open_nth(index):
    device = mvnc.Device(mvnc.enumerate_devices()[index])
    device.open()
    return device


def tensor(number):
    return np.full(16, number, np.float32)


@pytest.mark.parametrize("order", [(0, 1), (0, 1, 2), (1, 2, 0)])
def test_enumerating_again_for_each_stick(order):
    with attach(*(VirtualStick(Faults(temperature_c=30 + index)) for index in range(len(order)))):
        names = mvnc.EnumerateDevices()
        devices = {index: open_nth(index) for index in order}
        assert mvnc.enumerate_devices() == names
        with pytest.raises(Exception, match=r"Status\.BUSY"):
            open_nth(0)
        for index, device in devices.items():
            graph = device.AllocateGraph(relu_blob())
            graph.LoadTensor(tensor(index).astype(np.float16), None)
            assert list(graph.GetResult()[0]) == [index] * 16
            assert device.get_option(mvnc.DeviceOption.RO_THERMAL_STATS)[0] == 30 + index
            device.close()
            assert mvnc.enumerate_devices() == names


def test_a_stick_that_another_worker_has_booted_keeps_its_place_and_an_unplugged_one_does_not():
    sticks = VirtualStick(), VirtualStick()
    with attach(*sticks) as bus:
        names = mvnc.enumerate_devices()
        with Device.open(names[0]):
            assert mvnc.enumerate_devices() == names
        bus.unplug(sticks[0])
        assert mvnc.enumerate_devices() == names[1:]


@pytest.mark.parametrize("depths", [(2, 2), (1, 1), (10, 1), (1, 5)])
@pytest.mark.parametrize("name", ["1.5", "sim"])
def test_a_single_thread_that_polls_the_levels_never_blocks(name, depths):
    choices, queued, results = random.Random(0), 0, []
    with attach(VirtualStick()):
        device, graph = mvnc.Device(name), mvnc.Graph("graph")
        device.open()
        source, sink = graph.allocate_with_fifos(
            device, relu_blob(), input_fifo_num_elem=depths[0], output_fifo_num_elem=depths[1]
        )
        while len(results) < 30:
            assert source.get_option(WRITE) <= depths[0] and sink.get_option(READ) <= depths[1]
            if queued < 30 and source.get_option(WRITE) < depths[0]:
                assert queued - len(results) < sum(depths), "this would wait for ever"
                graph.queue_inference_with_fifo_elem(source, sink, tensor(queued), queued)
                queued += 1
            elif choices.random() < 0.3 and sink.get_option(READ):
                results.append(sink.read_elem())
            else:
                time.sleep(0.0005)
        assert (source.get_option(WRITE), sink.get_option(READ)) == (0, 0)
        device.close()

    assert [(output[0], tag) for output, tag in results] == [(number, number) for number in range(30)]


def test_a_deep_fifo_is_full_when_the_sticks_queue_is():
    stick = VirtualStick()
    with attach(stick), hold_inferences(stick) as go_on:
        device, graph, levels = open_nth(0), mvnc.Graph("graph"), []
        source, sink = graph.allocate_with_fifos(device, relu_blob(), input_fifo_num_elem=10)
        for number in range(4):
            graph.queue_inference_with_fifo_elem(source, sink, tensor(number), None)
            levels.append(source.get_option(WRITE))
        go_on()
        wait_until(lambda: (source.get_option(WRITE), sink.get_option(READ)) == (2, 2))
        device.close()

    assert levels == [1, 2, 3, 10]


def test_the_environment_gives_a_script_simulators_and_says_so(monkeypatch, caplog):
    monkeypatch.setenv("NCC_SIMULATORS", "2")
    stick = VirtualStick()
    with attach(stick):
        graph = open_nth(1).AllocateGraph(relu_blob())
        graph.LoadTensor(tensor(3).astype(np.float16), None)

    assert (list(graph.GetResult()[0]), stick.record.images) == ([3] * 16, [])
    assert "NCC_SIMULATORS is set" in caplog.text
    monkeypatch.setenv("NCC_SIMULATORS", "no")
    with pytest.raises(Exception, match="must be a number"):
        mvnc.enumerate_devices()
