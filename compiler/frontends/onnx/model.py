"""The structure of an ONNX file: graphs, nodes and functions. Field numbers are those of `onnx.proto`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, partial
from typing import Any

from ncc.compiler import limits
from ncc.compiler.errors import ModelError
from ncc.compiler.frontends.importing.topology import Topology, check_node_count
from ncc.compiler.frontends.onnx.elements import type_name
from ncc.compiler.frontends.onnx.message import Message, damaged
from ncc.compiler.frontends.onnx.tensors import SparseTensor, StoredTensor
from ncc.compiler.frontends.summary import OpenShape, TensorSummary
from ncc.compiler.graph import Origin
from ncc.compiler.records import NamedTuple

_NAMES_FOR_ANY = ("?", "-1", "None")
_FIRST_WITH_OPSETS = 3  # of the versions of the file format


class Kind(IntEnum):
    """The kinds of attribute that importers read."""

    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    SPARSE_TENSOR = 11


class Attribute(NamedTuple):
    kind: int
    value: Any
    reference: str  # in a function's body, the caller's attribute that stands here
    encoded: memoryview


class NodeDef(NamedTuple):
    name: str
    op_type: str
    domain: str
    overload: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]

    @property
    def qualified_type(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def origin(self) -> Origin:
        return Origin(self.name, self.qualified_type)

    @property
    def function_key(self) -> tuple[str, str, str]:
        return self.domain, self.op_type, self.overload

    @property
    def subgraphs(self) -> list[GraphDef]:
        return [item.value for item in self.attributes.values() if isinstance(item.value, GraphDef)]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and the outer tensors that its subgraphs use."""
        names = list(filter(None, self.inputs))
        for graph in self.subgraphs:
            names += graph.captures
        return names


