"""However a command ends, the user gets a short message and an exit status, and never a traceback."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from ncc import __version__
from ncc.compiler.errors import InternalError, NccError, printable

_INTERRUPTED = 130  # as shells report SIGINT
_PIPE_CLOSED = 141  # and SIGPIPE
_DISTRIBUTIONS = {"google": "protobuf", "usb": "pyusb", "PIL": "pillow"}  # where the name is not the module's


def exit_status_of(command: Callable[[], int]) -> int:
    """Run a command, and turn whatever it raises into a message on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not exist in the terminal's encoding
    if sys.stderr is None:  # it was closed, and `print` would fall back on standard output
        sys.stderr = io.StringIO()
    try:
        try:
            return command()
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except SystemExit as stop:  # argparse, after --help or wrong usage
        return stop.code if isinstance(stop.code, int) else 0
    except KeyboardInterrupt:
        _say("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        _discard(sys.stdout)
        return _PIPE_CLOSED
    except InternalError as error:
        return _report_bug(str(error))
    except NccError as error:
        _say(f"error: {error}")
        return error.exit_status
    except MemoryError:
        _say("error: this computer ran out of memory")
        return 1
    except OSError as error:
        _say(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
        _discard(sys.stdout)
        return 1
    except Exception as error:
        if isinstance(error, ImportError) and (error.name or "").partition(".")[0] != "ncc":
            _say(f"error: {_missing_package(error)}")
            return 1
        return _report_bug(f"{type(error).__name__}: {str(error)[:500]}\n  at {_place(error)}")


def _missing_package(error: ImportError) -> NccError:
    """An install with --no-deps lacks the compiler's packages, and a package may lack a library of the system's."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.partition(".")[0]
        name = _DISTRIBUTIONS.get(module, module)
        return NccError(f"this needs the package {name}, which is not installed", fix=f"python -m pip install {name}")
    while isinstance(error.__cause__, ImportError):  # NumPy wraps the reason in a page of advice
        error = error.__cause__
    reason = str(error).strip().rpartition("\n")[2]
    fix = "sudo apt install libopenblas0" if "openblas" in reason else "install it again, or what it says that it lacks"
    return NccError(f"a package that ncc needs cannot be loaded: {reason}", fix=fix)


def _say(message: str) -> None:
    with suppress(OSError):  # the exit status must get out even if the message cannot
        print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    _discard(sys.stderr)


def _report_bug(detail: str) -> int:
    _say(
        f"internal error: {detail}\n"
        f"This is a bug in ncc {__version__}. Please report it, with the command and, if you can, the model."
    )
    return InternalError.exit_status


def _place(error: BaseException) -> str:
    """Name the innermost line of our own code that the error passed through."""
    place = "an unknown place"
    step = error.__traceback__
    while step:
        if step.tb_frame.f_globals.get("__name__", "").startswith("ncc."):
            place = f"{Path(*Path(step.tb_frame.f_code.co_filename).parts[-2:])}:{step.tb_lineno}"
        step = step.tb_next
    return place


def _discard(stream: TextIO | None) -> None:
    """If a stream can take no more, keep the interpreter's last flush from failing aloud."""
    if stream is None:
        return
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
