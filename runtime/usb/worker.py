"""A thread that carries out a stick's command sequences, one after another.

Ctrl-C reaches only the main thread. As that one merely waits, no sequence is ever cut in half.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

from ncc.compiler.errors import DeviceError, NccError

_Result = TypeVar("_Result")


class Worker:
    """A `ThreadPoolExecutor` would not do: it takes no work once the interpreter exits, when a stick needs closing."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], NccError | None] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self.is_stopped = False
        self.unheard: NccError | None = None  # what the last job raised, if nobody was waiting for it
        self._thread = threading.Thread(target=self._work, name="ncc worker", daemon=True)
        self._thread.start()

    def post(self, job: Callable[[], None]) -> None:
        """Queue a job that raises nothing."""
        with self._lock:
            if self.is_stopped:
                raise DeviceError("the device is closed")
            self._jobs.put(job)

    def offer(self, job: Callable[[], object]) -> None:
        """Like `post`, for a job that can go undone if the worker has stopped. It is safe in a finaliser."""

        def run() -> NccError | None:
            try:
                job()
            except NccError as error:
                return error
            return None

        self._jobs.put(run)

    def call(self, job: Callable[[], _Result]) -> _Result:
        future: Future[_Result] = Future()

        def run() -> None:
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)

        self.post(run)
        return future.result()

    def stop(self) -> None:
        """Take no more jobs, and wait for those in the queue."""
        with self._lock:
            self.is_stopped = True
            self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            self.unheard = job()
