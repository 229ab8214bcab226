"""Every error that ncc reports, and the exit status that goes with it."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple


class NccError(Exception):
    """A fault that the user can act on. The message is complete, and needs no traceback."""

    exit_status = 1

    def __init__(self, message: str, *, fix: str | None = None) -> None:
        super().__init__(f"{message}\n  fix: {fix}" if fix else message)
        self.message = message
        self.fix = fix


class UsageError(NccError):
    """An option or argument is wrong, whatever the model."""

    exit_status = 2


class ModelError(NccError):
    """The model cannot be read or compiled."""


class Refusal(NamedTuple):
    """One of the user's nodes that cannot be compiled, and why."""

    node: str
    op_type: str
    reason: str
    fix: str | None = None

    def __str__(self) -> str:
        fix = f"\n    fix: {self.fix}" if self.fix else ""
        return f"{quoted(self.node, self.op_type)}: {self.reason}{fix}"


class UnsupportedError(ModelError):
    """Every node that cannot be compiled, found in one run.

    `weight_bytes` is the model's weights in fp16, where the frontend could count them.
    """

    def __init__(self, refusals: Iterable[Refusal], weight_bytes: int | None = None) -> None:
        self.refusals = tuple(refusals)
        self.weight_bytes = weight_bytes
        count = counted(len(self.refusals), "node")
        super().__init__("\n  ".join([f"cannot compile {count}", *map(str, self.refusals)]))

    def __reduce__(self) -> tuple[object, ...]:
        """Survive the way back from a worker process."""
        return type(self), (self.refusals, self.weight_bytes)


class DoesNotFitError(NccError):
    """The model needs more memory than the target has."""

    exit_status = 3


class BlobError(NccError):
    """A file is not a blob that ncc can read or run."""


class InputError(NccError):
    """The tensors given to a network do not match its ports."""


class DeviceError(NccError):
    """A stick is missing, refuses a request or stops answering."""


class InternalError(NccError):
    """A bug in ncc, such as a blob of ours that fails the verifier. Never a way to refuse a model."""

    exit_status = 70


class NodeError(Exception):
    """The node at hand cannot be built. Whoever knows the user's name for it turns this into a `Refusal`."""

    def __init__(self, reason: str, *, fix: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = fix


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a file cannot drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(name: str | PurePath, op_type: str = "") -> str:
    """Name a user's file, tensor or node in a message."""
    return printable(f"'{name}' ({op_type})" if op_type else f"'{name}'")
