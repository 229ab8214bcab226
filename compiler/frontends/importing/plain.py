"""The network of a format whose tensors are plain values: its reader lists the nodes, and its importers do the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ncc.compiler.bounds import Bounds
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.importing import cut
from ncc.compiler.frontends.importing.attributes import Attributes
from ncc.compiler.frontends.importing.network import Network
from ncc.compiler.frontends.importing.refusals import no_lowering
from ncc.compiler.frontends.importing.registry import Importer
from ncc.compiler.frontends.importing.walk import Progress, Walk
from ncc.compiler.frontends.summary import TensorSummary
from ncc.compiler.graph import Array, DType, Origin, Shape, Value
from ncc.compiler.records import NamedTuple

_GRAPH_TYPES = {
    **dict.fromkeys(("float32", "float64", "float16", "bfloat16"), DType.FLOAT),
    **dict.fromkeys(("int8", "int16", "int32", "int64", "uint16", "uint32", "uint64"), DType.INT),
    "uint8": DType.UINT8,
    "bool": DType.BOOL,
}


class Node(Attributes):
    """An input or output named "" is one that the node leaves out."""

    def __init__(
        self, name: str, op_type: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any]
    ) -> None:
        super().__init__(attributes)
        self.name = name
        self.op_type = op_type
        self.inputs = inputs
        self.outputs = outputs
        self.wanted: Sequence[bool] = ()

    @property
    def origin(self) -> Origin:
        return Origin(self.name, self.op_type)

    @property
    def reads(self) -> Sequence[str]:
        return [name for name in self.inputs if name]

    def wants(self, output: int) -> bool:
        """Whether anything reads an output. An importer may give None for one that is not wanted."""
        return output < len(self.wanted) and self.wanted[output]


class Weight(NamedTuple):
    """A constant that is read only if the outputs need it."""

    shape: Shape
    dtype: str
    read: Callable[[], Array]


_Node = TypeVar("_Node", bound=Node)


class PlainNetwork(Network[_Node]):
    """A subclass sets `framework` and `importers`, and overrides whatever else its format does differently."""

    importers: Mapping[str, Importer]

    def walk(self) -> PlainWalk[_Node]:
        return PlainWalk(self.graph, {}, Progress(), self)

    def why_unsupported(self, node: _Node) -> NodeError | None:
        return None if node.op_type in self.importers else no_lowering()

    def translate(self, b: Builder, node: _Node, operands: Sequence[Value | None]) -> Sequence[Value | None]:
        importer = self.importers[node.op_type]
        return importer.run(b, node, importer.fitted(operands))

    def entered(self, b: Builder, port: TensorSummary, x: Value) -> Value:
        """Return what the nodes read for an input, such as the real values of quantised codes."""
        return x


@dataclass
class PlainWalk(Walk[_Node, Value]):
    network: PlainNetwork[_Node]

    def build(self, node: _Node, wanted: Sequence[bool]) -> Sequence[Value | None]:
        if error := self.network.why_unsupported(node):
            raise error
        node.wanted = wanted
        return self.network.translate(self.progress.builder, node, [self.lookup(name) for name in node.inputs])

    def load(self, stored: Weight) -> Value:
        return self.progress.builder.constant(stored.read(), graph_type(stored.dtype))

    def feed(self, port: TensorSummary, shape: Shape) -> tuple[Value, Value]:
        x = self.progress.builder.input(shape, graph_type(port.dtype), Bounds.of_type(port.dtype))
        return x, self.network.entered(self.progress.builder, port, x)

    def fix(self, port: TensorSummary, data: Array) -> Value:
        b, value = self.progress.builder, cut.fixed_value(port.name, data, port.shape, graph_type(port.dtype))
        return self.network.entered(b, port, b.constant(value))

    def result(self, tensor: Value) -> Value:
        return tensor

    def described(self, tensor: Value) -> tuple[Value, str]:
        return tensor, tensor.dtype.value


def graph_type(name: str) -> DType:
    """Return the type that carries elements of a type in NumPy's spelling."""
    if name not in _GRAPH_TYPES:
        raise NodeError(f"it holds {printable(name) or 'untyped'} values, which the device cannot work on")
    return _GRAPH_TYPES[name]
