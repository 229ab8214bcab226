"""Estimates of how large values get. They only choose scales: a rewrite needs the proof of `Value.bounds`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import Array, Graph, Port, Value, ancestors


class Excess(NamedTuple):
    """How many times further than in training an input moves the result of the batch norm `node`."""

    node: str
    factor: float


def excess_over_training(model: Graph, inputs: Mapping[str, Array]) -> Excess | None:
    """Hold an input against the statistics of the first layer's batch norm, if the imported model has one."""
    norm = next((node for node in model.nodes if node.statistics), None)
    if norm is None or norm.statistics is None or _layers_before(norm) > 1:
        return None
    start = Graph(model.inputs, (Port("", norm),))
    shaped = {port.name: inputs[port.name].reshape(port.value.shape) for port in model.inputs}
    moved = evaluate(start, shaped)[""] - evaluate(start, {name: np.zeros_like(x) for name, x in shaped.items()})[""]
    with np.errstate(all="ignore"):
        return Excess(norm.name, float(_root_mean_square(moved) / _root_mean_square(norm.statistics.deviation)))


def _layers_before(value: Value) -> int:
    return sum(isinstance(node.op, ops.Conv | ops.MatMul) for node in ancestors([value]))


def _root_mean_square(x: Array) -> np.float64:
    return np.sqrt(np.mean(np.square(x, dtype=np.float64)))
