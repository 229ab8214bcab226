"""Running a batch of large pictures one item at a time, so that each item's tensors can stay in CMX.

The header's own batch field would do the same, but only for a graph that never mixes its items. This needs no such
proof: an op that mixes them simply reads the items joined again.
"""

from __future__ import annotations

from dataclasses import replace

from ncc.backends.myriad.lowering.lowered import ELEMENTWISE_OPS
from ncc.backends.myriad.targets import Target
from ncc.compiler import ops
from ncc.compiler.graph import Graph, Op, Value
from ncc.passes.driver import Rewriter, rewrite, rule

_MOST_NODES = 20_000  # after unrolling
_CROWDING_SHARE = 4  # of CMX; smaller batches stay there whole, and their software stages are shared
_ON_PICTURES = (ops.Conv, ops.Pool, ops.Resize, ops.Lrn, ops.Mvn)


def unroll_batch(graph: Graph, target: Target) -> Graph:
    batched = [node for node in graph.nodes if isinstance(node.op, ops.Conv) and node.shape[0] > 1]
    largest = max(batched, key=lambda node: node.size, default=None)
    if largest is None or 2 * largest.size * _CROWDING_SHARE < target.cmx_bytes:
        return graph
    batch = largest.shape[0]
    if batch * len(graph.nodes) > _MOST_NODES:
        return graph

    @rule(Op)
    def item_by_item(b: Rewriter, op: Op, *operands: Value) -> Value | None:
        node = b.node
        if node.shape[:1] != (batch,) or not (node.rank == 4 or _is_joined(operands[0], batch)):
            return None
        single = _on_one_item(op, operands[0], batch)
        if single is None:
            return None
        with_items = 1 if isinstance(op, ops.Conv) else len(operands)

        def item(x: Value, index: int) -> Value:
            if _is_joined(x, batch):
                return x.inputs[index]
            return x if x.shape[0] == 1 else b.slice(x, 0, index, index + 1)

        items = (
            b.emit(single, *(item(x, index) for x in operands[:with_items]), *operands[with_items:])
            for index in range(batch)
        )
        return b.concat(list(items), 0)

    return rewrite(graph, [item_by_item])


def _is_joined(x: Value, batch: int) -> bool:
    return x.op == ops.Concat(0) and len(x.inputs) == x.shape[0] == batch


def _on_one_item(op: Op, x: Value, batch: int) -> Op | None:
    """Return the op for one item, or None if an item's result may depend on the others."""
    if isinstance(op, (*ELEMENTWISE_OPS, ops.Cast, *_ON_PICTURES)):
        return op
    if x.shape[:1] != (batch,):
        return None
    match op:
        case ops.Reshape(shape):
            return ops.Reshape((1, *shape[1:]))
        case ops.Slice(ranges) if ranges[0] == range(batch):
            return replace(op, ranges=(range(1), *ranges[1:]))
        case ops.Concat(axis) | ops.Softmax(axis) | ops.Reduce(_, [axis, *_]) if axis > 0:
            return op
        case ops.Transpose([0, *_]) | ops.Pad([(0, 0), *_]) | ops.Tile([1, *_]):
            return op
    return None
