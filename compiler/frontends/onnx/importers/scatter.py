"""Writing elements by index."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, known_integers, require_shape
from ncc.compiler.frontends.onnx.node import Narrow, Node, importer
from ncc.compiler.frontends.recipes.scatter import COMBINE, scatter_elements, scatter_flat, scatter_rows
from ncc.compiler.graph import Value


def _reduction(node: Node) -> str:
    reduction = node.choice("reduction", ("none", *COMBINE), "none")
    if reduction in ("add", "mean", "mul") and node.element(0).can_wrap:
        raise NodeError(
            f"it computes on {node.element(0).label}, and the device would not wrap round as that type does"
        )
    return reduction


@importer("Scatter", "ScatterElements", narrow=Narrow.KEPT)
def scatter(b: Builder, node: Node, data: Value, indices: Value, updates: Value) -> Value:
    return scatter_elements(b, data, indices, updates, node.integer("axis", 0), _reduction(node))


@importer("ScatterND", narrow=Narrow.KEPT)
def scatter_nd(b: Builder, node: Node, data: Value, indices: Value, updates: Value) -> Value:
    return scatter_rows(b, data, indices, updates, _reduction(node))


@importer("TensorScatter", narrow=Narrow.KEPT)
def tensor_scatter(b: Builder, node: Node, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = normalize_axis(node.integer("axis", -2), cache.rank)
    size, steps = cache.shape[axis], update.shape[axis]
    require_shape(update, "update", (*cache.shape[:axis], steps, *cache.shape[axis + 1 :]))
    check_table(math.prod(update.shape[: axis + 1]))
    firsts = np.array(known_integers(b, starts, "write_indices") if starts else [0] * cache.shape[0])
    places = firsts.reshape(cache.shape[0], *[1] * axis) + np.arange(steps)
    if node.choice("mode", ("linear", "circular"), "linear") == "circular":
        places %= size
    if not axis or not 0 <= places.min() <= places.max() < size:
        raise NodeError(f"it writes outside axis {axis} of a cache of shape {list(cache.shape)}")
    rows = np.arange(math.prod(cache.shape[:axis])).reshape(*cache.shape[:axis], 1) * size + places
    return scatter_flat(b, cache, rows, update, "none", axis + 1)
