"""The enums of both versions. Where the two give one number different names, version 1's name is an alias."""

from __future__ import annotations

import warnings
from enum import Enum, EnumType
from typing import Any

_RESPELT = (
    "LOG_LEVEL THERMAL_STATS OPTIMISATION_LIST DONT_BLOCK TIME_TAKEN DEBUG_INFO "
    "MVCMD_NOT_FOUND NO_DATA UNSUPPORTED_GRAPH_FILE MYRIAD_ERROR"
)
_NEW_SPELLINGS = {name.replace("_", ""): name for name in _RESPELT.split()}


class _WithOldSpellings(EnumType):
    def __getattr__(cls, name: str) -> Any:
        new_name = _NEW_SPELLINGS.get(name)
        if new_name is None or new_name not in cls.__members__:
            raise AttributeError(f"{cls.__name__} has no member {name}")
        warnings.warn(f"{name} is deprecated: use {new_name}", DeprecationWarning, stacklevel=2)
        return cls[new_name]


class Status(Enum, metaclass=_WithOldSpellings):
    OK = 0
    BUSY = -1
    ERROR = -2
    OUT_OF_MEMORY = -3
    DEVICE_NOT_FOUND = -4
    INVALID_PARAMETERS = -5
    TIMEOUT = -6
    MVCMD_NOT_FOUND = -7
    NOT_ALLOCATED = -8
    UNAUTHORIZED = -9
    UNSUPPORTED_GRAPH_FILE = -10
    UNSUPPORTED_CONFIGURATION_FILE = -11
    UNSUPPORTED_FEATURE = -12
    MYRIAD_ERROR = -13  # -11 in version 1
    INVALID_DATA_LENGTH = -14
    INVALID_HANDLE = -15

    NO_DATA = -8
    GONE = -9


class GlobalOption(Enum, metaclass=_WithOldSpellings):
    RW_LOG_LEVEL = 0
    RO_API_VERSION = 1

    LOG_LEVEL = 0


class DeviceOption(Enum, metaclass=_WithOldSpellings):
    RO_THERMAL_STATS = 2000
    RO_THERMAL_THROTTLING_LEVEL = 2001
    RO_DEVICE_STATE = 2002
    RO_CURRENT_MEMORY_USED = 2003
    RO_MEMORY_SIZE = 2004
    RO_MAX_FIFO_NUM = 2005
    RO_ALLOCATED_FIFO_NUM = 2006
    RO_MAX_GRAPH_NUM = 2007
    RO_ALLOCATED_GRAPH_NUM = 2008
    RO_CLASS_LIMIT = 2009
    RO_FW_VERSION = 2010
    RO_DEBUG_INFO = 2011
    RO_MVTENSOR_VERSION = 2012
    RO_DEVICE_NAME = 2013
    RO_MAX_EXECUTORS_NUM = 2014
    RO_HW_VERSION = 2015

    TEMP_LIM_LOWER = 1
    TEMP_LIM_HIGHER = 2
    BACKOFF_TIME_NORMAL = 3
    BACKOFF_TIME_HIGH = 4
    BACKOFF_TIME_CRITICAL = 5
    TEMPERATURE_DEBUG = 6
    THERMAL_STATS = 1000
    OPTIMISATION_LIST = 1001
    THERMAL_THROTTLING_LEVEL = 1002


class GraphOption(Enum, metaclass=_WithOldSpellings):
    RO_GRAPH_STATE = 1000
    RO_TIME_TAKEN = 1001
    RO_INPUT_COUNT = 1002
    RO_OUTPUT_COUNT = 1003
    RO_INPUT_TENSOR_DESCRIPTORS = 1004
    RO_OUTPUT_TENSOR_DESCRIPTORS = 1005
    RO_DEBUG_INFO = 1006
    RO_GRAPH_NAME = 1007
    RO_CLASS_LIMIT = 1008
    RO_GRAPH_VERSION = 1009
    RO_TIME_TAKEN_ARRAY_SIZE = 1011
    RW_EXECUTORS_NUM = 1110

    ITERATIONS = 0
    NETWORK_THROTTLE = 1
    DONT_BLOCK = 2
    TIME_TAKEN = 1000
    DEBUG_INFO = 1001


class FifoOption(Enum):
    RW_TYPE = 0
    RW_CONSUMER_COUNT = 1
    RW_DATA_TYPE = 2
    RW_DONT_BLOCK = 3
    RO_CAPACITY = 4
    RO_READ_FILL_LEVEL = 5
    RO_WRITE_FILL_LEVEL = 6
    RO_GRAPH_TENSOR_DESCRIPTOR = 7
    RO_TENSOR_DESCRIPTOR = 7
    RO_STATE = 8
    RO_NAME = 9
    RO_ELEMENT_DATA_SIZE = 10
    RW_HOST_TENSOR_DESCRIPTOR = 11


class LogLevel(Enum):
    DEBUG = 0
    INFO = 1
    WARN = 2
    ERROR = 3
    FATAL = 4


class FifoType(Enum):
    HOST_RO = 0
    HOST_WO = 1


class FifoDataType(Enum):
    FP16 = 0
    FP32 = 1


class FifoState(Enum):
    CREATED = 0
    ALLOCATED = 1


class DeviceState(Enum):
    CREATED = 0
    OPENED = 1
    CLOSED = 2


class GraphState(Enum):
    CREATED = 0
    ALLOCATED = 1
    WAITING_FOR_BUFFERS = 2
    RUNNING = 3


class DeviceHwVersion(Enum):
    MA2450 = 0
    MA2480 = 1
