"""AddN into binary adds: no stage sums three tensors."""

from __future__ import annotations

from functools import reduce

from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.passes.driver import Rewriter, rule


@rule(ops.AddN)
def lower_add_n(b: Rewriter, op: ops.AddN, *terms: Value) -> Value:
    """Add in the model's order, which keeps one partial sum alive. Constants are summed here and added last."""
    computed = [term for term in terms if term.data is None]
    constants = [term for term in terms if term.data is not None]
    return reduce(b.add, [*computed, reduce(b.add, constants)] if constants else computed)
