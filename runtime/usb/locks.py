"""Locks that keep the threads and the processes of one computer from booting sticks at the same moment."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from ncc.runtime.usb.deadlines import DEADLINES, polls


class ThreadLock:
    """A lock for the life of a module. A forked child finds it free, as the thread that held it is not there."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *details: object) -> None:
        self._lock.release()

    def _renew(self) -> None:
        self._lock = threading.Lock()


_booting = ThreadLock()


@contextmanager
def one_boot_at_a_time() -> Iterator[None]:
    """A booted stick is known only by being new, so two that boot together could be taken for each other.

    That is no reason to fail: without the lock file, or after waiting too long for it, we go ahead.
    """
    with _booting, ExitStack() as cleanup:
        with suppress(OSError):
            descriptor = _open_lock_file()
            cleanup.callback(os.close, descriptor)
            lock, unlock = _locking_calls(descriptor)
            for _ in polls(DEADLINES.boot_lock):
                with suppress(BlockingIOError, PermissionError):  # the latter is how Windows says that it is taken
                    lock()
                    cleanup.callback(unlock)  # closing would leave it locked while a forked child lives
                    break
        yield


def _lock_path() -> Path:
    return Path(tempfile.gettempdir(), "ncc-boot.lock")


def _open_lock_file() -> int:
    """The file may be another user's, so it is only read."""
    path = _lock_path()
    flags = os.O_RDONLY | (0 if path.exists() else os.O_CREAT)
    if sys.platform != "win32":
        flags |= os.O_NOFOLLOW | os.O_NONBLOCK
    return os.open(path, flags, 0o644)


def _locking_calls(descriptor: int) -> tuple[Callable[[], None], Callable[[], None]]:
    """Return the call that locks a file without waiting, and the one that unlocks it."""
    if sys.platform == "win32":
        import msvcrt

        change = partial(msvcrt.locking, descriptor)
        return partial(change, msvcrt.LK_NBLCK, 1), partial(change, msvcrt.LK_UNLCK, 1)
    import fcntl

    change = partial(fcntl.flock, descriptor)
    return partial(change, fcntl.LOCK_EX | fcntl.LOCK_NB), partial(change, fcntl.LOCK_UN)
