"""Picking elements by index."""

from __future__ import annotations

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.frontends.importing.operands import known_integer, known_integers, require_shape
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, importer
from ncc.compiler.frontends.recipes.gather import gather_elements, gather_rows, look_up, one_hot, reversed_sequences
from ncc.compiler.frontends.recipes.shapes import squeezed
from ncc.compiler.frontends.recipes.variable_shapes import nonzero
from ncc.compiler.graph import Value


@importer("Gather", narrow=Narrow.KEPT)
def gather(b: Builder, node: Node, data: Value, indices: Value) -> Value:
    axis = normalize_axis(node.integer("axis", 0), data.rank)
    return look_up(b, data, indices, axis)


@importer("GatherElements", narrow=Narrow.KEPT)
def gather_elements_op(b: Builder, node: Node, data: Value, indices: Value) -> Value:
    return gather_elements(b, data, indices, node.integer("axis", 0))


@importer("GatherND", narrow=Narrow.KEPT)
def gather_nd(b: Builder, node: Node, data: Value, indices: Value) -> Value:
    return gather_rows(b, data, indices, node.integer("batch_dims", 0))


@importer("Compress", narrow=Narrow.KEPT)
def compress(b: Builder, node: Node, data: Value, condition: Value) -> Value:
    data = data if node.has("axis") else b.reshape(data, [data.size])
    axis = normalize_axis(node.integer("axis", 0), data.rank)
    chosen = squeezed(b, nonzero(b, b.reshape(condition, [condition.size])), [1])
    return look_up(b, data, chosen, axis)


@importer("OneHot", narrow=Narrow.KEPT)
def one_hot_op(b: Builder, node: Node, indices: Value, depth: Value, values: Value) -> Typed:
    require_shape(values, "pair of values", (2,))
    hot = one_hot(b, indices, known_integer(b, depth, "depth"), node.integer("axis", -1), from_end=node.opset >= 11)
    return Typed(b.select(hot, b.slice(values, 0, 1, 2), b.slice(values, 0, 0, 1)), node.element(2))


@importer("ReverseSequence", narrow=Narrow.KEPT)
def reverse_sequence(b: Builder, node: Node, x: Value, lengths: Value) -> Value:
    time, batch = node.option("time_axis", (0, 1), 0), node.option("batch_axis", (0, 1), 1)
    return reversed_sequences(b, x, known_integers(b, lengths, "sequence_lens"), time, batch)
