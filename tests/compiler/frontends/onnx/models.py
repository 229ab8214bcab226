"""Small ONNX models for tests, and their comparison with onnxruntime."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.onnx import import_model
from ncc.compiler.frontends.recipes.variable_shapes import with_real_shapes
from ncc.compiler.frontends.request import ImportRequest
from tests.onnx_reference import run_onnxruntime


class Live(NamedTuple):
    """An operand that is a graph input."""

    data: np.ndarray


def noise(*shape):
    return np.random.default_rng([1, *shape]).standard_normal(shape).astype(np.float32)


def live(*shape):
    return Live(noise(*shape))


def floats(*values):
    return np.array(values, np.float32)


def one_node(op_type, opset, *operands, outputs=1, **attributes):
    """Return a model and its inputs. An operand is `Live`, None where it is left out, or else a constant."""
    names = ["" if operand is None else f"in{index}" for index, operand in enumerate(operands)]
    inputs = {name: operand.data for name, operand in zip(names, operands) if isinstance(operand, Live)}
    constants = [
        numpy_helper.from_array(np.asarray(operand, np.float32 if type(operand) is float else None), name)
        for name, operand in zip(names, operands)
        if name and name not in inputs
    ]
    results = [f"out{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, name="subject", **attributes)],
        "test",
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for k, x in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        constants,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), inputs


def parsed(text, opset=18):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>\n{text}'
    )


def imported(model, path=Path("model.onnx"), **request):
    return with_real_shapes(import_model(ModelFile(path, model.SerializeToString()), ImportRequest(**request)).graph)


def assert_matches_onnxruntime(model, inputs, tolerance=1e-4):
    results = evaluate(imported(model), inputs)
    for name, want in run_onnxruntime(model, inputs).items():
        assert results[name].shape == want.shape, name
        assert (results[name].dtype.kind == "f") == (want.dtype.kind == "f"), name
        np.testing.assert_allclose(results[name], want, rtol=tolerance, atol=tolerance, err_msg=name)
