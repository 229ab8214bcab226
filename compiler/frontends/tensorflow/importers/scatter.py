"""Writing rows by index."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import known_integer, known_integers
from ncc.compiler.frontends.recipes import tensorflow_ops
from ncc.compiler.frontends.recipes.gather import one_hot
from ncc.compiler.frontends.tensorflow.importers.unpooling import unpooled
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer
from ncc.compiler.graph import Value
from ncc.compiler.ops import UnaryFn

_REDUCTIONS = {"Update": "none", "Add": "add", "Sub": "add", "Max": "max", "Min": "min"}


@importer(*(f"TensorScatter{name}" for name in _REDUCTIONS), may_wrap=True)
def scatter_into(b: Builder, node: Node, data: Value, indices: Value, updates: Value) -> Value:
    node.choice("bad_indices_policy", ("", "DEFAULT", "ERROR"), "")
    name = node.op.removeprefix("TensorScatter")
    return tensorflow_ops.written(
        b, data, indices, b.unary(UnaryFn.NEG, updates) if name == "Sub" else updates, _REDUCTIONS[name]
    )


@importer("ScatterNd", may_wrap=True)
def scatter_nd(b: Builder, node: Node, indices: Value, updates: Value, shape: Value) -> Value:
    """Updates to one place are summed."""
    node.choice("bad_indices_policy", ("", "DEFAULT", "ERROR"), "")
    dims = tuple(known_integers(b, shape, "shape"))
    return unpooled(b, indices, updates, dims) or tensorflow_ops.scatter_nd(b, indices, updates, shape)


@importer("SparseToDense")
def sparse_to_dense(b: Builder, node: Node, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    node.accept("validate_indices")
    return tensorflow_ops.sparse_to_dense(b, indices, shape, values, default)


@importer("UnsortedSegmentSum", may_wrap=True)
def segment_sum(b: Builder, node: Node, x: Value, ids: Value, count: Value) -> Value:
    """A negative id drops its row."""
    members = one_hot(b, b.reshape(ids, [-1]), known_integer(b, count, "number of segments"), 0)
    totals = b.matmul(b.cast(members, x.dtype), b.reshape(x, (ids.size, -1)))
    return b.reshape(totals, (-1, *x.shape[ids.rank :]))
