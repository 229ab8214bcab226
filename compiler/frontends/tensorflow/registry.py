"""The table of importers, and the checks on operands that they share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ncc.compiler import limits
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.tensors import storage_type
from ncc.compiler.graph import DType, Value


@dataclass(frozen=True, eq=False)
class TensorList:
    """A TensorList or TensorArray, which exists only while loops are unrolled. None is an element never written."""

    items: tuple[Value | None, ...]


@dataclass(frozen=True, eq=False)
class Complex:
    """A spectrum, which exists only until its magnitude or one of its parts is taken."""

    real: Value
    imaginary: Value


Operand = Value | TensorList | Complex
KIND_NAMES = {Value: "a real tensor", TensorList: "a list of tensors", Complex: "a complex tensor"}
_Translate = TypeVar("_Translate", bound=Callable[..., Any])


class Importer(NamedTuple):
    """`translate(b, node, *operands)` returns the node's tensor, or a list of them."""

    translate: Callable[..., Any]
    may_wrap: bool
    operand_kinds: Mapping[int, type]  # of the operands that are not a `Value`

    def __call__(self, b: Builder, node: Node, operands: Sequence[Operand]) -> list[Operand]:
        self._check_operands(operands)
        try:
            with np.errstate(all="ignore"):
                result = self.translate(b, node, *operands)
        except (ValueError, IndexError, ArithmeticError, MemoryError) as error:
            # A damaged file can pair any operands with any attributes, in more ways than importers can name.
            raise NodeError(f"its operands and attributes do not suit each other ({error})") from error
        node.check_understood()
        if self.may_wrap:
            result = _wrapped(b, node, result)
        return result if isinstance(result, list) else [result]

    def _check_operands(self, operands: Sequence[Operand]) -> None:
        code = self.translate.__code__
        named = code.co_argcount - 2
        fewest = named - len(self.translate.__defaults__ or ())
        if len(operands) < fewest or (len(operands) > named and not code.co_flags & inspect.CO_VARARGS):
            raise NodeError(f"it has {len(operands)} operand(s), and takes {fewest}")
        for position, operand in enumerate(operands):
            if not isinstance(operand, kind := self.operand_kinds.get(position, Value)):
                found, wanted = KIND_NAMES[type(operand)], KIND_NAMES[kind]
                raise NodeError(f"its operand {position} is {found}, and must be {wanted}")


IMPORTERS: dict[str, Importer] = {}


def importer(
    *op_types: str, may_wrap: bool = False, operand_kinds: Mapping[int, type] | None = None
) -> Callable[[_Translate], _Translate]:
    """Register an importer. `may_wrap` marks arithmetic whose integer result can leave the range of its type."""

    def register(translate: _Translate) -> _Translate:
        IMPORTERS.update(dict.fromkeys(op_types, Importer(translate, may_wrap, operand_kinds or {})))
        return translate

    return register


def _wrapped(b: Builder, node: Node, result: Value) -> Value:
    """The graph's integers are wide, so a narrow type's wrap-around is applied to constants, and else refused."""
    if result.dtype in (DType.FLOAT, DType.BOOL):
        return result
    name = node.dtype("T", "uint8" if result.dtype is DType.UINT8 else "int64")
    if result.data is not None:
        return b.constant(result.data.astype(storage_type(name)), result.dtype)
    if name not in ("int32", "int64"):
        raise NodeError(
            f"its {name} result would wrap around on overflow, which the device does not do",
            fix="cast the operands to float32 or int32 first",
        )
    return result


def known_integers(b: Builder, value: Value, role: str, count: int | None = None) -> list[int]:
    """Return the elements of an integer operand that must be a constant."""
    data = b.known(value, role)
    if value.dtype is not DType.INT:
        raise NodeError(f"its {role} is of type {value.dtype.value}, and must be an integer")
    if data.size != count if count is not None else data.size > limits.MAX_NODES:
        raise NodeError(f"its {role} has {data.size:,} value(s), and must have {'fewer' if count is None else count}")
    return data.ravel().tolist()


def known_integer(b: Builder, value: Value, role: str) -> int:
    return known_integers(b, value, role, 1)[0]


def known_number(b: Builder, value: Value, role: str) -> float:
    if value.size != 1:
        raise NodeError(f"its {role} has {value.size:,} values, and must have 1")
    return b.known(value, role).item()


def known_pairs(b: Builder, value: Value, role: str, count: int) -> list[tuple[int, int]]:
    flat = known_integers(b, value, role, 2 * count)
    return list(zip(flat[::2], flat[1::2]))


def require_rank(x: Value, role: str, *ranks: int) -> None:
    if x.rank not in ranks:
        raise NodeError(f"its {role} has the shape {list(x.shape)}, and must have rank {' or '.join(map(str, ranks))}")
