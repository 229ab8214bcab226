"""Count how many of ONNX's backend node tests compile and simulate to the right numbers.

The cases are those that make sense on a static-shape fp16 device. The models, inputs and expected outputs are ONNX's
own; the only edit is that shapes, axes, pads, indices and weights move from graph inputs into initializers.
Every release of onnx adds cases and raises their opsets, so counts compare only within one version.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Container
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

import ncc
from ncc.compiler.graph import Array
from ncc.compiler.numerics import FP16_MAX
from ncc.runtime import Device

TestCase = Any  # onnx's own class, whose every field is optional
Arrays = dict[str, Any]

TOLERANCE = 1e-2  # relative and absolute
VERDICTS = ("right", "refused", "wrong", "crashed")
# Rounding their inputs to fp16 already moves the results past the tolerance.
BEYOND_FP16 = {"tan", "softmax_large_number", "logsoftmax_large_number", "log1p_near_negative_one_float32"}

ONNX_VERSION = "1.24.0"

INDEX_OPS = {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK"}
EXCLUDED_OPS = {
    "sequence or optional": {"OptionalGetElement", "OptionalHasElement"},
    "randomness": {"Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike"},
    "training": {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"},
    "data-dependent shape": {"Range", "Unique"},
}

# Positions of the float32 inputs, after the first, that are activations and so stay graph inputs.
EVERY = range(1, 100)
ACTIVATIONS: dict[str, Container[int]] = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Mean", "Sum"], EVERY),
    **dict.fromkeys(["Concat", "MatMul", "Einsum", "GeGLU", "SwiGLU"], EVERY),
    **dict.fromkeys(["Attention", "LinearAttention"], EVERY),
    **dict.fromkeys(["GridSample", "NonMaxSuppression", "RoiAlign", "TensorScatter"], (1,)),
    **dict.fromkeys(["Scatter", "ScatterElements", "ScatterND"], (2,)),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], (5, 6)),
    "CausalConvWithState": (3,),
    "DeformConv": (2, 4),
}


def as_array(value: object) -> Any:
    """Return a test value as an array, or None for a sequence or an absent optional."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, (np.ndarray, np.generic)) else None


def named_values(case: TestCase) -> tuple[Arrays, Arrays]:
    """Return the case's inputs and expected outputs, each as {name: array or None}."""
    graph = case.model.graph
    inputs, outputs = case.data_sets[0]
    return (
        {port.name: as_array(value) for port, value in zip(graph.input, inputs)},
        {port.name: as_array(value) for port, value in zip(graph.output, outputs)},
    )


def in_training_mode(node: onnx.NodeProto, inputs: Arrays) -> bool:
    if node.op_type == "Dropout":
        return len(node.input) > 2 and bool(inputs.get(node.input[2], False))
    return any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)


def fits_fp16(array: Array) -> bool:
    return array.dtype.kind in "iub" or bool(np.all(np.abs(array.astype(np.float64)) <= FP16_MAX))


def reason_to_skip(case: TestCase) -> str | None:
    """Say why a one-operator case is left out, or return None to keep it."""
    graph = case.model.graph
    inputs, outputs = named_values(case)
    values = [*inputs.values(), *outputs.values()]
    ops = {node.op_type for node in graph.node}
    ports = [*graph.input, *graph.output]

    if any(node.domain not in ("", "ai.onnx") for node in graph.node):
        return "operator outside the default domain"
    if any(value is None for value in values) or not all(port.type.HasField("tensor_type") for port in ports):
        return "sequence or optional"
    if any(value.dtype.kind in "OSU" for value in values):
        return "strings"
    if has_subgraph(graph):
        return "control flow"
    if not inputs or values[0].dtype != np.float32:
        return "first input not float32"
    for reason, excluded in EXCLUDED_OPS.items():
        if ops & excluded:
            return reason
    if any(in_training_mode(node, inputs) for node in graph.node):
        return "training"
    output_types = (np.float32, np.int64) if ops & INDEX_OPS else (np.float32,)
    if any(value.dtype not in output_types for value in outputs.values()):
        return "output not float32"
    if any(value.size == 0 for value in (values[0], *outputs.values())):
        return "empty tensor"
    if not all(fits_fp16(value) for value in values):
        return "value not finite in fp16"
    return None


def has_subgraph(graph: onnx.GraphProto) -> bool:
    return any(attribute.HasField("g") for node in graph.node for attribute in node.attribute)