class GraphDef(Topology[NodeDef, StoredTensor]):
    """A graph, a subgraph or a function's body."""

    def __init__(
        self,
        nodes: Sequence[NodeDef],
        inputs: Sequence[TensorSummary],
        outputs: Sequence[TensorSummary],
        initializers: Iterable[StoredTensor] = (),
    ) -> None:
        super().__init__(nodes, inputs, outputs, {tensor.name: tensor for tensor in initializers})

    @cached_property
    def captures(self) -> list[str]:
        """The tensors of outer graphs that it uses."""
        used = [name for node in self.nodes for name in node.reads] + [port.name for port in self.outputs]
        return [name for name in dict.fromkeys(used) if name not in self.producers and name not in self.given]

    def all_nodes(self) -> Iterator[NodeDef]:
        """Yield the nodes, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.all_nodes()

    def all_tensors(self) -> Iterator[StoredTensor]:
        """Yield the stored tensors, those of attributes and subgraphs included."""
        yield from self.constants.values()
        for node in self.nodes:
            yield from (item.value for item in node.attributes.values() if isinstance(item.value, StoredTensor))
            for graph in node.subgraphs:
                yield from graph.all_tensors()


class Function(NamedTuple):
    body: GraphDef
    opset: int | None
    parameters: frozenset[str]
    defaults: Mapping[str, Attribute]


class Model(NamedTuple):
    graph: GraphDef
    opset: int | None
    functions: Mapping[tuple[str, str, str], Function]
    metadata: Mapping[str, str]
    graph_message: Message

    def declarations(self) -> dict[str, TensorSummary]:
        """Return all the shapes that the file records. Only a cut needs those of inner tensors."""
        inner = map(_read_declaration, self.graph_message.messages(13))
        return {item.name: item for item in (*inner, *self.graph.outputs, *self.graph.inputs)}


def read_model(data: bytes) -> Model:
    model = Message.of(data)
    if not model.count(7):
        raise damaged("it holds no graph")
    message = model.message(7)
    graph = _read_graph(message, 0)
    functions = {
        (_domain(item.text(10)), item.text(1), item.text(13)): read_function(item) for item in model.messages(25)
    }
    metadata = {entry.text(1): entry.text(2) for entry in model.messages(14)}
    opset = 1 if 0 < model.integer(1) < _FIRST_WITH_OPSETS and not model.count(8) else _default_opset(model.messages(8))
    return Model(graph, opset, functions, metadata, message)


def read_function(message: Message) -> Function:
    inputs, outputs = ([TensorSummary(name, None, "") for name in message.texts(field)] for field in (4, 5))
    defaults = read_attributes(message.messages(11))
    body = GraphDef(_read_nodes(message, 7, 0), inputs, outputs)
    return Function(body, _default_opset(message.messages(9)), frozenset({*message.texts(6), *defaults}), defaults)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _default_opset(imports: list[Message]) -> int | None:
    return max((item.integer(2) for item in imports if not _domain(item.text(1))), default=None)


def _read_graph(message: Message, depth: int) -> GraphDef:
    if depth > limits.MAX_FUNCTION_DEPTH:
        raise ModelError(f"subgraphs nest deeper than the limit of {limits.MAX_FUNCTION_DEPTH}")
    inputs, outputs = ([_read_declaration(item) for item in message.messages(field)] for field in (11, 12))
    initializers = [*map(StoredTensor, message.messages(5)), *map(SparseTensor, message.messages(15))]
    return GraphDef(_read_nodes(message, 1, depth), inputs, outputs, initializers)


def _read_nodes(parent: Message, field: int, depth: int) -> list[NodeDef]:
    check_node_count(parent.count(field))
    nodes, read = [], partial(_read_attribute, depth=depth)
    for item in parent.messages(field):
        outputs, attributes = item.texts(2), dict(item.each_read(5, read))
        name = item.text(3) or next(filter(None, outputs), "")
        nodes.append(
            NodeDef(name, item.text(4), _domain(item.text(7)), item.text(8), item.texts(1), outputs, attributes)
        )
    return nodes


def _read_declaration(message: Message) -> TensorSummary:
    *_, (shape, dtype, names) = (None, "", ()), *message.each_read(2, _read_type)
    return TensorSummary(message.text(1), shape, dtype, names)


def _read_type(message: Message) -> tuple[OpenShape, str, tuple[str, ...]]:
    tensor = message.message(1)
    dims = tensor.message(2).messages(1)
    shape = tuple(max(dim.integer(1), 0) or None for dim in dims)  # exporters write 0 and -1 for "any"
    names = tuple("" if (name := dim.text(2)) in _NAMES_FOR_ANY else name for dim in dims)
    return shape if tensor.count(2) else None, type_name(code) if (code := tensor.integer(1)) else "", names


# For each kind, the field that holds the value and how to read it.
_ATTRIBUTE_FIELDS: dict[int, tuple[int, Callable[[Message, int], Any]]] = {
    Kind.FLOAT: (2, lambda item, field: [0.0, *item.reals(field, "<f4").tolist()][-1]),
    Kind.INT: (3, Message.integer),
    Kind.STRING: (4, Message.text),
    Kind.TENSOR: (5, lambda item, field: StoredTensor(item.message(field))),
    Kind.GRAPH: (6, Message.message),
    Kind.FLOATS: (7, lambda item, field: tuple(item.reals(field, "<f4").tolist())),
    Kind.INTS: (8, lambda item, field: tuple(item.integers(field).tolist())),
    Kind.STRINGS: (9, Message.texts),
    Kind.SPARSE_TENSOR: (22, lambda item, field: SparseTensor(item.message(field))),
}


def read_attributes(messages: Iterable[Message]) -> dict[str, Attribute]:
    return dict(map(_read_attribute, messages))


def _read_attribute(item: Message, depth: int = 0) -> tuple[str, Attribute]:
    # The oldest writers leave the kind out.
    kind = item.integer(20) or next((key for key, (field, _) in _ATTRIBUTE_FIELDS.items() if item.count(field)), 0)
    reference, value = item.text(21), None
    if kind in _ATTRIBUTE_FIELDS and not reference:
        field, read = _ATTRIBUTE_FIELDS[kind]
        value = _read_graph(read(item, field), depth + 1) if kind == Kind.GRAPH else read(item, field)
    return item.text(1), Attribute(kind, value, reference, item.view)
