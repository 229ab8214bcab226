"""Through real pyusb, the stand-in behaves as a USB bus does."""

import errno
import struct
import subprocess
import sys
import time

import pytest
import usb.core
import usb.util

from ncc.runtime.virtual import Failure, Faults, VirtualStick
from tests.runtime.standin import attach, commands, fake_firmware

PING = struct.pack("<iI64sIII", 10, 6, b"", 0, 0, 1)


def find(product):
    deadline = time.monotonic() + 30
    while (device := usb.core.find(idVendor=0x03E7, idProduct=product)) is None:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return device


def error_of(function, *arguments):
    with pytest.raises(usb.core.USBError) as caught:
        function(*arguments)
    return caught.value.errno


@pytest.mark.parametrize("separate_process", [False, True])
def test_a_stick_boots_and_comes_back_elsewhere(separate_process):
    stick = VirtualStick()
    with attach(stick, separate_process=separate_process):
        rom = find(0x2485)
        assert (rom.bus, rom.port_numbers, rom.product) == (1, (5,), "Virtual Myriad")
        rom.write(0x01, fake_firmware())
        booted = find(0xF63B)
        booted.write(0x01, PING)

        assert (booted.bus, booted.port_numbers) == (2, (1,))
        assert struct.unpack_from("<iI", booted.read(0x81, 84, 30_000)) == (10, 15)
        assert error_of(rom.write, 0x01, b"more") == errno.ENODEV
    assert commands(stick) == ["PING"]


def test_a_child_process_sees_the_sticks():
    script = "import usb.core; print([hex(device.idProduct) for device in usb.core.find(find_all=True)])"
    with attach(VirtualStick(), VirtualStick(myriad_x=False), VirtualStick(booted=True)):
        listing = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout

    assert listing == "['0x2485', '0x2150', '0xf63b']\n"
    assert usb.core.find() is None


def test_reads_follow_packets():
    with attach(VirtualStick(Faults(zero_length_packets="after_every_transfer"), booted=True)):
        device = find(0xF63B)
        device.write(0x01, PING)

        assert [len(device.read(0x81, 1024, 30_000)) for _ in range(2)] == [84, 0]
        assert error_of(device.read, 0x81, 10, 30_000) == errno.EOVERFLOW


def test_access_is_refused_as_the_system_refuses_it():
    with attach(VirtualStick(Faults(no_permission=True)), VirtualStick(booted=True)):
        assert error_of(find(0x2485).set_configuration) == errno.EACCES
        with pytest.raises(ValueError, match="langid"):
            _ = find(0x2485).product
        first, second = find(0xF63B), find(0xF63B)
        usb.util.claim_interface(first, 0)
        assert error_of(usb.util.claim_interface, second, 0) == errno.EBUSY
        usb.util.dispose_resources(first)
        usb.util.claim_interface(second, 0)


def test_a_stall_times_out_and_an_unplug_does_not():
    stick = VirtualStick(Faults((Failure("stall", "FIRMWARE"),)))
    with attach(stick) as bus:
        device = find(0x2485)

        assert error_of(device.write, 0x01, bytes(512), 10) == errno.ETIMEDOUT
        assert error_of(device.read, 0x81, 84, 10) == errno.ETIMEDOUT
        bus.unplug(stick)
        assert error_of(device.read, 0x81, 84, 0) == errno.ENODEV
        assert usb.core.find() is None


def test_a_violation_fails_the_test():
    with pytest.raises(AssertionError, match="configuration"), attach(VirtualStick(booted=True)):
        find(0xF63B).set_configuration()
