"""ONNX's own node cases: all of them through the importers, a sample through the compiler, and damaged copies."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from ncc.compiler.errors import ModelError, NccError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.onnx import import_model, summarize
from ncc.compiler.frontends.request import ImportRequest
from tests.compiler.frontends.onnx.models import imported
from tools import onnx_node_cases

pytestmark = pytest.mark.skipif(
    onnx.__version__ != onnx_node_cases.ONNX_VERSION,
    reason=f"the cases are those of onnx {onnx_node_cases.ONNX_VERSION}",
)


@pytest.fixture(scope="module")
def cases():
    return onnx_node_cases.collect_cases()


def test_no_case_is_imported_wrongly(cases):
    """Cases of every type, with all inputs but the first fixed, or else all. Each is right or refused."""
    right, wrong = 0, []
    for name, case in cases.items():
        inputs, outputs = onnx_node_cases.named_values(case)
        if any(value is None or not value.size or value.dtype.kind in "OSUc" for value in (inputs | outputs).values()):
            continue
        inputs = {key: value.astype(np.float32) if value.dtype.kind == "V" else value for key, value in inputs.items()}
        for live in (1, 0):
            try:
                results = evaluate(imported(case.model, fixed=dict(list(inputs.items())[live:])), inputs)
            except NccError:
                continue
            if all(_agrees(_real_part(results, key), want) for key, want in outputs.items()):
                right += 1
            else:
                wrong.append(name)
            break
    assert wrong == ["test_log1p_near_negative_one_float64"]  # its input is -1 in float32
    assert right >= 1800


def _real_part(results, name):
    return results[name][tuple(map(slice, results.get(f"{name}@shape", ())))]


def _agrees(got, want):
    tolerance = 0 if want.dtype.kind in "iub" else 2e-2 if want.dtype.itemsize <= 2 else 1e-3
    return got.shape == want.shape and np.allclose(got, want.astype(np.float64), tolerance, tolerance, equal_nan=True)


def _sample(cases, folder, step):
    names = [
        name for name in sorted(cases) if "_expanded" not in name and not onnx_node_cases.reason_to_skip(cases[name])
    ]
    for name in names[::step]:
        onnx_node_cases.write_case(cases[name], onnx_node_cases.runtime_inputs(cases[name]), folder)
    return sorted(folder.glob("*.onnx"))


def test_a_sample_compiles_and_simulates(cases, tmp_path):
    models = [model for model in _sample(cases, tmp_path, 7) if model.stem not in onnx_node_cases.BEYOND_FP16]
    outcomes = {model.stem: onnx_node_cases.run_case(model, ("ncs2", "ncs")[i % 2]) for i, model in enumerate(models)}
    assert {name: outcome for name, outcome in outcomes.items() if outcome.verdict in ("wrong", "crashed")} == {}
    assert Counter(outcome.verdict for outcome in outcomes.values())["right"] >= 0.95 * len(models)


def damaged(data, rng):
    if rng.random() < 0.15:
        return data[: rng.randrange(len(data))]
    copy = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        copy[rng.randrange(len(copy))] ^= 1 << rng.randrange(8)
    return bytes(copy)


def test_damaged_files_give_a_graph_or_an_error(cases, tmp_path):
    """Anything but a graph or a `ModelError` fails the test by escaping."""
    rng, outcomes = random.Random(0), Counter()
    for model in _sample(cases, tmp_path, 3):
        for _ in range(4):
            data = damaged(model.read_bytes(), rng)
            try:
                summarize(ModelFile(Path("model.onnx"), data))
                import_model(ModelFile(Path("model.onnx"), data), ImportRequest())
                outcomes["imported"] += 1
            except ModelError:
                outcomes["refused"] += 1
    assert min(outcomes["imported"], outcomes["refused"]) > 100
