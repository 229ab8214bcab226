"""The result of lowering."""

from __future__ import annotations

from collections.abc import Hashable

from ncc.backends.myriad.targets import Target
from ncc.compiler import ops
from ncc.compiler.graph import Array, Graph
from ncc.compiler.records import NamedTuple

ELEMENTWISE_OPS = (ops.Activation, ops.Binary, ops.Select, ops.PRelu, ops.ScaleShift)
LONGEST_TAIL = 3  # of such ops, that selection joins to the engine layer before them


class Lowered(NamedTuple):
    """A graph that keeps the contract of `selection/contract.py`, for one target."""

    graph: Graph
    target: Target
    on_engine: bool  # false on a chip without one, and for pictures too large to tile
    rounded: dict[Hashable, Array] | None = None  # keeps the engine's fp16 weights, if many plans will pack them
