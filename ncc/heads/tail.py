"""Where a detector's learned layers end: the maps of each level, and the fixed arithmetic that decodes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Graph, Value, ancestors
from ncc.runtime.results.yolo import stride_of

_MOST_MAPS = 32
_BIN_TOLERANCE = 0.1  # of the number of a bin, which may be held in 8 bits
_NCHW = (0, 1, 2, 3)


class Map(NamedTuple):
    """The result of a last convolution. Axis `i` of `value` is axis `axes[i]` of NCHW."""

    value: Value
    axes: tuple[int, ...]

    def planar(self, b: Builder) -> Value:
        return b.transpose(self.value, np.argsort(self.axes).tolist())

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape[self.axes.index(axis)] for axis in _NCHW)


class Level(NamedTuple):
    stride: int
    maps: tuple[Map, ...]

    @property
    def size(self) -> tuple[int, ...]:
        """The height and the width."""
        return self.maps[0].shape[2:]


@dataclass(frozen=True)
class Tail:
    """`nodes` lead from the maps of `levels`, finest first, to some of the model's outputs."""

    levels: tuple[Level, ...]
    nodes: tuple[Value, ...]

    @property
    def cells(self) -> int:
        return sum(level.size[0] * level.size[1] for level in self.levels)

    @property
    def has_sigmoid(self) -> bool:
        return any(node.op == ops.Unary(ops.UnaryFn.SIGMOID) for node in self.nodes)

    @property
    def ranges(self) -> frozenset[Value]:
        return frozenset(filter(is_range, self.nodes))

    @property
    def is_quantised(self) -> bool:
        """Where only weights are quantised, it shows in the numbers of the bins, which are no longer whole."""
        sums = (node for node in self.nodes if isinstance(node.op, ops.Conv | ops.MatMul))
        weights = (operand.data for node in sums for operand in node.inputs if operand.data is not None)
        return bool(self.ranges) or any((each % 1).any() for each in weights)

    @property
    def suppresses(self) -> bool:
        return any("suppression" in origin.op_type.lower() for node in self.nodes for origin in node.origins)

    @property
    def selects(self) -> bool:
        """Whether the outputs hold only the best boxes."""
        return self.suppresses or any(isinstance(node.op, ops.TopK) and node.op.k > 1 for node in self.nodes)


def find_tail(graph: Graph, results: Sequence[Value], input_size: tuple[int, int]) -> Tail | None:
    """Return the tail that ends in `results`, if every level has maps of the same widths. The size is width first."""
    reached = ancestors(results, lambda value: () if _is_learned(value) else value.inputs)
    last = [value for value in reached if _is_learned(value)]
    if not 0 < len(last) <= _MOST_MAPS or any(value.op is None and value.data is None for value in reached):
        return None
    by_size: dict[tuple[int, ...], list[Map]] = {}
    for conv in last:
        by_size.setdefault(conv.shape[2:], []).append(_with_bias(graph, conv))
    width, height = input_size
    levels = sorted((Level(stride_of(height, size[0]), tuple(maps)) for size, maps in by_size.items()), key=_stride)
    if len({tuple(each.shape[:2] for each in level.maps) for level in levels}) > 1 or last[0].shape[0] != 1:
        return None
    if any(stride_of(width, level.size[1]) != level.stride or level.stride == 1 for level in levels):
        return None
    return Tail(tuple(levels), tuple(value for value in reached if value.op is not None and value not in last))


def _stride(level: Level) -> int:
    return level.stride


def _is_learned(value: Value) -> bool:
    """Exporters spell the mean of a distribution over bins as a convolution whose weights count 0, 1, 2 and so on."""
    if not isinstance(value.op, ops.Conv) or value.rank != 4:
        return False
    weights = value.inputs[1].data
    return (
        weights is None
        or weights[0].size == 1
        or not np.allclose(weights.reshape(len(weights), -1), range(weights[0].size), 0, _BIN_TOLERANCE)
    )


def is_range(value: Value) -> bool:
    """Tell whether a node holds a quantised tensor to the range of its codes."""
    return isinstance(value.op, ops.Clip) and value.op.is_range


def _with_bias(graph: Graph, conv: Value) -> Map:
    """Follow a convolution through its bias, scale and range, which some formats keep as nodes of their own."""
    found = current = Map(conv, _NCHW)
    while len(readers := graph.readers.get(current.value, [])) == 1:
        (node,) = readers
        if isinstance(node.op, ops.Transpose):
            current = Map(node, tuple(current.axes[axis] for axis in node.op.perm))
        elif _is_per_channel(node, current) or is_range(node):
            found = current = Map(node, current.axes)
        else:
            break
    return found


def _is_per_channel(node: Value, operand: Map) -> bool:
    if node.op not in (ops.Binary(ops.BinaryFn.ADD), ops.Binary(ops.BinaryFn.MUL)):
        return False
    other = next(each for each in node.inputs if each is not operand.value)
    is_vector = other.size == other.shape[operand.axes.index(1)]
    return other.data is not None and is_vector and node.shape == operand.value.shape
