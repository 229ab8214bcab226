"""`ncc estimate`, `ncc check` and `ncc inspect`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ncc.cli import terminal
from ncc.cli.model_options import add_model_options, model_options
from ncc.cli.outputs import check_output, is_standard_output, output_path
from ncc.compiler.errors import DoesNotFitError, UnsupportedError, printable
from ncc.keywords import WEIGHTS
from ncc.runtime.files import write_atomically

if TYPE_CHECKING:
    from ncc.cli.parser import Subparsers

_FAILED = DoesNotFitError.exit_status


def add_commands(subparsers: Subparsers) -> None:
    estimate = subparsers.add_parser(
        "estimate",
        help="say whether a model fits, and how fast it should be",
        usage="%(prog)s MODEL|BLOB [options] [--fps N] [--json] [--html FILE] [--layers]",
        description="Say whether a model or a blob fits the device's memory, what would make it fit, and how fast\n"
        "it should be. No device is needed. The exit status is 3 if it does not fit, or is slower than --fps.",
    )
    estimate.add_argument(
        "model", type=Path, metavar="MODEL|BLOB", help="a blob takes only --target, --streams and --memory"
    )
    estimate.add_argument("--fps", type=float, metavar="N", help="the inferences a second that it must reach")
    estimate.add_argument("--html", type=output_path, metavar="FILE", help="also write the report as one web page")
    estimate.add_argument("--layers", action="store_true", help="list every layer, not only the costliest")
    add_model_options(estimate)
    estimate.set_defaults(run=_estimate)

    check = subparsers.add_parser(
        "check",
        help="find out whether fp16 breaks a model",
        usage="%(prog)s MODEL [options] [--input PATH]... [--device NAME] [--json]",
        description="Compile a model, run the blob, and compare its outputs with float32. Names the first layer\n"
        "that overflows, underflows or diverges. The exit status is 3 if the check fails.",
    )
    check.add_argument("model", type=Path, metavar="MODEL", help="a model in any format")
    check.add_argument(
        "--input",
        action="append",
        metavar="PATH",
        help="a picture, .npz, .npy or folder; repeatable (default: a seeded input)",
    )
    check.add_argument("--device", default="sim", metavar="NAME", help="a stick from `ncc devices` (default: sim)")
    add_model_options(check)
    check.set_defaults(run=_check)

    inspect = subparsers.add_parser(
        "inspect",
        help="show the inputs, outputs and ops of a model or a blob",
        description="Show a model's inputs, likely outputs and ops, or a blob's ports and resources.",
    )
    inspect.add_argument("model", type=Path, metavar="MODEL|BLOB", help="a model, or any blob of format 5.0 or 6.0")
    inspect.add_argument("--stages", action="store_true", help="list a blob's stages with their operands")
    inspect.add_argument(*WEIGHTS.flags.split(), type=Path, metavar="FILE", help=WEIGHTS.help)
    inspect.set_defaults(run=_inspect)

    for parser in (estimate, check, inspect):
        parser.add_argument("--json", action="store_true", help="print the report as JSON")


def _estimate(arguments: argparse.Namespace) -> int:
    from ncc.estimating import estimate_source
    from ncc.options import Options
    from ncc.reports.unsupported import Unsupported

    options = Options.of(model_options(arguments))
    if arguments.html:
        check_output(arguments.html, "--html", arguments.model, model_options(arguments))
    try:
        with terminal.progress() as progress:
            report = estimate_source(arguments.model, options, progress, arguments.fps)
    except UnsupportedError as error:
        refused = Unsupported.of(error, options.target)
        _show(arguments, refused.to_json() if arguments.json else str(refused), good=False)
        raise
    if arguments.html:
        write_atomically(arguments.html, report.to_html().encode())
        print(f"wrote {printable(str(arguments.html))}", file=sys.stderr)
    is_good = report.fits and report.fast_enough is not False
    if not (arguments.html and is_standard_output(arguments.html)):
        _show(arguments, report.to_json() if arguments.json else report.to_text(layers=arguments.layers), is_good)
    return 0 if is_good else _FAILED


def _check(arguments: argparse.Namespace) -> int:
    from ncc.checking import check_model
    from ncc.options import Options

    options = Options.of(model_options(arguments))
    with terminal.progress() as progress:
        report = check_model(arguments.model, options, arguments.input, arguments.device, progress)
    _show(arguments, report.to_json() if arguments.json else str(report), report.passed)
    terminal.warn(report.warnings)
    return 0 if report.passed else _FAILED


def _inspect(arguments: argparse.Namespace) -> int:
    from ncc.analysis import inspect_source

    report = inspect_source(arguments.model, arguments.stages, arguments.weights)
    _show(arguments, report.to_json() if arguments.json else str(report))
    return 0


def _show(arguments: argparse.Namespace, text: str, good: bool | None = None) -> None:
    if arguments.json:
        print(text)
    else:
        terminal.show(text, good=good)
