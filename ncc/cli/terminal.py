"""Colour and progress. Both appear only on a terminal, and only then is rich imported."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    import threading

_QUIET_SECONDS = 1.0  # work that ends sooner shows no progress


def show(report: str, *, good: bool | None = None) -> None:
    """Print a report. Its first line is green or red if `good` says which, and its headings are bold."""
    if not _is_terminal(sys.stdout) or os.environ.get("NO_COLOR"):
        print(report)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    verdict, *lines = report.split("\n")
    console.print(Text(verdict, {None: "bold", True: "bold green", False: "bold red"}[good]))
    for above, line in zip([verdict, *lines], lines):
        console.print(Text(line, "" if above else "bold"))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that names the step at hand. Long work shows it beside a spinner on standard error."""
    steps = ["Starting"]
    if not _is_terminal(sys.stderr):
        yield steps.append
        return
    import threading

    done = threading.Event()
    spinner = threading.Thread(target=_spin, args=(steps, done), daemon=True)
    spinner.start()
    try:
        yield steps.append
    finally:
        done.set()
        spinner.join()


def _spin(steps: list[str], done: threading.Event) -> None:
    if done.wait(_QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(steps[-1]), spinner="line") as status:
        while not done.wait(0.1):
            status.update(Text(steps[-1]))


def _is_terminal(stream: TextIO | None) -> bool:
    """An install with --no-deps may lack rich, and then gets plain text."""
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb" and bool(find_spec("rich"))
