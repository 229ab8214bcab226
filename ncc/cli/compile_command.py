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
  ncc compile model.onnx --target oak --scale 255 --swap-rb
  ncc compile yolo11n.onnx --target oak -o yolo11n.tar.xz"""


def add_commands(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "compile",
        help="compile a model to a blob",
        usage="%(prog)s MODEL [-o FILE] [options]",
        description="Compile a model to a blob that a Neural Compute Stick or an OAK camera loads.",
        epilog=_EXAMPLES,
    )
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="ONNX, TensorFlow, TensorFlow Lite, Keras, OpenVINO IR or Caffe"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=output_path,
        metavar="FILE",
        help="a blob, or for a camera an NN Archive (.tar.xz, .tar.gz, .tar) or a .superblob "
        "(default: the model's name with .blob, in the current folder)",
    )
    add_model_options(parser)
    parser.set_defaults(run=_compile)


def _compile(arguments: argparse.Namespace) -> int:
    # Below our own nested imports, numpy's would make Python map and unmap a chunk of its stack hundreds of times.
    import numpy  # noqa: F401

    from ncc.exporting import export_model
    from ncc.reports.compiled import compile_warnings, describe_exported
    from ncc.runtime.files import write_atomically

    output = arguments.output or Path(f"{arguments.model.absolute().stem}.blob")  # `.` has no name of its own
    keywords = model_options(arguments)
    check_output(output, "-o", arguments.model, keywords)
    with terminal.progress() as progress:
        exported = export_model(arguments.model, keywords, output, progress)
    write_atomically(output, exported.content)
    report = describe_exported(exported, output)
    if is_standard_output(output):
        print(report, file=sys.stderr)
    else:
        terminal.show(report, good=True)
    terminal.warn(compile_warnings(exported.compiled))
    return 0
