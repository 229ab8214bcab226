"""What a virtual stick has seen."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field

from ncc.runtime.virtual.rom import Image

_COMMANDS_KEPT = 2000  # bounded, so that a long run has flat memory


class ViolationError(Exception):
    """The host did something that Intel's host never does, and that real firmware may not survive."""


@dataclass
class Record:
    commands: deque[str] = field(default_factory=lambda: deque(maxlen=_COMMANDS_KEPT))  # the latest, oldest first
    phases: Counter[str] = field(default_factory=Counter)  # how often each was reached: "RESULT" counts inferences
    images: list[Image] = field(default_factory=list)  # one for each boot
    violations: list[str] = field(default_factory=list)
    watchdog_reboots: int = 0
