"""Work that must hold up neither a stick's own threads nor an event loop."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")


class _Thread(threading.Thread):
    """The thread of any `SideThread`."""


class SideThread:
    """Runs jobs in order, in a thread that exists only while there are any. So nobody has to stop it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()
        self._thread: _Thread | None = None

    @property
    def is_idle(self) -> bool:
        return self._thread is None

    def submit(self, job: Callable[[], _Result]) -> Future[_Result]:
        future: Future[_Result] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)

        with self._lock:
            self._jobs.append(run)
            if self._thread is None:
                self._thread = _Thread(target=self._work, name=self._name, daemon=True)
                self._thread.start()
        return future

    def finish(self) -> None:
        """Wait for the jobs. A job that calls this does not wait, as it might do so for itself."""
        with self._lock:
            thread = self._thread
        if thread and not isinstance(threading.current_thread(), _Thread):
            thread.join()

    def _work(self) -> None:
        while job := self._next_job():
            job()

    def _next_job(self) -> Callable[[], None] | None:
        with self._lock:
            if self._jobs:
                return self._jobs.popleft()
            self._thread = None
            return None
