"""`ncc run`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ncc.cli import terminal
from ncc.cli.device_commands import DEVICE_HELP, INPUT_HELP, add_timeout
from ncc.cli.model_options import add_option
from ncc.cli.outputs import check_output, is_standard_output, output_path
from ncc.compiler.errors import UsageError, printable
from ncc.runtime.files import write_atomically

if TYPE_CHECKING:
    from ncc.cli.parser import Subparsers


def add_commands(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "run",
        help="run a blob on a stick or on the simulator",
        description="Run one inference, and summarise its outputs. A picture is given as values from 0 to 255, in\n"
        "the order of colours and by the rule of resizing that the blob names, or else as RGB, stretched.",
    )
    parser.add_argument("blob", type=Path, metavar="BLOB", help="from ncc, or from Intel's compiler")
    parser.add_argument("--input", type=Path, action="append", required=True, metavar="FILE", help=INPUT_HELP)
    parser.add_argument(
        "-o", "--output", type=output_path, metavar="FILE", help="save the outputs as .npz, .npy, .json or .csv"
    )
    parser.add_argument("--device", metavar="NAME", help=DEVICE_HELP)
    add_timeout(parser)
    parser.add_argument("--json", action="store_true", help="print the outputs as JSON")
    for keyword in ("input_order", "resize"):
        add_option(parser, keyword)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from ncc.reports.feeding import constant_warnings
    from ncc.reports.run import Run, file_writer
    from ncc.runtime import Device
    from ncc.runtime.network import read_blob
    from ncc.runtime.ports import output_area
    from ncc.runtime.samples import sample_for

    output, (given, *others) = arguments.output, arguments.input
    if others:
        raise UsageError("ncc run takes one --input", fix="for several inputs, give an .npz keyed by their names")
    for source in (arguments.blob, given) if output else ():
        check_output(output, source, "--output")
    blob, outline = read_blob(arguments.blob)
    as_file = output and file_writer(output, output_area(outline).ports)
    sample = sample_for(outline, given, arguments.input_order, arguments.resize)
    if sample.picture:
        print(f"fed {sample.name} {sample.picture}", file=sys.stderr)
        terminal.warn(constant_warnings(outline.description, [sample.picture.name]))
    with Device.open(arguments.device, timeout=arguments.timeout) as device:
        report = Run.of(arguments.blob.name, str(device), sample, device.load(blob).infer(sample.inputs))
        if as_file:
            write_atomically(output, as_file(report))
        if not (output and is_standard_output(output)):
            print(report.to_json() if arguments.json else report)
    terminal.warn(report.warnings())
    print(f"ran on {device}" + (f"; wrote {printable(str(output))}" if output else ""), file=sys.stderr)
    return 0
