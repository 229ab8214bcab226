"""The host's end of XLink: named streams with flow control, over one pair of bulk endpoints.

A reader thread answers the device at once, and releases each packet as it arrives. The device therefore never waits
for the program that uses it, and no order of calls can deadlock. The first failure ends the link, and every wait.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ncc.compiler.errors import DeviceError, InternalError, NccError, printable
from ncc.runtime.errors import DeviceMemoryError, ProtocolError, RefusedError
from ncc.runtime.usb.bus import Pipe, stalled
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.usb.events import (
    ACK,
    FIRST_EVENT_ID,
    HEADER,
    MAX_PACKETS,
    MAX_STREAMS,
    MAX_TRANSFER_BYTES,
    NO_STREAM,
    SIZE_TOO_BIG,
    WINDOW_MULTIPLE_BYTES,
    Dialect,
    Kind,
)

_MAX_EVENT_ID = 2**31 - 1
_MAX_QUEUED_ANSWERS = 4 * MAX_STREAMS * MAX_PACKETS  # more than a device that obeys flow control can cause
_DISCARD_BYTES = 16 * 1024


class Stream:
    """A window is how many unreleased bytes a writer may have. One of 0 is a direction that is not open."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.id = NO_STREAM
        self.window_bytes = 0
        self.device_window_bytes = 0
        self.turn = threading.Lock()  # among our threads that write
        self.unreleased: deque[int] = deque()  # the sizes of our packets that the device holds
        self.arriving: deque[bytearray] = deque()  # the device's packets, until it confirms their release
        self.packets: deque[bytearray] = deque()
        self.deliver: Callable[[bytearray], None] = self.packets.append  # called in the reader thread


class _Event(NamedTuple):
    id: int
    type: int
    name: bytes
    stream: int
    size: int
    flags: int


class _Request:
    """One of ours. `then` runs in the reader thread if the device accepts it, before the next event is read."""

    def __init__(self, kind: Kind, then: Callable[[_Event], None] | None = None) -> None:
        self.kind = kind
        self.then = then
        self.flags: int | None = None


