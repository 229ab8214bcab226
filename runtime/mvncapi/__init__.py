"""The Python APIs of NCSDK 1 and NCSDK 2, over ncc's runtime. A script changes only its import:

    from ncc.runtime import mvncapi as mvnc

Calls in CamelCase are version 1 and the others version 2. Graph files must be compiled again, by ncc.
"""

from ncc.runtime.mvncapi.device import Device
from ncc.runtime.mvncapi.enums import (
    DeviceHwVersion,
    DeviceOption,
    DeviceState,
    FifoDataType,
    FifoOption,
    FifoState,
    FifoType,
    GlobalOption,
    GraphOption,
    GraphState,
    LogLevel,
    Status,
)
from ncc.runtime.mvncapi.fifo import Fifo
from ncc.runtime.mvncapi.graph import Graph
from ncc.runtime.mvncapi.handles import EnumerateDevices, enumerate_devices
from ncc.runtime.mvncapi.settings import GetGlobalOption, SetGlobalOption, global_get_option, global_set_option
from ncc.runtime.mvncapi.tensors import TensorDescriptor

__all__ = [
    "Device",
    "DeviceHwVersion",
    "DeviceOption",
    "DeviceState",
    "EnumerateDevices",
    "Fifo",
    "FifoDataType",
    "FifoOption",
    "FifoState",
    "FifoType",
    "GetGlobalOption",
    "GlobalOption",
    "Graph",
    "GraphOption",
    "GraphState",
    "LogLevel",
    "SetGlobalOption",
    "Status",
    "TensorDescriptor",
    "enumerate_devices",
    "global_get_option",
    "global_set_option",
]
