"""A TFLite model as a network of the importer kit: its ports, its quantised inputs, and its calls of subgraphs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ncc.compiler import limits
from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, NodeError
from ncc.compiler.frontends.importing import layouts, refusals
from ncc.compiler.frontends.importing.operands import known_integer
from ncc.compiler.frontends.importing.overview import summarize_network
from ncc.compiler.frontends.importing.plain import PlainNetwork, PlainWalk, Weight
from ncc.compiler.frontends.importing.ports import import_network
from ncc.compiler.frontends.importing.topology import Topology
from ncc.compiler.frontends.importing.walk import Progress
from ncc.compiler.frontends.model_file import LoadedModel, ModelFile
from ncc.compiler.frontends.recipes.branches import either_branch
from ncc.compiler.frontends.recipes.shapes import stack, unstack
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary, TensorSummary
from ncc.compiler.frontends.tflite import custom
from ncc.compiler.frontends.tflite.importers import IMPORTERS
from ncc.compiler.frontends.tflite.metadata import normalization, packed_files
from ncc.compiler.frontends.tflite.reader import Model, Node, Subgraph, read_model
from ncc.compiler.frontends.tflite.registry import real_values
from ncc.compiler.frontends.tflite.tensors import Tensor
from ncc.compiler.graph import DType, Value

_CALLS = ("IF", "WHILE", "STABLEHLO_COMPOSITE")
_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE")
_STATEFUL = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "LSTM", "RNN", "SVDF")
_RANDOM = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")


def import_model(file: ModelFile, request: ImportRequest) -> LoadedModel:
    model = read_model(file)
    network = LiteNetwork(model)
    graph = layouts.with_layouts(import_network(network, request))
    if not request.outputs and model.output_keys:  # two keys may stand for one tensor
        ports = {port.name: port for port in graph.outputs}
        twins = [(key, network.port_name(name)) for key, name in model.output_keys.items() if key not in ports]
        graph = replace(graph, outputs=(*graph.outputs, *(replace(ports[p], name=k) for k, p in twins if p in ports)))
    metadata = packed_files(file)
    takes_reals = not request.inputs and all(port.value.dtype is DType.FLOAT for port in graph.inputs)
    # Ultralytics' task tells how a model was trained. A mean beside it was added later, often from a template.
    return LoadedModel(graph, metadata | normalization(file) if takes_reals and "task" not in metadata else metadata)


def summarize(file: ModelFile) -> ModelSummary:
    return summarize_network(LiteNetwork(read_model(file)))


def side_files(file: ModelFile) -> list[Path]:
    return []


def supported_ops() -> list[str]:
    return sorted([*IMPORTERS, *_CALLS])


class LiteNetwork(PlainNetwork[Node]):
    framework = "tflite"
    channels_last = True
    importers = IMPORTERS

    def __init__(self, model: Model) -> None:
        self.subgraphs = [_topology(subgraph) for subgraph in model.subgraphs]
        super().__init__(self.subgraphs[0])
        self._model = model
        self._tensors = {tensor.name: tensor for tensor in model.subgraphs[0].tensors}

    def walk(self) -> LiteWalk:
        return LiteWalk(self.graph, {}, Progress(), self)

    @cached_property
    def aliases(self) -> Mapping[str, Sequence[str]]:
        return {key: [name] for key, name in (self._model.input_keys | self._model.output_keys).items()}

    def tensors_named(self, name: str, as_output: bool) -> Sequence[str]:
        keys = self._model.output_keys if as_output else self._model.input_keys
        return [keys[name]] if name in keys else super().tensors_named(name, as_output)

    def port_name(self, tensor: str) -> str:
        keys = (*self._model.input_keys.items(), *self._model.output_keys.items())
        return next((key for key, name in keys if name == tensor), tensor)

    def recorded(self, tensor: str) -> TensorSummary | None:
        found = self._tensors[tensor]
        shape = found.open_shape or None  # old files give a scalar's shape for one that is not known
        return TensorSummary(tensor, shape and (found.shape[0], *shape[1:]), found.dtype)

    def is_channels_last(self, port: TensorSummary, nodes: Sequence[Node]) -> bool:
        return len(port.shape or ()) == 4 and not layouts.looks_channels_first(port.shape)

    def entered(self, b: Builder, port: TensorSummary, x: Value) -> Value:
        return x if x.dtype is DType.FLOAT else real_values(b, x, self._tensors[port.name])

    def called_nodes(self) -> Iterable[Node]:
        """A model with several signatures has subgraphs that the first never calls."""
        calls = any(node.op_type in _CALLS for node in self.graph.nodes)
        return (node for graph in self.subgraphs[1:] for node in graph.nodes if calls)

    def why_unsupported(self, node: Node) -> NodeError | None:
        if node.op_type in IMPORTERS or node.op_type in _CALLS or custom.is_flex(node):
            return None
        if node.op_type == "edgetpu-custom-op":
            return NodeError("it is code for an Edge TPU", fix="give the model from before the Edge TPU compiler")
        if node.custom_options is not None:
            return NodeError("it is a custom op, whose code is not in the file", fix=refusals.CUT_EITHER)
        if node.op_type in _STATEFUL:
            return refusals.keeps_state()
        if node.op_type in _RANDOM:
            return refusals.random_numbers()
        return refusals.data_dependent_size() if node.op_type == "UNIQUE" else refusals.no_lowering()

    def translate(self, b: Builder, node: Node, operands: Sequence[Value | None]) -> Sequence[Value | None]:
        if custom.is_flex(node):
            return custom.import_flex(b, node, operands)
        importer = IMPORTERS[node.op_type]
        if node.op_type in _RESHAPES and operands and operands[0] and "complex" in node.operand(0).dtype:
            parts = (importer.fitted([part, *operands[1:]]) for part in unstack(b, operands[0], 0))
            return [stack(b, [importer.run(b, node, part)[0] for part in parts], 0)]
        return importer(b, node, operands)

    def check(self, nodes: Sequence[Node]) -> None:
        if any("complex" in port.dtype for port in self.graph.outputs):
            raise ModelError("an output of the model is complex, which a blob's cannot be")


@dataclass
class LiteWalk(PlainWalk[Node]):
    """Inlines the subgraphs that branches, loops and composite ops call."""

    network: LiteNetwork
    depth: int = 0
    loaded: dict[int, Value] = field(default_factory=dict)  # so that the iterations of a loop share their weights

    def load(self, stored: Weight) -> Value:
        if id(stored) not in self.loaded:
            self.loaded[id(stored)] = self.progress.builder.constant(stored.read())
        return self.loaded[id(stored)]

    def build(self, node: Node, wanted: Sequence[bool]) -> Sequence[Value | None]:
        if node.op_type not in _CALLS:
            return super().build(node, wanted)
        if not node.inputs or not all(node.inputs):
            raise NodeError("an operand that it needs is left out")
        operands = self._tensors(node.inputs)
        if node.op_type == "STABLEHLO_COMPOSITE":
            return self._call(node.integer("decomposition_subgraph_index"), operands)
        return self._branch(node, *operands) if node.op_type == "IF" else self._loop(node, operands)

    def _tensors(self, names: Sequence[str]) -> list[Value]:
        return [tensor for name in names if (tensor := self.lookup(name))]

    def _branch(self, node: Node, condition: Value, *operands: Value) -> list[Value]:
        b, indices = self.progress.builder, [node.integer(f"{side}_subgraph_index") for side in ("then", "else")]
        if condition.data is not None:
            return self._call(indices[not known_integer(b, condition, "condition")], operands)
        return [either_branch(b, condition, *pair) for pair in zip(*(self._call(index, operands) for index in indices))]

    def _loop(self, node: Node, state: list[Value]) -> list[Value]:
        for _ in range(limits.MAX_LOOP_ITERATIONS + 1):
            conditions = self._call(node.integer("cond_subgraph_index"), state)
            if len(conditions) != 1:
                raise NodeError("its condition is not one tensor")
            if conditions[0].data is None:
                raise refusals.run_time_condition(conditions[0])
            if not known_integer(self.progress.builder, conditions[0], "condition"):
                return state
            state = self._call(node.integer("body_subgraph_index"), state)
        raise NodeError(f"its loop runs past the limit of {limits.MAX_LOOP_ITERATIONS:,} iterations")

    def _call(self, index: int, operands: Sequence[Value]) -> list[Value]:
        graphs = self.network.subgraphs
        if not 0 < index < len(graphs) or len(graphs[index].inputs) != len(operands):
            raise NodeError(f"it calls subgraph {index}, and the file has none that takes {len(operands)} operand(s)")
        if self.depth >= limits.MAX_FUNCTION_DEPTH:
            raise NodeError(f"subgraphs nest deeper than the limit of {limits.MAX_FUNCTION_DEPTH}")
        graph, origins = graphs[index], self.progress.builder.origins
        values: dict[str, Value | None] = {port.name: operand for port, operand in zip(graph.inputs, operands)}
        inner = replace(self, graph=graph, values=values, depth=self.depth + 1)
        inner.run([port.name for port in graph.outputs])
        self.progress.builder.origins = origins
        return inner._tensors([port.name for port in graph.outputs])


def _topology(subgraph: Subgraph) -> Topology[Node, Weight]:
    """A tensor that nothing makes is a constant if it has data, no elements, or is a recurrent layer's state."""
    made = {tensor.name for node in subgraph.nodes for tensor in node.results} | {x.name for x in subgraph.inputs}
    constants = {
        tensor.name: Weight(tensor.shape, tensor.dtype, tensor.read)
        for tensor in subgraph.tensors
        if tensor.name not in made and (tensor.content is not None or tensor.is_state or 0 in tensor.shape)
    }
    inputs = [TensorSummary(x.name, x.open_shape, x.dtype) for x in subgraph.inputs]
    return Topology(subgraph.nodes, inputs, [_output(tensor) for tensor in subgraph.outputs], constants)


def _output(tensor: Tensor) -> TensorSummary:
    return TensorSummary(tensor.name, tensor.open_shape or None, tensor.dtype)
