"""XLink's streams, and the table of their names and ids."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable

from ncc.runtime.driver import Bytes
from ncc.runtime.usb.events import MAX_PACKETS, MAX_STREAMS, NO_STREAM


class Stream:
    """A window is how many unreleased bytes a writer may have. One of 0 is a direction that is not open."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.id = NO_STREAM
        self.window_bytes = 0
        self.device_window_bytes = 0
        self.unreleased: deque[int] = deque()  # the sizes of our packets that the device holds
        self.arriving: deque[Bytes] = deque()  # the device's packets, until it confirms their release
        self.packets: deque[Bytes] = deque()
        self.deliver: Callable[[Bytes], None] = self.packets.append  # called in a reader thread

    def reserve(self, size_bytes: int) -> bool:
        """Count a packet as sent, if the device has room for it."""
        has_room = sum(self.unreleased) + size_bytes <= self.window_bytes and len(self.unreleased) < MAX_PACKETS
        if has_room:
            self.unreleased.append(size_bytes)
        return has_room


class StreamTable:
    """Either end may be the first to open a name. The caller keeps two threads from changing it at once."""

    def __init__(self) -> None:
        self.by_id: dict[int, Stream] = {}
        self._by_name: dict[str, Stream] = {}
        self._last_id = -1

    def named(self, name: str) -> Stream | None:
        """Find or add a stream, unless the table is full."""
        if name not in self._by_name and len(self._by_name) < MAX_STREAMS:
            self._by_name[name] = Stream(name)
        return self._by_name.get(name)

    def pick_id(self, stream: Stream) -> int:
        if stream.id == NO_STREAM:
            self._last_id = next(number for number in itertools.count(self._last_id + 1) if number not in self.by_id)
            self.adopt_id(stream, self._last_id)
        return stream.id

    def adopt_id(self, stream: Stream, stream_id: int) -> bool:
        """Return whether the id was free for this stream."""
        is_free = stream_id != NO_STREAM and self.by_id.setdefault(stream_id, stream) is stream
        if is_free:
            stream.id = stream_id
        return is_free

    def forget_if_closed(self, stream: Stream) -> None:
        if not stream.window_bytes and not stream.device_window_bytes:
            self._by_name.pop(stream.name, None)
            self.by_id = {key: other for key, other in self.by_id.items() if other is not stream}
