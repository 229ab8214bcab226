"""The commands on the two monitor streams, and their replies, as they are on the wire."""

from __future__ import annotations

import struct
from enum import IntEnum

DEVICE_MONITOR = "deviceMonitor", 2048  # each stream's name, and the window that the host opens
GRAPH_MONITOR = "graphMonitor", 4096
OUTPUT_WINDOW_BYTES = 64  # the host opens an output FIFO's stream too, and never writes to it
STOP_WORD = bytes.fromhex("adde0000")

SHORT_COMMAND = struct.Struct("<II")  # type, argument
GRAPH_COMMAND = struct.Struct("<II64s3I")  # type, graph id, stream name, input FIFO, output FIFO, executors
FIFO_COMMAND = struct.Struct("<II64sI20s??2x")  # type, FIFO id, stream name, elements, descriptor, reads, writes

WORD = struct.Struct("<I")
DESCRIPTOR = struct.Struct("<16xI")  # four dims that only the firmware understands, then the size in bytes
THERMAL = struct.Struct("<2f")  # the throttling level and the first of 25 temperatures
CAPABILITIES = struct.Struct("<4I")  # versions follow


class DeviceCommand(IntEnum):
    GET_THERMAL_STATS = 0
    GET_CAPABILITIES = 1
    GET_USED_MEMORY = 2
    WATCHDOG_PING = 4
    SET_POWER_CONFIG = 6
    ENABLE_ASYNC_DMA = 8


class GraphCommand(IntEnum):
    ALLOCATE = 0
    DEALLOCATE = 1
    TRIGGER = 2
    VERIFY = 3
    ALLOCATION_VERIFY = 4
    BUFFER_ALLOCATE = 5
    BUFFER_DEALLOCATE = 6
    GET_TIMING_DATA = 7


class Status(IntEnum):
    SUCCESS = 0
    NULL_PARAM = 1
    MASK_NOTCONTINUOUS = 2
    UNSUPPORTED_NETWORK_ELEMENT = 3
    INVALID_HANDLE = 4
    OUT_OF_RESOURCES = 5
    NOT_IMPLEMENTED = 6
    SHAVES_SLICES_MISMATCH = 7
    TIMEOUT = 8
    INTERNAL_ERROR = 9
    OUT_OF_MEMORY = 10


def status_name(status: int) -> str:
    return f"status {status}, {Status(status).name}" if status < len(Status) else f"status {status}"
