"""The `ncc` command."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from ncc import __version__
from ncc.cli.failures import exit_status_of
from ncc.cli.parser import Parser

# Each module offers `add_commands(subparsers)`. A command loads only its own, which keeps start-up short.
_COMMANDS = {
    "compile_command": ("compile",),
    "report_commands": ("estimate", "check", "inspect"),
    "run_command": ("run",),
    "device_commands": ("devices", "firmware", "benchmark", "profile"),
    "selftest": ("selftest",),
}

_SHORT_COMMANDS = (["compile"], ["estimate"])

_DESCRIPTION = """\
Compile ONNX, TensorFlow, Keras, OpenVINO and Caffe models for Intel Movidius Myriad chips
(Neural Compute Sticks and OAK cameras), and run the blobs."""

_EPILOG = """\
examples:
  ncc estimate model.pb                    will it fit, and how fast will it be?
  ncc compile model.pb -o model.blob
  ncc run model.blob --input in.npz --device sim
  ncc compile --help                       each command has its own help

exit status:
  0 done   1 the model, a file or the device is at fault   2 wrong usage
  3 it does not fit, or a check failed   70 a bug in ncc"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Without `argv`, the process is ours and its arguments are used."""
    words = sys.argv[1:] if argv is None else list(argv)
    if argv is None and words[:1] in _SHORT_COMMANDS:
        return _run_as_short_process(words)
    return exit_status_of(lambda: _run(words))


def run_and_exit() -> NoReturn:
    """The program. A compile leaves no file or device open, so it ends without taking the interpreter apart."""
    status = main()
    is_watched = sys.gettrace() or sys.getprofile()  # by a tool that reports at the end
    if sys.argv[1:2] in _SHORT_COMMANDS and not is_watched:
        os._exit(status)  # `exit_status_of` has flushed standard output, and standard error holds no part of a line
    sys.exit(status)


def build_parser(command: str | None = None) -> argparse.ArgumentParser:
    """Return a parser that knows at least `command`, or every command if that is none of them."""
    parser = Parser(prog="ncc", description=_DESCRIPTION, epilog=_EPILOG)
    parser.add_argument("-V", "--version", action="version", version=f"ncc {__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for module in [module for module, names in _COMMANDS.items() if command in names] or _COMMANDS:
        import_module(f"ncc.cli.{module}").add_commands(subparsers)
    return parser


def _run(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    parser = build_parser(words[0] if words else None)
    arguments = parser.parse_args(words)
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return 2
    return arguments.run(arguments)


def _run_as_short_process(words: list[str]) -> int:
    """Compiling multiplies few matrices, so BLAS threads only cost time.

    The pipeline pauses the collector for a compile. This pause also covers the imports before it, and the exit.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # read once, when numpy loads
    gc.disable()
    try:
        return main(words)
    finally:
        gc.freeze()  # spares the collection that the interpreter runs at exit
        gc.enable()
