"""A stick, with the calls of both versions."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from ncc.backends.myriad.format import MYRIAD_2
from ncc.runtime import device as runtime
from ncc.runtime.driver import Capabilities
from ncc.runtime.mvncapi.enums import DeviceHwVersion, DeviceOption, DeviceState, Status
from ncc.runtime.mvncapi.failures import StatusError, as_status, member, not_settable, unsupported
from ncc.runtime.mvncapi.fifo import Fifo
from ncc.runtime.mvncapi.graph import Graph
from ncc.runtime.mvncapi.handles import keeping_place

_THERMAL_READINGS = 25
_LIMITS: dict[DeviceOption, Callable[[Capabilities], int]] = {
    DeviceOption.RO_MAX_FIFO_NUM: lambda limits: limits.max_fifos,
    DeviceOption.RO_MAX_GRAPH_NUM: lambda limits: limits.max_graphs,
    DeviceOption.RO_MAX_EXECUTORS_NUM: lambda limits: limits.max_executors,
}
_THERMAL_SETTINGS = [option for option in DeviceOption if option.value < DeviceOption.THERMAL_STATS.value]
_NOT_IN_FIRMWARE = "only NCSDK 1's firmware had it"


class Device:
    def __init__(self, handle: str) -> None:
        self.name = self.handle = handle
        self._device: runtime.Device | None = None
        self._place = ExitStack()
        self._state = DeviceState.CREATED
        self._graphs: set[Graph] = set()
        self._fifos: set[Fifo] = set()

    # Version 2

    def open(self) -> None:
        if self._device:
            raise StatusError(Status.INVALID_PARAMETERS, "the device is open already")
        with as_status():
            self._device = runtime.Device.open(self.name)
        self._place.enter_context(keeping_place(self._device.name))
        self._state = DeviceState.OPENED

    def close(self) -> None:
        """Destroy whatever is still allocated, and reset the stick."""
        if device := self._device:
            self._device, self._state = None, DeviceState.CLOSED
            with self._place, as_status(), ExitStack() as steps:
                steps.callback(device.close)
                for destroy in [part.destroy for part in self._graphs] + [part.destroy for part in self._fifos]:
                    steps.callback(destroy)

    def destroy(self) -> None:
        self.close()

    def set_option(self, option: DeviceOption, value: float) -> None:
        if member(DeviceOption, option) in _THERMAL_SETTINGS:
            raise unsupported(option, _NOT_IN_FIRMWARE)
        raise not_settable(option)

    def get_option(self, option: DeviceOption) -> Any:
        option = member(DeviceOption, option)
        known: dict[DeviceOption, object] = {
            DeviceOption.RO_DEVICE_STATE: self._state.value,
            DeviceOption.RO_DEVICE_NAME: self.name,
            DeviceOption.RO_ALLOCATED_FIFO_NUM: len(self._fifos),
            DeviceOption.RO_ALLOCATED_GRAPH_NUM: len(self._graphs),
            DeviceOption.RO_CLASS_LIMIT: 1,
            DeviceOption.RO_DEBUG_INFO: "",
            DeviceOption.OPTIMISATION_LIST: [],
        }
        if option in known:
            return known[option]
        if option in _THERMAL_SETTINGS:
            raise unsupported(option, _NOT_IN_FIRMWARE)
        with as_status():
            value = _query(self._opened(), option)
        if value is None:
            raise unsupported(option, f"the runtime does not have it for {self.name}")
        return value

    # Version 1

    def OpenDevice(self) -> None:
        self.open()

    def CloseDevice(self) -> None:
        self.close()

    def AllocateGraph(self, graphfile: bytes) -> Graph:
        graph = Graph("graph")
        graph._allocate_for_version_1(self, graphfile)
        return graph

    def SetDeviceOption(self, opt: DeviceOption, data: float) -> None:
        self.set_option(opt, data)

    def GetDeviceOption(self, opt: DeviceOption) -> Any:
        return self.get_option(opt)

    def _opened(self) -> runtime.Device:
        if not self._device:
            raise StatusError(Status.UNAUTHORIZED, "the device is not open")
        with as_status():
            self._device._open_driver()
        return self._device


def _query(device: runtime.Device, option: DeviceOption) -> Any:
    match option:
        case DeviceOption.RO_THERMAL_STATS | DeviceOption.THERMAL_STATS:
            celsius = device.temperature()
            return None if celsius is None else np.pad(np.array([celsius], np.float32), (0, _THERMAL_READINGS - 1))
        case DeviceOption.RO_THERMAL_THROTTLING_LEVEL | DeviceOption.THERMAL_THROTTLING_LEVEL:
            return device.throttling()
        case DeviceOption.RO_CURRENT_MEMORY_USED:
            return (memory := device.memory()) and memory.used_bytes
        case DeviceOption.RO_MEMORY_SIZE:
            return (memory := device.memory()) and memory.total_bytes
        case DeviceOption.RO_HW_VERSION:
            return (DeviceHwVersion.MA2450 if device.chip == MYRIAD_2.name else DeviceHwVersion.MA2480).value
        case _ if option in _LIMITS:
            return (limits := device._capabilities()) and _LIMITS[option](limits)
    return None
