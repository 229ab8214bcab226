"""Writing rows by index."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import known_integers
from ncc.compiler.frontends.recipes.scatter import scatter_rows
from ncc.compiler.frontends.recipes.shapes import unsqueezed
from ncc.compiler.frontends.tensorflow.importers.unpooling import unpooled
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import UnaryFn

_REDUCTIONS = {"Update": "none", "Add": "add", "Sub": "add", "Max": "max", "Min": "min"}


@importer(*(f"TensorScatter{name}" for name in _REDUCTIONS), may_wrap=True)
def scatter_into(b: Builder, node: Node, data: Value, indices: Value, updates: Value) -> Value:
    node.choice("bad_indices_policy", ("", "DEFAULT", "ERROR"), "")
    name = node.op.removeprefix("TensorScatter")
    return _written(b, data, indices, b.unary(UnaryFn.NEG, updates) if name == "Sub" else updates, _REDUCTIONS[name])


@importer("ScatterNd", may_wrap=True)
def scatter_nd(b: Builder, node: Node, indices: Value, updates: Value, shape: Value) -> Value:
    """Updates to one place are summed."""
    node.choice("bad_indices_policy", ("", "DEFAULT", "ERROR"), "")
    dims = tuple(known_integers(b, shape, "shape"))
    if result := unpooled(b, indices, updates, dims):
        return result
    is_flags = updates.dtype is DType.BOOL
    updates = b.cast(updates, DType.FLOAT) if is_flags else updates
    result = _written(b, b.zeros(dims, updates.dtype), indices, updates, "add")
    return b.cast(result, DType.BOOL) if is_flags else result


@importer("SparseToDense")
def sparse_to_dense(b: Builder, node: Node, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    node.accept("validate_indices")
    dense = b.broadcast(b.reshape(default, ()), known_integers(b, shape, "shape"))
    places = b.reshape(indices, (-1, dense.rank))
    return _written(b, dense, places, b.broadcast(values, places.shape[:1]), "none")


def _written(b: Builder, data: Value, indices: Value, updates: Value, reduction: str) -> Value:
    rows = unsqueezed(b, indices, [1]) if indices.rank == 1 and updates.rank == data.rank else indices
    return scatter_rows(b, data, rows, updates, reduction, from_end=False)
