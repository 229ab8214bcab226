"""A layer as its importer sees it, and the table of importers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from google.protobuf import text_format

from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, NodeError, quoted
from ncc.compiler.frontends.caffe.caffemodel import Caffemodel
from ncc.compiler.frontends.caffe.prototxt import Message
from ncc.compiler.frontends.importing.attributes import ITEM_FORMS, Attributes, Form, wrong_type
from ncc.compiler.frontends.importing.plain import Node
from ncc.compiler.frontends.importing.registry import Importer, Registry
from ncc.compiler.graph import Shape, Value
from ncc.compiler.records import frozen

_PARSERS: dict[Form, Callable[[str], Any]] = {
    Form.INTEGER: lambda text: text_format.ParseInteger(text, is_signed=True),
    Form.REAL: text_format.ParseFloat,
    Form.FLAG: text_format.ParseBool,
    Form.TEXT: str,
}
# Settings of training, and the choice of a GPU's code.
_MEANINGLESS = frozenset(
    {"param", "blobs_lr", "weight_decay", "blob_share_mode", "propagate_down", "loss_weight", "phase", "engine"}
    | {"forward_type", "backward_type", "forward_math", "backward_math", "cudnn_math_override", "debug"}
)


@frozen
class CaffeImporter(Importer):
    blocks: tuple[str, ...] = ()  # that hold its options, besides the one that is named after its type


IMPORTERS = Registry(CaffeImporter)
importer = IMPORTERS.importer


class Options(Attributes):
    """The fields of a message. One that is read as a single value must not have two."""

    def convert(self, stored: Any, form: Form) -> Any:
        if form in ITEM_FORMS:
            return super().convert([[item] for item in stored], form)
        if not stored or not isinstance(stored[0], str) or stored.count(stored[0]) != len(stored):
            return None
        try:
            return _PARSERS[form](stored[0])
        except ValueError:
            return None

    def member(self, name: str, members: Sequence[str], default: str, first: int = 0) -> str:
        """Return an enum's value, which may be written as its number."""
        numbered = {str(number): member for number, member in enumerate(members, first)}
        return numbered.get(self.text(name, default)) or self.choice(name, members, default)

    def messages(self, name: str) -> list[Message]:
        found = self.stored(name) if self.has(name) else []
        if any(isinstance(item, str) for item in found):
            raise wrong_type(name, "block")
        return found


class Layer(Options, Node):
    """The options in the layer's own block go by their plain names, and any others by their paths."""

    caffemodel: Caffemodel

    def unread(self) -> Iterator[str]:
        for name in super().unread():
            if not any(part in _MEANINGLESS or part.endswith("filler") for part in name.split(".")):
                yield name

    def dims(self) -> Shape:
        return tuple(dim for shape in self.messages("shape") for dim in Options(shape).integers("dim", ()))

    def weights_and_bias(self, b: Builder, shape: Shape, outputs: int) -> tuple[Value, Value | None]:
        if not self.flag("bias_term", True):
            return self.weights(b, shape)[0], None
        weights, bias = self.weights(b, shape, (outputs,))
        return weights, bias

    def weights(self, b: Builder, *wanted: Shape) -> list[Value]:
        """Return the layer's blobs, in the shapes that its options call for."""
        source, blobs = self.caffemodel.file.name, self.caffemodel.blobs.get(self.name)
        if not blobs:
            raise ModelError(
                f"{source} holds no weights for the layer {quoted(self.name)} of {self.caffemodel.network.name}",
                fix="take both files from the same model, and keep the layers' names",
            )
        if [_squeezed(blob.shape) for blob in blobs] != list(map(_squeezed, wanted)):
            raise NodeError(
                f"it needs weights of {_shown(wanted)}, and those in {source} are {_shown([x.shape for x in blobs])}",
                fix="take both files from the same model, and give the input a size that it was trained for",
            )
        return [b.constant(blob.read().reshape(shape)) for blob, shape in zip(blobs, wanted)]


def _squeezed(shape: Shape) -> list[int]:
    return [dim for dim in shape if dim != 1]


def _shown(shapes: Sequence[Shape]) -> str:
    return " and ".join(str(list(shape)) for shape in shapes[:6])
