"""A booted stick: the link, the device monitor and the watchdog, from boot to reset."""

from __future__ import annotations

import struct
import time

from ncc.runtime.virtual import graphs
from ncc.runtime.virtual.commands import read_device_command, read_graph_command
from ncc.runtime.virtual.record import ViolationError
from ncc.runtime.virtual.tasks import Scheduler, Task
from ncc.runtime.virtual.xlink import Board, Link

_MONITOR = "deviceMonitor"
_MONITOR_WINDOW_BYTES = 1024


class Firmware:
    def __init__(self, board: Board, submit: graphs.Submit, dialect: str, myriad_x: bool, watchdog: bool) -> None:
        self._board = board
        self._myriad_x = myriad_x
        self._has_watchdog = watchdog
        self._last_ping = time.monotonic()
        self.scheduler = Scheduler()
        self.link: Link = Link(board, self.scheduler, dialect, self._inspect_packet, lambda: self._graphs.free_bytes)
        self._graphs = graphs.GraphMonitor(board, self.link, self.scheduler, submit, myriad_x)
        self.scheduler.start(self._main())

    @property
    def watchdog_deadline(self) -> float | None:
        """A hang takes the watchdog with it, which is the worst case for a host."""
        if self._has_watchdog and not self.scheduler.halted:
            return self._last_ping + self._board.faults.watchdog_s
        return None

    def _main(self) -> Task[None]:
        opens = self._board.faults.opens_streams
        yield lambda: self.link.pinged or opens == "at_boot"
        monitors = [(_MONITOR, _MONITOR_WINDOW_BYTES), (graphs.MONITOR, graphs.MONITOR_WINDOW_BYTES)]
        if opens != "late":
            for name, window_bytes in monitors[:: -1 if opens == "reversed" else 1]:
                yield from self.link.open(name, window_bytes)
        self.scheduler.start(self._graphs.serve())
        while True:
            command = read_device_command((yield from self.link.read(_MONITOR)))
            if reply := self._reply_to(command.name):
                yield from self.link.open(_MONITOR, _MONITOR_WINDOW_BYTES)
                if self.link.streams[_MONITOR].sent_sizes:
                    raise ViolationError(f"{command.name} comes before the last reply is released")
                yield from self.link.write(_MONITOR, reply)
            self.link.release(_MONITOR)

    def _reply_to(self, name: str) -> bytes | None:
        faults = self._board.faults
        match name:
            case "GET_THERMAL_STATS":
                return struct.pack("<2f96x", faults.throttling_level, faults.temperature_c)
            case "GET_CAPABILITIES":
                limits = faults.max_graphs, faults.max_fifos, faults.memory_bytes, faults.max_executors
                return struct.pack("<6I16x", *limits, 0, 0x2480 if self._myriad_x else 0x2450)
            case "GET_USED_MEMORY":
                return struct.pack("<I", self._graphs.used_bytes)
            case "WATCHDOG_PING":
                self._last_ping = time.monotonic()
        return None

    def _inspect_packet(self, stream: str, packet: bytes) -> None:
        """Record a packet as it arrives, so that the record has the host's order."""
        note = self._board.record.commands.append
        if stream in (_MONITOR, graphs.MONITOR):
            command = read_device_command(packet) if stream == _MONITOR else read_graph_command(packet)
            note(command.text)
            refusal = self._board.reach(command.name)
            if stream == graphs.MONITOR and not self.scheduler.halted:
                self._graphs.accept(command, refusal)
        elif stream.startswith("graphBuffer"):
            phase = "HEADER" if len(packet) == graphs.HEADER_BYTES else "BLOB"
            note(f"{phase} {stream} size={len(packet)}")
            self._board.reach(phase)
        elif stream.startswith("FIFO"):
            phase = "STOP" if packet == graphs.STOP_WORD else "INPUT"
            note(f"{phase} {stream} size={len(packet)}")
            self._board.reach(phase)
        else:
            raise ViolationError(f"a write to {stream}, which the firmware does not read")
