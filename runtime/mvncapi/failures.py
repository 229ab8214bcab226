"""NCSDK's way to fail: an exception whose one argument is a `Status`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import TypeVar

from ncc.compiler.errors import BlobError, InputError, NccError, UsageError
from ncc.runtime import errors
from ncc.runtime.mvncapi.enums import Status

_Member = TypeVar("_Member", bound=Enum)
_STATUSES = (
    (errors.NoDeviceError, Status.DEVICE_NOT_FOUND),
    (errors.DeviceBusyError, Status.BUSY),
    (errors.FirmwareError, Status.MVCMD_NOT_FOUND),
    (errors.DeviceTimeoutError, Status.TIMEOUT),
    (errors.DeviceMemoryError, Status.OUT_OF_MEMORY),
    (errors.RefusedError, Status.MYRIAD_ERROR),
    (BlobError, Status.UNSUPPORTED_GRAPH_FILE),
    (InputError, Status.INVALID_PARAMETERS),
    (UsageError, Status.INVALID_PARAMETERS),
)


class StatusError(Exception):
    """`args` is the status alone, as scripts expect, and the text adds the reason."""

    def __init__(self, status: Status, reason: str = "") -> None:
        super().__init__(status)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.reason}"


@contextmanager
def as_status() -> Iterator[None]:
    try:
        yield
    except NccError as error:
        status = next((status for kind, status in _STATUSES if isinstance(error, kind)), Status.ERROR)
        raise StatusError(status, str(error)) from None


def member(kind: type[_Member], value: object) -> _Member:
    """Take a member of the enum, or its number."""
    try:
        return kind(value)
    except ValueError:
        raise StatusError(Status.INVALID_PARAMETERS, f"{value!r} is not a {kind.__name__}") from None


def unsupported(option: Enum, reason: str) -> StatusError:
    return StatusError(Status.UNSUPPORTED_FEATURE, f"{option} is not supported: {reason}")


def not_settable(option: Enum) -> StatusError:
    return StatusError(Status.UNAUTHORIZED, f"{option} is read-only, or can be set only before allocation")
