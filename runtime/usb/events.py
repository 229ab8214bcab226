"""XLink's events as they are on the wire."""

from __future__ import annotations

import struct
from enum import IntEnum, auto

HEADER = struct.Struct("<iI64sIII")  # id, type, stream name, stream id, size, flags
ACK = 0x01
SIZE_TOO_BIG = 0x40
NO_STREAM = 0xDEADDEAD

FIRST_EVENT_ID = 10
WINDOW_MULTIPLE_BYTES = 64
MAX_STREAMS = 32
MAX_PACKETS = 64  # unreleased, on one stream
MAX_TRANSFER_BYTES = 2**20


class Kind(IntEnum):
    """In the order of their numbers, which a `Dialect` gives."""

    WRITE = auto()
    READ = auto()
    READ_REL = auto()
    READ_REL_SPEC = auto()
    CREATE_STREAM = auto()
    CLOSE_STREAM = auto()
    PING = auto()
    RESET = auto()


class Dialect:
    """A numbering of the events: the requests count from 0, and after a gap of one the responses follow."""

    def __init__(self, name: str, requests: tuple[Kind, ...], host_picks_ids: bool) -> None:
        self.name = name
        self.requests = requests
        self.numbers = {kind: number for number, kind in enumerate(requests)}
        self.response_offset = len(requests) + 1
        self.host_picks_ids = host_picks_ids  # for the streams that the host opens


DIALECT_A = Dialect("A", tuple(kind for kind in Kind if kind is not Kind.READ_REL_SPEC), host_picks_ids=False)
DIALECT_B = Dialect("B", tuple(Kind), host_picks_ids=True)