def runtime_inputs(case: TestCase) -> set[str]:
    """Return the names of a one-operator case's inputs that stay graph inputs."""
    inputs, _ = named_values(case)
    names = {next(iter(inputs))}
    for node in case.model.graph.node:
        for position, name in enumerate(node.input):
            is_activation = position in ACTIVATIONS.get(node.op_type, ())
            if is_activation and name in inputs and inputs[name].dtype == np.float32 and inputs[name].size:
                names.add(name)
    return names


def write_case(case: TestCase, live: set[str], outdir: Path) -> None:
    """Write the case with every input outside `live` frozen into an initializer."""
    inputs, outputs = named_values(case)
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    del model.graph.input[:]
    for port in case.model.graph.input:
        if port.name in live:
            model.graph.input.append(port)
        else:
            model.graph.initializer.append(numpy_helper.from_array(inputs[port.name], port.name))
    if model.graph.initializer:
        model.ir_version = max(model.ir_version, 4)  # IR 3 wants initializers listed as inputs too
    onnx.checker.check_model(model)

    name = case.name.removeprefix("test_")
    onnx.save(model, outdir / f"{name}.onnx")
    arrays = {f"in:{key}": value for key, value in inputs.items() if key in live}
    arrays.update({f"out:{key}": value for key, value in outputs.items()})
    np.savez(outdir / f"{name}.npz", **arrays)


def collect_cases() -> dict[str, TestCase]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow and divide by zero on purpose
        return {case.name: case for case in collect_testcases()}


def write_cases(folder: Path, expanded: bool) -> None:
    """Write each case as NAME.onnx and NAME.npz, whose keys are "in:NAME" and "out:NAME"."""
    cases = collect_cases()
    for name, case in sorted(cases.items()):
        base, suffix, _ = name.partition("_expanded")
        # An expanded case has the inputs and outputs of its one-operator twin, so the twin decides.
        if bool(suffix) == expanded and not reason_to_skip(cases[base]) and not has_subgraph(case.model.graph):
            write_case(case, runtime_inputs(cases[base]), folder)


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


def run_case(model: Path, target: Any) -> Outcome:
    with np.load(model.with_suffix(".npz")) as arrays:
        inputs, expected = (
            {key.removeprefix(side): arrays[key] for key in arrays if key.startswith(side)} for side in ("in:", "out:")
        )
    try:
        try:
            blob = ncc.compile(model, target=target, input_type="fp16" if target == "oak" else None)
        except (ncc.ModelError, ncc.DoesNotFitError) as error:
            return Outcome("refused", " ".join(str(error).split()))
        with Device.open("sim") as device:
            results = device.load(blob).infer(inputs)
    except Exception as error:
        return Outcome("crashed", " ".join(f"{type(error).__name__}: {error}".split()))
    for name, want in expected.items():
        got = results[name].astype(np.float64)
        if np.atleast_1d(got).shape != np.atleast_1d(want).shape:
            return Outcome("wrong", f"{name} has the shape {got.shape}, not {want.shape}")
        if misses := np.sum(~np.isclose(got, want, rtol=TOLERANCE, atol=TOLERANCE)):
            return Outcome("wrong", f"{name}: {misses} of {want.size} differ, by up to {np.abs(got - want).max():.3g}")
    return Outcome("right")


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.onnx_node_cases",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--target", action="append", choices=["ncs2", "oak", "ncs"], help="default: ncs2 and ncs")
    parser.add_argument("--expanded", action="store_true", help="run the cases that spell function ops out instead")
    parser.add_argument("--cases", type=Path, help="a folder in which to keep the cases between runs")
    parser.add_argument("--only", default="*", metavar="GLOB", help="the names of the cases to run")
    args = parser.parse_args()
    if onnx.__version__ != ONNX_VERSION:
        print(f"the published counts are for onnx {ONNX_VERSION}, and this is {onnx.__version__}", file=sys.stderr)

    faults = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.cases or Path(scratch)
        if not any(folder.glob("*.onnx")):
            folder.mkdir(parents=True, exist_ok=True)
            write_cases(folder, args.expanded)
        for target in args.target or ["ncs2", "ncs"]:
            counts: Counter[str] = Counter()
            for model in sorted(folder.glob(f"{args.only}.onnx")):
                verdict, detail = run_case(model, target)
                counts[verdict] += 1
                excused = verdict == "wrong" and model.stem.partition("_expanded")[0] in BEYOND_FP16
                faults += verdict in ("wrong", "crashed") and not excused
                if verdict != "right":
                    print(f"{target} {verdict}{' (beyond fp16)' * excused} {model.stem}: {detail}", flush=True)
            print(f"{target}: {counts.total()} cases, " + ", ".join(f"{counts[name]} {name}" for name in VERDICTS))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
