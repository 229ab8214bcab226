"""The stick itself, driven by a scripted host that is written from the protocol's tables."""

import hashlib
import itertools
import struct
import time
from collections import defaultdict, deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncc.runtime.virtual import Failure, Faults, VirtualStick
from ncc.runtime.virtual.rom import Image, read_image
from tests.runtime.standin import fake_firmware

HEADER = struct.Struct("<iI64sIII")
EVENTS = {
    "A": {"WRITE": (0, 8), "REL": (2, 10), "CREATE": (3, 11), "CLOSE": (4, 12), "PING": (5, 13), "RESET": (6, 14)},
    "B": {"WRITE": (0, 9), "REL": (2, 11), "CREATE": (4, 13), "CLOSE": (5, 14), "PING": (6, 15), "RESET": (7, 16)},
}


def relu_blob(scratch_bytes=0):
    """One Relu from FP16 [1, 3, 4, 5], word for word as Intel's compiler writes it."""

    def words(*values):
        return struct.pack(f"<{len(values)}I", *values)

    def tensor(strides_offset):
        return words(0, 0x4321, 4, 3, 0, 3, strides_offset)

    preamble = b"\x7felf".ljust(16, b"\0") + bytes.fromhex("0100020002000000").ljust(24, b"\0") + words(0x1A0, 0, 0)
    sections = [
        preamble + words(9709, 512, 6, 0, 1, 1, 1, 120, 120, 1, scratch_bytes, 9, 7, 0, 1, 0, 192, 256, 320, 448),
        words(0, 0, 16) + b"in0".ljust(16, b"\0") + tensor(16),
        words(0, 0, 16) + b"out".ljust(16, b"\0") + tensor(32),
        words(120, 6, 2, 12, 0, 0) + tensor(16) + words(1, 0, 120, 0) + tensor(32) + words(2, 0, 120, 0, 6, 0x7F83FF19),
        words(5, 4, 3, 1, 2, 10, 40, 120, 2, 10, 40, 120),
    ]
    return b"".join(section + bytes(-len(section) % 64) for section in sections)


class Host:
    def __init__(self, stick, dialect="B"):
        self.stick, self.dialect, self.events = stick, dialect, EVENTS[dialect]
        self.ids = {}
        self.new_ids = itertools.count()
        self.inbox = defaultdict(deque)
        self.flags = None
        stick.write(fake_firmware(dialect))

    def id_of(self, name):
        if name not in self.ids:
            self.ids[name] = next(n for n in self.new_ids if n not in self.ids.values())
        return self.ids[name]

    def request(self, kind, stream=0, size=0, name="", payload=None):
        self.stick.write(HEADER.pack(1, self.events[kind][0], name.encode(), stream, size, 1))
        if payload and self.stick.is_booted:
            self.stick.write(payload)
        self.answer()

    def answer(self):
        requests = {request: (kind, response) for kind, (request, response) in self.events.items()}
        while self.stick.outgoing and self.stick.is_booted:
            event_id, number, name, stream, size, flags = HEADER.unpack(self.stick.outgoing.popleft())
            if number not in requests:
                self.flags = flags
                if number == self.events["CREATE"][1] and flags == 1:
                    self.ids[name.rstrip(b"\0").decode()] = stream
                continue
            kind, response = requests[number]
            if kind == "WRITE":
                self.inbox[stream].append(self.stick.outgoing.popleft())
            if kind == "CREATE":
                stream = self.id_of(name.rstrip(b"\0").decode())
            self.stick.write(HEADER.pack(event_id, response, name, stream, size, 1))

    def create(self, name, size):
        self.request("CREATE", self.id_of(name) if self.dialect == "B" else 0xDEADDEAD, size, name)

    def write(self, name, packet):
        self.request("WRITE", self.ids[name], len(packet), payload=packet)

    def read(self, name):
        packet = self.inbox[self.ids[name]].popleft()
        self.request("REL", self.ids[name], len(packet))
        return packet

    def status(self):
        return int.from_bytes(self.read("graphMonitor"), "little")

    def command(self, number, executors=2):
        self.write("graphMonitor", struct.pack("<II64s3I", number, 0, b"graphBuffer0", 0, 1, executors))

    def query(self, number):
        self.write("deviceMonitor", struct.pack("<II", number, 0))
        return self.read("deviceMonitor")

    def open(self):
        self.request("PING")
        self.create("deviceMonitor", 2048)
        self.create("graphMonitor", 4096)
        return self

    def verify(self, blob, executors=2):
        self.create("graphBuffer0", 512)
        self.command(3, executors)
        self.write("graphBuffer0", blob[:132])

    def load(self, blob):
        """Return the first status that is not 0."""
        self.verify(blob)
        if status := self.status():
            return status
        self.command(0)
        self.write("graphBuffer0", blob)
        descriptors = [self.read("graphBuffer0") for _ in range(3)]
        if status := self.status():
            return status
        self.command(4)
        if status := self.status():
            return status
        for fifo, size in enumerate((256, 64)):
            self.create(f"FIFO{fifo}", size)
            command = struct.pack("<II64sI20sBB2x", 5, fifo, b"FIFO%d" % fifo, 2, descriptors[fifo], fifo, 1 - fifo)
            self.write("graphMonitor", command)
            assert self.status() == 0
        return 0

    def trigger(self, tensor=bytes(120)):
        self.write("FIFO0", tensor)
        self.command(2)
        assert self.status() == 0


