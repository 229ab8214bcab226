"""Sticks, buses and builds of libusb that differ from ours in ways that `Faults` cannot express, and rare races."""

import subprocess
import sys
import threading
from concurrent.futures import wait

import pytest
import usb.backend.libusb1
from usb.core import USBError

from ncc.runtime import Device
from ncc.runtime.errors import DeviceBusyError, DeviceLostError, DeviceMemoryError, DeviceTimeoutError
from ncc.runtime.usb import boot, bus, graph, monitors, xlink
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.usb.events import DIALECT_B, HEADER, Kind
from ncc.runtime.virtual import Failure, Faults, VirtualStick
from tests.runtime.blobs import assert_relu_of_frames, frame, relu_blob
from tests.runtime.standin import attach
from tests.runtime.standin.server import Server
from tests.runtime.usb.deadlines import PATIENCE_S, hold_inferences, shorten, wait_until


def tap_the_link(monkeypatch, read, write):
    """Send the link's transfers through these, which get the pipe's own method as their first argument."""

    def tapped(pipe, *arguments, **keywords):
        own_read, own_write = pipe.read, pipe.write
        pipe.read, pipe.write = lambda *rest: read(own_read, *rest), lambda *rest: write(own_write, *rest)
        return xlink.Link(pipe, *arguments, **keywords)

    monkeypatch.setattr("ncc.runtime.usb.stick.Link", tapped)


def test_a_stick_that_takes_data_only_while_it_is_being_read(monkeypatch):
    is_read = threading.Semaphore(0)

    def read(own, *arguments):
        is_read.release()
        return own(*arguments)

    def write(own, *arguments):
        while is_read.acquire(blocking=False):
            pass
        assert is_read.acquire(timeout=PATIENCE_S), "the host stopped reading while it wrote"
        own(*arguments)

    tap_the_link(monkeypatch, read, write)
    monkeypatch.setattr(xlink, "_RELIEF_SECONDS", 0.001)
    monkeypatch.setattr(DEADLINES, "read_poll", 0.001)
    with attach(VirtualStick()), Device.open() as device:
        assert_relu_of_frames(device.load(relu_blob()).stream(map(frame, range(5))), 5)


def test_after_ctrl_c_the_host_reads_only_what_is_due_and_ends_with_the_reset(monkeypatch):
    sizes, writes = set(), []
    tap_the_link(
        monkeypatch,
        lambda own, size, seconds: sizes.add(size) or own(size, seconds),
        lambda own, data, seconds: writes.append(data) or own(data, seconds),
    )
    with attach(VirtualStick()), pytest.raises(KeyboardInterrupt), Device.open() as device:
        for number, _ in enumerate(device.load(relu_blob()).stream(map(frame, range(100)))):
            if number == 5:
                raise KeyboardInterrupt

    assert max(sizes) == HEADER.size
    assert HEADER.unpack(writes[-1])[1] == DIALECT_B.numbers[Kind.RESET]


def test_a_result_that_races_with_a_failure_never_goes_to_the_next_inference(monkeypatch):
    take_result = graph.Graph._take_result

    def racing(self, packet):
        """Another thread has ended the link, and has got as far as abandoning the oldest inference."""
        self._link._on_failure = lambda: self._oldest()(self._link.failure)
        self._link.fail(DeviceLostError("lost"))
        take_result(self, packet)

    monkeypatch.setattr(graph.Graph, "_take_result", racing)
    stick = VirtualStick()
    with attach(stick), hold_inferences(stick) as go_on, Device.open() as device:
        network = device.load(relu_blob())
        futures = [network.submit(frame(number)) for number in range(2)]
        wait_until(lambda: stick.record.phases["TRIGGER"] == 2)
        go_on()

        assert [str(future.exception(PATIENCE_S)) for future in futures] == ["lost", "lost"]


def test_several_networks_do_not_put_off_noticing_a_stall(monkeypatch):
    shorten(monkeypatch, "ping_period")
    with attach(VirtualStick(Faults(inference_s=600))), Device.open(timeout=0.2) as device:
        networks = [device.load(relu_blob()) for _ in range(3)]
        for future in wait([network.submit(frame(0)) for network in networks]).done:
            with pytest.raises(DeviceTimeoutError, match=r"waited 0\.2 s for the result"):
                future.result()


def test_a_console_that_nobody_asked_for_is_drained():
    stick, lines = VirtualStick(), []

    def chatter(link):
        yield from link.open("console", 64)
        for _ in range(100):
            yield from link.write("console", b"hello")
            lines.append(None)

    with attach(stick) as usb_bus, Device.open() as device:
        firmware = stick._firmware
        usb_bus._server.call(lambda: firmware.scheduler.start(chatter(firmware.link)))
        wait_until(lambda: len(lines) == 100 or stick.record.phases["RESET"])
        assert device.temperature() == 41.5


def test_out_of_memory_is_reported_by_a_stick_that_does_not_tell_its_use(monkeypatch):
    def used_bytes(self):
        raise self.link.fail(DeviceTimeoutError("no answer"))

    monkeypatch.setattr(monitors.Monitors, "used_bytes", used_bytes)
    faults = Faults((Failure("refuse", "ALLOCATION_VERIFY", status=10),), memory_bytes=10**7)
    with attach(VirtualStick(faults)), Device.open() as device, pytest.raises(DeviceMemoryError, match=r"10\.0 MB are"):
        device.load(relu_blob())


def test_a_stick_that_is_taken_as_it_boots_is_busy(monkeypatch):
    def pipe(stick, name):
        if stick.is_booted:
            raise DeviceBusyError("busy")
        return bus.Pipe(stick, name)

    monkeypatch.setattr(boot, "Pipe", pipe)
    shorten(monkeypatch, "reappearance")
    with attach(VirtualStick()), pytest.raises(DeviceBusyError):
        Device.open()


def test_a_boot_rom_that_comes_back_on_another_port_is_not_waited_for(monkeypatch):
    listings = Server.listings

    def moving(self):
        for stick, (number, product, bus_number, _, packet_bytes) in listings(self):
            yield stick, (number, product, bus_number, 1 + stick.enumeration, packet_bytes)

    monkeypatch.setattr(Server, "listings", moving)
    monkeypatch.setattr(DEADLINES, "boot_rom", 3600)
    with attach(VirtualStick()):
        with Device.open() as device:
            assert device.name == "1.1-ma2480"
        assert Device.names() == ["1.3-ma2480"]


def test_a_device_that_leaves_while_the_bus_is_listed_hides_no_other(monkeypatch):
    with attach(VirtualStick(), VirtualStick()):
        backend = type(usb.backend.libusb1.get_backend())
        describe = backend.get_device_descriptor

        def describe_or_fail(self, device):
            if describe(self, device).port_numbers == (5,):
                raise USBError("No such device")
            return describe(self, device)

        monkeypatch.setattr(backend, "get_device_descriptor", describe_or_fail)
        assert Device.names() == ["1.6-ma2480"]


def test_a_libusb_that_only_the_loader_can_find():
    script = """if True:
        import ctypes.util
        ctypes.util.find_library = lambda name: None
        from ncc.runtime import Device
        print(Device.names())"""
    with attach(VirtualStick()):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert done.stdout == "['1.5-ma2480']\n"
