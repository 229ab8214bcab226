"""TensorFlow's data formats and padding rules, turned into the graph's NCHW and explicit pads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import require_rank
from ncc.compiler.frontends.recipes.shapes import to_channels_first, to_channels_last
from ncc.compiler.frontends.recipes.windows import Window
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.graph import Shape, Value

_Item = TypeVar("_Item")


def channel_axis(node: Node) -> int:
    return 1 if node.choice("data_format", ("NHWC", "NCHW", "NDHWC", "NCDHW"), "NHWC").startswith("NC") else -1


class Layout:
    """How a node with a sliding window orders its axes."""

    def __init__(self, b: Builder, node: Node) -> None:
        self._b = b
        self._node = node
        self.rank = 5 if "3D" in node.op else 4
        self.channels_first = channel_axis(node) == 1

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

    def window(self, size: Shape, kernel: Shape, strides: Shape, dilations: Shape | None = None) -> Window:
        """Return the window with the node's pads, for an input of spatial size `size`."""
        window = Window.of(kernel, strides, dilations=dilations)
        padding = self._node.choice("padding", ("VALID", "SAME", "EXPLICIT"))
        listed = self._node.integers("explicit_paddings", ())
        if listed and padding != "EXPLICIT":
            raise NodeError(f"it has explicit_paddings, but its padding is {padding}")
        if padding == "VALID":
            return window
        if padding == "SAME":
            return window.same(size)
        pairs = self.ordered(list(zip(listed[::2], listed[1::2])), "explicit_paddings")
        if pairs[:2] != ((0, 0), (0, 0)):
            raise NodeError("it pads the batch or the channels")
        return window._replace(pads=pairs[2:])
