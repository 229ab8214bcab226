"""Compile seeded random ONNX models, and compare each simulated blob with onnxruntime."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from tests.random_graphs.families import FAMILIES
from tests.random_graphs.judge import fault, shrink


def seed_range(text: str) -> range:
    start, _, stop = text.partition(":")
    return range(int(start), int(stop or int(start) + 1))


def describe(case: Any) -> str:
    """List the nodes with their operands' shapes and their attributes."""
    from onnx.helper import printable_attribute

    arrays = case.sketch.values | case.sketch.constants
    lines = []
    for node in case.model()[0].graph.node:
        operands = ", ".join(f"{name}{list(arrays[name].shape)}" for name in node.input if name)
        attributes = " ".join(str(printable_attribute(item)).replace(" ", "") for item in node.attribute)
        lines.append(f"    {', '.join(node.output)} = {node.op_type}({operands}) {attributes}")
    return "\n".join(lines)


def save(case: Any, stem: Path) -> None:
    model, inputs = case.model()
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".onnx").write_bytes(model.SerializeToString())
    stem.with_suffix(".json").write_text(json.dumps(case.options))
    np.savez(stem.with_suffix(".npz"), **inputs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.random_graphs", description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(100), metavar="A:B", help="default: 0:100")
    parser.add_argument("--family", choices=FAMILIES, default="mixed", help="default: mixed, small graphs of any op")
    parser.add_argument("--shrink", action="store_true", help="cut each failing model down, and list its nodes")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write each failing model, its inputs and options")
    args = parser.parse_args()

    failures = 0
    for seed in args.seeds:
        case = FAMILIES[args.family](seed)
        if cause := fault(case):
            failures += 1
            options = " ".join(f"{key}={value}" for key, value in case.options.items())
            print(f"{args.family} {seed} [{options}] {cause}", flush=True)
            if args.shrink:
                case = shrink(case)
                print(describe(case), flush=True)
            if args.save:
                save(case, args.save / f"{args.family}_{seed}")
    print(f"{failures} of {len(args.seeds)} {args.family} graphs failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
