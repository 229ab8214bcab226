"""A node as its importer sees it, and the table of importers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, TypeVar

from ncc.compiler import limits
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.onnx.model import Attribute, GraphDef, Kind
from ncc.compiler.frontends.onnx.tensors import StoredTensor
from ncc.compiler.graph import Value

TensorList = tuple[Value, ...]  # an ONNX sequence, whose length is known at compile time
_F = TypeVar("_F", bound=Callable[..., Any])


class Typed(NamedTuple):
    """What a name stands for, with the ONNX type that the graph's own types are too coarse to keep."""

    value: Value | TensorList
    element: Element


class Narrow(Enum):
    """How an op treats run-time integers that can wrap round. On constants every op is exact."""

    KEPT = auto()  # the result always fits, and the importer takes the operands in their carrier type
    WRAPPED = auto()  # 8-bit results stay small enough to be wrapped exactly afterwards
    REFUSED = auto()


class Importer(NamedTuple):
    translate: Callable[..., Any]
    narrow: Narrow
    takes_lists: bool
    most_operands: int | None


IMPORTERS: dict[str, Importer] = {}


def importer(
    *op_types: str, narrow: Narrow = Narrow.REFUSED, takes_lists: bool = False, most_operands: int | None = None
) -> Callable[[_F], _F]:
    """Register `translate(b, node, *operands)`, which returns a value, or a list with one for each output.

    An optional operand has the default None. `most_operands` stands in for the signature of an importer that takes
    them all as `*operands`, any of which may then be None.
    """

    def register(translate: _F) -> _F:
        IMPORTERS.update(dict.fromkeys(op_types, Importer(translate, narrow, takes_lists, most_operands)))
        return translate

    return register


class Surroundings(Protocol):
    """What a node may ask of the graph that holds it."""

    opset: int
    notes: dict[Value, Any]  # what an importer leaves for the importer of a later node

    def load(self, tensor: StoredTensor) -> Typed: ...

    def run_subgraph(self, graph: GraphDef, arguments: Sequence[Typed]) -> list[Typed]: ...


class Node:
    """Each attribute has to be read, so that none can be ignored. One read without a default is required."""

    def __init__(
        self,
        op_type: str,
        attributes: Mapping[str, Attribute],
        operands: Sequence[Typed | None],
        wanted: Sequence[bool],
        scope: Surroundings,
    ) -> None:
        self.op_type = op_type
        self.opset = scope.opset
        self.scope = scope
        self.operands = operands
        self.output_count = len(wanted)
        self.unread = dict.fromkeys(attributes)
        self._attributes = attributes
        self._wanted = wanted

    def wants(self, output: int) -> bool:
        return output < len(self._wanted) and self._wanted[output]

    def element(self, operand: int) -> Element:
        typed = self.operands[operand]
        assert typed is not None
        return typed.element

    def has(self, name: str) -> bool:
        return name in self._attributes

    def accept(self, *names: str) -> None:
        """Take attributes that cannot change the result of inference in fp16, whatever their value."""
        for name in names:
            self.unread.pop(name, None)

    def integer(self, name: str, default: int | None = None) -> int:
        return self._read(name, Kind.INT, default)

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.option(name, (0, 1), default))

    def option(self, name: str, options: Collection[int], default: int) -> int:
        return _one_of(name, self.integer(name, default), options)

    def real(self, name: str, default: float | None = None) -> float:
        return self._read(name, Kind.FLOAT, default)

    def text(self, name: str, default: str | None = None) -> str:
        return self._read(name, Kind.STRING, default)

    def choice(self, name: str, options: Collection[str], default: str | None = None) -> str:
        return _one_of(name, self.text(name, default), options)

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        return tuple(self._read(name, Kind.INTS, default))

    def reals(self, name: str, default: Sequence[float] | None = None) -> tuple[float, ...]:
        return tuple(self._read(name, Kind.FLOATS, default))

    def texts(self, name: str, default: Sequence[str] | None = None) -> tuple[str, ...]:
        return tuple(self._read(name, Kind.STRINGS, default))

    def tensor(self, name: str, kind: Kind = Kind.TENSOR) -> Typed:
        return self.scope.load(self._read(name, kind, None))

    def graph(self, name: str) -> GraphDef:
        return self._read(name, Kind.GRAPH, None)

    def _read(self, name: str, kind: Kind, default: Any) -> Any:
        if name not in self._attributes:
            if default is None:
                raise NodeError(f"it lacks the attribute '{name}'")
            return default
        self.accept(name)
        if self._attributes[name].kind != kind:
            raise NodeError(f"its attribute '{name}' must be of type {kind.name}")
        return self._attributes[name].value


def _one_of(name: str, value: Any, options: Collection[Any]) -> Any:
    if value not in options:
        known = ", ".join(map(str, options))
        raise NodeError(f"its attribute '{name}' is '{printable(str(value))}', and must be one of {known}")
    return value


def check_table(elements: int) -> None:
    """Refuse, before it is allocated, a table that an importer would compute."""
    if elements > limits.MAX_FOLDED_ELEMENTS:
        raise NodeError(f"it needs a table of {elements:,} elements; the limit is {limits.MAX_FOLDED_ELEMENTS:,}")


def check_unrolling(nodes: float) -> None:
    if nodes > limits.MAX_NODES:
        raise NodeError(f"unrolled, it passes the limit of {limits.MAX_NODES:,} nodes")
