"""What a frontend says of a file that it has read, so that the kit can cut, import and describe it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic

from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.topology import NodeT, Stored, Topology
from ncc.compiler.frontends.importing.walk import Walk
from ncc.compiler.frontends.summary import TensorSummary

_INDEX_TYPES = ("int64", "int32", "bool")


class Network(ABC, Generic[NodeT]):
    framework: str
    version: str = ""
    channels_last = False  # whether the format's images are NHWC

    def __init__(self, graph: Topology[NodeT, Any]) -> None:
        self.graph = graph

    @abstractmethod
    def walk(self) -> Walk[NodeT, Any]:
        """Return a new walk of the graph, with nothing built."""

    @abstractmethod
    def why_unsupported(self, node: NodeT) -> NodeError | None:
        """Say why no node of this type can be compiled, or return None."""

    def check(self, nodes: Sequence[NodeT]) -> None:
        """Raise `ModelError` for a fault of the whole model, given the nodes that the outputs need."""

    def recorded(self, tensor: str) -> TensorSummary | None:
        """Return what the file records of an inner tensor's type."""
        return None

    def is_channels_last(self, port: TensorSummary, nodes: Sequence[NodeT]) -> bool:
        """Whether an input is an NHWC picture."""
        return self.channels_last and len(port.shape or ()) == 4

    @cached_property
    def aliases(self) -> Mapping[str, Sequence[str]]:
        """The tensors that other names stand for. A node's name, which errors and viewers show, is one."""
        return {node.origin.name: [*filter(None, node.outputs)] for node in self.graph.nodes}

    def tensors_named(self, name: str, as_output: bool) -> Sequence[str]:
        """Return what the user means by a tensor's name or an alias."""
        is_tensor = name in self.graph.producers or name in self.graph.given
        return [name] if is_tensor else self.aliases.get(name) or [name]

    def port_name(self, tensor: str) -> str:
        return tensor

    def all_nodes(self) -> Iterable[NodeT]:
        """Return the nodes that `ncc inspect` counts."""
        return self.graph.nodes

    def called_nodes(self) -> Iterable[NodeT]:
        """Return the nodes in the model's functions."""
        return ()

    def weights(self, nodes: Sequence[NodeT]) -> Iterable[Stored]:
        """Return the constants that the nodes read or hold."""
        read = {name for node in nodes for name in node.reads}
        return (stored for name, stored in self.graph.constants.items() if name in read)

    def weight_bytes(self, nodes: Sequence[NodeT]) -> int:
        """Return the size in fp16 of the nodes' weights, without shapes and indices."""
        return sum(2 * math.prod(stored.shape) for stored in self.weights(nodes) if stored.dtype not in _INDEX_TYPES)
