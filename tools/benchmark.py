"""Compare ncc with Intel's compiler on the benchmark networks, at 7 SHAVEs and 9 CMX slices.

Blobs are compared by work counted in their bytes, not by timing on a device. ONNX networks go through both compilers
side by side. For TensorFlow networks the vendor's figures are the recorded ones in tools/data, which include its
Model Optimizer and come from another machine. tools.make_zoo and tools.make_held_out build folders of networks.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ncc.backends.myriad.cost.work import count, engine_share
from ncc.backends.myriad.format import decode
from tools.scaling import show_scaling
from tools.vendor_oracle import Oracle, OracleUnavailableError

ROOT = Path(__file__).resolve().parent.parent
Figures = dict[str, float]

# Figure: heading, divisor and decimal places.
_BLOB_COLUMNS = {
    "yardstick_ms": ("Yardstick, ms", 1, 1),
    "engine_cycles": ("Engine cycles, M", 1e6, 1),
    "ddr_bytes": ("DDR moved, MB", 1e6, 1),
    "bss_bytes": ("Scratch, MB", 1e6, 2),
    "blob_bytes": ("Blob, MB", 1e6, 2),
    "stages": ("Stages", 1, 0),
}
_COMPILE_COLUMNS = {"cpu_s": ("Compile CPU, s", 1, 2), "rss_mib": ("Compile memory, MiB", 1, 0)}


class CompileError(Exception):
    pass


def blob_figures(blob: bytes) -> Figures:
    """Return the figures of any blob, named as in tools/data/vendor-blobs.tsv."""
    executable, constants = decode(blob)
    counts = count(executable)
    return {
        "yardstick_ms": round(counts.yardstick_ms, 2),
        "engine_cycles": counts.cycles,
        "ddr_bytes": counts.ddr_bytes,
        "stages": len(executable.stages),
        "bss_bytes": executable.bss_bytes,
        "blob_bytes": len(blob),
        "engine_share": engine_share(executable, constants) or 0,
    }


def recorded_figures() -> dict[str, Figures]:
    """Return the vendor's figures for each network that it compiles with the neural engine."""

    def rows(name: str) -> list[dict[str, str]]:
        with (ROOT / "tools" / "data" / name).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file, delimiter="\t"))

    figures = {row["model"]: {key: float(row[key]) for key in _BLOB_COLUMNS} for row in rows("vendor-blobs.tsv")}
    for row in rows("vendor-baseline.tsv"):
        if (name := Path(row["model"]).stem) in figures:
            figures[name].update(cpu_s=float(row["total_cpu_s"]), rss_mib=float(row["peak_rss_mb"]))
    return figures


def _ports(model: Path) -> tuple[dict[str, tuple[int, ...]], list[str]]:
    """Return the input shapes and the output names of the results recorded beside a network."""
    with np.load(model.with_suffix(".npz")) as arrays:
        inputs = {key.removeprefix("in:"): arrays[key].shape for key in arrays if key.startswith("in:")}
        return inputs, [key.removeprefix("out:") for key in arrays if key.startswith("out:")]


def _ncc_options(model: Path) -> list[str]:
    inputs, outputs = _ports(model)
    options = [word for name in outputs for word in ("-on", name)]
    for name, shape in inputs.items():
        options += ("-in", name, "--input-shape", f"{name}={','.join(map(str, shape))}")
    return options


def edited_for_vendor(model: Path, scratch: Path) -> Path:
    """Return the model, or a copy with the edits that the vendor needs: fixed input sizes, and no HardSigmoid."""
    proto = onnx.load(model)
    graph, (shapes, _) = proto.graph, _ports(model)
    is_edited = False
    for port in graph.input:
        for dim, size in zip(port.type.tensor_type.shape.dim, shapes.get(port.name, ())):
            is_edited |= dim.dim_value != size
            dim.dim_value = size
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "HardSigmoid":
            is_edited = True
            out = node.output[0]
            values = {"alpha": 0.2, "beta": 0.5, "low": 0, "high": 1, **{a.name: a.f for a in node.attribute}}
            graph.initializer.extend(numpy_helper.from_array(np.float32(v), f"{out}/{k}") for k, v in values.items())
            graph.node.insert(index, helper.make_node("Add", [f"{out}/scaled", f"{out}/beta"], [f"{out}/shifted"]))
            graph.node.insert(index, helper.make_node("Mul", [node.input[0], f"{out}/alpha"], [f"{out}/scaled"]))
            node.CopyFrom(helper.make_node("Clip", [f"{out}/shifted", f"{out}/low", f"{out}/high"], [out]))
    if not is_edited:
        return model
    onnx.save(proto, scratch / model.name)
    return scratch / model.name


def measure(tool: str, model: Path, options: Sequence[str], scratch: Path) -> Figures:
    """Compile in a process of its own, and return the blob's figures with the cost."""
    blob = scratch / "measured.blob"
    command = [sys.executable, "-m", "tools.benchmark_meter", tool, str(model), str(blob), *options]
    environment = dict(os.environ)
    if tool == "ncc":
        # An installed package has its bytecode, and a checkout may not.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        environment["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise CompileError(f"{tool} fails on {model.name}: {done.stderr.strip()}")
    return blob_figures(blob.read_bytes()) | json.loads(done.stdout)


