"""`ncc selftest`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ncc.cli import terminal
from ncc.cli.outputs import check_output, output_path
from ncc.compiler.errors import DeviceError, DoesNotFitError, UsageError, printable
from ncc.runtime.files import write_atomically

if TYPE_CHECKING:
    from ncc.cli.parser import Subparsers


def add_commands(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "selftest",
        help="check that a stick agrees with the simulator",
        description="Run a small model for every form of stage that ncc emits on a stick, compare each result\n"
        "with the simulator's, and write a report. The exit status is 3 if a result differs, and 1\n"
        "if the stick fails.",
    )
    parser.add_argument("--device", metavar="NAME", help="a stick from `ncc devices` (default: the first free one)")
    parser.add_argument(
        "-o",
        "--output",
        type=output_path,
        default=Path("ncc-selftest.json"),
        metavar="FILE",
        help="default: %(default)s",
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the cases whose names contain this")
    parser.set_defaults(run=_selftest)


def _selftest(arguments: argparse.Namespace) -> int:
    from ncc.runtime.device import SIMULATOR
    from ncc.selftest.runner import CASES, run_selftest

    cases = [case for case in CASES if arguments.only in case.name]
    if not cases:
        raise UsageError(f"no case has {printable(arguments.only)!r} in its name", fix="try --only conv")
    check_output(arguments.output, None, "-o")
    with terminal.progress() as progress:
        report = run_selftest(arguments.device, cases, progress)
    terminal.show(str(report), good=report.passed)
    write_atomically(arguments.output, report.to_json().encode() + b"\n")
    if report.device == SIMULATOR:
        advice = "The simulator was compared with itself, which says nothing about any stick."
    else:
        advice = "Please send it to ncc's maintainers, whether it passed or not."
    print(f"Wrote {printable(str(arguments.output))}. {advice}", file=sys.stderr)
    if any(case.outcome == "differs" for case in report.cases):
        return DoesNotFitError.exit_status
    return 0 if report.passed else DeviceError.exit_status
