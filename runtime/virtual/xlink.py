"""The device's end of XLink: events, streams and flow control."""

from __future__ import annotations

import itertools
import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ncc.runtime.virtual.faults import Faults
from ncc.runtime.virtual.record import Record, ViolationError
from ncc.runtime.virtual.tasks import Scheduler, Task

_HEADER = struct.Struct("<iI64sIII")
_REQUESTS = {
    "A": ("WRITE", "READ", "READ_REL", "CREATE_STREAM", "CLOSE_STREAM", "PING", "RESET"),
    "B": ("WRITE", "READ", "READ_REL", "READ_REL_SPEC", "CREATE_STREAM", "CLOSE_STREAM", "PING", "RESET"),
}
_NO_STREAM = 0xDEADDEAD
_ACK = 0x01
_SIZE_TOO_BIG = 0x40
_MAX_STREAMS = 32
_MAX_PACKETS = 64
_MAX_EVENTS = 64
_MAX_TRANSFER_BYTES = 2**20
_LATE_RELEASE_S = 0.02


class Board(Protocol):
    """What the firmware needs of the stick that it runs on."""

    faults: Faults
    record: Record

    def transmit(self, transfer: bytes) -> None: ...

    def reach(self, phase: str) -> int:
        """Set off any failure that is due, and return the status of a refusal, or 0."""

    def reboot(self) -> None: ...


class _Event(NamedTuple):
    id: int
    type: int
    name: bytes
    stream: int
    size: int
    flags: int


@dataclass
class Stream:
    """A window of 0 is a direction that is not open."""

    name: str
    id: int
    host_window_bytes: int = 0
    device_window_bytes: int = 0
    unread: deque[bytes] = field(default_factory=deque)
    held_sizes: deque[int] = field(default_factory=deque)  # the host's packets that we have not released
    sent_sizes: deque[int] = field(default_factory=deque)  # ours that the host has not released


def c_string(field: bytes) -> str:
    if b"\0" not in field:
        raise ViolationError("a stream name has no terminating NUL")
    return field.partition(b"\0")[0].decode("latin-1")


