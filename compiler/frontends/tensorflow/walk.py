"""Importing the tensors that the outputs need, and no others.

Control flow is decided here, at compile time: a branch that is not taken is never looked at, functions are inlined
and loops unrolled. Each step is a generator that yields the steps whose results it needs, so that a graph of any
depth runs on one explicit stack.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ncc.compiler import limits
from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, NodeError, Refusal, printable
from ncc.compiler.frontends.tensorflow.graph_def import GraphFile, Nodes
from ncc.compiler.frontends.tensorflow.importers import IMPORTERS
from ncc.compiler.frontends.tensorflow.node import Node, Ref
from ncc.compiler.frontends.tensorflow.refusals import PIPELINES, Failure, no_importer
from ncc.compiler.frontends.tensorflow.registry import Operand
from ncc.compiler.graph import Array, Origin, Value
from ncc.compiler.records import NamedTuple

Tensor = Operand | Failure
Step = tuple[Any, ...]  # a generator function, a scope, and a node or tensor in it
Steps = Generator[Step, Any, Any]


class Source(NamedTuple):
    """A tensor, and the scope to import it in."""

    scope: Scope
    ref: Ref


@dataclass(eq=False)
class Scope:
    """The top of the graph, one call of a function, or one iteration of a TensorFlow 1 loop."""

    nodes: Nodes
    prefix: str = ""
    depth: int = 0
    arguments: Mapping[str, Source] = field(default_factory=dict)
    outer: Scope | None = None  # around a loop
    previous: Scope | None = None  # the loop's iteration before this one

    def origin(self, node: Node) -> Origin:
        return Origin(self.prefix + node.name, node.op)

    def refuse(self, node: Node, error: NodeError, *causes: Failure) -> Failure:
        return Failure(Refusal(*self.origin(node), error.reason, error.fix), causes)


_PENDING = object()
_MONOTONE = frozenset({"Add", "AddV2", "Sub", "Mul", "Floor", "Less", "LessEqual", "Greater", "GreaterEqual"})


class Walk:
    """`feeds` replace tensors at the top of the graph. `rules` import the ops that are not plain functions."""

    def __init__(
        self, file: GraphFile, b: Builder, feeds: Mapping[Ref, Tensor], rules: Mapping[str, Callable[..., Steps]]
    ) -> None:
        self.file = file
        self.b = b
        self.top = Scope(file.nodes)
        self.feeds = feeds
        self.feeds_read: set[Ref] = set()
        self._rules = rules
        self._results: dict[Step, Any] = {}
        self._started: Counter[Any] = Counter()
        self._spare_elements = limits.MAX_FOLDED_TOTAL_ELEMENTS + 2 * file.size_bytes  # a few steps for each weight
        self._constants: dict[Node, list[Operand]] = {}

    def run(self, function: Callable[..., Steps], ref: Ref) -> Any:
        """Return the result of one step at the top of the graph."""
        stack: list[tuple[Step, Steps]] = []
        wanted: Step | None = (function, self.top, ref)
        result = None
        while wanted or stack:
            if wanted in self._results:
                result = self._finished(wanted)
            elif wanted:
                stack.append((wanted, self._start(wanted)))
                result = None
            if not stack:
                break
            try:
                wanted = stack[-1][1].send(result)
            except StopIteration as done:
                result = self._results[stack.pop()[0]] = done.value
                wanted = None
        return result

    def _start(self, step: Step) -> Steps:
        function, scope, subject = step
        self._count(function, 1)
        self._results[step] = _PENDING
        return function(self, scope, subject)

    def _count(self, kind: Callable[..., Steps], steps: int) -> None:
        self._started[kind] += steps
        if self._started[kind] > limits.MAX_NODES:
            raise ModelError(
                f"the graph grows past the limit of {limits.MAX_NODES:,} nodes as its functions and loops are expanded"
            )

    def _finished(self, step: Step) -> Any:
        if self._results[step] is _PENDING:
            _, scope, subject = step
            name = subject.name if isinstance(subject, Node) else subject.node
            raise ModelError(f"the graph has a cycle: '{printable(scope.prefix + name)}' depends on itself")
        return self._results[step]

    def tensor(self, scope: Scope, ref: Ref) -> Steps:
        """Return the `Tensor` that a name stands for."""
        if scope is self.top and ref in self.feeds:
            self.feeds_read.add(ref)
            return self.feeds[ref]
        if ref.node in scope.arguments:
            return (yield Walk.tensor, *scope.arguments[ref.node])
        node = scope.nodes.get(ref.node)
        if node is None:
            return self._missing(scope, ref)
        try:
            if node.op in self.file.functions or node.op in self._rules:
                rule = self._rules.get(node.op, self._rules["PartitionedCall"])
                return (yield from rule(self, scope, node, ref.slot))
            results = yield Walk.results, scope, node
            return results if isinstance(results, Failure) else output_at(results, ref.slot)
        except NodeError as error:
            return scope.refuse(node, error)

    def _missing(self, scope: Scope, ref: Ref) -> Failure:
        nodes = self.file.readers.get(ref, ()) if scope is self.top else scope.nodes.values()
        if reader := next((node for node in nodes if ref in node.inputs), None):
            return scope.refuse(reader, NodeError(f"it reads '{printable(ref.node)}', which is not in the file"))
        return Failure(Refusal(scope.prefix + ref.node, "", "a function returns it, but it is not in the file"))

    def results(self, scope: Scope, node: Node) -> Steps:
        """Return all the tensors of an ordinary node, or one `Failure`."""
        if node in self._constants:  # the iterations of a loop share their weights
            return self._constants[node]
        operands = []
        for ref in () if node.op in PIPELINES else node.inputs:
            operands.append((yield Walk.tensor, scope, ref))
        failures = [operand for operand in operands if isinstance(operand, Failure)]
        if node.op not in IMPORTERS:
            causes = (failure for failure in failures if not failure.is_constant)  # such as a summary's tag
            return scope.refuse(node, no_importer(node), *causes)
        self.b.origins = (scope.origin(node),)
        try:
            if failures:
                return self._past_failures(node, operands, failures)
            results = IMPORTERS[node.op](self.b, node, operands)
        except NodeError as error:
            return scope.refuse(node, error, *failures)
        if node.op == "Const":
            self._constants[node] = results
        self._charge(operands, results)
        if node.op == "RandomUniform":
            return replace(scope.refuse(node, no_importer(node)), bounds=tuple(results))
        return results

    def _charge(self, operands: Sequence[Tensor], results: Sequence[Operand]) -> None:
        """Hold the results to the limits. They are all kept, so even a constant no larger than its operands counts."""
        self._count(Walk.results, len(results) - 1)
        sources = _arrays(operands)
        if sources:
            fresh = (data for data in _arrays(results) if not any(np.may_share_memory(data, old) for old in sources))
            self._spare_elements -= sum(data.size for data in fresh)
        if self._spare_elements < 0:
            raise ModelError(f"computed constants pass the limit of {limits.MAX_FOLDED_TOTAL_ELEMENTS:,} elements")

    def _past_failures(self, node: Node, operands: list[Any], failures: list[Failure]) -> list[Operand] | Failure:
        """Dropout that keeps everything has the same mask at both ends of its random numbers' range."""
        noise = failures[0]
        if not noise.bounds or node.op not in _MONOTONE or len(_arrays(operands)) != len(operands) - 1:
            return Failure(None, tuple(failures))
        ends = []
        for bound in noise.bounds:
            ends += IMPORTERS[node.op](self.b, node, [bound if x is noise else x for x in operands])
        self._charge(operands, ends)
        low, high = _arrays(ends)
        return ends[:1] if np.array_equal(low, high) else Failure(None, (noise,), tuple(ends))


def _arrays(tensors: Sequence[Tensor]) -> list[Array]:
    return [tensor.data for tensor in tensors if isinstance(tensor, Value) and tensor.data is not None]


def output_at(results: Sequence[Any], slot: int) -> Any:
    if slot >= len(results):
        raise NodeError(f"its output {slot} is used, but it has only {len(results)} that ncc can compute")
    return results[slot]


def input_at(node: Node, position: int) -> Ref:
    if position >= len(node.inputs):
        raise NodeError(f"it has {len(node.inputs)} operand(s), and needs at least {position + 1}")
    return node.inputs[position]
