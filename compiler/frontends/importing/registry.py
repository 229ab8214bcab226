"""The table of a format's importers, and calling one of them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.importing.attributes import Attributes
from ncc.compiler.graph import Value
from ncc.compiler.records import frozen

_Operand = TypeVar("_Operand")
_Translate = TypeVar("_Translate", bound=Callable[..., Any])


@frozen
class Importer:
    """`translate(b, node, *operands)` returns a value, or a list with one for each output.

    Its signature says how many operands it takes, and an optional one has the default None. `most_operands` stands in
    for the signature of an importer that takes them all as `*operands`, any of which may then be None.
    """

    translate: Callable[..., Any]
    most_operands: int | None = None

    def fitted(self, given: Sequence[_Operand | None]) -> list[_Operand | None]:
        """Hold the operands to the signature. None is one that the node leaves out."""
        operands, code = list(given), self.translate.__code__
        while operands and operands[-1] is None:
            operands.pop()
        named = code.co_argcount - 2
        least, most = named - len(self.translate.__defaults__ or ()), self.most_operands or named
        open_ended = code.co_flags & inspect.CO_VARARGS and not self.most_operands
        if len(operands) < least or (len(operands) > most and not open_ended):
            taken = f"{least} or more" if open_ended else f"{least} to {most}" if most > least else str(least)
            raise NodeError(f"it has {len(operands)} operand(s), and takes {taken}")
        if None in operands[:least] or None in operands[most:]:
            raise NodeError("an operand that it needs is left out")
        return operands

    def run(self, b: Builder, node: Attributes, operands: Sequence[Any]) -> list[Any]:
        """Return the node's results, given operands that are `fitted`."""
        try:
            with np.errstate(all="ignore"):
                results = self.translate(b, node, *operands)
        except (ValueError, IndexError, ArithmeticError, MemoryError) as error:
            # A damaged file can pair any operands with any attributes, in more ways than importers can name.
            shapes = ", ".join(str(list(x.shape)) for x in operands if isinstance(x, Value))
            reason = f"its attributes and operands ({shapes}) do not suit each other: {printable(str(error))}"
            raise NodeError(reason) from error
        node.check_understood()
        return results if isinstance(results, list) else [results]


_Importer = TypeVar("_Importer", bound=Importer)


class Registry(Mapping[str, _Importer]):
    """Importers by op type. A format that has more to say of each gives its own subclass of `Importer`.

    `modules` register importers. They are loaded in turn, only until the op type that is asked for is there.
    """

    def __init__(self, kind: type[_Importer], modules: Sequence[str] = ()) -> None:
        self._kind = kind
        self._modules = modules
        self._importers: dict[str, _Importer] = {}

    def __getitem__(self, op_type: str) -> _Importer:
        for module in self._modules:
            if op_type in self._importers:
                break
            import_module(module)
        return self._importers[op_type]

    def __iter__(self) -> Iterator[str]:
        for module in self._modules:
            import_module(module)
        return iter(self._importers)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def importer(self, *op_types: str, **traits: Any) -> Callable[[_Translate], _Translate]:
        """Register a function for the op types. `traits` are the importer's other fields."""

        def register(translate: _Translate) -> _Translate:
            assert not self._modules or self._importers.keys().isdisjoint(op_types), "loading would pick the winner"
            self._importers.update(dict.fromkeys(op_types, self._kind(translate, **traits)))
            return translate

        return register
