"""TensorFlow's data formats and padding rules, turned into the graph's NCHW and explicit pads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import (
    require_rank,
)
from ncc.compiler.graph import Shape, Value

_Item = TypeVar("_Item")


def is_channels_first(node: Node) -> bool:
    return node.choice("data_format", "NHWC", "NCHW", "NDHWC", "NCDHW").startswith("NC")


def to_channels_first(b: Builder, x: Value) -> Value:
    return _transpose(b, x, (0, x.rank - 1, *range(1, x.rank - 1)))


def to_channels_last(b: Builder, x: Value) -> Value:
    return _transpose(b, x, (0, *range(2, x.rank), 1))


def _transpose(b: Builder, x: Value, perm: Shape) -> Value:
    if isinstance(x.op, ops.Transpose) and [x.op.perm[axis] for axis in perm] == sorted(perm):
        return x.inputs[0]
    return b.transpose(x, perm)


def per_channel(b: Builder, vector: Value, x: Value, channels_first: bool, role: str) -> Value:
    """Shape a vector so that it broadcasts along the channels of `x`."""
    axis = 1 if channels_first else x.rank - 1
    if not 0 <= axis < x.rank or vector.shape != (x.shape[axis],):
        raise NodeError(f"its {role} of shape {list(vector.shape)} does not suit an input of {list(x.shape)}")
    return b.reshape(vector, [dim if position == axis else 1 for position, dim in enumerate(x.shape)])


class Layout:
    """How a node with a sliding window orders its axes."""

    def __init__(self, b: Builder, node: Node) -> None:
        self._b = b
        self._node = node
        self.rank = 5 if "3D" in node.op else 4
        self.channels_first = is_channels_first(node)

    def enter(self, x: Value) -> Value:
        require_rank(x, "input", self.rank)
        return x if self.channels_first else to_channels_first(self._b, x)

    def leave(self, x: Value) -> Value:
        return x if self.channels_first else to_channels_last(self._b, x)

    def ordered(self, values: Sequence[_Item], role: str) -> tuple[_Item, ...]:
        """Put one value for each axis into NCHW order."""
        if len(values) != self.rank:
            raise NodeError(f"its {role} has {len(values)} entries, and must have {self.rank}")
        return tuple(values) if self.channels_first else (values[0], values[-1], *values[1:-1])

    def spatial(self, values: Sequence[int], role: str) -> Shape:
        ordered = self.ordered(values, role)
        if ordered[:2] != (1, 1) or min(ordered) < 1:
            raise NodeError(f"its {role} is {list(values)}; it must be positive, and 1 along the batch and channels")
        return ordered[2:]

    def strides(self) -> Shape:
        return self.spatial(self._node.integers("strides"), "strides")

    def dilations(self) -> Shape:
        return self.spatial(self._node.integers("dilations", (1,) * self.rank), "dilations")

    def pads(self, size: Shape, kernel: Shape, strides: Shape, dilations: Shape) -> ops.Pads:
        """Return the pads of an input of spatial size `size`."""
        padding = self._node.choice("padding", "VALID", "SAME", "EXPLICIT", required=True)
        listed = self._node.integers("explicit_paddings", ())
        if listed and padding != "EXPLICIT":
            raise NodeError(f"it has explicit_paddings, but its padding is {padding}")
        if padding == "VALID":
            return ((0, 0),) * len(size)
        if padding == "SAME":
            spans = ((k - 1) * d + 1 for k, d in zip(kernel, dilations))
            totals = (max((n - 1) // s * s + span - n, 0) for n, s, span in zip(size, strides, spans))
            return tuple((total // 2, total - total // 2) for total in totals)
        pairs = self.ordered(list(zip(listed[::2], listed[1::2])), "explicit_paddings")
        if pairs[:2] != ((0, 0), (0, 0)):
            raise NodeError("it pads the batch or the channels")
        return pairs[2:]
