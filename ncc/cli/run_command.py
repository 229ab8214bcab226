"""`ncc run`."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ncc.cli import terminal
from ncc.cli.device_commands import DEVICE_HELP, add_timeout
from ncc.cli.model_options import add_model_options, model_options
from ncc.cli.outputs import is_standard_output
from ncc.compiler.errors import InputError, counted, printable

if TYPE_CHECKING:
    from ncc.cli.parser import Subparsers
    from ncc.cli.run_outputs import RunOutput
    from ncc.reports.run import Run
    from ncc.runtime import Network
    from ncc.runtime.blob_files import BlobFile
    from ncc.runtime.samples import Sample

_EXAMPLES = """\
examples:
  ncc run yolo11n.tar.xz --device sim --input street.jpg --output boxes.png
  ncc run resnet18.onnx --preprocess imagenet --labels imagenet.txt --input photos/
  ncc run model.blob --input tensors.npz --output outputs.npz"""


def add_commands(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "run",
        help="run a model, a blob or an archive on a stick or on the simulator",
        usage="%(prog)s MODEL|BLOB|ARCHIVE [--input FILE|FOLDER] [--output FILE] [--device NAME] [options]",
        description="Run a network on each input. Prints classes or boxes by name where it has a head, and else a\n"
        "summary of its outputs. Of the options for compiling, a blob or an archive takes --head,\n"
        "--labels, --input-order, --resize, and for a superblob --shaves.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("source", type=Path, metavar="MODEL|BLOB|ARCHIVE", help="from ncc, Intel or Luxonis")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="FILE|FOLDER",
        help="a picture, an .npy, an .npz keyed by the inputs' names, or a folder of them; repeatable (default: zeros)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="draw the results on the picture as .png or .jpg, or on each picture into FOLDER/; or save the outputs "
        "as .npz, .npy, .json or .csv",
    )
    parser.add_argument("--device", metavar="NAME", help=DEVICE_HELP)
    add_timeout(parser)
    parser.add_argument("--json", action="store_true", help="print JSON: an object, or for several inputs a list")
    parser.add_argument("--min-score", type=float, metavar="S", help="the least score of a detection (default: 0.5)")
    parser.add_argument("--max-overlap", type=float, metavar="IOU", help="past which a YOLO's box hides a weaker one")
    add_model_options(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from ncc.cli.run_outputs import RunOutput
    from ncc.cli.run_source import blob_to_run
    from ncc.runtime import Device
    from ncc.runtime.ports import output_area
    from ncc.runtime.samples import sample_files
    from ncc.runtime.side_outputs import shortfalls_unlogged

    files = [file for path in arguments.input for file in sample_files(path)]
    is_several = files != list(map(Path, arguments.input)) or len(files) > 1
    output = None
    if arguments.output is not None:
        output = RunOutput(arguments.output, files, arguments.source, model_options(arguments), is_several)
    blob = blob_to_run(arguments, files, output)
    if output:
        output.check(output_area(blob.outline).ports)
    job = _Job(arguments, blob, output, is_several)
    only = None if is_several else job.sample(files[0] if files else None)  # so that no stick boots for a wrong input

    with Device.open(arguments.device, timeout=arguments.timeout) as device, shortfalls_unlogged():
        network = device.load(blob)
        failures = 0
        for file in files or (None,):
            try:
                job.run(network, str(device), file, only or job.sample(file))
            except InputError as error:
                if not is_several:
                    raise
                print(f"error: {error}", file=sys.stderr)
                failures += 1
        job.finish()
    count = f"{counted(len(files) - failures, 'input')} " * is_several
    wrote = f"; wrote {printable(str(output.path))}" if output else ""
    print(f"ran {count}on {device}{wrote}" + f"; {failures:,} failed" * bool(failures), file=sys.stderr)
    return InputError.exit_status if failures else 0


class _Job:
    """Runs the samples one by one, and reports each as soon as it is done."""

    def __init__(self, arguments: argparse.Namespace, blob: BlobFile, output: RunOutput | None, several: bool) -> None:
        self._arguments = arguments
        self._outline = blob.outline
        self._output = output
        self._is_several = several
        self._prints = not (output and is_standard_output(output.path))
        self._has_fed = False
        self._collected: list[object] = []

    def sample(self, file: Path | None) -> Sample:
        from ncc.reports.feeding import constant_warnings
        from ncc.runtime.samples import sample_for

        sample = sample_for(self._outline, file, self._arguments.input_order, self._arguments.resize)
        if file is None:
            print("fed zeros, since there is no --input", file=sys.stderr)
        elif sample.picture and not self._has_fed:
            print(f"fed {sample.name} {sample.picture}", file=sys.stderr)
            terminal.warn(constant_warnings(self._outline.description, [sample.picture.name]))
            self._has_fed = True
        return sample

    def run(self, network: Network, device: str, file: Path | None, sample: Sample) -> None:
        from ncc.reports.run import Run
        from ncc.runtime import decode_results

        run = Run.of(self._arguments.source.name, device, sample, network.infer(sample.inputs), None)
        terminal.warn(run.warnings())
        if network.description.head and (run.finite or not (self._output and self._output.holds_tensors)):
            limits = {"min_score": self._arguments.min_score, "max_overlap": self._arguments.max_overlap}
            run = replace(run, results=decode_results(network, run.outputs, sample.picture, **limits))
        if self._output:
            self._output.add(file, run)
        self._report(run)

    def _report(self, run: Run) -> None:
        as_json = self._arguments.json
        if self._is_several and (as_json or (self._output and self._output.collects)):
            self._collected.append(run.to_dict())
        if self._prints and not self._is_several:
            print(run.to_json() if as_json else run)
        elif self._prints and not as_json:
            print(f"{run.input}:", run, sep=" " if run.results else "\n", flush=True)

    def finish(self) -> None:
        if self._output:
            self._output.finish(self._collected)
        if self._prints and self._is_several and self._arguments.json:
            print(json.dumps(self._collected, indent=2))
