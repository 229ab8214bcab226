"""Reading a user's file with errors that name it, and writing one so that a failure leaves what was there before."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ncc.compiler.errors import InputError, NccError, printable

STANDARD_OUTPUT = Path("/dev/stdout")  # stands for it on Windows too, which has no such file
_STANDARD_STREAMS = (1, 2)


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn whatever goes wrong with an input file into an `InputError` that names it."""
    shown = printable(os.fspath(path))
    try:
        yield
    except InputError as error:
        raise InputError(f"{shown}: {error.message}", fix=error.fix) from None
    except (NccError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib, NumPy and Pillow each have several ways to report a damaged file
        reason = getattr(error, "strerror", None) or f"it is damaged ({printable(str(error)[:200])})"
        raise InputError(f"cannot read {shown}: {reason}") from None


def write_atomically(path: str | os.PathLike[str], data: bytes | bytearray | memoryview) -> None:
    """Replace the file at `path`, or the one that it links to. A pipe or a device is simply written to."""
    try:
        _write(Path(path), data)
    except BrokenPipeError:
        raise
    except FileNotFoundError:
        raise NccError(f"cannot write {printable(str(path))}: its folder does not exist") from None
    except (OSError, ValueError) as error:
        raise NccError(f"cannot write {printable(str(path))}: {getattr(error, 'strerror', None) or error}") from None


def _write(path: Path, data: bytes | bytearray | memoryview) -> None:
    if path == STANDARD_OUTPUT:
        _write_to(_STANDARD_STREAMS[0], data)
        return
    try:
        existing = path.stat()
    except FileNotFoundError:
        _replace(path.resolve(), data, None)
        return
    # /dev/fd/1 may be a regular file that the shell has opened, and replacing that would detach it.
    descriptor = next((number for number in _STANDARD_STREAMS if _is_open_as(existing, number)), None)
    if descriptor is not None:
        _write_to(descriptor, data)
    elif stat.S_ISREG(existing.st_mode):
        os.close(os.open(path, os.O_WRONLY))  # a rename alone would get past a file's write protection
        _replace(path.resolve(), data, stat.S_IMODE(existing.st_mode))
    else:
        path.write_bytes(data)


def _write_to(descriptor: int, data: bytes | bytearray | memoryview) -> None:
    with os.fdopen(descriptor, "wb", closefd=False) as stream:
        stream.write(data)


def _is_open_as(file: os.stat_result, descriptor: int) -> bool:
    try:
        return file.st_ino != 0 and os.path.samestat(file, os.fstat(descriptor))
    except OSError:
        return False


def _replace(target: Path, data: bytes | bytearray | memoryview, mode: int | None) -> None:
    temporary = target.with_name(f".ncc-{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if mode is not None:
                with suppress(OSError):  # some file systems have no modes
                    temporary.chmod(mode)
            file.write(data)
        temporary.replace(target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