def median_runs(compiles: Sequence[Callable[[], Figures]], runs: int) -> list[Figures]:
    """Return each one's median run. They take turns, so that a change in the machine's load meets them alike.

    Several runs come after one that does not count, which writes bytecode and reads the files into memory.
    """
    rounds = [[run() for run in compiles] for _ in range(runs + (runs > 1))][-runs:]
    return [sorted(results, key=itemgetter("cpu_s"))[runs // 2] for results in zip(*rounds)]


def _row(*cells: str) -> str:
    return f"| {cells[0]:<22} | " + " | ".join(f"{cell:>16}" for cell in cells[1:]) + " |"


def format_table(ours: Mapping[Path, Figures], theirs: Mapping[Path, Figures], blobs_only: bool) -> list[str]:
    """Return a Markdown table whose cells are ours / the vendor's, and the geometric means of those ratios."""
    columns = _BLOB_COLUMNS if blobs_only else _BLOB_COLUMNS | _COMPILE_COLUMNS
    lines = [
        _row("ncc / vendor", *(heading for heading, _, _ in columns.values()), "MACs on engine"),
        _row("---", *["--:"] * (len(columns) + 1)),
    ]
    for model, figures in ours.items():
        both = (figures, theirs.get(model))
        cells = [
            " / ".join(f"{side[key] / unit:.{places}f}" if side else "-" for side in both)
            for key, (_, unit, places) in columns.items()
        ]
        lines.append(_row(model.name, *cells, f"{figures['engine_share']:.0%}"))

    def ratios(key: str, suffix: str = "") -> dict[Path, float]:
        # A blob can do without scratch or the engine, and a zero would make the mean say nothing.
        shared = (model for model in ours if model in theirs and model.name.endswith(suffix) and ours[model][key])
        return {model: ours[model][key] / theirs[model][key] for model in shared}

    lines.append("")
    for key, (heading, _, _) in columns.items():
        for suffix in (".pb", ".onnx") if key == "cpu_s" else ("",):
            if found := ratios(key, suffix):
                worst = max(found, key=found.__getitem__)
                label = f"{heading.partition(',')[0]} {suffix}"
                mean = f"geometric mean {geometric_mean(found.values()):.3f} over {len(found)}"
                lines.append(f"{label:<18} {mean}; highest {found[worst]:.2f}, {worst.name}")
    return lines


def compare(models: Sequence[Path], blobs_only: bool, runs: int, scratch: Path) -> int:
    recorded = recorded_figures()
    side_by_side = [model for model in models if model.suffix == ".onnx" and not blobs_only]
    oracle_options = [str(Oracle.setup().folder)] if side_by_side else []
    ours, theirs, failures = {}, {model: recorded[model.stem] for model in models if model.stem in recorded}, 0
    for model in models:
        print(model.name, file=sys.stderr)
        try:
            compiles = [partial(measure, "ncc", model, _ncc_options(model), scratch)]
            if model in side_by_side:
                compiles.append(partial(measure, "vendor", edited_for_vendor(model, scratch), oracle_options, scratch))
            ours[model], *vendors = median_runs(compiles, runs)
            if vendors:
                (theirs[model],) = vendors
                record = recorded.get(model.stem, theirs[model])
                if differing := [key for key in _BLOB_COLUMNS if theirs[model][key] != record[key]]:
                    print(f"  the vendor's blob differs from the record in {', '.join(differing)}", file=sys.stderr)
        except CompileError as error:
            print(f"error: {error}", file=sys.stderr)
            failures += 1
    print("\n".join(format_table(ours, theirs, blobs_only)))
    return int(failures > 0)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    parser.add_argument("zoo", nargs="?", type=Path, metavar="ZOO", help="NAME.pb or NAME.onnx, each with NAME.npz")
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, the networks with recorded figures")
    parser.add_argument("--all", action="store_true", help="take every network in ZOO")
    parser.add_argument("--blobs-only", action="store_true", help="compile once, and use only the vendor's records")
    parser.add_argument("--scaling", action="store_true", help="instead, time ncc on models that grow tenfold")
    parser.add_argument("--runs", type=int, choices=(3, 5, 7), default=3, help="compiles to take the median of")
    args = parser.parse_args(argv)
    if args.scaling == bool(args.zoo):
        parser.error("give either ZOO or --scaling")
    if args.all and args.zoo:
        args.names += sorted(path.stem for path in args.zoo.glob("*.npz"))
        if not args.names:
            parser.error(f"{args.zoo} has no .npz files")
    models = []
    for name in [] if args.scaling else dict.fromkeys(args.names) or recorded_figures():
        found = [path for suffix in (".pb", ".onnx") if (path := args.zoo.absolute() / f"{name}{suffix}").exists()]
        if not found or not found[0].with_suffix(".npz").exists():
            parser.error(f"{args.zoo} has no {name}.pb or {name}.onnx with a {name}.npz")
        models.append(found[0])
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if args.scaling:
                return show_scaling(args.runs, Path(scratch))
            return compare(models, args.blobs_only, 1 if args.blobs_only else args.runs, Path(scratch))
    except (CompileError, OracleUnavailableError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
