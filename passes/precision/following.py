"""What the passes share that follow values through a region in a form of their own."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Graph, Op, Value
from ncc.compiler.numerics import FP16_MAX, FP16_MIN_NORMAL
from ncc.compiler.ops import ReduceFn, UnaryFn
from ncc.passes.rebuilding import rebuild
from ncc.passes.windows import Window

SATURATE = ops.Clip(-FP16_MAX, FP16_MAX)  # which also says that its operand is meant to fit


class Rebuilder(Builder):
    """Builds each node only once, so that equal values are one object and can cancel."""

    def __init__(self) -> None:
        super().__init__()
        self._built: dict[tuple[Op, tuple[Value, ...]], Value] = {}
        self._copies: Mapping[Value, Value] = {}

    def emit(self, op: Op, *inputs: Value) -> Value:
        if (op, inputs) not in self._built:
            self._built[op, inputs] = super().emit(op, *inputs)
        return self._built[op, inputs]

    def copy_of(self, value: Value) -> Value:
        """Return what stands for a value of the old graph in the new one."""
        return self._copies.get(value, value)

    def rebuild(self, graph: Graph, visit: Callable[[Value], Value | None]) -> Graph:
        """`visit` is given each old node, operands first. It returns a replacement, or None to keep the node."""

        def build(_: Builder, node: Value, copies: Mapping[Value, Value]) -> Value | None:
            self.origins, self._copies = node.origins, copies
            result = visit(node)
            return result and self.broadcast(result, node.shape)

        return rebuild(graph, build)


def moved(b: Rebuilder, node: Value, part: Value) -> Value:
    """Move `part`, which broadcasts to the first operand of `node`, as `node` moves that operand's elements."""
    source, *others = node.inputs
    assert node.op is not None
    part = b.with_rank(part, source.rank)
    if part.size == 1:
        return b.reshape(part, (1,) * node.rank)
    match node.op:
        case ops.Transpose(perm):
            return b.transpose(part, perm)
        case ops.Slice(ranges):
            return b.slice_ranges(part, [kept if dim > 1 else range(1) for kept, dim in zip(ranges, part.shape)])
        case ops.Reshape(shape) if [dim for dim in shape if dim > 1] == [dim for dim in source.shape if dim > 1]:
            dims = (own for own, dim in zip(part.shape, source.shape) if dim > 1)
            return b.reshape(part, [next(dims) if dim > 1 else 1 for dim in shape])
    return b.emit(node.op, b.broadcast(part, source.shape), *map(b.copy_of, others))


def is_move(node: Value) -> bool:
    """Tell whether each element of the node is an element of its first operand."""
    if isinstance(node.op, ops.Pad):
        return node.op.mode is not ops.PadMode.CONSTANT
    return isinstance(node.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Tile | ops.Gather)


def stacked(b: Builder, x: Value, slides: Sequence[Window], pad_value: float = 0) -> Value:
    """Return what each tap of a window sees, along a new first axis."""
    seen = [x]
    for window in slides:
        seen = [tap for part in seen for tap in window.taps(b, part, pad_value)]
    return b.concat([b.reshape(tap, (1, *tap.shape)) for tap in seen], 0)


def unmoved(x: Value) -> Value:
    while is_move(x):
        x = x.inputs[0]
    return x


def unit_of(b: Builder, x: Value, peak: float) -> Value:
    """Return the scalar that `x` is to be divided by, for its largest magnitude to be `peak`."""
    largest = b.reduce(ReduceFn.MAX, b.unary(UnaryFn.ABS, x), range(x.rank), keep_dims=False)
    return b.emit(ops.Clip(FP16_MIN_NORMAL, math.inf), b.emit(ops.Power(1 / peak), largest))
