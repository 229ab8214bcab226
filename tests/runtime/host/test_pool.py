"""A pool spreads a stream over its sticks, keeps the order, and outlives all but the last."""

import pytest

from ncc.compiler.errors import DeviceError, UsageError
from ncc.runtime import Device, Pool
from ncc.runtime.errors import DeviceLostError, DeviceMemoryError, NoDeviceError
from ncc.runtime.virtual import Failure, Faults, VirtualStick
from tests.runtime.host.blobs import assert_relu_of_frames, frame, relu_blob
from tests.runtime.host.deadlines import shorten
from tests.runtime.standin import attach


def stream_over(*sticks, count=200, timeout=None):
    with attach(*sticks), Pool.open(timeout=timeout) as pool:
        assert_relu_of_frames(pool.load(relu_blob()).stream(map(frame, range(count))), count)
    return pool


def test_two_sticks_share_a_stream():
    sticks = VirtualStick(), VirtualStick()

    pool = stream_over(*sticks, count=500)

    shares = [stick.record.phases["RESULT"] for stick in sticks]
    assert sum(shares) == 500
    assert min(shares) > 100
    assert pool.names == ["1.5-ma2480", "1.6-ma2480"]


def test_the_order_holds_when_one_stick_is_slow():
    fast, slow = VirtualStick(), VirtualStick(Faults(inference_s=0.03))

    stream_over(fast, slow, count=60)

    assert slow.record.phases["RESULT"] > 0


@pytest.mark.parametrize(
    "failure",
    [
        Failure("unplug", "BLOB"),
        Failure("unplug", "INPUT", 20),
        Failure("unplug", "TRIGGER", 20),
        Failure("unplug", "RESULT", 20),
        Failure("garble", "RESULT", 20),
        Failure("refuse", "TRIGGER", 20),
        Failure("hang", "RESULT", 20),
        Failure("unplug", "DEALLOCATE"),
        Failure("unplug", "CLOSE_STREAM", 5),
    ],
    ids=lambda failure: f"{failure.kind} at {failure.at}",
)
def test_no_frame_is_lost_with_a_stick(failure, caplog):
    timeout = 1.0 if failure.kind == "hang" else None

    pool = stream_over(VirtualStick(Faults((failure,))), VirtualStick(), timeout=timeout)

    assert pool.names == ["1.6-ma2480"]
    (warning,) = caplog.messages
    assert warning.startswith("stick 1.5-ma2480")


def test_the_loss_of_the_last_stick_is_an_error():
    with pytest.raises(DeviceLostError, match=r"1\.6-ma2480 was unplugged"):
        stream_over(*(VirtualStick(Faults((Failure("unplug", "RESULT", count),))) for count in (5, 60)))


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
