"""Commands and their replies on the two monitor streams. Replies carry no tag, so only one thread may ask."""

from __future__ import annotations

import struct
from typing import Any

from ncc.runtime.driver import Bytes, Capabilities, Thermal
from ncc.runtime.errors import ProtocolError
from ncc.runtime.usb.commands import (
    CAPABILITIES,
    DEVICE_MONITOR,
    GRAPH_MONITOR,
    SHORT_COMMAND,
    THERMAL,
    WORD,
    DeviceCommand,
    GraphCommand,
    status_name,
)
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.usb.streams import Stream
from ncc.runtime.usb.xlink import Link

_FULL_POWER = 0
_TRIGGER_STATUS = "the status of TRIGGER"


class Monitors:
    def __init__(self, link: Link, has_async_dma: bool) -> None:
        self.link = link
        self._device = link.open(*DEVICE_MONITOR)
        self._tell(DeviceCommand.GET_CAPABILITIES)
        self.ping_watchdog()
        self.capabilities = Capabilities(*self.read(self._device, CAPABILITIES, "its capabilities"))
        self.graphs = link.open(*GRAPH_MONITOR)
        self.graphs.deliver = self._take_reply
        self._trigger_seconds = 0.0  # allowed for the status of the TRIGGER that is under way, if one is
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
        self._finish_trigger()
        self.link.write(self.graphs, layout.pack(command, *fields), DEADLINES.command)

    def status(self, command: GraphCommand) -> int:
        return self.read(self.graphs, WORD, f"the status of {command.name}")[0]

    def trigger(self, fifo: Stream, area: Bytes, command: bytes, seconds: float) -> None:
        """Send an input and its TRIGGER. The reader checks the status, which spares this thread two wakes."""
        self._finish_trigger()
        self._trigger_seconds = max(seconds, DEADLINES.command)
        self.link.write_both(fifo, area, self.graphs, command, seconds)

    def read(self, stream: Stream, layout: struct.Struct, what: str) -> tuple[Any, ...]:
        """Return the first fields of the next packet."""
        return self._unpack(self.link.read(stream, what, DEADLINES.command), layout, what)

    def close(self) -> None:
        self._finish_trigger()
        self.link.close(self._device)
        self.link.close(self.graphs)

    def _finish_trigger(self) -> None:
        if seconds := self._trigger_seconds:
            self.link.wait(lambda: not self._trigger_seconds, _TRIGGER_STATUS, seconds)

    def _take_reply(self, packet: Bytes) -> None:
        if not self._trigger_seconds:
            self.graphs.packets.append(packet)
        elif status := self._unpack(packet, WORD, _TRIGGER_STATUS)[0]:
            # The input stays in the FIFO, so later results would be mismatched.
            message = f"stick {self.link.name} refused TRIGGER: {status_name(status)}"
            self.link.fail(ProtocolError(message, fix="close the stick and open it again"))
        else:
            self._trigger_seconds = 0.0

    def _unpack(self, packet: Bytes, layout: struct.Struct, what: str) -> tuple[Any, ...]:
        if len(packet) < layout.size:
            raise self.link.fail(self.link.violation(f"it sent only {len(packet)} bytes for {what}"))
        return layout.unpack_from(packet)

    def _tell(self, command: DeviceCommand, argument: int = 0) -> None:
        self.link.write(self._device, SHORT_COMMAND.pack(command, argument), DEADLINES.command)
