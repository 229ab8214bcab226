"""`mvNCCompile`, `mvNCCheck` and `mvNCProfile`: NCSDK's commands, with its flags and defaults, over ncc."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ncc.cli import main, terminal
from ncc.cli.failures import exit_status_of
from ncc.cli.outputs import output_path
from ncc.cli.parser import Parser
from ncc.compiler.errors import DoesNotFitError, UsageError, printable

_FAILED = DoesNotFitError.exit_status
_PROFILE_PAGE = Path("output_report.html")
_TARGETS = {"ncs2": "the Neural Compute Stick 2 (NCS2)", "ncs": "the first Neural Compute Stick (Myriad 2)"}

_REFUSALS = {
    "-ec": ("ncc always places a concatenation's parts where they belong, and cannot be told not to", "leave it out"),
    "--tf-ssd-config": (
        "ncc takes an SSD's post-processing from the graph itself",
        "leave it out, and leave out -on or name the detections with it",
    ),
    "--accuracy_adjust": ("ncc scales the weights of hardware layers by itself", "leave it out, and run mvNCCheck"),
}
# Each command refuses the others' flags by name, or argparse would take `-o` for `-on`.
_OWN_FLAGS = {"mvNCCompile": ("-o",), "mvNCCheck": ("-i", "-id", "-S", "-M", "-cs", "-metric")}
_RANKS = {"top1": 1, "top5": 5}


def compile_main(argv: Sequence[str] | None = None) -> int:
    return _run(compile_parser(), _compile, argv)


def check_main(argv: Sequence[str] | None = None) -> int:
    return _run(check_parser(), _check, argv)


def profile_main(argv: Sequence[str] | None = None) -> int:
    return _run(profile_parser(), _profile, argv)


def compile_parser() -> argparse.ArgumentParser:
    parser = _parser("mvNCCompile", "Compile a model to a graph file.", "compile")
    parser.add_argument(
        "-o", type=output_path, default=Path("graph"), metavar="FILE", help="the output (default: graph)"
    )
    return parser


def check_parser() -> argparse.ArgumentParser:
    parser = _parser("mvNCCheck", "Run a model's graph file, and compare its outputs with float32.", "check")
    parser.add_argument("-i", metavar="FILE", help="a picture, read as 0 to 1, or an .npy (default: a seeded input)")
    parser.add_argument("-id", type=int, metavar="N", help="fail unless this class comes first")
    parser.add_argument("-S", type=float, metavar="X", help="multiply the input by this: 255 gives 0 to 255")
    parser.add_argument("-M", metavar="MEAN", help="then subtract this: a number, one for each channel, or an .npy")
    parser.add_argument("-cs", metavar="A,B,C", help="channel order: 2,1,0 is BGR (default), 0,1,2 is RGB")
    parser.add_argument(
        "-metric",
        choices=(*_RANKS, "accuracy_metrics"),
        help="pass if -id's class, or else float32's first, is first or among the first five (default: compare values)",
    )
    parser.add_argument("--device", metavar="NAME", help="run on a stick from `ncc devices` (default: the simulator)")
    return parser


def profile_parser() -> argparse.ArgumentParser:
    parser = _parser("mvNCProfile", f"Show the time of each layer, and write {_PROFILE_PAGE}.", "profile")
    parser.add_argument("--device", metavar="NAME", help="measure on a stick from `ncc devices` (default: estimate)")
    return parser


class _Refuse(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        reason, fix = self.const
        raise UsageError(f"{option_string} is not supported: {reason}", fix=fix)


def _parser(name: str, description: str, successor: str) -> argparse.ArgumentParser:
    parser = Parser(
        prog=name,
        description=f"{description}\nIt takes NCSDK's flags; `ncc {successor}` has more.",
        epilog=f"NCSDK's {', '.join(_REFUSALS)} are refused.",
    )
    parser.add_argument("network", type=Path, help="a .prototxt, a .meta, a .pb, or a model in another format")
    parser.add_argument("-w", dest="weights", type=Path, metavar="FILE", help="the .caffemodel or the checkpoint")
    parser.add_argument("-in", dest="inputs", action="append", metavar="NODE", help="start at this node")
    parser.add_argument("-on", dest="outputs", action="append", metavar="NODE", help="stop at this node")
    parser.add_argument("-is", dest="input_size", nargs=2, type=int, metavar=("W", "H"), help="the input's size")
    parser.add_argument("-s", dest="shaves", type=int, metavar="N", help="the most SHAVEs to use (default: 1)")
    parser.add_argument("--target", choices=_TARGETS, help="ncs2 (default), or ncs for the first stick")
    parser.add_argument("--ma2480", action="store_true", help="the same as --target ncs2")
    parser.add_argument("--new-parser", action="store_true", help="has no effect: ncc has one parser for each format")
    foreign = {
        flag: (f"it is a flag of {owner}", "leave it out")
        for owner, flags in _OWN_FLAGS.items()
        for flag in flags
        if owner != name
    }
    for flag, refusal in (_REFUSALS | foreign).items():
        parser.add_argument(flag, action=_Refuse, nargs="?", const=refusal, help=argparse.SUPPRESS)
    return parser


def _run(
    parser: argparse.ArgumentParser,
    command: Callable[[argparse.Namespace, dict[str, Any]], int],
    argv: Sequence[str] | None,
) -> int:
    def run() -> int:
        arguments = parser.parse_args(argv)
        return command(arguments, _options(arguments))

    return exit_status_of(run)


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword options of `ncc.compile`, and say what was assumed."""
    if arguments.ma2480 and arguments.target == "ncs":
        raise UsageError("--ma2480 means --target ncs2, and cannot go with --target ncs")
    target = arguments.target or "ncs2"
    _note(f"Targeting {_TARGETS[target]}." + " For the first stick, add --target ncs." * (not arguments.target))
    shaves = _shaves(arguments.shaves, target)
    cut = {keyword: getattr(arguments, keyword) for keyword in ("weights", "inputs", "outputs", "input_size")}
    return {**cut, **_one_picture(arguments), "target": target, "shaves": shaves}


