"""Our host, through pyusb and the stand-in for libusb, on sticks that work."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import ncc
from ncc.runtime import Device
from ncc.runtime.errors import RefusedError
from ncc.runtime.usb.deadlines import DEADLINES, Deadlines
from ncc.runtime.virtual import Faults, VirtualStick
from ncc.runtime.virtual.rom import Image
from tests.onnx_reference import run_onnxruntime
from tests.runtime.blobs import assert_relu_of_frames, frame, relu_blob
from tests.runtime.simulator.sketch import Sketch
from tests.runtime.standin import attach, commands, fake_firmware, transcript
from tests.runtime.usb.deadlines import hold_inferences, wait_until

QUIRKS = {
    "zero-length packets": Faults(zero_length_packets="after_full_packet"),
    "zero-length packets everywhere": Faults(zero_length_packets="after_every_transfer"),
    "payloads in pieces": Faults(transfer_bytes=1000),
    "streams opened late": Faults(opens_streams="late"),
    "streams opened in another order": Faults(opens_streams="reversed"),
    "streams opened at boot": Faults(opens_streams="at_boot"),
    "streams closed late": Faults(closes_streams="after_host"),
    "streams never closed": Faults(closes_streams="never"),
    "room for one result": Faults(tight_streams=True),
    "early releases": Faults(releases="early"),
    "late releases": Faults(releases="late"),
    "odd descriptors": Faults(descriptor_dims=(7, 0, 9, 2**31)),
    "reset without an answer": Faults(answers_reset=False),
    "gone before the upload ends": Faults(vanishes_during_upload=True),
    "usb 2": Faults(usb2=True),
}


def small_network():
    sketch = Sketch("host")
    image, offset = sketch.input([1, 3, 12, 12]), sketch.input([1, 8, 12, 12])
    features = sketch.op("Add", sketch.op("Relu", sketch.conv(image, 3, 8, pads=[1] * 4)), offset)
    scores = sketch.op("Gemm", sketch.op("Flatten", features), sketch.weights(10, 1152), transB=1)
    return sketch, sketch.model([features, sketch.op("Softmax", scores)])


def assert_matches_onnxruntime(blob, model, feeds, name=None):
    with Device.open(name) as device:
        outputs = device.load(blob).infer(feeds)
    expected = run_onnxruntime(model, feeds)
    assert outputs.keys() == expected.keys()
    for key, array in expected.items():
        assert outputs[key].shape == array.shape
        np.testing.assert_allclose(outputs[key], array, atol=2e-3 * np.abs(array).max())


@pytest.mark.parametrize("dialect", "AB")
def test_the_session_matches_the_transcript(dialect):
    stick, blob = VirtualStick(), relu_blob()
    with attach(stick, firmware=fake_firmware(dialect)), Device.open() as device:
        network = device.load(blob)
        assert_relu_of_frames([network.infer({"x": frame(0)})], 1)
        assert network.timings() == ((0.25,), 0.125, 0.25, True)
        assert device.temperature() == 41.5
        assert_relu_of_frames(network.stream(map(frame, range(3))), 3)

    assert commands(stick) == transcript(len(blob))
    assert list(stick.record.commands)[2:4] == ["GET_CAPABILITIES", "WATCHDOG_PING"]
    assert stick.record.images[0].dialect == dialect


def test_it_boots_intels_firmware_and_runs_the_vendors_blob(vendor):
    sketch, model = small_network()
    stick, blob = VirtualStick(), vendor.compile(model)
    with attach(stick, firmware=(vendor.libraries / "usb-ma2x8x.mvcmd").read_bytes()):
        assert_matches_onnxruntime(blob, model, sketch.feeds)

    sha256 = "faf33388b88708177a358fcb4704eba04b1cf9e88d6a047f90c833d686140a2e"
    assert stick.record.images == [Image(sha256, watchdog=1, ddr_type=0, dialect="B")]
    assert stick.record.phases["FIRMWARE"] == 3


def test_the_vendors_batched_blob_takes_and_gives_the_whole_batch(vendor):
    sketch = Sketch("batch")
    model = sketch.model(sketch.conv(sketch.input([3, 2, 5, 7]), 2, 4))

    assert_matches_onnxruntime(vendor.compile(model), model, sketch.feeds, "sim")


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
def test_it_runs_our_blob(tmp_path, target):
    sketch, model = small_network()
    (tmp_path / "model.onnx").write_bytes(model)
    with attach(VirtualStick(myriad_x=target == "ncs2")):
        assert_matches_onnxruntime(ncc.compile(tmp_path / "model.onnx", target=target), model, sketch.feeds)


def run_two_networks(faults, dialect, monkeypatch):
    if (dialect, faults.opens_streams) == ("A", "reversed"):  # only the wait keeps two streams from getting one id
        monkeypatch.setattr(DEADLINES, "settling", Deadlines.settling)
    shape = (1, 2, 16, 32)  # two full packets
    with attach(VirtualStick(faults), firmware=fake_firmware(dialect)), Device.open() as device:
        with device.load(relu_blob(shape)) as network:
            assert_relu_of_frames(network.stream(frame(n, shape) for n in range(9)), 9, shape)
            assert network.timings().stages_ms == (0.25,)
        assert_relu_of_frames(device.load(relu_blob()).stream(map(frame, range(2))), 2)
        assert device.temperature() == 41.5


@pytest.mark.parametrize("dialect", "AB")
@pytest.mark.parametrize("quirk", QUIRKS)
def test_it_survives(quirk, dialect, monkeypatch):
    run_two_networks(QUIRKS[quirk], dialect, monkeypatch)


@pytest.mark.parametrize("seed", range(6))
def test_it_survives_quirks_together(seed, monkeypatch):
    rng, faults = random.Random(seed), Faults()
    for quirk in rng.sample(list(QUIRKS.values()), 8):
        faults = replace(faults, **{key: value for key, value in vars(quirk).items() if value != getattr(Faults, key)})
    run_two_networks(faults, rng.choice("AB"), monkeypatch)


def test_an_image_that_fills_its_last_packet_boots():
    with attach(VirtualStick(), firmware=fake_firmware(size_bytes=4096 - 12)), Device.open() as device:
        assert device.chip == "Myriad X"


def test_packets_above_a_mebibyte_go_both_ways():
    shape = (1, 3, 500, 400)
    with attach(VirtualStick()), Device.open() as device:
        network = device.load(relu_blob(shape, weights_bytes=3 * 2**20))
        assert_relu_of_frames(network.stream(frame(n, shape) for n in range(3)), 3, shape)


def test_streams_follow_the_header_and_the_memory():
    with attach(VirtualStick(Faults(memory_bytes=10**6))), Device.open() as device:
        shares = [(16, 19), (7, 9), (4, 6), (2, 2)]
        assert [device.load(relu_blob(shaves=a, slices=b)).streams for a, b in shares] == [1, 2, 3, 3]
        assert device.load(relu_blob(), streams=1).streams == 1
        large = device.load(relu_blob(bss_bytes=640_000))
        assert large.streams == 1
        assert 640_000 < device.memory().used_bytes < device.memory().total_bytes == 10**6
        with pytest.raises(RefusedError, match="can run 2 such, not 3"):
            device.load(relu_blob(), streams=3)


def test_a_stream_keeps_the_queue_full_and_reads_no_further():
    taken = []

    def frames():
        while True:
            taken.append(None)
            if len(taken) == 4:
                go_on()
            yield frame(len(taken) - 1)

    stick = VirtualStick()
    with attach(stick), hold_inferences(stick) as go_on, Device.open() as device:
        results = device.load(relu_blob()).stream(frames())
        assert_relu_of_frames([next(results)], 1)
        assert len(taken) == 4
    assert stick.record.phases["RESULT"] == 4  # closing waited for the rest


def test_many_threads_share_two_networks():
    with attach(VirtualStick()), Device.open() as device, ThreadPoolExecutor(6) as threads:
        networks = {0.0: device.load(relu_blob()), 0.5: device.load(relu_blob(slope=0.5))}

        def work(number):
            slope = 0.5 * (number % 2)
            frames = [frame(100 * number + index) for index in range(10)]
            results = [*networks[slope].stream(frames[:7]), *map(networks[slope].infer, frames[7:])]
            assert np.array_equal([outputs["y"] for outputs in results], [np.maximum(x, slope * x) for x in frames])
            assert (device.temperature(), networks[slope].timings().total_ms) == (41.5, 0.25)
            device.load(relu_blob()).close()

        list(threads.map(work, range(12)))


def test_networks_come_and_go_without_end():
    with attach(VirtualStick(Faults(max_graphs=2))), Device.open() as device:
        kept = device.load(relu_blob())
        for _ in range(15):  # more streams in all than the link has
            with device.load(relu_blob()) as network, pytest.raises(RefusedError, match="can take no more"):
                assert_relu_of_frames([network.infer(frame(0))], 1)
                device.load(relu_blob())
        assert_relu_of_frames([kept.infer(frame(0))], 1)


def test_the_watchdog_is_fed_while_idle_and_while_inferring(monkeypatch):
    monkeypatch.setattr(DEADLINES, "ping_period", 0.02)
    stick = VirtualStick(Faults(throttling_level=2))

    def await_pings():
        enough = stick.record.phases["WATCHDOG_PING"] + 3
        wait_until(lambda: stick.record.phases["WATCHDOG_PING"] >= enough)

    with attach(stick), hold_inferences(stick) as go_on, Device.open() as device:
        await_pings()
        result = device.load(relu_blob()).submit(frame(0))
        await_pings()
        go_on()
        assert_relu_of_frames([result.result()], 1)
        assert device.throttling() == 2


def test_sticks_are_chosen_by_name_and_come_back_after_closing():
    with attach(VirtualStick(Faults(busy=True)), VirtualStick(), VirtualStick(), VirtualStick(booted=True)):
        with Device.open("1.7") as named, Device.open() as first_free:
            assert (named.name, first_free.name) == ("1.7-ma2480", "1.6-ma2480")
            assert Device.names() == ["1.5-ma2480"]
        assert Device.names() == ["1.5-ma2480", "1.6-ma2480", "1.7-ma2480"]
        with Device.open("1.7-ma2480") as again:
            assert again.temperature() == 41.5


def test_sticks_opened_at_once_are_not_mixed_up():
    sticks = [VirtualStick(Faults(temperature_c=degrees)) for degrees in (30, 40, 50)]
    with attach(*sticks), ThreadPoolExecutor(3) as threads:
        for degrees, device in zip((30, 40, 50), list(threads.map(Device.open, ["1.5", "1.6", "1.7"]))):
            with device:
                assert device.temperature() == degrees
