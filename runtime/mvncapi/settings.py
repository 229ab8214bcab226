"""The global options. The log level is kept, and changes nothing: the runtime raises errors and has no log."""

from __future__ import annotations

from typing import Any

import numpy as np

from ncc.runtime.mvncapi.enums import GlobalOption, LogLevel
from ncc.runtime.mvncapi.failures import member, not_settable

_API_VERSION = (2, 10, 1, 0)
_log_level = LogLevel.WARN


def global_set_option(option: GlobalOption, value: LogLevel | int) -> None:
    global _log_level
    if member(GlobalOption, option) is not GlobalOption.RW_LOG_LEVEL:
        raise not_settable(option)
    _log_level = member(LogLevel, value)


def global_get_option(option: GlobalOption) -> Any:
    if member(GlobalOption, option) is GlobalOption.RO_API_VERSION:
        return np.array(_API_VERSION, np.uint32)
    return _log_level.value


def SetGlobalOption(opt: GlobalOption, data: int) -> None:
    global_set_option(opt, data)


def GetGlobalOption(opt: GlobalOption) -> Any:
    return global_get_option(opt)
