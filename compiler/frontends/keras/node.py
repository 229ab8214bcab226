"""One call of a layer, and the table of importers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.attributes import ITEM_FORMS, Form, wrong_type
from ncc.compiler.frontends.importing.plain import Node as PlainNode
from ncc.compiler.frontends.importing.registry import Importer, Registry
from ncc.compiler.frontends.keras.layers import Call, Layer, found, mapped
from ncc.compiler.graph import DType, Value
from ncc.compiler.records import frozen

# Options that serve training, that the weights' roles stand for, or that the structure of the model has used.
_MEANINGLESS = frozenset(
    {"name", "trainable", "dtype", "autocast", "seed", "batch_input_shape", "input_shape", "build_input_shape"}
    | {"input_layers", "output_layers", "use_bias", "center", "lora_rank", "lora_alpha", "dropout", "recurrent_dropout"}
)
_OF_TRAINING = ("_initializer", "_regularizer", "_constraint")


@frozen
class Wire:
    """A tensor's name, told apart from the strings among a call's arguments."""

    name: str


class Node(PlainNode):
    """The call's first argument gives the operands. Its others are attributes, beside the layer's options.

    An attribute that is None counts as absent. One may hold tensors.
    """

    def __init__(self, name: str, layer: Layer, call: Call, outputs: Sequence[str], is_keras_3: bool) -> None:
        super().__init__(name, layer.kind, [wire.name for wire in found([*call], Wire)], outputs, {})
        self.layer = layer
        self.call = call
        self.is_keras_3 = is_keras_3

    def bind(self, b: Builder, tensors: Mapping[str, Value | None], names: Sequence[str]) -> list[Value]:
        """Fill in the attributes, and return the operands. `names` are those of the arguments after the first."""
        positional, named = mapped([*self.call], Wire, lambda wire: tensors[wire.name])
        if not isinstance(positional, list) or not 1 <= len(positional) <= 1 + len(names):
            raise NodeError(f"it is not called with 1 to {1 + len(names)} arguments")
        first, *others = positional
        given = self.layer.config | named | dict(zip(names, others))
        self.attributes = {key: value for key, value in given.items() if value is not None}
        if isinstance(first, list) and found(first, Value):
            return [x for item in first for x in found(item, Value) or [constant(b, item)]]
        return found(first, Value) or [constant(b, first)]

    def convert(self, stored: Any, form: Form) -> Any:
        """A tensor that is known stands for its numbers, and one number for a list of one."""
        stored = known(stored)
        return super().convert([stored] if form in ITEM_FORMS and not isinstance(stored, list) else stored, form)

    def unread(self) -> Iterator[str]:
        for key in super().unread():
            is_inference = key == "training" and self.attributes[key] is False
            if not (key in _MEANINGLESS or key.endswith(_OF_TRAINING) or is_inference):
                yield key

    def not_understood(self, name: str) -> NodeError:
        if name == "training":
            return NodeError("it is called with training=True", fix="call it without, and save the model again")
        return masking() if name.endswith("mask") else super().not_understood(name)

    def tensor(self, b: Builder, name: str) -> Value:
        stored = self.stored(name)
        return stored if isinstance(stored, Value) else constant(b, stored)

    def sizes(self, name: str, count: int, default: int | None = None) -> tuple[int, ...]:
        """Return a number for each spatial axis, where one may stand for all."""
        values = self.integers(name, None if default is None else [default])
        if len(values) not in (1, count):
            raise wrong_type(name, f"list of {count} integers")
        return values * (count // len(values))

    def weight(self, b: Builder, role: str) -> Value:
        if value := self.optional_weight(b, role):
            return value
        raise NodeError(f"it has no {role}")

    def optional_weight(self, b: Builder, role: str) -> Value | None:
        if self.layer.weights is None:
            raise NodeError(
                "the file's weights for it are missing, or are not those that its options call for",
                fix="give weights that were saved from this very model, neither quantised nor in shards",
            )
        return b.constant(self.layer.weights[role], DType.FLOAT) if role in self.layer.weights else None


@frozen
class LayerImporter(Importer):
    names: tuple[str, ...] = ()  # of the call's arguments after the first
    any_type: bool = False  # otherwise the operands are cast to floats


IMPORTERS = Registry(LayerImporter)
importer = IMPORTERS.importer


def in_ranks(*patterns: str) -> list[str]:
    """Spell out the classes for one, two and three spatial axes."""
    return [pattern.format(f"{count}D") for pattern in patterns for count in (1, 2, 3)]


def known(item: Any) -> Any:
    """Put its numbers in the place of each tensor that is a constant."""
    return mapped(item, Value, lambda x: x if x.data is None else x.data.tolist())


def masking() -> NodeError:
    return NodeError("it masks steps of a sequence, which ncc does not follow", fix="export the model as a SavedModel")


def constant(b: Builder, item: Any) -> Value:
    try:
        array = np.asarray(known(item))
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise NodeError("one of its arguments is neither a tensor nor an array of numbers")
    return b.constant(array)
