"""The rewrite driver: one sweep over a graph, in which rules replace nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, Refusal, UnsupportedError
from ncc.compiler.graph import Graph, Op, Origin, Port, Value
from ncc.compiler.records import NamedTuple, frozen
from ncc.passes.prices import Prices

_MOST_ORIGINS = 64  # keeps the folding of a very long chain linear


@frozen
class PassOptions:
    prices: Prices
    upsample_by_pad_add: bool = False


class Rule(NamedTuple):
    """`apply(b, op, *operands)` returns the node's replacement, or None to decline."""

    op_types: tuple[type[Op], ...]
    apply: Callable[..., Value | None]


def rule(*op_types: type[Op]) -> Callable[[Callable[..., Value | None]], Rule]:
    return lambda apply: Rule(op_types, apply)


class Rewriter(Builder):
    """The builder that rules are given. What it builds takes the origins of the node at hand.

    `node` is that node, and its operands are final. `found` is the same node as it stands in `graph`, before its
    operands were replaced, and is the key to any analysis made of that graph.
    """

    node: Value
    found: Value

    def __init__(self, graph: Graph, options: PassOptions | None) -> None:
        super().__init__()
        self.graph = graph
        self._options = options
        self.uses: dict[Value, int] = {}

    @property
    def options(self) -> PassOptions:
        assert self._options is not None, "this sweep was started without options"
        return self._options

    @property
    def prices(self) -> Prices:
        return self.options.prices

    def used_once(self, *values: Value) -> bool:
        """Tell whether each value has a single reader, counting outputs, and so dies with that reader."""
        return all(self.uses.get(value) == 1 for value in values)

    def readers(self) -> Sequence[Value]:
        """Return the nodes that read the node at hand. A node that a rule has just built has none."""
        return self.graph.readers.get(self.found, ())

    def credit(self, chief: Value) -> None:
        """Name what is built from here on after `chief` first."""
        self.origins = _joined(chief.origins, self.origins)

    def redo(self, node: Value, *operands: Value) -> Value:
        """Build `node` again, under its own name, on other operands."""
        assert node.op is not None
        origins, self.origins = self.origins, node.origins
        result = self.emit(node.op, *operands)
        self.origins = origins
        return result


def rewrite(graph: Graph, rules: Sequence[Rule], options: PassOptions | None = None) -> Graph:
    """Apply the first rule that accepts to each node, operands first, and likewise to every node that a rule builds.

    Equal nodes are merged, constants folded and dead nodes dropped. All refusals are raised together at the end.
    """
    sweep = _Sweep(Rewriter(graph, options), rules)
    if not any(sweep.rules_for(kind) for kind in {type(node.op) for node in graph.nodes}):
        return graph
    return sweep.run()


def refusal(value: Value, error: NodeError) -> Refusal:
    return Refusal(*(value.origins[0] if value.origins else ("", type(value.op).__name__)), error.reason, error.fix)


def _joined(first: Iterable[Origin], second: Iterable[Origin]) -> tuple[Origin, ...]:
    return tuple(dict.fromkeys((*first, *second)))[:_MOST_ORIGINS]


class _Sweep:
    """Use counts stay exact throughout: a replacement inherits its node's readers, visited or not."""

    def __init__(self, b: Rewriter, rules: Sequence[Rule]) -> None:
        self._b = b
        self._uses = b.uses
        self._rules = rules
        self._rules_by_type: dict[type, list[Callable[..., Value | None]]] = {}
        self._replacements: dict[Value, Value] = {}
        self._visited: dict[tuple[Any, ...], Value] = {}
        self._refusals: dict[str, Refusal] = {}

    def rules_for(self, kind: type) -> list[Callable[..., Value | None]]:
        if kind not in self._rules_by_type:
            self._rules_by_type[kind] = [each.apply for each in self._rules if issubclass(kind, each.op_types)]
        return self._rules_by_type[kind]

    def run(self) -> Graph:
        graph, uses = self._b.graph, self._uses
        uses.update(zip(graph.readers, map(len, graph.readers.values())))
        for port in graph.outputs:
            uses[port.value] = uses.get(port.value, 0) + 1
        pending, replaced = list(reversed(graph.nodes)), self._replacements.keys()
        while pending:
            found = pending.pop()
            node = found if replaced.isdisjoint(found.inputs) else self._rewired(found)
            result = self._rewritten(found, node)
            if result is not None:
                pending += reversed(self._replace(node, result))
        if self._refusals:
            raise UnsupportedError(self._refusals.values())
        if not self._replacements:
            return graph
        outputs = (Port(p.name, self._latest(p.value), p.channels_last, p.wire_type) for p in graph.outputs)
        return Graph(graph.inputs, tuple(outputs))

    def _latest(self, value: Value) -> Value:
        while value in self._replacements:
            value = self._replacements[value]
        return value

    def _rewired(self, found: Value) -> Value:
        operands = tuple(map(self._latest, found.inputs))
        node = Value(found.shape, found.dtype, found.op, operands, None, found.origins)
        self._replacements[found] = node
        self._uses[node] = self._uses.pop(found)
        return node

    def _rewritten(self, found: Value, node: Value) -> Value | None:
        b, op, operands = self._b, node.op, node.inputs
        assert op is not None
        twin = self._visited.setdefault((op, operands), node)
        if twin is not node:
            if self._uses.get(twin):
                return twin
            self._visited[op, operands] = node
        b.found, b.node, b.origins = found, node, node.origins
        try:
            if operands[0].data is not None and all(operand.data is not None for operand in operands):
                return b.emit(op, *operands)
            for apply in self.rules_for(type(op)):
                result = apply(b, op, *operands)
                if result is not None:
                    assert (result.shape, result.dtype) == (node.shape, node.dtype), f"{apply}: {node} to {result}"
                    return result
        except NodeError as error:
            self._refusals.setdefault(node.name, refusal(node, error))
        return None

    def _replace(self, node: Value, result: Value) -> list[Value]:
        """Hand the readers of `node` over to `result`, and return the new nodes, each after its operands."""
        uses = self._uses
        built = self._adopt(result)
        self._replacements[node] = result
        uses[result] += uses.pop(node)
        absorbed: list[Origin] = []
        released = list(node.inputs)
        while released:
            value = released.pop()
            uses[value] -= 1
            if not uses[value]:
                released += value.inputs
                if value.op is not None and not isinstance(value.op, ops.Reshape | ops.Transpose):
                    absorbed += value.origins
        if absorbed:
            for value in built:
                value.origins = _joined(value.origins, absorbed)  # nothing has seen the new values yet
        return built

    def _adopt(self, result: Value) -> list[Value]:
        """Start counting the uses of the values that a rule has built."""
        uses = self._uses
        built: list[Value] = []
        stack = [(result, False)]
        while stack:
            value, operands_done = stack.pop()
            if operands_done:
                built.append(value)
                for operand in value.inputs:
                    uses[operand] += 1
            elif value not in uses:
                uses[value] = 0
                if value.op is not None:
                    stack.append((value, True))
                    stack += [(operand, False) for operand in reversed(value.inputs)]
        return built
