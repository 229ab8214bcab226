"""The list of sticks. Scripts enumerate again for each stick and index the list, so a booted one keeps its place."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ncc.runtime.device import SIMULATOR
from ncc.runtime.errors import NoDeviceError
from ncc.runtime.mvncapi.enums import Status
from ncc.runtime.mvncapi.failures import StatusError

_SIMULATORS = "NCC_SIMULATORS"
_MOST_SIMULATORS = 64
_opened: list[str] = []  # by this process, until their reset is over
_listed: list[str] = []  # the last list, which a forked child inherits


def enumerate_devices() -> list[str]:
    """Return a handle for each stick. A handle is the stick's name, and `Device("sim")` is the simulator."""
    if count := _simulator_count():
        logging.getLogger("ncc.runtime").warning("%s is set: the devices are simulators, and no stick", _SIMULATORS)
        return [SIMULATOR] * count
    from ncc.runtime.usb.listing import find_sticks
    from ncc.runtime.usb.locks import one_boot_at_a_time

    with one_boot_at_a_time():  # a stick is off the bus while it boots
        try:
            sticks = find_sticks()
        except NoDeviceError:
            return []
        names = {stick.name for stick in sticks if not stick.is_booted} | set(_opened)
        # A stick changes its name as it boots. Those that have gone are the ones that other processes have booted.
        gone = [name for name in _listed if name not in names]
        _listed[:] = sorted([*names, *gone[: max(len(sticks) - len(names), 0)]])
        return list(_listed)


def EnumerateDevices() -> list[str]:
    return enumerate_devices()


@contextmanager
def keeping_place(name: str) -> Iterator[None]:
    """Keep a stick in the list, whatever the bus shows."""
    names = [] if name == SIMULATOR else [name]
    _opened.extend(names)
    try:
        yield
    finally:
        for name in names:
            _opened.remove(name)


def _simulator_count() -> int:
    text = os.environ.get(_SIMULATORS, "").strip() or "0"
    if text not in map(str, range(_MOST_SIMULATORS + 1)):
        reason = f"{_SIMULATORS} must be a number from 0 to {_MOST_SIMULATORS}, and is {text!r}"
        raise StatusError(Status.INVALID_PARAMETERS, reason)
    return int(text)
