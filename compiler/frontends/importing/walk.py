"""Building the nodes that the outputs need, in order, while collecting every refusal."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ncc.compiler import limits
from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, NodeError, Refusal, quoted
from ncc.compiler.frontends.importing.topology import NodeT, Topology
from ncc.compiler.frontends.summary import TensorSummary
from ncc.compiler.graph import Array, Origin, Shape, Value

TensorT = TypeVar("TensorT")  # what a name stands for: a `Value`, or one with more that the format keeps about it


class BlockedError(Exception):
    """The node needs a tensor whose maker has been refused already."""


@dataclass(eq=False, repr=False)
class Progress:
    """What the walks of one import share, where a graph calls others."""

    builder: Builder = field(default_factory=Builder)
    refusals: dict[Refusal, None] = field(default_factory=dict)
    visits: int = 0


@dataclass(eq=False, repr=False)
class Walk(ABC, Generic[NodeT, TensorT]):
    """The names of one graph. In `values`, None is an optional input that the graph's caller left out."""

    graph: Topology[NodeT, Any]
    values: dict[str, TensorT | None]
    progress: Progress

    @abstractmethod
    def build(self, node: NodeT, wanted: Sequence[bool]) -> Sequence[TensorT | None]:
        """Return the node's results, of which only the `wanted` ones have to be there."""

    @abstractmethod
    def load(self, stored: Any) -> TensorT:
        """Return one of the graph's constants."""

    @abstractmethod
    def feed(self, port: TensorSummary, shape: Shape) -> tuple[Value, TensorT]:
        """Return a new input of the blob, and what the port's name stands for."""

    @abstractmethod
    def fix(self, port: TensorSummary, data: Array) -> TensorT:
        """Return the constant that `--set` puts in a tensor's place."""

    @abstractmethod
    def result(self, tensor: TensorT) -> Value:
        """Return a tensor as the blob gives it out."""

    @abstractmethod
    def described(self, tensor: TensorT) -> tuple[Value, str] | None:
        """Return a tensor's value and the name of its type, or None if it is not one value."""

    def origin(self, node: NodeT) -> Origin:
        return node.origin

    def refuse(self, node: NodeT, error: NodeError) -> None:
        self.progress.refusals[Refusal(*self.origin(node), error.reason, error.fix)] = None

    def outside(self, name: str) -> TensorT | None:
        """Return a tensor that this graph reads and does not define."""
        raise NodeError(f"nothing in the model makes the tensor {quoted(name)}")

    def run(self, outputs: Sequence[str]) -> None:
        """Build what the outputs need. A node that cannot be built is left in the refusals."""
        nodes = self.graph.needed(outputs, self.values)
        needed = {*outputs, *(name for node in nodes for name in node.reads)} - self.values.keys()
        for node in nodes:
            self.progress.visits += 1
            if self.progress.visits > limits.MAX_NODES:
                raise ModelError(f"with its loops unrolled, the model passes the limit of {limits.MAX_NODES:,} nodes")
            self.progress.builder.origins = (self.origin(node),)
            wanted = [bool(name) and name in needed for name in node.outputs]
            try:
                self._keep(node, wanted, self.build(node, wanted))
            except BlockedError:
                pass
            except NodeError as error:
                self.refuse(node, error)

    def lookup(self, name: str) -> TensorT | None:
        if name in self.values or not name:
            return self.values.get(name)
        if name in self.graph.producers:
            raise BlockedError
        if name not in self.graph.constants:
            return self.outside(name)
        self.values[name] = self.load(self.graph.constants[name])
        return self.values[name]

    def _keep(self, node: NodeT, wanted: Sequence[bool], results: Sequence[TensorT | None]) -> None:
        for index, name in enumerate(node.outputs):
            if wanted[index]:
                if index >= len(results) or results[index] is None:
                    raise NodeError(f"its output {quoted(name)} is not one that the op gives")
                self.values[name] = results[index]
