"""Transposes between two pictures that keep rows together: pixel shuffles, their inverses, and channel shuffles.

Spelt as reshape, transpose and reshape they have no rows to follow, and would end a run of bands.
"""

from __future__ import annotations

import math

from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Shape, Value
from ncc.compiler.records import frozen
from ncc.passes.driver import Rewriter, rule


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
