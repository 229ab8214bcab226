"""The typed graph: values in SSA form, each with a static shape, made by one op."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ncc.compiler.bounds import Bounds
from ncc.compiler.records import NamedTuple, frozen

Array = NDArray[Any]
Shape = tuple[int, ...]

SHAPE_SUFFIX = "@shape"  # after an output's name, it names the port that holds the output's real shape


class DType(Enum):
    """The kinds of number that the compiler tells apart, with the NumPy type that holds each on the host."""

    FLOAT = "float32"
    INT = "int64"
    UINT8 = "uint8"
    BOOL = "bool"

    def __init__(self, name: str) -> None:
        self.numpy = np.dtype(name)

    @classmethod
    @cache
    def of(cls, dtype: np.dtype[Any]) -> DType:
        if dtype == np.uint8:
            return cls.UINT8
        return {"b": cls.BOOL, "i": cls.INT, "u": cls.INT}.get(dtype.kind, cls.FLOAT)


_TYPE_BOUNDS = {
    DType.FLOAT: Bounds(),
    DType.INT: Bounds(whole=True),
    DType.UINT8: Bounds(0, 255, whole=True),
    DType.BOOL: Bounds(0, 1, whole=True),
}


class Statistics(NamedTuple):
    """The deviation of a batch norm's input and result in training. It may choose a scale, but never a rewrite."""

    before: Array
    after: Array


class Origin(NamedTuple):
    """A node of the user's model."""

    name: str
    op_type: str


class Op:
    """An operation with one result. Subclasses are frozen dataclasses."""

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        """Return the result's type, or raise `NodeError` if the inputs do not suit the op."""
        raise NotImplementedError

    def evaluate(self, *inputs: Array) -> Array:
        """Return the op's meaning in float32."""
        raise NotImplementedError

    def bounds(self, *inputs: Value) -> Bounds:
        """Return what the operands' bounds prove of the result. Read it as `Value.bounds`."""
        return Bounds()


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A tensor: the result of `op`, a constant (`data`), or else a graph input. Never changed once built.

    `origins` are the user's nodes that the value stands for, the chief one first. `promised` narrows an input's
    range to less than its dtype's, as a 16-bit sensor does.
    """

    shape: Shape
    dtype: DType
    op: Op | None = None
    inputs: tuple[Value, ...] = ()
    data: Array | None = None
    origins: tuple[Origin, ...] = ()
    promised: Bounds | None = None
    statistics: Statistics | None = None
    _bounds: Bounds | None = field(default=None, init=False)

    __match_args__ = ("op", "inputs")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return self.origins[0].name if self.origins else ""

    @property
    def bounds(self) -> Bounds:
        """What holds on every input, and so may license a rewrite. Worked out when first asked for, and kept."""
        if self._bounds is None:
            for value in ancestors([self], lambda node: [x for x in node.inputs if x.op and x._bounds is None]):
                value._bounds = value._prove()
        assert self._bounds is not None
        return self._bounds

    def on(self, operands: tuple[Value, ...]) -> Value:
        """Return the same node on other operands, of the same types."""
        if operands == self.inputs:
            return self
        return Value(self.shape, self.dtype, self.op, operands, None, self.origins, self.promised, self.statistics)

    def _prove(self) -> Bounds:
        if self.data is not None:
            return Bounds.of(self.data)
        widest = _TYPE_BOUNDS[self.dtype]
        found = self.op.bounds(*self.inputs) if self.op else self.promised or widest
        if not found.within(widest.low, widest.high):
            return widest  # bytes wrap around
        return Bounds(found.low, found.high, found.whole or widest.whole)

    def __repr__(self) -> str:
        source = self.op or ("input" if self.data is None else "constant")
        return f"<{source} {self.dtype.value}{list(self.shape)} {self.name!r}>"


class PortType(Enum):
    """How a port's elements are stored on the wire."""

    FP16 = "fp16"
    U8 = "u8"
    U16 = "u16"  # two bytes of a U8 port, the low one first
    S32 = "s32"
    FP32 = "fp32"


@frozen
class Port:
    """A named input or output. Its bytes are `value` in row-major order.

    `channels_last` marks a rank 4 image as NHWC. `wire_type` overrides the usual type for the value's dtype.
    `limit` is the largest magnitude that an input of a scaled graph may have.
    """

    name: str
    value: Value
    channels_last: bool = False
    wire_type: PortType | None = None
    limit: float | None = None


@frozen
class Graph:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @cached_property
    def nodes(self) -> tuple[Value, ...]:
        """The computed values that the outputs need, each after its inputs."""
        return tuple(ancestors([port.value for port in self.outputs if port.value.op], _computed_operands))

    @cached_property
    def readers(self) -> dict[Value, list[Value]]:
        """The nodes that read each value, once for each operand. Being an output does not count."""
        readers: dict[Value, list[Value]] = {}
        for node in self.nodes:
            readers[node] = []
            for operand in node.inputs:
                readers.setdefault(operand, []).append(node)
        return readers


def _computed_operands(node: Value) -> list[Value]:
    return [operand for operand in node.inputs if operand.op is not None]


_Item = TypeVar("_Item")
_Node = TypeVar("_Node")


def with_item(items: Sequence[_Item], index: int, item: _Item) -> tuple[_Item, ...]:
    """Return a shape, or anything else that has an item for each axis, with one item replaced."""
    return (*items[:index], item, *items[index + 1 :])


def ancestors(
    roots: Iterable[_Node], inputs_of: Callable[[_Node], Iterable[_Node]] = attrgetter("inputs")
) -> list[_Node]:
    """Return the roots and all that they depend on, in depth-first post-order."""
    order: list[_Node] = []
    seen: set[_Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(inputs_of(root)))]
        while stack:
            value, pending = stack[-1]
            for operand in pending:
                if operand not in seen:
                    seen.add(operand)
                    stack.append((operand, iter(inputs_of(operand))))
                    break
            else:
                order.append(value)
                stack.pop()
    return order
