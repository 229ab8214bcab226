"""Walking a graph, and the subgraphs and functions that it calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ncc.compiler import limits
from ncc.compiler.bounds import Bounds
from ncc.compiler.builder import Proxy
from ncc.compiler.errors import ModelError, NodeError, printable
from ncc.compiler.frontends.importing import cut, refusals
from ncc.compiler.frontends.importing.walk import BlockedError, Walk
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.onnx import functions
from ncc.compiler.frontends.onnx.elements import Element, element_named, element_of
from ncc.compiler.frontends.onnx.model import Attribute, Function, GraphDef, Model, NodeDef
from ncc.compiler.frontends.onnx.node import IMPORTERS, Node, Typed
from ncc.compiler.frontends.onnx.old_opsets import FIRST_MODERN, upgraded
from ncc.compiler.frontends.onnx.tensors import StoredTensor
from ncc.compiler.frontends.onnx.translation import translate
from ncc.compiler.frontends.summary import TensorSummary
from ncc.compiler.graph import Array, DType, Origin, Shape, Value

OPSETS = range(1, 30)

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


@dataclass(eq=False, repr=False)
class Scope(Walk[NodeDef, Typed]):
    """The names of one graph. In a function's body, `arguments` holds the caller's attributes."""

    model: Model
    file: ModelFile
    opset: int
    notes: dict[Value, Any] = field(default_factory=dict)
    parent: Scope | None = None
    arguments: Mapping[str, Attribute] = field(default_factory=dict)
    prefix: str = ""
    stands_for: Origin | None = None  # the user's node, in the standard's body for it
    depth: int = 0

    def __post_init__(self) -> None:
        if self.depth > limits.MAX_FUNCTION_DEPTH:
            raise ModelError(f"functions and subgraphs nest deeper than the limit of {limits.MAX_FUNCTION_DEPTH}")

    def origin(self, node: NodeDef) -> Origin:
        return self.stands_for or Origin(self.prefix + node.name, node.qualified_type)

    def refuse(self, node: NodeDef, error: NodeError) -> None:
        if self.stands_for:
            raise NodeError(f"in the {node.op_type} of its definition, {error.reason}", fix=error.fix) from None
        super().refuse(node, error)

    def outside(self, name: str) -> Typed | None:
        return self.parent.lookup(name) if self.parent else super().outside(name)

    def load(self, stored: StoredTensor) -> Typed:
        element = element_of(stored.type_code)
        return Typed(self.progress.builder.constant(stored.read(self.file), element.carrier), element)

    def feed(self, port: TensorSummary, shape: Shape) -> tuple[Value, Typed]:
        b, element = self.progress.builder, element_named(port.dtype)
        dtype = DType.UINT8 if element is Element.UINT8 else DType.INT if element.is_integer else element.carrier
        value = b.input(shape, dtype, Bounds.of_type(port.dtype))
        return value, Typed(b.cast(value, element.carrier), element)

    def fix(self, port: TensorSummary, data: Array) -> Typed:
        element = element_named(port.dtype)
        data = cut.fixed_value(port.name, data, port.shape, element.carrier)
        return Typed(self.progress.builder.constant(data, element.carrier), element)

    def result(self, tensor: Typed) -> Value:
        assert isinstance(tensor.value, Value)
        if isinstance(tensor.value.op, Proxy):
            tensor.value.op.check_as_output()
        return self.progress.builder.cast(tensor.value, DType.INT) if tensor.element.is_integer else tensor.value

    def described(self, tensor: Typed) -> tuple[Value, str] | None:
        return (tensor.value, tensor.element.label) if isinstance(tensor.value, Value) else None

    def build(self, node: NodeDef, wanted: Sequence[bool]) -> list[Typed | None]:
        if error := why_unsupported(self.model, node, self.opset):
            raise error
        try:
            operands = [self.lookup(name) for name in node.inputs]
        except BlockedError:
            self._refuse_unknown_ops_inside(node)
            raise
        origin, attributes = self.origin(node), self._bound(node.attributes)
        if function := self.model.functions.get(node.function_key):
            return self._call(function, attributes, operands, wanted, f"{origin.name}/", self.stands_for)
        if importer := IMPORTERS.get(node.qualified_type):
            if self.opset < FIRST_MODERN and not node.domain:
                attributes, operands = upgraded(self.progress.builder, node.op_type, self.opset, attributes, operands)
            typed_node = Node(node.qualified_type, attributes, operands, wanted, self)
            return translate(self.progress.builder, importer, typed_node)
        schema = functions.standard_schema(node.op_type, self.opset)
        assert schema is not None
        function = functions.standard_function(schema, self.opset, node, attributes, operands)
        return self._call(function, attributes, operands, wanted, self.prefix, origin)

    def run_subgraph(self, graph: GraphDef, arguments: Sequence[Typed]) -> list[Typed]:
        if len(arguments) != len(graph.inputs):
            raise NodeError(f"its subgraph takes {len(graph.inputs)} input(s), and is given {len(arguments)}")
        values: dict[str, Typed | None] = {port.name: typed for port, typed in zip(graph.inputs, arguments)}
        results = replace(self, graph=graph, values=values, parent=self, depth=self.depth + 1)._results()
        if None in results:
            raise NodeError("its subgraph leaves an output out")
        return [result for result in results if result]

    def _results(self, wanted: Sequence[bool] | None = None) -> list[Typed | None]:
        ports = self.graph.outputs
        names = [port.name if want else "" for port, want in zip(ports, wanted or [True] * len(ports))]
        origins = self.progress.builder.origins
        self.run(names)
        self.progress.builder.origins = origins
        return [self.lookup(name) for name in names]

    def _bound(self, attributes: Mapping[str, Attribute]) -> dict[str, Attribute]:
        bound = {
            key: self.arguments.get(item.reference) if item.reference else item for key, item in attributes.items()
        }
        return {key: item for key, item in bound.items() if item and not item.reference}

    def _call(
        self,
        function: Function,
        attributes: Mapping[str, Attribute],
        operands: Sequence[Typed | None],
        wanted: Sequence[bool],
        prefix: str,
        stands_for: Origin | None,
    ) -> list[Typed | None]:
        if unknown := attributes.keys() - function.parameters:
            raise NodeError(f"its attribute '{printable(min(unknown))}' is not known")
        formals = [port.name for port in function.body.inputs]
        if len(operands) > len(formals):
            raise NodeError(f"it has {len(operands)} inputs, and its function takes {len(formals)}")
        opset = self.opset if function.opset is None else function.opset
        if opset not in OPSETS:
            raise NodeError(f"its function uses opset {opset}, and ncc reads {OPSETS[0]} to {OPSETS[-1]}")
        values = dict.fromkeys(formals) | dict(zip(formals, operands))
        body = replace(self, graph=function.body, values=values, opset=opset, parent=None, depth=self.depth + 1)
        body.arguments, body.prefix, body.stands_for = {**function.defaults, **attributes}, prefix, stands_for
        return body._results(wanted)

    def _refuse_unknown_ops_inside(self, node: NodeDef) -> None:
        """Report the unknown ops in a function that cannot be entered, since its operands are missing."""
        if function := self.model.functions.get(node.function_key):
            inside = replace(self, prefix=f"{self.prefix}{node.name}/", opset=function.opset or self.opset)
            for inner in function.body.nodes:
                if error := why_unsupported(self.model, inner, inside.opset):
                    inside.refuse(inner, error)
                inside._refuse_unknown_ops_inside(inner)


def why_unsupported(model: Model, node: NodeDef, opset: int) -> NodeError | None:
    """Say why no node of this type can be compiled, or return None."""
    if node.function_key in model.functions or node.qualified_type in IMPORTERS:
        return None
    if node.op_type == "ATen":
        operator = printable(str(node.attributes["operator"].value)) if "operator" in node.attributes else "?"
        return NodeError(f"it stands for PyTorch's '{operator}', which the export could not write in ONNX's ops")
    if node.domain:
        return NodeError(f"it comes from the domain '{printable(node.domain)}', and the model holds no function for it")
    if node.op_type == "Unique":
        return refusals.data_dependent_size()
    if node.op_type in _RANDOM:
        return refusals.random_numbers()
    return None if functions.standard_schema(node.op_type, opset) else refusals.no_lowering()
