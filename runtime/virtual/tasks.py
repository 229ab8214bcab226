"""The firmware's threads, as generators that yield the condition they wait for."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator
from typing import TypeVar

_Result = TypeVar("_Result")
Condition = Callable[[], object]
Task = Generator[Condition, None, _Result]


class Scheduler:
    def __init__(self) -> None:
        self._waiting: dict[Task[None], Condition] = {}
        self.alarms: list[float] = []  # the times at which sleeping tasks wake
        self.halted = False

    def start(self, task: Task[None]) -> None:
        self._waiting[task] = lambda: True

    def sleep(self, seconds: float) -> Task[None]:
        alarm = time.monotonic() + seconds
        self.alarms.append(alarm)
        yield lambda: time.monotonic() >= alarm
        self.alarms.remove(alarm)

    def run(self) -> None:
        """Run tasks, oldest first, until all of them wait."""
        progress = True
        while progress:
            progress = False
            for task, condition in list(self._waiting.items()):
                if not self.halted and condition():
                    progress = True
                    try:
                        self._waiting[task] = next(task)
                    except StopIteration:
                        del self._waiting[task]
