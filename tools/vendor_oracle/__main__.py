"""Set up Intel's Myriad compiler (OpenVINO 2021.4.2), and compile models with it. No stick is needed."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from tools.vendor_oracle.environment import OracleUnavailableError
from tools.vendor_oracle.oracle import PLATFORMS, Job, Oracle


def _pair(text: str) -> tuple[str, str]:
    key, separator, value = text.rpartition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} has no '='")
    return key, value


def _shape(text: str) -> tuple[str, list[int]]:
    name, sizes = _pair(text)
    return name, [int(size) for size in sizes.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.vendor_oracle", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("setup", help="install the environment if need be, and print where it is")
    compile_ = commands.add_parser("compile", help="write NAME.vendor.blob for each ONNX or IR model")
    compile_.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    compile_.add_argument("--chip", choices=PLATFORMS, default="x", help="Myriad X (the default) or Myriad 2")
    compile_.add_argument("--input-type", choices=["FP16", "U8", "FP32"], default="FP16")
    compile_.add_argument("--output-type", choices=["FP16", "FP32"], default="FP16")
    compile_.add_argument("--input-shape", type=_shape, action="append", default=[], metavar="NAME=1,3,224,224")
    compile_.add_argument("--set", type=_pair, action="append", default=[], metavar="KEY=VALUE", help="a plugin key")
    compile_.add_argument("--out", type=Path, metavar="FOLDER", help="by default, each model's own folder")
    return parser


def _compile(oracle: Oracle, args: argparse.Namespace) -> int:
    options = (args.chip, args.input_type, args.output_type, dict(args.set), dict(args.input_shape))
    outcomes = oracle.compile_all(Job(model, *options) for model in args.models)
    for model, outcome in zip(args.models, outcomes):
        if outcome.blob is None:
            print(f"error: {model}: {outcome.error}", file=sys.stderr)
            continue
        path = (args.out or model.parent) / f"{model.stem}.vendor.blob"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(outcome.blob)
        print(path)
    return int(any(outcome.blob is None for outcome in outcomes))


def main(argv: list[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        oracle = Oracle.setup()
        if args.command == "compile":
            return _compile(oracle, args)
    except (OracleUnavailableError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"python: {oracle.python}\nlibraries: {oracle.libraries}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
