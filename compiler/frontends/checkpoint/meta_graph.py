"""A MetaGraphDef: a graph, and the op that restores its variables, which says under what key each is saved."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence

from ncc.compiler import limits
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, Refusal, UnsupportedError, printable
from ncc.compiler.frontends.checkpoint.bundle import Bundle
from ncc.compiler.frontends.importing.cut import format_shape
from ncc.compiler.frontends.importing.refusals import keeps_state
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.protobuf import Message, too_many_nodes
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import OpenShape
from ncc.compiler.frontends.tensorflow.graph_def import GraphFile, parse_ref
from ncc.compiler.frontends.tensorflow.model import build_graph
from ncc.compiler.frontends.tensorflow.node import Node, Ref
from ncc.compiler.frontends.tensorflow.refusals import VARIABLES
from ncc.compiler.frontends.tensorflow.schema import TYPES
from ncc.compiler.frontends.tensorflow.tensors import decode_tensor, open_shape, type_name
from ncc.compiler.graph import Graph, Value, ancestors

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_WRITES = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign")  # how the names of such ops start
_MAX_IDENTITIES = 4 * limits.MAX_FUNCTION_DEPTH


class Variable(Node):
    """A variable as the constant that the checkpoint makes it. Its initial value in the graph is never used."""

    def __init__(self, node: Node, key: str | None, bundle: Bundle) -> None:
        super().__init__(TYPES["NodeDef"](name=node.name, op="Const"), (), (), b"")
        self.attributes = {name: value for name, value in node.attributes.items() if name in ("dtype", "shape")}
        self.accept("shape")
        self.was_read = False
        self._key = key
        self._bundle = bundle

    def tensor_shape(self, key: str) -> OpenShape:
        return self.shape("shape")

    def tensor(self, b: Builder, key: str) -> Value:
        if self._key is None:
            raise NodeError("it is a variable that the model does not restore", fix="give it a value with --set")
        entry, content = self._bundle.tensor(self._key)
        dtype, shape, wanted = type_name(entry.dtype), open_shape(entry.shape), self.shape("shape")
        if dtype != self.dtype("dtype") or (wanted and None not in wanted and shape != wanted):
            raise self._bundle.mismatch(
                f"its '{printable(self._key)}' is {dtype} {format_shape(shape)}, "
                f"and the graph needs {self.dtype('dtype')} {format_shape(wanted)}"
            )
        self.was_read = True
        tensor = TYPES["Tensor"](dtype=entry.dtype, tensor_shape=entry.shape, file_stop=len(content))
        return decode_tensor(b, tensor, content)


class MetaGraph(GraphFile):
    """The calls that lead to `outputs` are inlined, so that the nodes inside can be cut at, as `CALL/NODE`."""

    def __init__(
        self, file: ModelFile, proto: Message, contents: bytes, bundle: Bundle, outputs: Sequence[Ref] = ()
    ) -> None:
        super().__init__(file, proto.graph_def, contents)
        restore = parse_ref(proto.saver_def.restore_op_name)
        self._inline_calls([restore, *outputs])
        keys = dict(self._restored(restore))
        for node in [node for node in self.nodes.values() if node.op in VARIABLES]:
            # Without a saver in the graph, TensorFlow makes one that goes by the variables' names.
            self.nodes[node.name] = Variable(node, keys.get(node.name) if restore.node else node.name, bundle)
        self.size_bytes += bundle.size_bytes()

    def build(self, request: ImportRequest) -> Graph:
        graph = build_graph(self, request)
        fed = {parse_ref(port.name).node for port in graph.inputs}
        run = self.run_for([parse_ref(port.name) for port in graph.outputs], fed)
        if refusals := [refusal for node in run if (refusal := self._state_change(node))]:
            raise UnsupportedError(refusals)
        return graph

    def keep_only(self, outputs: Sequence[Ref]) -> None:
        """Drop what the tensors do not need, such as initial values, the saver and other signatures."""
        needed = {ref.node for ref in self.upstream(outputs, ())}
        self.nodes = {name: node for name, node in self.nodes.items() if name in needed}
        vars(self).pop("readers", None)

        def called(name: str) -> list[str]:
            nodes = self.functions[name].nodes if name else self.nodes
            values = (value for node in nodes.values() if node.op != "IdentityN" for value in node.attributes.values())
            names = (function.name for value in values for function in (value.func, *value.list.func))
            return [name for name in names if name and name in self.functions]

        self.functions = {name: self.functions[name] for name in ancestors([""], called) if name}

    def run_for(self, refs: Iterable[Ref], fed: Iterable[str] = ()) -> list[Node]:
        """Return the nodes that TensorFlow would run for these tensors, those that it only waits for included."""
        stops = set(fed)

        def sources(name: str) -> list[str]:
            node = None if name in stops else self.nodes.get(name)
            return [*(ref.node for ref in node.inputs), *node.controls] if node else []

        return [self.nodes[name] for name in ancestors((ref.node for ref in refs), sources) if name in self.nodes]

    def _state_change(self, node: Node) -> Refusal | None:
        """A write inside a branch is passed over: that is how training updates a batch norm."""
        for target in self._written(node):
            variable = self.nodes.get(self._source(target).node)
            if isinstance(variable, Variable) and variable.was_read:
                error = keeps_state(f"it changes the variable '{printable(variable.name)}'")
                return Refusal(node.name, node.op, error.reason, error.fix)
        return None

    def _written(self, node: Node) -> Sequence[Ref]:
        if node.op == "While" and node.has("body", "func") and (body := self.functions.get(node.function("body"))):
            targets = {inner.inputs[0].node for inner in body.nodes.values() if _is_write(inner)}
            return [ref for ref, argument in zip(node.inputs, body.arguments) if argument in targets]
        return node.inputs[:1] if _is_write(node) else ()

    def _restored(self, restore: Ref) -> Iterator[tuple[str, str]]:
        """Yield each variable's name and key: the restore op assigns it an output of a `RestoreV2`."""
        for node in self.run_for([restore]):
            if node.op not in ("Assign", "AssignVariableOp") or len(node.inputs) != 2:
                continue
            variable, value = map(self._source, node.inputs)
            reader = self.nodes.get(value.node)
            if reader and reader.op in ("RestoreV2", "RestoreSlice", "Restore") and len(reader.inputs) > 1:
                listing = self.nodes.get(self._source(reader.inputs[1]).node)
                keys = listing.stored("value").tensor.string_val if listing and listing.has("value") else []
                if value.slot < len(keys):
                    yield variable.node, keys[value.slot].decode(errors="replace")

    def _source(self, ref: Ref) -> Ref:
        for _ in range(_MAX_IDENTITIES):
            node = self.nodes.get(ref.node)
            if node is None or node.op not in ("Identity", "IdentityN") or ref.slot >= len(node.inputs):
                break
            ref = node.inputs[ref.slot]
        return ref

    def _inline_calls(self, roots: Sequence[Ref]) -> None:
        pending = [(node, 1) for node in self.run_for(roots)]
        while pending:
            node, depth = pending.pop()
            if depth <= limits.MAX_FUNCTION_DEPTH:
                pending += [(inner, depth + 1) for inner in self._inline(node)]
            if len(self.nodes) > limits.MAX_NODES:
                raise too_many_nodes()

    def _inline(self, call: Node) -> list[Node]:
        """Put a call's nodes in the graph. A call that is not well formed stays, for the walk to refuse."""
        name = call.function("f") if call.op in _CALLS and call.has("f", "func") else call.op
        function = self.functions.get(name)
        if function is None or len(function.arguments) != len(call.inputs):
            return []
        prefix, arguments = f"{call.name}/", dict(zip(function.arguments, call.inputs))
        if any(prefix + name in self.nodes for name in function.nodes):
            return []

        def moved(refs: Sequence[Ref]) -> tuple[Ref, ...]:
            return tuple(arguments.get(ref.node) or Ref(prefix + ref.node, ref.slot) for ref in refs)

        inner = [copy.copy(node) for node in function.nodes.values()]
        for node in inner:
            node.name, node.inputs = prefix + node.name, moved(node.inputs)
            node.controls = tuple(prefix + name for name in node.controls)
            self.nodes[node.name] = node
        effects = (node.name for node in inner if _is_write(node) or node.op in (*_CALLS, "While"))
        call.op, call.inputs, call.controls = "IdentityN", moved(function.results), (*call.controls, *effects)
        return inner


def _is_write(node: Node) -> bool:
    return node.op.startswith(_WRITES) and bool(node.inputs)