def _one_picture(arguments: argparse.Namespace) -> dict[str, Any]:
    """Caffe's deploy files often ask for a batch of 10, and NCSDK's programs send one picture."""
    from ncc.compiler.frontends.formats import describe_model, format_of, open_model

    if not arguments.network.is_file():  # a pipe can be read only once
        return {}
    file = open_model(arguments.network, arguments.weights)
    inputs = describe_model(file).inputs if format_of(file).name == "caffe" else ()
    if len(inputs) != 1 or arguments.inputs not in (None, ["input"], [inputs[0].name]):
        return {}
    batch, *rest = inputs[0].shape or (1,)
    if len(rest) != 3 or (batch or 1) == 1 or None in rest:
        return {}
    _note(f"Compiling for one picture at a time, though the file asks for {batch}.")
    return {"input_shapes": (1, rest[0], *(arguments.input_size or rest[:0:-1])[::-1]), "input_size": None}


def _shaves(most: int | None, target: str) -> int:
    """On the NCS2, more SHAVEs than the target's own count would leave no room for its second stream."""
    from ncc.backends.myriad.targets import TARGETS

    fastest = TARGETS[target].shaves
    if most is None:
        _note(f"Using 1 SHAVE, as NCSDK did. -s 12 lets ncc use {fastest}, which is faster.")
        return 1
    if most > fastest:
        _note(f"Using {fastest} of the {most} SHAVEs that -s allows, which gives the most frames a second.")
    return min(most, fastest)


def _compile(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    words = [f"--output={arguments.o}", f"--target={options['target']}", f"--shaves={options['shaves']}"]
    words += [f"--input-node={name}" for name in arguments.inputs or ()]
    words += [f"--output-node={name}" for name in arguments.outputs or ()]
    words += [f"--weights={arguments.weights}"] if arguments.weights else []
    if options["input_size"]:
        words += ["--input-size", *map(str, options["input_size"])]
    if "input_shapes" in options:
        words += [f"--input-shape={','.join(map(str, options['input_shapes']))}"]
    return main(["compile", *words, "--", str(arguments.network)])


def _check(arguments: argparse.Namespace, keywords: dict[str, Any]) -> int:
    from ncc.blob import rereadable
    from ncc.checking import check_model
    from ncc.cli.legacy_input import prepare_inputs, reference_class, top_classes
    from ncc.compiling import compile_model
    from ncc.options import Options
    from ncc.runtime import Device
    from ncc.runtime.device import SIMULATOR

    if arguments.device is None:
        _note("Running on the simulator. To run on a stick, add --device with a name from `ncc devices`.")
    device_name = arguments.device or SIMULATOR
    source, options = rereadable(arguments.network), Options.of(keywords)
    inputs = classes = None
    expected, rank = arguments.id, _RANKS.get(arguments.metric)
    if any(getattr(arguments, flag.lstrip("-")) is not None for flag in _OWN_FLAGS["mvNCCheck"]):
        blob = compile_model(source, options).blob
        inputs = prepare_inputs(blob.inputs, arguments.i, arguments.S, arguments.cs, arguments.M)
        if rank and expected is None:
            expected = reference_class(source, options, inputs)
        if expected is not None:
            with Device.open(device_name) as device:
                classes = top_classes(device.load(blob).infer(inputs), expected)
    report = check_model(source, options, inputs, device_name)
    terminal.show(str(report), good=report.passed)
    terminal.warn(report.warnings)
    passed = report.passed
    if classes:
        is_found = expected in list(classes)[: rank or 1]
        passed = is_found if rank else passed and is_found
        place = "among the first five" if rank == 5 else "first"
        ranking = ", ".join(f"{index} ({score:.4g})" for index, score in classes.items())
        print(f"\nExpected class {expected} {place}. The top classes are {ranking}.")
        if rank:
            print(f"With -metric {arguments.metric}, that alone decides.")
    print(f"\nResult: {'Pass' if passed else 'Fail'}")
    return 0 if passed else _FAILED


def _profile(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    from ncc.cli.legacy_profile import profile
    from ncc.runtime.files import write_atomically

    if arguments.device is None:
        _note("Estimating. To measure on a stick, add --device with a name from `ncc devices`.")
    table, estimate = profile(arguments.network, options, arguments.device)
    print(table)
    write_atomically(_PROFILE_PAGE, estimate.to_html().encode())
    _note(f"Wrote {_PROFILE_PAGE}, whose times are estimates.")
    if not estimate.fits:
        raise DoesNotFitError(estimate.verdict)
    return 0


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)
