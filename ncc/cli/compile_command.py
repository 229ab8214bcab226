"""`ncc compile`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ncc.cli import terminal
from ncc.cli.model_options import add_model_options, model_options
from ncc.cli.outputs import check_output, is_standard_output, output_path

if TYPE_CHECKING:
    from ncc.cli.parser import Subparsers

_EXAMPLES = """\
examples:
  ncc compile model.onnx
  ncc compile model.pb -in input -on logits -is 224 224 -o model.blob
  ncc compile model.onnx --target oak --scale 255 --swap-rb"""


def add_commands(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "compile",
        help="compile a model to a blob",
        usage="%(prog)s MODEL [-o BLOB] [options]",
        description="Compile a model to a blob that a Neural Compute Stick or an OAK camera loads.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help="a frozen graph (.pb, .pbtxt) or an ONNX model")
    parser.add_argument(
        "-o",
        "--output",
        type=output_path,
        metavar="BLOB",
        help="default: the model's name with .blob, in the current folder",
    )
    add_model_options(parser)
    parser.set_defaults(run=_compile)


def _compile(arguments: argparse.Namespace) -> int:
    from ncc.compiling import compile_model
    from ncc.options import Options
    from ncc.reports.compiled import describe_compiled
    from ncc.reports.feeding import byte_warnings

    options = Options.of(model_options(arguments))
    output = arguments.output or Path(f"{arguments.model.stem}.blob")
    check_output(output, arguments.model, "-o")
    with terminal.progress() as progress:
        compiled = compile_model(arguments.model, options, progress)
    compiled.blob.save(output)
    report = describe_compiled(compiled, options, output)
    if is_standard_output(output):
        print(report, file=sys.stderr)
    else:
        terminal.show(report, good=True)
    terminal.warn(byte_warnings(compiled.blob))
    return 0
