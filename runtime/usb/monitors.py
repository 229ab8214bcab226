"""Commands and their replies on the two monitor streams. Replies carry no tag, so only one thread may ask."""

from __future__ import annotations

import struct
from typing import Any

from ncc.runtime.driver import Thermal
from ncc.runtime.usb.commands import (
    CAPABILITIES,
    DEVICE_MONITOR,
    GRAPH_MONITOR,
    SHORT_COMMAND,
    THERMAL,
    WORD,
    Capabilities,
    DeviceCommand,
    GraphCommand,
)
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.usb.xlink import Link, Stream

_FULL_POWER = 0
_STATUS_OF = {command: f"the status of {command.name}" for command in GraphCommand}


class Monitors:
    def __init__(self, link: Link, has_async_dma: bool) -> None:
        self.link = link
        self._device = link.open(*DEVICE_MONITOR)
        self._tell(DeviceCommand.GET_CAPABILITIES)
        self.ping_watchdog()
        self.capabilities = Capabilities(*self.read(self._device, CAPABILITIES, "its capabilities"))
        self.graphs = link.open(*GRAPH_MONITOR)
        self._tell(DeviceCommand.SET_POWER_CONFIG, _FULL_POWER)
        if has_async_dma:
            self._tell(DeviceCommand.ENABLE_ASYNC_DMA, 1)

    def ping_watchdog(self) -> None:
        """This has no reply, so another thread may call it."""
        self._tell(DeviceCommand.WATCHDOG_PING)

    def thermal(self) -> Thermal:
        self._tell(DeviceCommand.GET_THERMAL_STATS)
        level, celsius = self.read(self._device, THERMAL, "its temperature")
        return Thermal(celsius, (level >= 1) + (level >= 2))

    def used_bytes(self) -> int:
        self._tell(DeviceCommand.GET_USED_MEMORY)
        return self.read(self._device, WORD, "its memory use")[0]

    def send(self, layout: struct.Struct, command: GraphCommand, *fields: object) -> None:
        """Start a graph command. It lasts until its `status` has been read."""
        self.link.write(self.graphs, layout.pack(command, *fields), DEADLINES.command)

    def run(self, layout: struct.Struct, command: GraphCommand, *fields: object) -> int:
        """Carry out a graph command that needs nothing more from us, and return its status."""
        self.link.ask(self.graphs, layout.pack(command, *fields), _STATUS_OF[command], DEADLINES.command)
        return self.status(command)

    def status(self, command: GraphCommand) -> int:
        return self.read(self.graphs, WORD, _STATUS_OF[command])[0]

    def read(self, stream: Stream, layout: struct.Struct, what: str) -> tuple[Any, ...]:
        """Return the first fields of the next packet."""
        packet = self.link.read(stream, what, DEADLINES.command)
        if len(packet) < layout.size:
            raise self.link.fail(self.link.violation(f"it sent only {len(packet)} bytes for {what}"))
        return layout.unpack_from(packet)

    def close(self) -> None:
        self.link.close(self._device)
        self.link.close(self.graphs)

    def _tell(self, command: DeviceCommand, argument: int = 0) -> None:
        self.link.write(self._device, SHORT_COMMAND.pack(command, argument), DEADLINES.command)
