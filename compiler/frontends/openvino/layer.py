"""A layer as its importer sees it, and the table of importers."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ncc.compiler.frontends.importing.attributes import ITEM_FORMS, Attributes, Form, one_of
from ncc.compiler.frontends.importing.plain import Node, Weight
from ncc.compiler.frontends.importing.registry import Importer, Registry
from ncc.compiler.frontends.importing.topology import Topology
from ncc.compiler.graph import Value
from ncc.compiler.records import NamedTuple, frozen

_HINTS = ("PrimitivesPriority", "originalLayersNames", "alt_width")  # for other devices, and for profilers
_PARSERS: dict[Form, Callable[[str], Any]] = {
    Form.INTEGER: int,
    Form.REAL: float,
    Form.FLAG: lambda text: {"true": True, "1": True, "false": False, "0": False}.get(text.lower()),
    Form.TEXT: str,
}


@frozen
class IrImporter(Importer):
    may_wrap: bool = False  # marks arithmetic whose integer result can leave the range of its type


IMPORTERS = Registry(IrImporter)
importer = IMPORTERS.importer


class Text(Attributes):
    """The attributes of an XML element. A list has commas, and a choice may be in either case."""

    def convert(self, stored: str, form: Form) -> Any:
        if form in ITEM_FORMS:
            return super().convert(stored.split(",") if stored.strip() else [], form)
        try:
            return _PARSERS[form](stored.strip())
        except ValueError:
            return None

    def choice(self, name: str, options: Collection[str], default: str | None = None) -> str:
        return one_of(name, self.text(name, default).lower(), options)


class Layer(Text, Node):
    """`opset` is the layer's own, and 0 for an extension's. `types` has the recorded type of each of its tensors."""

    opset: int
    types: Mapping[str, str]
    bodies: Mapping[str, Body]

    def integer_type(self, tensor: str, value: Value) -> np.dtype:
        """Return the type that the file gives an integer tensor, which the graph's own types are too coarse to keep."""
        name = self.types.get(tensor, "")
        return np.dtype(name if re.fullmatch(r"u?int(8|16|32|64)", name) else value.dtype.value)

    def unread(self) -> Iterator[str]:
        return (name for name in super().unread() if name not in _HINTS)


class Body(NamedTuple):
    """A graph inside a layer. Its port maps and back edges name its Parameter and Result layers by their ids."""

    graph: Topology[Layer, Weight]
    tensors: Mapping[str, str]  # by the id of such a layer
    inputs: Sequence[Text]
    outputs: Sequence[Text]
    back_edges: Sequence[Text]
