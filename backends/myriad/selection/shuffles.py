"""The layer of a transpose that keeps rows together."""

from __future__ import annotations

from ncc.backends.myriad.lowering.shuffles import Shuffle
from ncc.backends.myriad.program.movement import ShuffleLayer
from ncc.backends.myriad.selection.context import Context
from ncc.compiler.graph import Value


def select_shuffle(c: Context, node: Value, op: Shuffle) -> None:
    source = c.view(node.inputs[0])
    transposed = tuple(op.split[axis] for axis in op.perm)
    output = c.result(node, lambda view: view.reshaped(transposed) is not None)
    source = source if source.reshaped(op.split) else c.copy_of(source)
    c.layers.append(ShuffleLayer(output, source, op.split, op.perm, op.axis, c.origin, c.target))
