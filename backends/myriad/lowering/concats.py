"""Concats that grow, as in DenseNet, where each repeats the pieces of the one before."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.graph import Graph, Value
from ncc.passes.driver import Rewriter, rewrite, rule

_MOST_NEW_PIECES = 4


def nest_concats(graph: Graph) -> Graph:
    """Build each on the one before. A piece can lie in only one buffer, and this way they all share it."""
    known: dict[tuple[ops.Concat, tuple[Value, ...]], Value] = {}
    spelt_out: dict[Value, tuple[Value, ...]] = {}

    @rule(ops.Concat)
    def reuse_earlier(b: Rewriter, op: ops.Concat, *parts: Value) -> Value | None:
        # A part that is itself a concat along this axis stands for its own pieces.
        groups = (spelt_out.get(part, (part,)) if part.op == op else (part,) for part in parts)
        pieces = tuple(piece for group in groups for piece in group)
        if pieces == parts:
            for count in range(1, min(_MOST_NEW_PIECES, len(parts) - 2) + 1):
                if earlier := known.get((op, parts[:-count])):
                    return b.emit(op, earlier, *parts[-count:])
                if earlier := known.get((op, parts[count:])):
                    return b.emit(op, *parts[:count], earlier)
        known[op, pieces], spelt_out[b.node] = b.node, pieces
        return None

    return rewrite(graph, [reuse_earlier])
