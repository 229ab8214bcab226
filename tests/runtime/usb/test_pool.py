"""A pool spreads a stream over its sticks, keeps the order, and outlives all but the last."""

import pytest

from ncc.compiler.errors import DeviceError, UsageError
from ncc.runtime import Device, Pool
from ncc.runtime.device import open_driver
from ncc.runtime.errors import DeviceLostError, DeviceMemoryError, NoDeviceError
from ncc.runtime.virtual import Failure, Faults, VirtualStick
from tests.runtime.blobs import assert_relu_of_frames, frame, relu_blob
from tests.runtime.standin import attach
from tests.runtime.usb.deadlines import shorten


def stream_over(*sticks, count=50):
    with attach(*sticks), Pool.open() as pool:
        assert_relu_of_frames(pool.load(relu_blob()).stream(map(frame, range(count))), count)
    return pool


def test_two_sticks_share_a_stream():
    sticks = VirtualStick(), VirtualStick()

    pool = stream_over(*sticks, count=200)

    shares = [stick.record.phases["RESULT"] for stick in sticks]
    assert sum(shares) == 200
    assert min(shares) > 40
    assert pool.names == ["1.5-ma2480", "1.6-ma2480"]


def test_the_order_holds_when_one_stick_is_slow():
    fast, slow = VirtualStick(), VirtualStick(Faults(inference_s=0.01))

    stream_over(fast, slow)

    assert slow.record.phases["RESULT"] > 0


@pytest.mark.parametrize(
    "failure",
    [
        Failure("unplug", "PING"),
        Failure("unplug", "BLOB"),
        Failure("unplug", "INPUT", 6),
        Failure("unplug", "TRIGGER", 6),
        Failure("unplug", "RESULT", 6),
        Failure("garble", "RESULT", 6),
        Failure("refuse", "TRIGGER", 6),
        Failure("unplug", "DEALLOCATE"),
        Failure("unplug", "CLOSE_STREAM", 5),
    ],
    ids=lambda failure: f"{failure.kind} at {failure.at}",
)
def test_no_frame_is_lost_with_a_stick(failure, caplog):
    pool = stream_over(VirtualStick(Faults((failure,))), VirtualStick())

    assert pool.names == ["1.6-ma2480"]
    (warning,) = caplog.messages
    assert warning.startswith("stick 1.5-ma2480")


def test_no_frame_is_lost_with_a_stick_that_hangs(monkeypatch):
    shorten(monkeypatch, "ping_period")
    with (
        attach(VirtualStick(Faults((Failure("hang", "RESULT", 6),))), VirtualStick()),
        Pool([open_driver("1.5", timeout=0.2), open_driver("1.6", timeout=None)]) as pool,
    ):
        assert_relu_of_frames(pool.load(relu_blob()).stream(map(frame, range(50))), 50)
        assert pool.names == ["1.6-ma2480"]


def test_the_loss_of_the_last_stick_is_an_error():
    with pytest.raises(DeviceLostError, match=r"1\.6-ma2480 was unplugged"):
        stream_over(*(VirtualStick(Faults((Failure("unplug", "RESULT", count),))) for count in (5, 20)))


def test_a_refusal_by_one_stick_unloads_the_others():
    roomy = VirtualStick()
    with attach(roomy, VirtualStick(Faults(memory_bytes=10**6))), Pool.open() as pool:
        with pytest.raises(DeviceMemoryError):
            pool.load(relu_blob(bss_bytes=6_400_000))
        assert roomy.record.phases["DEALLOCATE"] == 1
        assert pool.load(relu_blob()).streams == 4


def test_it_takes_the_sticks_that_are_free():
    with attach(VirtualStick(Faults(busy=True)), VirtualStick(booted=True), VirtualStick()), Pool.open() as pool:
        assert pool.names == ["1.7-ma2480"]


def test_a_missing_stick_is_an_error_and_frees_the_others(monkeypatch):
    shorten(monkeypatch, "discovery")
    with attach(), pytest.raises(NoDeviceError, match="no stick is attached"):
        Pool.open()
    with attach(VirtualStick()):
        with pytest.raises(DeviceError, match=r"9\.9"):
            Pool.open(["1.5", "9.9"])
        assert Device.names() == ["1.5-ma2480"]
    with pytest.raises(UsageError):
        Pool.open([])


def test_simulators_pool_too():
    with Pool.open(["sim", "sim"]) as pool:
        assert_relu_of_frames(pool.load(relu_blob()).stream(map(frame, range(5))), 5)
