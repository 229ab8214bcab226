"""A branch on the data. A blob is a straight line of stages, so it computes both sides and selects one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.refusals import run_time_condition
from ncc.compiler.frontends.recipes.counts import Count
from ncc.compiler.frontends.recipes.masked_rows import masking
from ncc.compiler.frontends.recipes.variable_shapes import either
from ncc.compiler.graph import DType, Value, ancestors
from ncc.compiler.ops import BinaryFn


def either_branch(b: Builder, condition: Value, first: Value, second: Value) -> Value:
    """Return `first` if the condition, which is one number, is not 0."""
    if condition.size != 1:
        raise NodeError(f"its condition has the shape {list(condition.shape)}, and must be one value")
    if first is second:
        return first
    if isinstance(condition.op, Count) or masking(first) or masking(second):
        return either(b, condition, first, second)
    if first.shape != second.shape:
        shapes = f"{list(first.shape)} and {list(second.shape)}"
        raise run_time_condition(condition, f"its branches differ in shape: {shapes}")
    holds = b.reshape(b.cast(condition, DType.BOOL), ())
    return b.select(holds, _guarded(b, first, [condition, second]), _guarded(b, second, [condition, first]))


def _guarded(b: Builder, result: Value, others: Sequence[Value]) -> Value:
    """Keep indices in range, since on the side that is not taken they may be anything."""
    shared, copies = set(ancestors(others)), dict[Value, Value]()
    for node in ancestors([result], lambda x: () if x in shared else x.inputs):
        operands = [copies.get(x, x) for x in node.inputs]
        if node not in shared and isinstance(node.op, ops.Gather):
            last = operands[0].shape[node.op.axis] - 1
            if not operands[1].bounds.within(0, last):
                operands[1] = b.binary(BinaryFn.MIN, b.binary(BinaryFn.MAX, operands[1], 0), last)
        if tuple(operands) != node.inputs:
            copies[node] = replace(node, inputs=tuple(operands))
    return copies.get(result, result)
