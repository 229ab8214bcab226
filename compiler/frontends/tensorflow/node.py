"""One node of a TensorFlow graph, with typed access to its attributes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.attributes import ITEM_FORMS, Attributes, Form, wrong_type
from ncc.compiler.frontends.summary import OpenShape
from ncc.compiler.frontends.tensorflow.schema import Message
from ncc.compiler.frontends.tensorflow.tensors import decode_complex, decode_tensor, open_shape, type_name
from ncc.compiler.graph import Value
from ncc.compiler.records import NamedTuple

# Counts that the operands repeat, and hints for other devices.
_MEANINGLESS = frozenset({"N", "use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y"})
_FIELDS = {Form.INTEGER: "i", Form.REAL: "f", Form.FLAG: "b", Form.TEXT: "s"}


class Ref(NamedTuple):
    """One of a node's tensors."""

    node: str
    slot: int

    def __str__(self) -> str:
        return f"{self.node}:{self.slot}" if self.slot else self.node


class Node(Attributes):
    """Each getter takes the value that TensorFlow gives an absent attribute, or None if it must be there."""

    def __init__(self, proto: Message, inputs: tuple[Ref, ...], controls: tuple[str, ...], file: bytes) -> None:
        super().__init__({entry.key: entry.value for entry in proto.attr})
        self.name: str = proto.name
        self.op: str = proto.op
        self.inputs = inputs
        self.controls = controls
        self._file = file

    def has(self, name: str, kind: str | None = None) -> bool:
        return name in self.attributes and kind in (None, self.attributes[name].WhichOneof("value"))

    def convert(self, stored: Message, form: Form) -> Any:
        if form in ITEM_FORMS:
            items = _listed(stored, _FIELDS[ITEM_FORMS[form]])
            return [item.decode(errors="replace") for item in items] if items and form is Form.TEXTS else items
        if stored.WhichOneof("value") != _FIELDS[form]:
            return None
        return stored.s.decode(errors="replace") if form is Form.TEXT else getattr(stored, _FIELDS[form])

    def dtype(self, key: str, default: str | None = None) -> str:
        return default if default is not None and not self.has(key) else type_name(self._get(key, "type"))

    def dtypes(self, key: str) -> list[str]:
        return [type_name(item) for item in self.attributes[key].list.type] if self.has(key) else []

    def shape(self, key: str) -> OpenShape:
        return open_shape(self._get(key, "shape")) if self.has(key, "shape") else None

    def shapes(self, key: str) -> list[OpenShape]:
        return [open_shape(item) for item in self.attributes[key].list.shape] if self.has(key) else []

    def function(self, key: str) -> str:
        return self._get(key, "func").name

    def functions(self, key: str) -> list[str]:
        return [item.name for item in self._get(key, "list").func]

    def tensor(self, b: Builder, key: str) -> Value:
        return decode_tensor(b, self._get(key, "tensor"), self._file)

    def complex_tensor(self, b: Builder, key: str) -> tuple[Value, Value]:
        return decode_complex(b, self._get(key, "tensor"), self._file)

    def tensor_shape(self, key: str) -> OpenShape:
        return open_shape(self.attributes[key].tensor.tensor_shape) if self.has(key, "tensor") else None

    def unread(self) -> Iterator[str]:
        """Types show in the operands, and `_` marks a note."""
        for key in super().unread():
            if key not in _MEANINGLESS and not key.startswith(("_", "T")) and not self.has(key, "type"):
                yield key

    def _get(self, key: str, kind: str) -> Any:
        stored = self.stored(key)
        if stored.WhichOneof("value") != kind:
            raise wrong_type(key, kind)
        return getattr(stored, kind)


def _listed(stored: Message, kind: str) -> Any:
    """Return a list's items, or None if they are not of the kind. Some writers store an empty list as no value."""
    if stored.WhichOneof("value") not in ("list", None) or any(f.name != kind for f, _ in stored.list.ListFields()):
        return None
    return getattr(stored.list, kind)
