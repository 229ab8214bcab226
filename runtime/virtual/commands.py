"""The commands that a host writes to the two monitors."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from ncc.runtime.virtual.record import ViolationError
from ncc.runtime.virtual.xlink import c_string

_DEVICE_COMMANDS = (
    "GET_THERMAL_STATS",
    "GET_CAPABILITIES",
    "GET_USED_MEMORY",
    "GET_DEVICE_ID",
    "WATCHDOG_PING",
    "SET_STDIO_REDIRECT",
    "SET_POWER_CONFIG",
    "RESET_POWER_CONFIG",
    "ENABLE_ASYNC_DMA",
)
_LARGEST_ARGUMENT = {"SET_STDIO_REDIRECT": 1, "SET_POWER_CONFIG": 4, "ENABLE_ASYNC_DMA": 1}

_GRAPH = struct.Struct("<II64s3I")
_FIFO = struct.Struct("<II64sI20sBB2x")
_SHORT = struct.Struct("<II")
_GRAPH_COMMANDS = (
    ("ALLOCATE", _GRAPH),
    ("DEALLOCATE", _GRAPH),
    ("TRIGGER", _GRAPH),
    ("VERIFY", _GRAPH),
    ("ALLOCATION_VERIFY", _GRAPH),
    ("BUFFER_ALLOCATE", _FIFO),
    ("BUFFER_DEALLOCATE", _SHORT),
    ("GET_TIMING_DATA", _SHORT),
    ("GET_DEBUG_DATA", _SHORT),
)


@dataclass
class Command:
    """One command, with only the fields that its kind uses filled in. `text` is its line in the record."""

    name: str
    text: str
    id: int = 0
    stream: str = ""
    executors: int = 0
    fifo_ids: tuple[int, int] = (0, 0)
    elements: int = 0
    descriptor: bytes = b""
    host_writes: bool = False


def read_device_command(packet: bytes) -> Command:
    if len(packet) != _SHORT.size:
        raise ViolationError(f"a device command of {len(packet)} bytes")
    number, argument = _SHORT.unpack(packet)
    if number >= len(_DEVICE_COMMANDS) or _DEVICE_COMMANDS[number] == "GET_DEVICE_ID":
        raise ViolationError(f"device command {number}, which no known host sends")
    name = _DEVICE_COMMANDS[number]
    if name not in _LARGEST_ARGUMENT:
        return Command(name, name)
    if argument > _LARGEST_ARGUMENT[name]:
        raise ViolationError(f"{name} with argument {argument}")
    return Command(name, f"{name} {argument}")


def read_graph_command(packet: bytes) -> Command:
    number = int.from_bytes(packet[:4], "little")
    if number >= len(_GRAPH_COMMANDS):
        raise ViolationError(f"graph command {number}, which no known host sends")
    name, layout = _GRAPH_COMMANDS[number]
    if len(packet) != layout.size:
        raise ViolationError(f"{name} has {len(packet)} bytes instead of {layout.size}")
    _, subject, *fields = layout.unpack(packet)
    text = f"{name} id={subject}"
    if name == "TRIGGER":
        _, input_id, output_id, _ = fields
        return Command(name, f"{text} in={input_id} out={output_id}", subject, fifo_ids=(input_id, output_id))
    if name == "BUFFER_ALLOCATE":
        stream, (elements, descriptor, reads, writes) = c_string(fields[0]), fields[1:]
        if (reads, writes) not in ((0, 1), (1, 0)):
            raise ViolationError(f"FIFO {subject} has read={reads} and write={writes}")
        text += f" stream={stream} elements={elements} read={reads} write={writes}"
        return Command(name, text, subject, stream, elements=elements, descriptor=descriptor, host_writes=bool(writes))
    if name in ("VERIFY", "ALLOCATE", "ALLOCATION_VERIFY"):
        stream, executors = c_string(fields[0]), fields[3]
        return Command(name, f"{text} stream={stream} executors={executors}", subject, stream, executors)
    return Command(name, text, subject)
