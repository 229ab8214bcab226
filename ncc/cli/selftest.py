"""`ncc selftest`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ncc.cli import terminal
from ncc.cli.device_commands import STICK_TARGETS
from ncc.cli.outputs import check_output, is_standard_output, output_path
from ncc.compiler.errors import DeviceError, DoesNotFitError, UsageError, printable
from ncc.runtime.files import write_atomically

if TYPE_CHECKING:
    from ncc.cli.parser import Subparsers


def add_commands(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "selftest",
        help="check a stick against the simulator, and measure what ncc only guesses",
        description="Run a small model for every form of stage that ncc emits on a stick, and compare each result\n"
        "with the simulator's. Then measure the engine's arithmetic, time the stages whose prices ncc\n"
        "guesses, and write a report. The exit status is 3 if a result differs, and 1 if the stick fails.",
    )
    parser.add_argument("--device", metavar="NAME", help="a stick from `ncc devices` (default: the first free one)")
    parser.add_argument("--target", choices=STICK_TARGETS, help="take a stick of this kind (default: its own kind)")
    parser.add_argument(
        "-o",
        "--output",
        type=output_path,
        default=Path("ncc-selftest.json"),
        metavar="FILE",
        help="default: %(default)s",
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="run only what has this in its name")
    parser.add_argument(
        "--unproven", action="store_true", help="also try the forms that ncc avoids; one may hang the stick for a while"
    )
    parser.set_defaults(run=_selftest)


def _selftest(arguments: argparse.Namespace) -> int:
    from ncc.runtime.device import SIMULATOR
    from ncc.selftest.runner import CASES, GUESSES, run_selftest

    cases = [case for case in CASES if arguments.only in case.name]
    guesses = [
        guess for guess in GUESSES if arguments.only in guess.name and (arguments.unproven or not guess.may_hang)
    ]
    if not cases and not guesses:
        raise UsageError(f"no case has {printable(arguments.only)!r} in its name", fix="try --only conv")
    check_output(arguments.output, "-o")
    with terminal.progress() as progress:
        report = run_selftest(arguments.device, cases, guesses, progress, arguments.target)
    write_atomically(arguments.output, report.to_json().encode() + b"\n")
    if not is_standard_output(arguments.output):
        terminal.show(str(report), good=report.passed)
    if report.device == SIMULATOR:
        advice = "The simulator was compared with itself, which says nothing about any stick."
    else:
        advice = "Please send it to ncc's maintainers, whether it passed or not."
    print(f"Wrote {printable(str(arguments.output))}. {advice}", file=sys.stderr)
    if any(case.outcome == "differs" for case in report.cases):
        return DoesNotFitError.exit_status
    return DeviceError.exit_status if report.has_device_failed else 0