@pytest.mark.parametrize("dialect", ["A", "B"])
@pytest.mark.parametrize("opens", ["at_ping", "at_boot", "reversed", "late"])
def test_a_session_computes_the_blob(dialect, opens):
    stick = VirtualStick(Faults(opens_streams=opens))
    host = Host(stick, dialect).open()
    values = np.arange(-30, 30, dtype=np.float16)

    assert host.load(relu_blob()) == 0
    host.trigger(values.tobytes())

    assert host.read("FIFO1") == np.maximum(values, 0).tobytes()
    host.request("RESET")
    assert not stick.is_booted
    assert stick.record.violations == []


def test_results_wait_for_releases():
    host = Host(VirtualStick(Faults(tight_streams=True))).open()
    host.load(relu_blob())
    host.trigger()
    host.trigger()
    waiting = host.inbox[host.ids["FIFO1"]]

    assert len(waiting) == 1
    host.read("FIFO1")
    assert len(waiting) == 1


def test_memory_is_the_streams_the_scratch_of_each_executor_and_the_output_fifo():
    host = Host(VirtualStick()).open()
    host.load(relu_blob(scratch_bytes=6400))

    assert struct.unpack("<I", host.query(2)) == (2048 + 4096 + 512 + 2 * 6400 + 256 + 64 + 2 * 120,)


def test_what_does_not_fit_is_refused():
    host = Host(VirtualStick(Faults(memory_bytes=20_000))).open()

    assert host.load(relu_blob(scratch_bytes=8000)) == 10
    host.create("graphBuffer1", 64_000)
    assert host.flags == 0x40


@pytest.mark.parametrize("offset", [60, 324], ids=["version", "stage type"])
def test_a_bad_blob_is_refused(offset):
    blob = bytearray(relu_blob())
    blob[offset] = 250

    assert Host(VirtualStick()).open().load(bytes(blob)) == 3


def test_the_watchdog_reboots_a_stick_that_is_not_pinged(monkeypatch):
    stick = VirtualStick(Faults(watchdog_s=100))
    host = Host(stick).open()
    start = time.monotonic()

    def advance_to(seconds):
        monkeypatch.setattr(time, "monotonic", lambda: start + seconds)
        stick.advance()

    advance_to(90)
    host.write("deviceMonitor", struct.pack("<II", 4, 0))
    advance_to(180)
    assert stick.is_booted
    advance_to(200)
    assert (stick.is_booted, stick.record.watchdog_reboots) == (False, 1)


def test_a_hung_stick_answers_the_link_and_no_command():
    host = Host(VirtualStick(Faults((Failure("hang", "VERIFY"),)))).open()

    host.verify(relu_blob())

    assert not host.inbox
    host.request("RESET")
    assert not host.stick.is_booted


