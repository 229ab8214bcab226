"""Typed reading of a node's attributes. Each has to be read, since one that is ignored is a silent misread."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

from ncc.compiler.errors import NodeError, printable


class Form(Enum):
    """What an importer asks an attribute to be."""

    INTEGER = "integer"
    REAL = "float"
    FLAG = "boolean"
    TEXT = "string"
    INTEGERS = "integer list"
    REALS = "float list"
    TEXTS = "string list"


ITEM_FORMS = {Form.INTEGERS: Form.INTEGER, Form.REALS: Form.REAL, Form.TEXTS: Form.TEXT}
_PYTHON_TYPES: dict[Form, type | tuple[type, ...]] = {Form.INTEGER: int, Form.REAL: (int, float), Form.TEXT: str}


class Attributes:
    """An attribute that is read without a default is required.

    They are plain Python values, unless a subclass overrides `convert` for its format's own way of storing them.
    """

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self.attributes = attributes
        self._understood: set[str] = set()

    def convert(self, stored: Any, form: Form) -> Any:
        """Return a stored attribute in a form, or None if it is not of that form."""
        if form in ITEM_FORMS:
            if not isinstance(stored, list | tuple):
                return None
            items = [self.convert(item, ITEM_FORMS[form]) for item in stored]
            return None if None in items else items
        if form is Form.FLAG:
            return bool(stored) if stored in (0, 1) else None
        return stored if isinstance(stored, _PYTHON_TYPES[form]) else None

    def has(self, name: str) -> bool:
        return name in self.attributes

    def accept(self, *names: str) -> None:
        """Take attributes that cannot change the result of inference in fp16, whatever their value."""
        self._understood.update(names)

    def integer(self, name: str, default: int | None = None) -> int:
        return self._read(name, Form.INTEGER, default)

    def real(self, name: str, default: float | None = None) -> float:
        return self._read(name, Form.REAL, default)

    def flag(self, name: str, default: bool | None = False) -> bool:
        return self._read(name, Form.FLAG, default)

    def text(self, name: str, default: str | None = None) -> str:
        return self._read(name, Form.TEXT, default)

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        return tuple(self._read(name, Form.INTEGERS, default))

    def reals(self, name: str, default: Sequence[float] | None = None) -> tuple[float, ...]:
        return tuple(self._read(name, Form.REALS, default))

    def texts(self, name: str, default: Sequence[str] | None = None) -> tuple[str, ...]:
        return tuple(self._read(name, Form.TEXTS, default))

    def option(self, name: str, options: Collection[int], default: int | None = None) -> int:
        return one_of(name, self.integer(name, default), options)

    def choice(self, name: str, options: Collection[str], default: str | None = None) -> str:
        return one_of(name, self.text(name, default), options)

    def stored(self, name: str) -> Any:
        """Return a required attribute as the format stores it."""
        if not self.has(name):
            raise NodeError(f"it lacks the attribute '{name}'")
        self.accept(name)
        return self.attributes[name]

    def unread(self) -> Iterator[str]:
        return (name for name in self.attributes if name not in self._understood)

    def check_understood(self) -> None:
        for name in self.unread():
            raise self.not_understood(printable(name))

    def not_understood(self, name: str) -> NodeError:
        return NodeError(f"its attribute '{name}' is not understood")

    def _read(self, name: str, form: Form, default: Any) -> Any:
        if default is not None and not self.has(name):
            return default
        value = self.convert(self.stored(name), form)
        if value is None:
            raise wrong_type(name, form.value)
        return value


def wrong_type(name: str, wanted: str) -> NodeError:
    return NodeError(f"its attribute '{name}' is not of type {wanted}")


def one_of(name: str, value: Any, options: Collection[Any]) -> Any:
    if value not in options:
        known = ", ".join(map(str, options))
        raise NodeError(f"its attribute '{name}' is '{printable(str(value)[:80])}', and must be one of {known}")
    return value
