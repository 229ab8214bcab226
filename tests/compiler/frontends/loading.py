"""Importing a model's file, and computing it in float32."""

import numpy as np

from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.formats import load_model, open_model
from ncc.compiler.frontends.request import ImportRequest


def imported(path, **request):
    return load_model(open_model(path), ImportRequest(**request)).graph


def run(path, data, **request):
    graph = imported(path, **request)
    results = evaluate(graph, {graph.inputs[0].name: np.reshape(np.float32(data), graph.inputs[0].value.shape)})
    return {name: result.ravel().tolist() for name, result in results.items()}
