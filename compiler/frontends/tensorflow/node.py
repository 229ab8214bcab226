"""One node of a TensorFlow graph, with typed access to its attributes."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.summary import OpenShape
from ncc.compiler.frontends.tensorflow.schema import Message
from ncc.compiler.frontends.tensorflow.tensors import decode_tensor, open_shape, type_name
from ncc.compiler.graph import Value

# Counts that the operands repeat, and hints for other devices.
_MEANINGLESS = frozenset({"N", "use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y"})
_KIND_NAMES = {"i": "integer", "f": "float", "b": "boolean", "s": "string", "func": "function"}


class Ref(NamedTuple):
    """One of a node's tensors."""

    node: str
    slot: int

    def __str__(self) -> str:
        return f"{self.node}:{self.slot}" if self.slot else self.node


class Node:
    """Each getter takes the value that TensorFlow gives an absent attribute, or None if it must be there."""

    def __init__(self, proto: Message, inputs: tuple[Ref, ...], controls: tuple[str, ...], file: bytes) -> None:
        self.name: str = proto.name
        self.op: str = proto.op
        self.inputs = inputs
        self.controls = controls
        self._proto = proto
        self._file = file
        self._understood: set[str] = set()

    @cached_property
    def _attributes(self) -> dict[str, Message]:
        return {entry.key: entry.value for entry in self._proto.attr}

    def has(self, key: str, kind: str | None = None) -> bool:
        return key in self._attributes and kind in (None, self._attributes[key].WhichOneof("value"))

    def integer(self, key: str, default: int | None = None) -> int:
        return self._get(key, "i", default)

    def number(self, key: str, default: float | None = None) -> float:
        return self._get(key, "f", default)

    def flag(self, key: str, default: bool | None = False) -> bool:
        return self._get(key, "b", default)

    def text(self, key: str, default: str | None = None) -> str:
        return self._get(key, "s", None if default is None else default.encode()).decode(errors="replace")

    def choice(self, key: str, *allowed: str, required: bool = False) -> str:
        """Return a string attribute that must be one of `allowed`. The first is the default."""
        found = self.text(key, None if required else allowed[0])
        if found not in allowed:
            raise NodeError(f"its {key} is '{printable(found[:80])}', and must be {' or '.join(allowed)}")
        return found

    def integers(self, key: str, default: tuple[int, ...] | None = None) -> tuple[int, ...]:
        return default if default is not None and not self.has(key) else tuple(self._list(key, "i"))

    def numbers(self, key: str) -> tuple[float, ...]:
        return tuple(self._list(key, "f"))

    def texts(self, key: str) -> list[str]:
        return [item.decode(errors="replace") for item in self._list(key, "s")] if self.has(key) else []

    def dtype(self, key: str, default: str | None = None) -> str:
        return default if default is not None and not self.has(key) else type_name(self._get(key, "type", None))

    def dtypes(self, key: str) -> list[str]:
        return [type_name(item) for item in self._attributes[key].list.type] if self.has(key) else []

    def shape(self, key: str) -> OpenShape:
        return open_shape(self._get(key, "shape", None)) if self.has(key, "shape") else None

    def shapes(self, key: str) -> list[OpenShape]:
        return [open_shape(item) for item in self._attributes[key].list.shape] if self.has(key) else []

    def function(self, key: str) -> str:
        return self._get(key, "func", None).name

    def functions(self, key: str) -> list[str]:
        return [item.name for item in self._list(key, "func")]

    def tensor(self, b: Builder, key: str) -> Value:
        return decode_tensor(b, self._get(key, "tensor", None), self._file)

    def tensor_shape(self, key: str) -> OpenShape:
        return open_shape(self._attributes[key].tensor.tensor_shape) if self.has(key, "tensor") else None

    def ignore(self, *keys: str) -> None:
        """Accept attributes that have no bearing on the result."""
        self._understood.update(keys)

    def check_understood(self) -> None:
        """Refuse an attribute that the importer did not ask for. Types show in the operands, and `_` marks a note."""
        for key, value in self._attributes.items():
            if key in self._understood or key in _MEANINGLESS or key.startswith("_"):
                continue
            if value.WhichOneof("value") != "type" and not key.startswith("T"):
                raise NodeError(f"its attribute '{printable(key)}' is not understood")

    def _get(self, key: str, kind: str, default: Any) -> Any:
        self._understood.add(key)
        if self.has(key, kind):
            return getattr(self._attributes[key], kind)
        if self.has(key):
            raise NodeError(f"its attribute '{key}' is not of type {_KIND_NAMES.get(kind, kind)}")
        if default is None:
            raise NodeError(f"it lacks the attribute '{key}'")
        return default

    def _list(self, key: str, kind: str) -> Any:
        if self.has(key) and self._attributes[key].WhichOneof("value") is None:  # how some writers store an empty list
            self._understood.add(key)
            return ()
        items = self._get(key, "list", None)
        if any(field.name != kind for field, _ in items.ListFields()):
            raise NodeError(f"its attribute '{key}' is not a list of type {_KIND_NAMES[kind]}")
        return getattr(items, kind)
