"""Walking a graph, and the subgraphs and functions that it calls, while collecting every refusal."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import ncc.compiler.frontends.onnx.importers  # noqa: F401 - fills IMPORTERS
from ncc.compiler import limits
from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, NodeError, Refusal, printable
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.onnx import functions
from ncc.compiler.frontends.onnx.elements import element_of
from ncc.compiler.frontends.onnx.model import Attribute, Function, GraphDef, Model, NodeDef
from ncc.compiler.frontends.onnx.node import IMPORTERS, Node, Typed
from ncc.compiler.frontends.onnx.tensors import StoredTensor
from ncc.compiler.frontends.onnx.translation import translate
from ncc.compiler.graph import Origin, Value

OPSETS = range(7, 30)

_DATA_DEPENDENT = "the size of its result depends on the data, and a blob has fixed shapes"
_WHY_NOT = {
    **dict.fromkeys(["NonMaxSuppression", "Unique"], _DATA_DEPENDENT),
    **dict.fromkeys(
        ["ConvInteger", "MatMulInteger"],
        "its integer sums exceed fp16, so a dynamically quantised model cannot run; the float or QDQ model can",
    ),
    **dict.fromkeys(
        ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"],
        "the device has no source of random numbers",
    ),
}


class _BlockedError(Exception):
    """The node needs a tensor whose maker has been refused already."""


@dataclass
class Walk:
    """What all the scopes of one import share."""

    model: Model
    file: ModelFile
    builder: Builder = field(default_factory=Builder)
    refusals: dict[Refusal, None] = field(default_factory=dict)
    notes: dict[Value, Any] = field(default_factory=dict)
    visits: int = 0


@dataclass
class Scope:
    """The names of one graph. In a function's body, `arguments` holds the caller's attributes."""

    walk: Walk
    graph: GraphDef
    opset: int
    values: dict[str, Typed | None]  # None is an optional input that the caller left out
    parent: Scope | None = None
    arguments: Mapping[str, Attribute] = field(default_factory=dict)
    prefix: str = ""
    stands_for: Origin | None = None  # the user's node, in the standard's body for it
    depth: int = 0

    def __post_init__(self) -> None:
        self.notes = self.walk.notes
        if self.depth > limits.MAX_FUNCTION_DEPTH:
            raise ModelError(f"functions and subgraphs nest deeper than the limit of {limits.MAX_FUNCTION_DEPTH}")

    def run(self, outputs: Sequence[str]) -> None:
        """Build what the outputs need. A node that cannot be built is left in `walk.refusals`."""
        nodes = self.graph.needed(outputs, self.values)
        wanted = {*outputs, *(name for node in nodes for name in node.reads)} - self.values.keys()
        for node in nodes:
            self.walk.visits += 1
            if self.walk.visits > limits.MAX_NODES:
                raise ModelError(f"with its loops unrolled, the model passes the limit of {limits.MAX_NODES:,} nodes")
            try:
                self._build(node, wanted)
            except _BlockedError:
                pass
            except NodeError as error:
                if self.stands_for:
                    raise NodeError(f"in the {node.op_type} of its definition, {error.reason}", fix=error.fix) from None
                refusal = Refusal(self.prefix + node.name, node.qualified_type, error.reason, error.fix)
                self.walk.refusals[refusal] = None

    def lookup(self, name: str) -> Typed | None:
        if name in self.values or not name:
            return self.values.get(name)
        if name in self.graph.producers:
            raise _BlockedError
        if name in self.graph.initializers:
            self.values[name] = self.load(self.graph.initializers[name])
            return self.values[name]
        if self.parent:
            return self.parent.lookup(name)
        raise NodeError(f"nothing in the model makes the tensor '{printable(name)}'")

    def load(self, tensor: StoredTensor) -> Typed:
        element = element_of(tensor.type_code)
        return Typed(self.walk.builder.constant(tensor.read(self.walk.file), element.carrier), element)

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
        origins = self.walk.builder.origins
        self.run(names)
        self.walk.builder.origins = origins
        return [self.lookup(name) for name in names]

    def _build(self, node: NodeDef, needed: Collection[str]) -> None:
        b, origin = self.walk.builder, self.stands_for or Origin(self.prefix + node.name, node.qualified_type)
        b.origins = (origin,)
        if reason := why_unsupported(self.walk.model, node, self.opset):
            raise NodeError(reason)
        try:
            operands = [self.lookup(name) for name in node.inputs]
        except _BlockedError:
            self._refuse_unknown_ops_inside(node)
            raise
        wanted = [bool(name) and name in needed for name in node.outputs]
        attributes = self._bound(node.attributes)
        if function := self.walk.model.functions.get(node.function_key):
            results = self._call(function, attributes, operands, wanted, f"{origin.name}/", self.stands_for)
        elif importer := IMPORTERS.get(node.qualified_type):
            results = translate(b, importer, Node(node.qualified_type, attributes, operands, wanted, self))
        else:
            schema = functions.standard_schema(node.op_type, self.opset)
            assert schema is not None
            function = functions.standard_function(schema, self.opset, node, attributes, operands)
            results = self._call(function, attributes, operands, wanted, self.prefix, origin)
        for index, name in enumerate(node.outputs):
            if wanted[index]:
                if index >= len(results) or results[index] is None:
                    raise NodeError(f"its output '{printable(name)}' is not one that the op gives")
                self.values[name] = results[index]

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
        arguments = {**function.defaults, **attributes}
        body = Scope(self.walk, function.body, opset, values, None, arguments, prefix, stands_for, self.depth + 1)
        return body._results(wanted)

    def _refuse_unknown_ops_inside(self, node: NodeDef) -> None:
        """Report the unknown ops in a function that cannot be entered, since its operands are missing."""
        if function := self.walk.model.functions.get(node.function_key):
            inside = replace(self, prefix=f"{self.prefix}{node.name}/", opset=function.opset or self.opset)
            for inner in function.body.nodes:
                if reason := why_unsupported(self.walk.model, inner, inside.opset):
                    self.walk.refusals[Refusal(inside.prefix + inner.name, inner.qualified_type, reason)] = None
                inside._refuse_unknown_ops_inside(inner)


def why_unsupported(model: Model, node: NodeDef, opset: int) -> str | None:
    """Say why no node of this type can be compiled, or return None."""
    if node.function_key in model.functions or node.qualified_type in IMPORTERS:
        return None
    if node.domain:
        return f"it comes from the domain '{printable(node.domain)}', and the model holds no function for it"
    if node.op_type in _WHY_NOT:
        return _WHY_NOT[node.op_type]
    return None if functions.standard_schema(node.op_type, opset) else "ncc cannot build this op from the device's"
