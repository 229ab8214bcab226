"""Nodes joined by the names of their tensors, and the order to build them in."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, quoted
from ncc.compiler.frontends.summary import TensorSummary
from ncc.compiler.graph import Origin, Shape


class Wired(Protocol):
    """A node's place in its graph. An output named "" is one that the node leaves out."""

    @property
    def origin(self) -> Origin: ...

    @property
    def reads(self) -> Sequence[str]: ...

    @property
    def outputs(self) -> Sequence[str]: ...


class Stored(Protocol):
    """A constant in the file. `dtype` is spelt as in a `TensorSummary`."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> str: ...


NodeT = TypeVar("NodeT", bound=Wired)
StoredT = TypeVar("StoredT", bound=Stored)


class Topology(Generic[NodeT, StoredT]):
    """One graph of a file. The nodes may come in any order, and `inputs` may list constants too."""

    def __init__(
        self,
        nodes: Sequence[NodeT],
        inputs: Sequence[TensorSummary],
        outputs: Sequence[TensorSummary],
        constants: Mapping[str, StoredT],
    ) -> None:
        check_node_count(len(nodes))
        self.nodes = nodes
        self.inputs = inputs
        self.outputs = outputs
        self.constants = constants
        self.producers: dict[str, int] = {}
        self.given = {*constants, *(port.name for port in inputs)}
        for index, node in enumerate(nodes):
            for name in filter(None, node.outputs):
                if name in self.producers or name in self.given:
                    raise ModelError(f"the model defines tensor {quoted(name)} twice")
                self.producers[name] = index

    @property
    def placeholders(self) -> list[TensorSummary]:
        return [port for port in self.inputs if port.name not in self.constants]

    def needed(self, outputs: Iterable[str], given: Collection[str] = ()) -> list[NodeT]:
        """Return the nodes between `given` and `outputs`, each after its inputs, and otherwise in the file's order."""
        sources: dict[int, list[int]] = {}
        pending = self._makers(outputs, given)
        while pending:
            index = pending.pop()
            if index not in sources:
                sources[index] = self._makers(self.nodes[index].reads, given)
                pending += sources[index]
        done: dict[int, None] = {}
        entered: set[int] = set()
        stack = sorted(sources, reverse=True)
        while stack:
            index = stack[-1]
            waiting = [source for source in sources[index] if source not in done]
            if not waiting:
                done[stack.pop()] = None
            elif index in entered:
                raise ModelError(f"the graph has a cycle through node {quoted(self.nodes[index].origin.name)}")
            entered.add(index)
            stack += waiting
        return [self.nodes[index] for index in done]

    def _makers(self, names: Iterable[str], given: Collection[str]) -> list[int]:
        return [self.producers[name] for name in names if name in self.producers and name not in given]


def check_node_count(count: int) -> None:
    if count > limits.MAX_NODES:
        raise ModelError(f"the model has {count:,} nodes; the limit is {limits.MAX_NODES:,}")