def test_a_ping_in_dialect_b_resets_a_stick_of_dialect_a():
    stick = VirtualStick(booted=True, dialect="A")

    stick.write(HEADER.pack(1, 6, b"", 0, 0, 1))

    assert (stick.is_booted, stick.record.violations) == (False, [])


def test_an_image_that_fills_its_last_packet_needs_an_empty_one():
    stick = VirtualStick()

    stick.write(fake_firmware(size_bytes=1024))
    assert not stick.is_booted
    stick.write(b"")
    assert stick.is_booted


def test_patches_count_only_in_their_places():
    plain = fake_firmware()
    watchdog, ddr = bytes.fromhex("980000208001"), bytes.fromhex("98000c207003")

    patched = read_image(plain[:100] + ddr + plain[100:-8] + watchdog + plain[-8:])
    misplaced = read_image(plain[:99] + ddr + plain[99:] + watchdog)

    assert patched == Image(hashlib.sha256(plain).hexdigest(), watchdog=1, ddr_type=3, dialect="B")
    assert (misplaced.watchdog, misplaced.ddr_type) == (None, None)


def short_command(number, subject=0):
    return struct.pack("<II", number, subject)


VIOLATIONS = {
    "a transfer of 0 bytes": lambda host: host.stick.write(b""),
    "where a header": lambda host: host.stick.write(bytes(92)),
    "has flags": lambda host: host.stick.write(HEADER.pack(1, 6, b"", 0, 0, 0)),
    "answers no request": lambda host: host.stick.write(HEADER.pack(999, 9, b"", 0, 0, 1)),
    "that announced": lambda host: host.request("WRITE", host.ids["deviceMonitor"], 8, payload=bytes(84)),
    "overruns FIFO0": lambda host: [host.write("FIFO0", bytes(120)) for _ in range(3)],
    "which is not open": lambda host: host.request("WRITE", 31, 8),
    "not of its oldest packet": lambda host: host.request("REL", host.ids["FIFO1"], 120),
    "multiple of 64": lambda host: host.create("FIFO2", 100),
    "opened twice": lambda host: host.create("FIFO0", 64),
    "is given the id of": lambda host: host.request("CREATE", host.ids["FIFO0"], 64, "FIFO2"),
    "before the device has released": lambda host: host.request("CLOSE", host.ids["graphBuffer0"]),
    "does not follow an input": lambda host: host.command(2),
    "before the status": lambda host: [host.write("graphMonitor", short_command(7)) for _ in range(2)],
    "before the last reply": lambda host: [host.write("deviceMonitor", short_command(1)) for _ in range(2)],
    "without the stop word": lambda host: host.write("graphMonitor", short_command(6)),
    "results outstanding": lambda host: [host.trigger(), host.write("graphMonitor", short_command(6, 1))],
    "does not exist": lambda host: host.write("graphMonitor", short_command(7, 5)),
    "used a second time": lambda host: host.command(3),
    "configuration of a booted stick": lambda host: host.stick.set_configuration(),
}


@pytest.mark.parametrize("message", VIOLATIONS)
def test_a_violation_is_recorded_and_reboots_the_stick(message):
    host = Host(VirtualStick()).open()
    host.load(relu_blob())

    VIOLATIONS[message](host)

    (violation,) = host.stick.record.violations
    assert message in violation
    assert not host.stick.is_booted


def test_executors_must_fit_the_chip():
    host = Host(VirtualStick()).open()

    host.verify(relu_blob(), executors=3)

    assert host.stick.record.violations == ["3 executors of 7 SHAVEs and 9 slices"]


@given(st.lists(st.tuples(st.integers(0, 17), st.integers(0, 5), st.sampled_from([0, 4, 8, 64, 84, 100])), max_size=8))
def test_any_event_is_answered_or_is_a_violation(events):
    host = Host(VirtualStick()).open()
    host.load(relu_blob())
    stick = host.stick

    for number, stream, size in events:
        stick.outgoing.clear()
        stick.write(HEADER.pack(1, number, b"FIFO%d" % stream, stream, size, 1))
        if number == 0 and stick.is_booted:
            stick.write(struct.pack("<I", stream).ljust(size, b"\0"))
        assert stick.outgoing or stick.record.violations
        if not stick.is_booted:
            break
