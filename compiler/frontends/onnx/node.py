"""A node as its importer sees it, and the table of importers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, Protocol

from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.attributes import Attributes, Form, wrong_type
from ncc.compiler.frontends.importing.registry import Importer, Registry
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.onnx.importers import MODULES
from ncc.compiler.frontends.onnx.model import Attribute, GraphDef, Kind
from ncc.compiler.frontends.onnx.tensors import StoredTensor
from ncc.compiler.graph import Value
from ncc.compiler.records import NamedTuple, frozen

TensorList = tuple[Value, ...]  # an ONNX sequence, whose length is known at compile time


class Typed(NamedTuple):
    """What a name stands for, with the ONNX type that the graph's own types are too coarse to keep."""

    value: Value | TensorList
    element: Element


class Narrow(Enum):
    """How an op treats run-time integers that can wrap round. On constants every op is exact."""

    KEPT = auto()  # the result always fits, and the importer takes the operands in their carrier type
    WRAPPED = auto()  # 8-bit results stay small enough to be wrapped exactly afterwards
    REFUSED = auto()


@frozen
class OnnxImporter(Importer):
    narrow: Narrow = Narrow.REFUSED
    takes_lists: bool = False


IMPORTERS = Registry(OnnxImporter, MODULES)
importer = IMPORTERS.importer
_KINDS = {
    Form.INTEGER: Kind.INT,
    Form.REAL: Kind.FLOAT,
    Form.FLAG: Kind.INT,
    Form.TEXT: Kind.STRING,
    Form.INTEGERS: Kind.INTS,
    Form.REALS: Kind.FLOATS,
    Form.TEXTS: Kind.STRINGS,
}


class Surroundings(Protocol):
    """What a node may ask of the graph that holds it."""

    opset: int
    notes: dict[Value, Any]  # what an importer leaves for the importer of a later node

    def load(self, stored: StoredTensor) -> Typed: ...

    def run_subgraph(self, graph: GraphDef, arguments: Sequence[Typed]) -> list[Typed]: ...


class Node(Attributes):
    def __init__(
        self,
        op_type: str,
        attributes: Mapping[str, Attribute],
        operands: Sequence[Typed | None],
        wanted: Sequence[bool],
        scope: Surroundings,
    ) -> None:
        super().__init__(attributes)
        self.op_type = op_type
        self.opset = scope.opset
        self.scope = scope
        self.operands = operands
        self.output_count = len(wanted)
        self._wanted = wanted

    def wants(self, output: int) -> bool:
        return output < len(self._wanted) and self._wanted[output]

    def element(self, operand: int) -> Element:
        typed = self.operands[operand]
        assert typed is not None
        return typed.element

    def tensor(self, name: str, kind: Kind = Kind.TENSOR) -> Typed:
        return self.scope.load(self._of_kind(name, kind))

    def graph(self, name: str) -> GraphDef:
        return self._of_kind(name, Kind.GRAPH)

    def convert(self, stored: Attribute, form: Form) -> Any:
        if stored.kind != _KINDS[form]:
            return None
        return super().convert(stored.value, form) if form is Form.FLAG else stored.value

    def not_understood(self, name: str) -> NodeError:
        return NodeError(f"its attribute '{name}' is not known at opset {self.opset}")

    def _of_kind(self, name: str, kind: Kind) -> Any:
        attribute = self.stored(name)
        if attribute.kind != kind:
            raise wrong_type(name, kind.name.lower())
        return attribute.value
