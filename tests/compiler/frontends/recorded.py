"""Comparing a model with the results that its own framework gave for it."""

import numpy as np

import ncc
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.formats import load_model, open_model
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.graph import SHAPE_SUFFIX
from ncc.runtime import Device
from tests.cases.tolerance import assert_close
from tests.compiler.frontends.tensorflow.references import tensors


def written(case, folder, *suffixes):
    """Return the path of the first of a case's files."""
    for suffix in suffixes:
        case[suffix].tofile(folder / f"case.{suffix}")
    return folder / f"case.{suffixes[0]}"


def is_first_of_kind(name):
    """Random cases are numbered."""
    return not name[-1].isdigit() or name.endswith("_0")


def assert_graph_matches(path, case):
    outputs = evaluate(load_model(open_model(path), ImportRequest()).graph, tensors(case, "in:"))
    for name, want in tensors(case, "out:").items():
        got = outputs[name][tuple(map(slice, outputs.get(name + SHAPE_SUFFIX, ())))]
        assert got.shape == want.shape, name
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, err_msg=name)


def assert_blob_matches(path, case):
    with Device.open("sim") as device:
        outputs = device.load(ncc.compile(path)).infer(tensors(case, "in:"))
    wanted = tensors(case, "out:")
    assert_close({name: outputs[name] for name in wanted}, wanted)
