"""Writing rows at constant indices, which is reading from the old and the new rows side by side."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tensorflow.importers.constants import counting
from ncc.compiler.frontends.tensorflow.importers.unpooling import unpooled
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer, known_integers
from ncc.compiler.graph import Array, Value


@importer("TensorScatterUpdate", "TensorScatterAdd", may_wrap=True)
def scatter_into(b: Builder, node: Node, data: Value, indices: Value, updates: Value) -> Value:
    node.choice("bad_indices_policy", "", "DEFAULT", "ERROR")
    places = b.known(indices, "list of indices")
    if node.op == "TensorScatterUpdate":
        return _written(b, data, places, updates)
    return b.add(data, _written(b, b.zeros(data.shape, data.dtype), places, updates))


@importer("ScatterNd")
def scatter_nd(b: Builder, node: Node, indices: Value, updates: Value, shape: Value) -> Value:
    node.choice("bad_indices_policy", "", "DEFAULT", "ERROR")
    dims = tuple(known_integers(b, shape, "shape"))
    if indices.data is None:
        return unpooled(b, indices, updates, dims)
    return _written(b, b.zeros(dims, updates.dtype), indices.data, updates)


@importer("SparseToDense")
def sparse_to_dense(b: Builder, node: Node, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    node.ignore("validate_indices")
    dense = b.broadcast(b.reshape(default, ()), known_integers(b, shape, "shape"))
    places = b.known(indices, "list of indices").reshape(-1, dense.rank)
    return _written(b, dense, places, b.broadcast(values, places.shape[:1]))


def _written(b: Builder, data: Value, places: Array, updates: Value) -> Value:
    """The last axis of `places` indexes the first axes of `data`."""
    if places.dtype.kind != "i":
        raise NodeError(f"its indices are of type {places.dtype}, and must be integers")
    depth = places.shape[-1] if places.ndim > 1 else 1
    outer, inner = data.shape[:depth], data.shape[depth:]
    rows = np.ravel_multi_index(tuple(places.reshape(-1, depth).T), outer)
    if np.unique(rows).size < rows.size:
        raise NodeError("it writes to one place twice")
    count = math.prod(outer)
    sources = b.known(counting(b, count), "size").copy()
    sources[rows] = count + np.arange(rows.size)
    table = b.concat([b.reshape(data, (count, *inner)), b.reshape(updates, (rows.size, *inner))], 0)
    return b.reshape(b.emit(ops.Gather(0), table, b.constant(sources)), data.shape)
