"""Work that a model spells out piece by piece on the slices of one tensor, done on the whole tensor at once."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Graph, Value, with_item
from ncc.passes import views
from ncc.passes.affine import Affine, affine, terms
from ncc.passes.driver import PassOptions, Rewriter, rewrite, rule


def _cuts(pieces: list[Value]) -> tuple[int, list[range]] | None:
    """If the pieces are slices of one tensor that differ along one axis, return that axis and their ranges on it."""
    slices = [piece.op.ranges for piece in pieces if isinstance(piece.op, ops.Slice)]
    if len(slices) < len(pieces) or any(piece.inputs != pieces[0].inputs for piece in pieces):
        return None
    axes = [axis for axis, ranges in enumerate(zip(*slices)) if len(set(ranges)) > 1]
    return (axes[0], [ranges[axes[0]] for ranges in slices]) if len(axes) == 1 else None


@rule(ops.Concat)
def rearrange_slices(b: Rewriter, op: ops.Concat, *parts: Value) -> Value | None:
    """Many slices joined again are one gather, as in Keras's upsampling, or one transpose, as in a pixel shuffle."""
    pieces = [views.unshaped(part) for part in parts]
    saved = len(parts) * b.prices.stage - 2 * b.prices.software(b.node.size)
    found = _cuts(pieces) if saved > b.prices.stage else None
    if found is None:
        return None
    (axis, cuts), first = found, pieces[0]
    assert isinstance(first.op, ops.Slice)
    indices = np.concatenate([np.array(cut) for cut in cuts])
    span = range(int(indices.min()), int(indices.max()) + 1)
    whole = b.emit(ops.Slice(with_item(first.op.ranges, axis, span)), *first.inputs)
    if axis == op.axis and tuple(pieces) == parts:
        if whole.dtype is not DType.FLOAT:
            return b.emit(ops.Gather(axis), whole, b.constant(indices - span.start))
        table = ops.Taps(axis, indices[:, None] - span.start, np.ones((len(indices), 1)))
        return b.emit(ops.Interpolate((table,)), whole)
    if len({part.shape for part in parts}) > 1 or not np.array_equal(indices, span):
        return None
    for outer, size in ((whole.shape[:axis], len(parts)), ((len(parts),), math.prod(parts[0].shape[: op.axis]))):
        whole = b.transpose(b.reshape(whole, (math.prod(outer), size, -1)), (1, 0, 2))
    return b.reshape(whole, b.node.shape)


def shift_before_split(graph: Graph, options: PassOptions) -> Graph:
    """Add what one part of a split gets, such as an LSTM's forget bias, to the bias that all the parts had."""
    outputs = {port.value for port in graph.outputs}
    shifts: dict[Value, Array] = {}
    moved: set[Value] = set()
    for node in graph.nodes:
        pieces = graph.readers[node]
        found = _cuts(pieces) if isinstance(node.op, Affine) and node not in outputs else None
        if found is None or len(set().union(*found[1])) < sum(map(len, found[1])):
            continue
        axis, cuts = found
        shape = with_item((1,) * node.rank, axis, node.shape[axis])
        for piece, cut in zip(pieces, cuts):
            reader, *others = graph.readers[piece] or [piece]
            if isinstance(reader.op, Affine) and not others and piece not in outputs and terms(node)[1].shape == shape:
                scale, shift = terms(reader)
                if shift.size == 1 and (scale == 1).all():
                    shifts.setdefault(node, np.zeros(shape, np.float32)).flat[cut] = shift.item()
                    moved.add(reader)

    @rule(Affine)
    def move(b: Rewriter, op: Affine, x: Value, *constants: Value) -> Value | None:
        if b.found in moved:
            return x
        scale, shift = terms(b.node)
        return affine(b, x, scale, shift + shifts[b.found]) if b.found in shifts else None

    # A shift that is itself split again has to stay where it is.
    return rewrite(graph, [move], options) if moved and moved.isdisjoint(shifts) else graph


@rule(ops.Unary)
def activate_before_split(b: Rewriter, op: ops.Unary, x: Value) -> Value | None:
    """The gates of a recurrent cell are small, so one stage on all of them is quicker than one on each."""
    found = b.found.inputs[0]
    if op.fn is not ops.UnaryFn.SIGMOID or b.found not in b.graph.readers:
        return None
    if not isinstance(x.op, ops.Slice) or not isinstance(found.op, ops.Slice):
        return None
    (whole,) = x.inputs
    if b.prices.software(2 * whole.size) > 2 * b.prices.stage:
        return None
    pieces = (piece for piece in b.graph.readers[found.inputs[0]] if isinstance(piece.op, ops.Slice))
    alike = (piece for piece in pieces if piece is not found and any(r.op == op for r in b.graph.readers[piece]))
    return b.redo(x, b.emit(op, whole)) if any(alike) else None