class Link:
    def __init__(self, pipe: Pipe, dialect: Dialect, on_failure: Callable[[], None]) -> None:
        self.name = pipe.name
        self._pipe = pipe
        self._dialect = dialect
        self._on_failure = on_failure
        self._failure: NccError | None = None
        self._is_stopping = False

        self._state = threading.RLock()  # guards what follows
        self._sleepers: dict[threading.Lock, Callable[[], object]] = {}  # each waits for its lock to be released
        self._streams: dict[str, Stream] = {}
        self._streams_by_id: dict[int, Stream] = {}
        self._last_stream_id = -1
        self._last_event_id = FIRST_EVENT_ID - 1
        self._requests: dict[int, _Request] = {}

        self._writing = threading.Lock()  # nothing may come between a header and its payload
        self._answers: deque[bytes] = deque()  # from the reader, which must not wait for a long write to end
        self._reader = threading.Thread(target=self._read_events, name=f"ncc reader {self.name}", daemon=True)
        self._reader.start()

    @property
    def failure(self) -> NccError | None:
        """Why the link has ended. Each caller gets a copy, to raise with its own traceback."""
        return self._failure and type(self._failure)(self._failure.message, fix=self._failure.fix)

    def fail(self, error: NccError) -> NccError:
        """End the link, unless it has ended already, and return the error that did."""
        with self._state:
            is_first = self._failure is None
            self._failure = self._failure or error
        self._wake_sleepers()
        if is_first:
            self._on_failure()
        return self.failure or error

    def violation(self, what: str) -> ProtocolError:
        fix = "replug it, and try another cable; check NCC_FIRMWARE if it is set"
        return ProtocolError(f"stick {self.name} broke the protocol: {what}", fix=fix)

    def wait(self, condition: Callable[[], object], awaited: str, seconds: float) -> None:
        """Wait for something that the device's events bring about. If it does not come, the link ends."""
        if not self.holds_within(condition, seconds):
            raise self.fail(stalled(self.name, awaited, seconds))

    def holds_within(self, condition: Callable[[], object], seconds: float) -> bool:
        """The reader tests the condition, since waking this thread after every event would cost far more."""
        with self._state:
            if (holds := bool(condition())) or self._failure:
                return holds
            alarm = threading.Lock()
            alarm.acquire()
            self._sleepers[alarm] = condition
        alarm.acquire(timeout=min(seconds, threading.TIMEOUT_MAX))
        with self._state:
            self._sleepers.pop(alarm, None)
            return bool(condition())

    def _wake_sleepers(self) -> None:
        with self._state:
            for alarm, condition in tuple(self._sleepers.items()):
                if self._failure or condition():
                    del self._sleepers[alarm]
                    alarm.release()

    def ping(self, seconds: float) -> None:
        self._await_response(self._send(_Request(Kind.PING)), seconds)

    def open(self, name: str, window_bytes: int) -> Stream:
        """Open our direction of a stream. The device allocates the window, and may refuse to."""
        window_bytes += -window_bytes % WINDOW_MULTIPLE_BYTES
        with self._state:
            if name not in self._streams and len(self._streams) >= MAX_STREAMS:
                raise RefusedError(f"stick {self.name} has no stream left", fix="close it and open it again")
            stream = self._streams.setdefault(name, Stream(name))
            stream.window_bytes = window_bytes
            proposed_id = self._assign_id(stream) if self._dialect.host_picks_ids else NO_STREAM
        request = _Request(Kind.CREATE_STREAM, lambda response: self._adopt_id(stream, response.stream))
        self._await_response(self._send(request, proposed_id, window_bytes, name.encode()))
        if request.flags != ACK:
            with self._state:
                stream.window_bytes = 0
                self._forget_if_closed(stream)
            raise DeviceMemoryError(f"stick {self.name} is out of memory: it has no room for the stream {name}")
        return stream

    def write(self, stream: Stream, packet: bytes | bytearray, seconds: float) -> None:
        """Send a packet, first waiting up to `seconds` for the device to release enough of the earlier ones."""
        self._await_response(self._send_packet(stream, packet, seconds))

    def ask(self, stream: Stream, packet: bytes, awaited: str, seconds: float) -> None:
        """Write, and wait in one sleep for the response and for a packet in reply, which is left for `read`."""
        request = self._send_packet(stream, packet, seconds)
        self.wait(lambda: stream.packets and request.flags is not None, awaited, seconds)

    def read(self, stream: Stream, awaited: str, seconds: float) -> bytearray:
        self.wait(lambda: stream.packets, awaited, seconds)
        return stream.packets.popleft()

    def close(self, stream: Stream) -> None:
        self.wait(lambda: not stream.unreleased, f"it to release {stream.name}", DEADLINES.command)
        self._await_response(self._send(_Request(Kind.CLOSE_STREAM), stream.id))
        with self._state:
            stream.window_bytes = 0
            self._forget_if_closed(stream)

    def reset(self) -> None:
        """Tell the stick to reboot, even over a failed link, and let go of it. It need not answer."""
        request = _Request(Kind.RESET)
        header = self._register(request, 0, 0)
        with suppress(DeviceError), self._writing:
            self._pipe.write(header, DEADLINES.reset_response)
        self.holds_within(lambda: request.flags is not None, DEADLINES.reset_response)
        self._is_stopping = True
        self.fail(DeviceError(f"the device {self.name} is closed"))
        self._reader.join()
        self._pipe.close()

    # Sending

    def _register(self, request: _Request, stream_id: int, size: int, name: bytes = b"") -> bytes:
        with self._state:
            self._last_event_id = event_id = self._last_event_id % _MAX_EVENT_ID + 1
            self._requests[event_id] = request
        return HEADER.pack(event_id, self._dialect.numbers[request.kind], name, stream_id, size, ACK)

    def _send(
        self, request: _Request, stream_id: int = 0, size: int = 0, name: bytes = b"", payload: bytes | bytearray = b""
    ) -> _Request:
        with self._writing:
            if self._failure:
                raise self.fail(self._failure)
            self._transmit_answers()
            self._transmit(self._register(request, stream_id, size, name))
            if payload:
                self._transmit(payload)
        self._flush_answers()
        return request

    def _send_packet(self, stream: Stream, packet: bytes | bytearray, seconds: float) -> _Request:
        held = stream.unreleased

        def has_room() -> bool:
            return sum(held) + len(packet) <= stream.window_bytes and len(held) < MAX_PACKETS

        with stream.turn:
            self.wait(has_room, f"room in {stream.name}", seconds)
            with self._state:
                held.append(len(packet))
            return self._send(_Request(Kind.WRITE), stream.id, len(packet), payload=packet)

    def _await_response(self, request: _Request, seconds: float | None = None) -> None:
        self.wait(lambda: request.flags is not None, "it to answer", seconds or DEADLINES.response)

    def _flush_answers(self) -> None:
        """Whoever holds the lock instead will come here after releasing it."""
        while self._answers and not self._failure and self._writing.acquire(blocking=False):
            try:
                self._transmit_answers()
            finally:
                self._writing.release()

    def _transmit_answers(self) -> None:
        while self._answers:
            self._transmit(self._answers.popleft())

    def _transmit(self, data: bytes | bytearray) -> None:
        try:
            self._pipe.write(data, DEADLINES.transfer)
        except DeviceError as error:
            raise self.fail(error) from None

    # Receiving

    def _read_events(self) -> None:
        try:
            while not self._failure:
                self._handle(_Event._make(HEADER.unpack(self._receive(HEADER.size, may_idle=True))))
                if self._answers:
                    self._flush_answers()
                self._wake_sleepers()
        except NccError as error:
            self.fail(error)
        except Exception as error:
            self.fail(InternalError(f"the reader of stick {self.name} ended with {error!r}"))
        with suppress(DeviceError):
            while not self._is_stopping:  # firmware that is stuck in a write would not get to our reset
                self._pipe.read(_DISCARD_BYTES, DEADLINES.read_poll)

    def _receive(self, size: int, may_idle: bool = False) -> bytearray:
        """Never ask for more than is due: such a read could wait for ever, or run into the next header."""
        data = self._pipe.read(min(size, MAX_TRANSFER_BYTES), DEADLINES.read_poll) if size else bytearray()
        if len(data) == size:
            return data
        progress_at = time.monotonic()
        while len(data) < size:
            if part := self._pipe.read(min(size - len(data), MAX_TRANSFER_BYTES), DEADLINES.read_poll):
                data += part
                progress_at = time.monotonic()
            elif self._failure:
                raise self.fail(self._failure)
            elif (data or not may_idle) and time.monotonic() - progress_at > DEADLINES.transfer:
                raise stalled(self.name, "the rest of a packet", DEADLINES.transfer)
        return data

    def _handle(self, event: _Event) -> None:
        if event.type >= len(self._dialect.requests):
            self._take_response(event)
            return
        if len(self._answers) > _MAX_QUEUED_ANSWERS:
            raise self.violation("it floods the link with requests")
        kind = self._dialect.requests[event.type]
        stream_id = event.stream
        if kind is Kind.WRITE:
            self._take_packet(event)
            return
        with self._state:
            if kind is Kind.READ_REL or kind is Kind.READ_REL_SPEC:
                self._take_release(event)
            elif kind is Kind.CREATE_STREAM:
                stream_id = self._open_for_device(event)
            elif kind is Kind.CLOSE_STREAM:
                self._close_for_device(event)
            elif kind is not Kind.PING:
                raise self.violation(f"it sent the request {kind.name}")
        self._answer(event, stream_id, event.name if kind is Kind.CREATE_STREAM else b"")

    def _answer(self, request: _Event, stream_id: int, name: bytes = b"") -> None:
        number = request.type + self._dialect.response_offset
        self._answers.append(HEADER.pack(request.id, number, name, stream_id, request.size, ACK))

    def _take_response(self, event: _Event) -> None:
        with self._state:
            request = self._requests.pop(event.id, None)
        if request is None or event.type != self._dialect.numbers[request.kind] + self._dialect.response_offset:
            raise self.violation(f"its event of type {event.type} answers no request")
        if event.flags & ACK:
            if request.then:
                request.then(event)
            request.flags = ACK
        elif request.kind is Kind.CREATE_STREAM and event.flags & SIZE_TOO_BIG:
            request.flags = SIZE_TOO_BIG
        else:
            raise self.violation(f"it rejected {request.kind.name} with the flags {event.flags:#x}")

    def _take_packet(self, event: _Event) -> None:
        stream = self._stream_of(event)
        if event.size > stream.device_window_bytes or len(stream.arriving) + len(stream.packets) >= MAX_PACKETS:
            raise self.violation(f"its packet of {event.size:,} bytes overruns {printable(stream.name)}")
        stream.arriving.append(self._receive(event.size))
        self._answer(event, event.stream)
        release = _Request(Kind.READ_REL, lambda _: stream.deliver(stream.arriving.popleft()))
        self._answers.append(self._register(release, event.stream, event.size))

    def _take_release(self, event: _Event) -> None:
        stream = self._stream_of(event)
        if event.size not in stream.unreleased:
            raise self.violation(f"it released {event.size:,} bytes of {printable(stream.name)} that it did not hold")
        stream.unreleased.remove(event.size)

    # The table of streams

    def _open_for_device(self, event: _Event) -> int:
        name = event.name.partition(b"\0")[0].decode("latin-1")
        if name not in self._streams and len(self._streams) >= MAX_STREAMS:
            raise self.violation(f"it opened more than {MAX_STREAMS} streams")
        stream = self._streams.setdefault(name, Stream(name))
        stream.device_window_bytes = max(event.size, stream.device_window_bytes)
        return self._assign_id(stream)

    def _close_for_device(self, event: _Event) -> None:
        if stream := self._streams_by_id.get(event.stream):  # one that it never wrote to may be gone already
            stream.device_window_bytes = 0
            self._forget_if_closed(stream)

    def _stream_of(self, event: _Event) -> Stream:
        stream = self._streams_by_id.get(event.stream)
        if stream is None:
            raise self.violation(f"it used stream {event.stream}, which is not open")
        return stream

    def _assign_id(self, stream: Stream) -> int:
        if stream.id == NO_STREAM:
            candidates = itertools.count(self._last_stream_id + 1)
            self._last_stream_id = next(number for number in candidates if number not in self._streams_by_id)
            self._adopt_id(stream, self._last_stream_id)
        return stream.id

    def _adopt_id(self, stream: Stream, stream_id: int) -> None:
        with self._state:
            is_ours = stream_id != NO_STREAM and self._streams_by_id.setdefault(stream_id, stream) is stream
        if not is_ours:
            raise self.violation(f"it gave {stream.name} the id {stream_id}, which is not free")
        stream.id = stream_id

    def _forget_if_closed(self, stream: Stream) -> None:
        if not stream.window_bytes and not stream.device_window_bytes:
            self._streams.pop(stream.name, None)
            self._streams_by_id = {key: other for key, other in self._streams_by_id.items() if other is not stream}
