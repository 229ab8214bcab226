"""Attach virtual sticks to any process through a stand-in for libusb.

    stick = VirtualStick(Faults(answers_reset=False))
    with attach(stick) as bus:
        with Device.open() as device:        # real pyusb, in this process
            ...
        subprocess.run(["ncc", "devices"])   # children inherit the bus, Intel's library included
        bus.unplug(stick)
    assert commands(stick) == transcript()

`attach()` with no stick is an empty bus. Stick n is `1.{5 + n}` as a boot ROM and `2.{1 + n}` once booted.
Once the stand-in is loaded, pyusb keeps it for the life of the process, and sees an empty bus outside `attach`.
"""

import atexit
import functools
import os
import pickle
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest
import usb.backend.libusb1

from tests.runtime.standin.server import Server

HERE = Path(__file__).parent
DDR_MARKERS = {"A": "ba78e90070", "B": "bad0e90070"}


class Bus:
    def __init__(self, server):
        self._server = server

    def unplug(self, stick):
        self._server.call(stick.unplug)


@contextmanager
def attach(*sticks, firmware=None, separate_process=False, allow_violations=False):
    """Put `sticks` on the bus of this process and its children, and fail at the end if a host broke the protocol.

    NCC_FIRMWARE names a file that holds `firmware`, by default `fake_firmware()`.
    With `separate_process`, the sticks cost this process no CPU time, their records arrive only at the end, and they
    can be unplugged only by a `Failure`.
    """
    library = _load_library()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ncc-bus-")))
        (folder / "firmware.mvcmd").write_bytes(fake_firmware() if firmware is None else firmware)
        environment = {
            "NCC_STANDIN_SOCKET": str(folder / "socket"),
            "NCC_FIRMWARE": str(folder / "firmware.mvcmd"),
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(library.parent), os.getenv("LD_LIBRARY_PATH")])),
        }
        if separate_process:
            server = stack.enter_context(_server_process(environment["NCC_STANDIN_SOCKET"], sticks))
        else:
            server = Server(environment["NCC_STANDIN_SOCKET"], sticks)
            stack.callback(server.stop)
        stack.enter_context(mock.patch.dict(os.environ, environment))
        try:
            yield Bus(server)
        finally:
            stack.close()
            violations = [violation for stick in sticks for violation in stick.record.violations]
            assert allow_violations or not violations, f"the host broke the protocol: {violations}"


def fake_firmware(dialect="B", size_bytes=3000):
    """Noise with a place for each patch. The stick speaks the dialect of the releases that have its DDR marker."""
    noise = random.Random(0).randbytes(size_bytes - 13)
    return noise[:100] + bytes.fromhex(DDR_MARKERS[dialect]) + noise[100:] + b"\xa4" + bytes(7)


def commands(stick):
    """What the host has sent, in order, without the watchdog pings, whose places depend on the clock."""
    return [command for command in stick.record.commands if command != "WATCHDOG_PING"]


def transcript(blob_bytes=512):
    """The `commands` of the session in transcript.txt. Only the blob's size may differ from one compiler to another."""
    lines = (HERE / "transcript.txt").read_text().replace("size=512", f"size={blob_bytes}").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


@functools.cache
def _load_library():
    compiler = shutil.which("cc")
    if sys.platform != "linux" or not compiler:
        pytest.skip("the stand-in for libusb needs Linux and a C compiler")
    folder = Path(tempfile.mkdtemp(prefix="ncc-libusb-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    library = folder / "libusb-1.0.so.0"
    flags = ["-shared", "-fPIC", "-O1", "-pthread", f"-Wl,-soname,{library.name}"]
    subprocess.run([compiler, *flags, "-o", library, HERE / "libusb.c"], check=True)
    (folder / "libusb-1.0.so").symlink_to(library)  # how ctypes finds it where the system has no libusb

    # pyusb frees its objects through whichever library it loaded last, so the system's one must not come back.
    usb.backend.libusb1._lib_object = None
    assert usb.backend.libusb1.get_backend(find_library=lambda _: str(library))
    return library


@contextmanager
def _server_process(path, sticks):
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        pickle.dump((path, sticks), child.stdin)
        child.stdin.flush()
        assert child.stdout.readline(), "the server of the virtual sticks did not start"
        try:
            yield None
        finally:
            child.stdin.close()
            for stick, record in zip(sticks, pickle.load(child.stdout)):
                stick.record = record
