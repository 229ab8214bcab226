"""Chains of reshapes and transposes: what they do to the order of elements, and their shortest form."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, Op, Shape, Value
from ncc.compiler.records import NamedTuple
from ncc.passes.driver import Rewriter, rule

VIEWS = (ops.Reshape, ops.Transpose)
LONGEST_CHAIN = 12  # that any rule follows, which keeps passes linear
_MOST_SPREAD_ELEMENTS = 1 << 22

Run = tuple[int, int]  # a count, and the distance in the source between its elements


class View(NamedTuple):
    """Where each element of a tensor lies in a source tensor: nested loops over `runs`, outermost first."""

    shape: Shape
    runs: tuple[Run, ...]

    @classmethod
    def of(cls, shape: Shape) -> View:
        return cls.from_runs(shape, [(math.prod(shape), 1)])

    @classmethod
    def from_runs(cls, shape: Shape, runs: Iterable[Run]) -> View:
        """Merge the loops that continue one another, so that equal views compare equal."""
        merged: list[Run] = []
        for count, stride in runs:
            if count > 1:
                outer = merged.pop()[0] if merged and merged[-1][1] == count * stride else 1
                merged.append((outer * count, stride))
        return cls(shape, tuple(merged))

    @property
    def in_order(self) -> bool:
        """Tell whether a reshape is all that it takes."""
        return all(stride == 1 for _, stride in self.runs)

    def axes(self) -> list[list[Run]] | None:
        """Share the runs out among the axes, or return None if an axis ends in the middle of a loop."""
        pending = list(reversed(self.runs))
        axes: list[list[Run]] = []
        for dim in self.shape:
            axes.append([])
            while dim > 1:
                count, stride = pending.pop()
                if dim % count:
                    if count % dim:
                        return None
                    pending.append((count // dim, stride))
                    count, stride = dim, stride * (count // dim)
                axes[-1].append((count, stride))
                dim //= count
        return axes

    def then(self, *steps: Op | None) -> View | None:
        """Follow the view by reshapes, transposes and tiles. Return None where loops cannot express the result."""
        view = self
        for op in steps:
            if isinstance(op, ops.Reshape):
                view = View(op.shape, view.runs)
                continue
            axes = view.axes()
            if axes is None:
                return None
            if isinstance(op, ops.Tile):
                axes = [[(count, 0), *axis] for count, axis in zip(op.repeats, axes)]
            else:
                assert isinstance(op, ops.Transpose)
                axes = [axes[axis] for axis in op.perm]
            shape = tuple(math.prod(count for count, _ in axis) for axis in axes)
            view = View.from_runs(shape, (run for axis in axes for run in axis))
        return view

    def build(self, b: Builder, source: Value) -> Value:
        """Make the view of `source` with one Transpose at most, and no more Reshapes than it needs."""
        if self.in_order:
            return b.reshape(source, self.shape)
        runs = _cut(self.runs, strides(source.shape))
        whole_axes = len(runs) == len(_long(source.shape))
        if not whole_axes:
            runs = _cut([run for axis in self.axes() or [list(self.runs)] for run in axis], strides(source.shape))
        by_stride = sorted(runs, key=lambda run: -run[1])
        source = (
            source if _long(source.shape) == [n for n, _ in by_stride] else b.reshape(source, [n for n, _ in by_stride])
        )
        long_axes = [axis for axis, dim in enumerate(source.shape) if dim > 1]
        perm = arrangement(source.shape, [long_axes[by_stride.index(run)] for run in runs], self.shape)
        return b.reshape(b.transpose(source, perm), self.shape)


def strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def arrangement(shape: Shape, order: Sequence[int], like: Shape) -> tuple[int, ...]:
    """Complete an `order` of the axes longer than 1. The others go where `like` has them, or else stay put."""
    fits = len(like) == len(shape) and _long(like) == [shape[axis] for axis in order]
    long, short = iter(order), (axis for axis, dim in enumerate(shape) if dim == 1)
    return tuple(next(short if dim == 1 else long) for dim in (like if fits else shape))


def trace(b: Rewriter, value: Value, through: tuple[type[Op], ...] = VIEWS) -> tuple[Value, list[Value]]:
    """Return the source of `value`, and the nodes from there on that nothing else reads."""
    chain: list[Value] = []
    while isinstance(value.op, through) and b.used_once(value) and len(chain) < LONGEST_CHAIN:
        chain.insert(0, value)
        value = value.inputs[0]
    return value, chain


def unshaped(value: Value) -> Value:
    """Return what `value` is a reshape of, or else the value itself."""
    return value.inputs[0] if isinstance(value.op, ops.Reshape) else value


def replay(b: Rewriter, chain: Sequence[Value], source: Value) -> Value:
    for node in chain:
        source = b.redo(node, source)
    return source


def compact(data: Array) -> Array:
    """Shrink each axis along which a constant does not vary to size 1."""
    for axis, dim in enumerate(data.shape):
        if dim > 1 and data.item(0) == data[(0,) * axis + (-1,)].flat[0]:
            first = data.take([0], axis)
            data = first if (data == first).all() else data
    return data


def carry(data: Array, chain: Sequence[Value], *, backwards: bool) -> Array | None:
    """Move a constant that broadcasts against one end of a chain of views and slices to the other end."""
    for node in reversed(chain) if backwards else chain:
        old, new = (node.shape, node.inputs[0].shape) if backwards else (node.inputs[0].shape, node.shape)
        if data.size == 1:
            data = data.reshape((1,) * len(new))
        elif isinstance(node.op, ops.Transpose):
            data = data.transpose(inverse(node.op.perm) if backwards else node.op.perm)
        elif isinstance(node.op, ops.Slice):
            whole = (kept == range(dim) for kept, dim in zip(node.op.ranges, node.inputs[0].shape))
            if not all(uncut or dim == 1 for uncut, dim in zip(whole, data.shape)):
                return None
        else:
            reshaped = _reshaped(data, old, new)
            if reshaped is None:
                return None
            data = reshaped
    return data


def _reshaped(data: Array, old: Shape, new: Shape) -> Array | None:
    """Spread the constant over the fewest axes that the reshape treats as one block, and reshape that block."""
    old_edges, new_edges = (list(accumulate(shape, operator.mul, initial=1)) for shape in (old, new))
    shared = set(old_edges) & set(new_edges)
    varying = [axis for axis, dim in enumerate(data.shape) if dim > 1]
    low = max(edge for edge in shared if edge <= old_edges[varying[0]])
    high = min(edge for edge in shared if edge >= old_edges[varying[-1] + 1])
    if high // low > _MOST_SPREAD_ELEMENTS:
        return None
    old_block, new_block = (
        [dim if low <= edge < high else 1 for dim, edge in zip(shape, edges)]
        for shape, edges in ((old, old_edges), (new, new_edges))
    )
    return compact(np.broadcast_to(data, old_block).reshape(new_block))


def _long(shape: Shape) -> list[int]:
    return [dim for dim in shape if dim > 1]


def _cut(runs: Iterable[Run], edges: Sequence[int]) -> list[Run]:
    """Split runs where the source's axes begin, so that a transpose needs no reshape that merges axes."""
    pieces = []
    for count, stride in runs:
        for edge in edges:
            if stride < edge < stride * count and not edge % stride and not stride * count % edge:
                pieces.append((stride * count // edge, edge))
                count = edge // stride
        pieces.append((count, stride))
    return pieces


@rule(ops.Reshape)
def merge_reshapes(b: Rewriter, op: ops.Reshape, x: Value) -> Value | None:
    return b.reshape(x, op.shape) if isinstance(x.op, ops.Reshape) or x.shape == op.shape else None


@rule(ops.Transpose)
def merge_transposes(b: Rewriter, op: ops.Transpose, x: Value) -> Value | None:
    """Two transposes are one, or none, even with a reshape between. One that only moves size 1 axes is a reshape."""
    if isinstance(x.op, ops.Transpose):
        return b.transpose(x.inputs[0], [x.op.perm[axis] for axis in op.perm])
    moved = [axis for axis in op.perm if x.shape[axis] > 1]
    if moved == sorted(moved):
        return b.reshape(x, b.node.shape)
    match x:
        case Value(ops.Reshape(), [Value(ops.Transpose() as first, [source])]):
            view = View.of(source.shape).then(first, x.op, op)
            return view.build(b, source) if view else None
    return None


RULES = (merge_reshapes, merge_transposes)
