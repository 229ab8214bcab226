"""The structure of a GraphDef: its nodes by name, their edges, and its functions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.protobuf import Message, too_many_nodes
from ncc.compiler.frontends.tensorflow.node import Node, Ref
from ncc.compiler.frontends.tensorflow.reader import parse_message
from ncc.compiler.records import NamedTuple

Nodes = dict[str, Node]

# A function that is marked as one of these is read as that op. The first's body gives zeros, and the second's loops.
_IMPLEMENTED = ("TFLite_Detection_PostProcess", "non_max_suppression_padded_v2")
_STATISTICS = {"batch_mean": 1, "batch_variance": 2, "reserve_space_1": 3, "reserve_space_2": 4, "reserve_space_3": 5}
_LSTM = {name: slot for slot, name in enumerate(("i", "cs", "f", "o", "ci", "co", "h"))}
# Inside a function a tensor is `node:output:index`. These are the outputs that do not come first in their op.
_LATER_OUTPUTS = {
    "Switch": {"output_true": 1},
    "Merge": {"value_index": 1},
    "TopK": {"indices": 1},
    "TopKV2": {"indices": 1},
    "ListDiff": {"idx": 1},
    "BroadcastGradientArgs": {"r1": 1},
    "TensorArrayV3": {"flow": 1},
    **{op_type: {"lengths": 1} for op_type in ("TensorArrayConcatV3", "TensorListConcatV2")},
    "MaxPoolWithArgmax": {"argmax": 1},
    "NonMaxSuppressionV4": {"valid_outputs": 1},
    "NonMaxSuppressionV5": {"selected_scores": 1, "valid_outputs": 2},
    "CombinedNonMaxSuppression": {"nmsed_scores": 1, "nmsed_classes": 2, "valid_detections": 3},
    "CTCGreedyDecoder": {"decoded_values": 1, "decoded_shape": 2, "log_probability": 3},
    "GRUBlockCell": {"u": 1, "c": 2, "h": 3},
    **dict.fromkeys(("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2"), _LSTM),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "_FusedBatchNormEx"), _STATISTICS),
}


class Function(NamedTuple):
    arguments: tuple[str, ...]
    nodes: Nodes
    results: tuple[Ref, ...]


class _Library(Mapping[str, Function]):
    """Each function is read when it is first used. Most of those in a SavedModel never are."""

    def __init__(self, protos: Iterable[Message], contents: bytes) -> None:
        self._protos = {proto.signature.name: proto for proto in protos}
        self._contents = contents
        self._read: dict[str, Function] = {}

    def __getitem__(self, name: str) -> Function:
        if name not in self._read:
            self._read[name] = _function(self._protos[name], self._contents)
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._protos

    def __iter__(self) -> Iterator[str]:
        return iter(self._protos)

    def __len__(self) -> int:
        return len(self._protos)


class GraphFile:
    """A parsed GraphDef."""

    def __init__(self, file: ModelFile, proto: Message, contents: bytes) -> None:
        if len(proto.node) + sum(len(function.node_def) for function in proto.library.function) > limits.MAX_NODES:
            raise too_many_nodes()
        if not proto.node:
            raise ModelError(f"{file.name} is an empty TensorFlow graph, with no nodes")
        self.size_bytes = len(file.data)
        self.producer: int = proto.versions.producer
        self.nodes = _index(proto.node, contents)
        self.functions: Mapping[str, Function] = _Library(proto.library.function, contents)

    @cached_property
    def readers(self) -> dict[Ref, list[Node]]:
        """The nodes that read each tensor, outside functions."""
        readers: dict[Ref, list[Node]] = {}
        for node in self.nodes.values():
            for ref in dict.fromkeys(node.inputs):
                readers.setdefault(ref, []).append(node)
        return readers

    def all_nodes(self) -> Iterator[Node]:
        yield from self.nodes.values()
        for function in self.functions.values():
            yield from function.nodes.values()

    def upstream(self, outputs: Iterable[Ref], cut: Collection[Ref]) -> set[Ref]:
        """Return the tensors that the outputs are computed from, going no further than those in `cut`."""
        found = set(outputs)
        pending, expanded = list(found), set()
        while pending:
            ref = pending.pop()
            if ref not in cut and ref.node in self.nodes and ref.node not in expanded:
                expanded.add(ref.node)
                pending += self.nodes[ref.node].inputs
                found.update(self.nodes[ref.node].inputs)
        return found

    def downstream(self, sources: Iterable[Ref]) -> set[str]:
        """Return the names of the nodes that are computed from any of the tensors."""
        readers: dict[str, list[str]] = {}
        for ref, nodes in self.readers.items():
            readers.setdefault(ref.node, []).extend(node.name for node in nodes)
        pending = [node.name for ref in sources for node in self.readers.get(ref, ())]
        found: set[str] = set()
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += readers.get(name, ())
        return found


def read_graph_def(file: ModelFile) -> GraphFile:
    return GraphFile(file, *parse_message(file, "GraphDef", "a TensorFlow graph"))


def parse_ref(text: str, op_types: dict[str, str] | None = None) -> Ref:
    """Parse `node` or `node:index`, or in a function, whose `op_types` are needed, `node:output:index`."""
    name, _, digits = text.rpartition(":")
    if not (name and digits.isascii() and digits.isdigit() and len(digits) < 10):
        return Ref(text, 0)
    if op_types is None or ":" not in name:
        return Ref(name, int(digits))
    name, _, output = name.rpartition(":")
    return Ref(name, _LATER_OUTPUTS.get(op_types.get(name, ""), {}).get(output, 0) + int(digits))


def _index(protos: Iterable[Message], data: bytes, op_types: dict[str, str] | None = None) -> Nodes:
    nodes: Nodes = {}
    for proto in protos:
        edges = list(proto.input)
        inputs = tuple(parse_ref(edge, op_types) for edge in edges if not edge.startswith("^"))
        node = Node(proto, inputs, tuple(edge[1:] for edge in edges if edge.startswith("^")), data)
        if nodes.setdefault(node.name, node) is not node:
            raise ModelError(f"the graph has two nodes named '{printable(node.name)}'")
    return nodes


def _function(proto: Message, data: bytes) -> Function:
    arguments = tuple(argument.name for argument in proto.signature.input_arg)
    for mark in (entry.value for entry in proto.attr if entry.key == "_implements"):
        if (op := mark.func.name or mark.s.decode(errors="replace")) in _IMPLEMENTED:
            whole = type(proto)().node_def.add(name=op, op=op, input=arguments, attr=mark.func.attr)
            results = tuple(Ref(op, slot) for slot in range(len(proto.signature.output_arg)))
            return Function(arguments, _index([whole], data), results)
    op_types = {node.name: node.op for node in proto.node_def}
    returned = {entry.key: entry.value for entry in proto.ret}
    return Function(
        arguments,
        _index(proto.node_def, data, op_types),
        tuple(parse_ref(returned.get(result.name, result.name), op_types) for result in proto.signature.output_arg),
    )
