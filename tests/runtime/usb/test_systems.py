"""What Linux, containers, Windows and macOS do to a stick. The other systems' answers are mocked."""

import errno
import os
import sys
import threading
from types import SimpleNamespace

import pytest
import usb.backend.libusb1
from usb.core import USBError

from ncc.cli import main
from ncc.runtime import Device
from ncc.runtime.errors import DeviceBusyError, DevicePermissionError, NoDeviceError
from ncc.runtime.usb import boot, bus, listing, locks
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.virtual import Faults, VirtualStick
from tests.runtime.blobs import assert_relu_of_frames, frame, relu_blob
from tests.runtime.standin import attach
from tests.runtime.usb.deadlines import shorten, wait_until

Backend = usb.backend.libusb1._LibUSB
ACCESS = USBError("Access denied", errno=errno.EACCES)


def pretend(monkeypatch, platform):
    for module in (bus, listing):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform=platform))


def refuse(monkeypatch, call, answer):
    """Make a call of the backend raise what `answer` returns for the device's product id, if anything."""
    own = getattr(Backend, call)

    def refusing(self, device, *rest):
        if error := answer(self.get_device_descriptor(device).idProduct):
            raise error
        return own(self, device, *rest)

    monkeypatch.setattr(Backend, call, refusing)


def assert_a_stick_works():
    with Device.open() as device:
        assert_relu_of_frames([device.load(relu_blob()).infer(frame(0))], 1)


@pytest.mark.parametrize("delay", ["access_s", "access_once_booted_s"])
def test_access_that_comes_late(delay, monkeypatch, caplog):
    monkeypatch.setattr(boot, "_QUIET_SECONDS", 0)
    with attach(VirtualStick(Faults(**{delay: 0.3}))):
        assert_a_stick_works()
    assert caplog.text.count("the system may be setting it up") == (delay == "access_s")


def test_a_stick_without_permission_does_not_hold_up_one_with():
    with attach(VirtualStick(Faults(no_permission=True)), VirtualStick()), Device.open() as device:
        assert device.name == "1.6-ma2480"


@pytest.mark.parametrize(
    "error", [NotImplementedError("not supported"), ACCESS, USBError("Entity not found", errno=errno.ENOENT)]
)
def test_windows_is_still_binding_its_driver(error, monkeypatch):
    refusals = {0x2485: [error] * 3, 0xF63B: [error] * 3}
    pretend(monkeypatch, "win32")
    refuse(monkeypatch, "open_device", lambda product: refusals[product] and refusals[product].pop())
    with attach(VirtualStick()):
        assert_a_stick_works()
    assert not any(refusals.values())


@pytest.mark.parametrize(
    ("platform", "call", "error", "kind", "words"),
    [
        ("win32", "open_device", ACCESS, DeviceBusyError, "another program"),
        ("darwin", "claim_interface", ACCESS, DeviceBusyError, "another program"),
        ("win32", "open_device", NotImplementedError(), DevicePermissionError, "WinUSB"),
        ("linux", "open_device", ACCESS, DevicePermissionError, "udev"),
    ],
)
def test_a_refusal_that_lasts_has_its_systems_meaning(platform, call, error, kind, words, monkeypatch):
    shorten(monkeypatch, "permission")
    pretend(monkeypatch, platform)
    refuse(monkeypatch, call, lambda _: error)
    with attach(VirtualStick()), pytest.raises(kind, match=words):
        Device.open()


def test_another_programs_stick_that_shows_first_is_passed_over_on_windows(monkeypatch):
    pretend(monkeypatch, "win32")
    theirs, ours = VirtualStick(booted=True), VirtualStick(Faults(temperature_c=30))
    find_sticks, open_device, refusals = boot.find_sticks, Backend.open_device, []

    def appearing():
        shown = {"1.6-ma2480", *["2.1"] * ours.is_booted, *["2.2"] * (len(refusals) > 3)}
        return [stick for stick in find_sticks() if stick.name in shown or (not ours.record.images and stick.chip)]

    def open_unless_theirs(self, device):
        if self.get_device_descriptor(device).port_numbers == (1,):
            refusals.append(device)
            raise ACCESS
        return open_device(self, device)

    monkeypatch.setattr(boot, "find_sticks", appearing)
    monkeypatch.setattr(Backend, "open_device", open_unless_theirs)
    with attach(theirs, ours), Device.open() as device:
        assert (device.temperature(), len(refusals) > 3) == (30, True)


def test_macos_is_not_asked_to_detach_a_driver(monkeypatch):
    pretend(monkeypatch, "darwin")
    refuse(monkeypatch, "detach_kernel_driver", lambda _: AssertionError("this would enumerate the stick anew"))
    with attach(VirtualStick()):
        assert_a_stick_works()


def test_in_a_container_a_context_never_learns_of_new_devices(monkeypatch):
    enumerate_devices = Backend.enumerate_devices

    def as_at_first(self):
        if not hasattr(self, "first_list"):
            self.first_list = list(enumerate_devices(self))
        return self.first_list

    monkeypatch.setattr(Backend, "enumerate_devices", as_at_first)
    shorten(monkeypatch, "reappearance", "boot_rom", seconds=10)
    with attach(VirtualStick()):
        assert_a_stick_works()
        assert Device.names() == ["1.5-ma2480"]


def test_every_context_is_shut_down(monkeypatch):
    contexts, start = [], Backend.__init__
    with attach(VirtualStick()):
        monkeypatch.setattr(Backend, "__init__", lambda self, lib: contexts.append(self) or start(self, lib))
        assert_a_stick_works()
    assert contexts and all(context._finalize_called for context in contexts)


@pytest.mark.parametrize("product", [0xF63C, 0xF63D])
def test_a_camera_that_boots_from_flash_is_named(product, monkeypatch, capsys):
    shorten(monkeypatch, "discovery")
    camera = type("Camera", (VirtualStick,), {"product_id": product})()
    with attach(camera):
        assert (main(["devices"]), Device.names()) == (1, [])
        with pytest.raises(NoDeviceError, match=r"(?s)1\.5 is an OAK camera.*DepthAI"):
            Device.open()
    assert "OAK camera that has booted from its flash" in capsys.readouterr().out
    with attach(camera, VirtualStick()):
        assert_a_stick_works()
        with pytest.raises(NoDeviceError, match=r"^1\.5 is an OAK camera"):
            Device.open("1.5")


def test_windows_takes_the_boot_lock(monkeypatch):
    calls, is_free = [], threading.Event()

    def locking(descriptor, mode, size):
        calls.append(mode)
        if not is_free.is_set():
            raise PermissionError

    def boot_under_lock():
        with locks.one_boot_at_a_time():
            calls.append("boot")

    monkeypatch.setattr(locks, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "msvcrt", SimpleNamespace(locking=locking, LK_NBLCK="lock", LK_UNLCK="unlock"))
    monkeypatch.delattr(os, "O_NOFOLLOW")
    monkeypatch.setattr(DEADLINES, "boot_lock", 60)
    thread = threading.Thread(target=boot_under_lock)
    thread.start()
    wait_until(lambda: len(calls) > 1)
    assert "boot" not in calls
    is_free.set()
    thread.join()

    assert calls[-3:] == ["lock", "boot", "unlock"]
