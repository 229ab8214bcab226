"""The host's end of XLink: named streams with flow control, over one pair of bulk endpoints.

A reader answers the device at once, and releases each packet as it arrives. The device therefore never waits for the
program that uses it, and no order of calls can deadlock. The first failure ends the link, and every wait.
"""

from __future__ import annotations

import itertools
import threading
import time
from array import array
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ncc.backends.myriad.format import align
from ncc.compiler.errors import DeviceError, InternalError, NccError, printable
from ncc.runtime.driver import Bytes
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
from ncc.runtime.usb.streams import Stream, StreamTable

_EVENT_IDS = 2**31
_MAX_REQUESTS = 4 * MAX_STREAMS * MAX_PACKETS  # more than a device that obeys flow control can cause
_DISCARD_BYTES = 16 * 1024
_READERS = 2
_RELIEF_SECONDS = 0.05

_Packet = bytes | Bytes
_Then = Callable[[int, int], None]  # gets the stream id and the flags of a response, in a reader thread


class Link:
    """Any thread may call it, but only one may read or close a given stream.

    The reader sends its own answers, since handing each to another thread would cost more than the transfer. A stick
    may take no data until its own has been read, so a second reader looks in now and then, and takes over if the first
    is held up in a write.
    """

    def __init__(self, pipe: Pipe, dialect: Dialect, on_failure: Callable[[], None]) -> None:
        self.name = pipe.name
        self._pipe = pipe
        self._dialect = dialect
        self._on_failure = on_failure
        self._failure: NccError | None = None

        self._state = threading.RLock()  # guards the sleepers, the table and the streams' windows
        self._sleepers: dict[threading.Lock, Callable[[], object]] = {}  # each waits for its lock to be released
        self._streams = StreamTable()
        self._event_ids = itertools.count(FIRST_EVENT_ID)
        self._requests: dict[int, tuple[Kind, _Then | None]] = {}  # ours that await a response

        self._outbox: deque[tuple[bytes, _Packet]] = deque()  # headers, each with its payload
        self._writing = threading.Lock()  # nothing may come between the two
        self._is_mute = False  # after a write has failed, or the reset

        self._reading = threading.Lock()
        self._is_done = threading.Event()
        self._readers = [
            threading.Thread(target=self._serve, name=f"ncc reader {self.name}", daemon=True) for _ in range(_READERS)
        ]
        for reader in self._readers:
            reader.start()

    @property
    def failure(self) -> NccError | None:
        """Why the link has ended. Each caller gets a copy, to raise with its own traceback."""
        return self._failure and type(self._failure)(self._failure.message, fix=self._failure.fix)

    def fail(self, error: NccError) -> NccError:
        """End the link, unless it has ended already, and return the error that did."""
        with self._state:
            is_first = self._failure is None
            self._failure = self._failure or error
            for alarm in self._sleepers if is_first else ():
                alarm.release()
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
        """The reader tests the condition, since waking this thread after every event would cost far more.

        It is not called again once it has held.
        """
        with self._state:
            if (holds := bool(condition())) or self._failure:
                return holds
            alarm = threading.Lock()
            alarm.acquire()
            self._sleepers[alarm] = condition
        alarm.acquire(timeout=min(seconds, threading.TIMEOUT_MAX))
        with self._state:
            return self._sleepers.pop(alarm, None) is None or bool(condition())

    def _wake_sleepers(self) -> None:
        with self._state:
            for alarm, condition in tuple(self._sleepers.items()):
                if not self._failure and condition():
                    del self._sleepers[alarm]
                    alarm.release()

    def ping(self, seconds: float) -> None:
        self._request(Kind.PING, seconds=seconds)

    def open(self, name: str, window_bytes: int) -> Stream:
        """Open our direction of a stream. The device allocates the window, and may refuse to."""
        window_bytes = align(window_bytes, WINDOW_MULTIPLE_BYTES)
        with self._state:
            stream = self._streams.named(name)
            if stream is None:
                raise RefusedError(f"stick {self.name} has no stream left", fix="close it and open it again")
            stream.window_bytes = window_bytes
            proposed_id = self._streams.pick_id(stream) if self._dialect.host_picks_ids else NO_STREAM

        def adopt(stream_id: int, flags: int) -> None:
            with self._state:
                if not flags & ACK:
                    self._shut(stream)
                elif not self._streams.adopt_id(stream, stream_id):
                    raise self.violation(f"it gave {name} the id {stream_id}, which is not free")

        self._request(Kind.CREATE_STREAM, proposed_id, window_bytes, name.encode(), then=adopt)
        if not stream.window_bytes:
            raise DeviceMemoryError(f"stick {self.name} is out of memory: it has no room for the stream {name}")
        return stream

    def write(self, stream: Stream, packet: _Packet, seconds: float) -> None:
        """Send a packet, first waiting up to `seconds` for the device to release enough of the earlier ones."""
        self._reserve(stream, packet, seconds)
        self._request(Kind.WRITE, stream.id, len(packet), payload=packet)

    def write_both(self, first: Stream, packet: _Packet, second: Stream, sequel: bytes, seconds: float) -> None:
        """Like two writes, but the reader starts the second, and nobody sleeps until the device has answered them."""
        self._reserve(first, packet, seconds)
        self._reserve(second, sequel, seconds)
        self._send(
            Kind.WRITE,
            first.id,
            len(packet),
            payload=packet,
            then=lambda *_: self._queue(Kind.WRITE, second.id, len(sequel), payload=sequel),
        )

    def read(self, stream: Stream, awaited: str, seconds: float) -> Bytes:
        self.wait(lambda: stream.packets, awaited, seconds)
        return stream.packets.popleft()

    def close(self, stream: Stream) -> None:
        self.wait(lambda: not stream.unreleased, f"it to release {stream.name}", DEADLINES.command)
        self._request(Kind.CLOSE_STREAM, stream.id, then=lambda *_: self._shut(stream))

    def reset(self) -> None:
        """Tell the stick to reboot, even over a failed link, and let go of it. It need not answer."""
        answers: list[object] = []
        header = self._register(Kind.RESET, 0, 0, b"", lambda *response: answers.append(response))
        with suppress(DeviceError), self._writing:
            self._is_mute = True
            self._pipe.write(header, DEADLINES.reset_response)
        self.holds_within(lambda: answers, DEADLINES.reset_response)
        self._is_done.set()
        self.fail(DeviceError(f"the device {self.name} is closed"))
        for reader in self._readers:
            reader.join()
        self._pipe.close()

    def _shut(self, stream: Stream) -> None:
        with self._state:
            stream.window_bytes = 0
            self._streams.forget_if_closed(stream)

    # Sending

    def _reserve(self, stream: Stream, packet: _Packet, seconds: float) -> None:
        self.wait(lambda: stream.reserve(len(packet)), f"room in {stream.name}", seconds)

    def _request(
        self,
        kind: Kind,
        stream_id: int = 0,
        size: int = 0,
        name: bytes = b"",
        *,
        payload: _Packet = b"",
        then: _Then | None = None,
        seconds: float | None = None,
    ) -> None:
        """Send a request, and wait for its response."""
        answers = []

        def note(answered_id: int, flags: int) -> None:
            if then:
                then(answered_id, flags)
            answers.append(flags)

        self._send(kind, stream_id, size, name, payload=payload, then=note)
        self.wait(lambda: answers, "it to answer", seconds or DEADLINES.response)

    def _send(self, kind: Kind, stream_id: int, size: int, name: bytes = b"", *, payload: _Packet, then: _Then) -> None:
        """Return only when the request is out, so that the time for its response does not run during a long write."""
        with self._writing:
            if error := self.failure:
                raise error
            self._queue(kind, stream_id, size, name, payload=payload, then=then)
            self._empty_outbox()
        self._flush()

    def _queue(
        self, kind: Kind, stream_id: int, size: int, name: bytes = b"", *, payload: _Packet, then: _Then | None = None
    ) -> None:
        self._outbox.append((self._register(kind, stream_id, size, name, then), payload))

    def _register(self, kind: Kind, stream_id: int, size: int, name: bytes, then: _Then | None) -> bytes:
        event_id = next(self._event_ids) % _EVENT_IDS
        self._requests[event_id] = kind, then
        return HEADER.pack(event_id, self._dialect.numbers[kind], name, stream_id, size, ACK)

    def _flush(self) -> None:
        """Whoever holds the lock instead will come here after releasing it."""
        while self._outbox and self._writing.acquire(False):
            try:
                self._empty_outbox()
            finally:
                self._writing.release()

    def _empty_outbox(self) -> None:
        outbox, write, seconds = self._outbox, self._pipe.write, DEADLINES.transfer
        try:
            while outbox:
                header, payload = outbox.popleft()
                if not self._is_mute:
                    write(header, seconds)
                    if payload:
                        write(payload, seconds)
        except DeviceError as error:
            self._is_mute = True
            self.fail(error)

    # Receiving

    def _serve(self) -> None:
        """Go on after a failure elsewhere, such as Ctrl-C: firmware that is stuck would not get to our reset."""
        while not self._is_done.is_set():
            if not self._reading.acquire(False):
                self._is_done.wait(_RELIEF_SECONDS)
                continue
            try:
                self._handle(*HEADER.unpack(self._receive(HEADER.size, may_idle=True)))
            except NccError as error:
                self._give_up(error)
            except Exception as error:
                self._give_up(InternalError(f"the reader of stick {self.name} ended with {error!r}"))
            finally:
                self._reading.release()
            self._flush()
            self._wake_sleepers()

    def _give_up(self, error: NccError) -> None:
        """Where the next event starts is no longer known, so throw away whatever comes."""
        self.fail(error)
        with suppress(DeviceError):
            while not self._is_done.is_set():
                self._pipe.read(_DISCARD_BYTES, DEADLINES.read_poll)
        self._is_done.wait()

    def _receive(self, size: int, may_idle: bool = False) -> Bytes:
        """Never ask for more than is due: such a read could wait for ever, or run into the next header."""
        data = self._pipe.read(min(size, MAX_TRANSFER_BYTES), DEADLINES.read_poll) if size else array("B")
        if len(data) == size:
            return data
        progress_at = time.monotonic()
        while len(data) < size:
            if self._is_done.is_set():
                raise DeviceError("the link is closed")
            if part := self._pipe.read(min(size - len(data), MAX_TRANSFER_BYTES), DEADLINES.read_poll):
                data += part
                progress_at = time.monotonic()
            elif (data or not may_idle) and time.monotonic() - progress_at > DEADLINES.transfer:
                raise stalled(self.name, "the rest of a packet", DEADLINES.transfer)
        return data

    def _handle(self, event_id: int, number: int, name: bytes, stream_id: int, size: int, flags: int) -> None:
        dialect = self._dialect
        if number >= len(dialect.requests):
            self._take_response(event_id, number, stream_id, flags)
            return
        if len(self._outbox) + len(self._requests) > _MAX_REQUESTS:
            raise self.violation("it floods the link with requests")
        kind = dialect.requests[number]
        if kind is Kind.WRITE:
            stream = self._stream_of(stream_id)
            self._take_packet(stream, size)
        elif kind is Kind.READ_REL or kind is Kind.READ_REL_SPEC:
            self._take_release(self._stream_of(stream_id), size)
        elif kind is Kind.CREATE_STREAM:
            stream_id = self._open_for_device(name.partition(b"\0")[0].decode("latin-1"), size)
        elif kind is Kind.CLOSE_STREAM:
            self._close_for_device(stream_id)
        elif kind is not Kind.PING:
            raise self.violation(f"it sent the request {kind.name}")
        self._outbox.append((HEADER.pack(event_id, number + dialect.response_offset, name, stream_id, size, ACK), b""))
        if kind is Kind.WRITE:
            self._queue(Kind.READ_REL, stream_id, size, payload=b"", then=lambda *_: self._deliver(stream))

    def _take_response(self, event_id: int, number: int, stream_id: int, flags: int) -> None:
        kind, then = self._requests.pop(event_id, (None, None))
        if kind is None or number != self._dialect.numbers[kind] + self._dialect.response_offset:
            raise self.violation(f"its event of type {number} answers no request")
        if not flags & ACK and not (kind is Kind.CREATE_STREAM and flags & SIZE_TOO_BIG):
            raise self.violation(f"it rejected {kind.name} with the flags {flags:#x}")
        if then:
            then(stream_id, flags)

    def _take_packet(self, stream: Stream, size: int) -> None:
        if size > stream.device_window_bytes or len(stream.arriving) + len(stream.packets) >= MAX_PACKETS:
            raise self.violation(f"its packet of {size:,} bytes overruns {printable(stream.name)}")
        stream.arriving.append(self._receive(size))

    def _deliver(self, stream: Stream) -> None:
        packet = stream.arriving.popleft()
        if stream.window_bytes and not self._failure:  # nobody reads what only the device has opened, as its console
            stream.deliver(packet)

    def _take_release(self, stream: Stream, size: int) -> None:
        with self._state:
            if size not in stream.unreleased:
                raise self.violation(f"it released {size:,} bytes of {printable(stream.name)} that it did not hold")
            stream.unreleased.remove(size)

    def _open_for_device(self, name: str, window_bytes: int) -> int:
        with self._state:
            stream = self._streams.named(name)
            if stream is None:
                raise self.violation(f"it opened more than {MAX_STREAMS} streams")
            stream.device_window_bytes = max(window_bytes, stream.device_window_bytes)
            return self._streams.pick_id(stream)

    def _close_for_device(self, stream_id: int) -> None:
        with self._state:
            if stream := self._streams.by_id.get(stream_id):  # one that it never wrote to may be gone already
                stream.device_window_bytes = 0
                self._streams.forget_if_closed(stream)

    def _stream_of(self, stream_id: int) -> Stream:
        stream = self._streams.by_id.get(stream_id)
        if stream is None:
            raise self.violation(f"it used stream {stream_id}, which is not open")
        return stream