class Link:
    def __init__(
        self,
        board: Board,
        scheduler: Scheduler,
        dialect: str,
        on_packet: Callable[[str, bytes], None],
        free_bytes: Callable[[], int],
    ) -> None:
        self._board = board
        self._scheduler = scheduler
        self._dialect = dialect
        self._on_packet = on_packet
        self._free_bytes = free_bytes
        self._kinds = _REQUESTS[dialect]
        self._response_offset = len(self._kinds) + 1
        self._event_ids = itertools.count(10)
        self._unanswered: dict[int, str] = {}
        self._last_stream_id = -1
        self._names: dict[int, str] = {}
        self._write: _Event | None = None  # the header whose payload is arriving
        self._payload = bytearray()
        self.streams: dict[str, Stream] = {}
        self.pinged = False

    # What the host sends

    def receive(self, transfer: bytes) -> None:
        if not 0 < len(transfer) <= _MAX_TRANSFER_BYTES:
            raise ViolationError(f"a transfer of {len(transfer)} bytes on the link")
        if self._write:
            self._receive_payload(self._write, transfer)
            return
        if len(transfer) != _HEADER.size:
            raise ViolationError(f"a transfer of {len(transfer)} bytes where a header of {_HEADER.size} is due")
        event = _Event(*_HEADER.unpack(transfer))
        if event.flags != _ACK:
            raise ViolationError(f"an event of type {event.type} has flags {event.flags:#x}")
        if event.type < len(self._kinds):
            self._serve(self._kinds[event.type], event)
        else:
            self._accept_response(event)

    def _serve(self, kind: str, event: _Event) -> None:
        if not self.pinged and kind != "PING" and kind != "RESET":
            raise ViolationError(f"{kind} before the first PING")
        match kind:
            case "WRITE":
                self._begin_write(event)
            case "READ_REL":
                self._take_release(event)
            case "CREATE_STREAM":
                self._open_for_host(event)
            case "CLOSE_STREAM":
                self._close_for_host(event)
            case "PING":
                self._note(kind)
                self.pinged = True
                self._respond(event)
            case "RESET":
                self._note(kind)
                if self._board.faults.answers_reset:
                    self._respond(event)
                self._board.reboot()
            case _:
                raise ViolationError(f"{kind} is never sent to a device")

    def _begin_write(self, event: _Event) -> None:
        stream = self._stream_of(event)
        if not event.size:
            raise ViolationError(f"an empty packet on {stream.name}")
        held_bytes = sum(stream.held_sizes)
        if held_bytes + event.size > stream.host_window_bytes or len(stream.held_sizes) == _MAX_PACKETS:
            raise ViolationError(
                f"a write of {event.size} bytes overruns {stream.name}, which holds {held_bytes} of its "
                f"{stream.host_window_bytes} bytes in {len(stream.held_sizes)} packets"
            )
        self._write = event

    def _receive_payload(self, event: _Event, transfer: bytes) -> None:
        self._payload += transfer
        if len(self._payload) > event.size:
            raise ViolationError(f"{len(self._payload)} bytes follow a header that announced {event.size}")
        if len(self._payload) == event.size:
            packet, self._write, self._payload = bytes(self._payload), None, bytearray()
            stream = self._stream_of(event)
            self._on_packet(stream.name, packet)
            stream.unread.append(packet)
            stream.held_sizes.append(event.size)
            self._respond(event)

    def _take_release(self, event: _Event) -> None:
        stream = self._stream_of(event)
        if not stream.sent_sizes or stream.sent_sizes[0] != event.size:
            raise ViolationError(f"a release of {event.size} bytes on {stream.name} is not of its oldest packet")
        stream.sent_sizes.popleft()
        self._respond(event)

    def _open_for_host(self, event: _Event) -> None:
        name = c_string(event.name)
        refused = self._note("CREATE_STREAM", f"{name} size={event.size}")
        if not event.size or event.size % 64:
            raise ViolationError(f"the size of {name} is {event.size}, which is no positive multiple of 64")
        if name in self.streams and self.streams[name].host_window_bytes:
            raise ViolationError(f"{name} is opened twice")
        if refused or event.size > self._free_bytes():
            self._send(event._replace(type=event.type + self._response_offset, name=b"stale", flags=_SIZE_TOO_BIG))
            return
        stream = self._adopt(name, event.stream if self._dialect == "B" else self._pick_id(name))
        stream.host_window_bytes = event.size
        self._send(event._replace(type=event.type + self._response_offset, stream=stream.id))

    def _close_for_host(self, event: _Event) -> None:
        stream = self._stream_of(event)
        self._note("CLOSE_STREAM", stream.name)
        if not stream.host_window_bytes:
            raise ViolationError(f"{stream.name} is closed without being open")
        if stream.held_sizes:
            raise ViolationError(f"{stream.name} is closed before the device has released its packets")
        stream.host_window_bytes = 0
        self._forget_if_closed(stream)
        self._respond(event)

    def _accept_response(self, event: _Event) -> None:
        request = self._unanswered.pop(event.id, None)
        if request is None or event.type != self._kinds.index(request.partition(" ")[0]) + self._response_offset:
            raise ViolationError(f"event {event.id} of type {event.type} answers no request")
        kind, _, name = request.partition(" ")
        if kind == "CREATE_STREAM":
            if c_string(event.name) != name:
                raise ViolationError(f"the answer to opening {name} names another stream")
            self._adopt(name, event.stream).device_window_bytes = event.size

    def _note(self, phase: str, detail: str = "") -> int:
        self._board.record.commands.append(f"{phase} {detail}".rstrip())
        return self._board.reach(phase)

    # What the firmware does

    def open(self, name: str, window_bytes: int) -> Task[None]:
        """Open the device's direction, unless it is open."""
        if name in self.streams and self.streams[name].device_window_bytes:
            return
        window_bytes += -window_bytes % 64
        event_id = self._request("CREATE_STREAM", _NO_STREAM, window_bytes, name)
        yield lambda: event_id not in self._unanswered
        if self.streams[name].device_window_bytes != window_bytes:
            raise ViolationError(f"the answer to opening {name} has another size")

    def read(self, name: str) -> Task[bytes]:
        yield lambda: name in self.streams and self.streams[name].unread
        return self.streams[name].unread.popleft()

    def release(self, name: str) -> None:
        """Release the oldest packet that the host wrote."""
        if self._board.faults.releases == "late":
            self._scheduler.start(self._release_late(self.streams[name]))
        else:
            self._release(self.streams[name])

    def write(self, name: str, packet: bytes) -> Task[None]:
        stream = self.streams[name]
        sent = stream.sent_sizes
        yield lambda: sum(sent) + len(packet) <= stream.device_window_bytes and len(sent) < _MAX_PACKETS
        sent.append(len(packet))
        self._request("WRITE", stream.id, len(packet))
        step = self._board.faults.transfer_bytes
        for start in range(0, len(packet), step):
            self._board.transmit(packet[start : start + step])

    def close(self, name: str) -> Task[None]:
        """Close the device's direction, if it is open, at the moment that the stick's quirks choose."""
        stream = self.streams.get(name)
        if stream is None or not stream.device_window_bytes:
            return
        if self._board.faults.closes_streams == "before_status":
            yield from self._close(stream, lambda: True)
        elif self._board.faults.closes_streams == "after_host":
            self._scheduler.start(self._close(stream, lambda: not stream.host_window_bytes))

    def _close(self, stream: Stream, is_due: Callable[[], bool]) -> Task[None]:
        yield lambda: is_due() and not stream.sent_sizes
        self._request("CLOSE_STREAM", stream.id, 0)
        stream.device_window_bytes = 0
        self._forget_if_closed(stream)

    def _release_late(self, stream: Stream) -> Task[None]:
        yield from self._scheduler.sleep(_LATE_RELEASE_S)
        self._release(stream)

    def _release(self, stream: Stream) -> None:
        self._request("READ_REL", stream.id, stream.held_sizes.popleft())

    # Events and the stream table

    def _request(self, kind: str, stream_id: int, size: int, name: str = "") -> int:
        if len(self._unanswered) >= 4 * _MAX_EVENTS:  # a burst of late releases alone can fill one queue
            raise ViolationError("the host leaves the device's requests unanswered")
        event_id = next(self._event_ids)
        self._unanswered[event_id] = f"{kind} {name}"
        self._send(_Event(event_id, self._kinds.index(kind), name.encode("latin-1"), stream_id, size, _ACK))
        return event_id

    def _respond(self, request: _Event) -> None:
        """Fields that a response does not define are filled with rubbish, as a host must not read them."""
        kind = self._kinds[request.type]
        stream = request.stream if kind in ("WRITE", "CLOSE_STREAM") else 0xA5A5A5A5
        size = request.size if kind == "WRITE" else 0xA5A5A5A5
        self._send(_Event(request.id, request.type + self._response_offset, b"\xa5" * 63, stream, size, _ACK))

    def _send(self, event: _Event) -> None:
        self._board.transmit(_HEADER.pack(*event))

    def _stream_of(self, event: _Event) -> Stream:
        if event.stream not in self._names:
            raise ViolationError(f"{self._kinds[event.type]} on stream {event.stream}, which is not open")
        return self.streams[self._names[event.stream]]

    def _pick_id(self, name: str) -> int:
        if name in self.streams:
            return self.streams[name].id
        self._last_stream_id = next(n for n in itertools.count(self._last_stream_id + 1) if n not in self._names)
        return self._last_stream_id

    def _adopt(self, name: str, stream_id: int) -> Stream:
        if stream_id == _NO_STREAM:
            raise ViolationError(f"the host picked no id for {name}")
        if self._names.setdefault(stream_id, name) != name:
            raise ViolationError(f"{name} is given the id of {self._names[stream_id]}")
        stream = self.streams.setdefault(name, Stream(name, stream_id))
        if stream.id != stream_id:
            raise ViolationError(f"{name} has id {stream.id} and is given id {stream_id}")
        if len(self.streams) > _MAX_STREAMS:
            raise ViolationError(f"more than {_MAX_STREAMS} streams are open")
        return stream

    def _forget_if_closed(self, stream: Stream) -> None:
        if not stream.host_window_bytes and not stream.device_window_bytes:
            del self.streams[stream.name], self._names[stream.id]
