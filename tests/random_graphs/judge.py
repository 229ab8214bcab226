"""Comparing a case's simulated blob with onnxruntime, and shrinking a case that fails."""

import tempfile
import traceback
from pathlib import Path

import numpy as np

import ncc
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.formats import load_model, open_model
from ncc.compiler.frontends.request import ImportRequest
from ncc.runtime import Device
from tests.onnx_reference import run_onnxruntime
from tests.random_graphs.sketch import exact_in_fp16

# Every element is held to a share of its tensor's peak, so that one wrong border shows. A graph that magnifies
# rounding, by cancelling for instance, is also allowed a multiple of what rounding each node to fp16 does to it.
PEAK_SHARE = 0.005
DRIFT_MULTIPLE = 6


def fault(case):
    """Return what is wrong in one line, which starts with its kind and a colon, or None."""
    model, inputs = case.model()
    inputs = {name: exact_in_fp16(value) for name, value in inputs.items()}
    expected = run_onnxruntime(model, inputs)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "random.onnx")
        path.write_bytes(model.SerializeToString())
        try:
            graph = load_model(open_model(path), ImportRequest()).graph
            options = case.options | ({"input_layout": "interleaved"} if _is_nhwc_on_oak(case, graph) else {})
            options |= {"calibrate": inputs} if "calibrate" in options else {}
            with Device.open("sim") as device:
                results = device.load(ncc.compile(path, **options)).infer(inputs)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            return (
                f"{type(error).__name__}: {' '.join(str(error).split())} ({Path(place.filename).name}:{place.lineno})"
            )
    for name, want in expected.items():
        if results[name].shape != want.shape:
            return f"shape: {name} is {list(results[name].shape)}, not {list(want.shape)}"
        errors, peak = np.abs(results[name] - want), np.abs(want).max()
        if not (errors <= PEAK_SHARE * peak).all():
            misses = ~(errors <= PEAK_SHARE * peak + DRIFT_MULTIPLE * _drift(graph, inputs, name))
            if misses.any():
                return (
                    f"wrong: {misses.sum()} of {name} {list(want.shape)}, first at {np.argwhere(misses)[0].tolist()}, "
                    f"by up to {errors.max():.3g} of {peak:.3g}"
                )
    return None


def _is_nhwc_on_oak(case, graph):
    """That target would otherwise make such a port planar."""
    return case.options["target"] == "oak" and any(port.channels_last for port in graph.inputs)


def _drift(graph, inputs, name):
    """Round to fp16's digits, but not to its range: leaving that is no excuse."""

    def with_eleven_bits(node, result):
        fractions, exponents = np.frexp(result)
        return np.ldexp(exact_in_fp16(fractions), exponents).astype(result.dtype)

    rounded = evaluate(graph, inputs, with_eleven_bits)
    return np.abs(rounded[name] - evaluate(graph, inputs)[name]).max()


def shrink(case):
    """Return a smaller case with the same kind of fault: first fewer and earlier outputs, then later inputs."""
    kind = fault(case).partition(":")[0]

    def fails(candidate):
        return (fault(candidate) or "").startswith(kind)

    def tensors():
        return [name for node in case.model()[0].graph.node for name in node.output]

    case = next((found for name in tensors() if fails(found := case._replace(outputs=[name]))), case)
    for name in list(case.outputs):
        rest = [other for other in case.outputs if other != name]
        if rest and fails(candidate := case._replace(outputs=rest)):
            case = candidate
    for name in reversed(tensors()):
        inner = name in tensors() and name not in case.outputs
        if inner and fails(candidate := case._replace(given=(*case.given, name))):
            case = candidate
    return case
