"""Transposes between two pictures that keep rows together: pixel shuffles, their inverses, and channel shuffles.

Spelt as reshape, transpose and reshape they have no rows to follow, and would end a run of bands.
"""

from __future__ import annotations

import math

import numpy as np

from ncc.backends.myriad.lowering.row_folding import FACTORS, ROW_SWAP
from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Shape, Value
from ncc.compiler.records import frozen
from ncc.passes.driver import Rewriter, rule
from ncc.passes.folding import channel_order


@frozen
class Shuffle(ops.Movement):
    """Reshape to `split`, transpose, and reshape to `shape`. `axis` of the split counts groups of rows."""

    split: Shape
    perm: Shape
    axis: int
    shape: Shape

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return self.shape, inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.split).transpose(self.perm).reshape(self.shape)


@rule(ops.Reshape)
def find_shuffle(b: Rewriter, op: ops.Reshape, x: Value) -> Value | None:
    while isinstance(x.op, ops.Reshape) and b.used_once(x):
        (x,) = x.inputs
    if not isinstance(x.op, ops.Transpose) or not b.used_once(x):
        return None
    picture = split = x.inputs[0]
    while isinstance(picture.op, ops.Reshape):
        (picture,) = picture.inputs
    if not len(op.shape) == picture.rank == 4 or op.shape[0] != 1 or picture.shape[0] != 1:
        return None
    for position, axis in enumerate(x.op.perm):
        sides = (picture.shape, split.shape[:axis]), (op.shape, x.shape[:position])
        groups = split.shape[axis]
        if groups > 1 and all(shape[1] == math.prod(outer) and shape[2] % groups == 0 for shape, outer in sides):
            b.credit(x)
            return b.emit(Shuffle(split.shape, x.op.perm, axis, op.shape), picture)
    return None


@rule(ops.Reshape)
def find_row_shuffle(b: Rewriter, op: ops.Reshape, x: Value) -> Value | None:
    """Beside a regrouped layer, a fold of rows has lost the shape of the picture on one side."""
    if x.op != ops.Transpose(ROW_SWAP) or not b.used_once(x) or len(op.shape) != 4 or op.shape[::3] != (1, x.shape[3]):
        return None
    (split,) = x.inputs
    channels, outer, inner, width = split.shape
    if min(outer, inner) not in FACTORS:
        return None
    plain, folded = (1, channels, outer * inner, width), (1, channels * min(outer, inner), max(outer, inner), width)
    source, axis, result = (plain, 1, folded) if inner <= outer else (folded, 2, plain)
    b.credit(x)
    return b.reshape(b.emit(Shuffle(split.shape, ROW_SWAP, axis, result), b.reshape(split, source)), op.shape)


@rule(ops.Reshape)
def interleave_channels(b: Rewriter, op: ops.Reshape, x: Value) -> Value | None:
    """A shuffle of a few groups of channels joins them along the rows. The engine writes its group into place."""
    order = channel_order(b, b.node)
    if order is None or not b.used_once(order[0]):
        return None
    source, taken = order
    batch, channels = op.shape[:2]
    size = int(taken[1] - taken[0])
    groups = channels // size if size > 0 else 0
    if batch > 1 or groups < 2 or not np.array_equal(taken, np.arange(groups * size).reshape(groups, size).T.ravel()):
        return None
    made_in_place = sum(isinstance(piece.op, ops.Conv) for piece in source.inputs) * (source.op == ops.Concat(1))
    if (groups - made_in_place) * b.prices.copy(x.size // groups) >= b.prices.transpose(x.size):
        return None
    pieces = (b.slice(source, 1, first, first + size) for first in range(0, channels, size))
    return b.reshape(b.concat(list(pieces), 2), op.shape)
