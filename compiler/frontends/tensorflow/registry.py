"""The table of importers, and the kinds of operand that they take."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.registry import Importer, Registry
from ncc.compiler.frontends.recipes.tensorflow_ops import held_to_type
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.tensors import storage_type
from ncc.compiler.graph import DType, Value
from ncc.compiler.records import frozen


@frozen(eq=False)
class TensorList:
    """A TensorList or TensorArray, which exists only while loops are unrolled. None is an element never written."""

    items: tuple[Value | None, ...]


@frozen(eq=False)
class Complex:
    """A spectrum, which exists only until its magnitude or one of its parts is taken."""

    real: Value
    imaginary: Value


Operand = Value | TensorList | Complex
KIND_NAMES = {Value: "a real tensor", TensorList: "a list of tensors", Complex: "a complex tensor"}
ON_COMPLEX: dict[str, Callable[..., Complex]] = {}  # the meanings that ops have when all their operands are complex
_ON_EACH_PART = ("ExpandDims", "Reshape", "Slice", "Squeeze", "StridedSlice", "Transpose")


@frozen
class TensorFlowImporter(Importer):
    may_wrap: bool = False  # marks arithmetic whose integer result can leave the range of its type
    operand_kinds: Mapping[int, type] = field(default_factory=dict)  # of the operands that are not a `Value`

    def __call__(self, b: Builder, node: Node, operands: Sequence[Operand]) -> list[Operand]:
        self.fitted(operands)
        if (
            node.op in _ON_EACH_PART
            and isinstance(z := operands[0], Complex)
            and all(isinstance(x, Value) for x in operands[1:])
        ):
            ((real,), (imaginary,)) = (self.run(b, node, [part, *operands[1:]]) for part in (z.real, z.imaginary))
            return [Complex(real, imaginary)]
        if node.op in ON_COMPLEX and all(isinstance(operand, Complex) for operand in operands):
            return [ON_COMPLEX[node.op](b, *operands)]
        for position, operand in enumerate(operands):
            if not isinstance(operand, kind := self.operand_kinds.get(position, Value)):
                found, wanted = KIND_NAMES[type(operand)], KIND_NAMES[kind]
                raise NodeError(f"its operand {position} is {found}, and must be {wanted}")
        results = self.run(b, node, operands)
        return [_wrapped(b, node, result) for result in results] if self.may_wrap else results


IMPORTERS = Registry(TensorFlowImporter)
importer = IMPORTERS.importer


def _wrapped(b: Builder, node: Node, result: Value) -> Value:
    """The graph's integers are wide, so a narrow type's wrap-around is applied to constants, and else refused."""
    if result.dtype in (DType.FLOAT, DType.BOOL):
        return result
    name = node.dtype("T", "uint8" if result.dtype is DType.UINT8 else "int64")
    return held_to_type(b, result, storage_type(name))
